"""Fusion is two moves: inline a producer at its reads, and share loops among the stages that remain."""
