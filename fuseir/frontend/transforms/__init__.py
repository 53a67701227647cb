"""Derivatives and batches of Python functions while they are traced. Their ops go into the trace's own graph."""
