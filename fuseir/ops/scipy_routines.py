"""The functions of SciPy that a `routine` op may name. Each is called by its public name, and so raises as it does."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

# The last operand of each is the right-hand side.
SOLVERS = frozenset(
    f"scipy.linalg.{name}"
    for name in ("solve", "solve_triangular", "cho_solve", "lu_solve", "solve_banded", "solveh_banded")
)
_LINALG = "cholesky det eigh eigvalsh expm inv lu lu_factor norm pinv qr svd svdvals"
_FOURIER = "fft ifft rfft irfft"
TRANSFORMS = (
    *(f"{kind}{suffix}" for kind in _FOURIER.split() for suffix in ("", "2", "n")),
    *(f"{kind}{suffix}" for kind in ("dct", "idct", "dst", "idst") for suffix in ("", "n")),
    *("hfft", "ihfft"),
)
NAMES = SOLVERS.union((f"scipy.linalg.{x}" for x in _LINALG.split()), (f"scipy.fft.{x}" for x in TRANSFORMS))

# For those whose arguments are not just arrays and then keywords.
_ADAPTERS: dict[str, Callable[..., Any]] = {
    "cho_solve": lambda function, c, b, lower=False, **options: function((c, lower), b, **options),
    # SciPy's wrapper of LAPACK changes the pivots for a while, and ours may be a constant.
    "lu_solve": lambda function, lu, pivots, b, **options: function((lu, np.array(pivots)), b, **options),
    "solve_banded": lambda function, ab, b, bands, **options: function(bands, ab, b, **options),
    "norm": lambda function, x, **options: np.float64(function(x, **options)),
}


def bound(name: str, options: dict[str, Any]) -> Callable[..., Any]:
    """A function of the operands alone. It never overwrites them."""
    module, _, member = name.rpartition(".")
    function = getattr(importlib.import_module(module), member)
    options = {key: value for key, value in options.items() if not key.startswith("overwrite")}
    return partial(_ADAPTERS[member], function, **options) if member in _ADAPTERS else partial(function, **options)
