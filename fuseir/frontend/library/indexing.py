"""`array[key]` and `array[key] = value`: slices, integer arrays and masks."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from fuseir.frontend.arrays import Trace, layout
from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.standins import Scalar
from fuseir.frontend.arrays.views import Skipping, Window, retype, stretch
from fuseir.frontend.library.limits import FILLED_MASK
from fuseir.frontend.library.ranges import range_of
from fuseir.frontend.library.selection import Selection, positions_of
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, ceil_div, maximum, minimum, product
from fuseir.ir.types import DType
from fuseir.ops.term import Term

_MOST_INDEX_ARRAYS = 63  # that NumPy's iterator takes
_VALID_INDICES = "only integers, slices, `...`, `None` and integer or boolean arrays are valid indices"


@dataclass
class Key:
    """A key with its basic part applied. The axes that arrays index are still whole in `view`."""

    view: Array
    arrays: dict[int, Array] = field(default_factory=dict)  # by the first axis of `view` that each indexes
    place: int = 0  # where the arrays' axes go in the result
    is_element: bool = False
    copies: bool = False

    @property
    def only_mask(self) -> tuple[int, Value] | None:
        if len(self.arrays) == 1:
            ((axis, mask),) = self.arrays.items()
            if mask.element is DType.BOOL and axis == self.place:
                return axis, _fitted_mask(self.view, axis, mask)
        return None

    def indices(self) -> dict[int, Value]:
        """For each axis that an array indexes, positions inside it. They all have one shape."""
        trace, dims = Trace.of(self.view), self.view.dims
        found: dict[int, Value] = {}
        for axis, index in self.arrays.items():
            is_mask = index.element is DType.BOOL
            found |= enumerate(nonzero(trace, _fitted_mask(self.view, axis, index)) if is_mask else [index.value], axis)
        graph = trace.graph
        shape = trace.broadcast_dims([graph.shape(index) for index in found.values()], "indexing", "IndexError")
        # NumPy does not look at indices that broadcast to nothing.
        are_used = len(found) == 1 or not any(trace.equal(extent, 0) for extent in shape)
        for axis, index in self.arrays.items():
            if index.element is not DType.BOOL and are_used:
                found[axis] = checked_indices(trace, found[axis], dims[axis], axis)
        return {axis: stretch(graph, graph.cast(index, DType.I64), shape) for axis, index in found.items()}


def _has_rows_in_c_order(array: Array, leading: int) -> bool:
    """The rows that a mask chooses keep their memory order."""
    return all(outer < inner for outer, inner in pairwise(axis for axis in array.order if axis >= leading))


def read(array: Array, key: Any) -> Any:
    trace, parsed = Trace.of(array), _parse(array, key)
    view = parsed.view
    if not parsed.arrays:
        return Scalar(trace, view.value) if parsed.is_element else view.copied() if parsed.copies else view
    if (mask := parsed.only_mask) and mask[0] == 0 and _has_rows_in_c_order(view, mask[1].type.rank):
        return Selection(trace, view.value, mask[1], view.dtype)
    picked = gather(view, parsed.indices(), parsed.place)
    grids = [index for index in parsed.arrays.values() if index.rank > 1 and index.element is not DType.BOOL]
    if grids and picked.rank == max(index.rank for index in grids):
        # Where single elements are picked, NumPy follows the memory order of the indices.
        return picked.copied(layout.common_order([index.telling_weights for index in grids], picked.rank))
    return picked


def write(array: Array, key: Any, value: Any) -> None:
    array.ensure_writeable()
    trace, parsed = Trace.of(array), _parse(array, key)
    view = parsed.view
    if not parsed.arrays:
        if parsed.is_element and isinstance(value, Array | list | tuple) and trace.lift(value).rank:
            refuse_sequence(trace, value, view.element)
        assign(view, as_item(trace, value, view.element))
    elif not ((mask := parsed.only_mask) and _write_where(view, *mask, value)):
        scatter(view, parsed.indices(), parsed.place, value)


def as_item(trace: Trace, value: Any, dtype: DType) -> Any:
    """NumPy stores one of its scalars in a signed array as a Python int, so one that does not fit raises."""
    scalar = trace.lift(value) if isinstance(value, np.generic) else value
    return scalar.as_int() if isinstance(scalar, Scalar) and _may_not_fit(scalar.element, dtype) else value


def refuse_sequence(trace: Trace, value: Any, dtype: DType) -> NoReturn:
    """For one element. What NumPy raises depends on the dtype, and a bool takes the truth of some sequences."""
    is_array = isinstance(value, Array | np.ndarray)
    is_single = is_array and trace.equal(product(trace.lift(value).dims), 1) is not False
    with trace.asking_numpy(), warnings.catch_warnings(action="ignore"):
        np.zeros(1, dtype.numpy)[0] = np.zeros(1 if is_single else 2) if is_array else [0, 0]
    trace.unsupported("setting an array element with a sequence")


def _may_not_fit(source: DType, target: DType) -> bool:
    return target.kind == "i" and source.kind in "iuf" and not np.can_cast(source.numpy, target.numpy)


def assign(view: Array, value: Any) -> None:
    """`view[...] = value`."""
    view.ensure_writeable()
    # `a[i] += b` ends by assigning a view to itself.
    if not view.is_same_view(value):
        view.write(view.trace.broadcast_to(converted(Trace.of(view), value, view.element), view.dims))


def update(array: Array, key: Any, combiner: str, value: Any) -> None:
    """As `ufunc.at`."""
    array.ensure_writeable()
    trace, parsed = Trace.of(array), _parse(array, key)
    view = parsed.view
    if parsed.arrays:
        scatter(view, parsed.indices(), parsed.place, value, combiner)
    else:
        operand = trace.broadcast_to(converted(trace, value, view.element), view.dims)
        view.write(trace.graph.apply(combiner, view.value, operand))


def converted(trace: Trace, value: Any, dtype: DType) -> Value:
    source = trace.array(value, dtype.numpy) if isinstance(value, list | tuple) else trace.lift(value)
    return source.value_as(dtype)


# The basic part


def _parse(array: Array, key: Any) -> Key:
    trace = Trace.of(array)
    items = [_classified(trace, item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = [at for at, item in enumerate(items) if item is ...]
    used = sum(map(_axes_used, items))
    if len(ellipses) > 1:
        raise trace.error("IndexError", "an index can only have a single ellipsis")
    if used > array.rank:
        raise trace.error("IndexError", f"too many indices: the array has {array.rank} axes, but {used} were indexed")
    dims = array.dims
    starts, sizes, steps = [ZERO] * array.rank, list(dims), [1] * array.rank
    axes: list[int | None] = []
    arrays: dict[int, Array] = {}
    skips: dict[int, Skipping] = {}
    advanced: dict[int, int] = {}  # for each integer and array in the key, the axes of the view before it
    axis = 0
    for at, item in enumerate(items if ellipses else [*items, ...]):
        count = array.rank - used if item is ... else _axes_used(item)
        if item is None:
            axes.append(None)
        elif isinstance(item, slice) and item.step is not None and trace.hint(trace.size(item.step)) is None:
            skips[len(axes)] = _skipping(trace, item, dims[axis])
            axes.append(axis)
        elif isinstance(item, slice):
            starts[axis], sizes[axis], steps[axis] = slice_bounds(trace, item, dims[axis])
            axes.append(axis)
        elif item is ...:
            axes += range(axis, axis + count)
        elif isinstance(item, Array) and item.rank:
            advanced[at], arrays[len(axes)] = len(axes), item
            axes += range(axis, axis + count)
        else:
            advanced[at] = len(axes)
            starts[axis], sizes[axis] = checked_index(trace, item, dims[axis], axis), ONE
        axis += count
    if len(arrays) > _MOST_INDEX_ARRAYS:
        trace.unsupported(f"an index of more than {_MOST_INDEX_ARRAYS} arrays")
    view = array.window(Window(tuple(starts), tuple(sizes), tuple(steps), tuple(axes)))
    for axis, skip in skips.items():
        view = view.moved(axis, 0)
        view = view.through(skip, (skip.length, *view.dims[1:]), view.weights).moved(0, axis)
    together = bool(advanced) and max(advanced) - min(advanced) == len(advanced) - 1
    place = advanced[min(advanced)] if together else 0
    return Key(view, arrays, place, not axes and not ellipses, any(isinstance(item, Array) for item in items))


def _classified(trace: Trace, item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return item
    if isinstance(item, str):
        raise trace.error("IndexError", _VALID_INDICES)
    index = trace.lift(item)
    if isinstance(item, list | tuple | range) and 0 in index.dims:
        return trace.array(index, np.intp)
    if index.element.kind not in "biu":
        raise trace.error("IndexError", _VALID_INDICES)
    if index.element is DType.BOOL and not index.rank:
        trace.unsupported("indexing with a single bool")
    return index


def _axes_used(item: Any) -> int:
    if isinstance(item, Array) and item.element is DType.BOOL:
        return item.rank
    return 0 if item is None or item is ... else 1


def _from_the_start(trace: Trace, position: Size, extent: Size) -> Size:
    """Count a negative position from the end."""
    if (nonnegative := trace.decide(position)) is not None:
        return position if nonnegative else position + extent
    graph, value = trace.graph, trace.graph.size(position)
    return trace.symbol_for(graph.apply("where", graph.apply("lt", value, 0), graph.size(position + extent), value))


def checked_index(trace: Trace, index: Any, extent: Size, axis: int) -> Size:
    given = trace.size(index)
    position = _from_the_start(trace, given, extent)
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    trace.ensure([position, extent - 1 - position], "IndexError", message, (given, extent))
    return position


def slice_bounds(trace: Trace, key: slice, extent: Size) -> tuple[Size, Size, int]:
    """The start, the length and the step."""
    step = 1 if key.step is None else trace.fix(trace.size(key.step))
    if step == 0:
        raise trace.error("ValueError", "slice step cannot be zero")
    low, high = (ZERO, extent) if step > 0 else (-ONE, extent - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        return trace.least(trace.greatest(_from_the_start(trace, trace.size(bound), extent), low), high)

    start, stop = clamped(key.start, low if step > 0 else high), clamped(key.stop, high if step > 0 else low)
    span = trace.greatest(stop - start if step > 0 else start - stop, 0)
    return start, ceil_div(span, abs(step)), step


def _skipping(trace: Trace, key: slice, extent: Size) -> Skipping:
    """As `slice_bounds`, in values rather than sizes, since even the step's sign may be open."""
    graph, given = trace.graph, trace.size(key.step)
    step, length = graph.term(graph.size(given)), graph.term(graph.size(extent))
    if trace.equal(given, 0) is not False:
        trace.check(step.ne(0).value, "ValueError", "slice step cannot be zero")
    low = -(step < 0).cast(DType.I64)
    high = length + low

    def clamped(bound: Any, forwards: Term, backwards: Term) -> Term:
        if bound is None:
            return (step < 0).where(backwards, forwards)
        position = graph.term(graph.size(trace.size(bound)))
        return (position < 0).where(position + length, position).op("maximum", low).op("minimum", high)

    start, stop = clamped(key.start, low, high), clamped(key.stop, high, low)
    count = trace.symbol_for((-(start - stop).op("floordiv", step)).value)
    return Skipping(trace.symbol_for(start.value), maximum(count, 0), given)


