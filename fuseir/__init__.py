"""A fusing tensor compiler: NumPy functions run as vectorised, threaded native code."""
