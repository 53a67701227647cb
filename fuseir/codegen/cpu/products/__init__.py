"""Products of real matrices in our own code. It is a module of its own, which is compiled once for all programs."""
