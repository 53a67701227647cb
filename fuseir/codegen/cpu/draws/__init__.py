"""Native code for random draws. NumPy computes any other, as it does a library routine."""
