"""What differs between builds of NumPy: which samplers they export, and how their C code rounds."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import re
import sys
from collections.abc import Callable
from enum import Enum

import numpy as np

C_PREFIX = "random_c_"
_PROBES = 64


@functools.cache
def exported(name: str) -> int:
    """The address of a function in NumPy's `distributions.h`, or 0. `random_c_log` is the C library's `log`."""
    try:
        if name.startswith(C_PREFIX):
            function = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)[name.removeprefix(C_PREFIX)]
        else:
            function = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)[name]
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def imports_of(object_code: bytes) -> dict[str, int]:
    """The samplers that the code calls. They are linked by name, so cached code holds no address."""
    names = {name.decode() for name in re.findall(rb"(random_\w+)\0", object_code)}
    return {name: exported(name) for name in names if exported(name)}


def is_before(release: str) -> bool:
    """A rare difference in a sampler shows in no short probe, so here the version has to tell."""
    return bool(np.lib.NumpyVersion(np.__version__) < f"{release}.0.dev0")


def has_known_algorithms() -> bool:
    """`Generator` may change them in any release. Those that we repeat have been compared with these releases."""
    return is_before("2.7")


def serves_legacy(name: str) -> bool:
    """Whether an exported sampler still gives `RandomState`'s stream. NumPy corrects it, and keeps a private copy."""
    corrected = {"random_binomial_btpe": "2.5", "random_poisson": "2.6"}.get(name)
    return bool(exported(name)) and (is_before(corrected) if corrected else has_known_algorithms())


class Rounding(Enum):
    """Of `a * b + c`. Compilers for ARM fuse it."""

    SEPARATE = "separate"
    FUSED = "fused"
    UNKNOWN = "unknown"


def _fused(a: float, b: float, c: float) -> float:
    from fractions import Fraction  # slow to import

    return float(Fraction(a) * Fraction(b) + Fraction(c))


_MULTIPLY_ADD: dict[Rounding, Callable[[float, float, float], float]] = {
    Rounding.SEPARATE: lambda a, b, c: a * b + c,
    Rounding.FUSED: _fused,
}


@functools.cache
def rounding() -> Rounding:
    """The one that repeats NumPy's draws, with the C library's logarithm."""
    legacy, modern = (cls(np.random.SFC64(0)) for cls in (np.random.RandomState, np.random.Generator))
    uniform = np.random.Generator(np.random.SFC64(0)).random(2 * _PROBES).tolist()
    pairs = [(2 * u - 1, 2 * v - 1) for u, v in zip(uniform[::2], uniform[1::2], strict=True)]
    found = legacy.normal(0.1, 0.3, _PROBES).tolist(), modern.uniform(0.125, 0.3, _PROBES).tolist()
    for candidate, multiply_add in _MULTIPLY_ADD.items():
        inside = [(x, y, square) for x, y in pairs if 0 < (square := multiply_add(x, x, y * y)) < 1]
        gaussians = [math.sqrt(-2 * math.log(square) / square) * side for x, y, square in inside for side in (y, x)]
        normal = [multiply_add(0.3, each, 0.1) for each in gaussians[:_PROBES]]
        if found == (normal, [multiply_add(0.3 - 0.125, each, 0.125) for each in uniform[:_PROBES]]):
            return candidate
    return Rounding.UNKNOWN
