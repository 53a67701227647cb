"""The host program and CPU kernels."""
