"""Loop IR to LLVM text. The vectors are explicit: nothing relies on LLVM's vectoriser."""
