"""Splits a function where a part of it has to run in Python."""
