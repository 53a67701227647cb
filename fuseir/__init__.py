"""A fusing tensor compiler: NumPy functions run as vectorised, threaded native code."""

from fuseir.api import compile, explain, interpret, parse
from fuseir.dispatch import jit, trace
from fuseir.errors import DTypeError, FuseIRError, MismatchError, ParseError, ShapeError, UnsupportedError
from fuseir.ir.printer import Module
from fuseir.program import Program
from fuseir.version import VERSION as __version__

__all__ = [
    "DTypeError",
    "FuseIRError",
    "MismatchError",
    "Module",
    "ParseError",
    "Program",
    "ShapeError",
    "UnsupportedError",
    "__version__",
    "compile",
    "explain",
    "interpret",
    "jit",
    "parse",
    "trace",
]
