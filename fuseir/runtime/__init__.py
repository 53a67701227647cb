"""What compiled programs need in order to run: the runtime's side of `fuseir.ir.frame`.

The native parts are LLVM text in `native/`, compiled on first use and kept in the disk cache.
"""
