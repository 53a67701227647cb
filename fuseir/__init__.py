"""A fusing tensor compiler: NumPy functions run as vectorised, threaded native code."""

from fuseir.api import clear_caches, compile, explain, interpret, parse
from fuseir.dispatch import FallbackWarning, jit, trace
from fuseir.errors import DeviceError, DTypeError, FuseIRError, MismatchError, ParseError, ShapeError, UnsupportedError
from fuseir.frontend.python.prange import prange
from fuseir.ir.printer import Module
from fuseir.program import Program
from fuseir.runtime.threads import set_num_threads
from fuseir.transforms import (
    custom_jvp,
    custom_vjp,
    grad,
    hessian,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    pure_callback,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from fuseir.version import VERSION as __version__

__all__ = [
    "DTypeError",
    "DeviceError",
    "FallbackWarning",
    "FuseIRError",
    "MismatchError",
    "Module",
    "ParseError",
    "Program",
    "ShapeError",
    "UnsupportedError",
    "__version__",
    "clear_caches",
    "compile",
    "custom_jvp",
    "custom_vjp",
    "explain",
    "grad",
    "hessian",
    "interpret",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "parse",
    "prange",
    "pure_callback",
    "set_num_threads",
    "stop_gradient",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
]
