"""`vmap`: a function is traced for one lane, in a region of its own, and the region is batched."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from fuseir.errors import DTypeError, ShapeError, UnsupportedError
from fuseir.frontend.arrays import Array, StandIn, Trace
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.state import Snapshot
from fuseir.frontend.transforms.gradients import transforming
from fuseir.frontend.transforms.leaves import lifted, refuse_run_time_lists, value_of
from fuseir.frontend.transforms.trees import branches, leaves, matched_branches, opened, with_leaves
from fuseir.ir.core import Function, Value
from fuseir.ir.sizes import Size
from fuseir.ir.types import TensorType
from fuseir.ops import marks
from fuseir.ops.lanes import Batched, Lanes
from fuseir.passes.batching import batch_region
from fuseir.passes.dead_code import remove_dead_code


def mapped(
    ev: Evaluation, evaluate: Callable[..., Any], args: tuple[Any, ...], in_axes: Any, out_axes: Any, axis_size: Any
) -> Any:
    """`evaluate` of each entry of the arguments along `in_axes`, stacked along `out_axes`."""
    trace, graph = ev.trace, ev.graph
    args = _opened_if_mapped(ev, args, in_axes)
    pairs = list(_with_axes(args, in_axes, "in_axes"))
    stacks = {at: _lanes_first(ev, leaf, axis) for at, (leaf, axis) in enumerate(pairs) if axis is not None}
    lanes = Lanes(graph, _lane_count(trace, list(stacks.values()), axis_size))
    given = [trace.conform(each.value, (lanes.count, *each.dims[1:])) for each in stacks.values()]
    with Snapshot(ev.state) as snapshot, graph.inside(graph.new_scope()) as scope:
        params = [scope.add_param(TensorType(each.type.dtype, graph.shape(each)[1:])) for each in given]
        entries = dict(zip(stacks, map(trace.result, params), strict=True))
        with transforming(ev, 0):
            output = evaluate(*with_leaves(args, [entries.get(at, leaf) for at, (leaf, _) in enumerate(pairs)]))
        output = lifted(ev, output, "the results of a mapped function")
        refuse_run_time_lists(trace, output)
        region = scope.close([value_of(leaf) for leaf in leaves(output)])
        _refuse_shared_changes(ev, snapshot)
    region = remove_dead_code(Function("", region)).body
    found = batch_region(lanes, region, [Batched(lanes, each, True) for each in given])
    axes = [axis for _, axis in _with_axes(output, out_axes, "out_axes")]
    return with_leaves(output, [_placed(trace, *pair) for pair in zip(found, axes, strict=True)])


def _opened_if_mapped(ev: Evaluation, tree: Any, axes: Any) -> Any:
    if axes is None or not (isinstance(tree, tuple) and isinstance(axes, tuple | list) and type(tree) is tuple):
        return tree if axes is None else opened(ev, tree)
    return tuple(_opened_if_mapped(ev, *pair) for pair in matched_branches(tree, axes, "in_axes"))


def _with_axes(tree: Any, axes: Any, what: str) -> Iterator[tuple[Any, int | None]]:
    """Each leaf, with its axis. One axis, or None, may stand for a whole tree."""
    if axes is None or branches(axes) is None:
        if not isinstance(axes, int | StandIn | None) and not hasattr(axes, "__index__"):
            raise DTypeError(f"{what} must hold integers or None, not {type(axes).__name__}")
        yield from ((leaf, None if axes is None else operator.index(axes)) for leaf in leaves(tree))
    else:
        for pair in matched_branches(tree, axes, what):
            yield from _with_axes(*pair, what)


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
    written = [value for value in snapshot.written().values() if not _is_mark(value)]
    if written or snapshot.changes() or ev.identities.writes.pending != snapshot.writes.pending:
        help = "change a copy, or return the new value"
        raise UnsupportedError("a mapped function cannot change what its calls share", ev.graph.location, help)
    ev.trace.rollback(snapshot.mark)


def _is_mark(value: Value) -> bool:
    return value.op is not None and value.op.definition is marks.hide_gradient and not value.op.operands[0].op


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
