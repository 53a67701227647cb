"""Calls of NumPy's and Python's random generators. The evaluator loads this when it meets the first."""
