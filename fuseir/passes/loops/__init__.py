"""Loop IR, and the passes that make and refine it."""
