"""The passes, from tensor IR to loop IR. `fuseir.pipeline` runs them in order."""
