"""Picking and placing elements by index, and finding indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Trace
from fuseir.frontend.library import indexing
from fuseir.frontend.library.creation import counted, triangle_mask
from fuseir.frontend.library.table import Table, along, deliver, dims_of, numpy_operand, promoted
from fuseir.ir.sizes import Size, maximum, product
from fuseir.ir.types import DType

table = Table("Indexing")


def _indices(trace: Trace, indices: Any, extent: Size, mode: Any = "raise") -> Any:
    given: Any = trace.lift(indices)
    if given.element.kind not in "biu" and isinstance(indices, Array):
        raise trace.error("TypeError", f"cannot use an array of {given.dtype} as indices")
    if given.rank or given.element.kind not in "iu":
        given = trace.array(given, np.intp)
    if mode == "raise":
        return given
    if mode not in ("wrap", "clip"):
        raise trace.error("ValueError", "mode must be one of 'clip', 'raise', or 'wrap'")
    return given % trace.number(extent) if mode == "wrap" else np.clip(given, 0, trace.number(extent - 1))


@table("take", ".take")
def take(trace: Trace, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    array, axis = along(trace, a, axis)
    picks = _indices(trace, indices, array.dims[axis], mode)
    unchecked = array.dims[:axis] if mode == "raise" else (*array.dims[:axis], *array.dims[axis + 1 :])
    if any(trace.equal(extent, 0) for extent in unchecked):  # NumPy never looks at the indices
        dims = (*array.dims[:axis], *picks.dims, *array.dims[axis + 1 :])
        return deliver(trace, trace.new_array(trace.graph.full(dims, 0, array.element), dtype=array.dtype), out)
    return deliver(trace, array[(*(slice(None),) * axis, picks)].copy(), out)


@table("put", ".put")
def _put(trace: Trace, a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    if not isinstance(a, Array):
        trace.unsupported(f"a write to a value of type {type(a).__name__}")
    positions = trace.array(ind, None if isinstance(ind, Array | np.ndarray) else np.intp).flattened()
    a.flat[_indices(trace, positions, product(a.dims), mode)] = v


@table("place")
def _place(trace: Trace, arr: Any, mask: Any, vals: Any) -> None:
    chosen, values = trace.array(mask, bool).flattened(), trace.array(vals).flattened()
    if not isinstance(arr, Array) or (isinstance(vals, Array) and not np.can_cast(vals.dtype, arr.dtype)):
        trace.unsupported("place with these arguments")
    if isinstance(vals, Array) and vals.buffer is arr.buffer:
        trace.unsupported("place with values from the same array")
    if not trace.decide(values.dims[0] - 1):
        trace.unsupported("place with values that may be empty")
    trace.ensure_equal(chosen.dims[0], product(arr.dims), "the mask has {} elements and the array has {}")
    turns: Any = chosen.cumsum() - 1
    placed = np.where(chosen, values[turns % values.size].astype(arr.dtype), arr.flattened())
    arr[...] = placed.reshape(arr.shape)


def _along_key(trace: Trace, array: Array, indices: Any, axis: int) -> tuple[Any, ...]:
    given = trace.array(indices)
    if given.element.kind not in "iu":
        raise trace.error("IndexError", "`indices` must be an integer array")
    if given.rank != array.rank:
        raise trace.error("ValueError", "`indices` and `arr` must have the same number of dimensions")
    return tuple(
        given if each == axis else trace.new_array(trace.graph.iota(array.dims, each)) for each in range(array.rank)
    )


@table("take_along_axis")
def take_along_axis(trace: Trace, arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, axis = along(trace, arr, axis)
    return array[_along_key(trace, array, indices, axis)]


@table("put_along_axis")
def _put_along_axis(trace: Trace, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array, axis = along(trace, arr, axis)
    if array is not arr:
        trace.unsupported("put_along_axis without an axis")
    array[_along_key(trace, array, indices, axis)] = values


_MOST_CHOICES, _MOST_CHOICE_AXES = 63, 32


@table("choose", ".choose")
def _choose(trace: Trace, a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    options = [trace.lift(each) for each in choices]
    if not options:
        raise trace.error("ValueError", "there is nothing to choose from")
    is_long = len(options) > _MOST_CHOICES and not isinstance(choices, Array)
    if is_long or any(x.rank > _MOST_CHOICE_AXES for x in (trace.lift(a), *options)):
        trace.unsupported("choose with more choices or axes than NumPy takes")
    which = trace.array(_indices(trace, a, trace.size(len(options)), mode))
    trace.check(((which >= 0) & (which < len(options))).value, "ValueError", "invalid entry in choice array")
    dtype = promoted(options)
    if dtype.kind in "iu" and installed.CHOOSE_WRAPS_INTS:
        options = [numpy_operand(trace, each) for each in options]
    result: Any = trace.array(options[0], dtype)
    for at, option in enumerate(options):
        result = np.where(which == at, trace.array(option, result.dtype), result)
    return deliver(trace, result[()], out)


@table("compress")
def _compress(trace: Trace, condition: Any, a: Any, axis: Any = None) -> Any:
    (array, axis), mask = along(trace, a, axis), trace.array(condition, bool)
    if mask.rank != 1:
        raise trace.error("ValueError", "condition must be a 1-d array")
    if axis == 0 and trace.same_dims(mask.dims, array.dims[:1]):
        return array[mask]
    return take(trace, array, _flatnonzero(trace, mask), axis)


table(".compress")(lambda trace, a, condition, axis=None: _compress(trace, condition, a, axis))


@table("extract")
def _extract(trace: Trace, condition: Any, arr: Any) -> Any:
    return _compress(trace, trace.array(condition).flattened(), arr)


# Finding indices


@table("nonzero", ".nonzero")
def nonzero(trace: Trace, a: Any) -> tuple[Array, ...]:
    array = trace.array(a)
    if not array.rank:
        raise trace.error("ValueError", "calling nonzero on 0d arrays is not allowed")
    return tuple(map(trace.new_array, indexing.nonzero(trace, array.value_as(DType.BOOL))))


@table("flatnonzero")
def _flatnonzero(trace: Trace, a: Any) -> Array:
    return nonzero(trace, trace.array(a).flattened())[0]


@table("argwhere")
def _argwhere(trace: Trace, a: Any) -> Any:
    if not trace.lift(a).rank:
        trace.unsupported("argwhere of a scalar")
    return np.stack(nonzero(trace, a)).T


def _direction(trace: Trace, order: Any) -> int:
    if order not in (None, *"CFcf"):
        raise trace.error("ValueError", "only 'C' or 'F' order is permitted")
    return -1 if order in ("F", "f") else 1


@table("unravel_index")
def _unravel_index(trace: Trace, indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    flat, direction = trace.array(indices), _direction(trace, order)
    if flat.element.kind not in "biu":
        raise trace.error("TypeError", "only int indices permitted")
    dims = dims_of(trace, shape)
    position = flat.value_as(DType.I64)
    indexing.ensure_inside(trace, position, product(dims), "ValueError", "an index is out of bounds for size {}")
    return tuple(map(trace.result, indexing.unravel(trace, position, dims[::direction])))[::direction]


@table("ravel_multi_index")
def _ravel_multi_index(trace: Trace, multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    extents, indices = dims_of(trace, dims), list(multi_index)
    if len(extents) != len(indices):
        raise trace.error("ValueError", f"multi_index must be a sequence of length {len(extents)}")
    flat: Any = 0
    for extent, given in list(zip(extents, indices, strict=True))[:: _direction(trace, order)]:
        index = trace.array(_indices(trace, given, extent, mode), np.intp)
        indexing.ensure_inside(trace, index.value, extent, "ValueError", "a coordinate is out of bounds for size {}")
        flat = flat * trace.number(extent) + index
    return flat


@table("bincount")
def bincount(trace: Trace, x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    bins = trace.array(x)
    if bins.rank != 1:
        raise trace.error("ValueError", "bincount needs a vector")
    if bins.element.kind not in "biu":
        if not isinstance(x, Array):
            trace.unsupported("bincount of a list of floats")
        raise trace.error("TypeError", f"bincount cannot take {bins.dtype}")
    bins, (least,) = trace.array(bins, np.intp), dims_of(trace, minlength)
    trace.check((bins >= 0).value, "ValueError", "bincount cannot take negative elements")
    return tally(trace, bins, maximum(trace.size(bins.max(initial=-1)) + 1, least), weights)


def tally(trace: Trace, bins: Array, length: Size, weights: Any = None) -> Array:
    """For a vector of `i64` bins that are known to be below `length`."""
    graph = trace.graph
    if weights is None:
        amounts = graph.full(bins.dims, 1, DType.I64)
    elif trace.lift(weights).element.kind == "c":
        raise trace.error("TypeError", "weights cannot be complex")
    else:
        amounts = trace.conform(trace.lift(weights).value_as(DType.F64), bins.dims, "the weights do not match the list")
    zeros = graph.full([length], 0, amounts.type.dtype)
    return trace.new_array(graph.apply("scatter", zeros, amounts, bins.value, combiner="add"))


_MOST_UNROLLED, _MOST_COMPARISONS = 16, 64


@table("isin")
def _isin(trace: Trace, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Array:
    x, tests = trace.array(element), trace.array(test_elements).flattened()
    dtype = promoted([x, tests])
    if dtype.kind == "b":
        found: Any = np.where(x, tests.any(), ~tests.all())
    elif (count := tests.dims[0].constant) is not None and count <= _MOST_UNROLLED:
        found = (x[..., None] == tests).any(-1)
    elif trace.decide(_MOST_COMPARISONS - tests.dims[0]):
        found = (tests[(..., *[None] * x.rank)] == x).any(0)
    elif dtype.kind in "iu":
        found = trace.new_array(trace.graph.apply("isin", *(trace.array(each, dtype).value for each in (x, tests))))
    else:
        ranked: Any = np.sort(tests)
        place = np.searchsorted(ranked, x)
        found = (place < ranked.size) & (take(trace, np.pad(ranked, (0, 1)), place, mode="clip") == x)
    return trace.array(~found if invert else found).copied()


@table("diag_indices")
def _diag_indices(trace: Trace, n: Any, ndim: Any = 2) -> tuple[Array, ...]:
    return (counted(trace, trace.greatest(trace.size(n), 0)),) * int(ndim)


@table("diag_indices_from")
def _diag_indices_from(trace: Trace, arr: Any) -> tuple[Array, ...]:
    array = trace.array(arr)
    trace.conform(array.value, array.dims[:1] * max(2, array.rank), "the array must be square")
    return _diag_indices(trace, array.dims[0], array.rank)


def _register_triangle(name: str, upper: bool) -> None:
    def indices(trace: Trace, n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
        return nonzero(trace, triangle_mask(trace, n, m, k, upper))

    def indices_from(trace: Trace, arr: Any, k: Any = 0) -> tuple[Array, ...]:
        if (array := trace.array(arr)).rank != 2:
            raise trace.error("ValueError", "input array must be 2-d")
        return indices(trace, array.dims[0], k, array.dims[1])

    table(name)(indices)
    table(f"{name}_from")(indices_from)


_register_triangle("triu_indices", upper=True)
_register_triangle("tril_indices", upper=False)