# Integer arrays


def checked_indices(trace: Trace, index: Value, extent: Size, axis: int) -> Value:
    """As `i64`, counted from the start."""
    graph = trace.graph
    low, high = range_of(trace, index)
    index, limit = graph.cast(index, DType.I64), graph.size(extent)
    is_nonnegative = low is not None and high is not None and trace.decide(low)
    if not is_nonnegative:
        index = graph.apply("where", graph.apply("lt", index, 0), graph.apply("add", index, limit), index)
    if low is None or high is None or not (trace.decide(low + extent) and trace.decide(extent - 1 - high)):
        ensure_inside(trace, index, extent, "IndexError", f"an index is out of bounds for axis {axis} with size {{}}")
    return index


def ensure_inside(trace: Trace, index: Value, extent: Size, error: str, message: str) -> None:
    graph, (low, high) = trace.graph, range_of(trace, index)
    if low is None or high is None or not (trace.decide(low) and trace.decide(extent - 1 - high)):
        inside = graph.apply("lt", *(graph.cast(each, DType.U64) for each in (index, graph.size(extent))))
        trace.check(inside, error, message, [extent])


def gather(view: Array, indices: dict[int, Value], place: int) -> Array:
    """The indices have one shape, and lie inside their axes."""
    trace, graph = Trace.of(view), view.trace.graph
    others = [axis for axis in range(view.rank) if axis not in indices]
    picked = graph.apply("gather", graph.transpose(view.value, [*indices, *others]), *indices.values())
    count = picked.type.rank - len(others)
    axes = [*range(count, count + place), *range(count), *range(count + place, picked.type.rank)]
    in_memory = [*range(count), *(count + others.index(axis) for axis in view.order if axis in others)]
    return trace.new_array(graph.transpose(picked, axes), tuple(axes.index(axis) for axis in in_memory), view.dtype)


