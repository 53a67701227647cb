"""Loop IR: what the passes make, and the code generators read."""
