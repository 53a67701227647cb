"""The `fuseir` command."""