def scatter(view: Array, indices: dict[int, Value], place: int, value: Any, combiner: str = "") -> None:
    """Write straight into what `view` is a window on, so that it costs only the elements written."""
    trace, graph = Trace.of(view), view.trace.graph
    view = view.permuted(range(view.rank))
    window = view.steps[-1]
    assert isinstance(window, Window)
    target = view.derive(view.steps[:-1], (), ())
    whole = target.value
    extents, dims = graph.shape(whole), view.dims
    picked = graph.shape(next(iter(indices.values())))
    others = [axis for axis in range(view.rank) if axis not in indices]
    shape = [dims[axis] for axis in others]
    values = trace.broadcast_to(converted(trace, value, view.element), (*shape[:place], *picked, *shape[place:]))

    # Bring the values' axes into the target's order, after those of the indices.
    position = {axis: at + len(picked) * (at >= place) for at, axis in enumerate(others)}
    sliced = sorted((own, axis) for axis in others if (own := window.axes[axis]) is not None)
    added = [axis for axis in others if window.axes[axis] is None]
    axes = [*range(place, place + len(picked)), *(position[axis] for axis in (*(axis for _, axis in sliced), *added))]
    values = graph.reshape(graph.transpose(values, axes), (*picked, *(dims[axis] for _, axis in sliced)))

    # The op indexes leading axes, so each axis before the last one that is not whole needs indices too.
    kept = [own for own, _ in sliced]
    is_whole = [
        own in kept and graph.normal(window.sizes[own] - extents[own]) == 0 and window.steps[own] == 1
        for own in range(len(extents))
    ]
    leading = max((own + 1 for own in range(len(extents)) if not is_whole[own]), default=1)
    grid = (*picked, *(window.sizes[own] for own in kept if own < leading))
    along = {window.axes[axis]: index for axis, index in indices.items()}
    positions = []
    for own in range(leading):
        if own in along:
            index = graph.reshape(along[own], (*picked, *(1,) * (len(grid) - len(picked))))
        else:
            index = graph.iota(grid, len(picked) + kept.index(own)) if own in kept else graph.size(0)
        index = index if window.steps[own] == 1 else graph.apply("mul", index, window.steps[own])
        index = index if window.starts[own] == 0 else graph.apply("add", index, graph.size(window.starts[own]))
        positions.append(graph.broadcast(index, grid))
    target.derive(target.steps, extents, ()).write(graph.apply("scatter", whole, values, *positions, combiner=combiner))


