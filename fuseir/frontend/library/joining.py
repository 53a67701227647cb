"""Joining arrays, splitting them, and repeating their elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Trace, layout
from fuseir.frontend.arrays.views import retype
from fuseir.frontend.library.indexing import checked_index, gather
from fuseir.frontend.library.shapes import at_least
from fuseir.frontend.library.table import (
    Table,
    along,
    axis_of,
    deliver,
    dims_of,
    integer,
    is_python_number,
    is_sequence,
    items_of,
    promoted,
)
from fuseir.ir.sizes import ONE, ZERO, Size, maximum, product
from fuseir.ir.types import DType
from fuseir.ops.runs import run_numbers

table = Table("Joining, splitting and repeating")
_MOST_PIECES = 256


def _arrays(trace: Trace, sequence: Any) -> list[Array]:
    if not is_sequence(sequence):
        trace.unsupported(f"joining a value of type {type(sequence).__name__}")
    if isinstance(sequence, Array) and (trace.hint(sequence.length()) or 0) > _MOST_PIECES:
        trace.unsupported("joining the rows of a long array")
    if not (arrays := [trace.array(each) for each in sequence]):
        raise trace.error("ValueError", "need at least one array to join")
    return arrays


def _guard_short_axes(parts: Sequence[Array]) -> None:
    """An axis of length 1 has no say in the memory order of a concatenation."""
    if any(part.order != layout.c_order(part.rank) for part in parts):
        for part in parts:
            for extent in part.dims:
                part.trace.equal(extent, 1)


def join(parts: Sequence[Array], axis: int, element: DType | None = None) -> Array:
    """For arrays of one rank."""
    trace, first = Trace.of(parts[0]), parts[0]
    element = element or DType.of(promoted(parts))
    values = [
        trace.conform(
            part.value_as(element),
            (*first.dims[:axis], part.dims[axis], *first.dims[axis + 1 :]),
            f"concatenate needs all axes but axis {axis} to match",
        )
        for part in parts
    ]
    _guard_short_axes(parts)
    order = layout.joined_order([part.joining_weights for part in parts], first.rank)
    joined = trace.graph.apply("concatenate", *values, axis=axis)
    dims = list(trace.graph.shape(joined))
    dims[axis] = trace.abbreviated(dims[axis])
    return trace.new_array(retype(trace.graph, joined, dims), order)


def _weak_part(trace: Trace, number: Any, others: np.dtype[Any]) -> Array:
    dtype = np.result_type(others, trace.lift(number).python_type())
    return trace.array(
        trace.array(number) if dtype.kind in "iu" and installed.CONCATENATE_WRAPS_INTS else number, dtype
    )


@table("concatenate")
def concatenate(
    trace: Trace, arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if isinstance(out, Array) and dtype is None:
        dtype = out.dtype  # each part is cast on its own, with no common type between
    if isinstance(arrays, Array) and arrays.rank > 1 and axis == 0 and (dtype is None or out is not None):
        rows = (arrays.dims[0] * arrays.dims[1], *arrays.dims[2:])
        trace.ensure([arrays.dims[0] - 1], "ValueError", "need at least one array to join")
        order = _order_of_joined(arrays, range(1, arrays.rank))
        return deliver(trace, trace.new_array(trace.graph.reshape(arrays.value, rows), order), out, casting)
    parts = _arrays(trace, arrays)
    if axis is None and isinstance(arrays, list | tuple) and any(map(is_python_number, arrays)):
        # Only here are Python's numbers weak.
        given = [each if is_python_number(each) else part for each, part in zip(arrays, parts, strict=True)]
        weak = promoted([trace.lift(each) for each in given]) if dtype is None else np.dtype(dtype)
        parts = [_weak_part(trace, each, weak) if is_python_number(each) else each for each in given]
    parts = [part.flattened() for part in parts] if axis is None else parts
    if not parts[0].rank or any(part.rank != parts[0].rank for part in parts):
        raise trace.error("ValueError", "concatenate needs arrays with the same number of dimensions, at least one")
    element = None if dtype is None else trace.element_type(dtype)
    if element and not all(np.can_cast(part.dtype, dtype, casting) for part in parts):
        raise trace.error("TypeError", f"cannot cast the arrays to {element.numpy} according to the rule '{casting}'")
    joined = join(parts, axis_of(trace, axis or 0, parts[0].rank), element)
    return deliver(trace, trace.array(joined, dtype), out, casting)


def _order_of_joined(rows: Array, axes: Iterable[int | None]) -> layout.Order:
    """Of the concatenation of an array's rows, each seen with these of its axes."""
    _guard_short_axes([rows])
    weights = tuple(0 if axis is None else rows.joining_weights[axis] for axis in axes)
    return layout.joined_order([weights], len(weights))


