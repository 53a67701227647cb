"""Python's data model, over traced values."""
