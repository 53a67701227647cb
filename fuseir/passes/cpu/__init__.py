"""Loop passes for a CPU's vectors, caches and threads."""