@table("stack")
def stack(
    trace: Trace, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if isinstance(arrays, Array) and arrays.rank and dtype is None:
        trace.ensure([arrays.dims[0] - 1], "ValueError", "need at least one array to join")
        axis = axis_of(trace, axis, arrays.rank)
        order = _order_of_joined(arrays, [*range(1, axis + 1), None, *range(axis + 1, arrays.rank)])
        return deliver(trace, trace.new_array(arrays.moved(0, axis).value, order), out, casting)
    parts = _arrays(trace, arrays)
    if any(part.rank != parts[0].rank for part in parts):
        raise trace.error("ValueError", "all input arrays must have the same shape")
    axes: list[int | None] = list(range(parts[0].rank))
    axes.insert(axis_of(trace, axis, parts[0].rank + 1), None)
    return concatenate(trace, [part.permuted(axes) for part in parts], axis, out, dtype=dtype, casting=casting)


def _stack_along(axis: int, trace: Trace, tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [at_least({0: 2, 1: 1, 2: 3}[axis], trace, part) for part in _arrays(trace, tup)]
    return concatenate(trace, parts, 0 if parts[0].rank == 1 else axis, dtype=dtype, casting=casting)


for _axis, _name in enumerate(("vstack", "hstack", "dstack")):
    table(_name)(partial(_stack_along, _axis))


@table("column_stack")
def column_stack(trace: Trace, tup: Any) -> Any:
    return concatenate(
        trace, [at_least(2, trace, part).T if part.rank < 2 else part for part in _arrays(trace, tup)], 1
    )


@table("block")
def _block(trace: Trace, arrays: Any) -> Any:
    def leaves(item: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(item, tuple) or (isinstance(item, list) and not item):
            trace.unsupported("block with a tuple or an empty list")
        if isinstance(item, list):
            return [leaf for each in item for leaf in leaves(each, depth + 1)]
        return [(depth, trace.lift(item).rank)]

    depths, ranks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise trace.error("ValueError", "list depths are mismatched")

    def joined(item: Any, depth: int) -> Any:
        if isinstance(item, list):
            return concatenate(trace, [joined(each, depth - 1) for each in item], -depth)
        return _with_rank(trace.array(item), max(*ranks, *depths))

    return joined(arrays, depths[0]) if depths[0] else trace.array(arrays).copied()


def _with_rank(array: Array, rank: int) -> Array:
    return array.permuted([*(None,) * (rank - array.rank), *range(array.rank)])


@table("append")
def _append(trace: Trace, arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate(trace, (trace.array(arr), trace.array(values)), axis)


@table("insert")
def _insert(trace: Trace, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = along(trace, arr, axis)
    if isinstance(obj, slice) or is_sequence(obj):
        trace.unsupported("insert at several positions")
    if trace.lift(obj).element is DType.BOOL:
        trace.approximate("insert at a bool")
    extent, given = array.dims[axis], trace.size(obj)
    trace.ensure(
        [given + extent, extent - given], "IndexError", "index {} is out of bounds for size {}", (given, extent)
    )
    cut = given if trace.holds(given) else given + extent
    new = _with_rank(trace.array(values, array.dtype), array.rank).moved(0, axis)
    dims = (*array.dims[:axis], new.dims[axis], *array.dims[axis + 1 :])
    middle = trace.new_array(trace.broadcast_to(new.value, dims, "insert"))
    return _spliced(array, axis, [array.narrowed(axis, ZERO, cut), middle, array.narrowed(axis, cut, extent - cut)])


def _spliced(array: Array, axis: int, parts: Sequence[Array]) -> Array:
    return Trace.of(array).new_array(join(parts, axis).value, array.order_for("A"), array.dtype)


@table("delete")
def _delete(trace: Trace, arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = along(trace, arr, axis)
    extent = array.dims[axis]
    if isinstance(obj, list | tuple) and len(obj) == 1 and type(obj[0]) is int:
        (obj,) = obj
    if isinstance(obj, slice) or is_sequence(obj):
        kept = trace.new_array(trace.graph.full([extent], True, DType.BOOL))
        kept[obj] = False
        return array[(*(slice(None),) * axis, kept)]
    if trace.lift(obj).element is DType.BOOL:
        trace.unsupported("delete with a single bool")
    cut = checked_index(trace, obj, extent, axis)
    return _spliced(array, axis, [array.narrowed(axis, ZERO, cut), array.narrowed(axis, cut + 1, extent - cut - 1)])


# Splitting


def _split(evenly: bool, trace: Trace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = trace.array(ary)
    axis = axis_of(trace, axis, array.rank)
    extent = array.dims[axis]
    if is_sequence(indices_or_sections):
        cuts = pairwise([None, *indices_or_sections, None])
        return [array[(*(slice(None),) * axis, slice(start, stop))] for start, stop in cuts]
    count = integer(trace, indices_or_sections)
    if count <= 0:
        raise trace.error("ZeroDivisionError" if evenly and not count else "ValueError", "cannot split into no parts")
    if evenly:
        trace.ensure_equal(extent, extent // count * count, "array split does not result in an equal division")
    longer = 0 if evenly else trace.fix(extent % count)
    length = trace.graph.normal(extent // count)
    return [array.narrowed(axis, length * at + min(at, longer), length + (at < longer)) for at in range(count)]


table("split")(partial(_split, True))
table("array_split")(partial(_split, False))


def _split_along(axis: int, trace: Trace, ary: Any, indices_or_sections: Any) -> list[Array]:
    rank = trace.lift(ary).rank
    if rank < {0: 2, 1: 1, 2: 3}[axis]:
        raise trace.error("ValueError", "the array has too few dimensions for this split")
    return _split(True, trace, ary, indices_or_sections, min(axis, rank - 1))


for _axis, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    table(_name)(partial(_split_along, _axis))


@table("unstack")
def _unstack(trace: Trace, x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    array = trace.array(x)
    return tuple(array.moved(axis_of(trace, axis, array.rank), 0))


# Repeating


def _repeated(array: Array, counts: Sequence[Size], whole: bool) -> Array:
    """Along each axis, repeat the whole axis, or else each element."""
    graph, pairs = array.trace.graph, list(zip(counts, array.dims, strict=True))

    def interleaved(once: bool) -> list[Size]:
        runs = ((extent,) if count == 1 else (ONE if once else count, extent) for count, extent in pairs)
        return [extent for run in runs for extent in run[:: 1 if whole else -1]]

    copies = graph.broadcast(graph.reshape(array.value, interleaved(True)), interleaved(False))
    return Trace.of(array).new_array(
        graph.reshape(copies, [count * extent for count, extent in pairs]), dtype=array.dtype
    )


@table("tile")
def _tile(trace: Trace, A: Any, reps: Any) -> Array:
    array, counts = trace.array(A), dims_of(trace, reps)
    if len(counts) <= array.rank and all(count == 1 for count in counts):
        return array.copied(array.order_for("K"))
    counts = (*(ONE,) * (array.rank - len(counts)), *counts)
    return _repeated(_with_rank(array, len(counts)), counts, whole=True)


@table("repeat", ".repeat")
def _repeat(trace: Trace, a: Any, repeats: Any, axis: Any = None) -> Array:
    (array, axis), graph = along(trace, a, axis), trace.graph
    counts: Any = trace.lift(repeats)
    if counts.rank > 1 or counts.element.kind not in "biu":
        trace.unsupported("repeat with counts that are not a vector of integers")
    if not counts.rank or counts.dims == (1,):
        (count,) = dims_of(trace, counts[0] if counts.rank else counts)
        return _repeated(array, [count if each == axis else ONE for each in range(array.rank)], whole=False)
    counts = trace.new_array(trace.broadcast_to(counts.value_as(DType.I64), [array.dims[axis]], "repeat"))
    trace.check((counts >= 0).value, "ValueError", "repeats may not contain negative values")
    length = maximum(trace.size(counts.sum()), 0)
    if array.rank == 1:
        return trace.new_array(graph.apply("repeat", array.value, counts.value, length=length), dtype=array.dtype)
    return gather(array, {axis: run_numbers(graph, counts.value, length)}, axis).copied()


@table("resize")
def _resize(trace: Trace, a: Any, new_shape: Any) -> Array:
    flat, dims = trace.array(a).flattened(), dims_of(trace, new_shape)
    graph, (count,), elements = trace.graph, flat.dims, flat.value
    if (is_empty := trace.equal(count, 0)) is None:
        count, elements = maximum(count, 1), graph.apply("pad", elements, 0, low=[ZERO], high=[ONE])
    elif is_empty:
        return trace.new_array(graph.full(dims, 0, flat.element))
    length = product(dims)
    rows, result = length // count, graph.apply("empty", shape=(length,), dtype=flat.element)
    whole, rest = (graph.apply("slice", elements, starts=[ZERO], sizes=[n]) for n in (count, length - rows * count))
    result = graph.apply(
        "update", result, graph.reshape(graph.broadcast(whole, [rows, count]), [rows * count]), starts=[ZERO]
    )
    return trace.new_array(graph.reshape(graph.apply("update", result, rest, starts=[rows * count]), dims))


@table("roll")
def roll(trace: Trace, a: Any, shift: Any, axis: Any = None) -> Array:
    array = trace.array(a)
    if axis is None:
        return trace.new_array(
            trace.graph.reshape(roll(trace, array.flattened(), shift, 0).value, array.dims), dtype=array.dtype
        )
    shifts, axes = items_of(shift), items_of(axis)
    count = max(len(shifts), len(axes))
    if bool(shifts) != bool(axes):
        trace.unsupported("a roll by no shift")
    if not {len(shifts), len(axes)} <= {1, count}:
        raise trace.error("ValueError", "`shift` and `axis` cannot be broadcast together")
    rolled = array
    for at in range(count):
        each, given = axis_of(trace, axes[at % len(axes)], array.rank), shifts[at % len(shifts)]
        if not isinstance(given, int | Size) and trace.lift(given).element.kind not in "iu":
            trace.unsupported("a shift that is not an integer")
        by = trace.size(given)
        extent = array.dims[each]
        if trace.decide(by) and trace.decide(extent - by):
            cut = extent - by
        elif trace.decide(-by) and trace.decide(extent + by):
            cut = -by
        else:
            cut = -by % trace.greatest(extent, 1)
        if cut != 0 and cut != extent:
            rolled = join([rolled.narrowed(each, cut, extent - cut), rolled.narrowed(each, ZERO, cut)], each)
    return trace.new_array(rolled.value, array.order_for("K"), array.dtype)