# Masks


def _fitted_mask(view: Array, axis: int, mask: Array) -> Value:
    trace, dims = Trace.of(view), view.dims[axis : axis + mask.rank]
    is_empty = False  # along an axis that does not match, which NumPy lets pass
    for extent, own in zip(dims, mask.dims, strict=True):
        matches = trace.unify(extent, own)
        if matches is False and trace.equal(own, 0):
            is_empty = True
            continue
        if not matches:
            trace.ensure([own - minimum(extent, 1)], "IndexError", FILLED_MASK)
        trace.ensure_equal(
            extent, own, "a boolean index does not match an axis of size {}: its size is {}", "IndexError"
        )
    return trace.graph.full(dims, False, DType.BOOL) if is_empty else retype(trace.graph, mask.value, dims)


def nonzero(trace: Trace, mask: Value) -> list[Value]:
    return unravel(trace, positions_of(trace, mask), trace.graph.shape(mask))


def unravel(trace: Trace, flat: Value, dims: Shape) -> list[Value]:
    graph, indices = trace.graph, []
    for axis, extent in enumerate(dims):
        stride = product(dims[axis + 1 :])
        index = flat if stride == 1 else graph.apply("floordiv", flat, graph.size(stride))
        indices.append(graph.apply("mod", index, graph.size(extent)) if axis else index)
    return indices


def _write_where(view: Array, axis: int, mask: Value, value: Any) -> bool:
    """Assign through a mask without finding its positions, if the value allows that."""
    trace, graph, dims = Trace.of(view), view.trace.graph, view.dims
    after = dims[axis + mask.type.rank :]
    if isinstance(value, Selection):
        if not (value.is_lazy and axis == 0 and value.mask is mask and value.rank == len(after) + 1):
            return False
        source = graph.cast(value.unpacked, view.element)
    else:
        source = converted(trace, value, view.element)
        leading = graph.shape(source)[: max(0, source.type.rank - len(after))]
        if leading and (axis or leading != (ONE,)):
            return False
    spread = graph.reshape(mask, (*graph.shape(mask), *(1,) * len(after)))
    view.write(graph.apply("where", spread, trace.broadcast_to(source, dims), view.value))
    return True
