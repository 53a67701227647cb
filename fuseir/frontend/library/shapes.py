"""Functions that give views: of other shapes, axes or extents."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Scalar, StandIn, Trace, layout
from fuseir.frontend.arrays.views import Broadcast, Diagonal, Restrided, Sliding
from fuseir.frontend.library.table import Table, axes_of, axis_of, dims_of, integer, is_sequence, items_of
from fuseir.ir.sizes import ONE, ZERO, Shape, product

table = Table("Shapes and views")


def _as_given(a: Any, view: Array) -> StandIn:
    """A NumPy scalar stays one."""
    return Scalar(Trace.of(view), view.value) if isinstance(a, Scalar) and not view.rank else view


def _unpacked(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 and (args[0] is None or is_sequence(args[0])) else args


# Reshaping


def _resolved(array: Array, shape: Any) -> Shape:
    trace, count = Trace.of(array), product(array.dims)
    dims = [trace.size(extent) for extent in items_of(shape)]
    unknown = [axis for axis, extent in enumerate(dims) if trace.decide(extent) is False]
    message = f"cannot reshape an array of size {{}} into shape {trace.describe_dims(dims)}"
    if len(unknown) > 1:
        raise trace.error("ValueError", "can only specify one unknown dimension")
    if unknown:
        known = trace.graph.normal(product(extent for axis, extent in enumerate(dims) if axis not in unknown))
        trace.ensure([known - 1], "ValueError", message, [count])
        dims[unknown[0]] = _quotient(array, known)
    trace.ensure(dims, "ValueError", "negative dimensions are not allowed")
    trace.ensure_equal(count, product(dims), message)
    return tuple(dims)


def _quotient(array: Array, divisor: Any) -> Any:
    """The number of elements over the divisor, without a division if the axes at one end make the divisor."""
    trace, dims = Trace.of(array), array.dims
    quotient = product(dims) // divisor
    if any("//" in atom for monomial in quotient.terms for atom in monomial):
        for cut in range(1, len(dims) + 1):
            for taken, left in ((dims[-cut:], dims[:-cut]), (dims[:cut], dims[cut:])):
                if trace.hint(product(taken) - divisor) == 0 and trace.equal(product(taken), divisor):
                    return product(left)
    return quotient


def _is_fortran(array: Array, order: Any) -> bool:
    if (order or "C").upper() == "K":
        raise array.trace.error("ValueError", "order 'K' is not permitted for reshaping")
    return (array.rank > 1 and array.order_for(order or "C") != layout.c_order(array.rank)) or order in ("F", "f")


@table("reshape")
def reshape(trace: Trace, a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> StandIn:
    array = trace.array(a)
    dims = _resolved(array, shape)
    source = array.copied(array.order_for(order or "C")) if copy else array
    result = _reversed(_reversed(source).reshaped(dims[::-1])) if _is_fortran(array, order) else source.reshaped(dims)
    if copy is not None and not copy and result.buffer is not array.buffer:
        raise trace.error("ValueError", "unable to avoid creating a copy while reshaping")
    return _as_given(a, result)


@table(".reshape")
def _reshape_method(trace: Trace, a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> StandIn:
    if not shape:
        raise trace.error("TypeError", "reshape() takes a shape")
    return reshape(trace, a, _unpacked(shape), order, copy=copy)


def _in_order(trace: Trace, a: Any, order: Any) -> Array:
    array = trace.array(a)
    if str(order).upper() == "K":
        array.require_known_order()
    return array if array.rank == 1 else array.permuted(array.order_for(order or "C"))


@table("ravel", ".ravel")
def ravel(trace: Trace, a: Any, order: Any = "C") -> Array:
    array = _in_order(trace, a, order)
    is_view = array.presumes_view() or array.is_dense(layout.c_order(array.rank))
    return array.reshaped((product(array.dims),)) if is_view else array.flattened()


@table(".flatten")
def _flatten(trace: Trace, a: Any, order: Any = "C") -> Array:
    return _in_order(trace, a, order).flattened()


@table("expand_dims")
def _expand_dims(trace: Trace, a: Any, axis: Any) -> Array:
    array = trace.array(a)
    rank = array.rank + len(items_of(axis))
    added, own = axes_of(trace, items_of(axis), rank), iter(range(array.rank))
    return array.permuted([None if each in added else next(own) for each in range(rank)])


@table("squeeze", ".squeeze")
def _squeeze(trace: Trace, a: Any, axis: Any = None) -> StandIn:
    array = trace.array(a)
    if axis is None:
        gone = tuple(each for each, extent in enumerate(array.dims) if trace.number(extent) == 1)
    else:
        gone = axes_of(trace, axis, array.rank)
        for each in gone:
            trace.ensure_equal(array.dims[each], 1, "cannot squeeze out an axis of size {}")
    view = array.permuted(range(array.rank))
    for each in gone:
        view = view.narrowed(each, ZERO, ONE)
    return _as_given(a, view.permuted([each for each in range(array.rank) if each not in gone]) if gone else array)


def at_least(rank: int, trace: Trace, *arrays: Any) -> Any:
    axes: dict[tuple[int, int], list[int | None]] = {(1, 2): [None, 0], (1, 3): [None, 0, None], (2, 3): [0, 1, None]}
    views = [
        array if array.rank >= rank else array.permuted(axes.get((array.rank, rank), [None] * rank))
        for array in map(trace.array, arrays)
    ]
    return views[0] if len(views) == 1 else tuple(views)


for _rank in (1, 2, 3):
    table(f"atleast_{_rank}d")(partial(at_least, _rank))


# Axes


def _reversed(array: Array) -> Array:
    return array.permuted(range(array.rank)[::-1])


@table("transpose")
def _transpose(trace: Trace, a: Any, axes: Any = None) -> StandIn:
    array = trace.array(a)
    if axes is not None and len(items_of(axes)) != array.rank:
        raise trace.error("ValueError", "axes don't match array")
    return _as_given(a, _reversed(array) if axes is None else array.permuted(axes_of(trace, axes, array.rank)))


@table(".transpose")
def _transpose_method(trace: Trace, a: Any, *axes: Any) -> StandIn:
    return _transpose(trace, a, _unpacked(axes) if axes else None)


table(".T", is_property=True)(_transpose)


@table("swapaxes", ".swapaxes")
def _swapaxes(trace: Trace, a: Any, axis1: Any, axis2: Any) -> Array:
    array = trace.array(a)
    first, second = (axis_of(trace, axis, array.rank) for axis in (axis1, axis2))
    return array.permuted([{first: second, second: first}.get(axis, axis) for axis in range(array.rank)])


@table(".mT", is_property=True)
@table("matrix_transpose", "numpy.linalg.matrix_transpose")
def _matrix_transpose(trace: Trace, x: Any) -> Array:
    if trace.lift(x).rank < 2:
        raise trace.error("ValueError", "matrix transpose with ndim < 2 is undefined")
    return _swapaxes(trace, x, -1, -2)


@table("moveaxis")
def _moveaxis(trace: Trace, a: Any, source: Any, destination: Any) -> Array:
    array = trace.array(a)
    sources, destinations = (axes_of(trace, axes, array.rank) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise trace.error("ValueError", "`source` and `destination` must have the same number of elements")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(array.rank) if axis not in sources)
    return array.permuted([moved[axis] if axis in moved else next(others) for axis in range(array.rank)])


@table("rollaxis")
def _rollaxis(trace: Trace, a: Any, axis: Any, start: Any = 0) -> Array:
    array = trace.array(a)
    axis, start = axis_of(trace, axis, array.rank), integer(trace, start)
    start = start if start == array.rank else axis_of(trace, start, array.rank)
    return array.moved(axis, start - (axis < start))


@table("flip")
def flip(trace: Trace, m: Any, axis: Any = None) -> Any:
    array = trace.array(m)
    axes = axes_of(trace, axis, array.rank)
    return array[tuple(slice(None, None, -1 if each in axes else 1) for each in range(array.rank))]


@table("flipud")
def _flipud(trace: Trace, m: Any) -> Any:
    return flip(trace, m, 0)


@table("fliplr")
def _fliplr(trace: Trace, m: Any) -> Any:
    return flip(trace, m, 1)


@table("rot90")
def _rot90(trace: Trace, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array = trace.array(m)
    if len(plane := axes_of(trace, axes, array.rank)) != 2:
        raise trace.error("ValueError", "len(axes) must be 2")
    array = array[...]
    for _ in range(integer(trace, k) % 4):
        array = _swapaxes(trace, flip(trace, array, plane[1]), *plane)
    return array


# Views that NumPy makes read-only


def _read_only(view: Array) -> Array:
    view.writeable = False
    return view


def stretched(array: Array, dims: Shape) -> Array:
    array.trace.ensure_broadcasts(array.dims, dims, "broadcast_to")
    added = len(dims) - array.rank
    flags = (*(True,) * added, *(extent == 1 for extent in array.dims))
    return array.through(Broadcast(dims, flags), dims, (0,) * added + array.telling_weights)


@table("broadcast_to")
def _broadcast_to(trace: Trace, array: Any, shape: Any, subok: bool = False) -> Array:
    return _read_only(stretched(trace.array(array), dims_of(trace, shape)))


@table("broadcast_arrays")
def broadcast_arrays(trace: Trace, *args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [trace.array(x) for x in args]
    dims = trace.broadcast_dims([(), *(array.dims for array in arrays)], "broadcast_arrays")
    return tuple(array if array.dims == dims else stretched(array, dims) for array in arrays)


@table("broadcast_shapes")
def _broadcast_shapes(trace: Trace, *shapes: Any) -> tuple[Any, ...]:
    dims = trace.broadcast_dims([(), *(dims_of(trace, shape) for shape in shapes)], "broadcast_shapes")
    return tuple(map(trace.number, dims))


@table("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(trace: Trace, x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Any:
    view, lengths = trace.array(x), dims_of(trace, window_shape)
    axes = list(range(view.rank)) if axis is None else [axis_of(trace, each, view.rank) for each in items_of(axis)]
    if len(axes) != len(lengths):
        raise trace.error("ValueError", "`window_shape` needs one length for each axis")
    for each, length in zip(axes, lengths, strict=True):
        dims = list(view.dims)
        trace.ensure([dims[each] - length], "ValueError", "window shape cannot be larger than input array shape")
        dims[each] += 1 - length
        view = view.through(Sliding(each, length), (*dims, length), (*view.weights, view.weights[each]))
    return _read_only(view[...])


@table(".strides", is_property=True)
def _strides(trace: Trace, a: Any) -> tuple[Any, ...]:
    array = trace.array(a)
    if any(trace.decide(extent - 2) is not True for extent in array.dims):
        trace.unsupported("the strides of an array with an axis shorter than 2, which NumPy leaves open")
    return tuple(trace.number(stride * array.element.bytes) for stride in array.element_strides())


@table("numpy.lib.stride_tricks.as_strided")
def _as_strided(trace: Trace, x: Any, shape: Any, strides: Any, subok: bool = False, writeable: bool = True) -> Array:
    array, dims = trace.array(x), dims_of(trace, shape)
    in_bytes = [trace.size(stride) for stride in strides]
    jumps = tuple(stride // array.element.bytes for stride in in_bytes)
    reach = sum(((extent - 1) * jump for extent, jump in zip(dims, jumps, strict=False)), ONE)
    stays_inside = all(map(trace.decide, (*jumps, product(array.dims) - reach)))
    is_aligned = all(
        trace.equal(jump * array.element.bytes, given) for jump, given in zip(jumps, in_bytes, strict=True)
    )
    if not (len(jumps) == len(dims) and stays_inside and is_aligned and array.is_dense(array.order)):
        trace.unsupported("as_strided, unless it stays inside a contiguous array")
    weights = tuple(trace.hint(jump) or 0 for jump in jumps)
    view = ravel(trace, array, "K").through(Restrided(ZERO, dims, jumps), dims, weights)
    return view if writeable else _read_only(view)


def diagonal_view(trace: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array = trace.array(a)
    if array.rank < 2:
        raise trace.error("ValueError", "diag requires an array of at least two dimensions")
    plane = axes_of(trace, (axis1, axis2), array.rank)
    array = array.permuted([*plane, *(axis for axis in range(array.rank) if axis not in plane)])
    shift = trace.size(offset)
    starts = trace.greatest(-shift, 0), trace.greatest(shift, 0)
    rows, columns = (extent - start for extent, start in zip(array.dims, starts, strict=False))
    if trace.hint(rows - columns) == 0:
        trace.equal(rows, columns)
    length = trace.greatest(trace.least(rows, columns), 0)
    square = array.narrowed(0, starts[0], length).narrowed(1, starts[1], length)
    line = square.through(Diagonal(), square.dims[1:], (max(square.weights[:2]), *square.weights[2:]))
    return line.moved(0, -1)


@table("diagonal", ".diagonal")
def diagonal(trace: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    return _read_only(diagonal_view(trace, a, offset, axis1, axis2))


@table("diag")
def _diag(trace: Trace, v: Any, k: Any = 0) -> Any:
    array = trace.array(v)
    if array.rank not in (1, 2):
        raise trace.error("ValueError", "input must be 1- or 2-d")
    if array.rank == 2:
        return diagonal(trace, array, k)
    graph, shift = trace.graph, trace.size(k)
    before, after = trace.greatest(-shift, 0), trace.greatest(shift, 0)
    column = graph.apply("pad", array.value, 0, low=[before], high=[after])
    square = graph.shape(column) * 2
    on_diagonal = graph.apply("eq", graph.apply("add", graph.iota(square, 0), graph.size(shift)), graph.iota(square, 1))
    return trace.new_array(
        graph.apply("where", on_diagonal, graph.reshape(column, (square[0], 1)), 0), dtype=array.dtype
    )


@table("diagflat")
def _diagflat(trace: Trace, v: Any, k: Any = 0) -> Any:
    return _diag(trace, trace.array(v).flattened(), k)


@table("fill_diagonal")
def _fill_diagonal(trace: Trace, a: Any, val: Any) -> None:
    if not isinstance(a, Array) or a.rank != 2:
        trace.unsupported("fill_diagonal of anything but a matrix")
    line = diagonal_view(trace, a)
    line[...] = cycled(trace.lift(val), line)


def cycled(values: StandIn, target: StandIn) -> Any:
    """The values over and over, until they fill the target's shape. If there are none, the target as it is."""
    trace = Trace.of(values)
    if not values.rank:
        return values
    count, shape = product(values.dims), tuple(map(trace.number, target.dims))
    if trace.same_dims([count], [product(target.dims)]):
        return np.reshape(values, shape)
    if (is_empty := trace.equal(count, 0)) is not None:
        return target if is_empty else np.resize(values, shape)
    filled = np.resize(values, shape).astype(target.element.numpy)
    return np.where(trace.number(count) > 0, filled, target)
