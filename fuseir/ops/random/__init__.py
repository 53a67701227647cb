"""Random numbers: the state of NumPy's and Python's generators, and the op that draws from it."""
