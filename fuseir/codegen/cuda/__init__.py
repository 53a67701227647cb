"""Kernels for an NVIDIA GPU, and the host program that launches them."""
