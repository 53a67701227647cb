"""How the installed Python, NumPy and SciPy behave, where their versions differ. Each fact is found by asking them."""

import ctypes
import math
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

C_LONG_BITS = 8 * ctypes.sizeof(ctypes.c_long)


def _is_compensated(*items: Any) -> bool:
    """Whether `sum` keeps the 1 that is lost in adding these to 1e16."""
    return bool(sum([*items, 1e16, 1.0, -1e16]) - sum(items) == 1)


SUM_COMPENSATES_FLOATS = _is_compensated()
SUM_COMPENSATES_INTS = sum([1e16, 1, -1e16]) == 1  # among floats
SUM_COMPENSATES_COMPLEX = _is_compensated(0j)
# An int total of more bits ends the compensation of the floats that follow.
SUM_TOTAL_BITS = 64 if _is_compensated(2**30, 2**30) else 32
# Neumaier's method adds its errors up plainly, so it loses the 1 here too.
SUM_IS_KNOWN = sum([1e100, 1e50, 1.0, -1e50, -1e100]) == 0

# Whether a real operand of a Python complex stays real, and so has no zero to multiply an infinity by.
COMPLEX_FOLLOWS_C = (2.0 * complex(math.inf, 1)).imag == 2


def _raises(error: type[Exception], function: Callable[..., Any], *args: Any) -> bool:
    try:
        function(*args)
    except error:
        return True
    return False


_BYTES, _HALF = np.zeros(1, np.int8), np.float16(0)

WHERE_WRAPS_INTS = not _raises(OverflowError, np.where, True, _BYTES, 300)
CHOOSE_WRAPS_INTS = not _raises(OverflowError, np.choose, 0, [_BYTES, 300])
CONCATENATE_WRAPS_INTS = not _raises(OverflowError, np.concatenate, [_BYTES, 300], None)
AT_TAKES_WEAK_NUMBERS = _raises(OverflowError, np.add.at, _BYTES.copy(), 0, 300)
ROUND_RETURNS_INTS = np.round(_BYTES) is _BYTES  # themselves, and not a copy
SPARSE_GRIDS: Any = type(np.meshgrid(_BYTES, sparse=True, copy=False))
HALF_NEXTAFTER_KEEPS_ZERO = not np.signbit(np.nextafter(_HALF, -_HALF))  # the first of two zeros, and not the second
# Whether `array ** scalar` turns into another ufunc, and so takes that one's dtype, for a few values of any scalar.
POWER_GOES_BY_VALUE = (_BYTES ** np.int64(2)).dtype == np.int8
BOOL_POWER_IS_SQUARE = (np.zeros(1, bool) ** 2).dtype == np.int8  # for the Python int 2
COUNT_IS_PYTHON_INT = not isinstance(np.count_nonzero(np.empty(0)), np.generic)


# These take too long to ask at import.


@cache
def histogram_refuses_empty_bins() -> bool:
    return _raises(ValueError, np.histogram, [1, math.nextafter(1, 2)])


@cache
def linspace_skips_equal_ends() -> bool:
    """Whether it leaves zeros, in C order, for their differences. Two infinities then make no NaN."""
    with np.errstate(invalid="ignore"):
        return bool(np.linspace(math.inf, math.inf, 2)[0] == math.inf)


@cache
def gradient_subtracts_ints() -> bool:
    """Whether it finds the distances between integer coordinates before it rounds them to floats."""
    with np.errstate(all="ignore"):
        return bool(np.gradient([0, 1], [2**60, 2**60 + 1])[0] == 1)


@cache
def digitize_rounds_ints() -> bool:
    """To floats, where it looks whether the bins rise or fall."""
    return bool(np.digitize(0, [2**60 + 1, 2**60]) == 0)


@cache
def type_of_intersection(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    return np.intersect1d(np.empty(0, first), np.empty(0, second)).dtype


@cache
def cov_turns_one_row() -> bool:
    """Into columns, under `rowvar=False`."""
    return np.cov(np.ones((1, 2)), rowvar=False, bias=True).ndim == 2


@cache
def norm_of_nothing() -> int | None:
    """The `initial` of the maximum in a norm."""
    return None if _raises(ValueError, np.linalg.norm, np.ones(0), math.inf) else 0


@cache
def converts_single_elements() -> bool:
    """Whether `float` takes an array that has axes."""
    with warnings.catch_warnings(action="ignore"):
        return not _raises(TypeError, float, np.ones(1))


@cache
def median_swaps_axes() -> bool:
    """Whether it swaps the axes that it keeps to the front, which reorders the others. That decides its layout."""
    return not np.median(np.ones((2, 2, 2, 2)).transpose(3, 1, 2, 0), (0, 2)).flags.c_contiguous


@cache
def cho_factor_clears() -> bool:
    """Whether SciPy's leaves zeros in the other triangle. Only a program that has imported it may ask."""
    return not sys.modules["scipy.linalg"].cho_factor(np.eye(2) + 1)[0][1, 0]
