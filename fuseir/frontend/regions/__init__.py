"""Carries values through `if` and loops."""
