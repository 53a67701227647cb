"""`vmap`: a function is traced for one lane, in a region of its own, and the region is batched."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from fuseir.errors import DTypeError, ShapeError, UnsupportedError
from fuseir.frontend.arrays import Array, Trace
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.state import Snapshot
from fuseir.frontend.transforms.gradients import transforming
from fuseir.frontend.transforms.leaves import lifted, refuse_run_time_lists, value_of
from fuseir.frontend.transforms.trees import (
    branches,
    leaves,
    map_leaves,
    matched_branches,
    opened,
    opened_node,
    with_branches,
)
from fuseir.ir.core import Function, Value
from fuseir.ir.sizes import Size
from fuseir.ir.types import TensorType
from fuseir.ops import marks, views
from fuseir.ops.lanes import Batched, Lanes
from fuseir.passes.batching import batch_region
from fuseir.passes.dead_code import remove_dead_code


def mapped(
    ev: Evaluation, evaluate: Callable[..., Any], args: tuple[Any, ...], in_axes: Any, out_axes: Any, axis_size: Any
) -> Any:
    """`evaluate` of each entry of the arguments along `in_axes`, stacked along `out_axes`."""
    trace, graph = ev.trace, ev.graph
    stacks: list[Array] = []
    _map_along(ev, lambda leaf, axis: stacks.append(_lanes_first(ev, leaf, axis)), args, in_axes)
    lanes = Lanes(graph, _lane_count(trace, stacks, axis_size))
    given = [trace.conform(each.value, (lanes.count, *each.dims[1:])) for each in stacks]
    with ev.state.holding(args), Snapshot(ev.state) as snapshot, graph.inside(graph.new_scope()) as scope:
        params = iter([scope.add_param(TensorType(each.type.dtype, graph.shape(each)[1:])) for each in given])
        with transforming(ev, 0):
            output = evaluate(*_map_along(ev, lambda leaf, axis: trace.result(next(params)), args, in_axes))
        output = lifted(ev, output, "the results of a mapped function")
        refuse_run_time_lists(trace, output)
        region = scope.close([value_of(leaf) for leaf in leaves(output)])
        _refuse_shared_changes(ev, snapshot)
    region = remove_dead_code(Function("", region)).body
    found = batch_region(lanes, region, [Batched(lanes, each, True) for each in given])
    return _stacked(trace, output, out_axes, iter(found))


def _axis(trace: Trace, given: Any, what: str) -> int:
    if not hasattr(type(given), "__index__"):
        raise DTypeError(f"{what} must hold integers or None, not {type(given).__name__}", trace.graph.location)
    return operator.index(given)


def _map_along(ev: Evaluation, function: Callable[[Any, int], Any], tree: Any, axes: Any) -> Any:
    """Replace each leaf that has an axis. One axis may stand for a whole tree, and None leaves it the same object."""
    if axes is None:
        return tree
    if branches(axes) is None:
        return map_leaves(lambda leaf: function(leaf, _axis(ev.trace, axes, "in_axes")), opened(ev, tree))
    tree = opened_node(ev, tree)
    return with_branches(tree, [_map_along(ev, function, *pair) for pair in matched_branches(tree, axes, "in_axes")])


def _stacked(trace: Trace, model: Any, axes: Any, results: Iterator[Batched]) -> Any:
    """A tree like `model`, of the results with their lanes along `axes`."""
    if axes is None or branches(axes) is None:
        axis = None if axes is None else _axis(trace, axes, "out_axes")
        return map_leaves(lambda _: _placed(trace, next(results), axis), model)
    return with_branches(model, [_stacked(trace, *pair, results) for pair in matched_branches(model, axes, "out_axes")])


def _lanes_first(ev: Evaluation, leaf: Any, axis: int) -> Array:
    array = lifted(ev, leaf, "the arguments to map over")
    refuse_run_time_lists(ev.trace, array)
    if not (isinstance(array, Array) and -array.rank <= axis < array.rank):
        message = f"vmap cannot map over axis {axis} of an argument of rank {value_of(array).type.rank}"
        raise ShapeError(message, ev.graph.location, "give None in in_axes for an argument that all calls share")
    return array.moved(axis, 0)


def _lane_count(trace: Trace, stacks: list[Array], axis_size: Any) -> Size:
    sizes = [each.dims[0] for each in stacks] + ([] if axis_size is None else [trace.size(axis_size)])
    if not sizes:
        raise ShapeError("vmap has no argument to map over", trace.graph.location, "pass axis_size")
    for other in sizes[1:]:
        trace.ensure_equal(sizes[0], other, "vmap got axes of different sizes to map over: {} and {}")
    trace.ensure(sizes[:1], "ValueError", "axis_size must not be negative")
    return trace.graph.normal(sizes[0])


def _refuse_shared_changes(ev: Evaluation, snapshot: Snapshot) -> None:
    """A Python loop would let each call see what the calls before it changed."""
    written = snapshot.written()
    ev.trace.rollback(snapshot.mark)
    is_written = any(_unmarked(value) is not _unmarked(buffer.value) for buffer, value in written.items())
    if is_written or snapshot.changes() or ev.identities.writes.pending != snapshot.writes.pending:
        help = "change a copy, or return the new value"
        raise UnsupportedError("a mapped function cannot change what its calls share", ev.graph.location, help)


def _unmarked(value: Value) -> Value:
    """A function with a rule of its own marks an argument that it returns."""
    mark = views.made_by(value, marks.hide_gradient)
    return _unmarked(mark.operands[0]) if mark else value


def _placed(trace: Trace, result: Batched, axis: int | None) -> Any:
    rank, location = len(result.shape) + 1, trace.graph.location
    if axis is None:
        if result.varies:
            raise ShapeError("out_axes is None for a result that depends on a mapped argument", location)
        return trace.result(result.value)
    if not -rank <= axis < rank:
        raise ShapeError(f"out_axes has {axis} for a result of rank {rank}", location)
    axes = list(range(1, rank))
    axes.insert(axis % rank, 0)
    return permuted(trace, result.stacked, axes)


def permuted(trace: Trace, value: Value, axes: list[int]) -> Any:
    """A new array with these axes of `value`. Its memory keeps their old order, so no element has to move."""
    return trace.result(trace.graph.transpose(value, axes), tuple(axes.index(axis) for axis in range(len(axes))))
