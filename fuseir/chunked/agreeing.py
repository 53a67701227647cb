"""The calls for which Dask's own operation is known to give NumPy's answer. Any other has to run in NumPy."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from fuseir.chunked.sharing import snapshot


class Rule(NamedTuple):
    positional: int  # how many arguments may be passed by position
    keywords: tuple[str, ...] = ()
    kinds: str = "biufc"
    takes_empty_chunks: bool = False  # those of unknown size may be empty
    is_elementwise: bool = False  # so its result has the memory order of its operands
    accepts: Callable[..., bool] = lambda *args, **kwargs: True  # it is given the call's arguments


def _has_fixed_edges(a: Any, bins: Any = 10, range: Any = None, **_: Any) -> bool:
    if type(bins) is int:
        return type(range) in (tuple, list) and all(map(np.isscalar, range)) and range[0] < range[-1]
    return type(bins) in (np.ndarray, list) and np.ndim(bins) == 1


def _is_along_one_axis(a: Any, axis: Any = None, **_: Any) -> bool:
    """Dask goes through a whole array chunk by chunk, and so finds another first of equal elements."""
    return type(axis) is int or np.ndim(a) == 1


def _is_by_rows(a: Any, q: Any = None, axis: Any = None, **_: Any) -> bool:
    """Dask estimates the quantiles of a vector."""
    return np.ndim(a) > 1 and type(axis) is int and type(q) in (int, float) and a.dtype == np.float64


def _counts_no_nans(a: Any, return_counts: Any = False) -> bool:
    return not return_counts or a.dtype.kind != "f"


def _has_usual_ddof(*_: Any, ddof: Any = 0, **__: Any) -> bool:
    return type(ddof) is int and ddof in (0, 1)


_ALONG = ("axis", "keepdims")
_EXTREMES = ("min", "max", "amin", "amax")
# By the name of a function within NumPy, or of an array's method.
RULES = {
    **dict.fromkeys(["sum", "prod", "mean", "any", "all"], Rule(2, _ALONG, takes_empty_chunks=True)),
    **dict.fromkeys(_EXTREMES, Rule(2, _ALONG, "biuf")),
    **dict.fromkeys(["var", "std"], Rule(2, (*_ALONG, "ddof"), "iuf", accepts=_has_usual_ddof)),
    **dict.fromkeys(["nanmin", "nanmax"], Rule(2, _ALONG, "f")),
    **dict.fromkeys(["argmin", "argmax"], Rule(2, ("axis",), "iuf", accepts=_is_along_one_axis)),
    **dict.fromkeys(["quantile", "percentile"], Rule(3, ("axis",), "f", accepts=_is_by_rows)),
    **dict.fromkeys(["fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"], Rule(3, ("n", "axis"))),
    **dict.fromkeys(["fft.fft2", "fft.ifft2", "fft.fftn", "fft.ifftn", "fft.rfft2", "fft.rfftn"], Rule(1, ("axes",))),
    **dict.fromkeys(["nansum", "nanprod"], Rule(2, _ALONG)),
    **dict.fromkeys(["median", "nanmedian"], Rule(2, _ALONG, "f")),
    **dict.fromkeys(["cumsum", "cumprod", "nancumsum", "nancumprod", "concatenate", "stack"], Rule(2, ("axis",))),
    **dict.fromkeys(["copy", "flatten", "nonzero", "flatnonzero", "argwhere", "count_nonzero"], Rule(1)),
    **dict.fromkeys(["zeros_like", "ones_like", "empty_like"], Rule(1, ("dtype",))),
    **dict.fromkeys(["nanmean", "nanvar", "nanstd"], Rule(2, _ALONG, "f")),
    **dict.fromkeys(["hstack", "vstack", "dstack"], Rule(1)),
    **dict.fromkeys(["round", "around"], Rule(2, ("decimals",), "f", is_elementwise=True)),
    **dict.fromkeys(["tril", "triu"], Rule(2, ("k",))),
    "clip": Rule(3, ("a_min", "a_max", "min", "max"), "iuf", is_elementwise=True),
    "nan_to_num": Rule(1, is_elementwise=True),
    "isclose": Rule(2, ("rtol", "atol", "equal_nan"), is_elementwise=True),
    "angle": Rule(1, ("deg",), "fc", is_elementwise=True),
    "diff": Rule(1, ("axis",), "iufc"),
    "ptp": Rule(2, ("axis",), "iuf"),
    "outer": Rule(2),
    "append": Rule(3, ("axis",)),
    "repeat": Rule(3, ("axis",)),
    "roll": Rule(3, ("axis", "shift")),
    "isin": Rule(2, ("invert",), "biuf"),
    "astype": Rule(2, takes_empty_chunks=True),
    "where": Rule(3, takes_empty_chunks=True),
    "dot": Rule(2, kinds="fc"),
    "matmul": Rule(2, kinds="fc"),
    "unique": Rule(1, ("return_counts",), "biuf", accepts=_counts_no_nans),
    "union1d": Rule(2, kinds="biu"),
    "histogram": Rule(3, ("bins", "range", "weights"), "iuf", takes_empty_chunks=True, accepts=_has_fixed_edges),
    "bincount": Rule(2, ("weights",), "iuf"),
    "digitize": Rule(2, ("right",), "iuf"),
    "extract": Rule(2),
}


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if type(tree) in (list, tuple) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return getattr(tree, "_make", type(tree))(map_leaves(function, item) for item in tree)
    return function(tree)


def leaves(tree: Any) -> Iterator[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return iter(found)


def frozen(value: Any) -> Any:
    """An operand that no later write can change."""
    return snapshot(value) if isinstance(value, da.Array) else value.copy() if type(value) is np.ndarray else value


def has_empty_chunks(array: Any) -> bool:
    return not all(length > 0 for lengths in array.chunks for length in lengths)


def is_listed(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    rule = RULES.get(name)
    if not rule or len(args) > rule.positional or not kwargs.keys() <= set(rule.keywords):
        return False
    if not rule.accepts(*args, **kwargs):
        return False
    arrays = [each for each in leaves((*args, *kwargs.values())) if isinstance(each, da.Array | np.ndarray)]
    # NumPy accumulates f16 in f32, and Dask does not.
    if any(each.dtype.kind not in rule.kinds or each.dtype == np.float16 for each in arrays):
        return False
    lazy = [each for each in arrays if isinstance(each, da.Array)]
    is_extreme_of_a_vector = name in _EXTREMES and len(args) == 1 and not kwargs and args[0].ndim == 1
    return rule.takes_empty_chunks or is_extreme_of_a_vector or not any(map(has_empty_chunks, lazy))


def in_dask(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Dask's result. NotImplemented if Dask refuses the call, or gives it another dtype or rank than NumPy does."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            expected = function(*map_leaves(_sample, tuple(args)), **map_leaves(_sample, dict(kwargs)))
        found = function(*map_leaves(frozen, tuple(args)), **map_leaves(frozen, dict(kwargs)))
    except (ValueError, TypeError, IndexError, OverflowError, AttributeError, NotImplementedError):
        return NotImplemented
    types = [[(each.dtype, each.ndim) for each in leaves(side)] for side in (found, map_leaves(np.asarray, expected))]
    return found if types[0] == types[1] else NotImplemented


def _sample(value: Any) -> Any:
    if not isinstance(value, da.Array | np.ndarray):
        return value
    return np.ones([1 if extent == 1 else 2 for extent in value.shape], value.dtype)


def has_known_shape(array: Any) -> bool:
    return not any(map(math.isnan, array.shape))
