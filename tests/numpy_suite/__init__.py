"""Runs the installed NumPy's own tests with `jit` on each test function."""
