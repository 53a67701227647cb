"""What depends on the operating system. Each has a file here, and one of LLVM text in `native/`."""

import sys

if sys.platform == "win32":
    from fuseir.runtime.system import windows as system
else:
    from fuseir.runtime.system import posix as system

__all__ = ["system"]
