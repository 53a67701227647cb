"""LLVM text for any target."""
