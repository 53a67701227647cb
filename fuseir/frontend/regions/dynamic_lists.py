"""Lists whose length is known only at run time, such as one that a loop appends to. An array holds the items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Buffer, DynamicValueError
from fuseir.frontend.library.table import axis_of
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.dynamic_items import DynamicItems, ListedViews, dynamic_items, is_row
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, ProgramError
from fuseir.frontend.model.state import Demand, Growth, ItemType
from fuseir.frontend.model.values import Kind, Mixed, kind_of
from fuseir.frontend.regions import branches, packing
from fuseir.ir.core import Value
from fuseir.ir.sizes import ZERO, Size, product, size
from fuseir.ir.types import DType


def demands_of(ev: Evaluation, growth: Growth, hidden: set[str]) -> dict[int, Demand]:
    demands: dict[int, Demand] = {}
    for demand in growth.appended:
        if any(not hidden.isdisjoint(extent.symbols) for extent in demand.type.dims):
            raise IrregularError("a loop cannot append items whose shape depends on the trip")
        # A first pass sees variables as constants. It must not undo what later ones found of conditions and bounds.
        earlier = growth.reserved.get(id(demand.items), demand)
        type, count = (earlier if demand.type.views else demand).type, None if earlier.count is None else ZERO
        before = demands.get(id(demand.items), Demand(demand.items, type, count))
        count = None if before.count is None or demand.count is None else before.count + demand.count
        count = count if count is not None and hidden.isdisjoint(count.symbols) else None
        demands[id(demand.items)] = Demand(demand.items, _common(ev, before.type, demand.type), count)
    return demands


def _as_item(ev: Evaluation, item: Any) -> tuple[Any, ItemType]:
    if is_row(item):
        raise IrregularError("a list of run-time length cannot hold a row of a nested list")
    nested = isinstance(item, (list, tuple))
    fields = tuple(kind for each in item if (kind := kind_of(each))) if type(item) is tuple else ()
    fields = fields if fields and len(fields) == len(item) else ()
    item = ev.call(np.array, item) if nested else item
    if isinstance(item, Array) and _may_stay_a_view(ev, item):
        ev.state.has_carried_views = True
        views = ListedViews(item.family, tuple(x if ev.trace.hint(x) is not None else None for x in item.bounds), item)
        return item, ItemType(DType.I64, (size(len(views.bounds)),), (), False, views=views)
    if isinstance(item, Array):
        return item, ItemType(item.element, item.dims, (), nested, fields)
    if not (isinstance(item, Mixed) or kind_of(item)):
        raise IrregularError("a list of run-time length can hold only numbers and arrays")
    kinds = packing.join_numbers([item]).kinds
    return item, ItemType(_holding(kinds), (), kinds, False)


def _may_stay_a_view(ev: Evaluation, item: Array) -> bool:
    """The list may outlast any region that is open, so what it views has to be older than them all."""
    trace = ev.trace
    if item.is_whole or ev.precautions.copies_views or trace.parameters.are_lazy or trace.has_derivatives:
        return False
    is_old = all(region.is_old_buffer(item.buffer) for region in ev.state.open)
    return is_old and all(step.symbols <= trace.hints.keys() for step in item.family.prefix)


def _holding(kinds: Sequence[Kind]) -> DType:
    return DType.of(np.result_type(*(kind.dtype.numpy for kind in kinds)))


def _type_of(listed: DynamicItems) -> ItemType:
    return ItemType(
        listed.array.element, listed.array.dims[1:], listed.kinds, listed.nested, listed.fields, listed.views
    )


def _common(ev: Evaluation, a: ItemType, b: ItemType) -> ItemType:
    if a.views or b.views:
        if not (a.views and b.views and a.views.family == b.views.family):
            raise IrregularError("the items of a list of run-time length must be views of one array, or none")
        bounds = tuple(x if x == y else None for x, y in zip(a.views.bounds, b.views.bounds, strict=True))
        return replace(a, views=replace(a.views, bounds=bounds))
    if a.kinds and b.kinds:
        kinds = tuple(sorted({*a.kinds, *b.kinds}, key=lambda kind: kind.code))
        return ItemType(_holding(kinds), (), kinds, False)
    if a.kinds or b.kinds or (a.dtype is not b.dtype and not (a.nested and b.nested)):
        raise IrregularError("the items of a list of run-time length must have one type")
    if not ev.trace.same_dims(a.dims, b.dims):
        raise IrregularError("the items of a list of run-time length must have one shape")
    dtype = DType.of(np.result_type(a.dtype.numpy, b.dtype.numpy))
    return ItemType(
        dtype, tuple(map(ev.graph.normal, a.dims)), (), a.nested or b.nested, a.fields if a.fields == b.fields else ()
    )


def append(ev: Evaluation, items: Any, item: Any) -> bool:
    """False if it is for Python to append."""
    loops = [growth for growth in ev.state.growth if id(items) in growth.start.stores]
    if not loops and not dynamic_items(items):
        return False
    if ev.precautions.unrolls_lists and not dynamic_items(items):
        raise DynamicValueError("a list grows in a loop that cannot be unrolled")
    item, type = _as_item(ev, item)
    if loops:
        trips = [growth.trips for growth in loops if growth.trips is not None]
        is_conditional = len(ev.graph.scopes) >= loops[0].depth + len(loops)
        is_counted = len(trips) == len(loops) and not (is_conditional and ev.capacities.can_grow)
        loops[0].appended.append(Demand(items, type, product(trips) if is_counted else None))
        granted = loops[0].reserved.get(id(items))
        if not granted or _common(ev, granted.type, type) != _common(ev, granted.type, granted.type):
            return True  # the loop will reserve more, and evaluate its body again
        if granted.count is None:
            ev.capacities.require(granted.site, _count(ev, items[0]) + 1)
    else:
        reserve(ev, Demand(items, type, size(1)))
    _push(ev, items[0], item)
    return True


def reserve(ev: Evaluation, demand: Demand) -> None:
    trace, graph, type = ev.trace, ev.graph, demand.type
    old = dynamic_items(demand.items)
    plain = [] if old else [_as_item(ev, item) for item in demand.items]
    for other in [_type_of(old)] if old else [each for _, each in plain]:
        type = _common(ev, type, other)
    demand.site, ev.state.has_dynamic_lists = (graph.location, type), True
    more = ev.capacities.capacity(demand.site) if demand.count is None else demand.count
    capacity = more + (old.array.dims[0] if old else len(plain))
    array = trace.new_array(graph.apply("empty", shape=(capacity, *type.dims), dtype=type.dtype))
    tags = trace.new_array(graph.apply("empty", shape=[capacity], dtype=DType.I8)) if len(type.kinds) > 1 else None
    listed = DynamicItems(
        array, type.kinds, tags, type.nested, {"count": old.state["count"] if old else 0}, type.fields, type.views
    )
    if old:
        _write(ev, array, ZERO, old.array.value)
        if tags is not None:
            known = graph.full(old.array.dims, old.kinds[0].code, DType.I8) if old.tags is None else old.tags.value
            _write(ev, tags, ZERO, known)
    for item, _ in plain:
        _push(ev, listed, item)
    demand.items[:] = [listed]


def _write(ev: Evaluation, array: Array, at: Size, part: Value) -> None:
    graph, buffer = ev.graph, array.buffer
    part = ev.trace.conform(graph.cast(part, array.element), (graph.shape(part)[0], *array.dims[1:]))
    ev.trace.assign(buffer, graph.apply("update", buffer.value, part, starts=[at, *[ZERO] * (array.rank - 1)]))


def _put(ev: Evaluation, listed: DynamicItems, at: Size, item: Any) -> None:
    graph = ev.graph
    if isinstance(item, Array):
        table, buffer, growth = ev.identities, item.buffer, ev.state.growth
        is_old = buffer.param or (growth and growth[-1].start.is_old_buffer(buffer))
        table.record_item(buffer, is_shared=bool(is_old or table.is_stored(buffer) or table.overlaps(buffer)))
        if listed.views:
            return _put_bounds(ev, listed.array.buffer, at, item.bounds)
        ev.state.has_reordered_items |= list(item.order) != sorted(item.order)
        values = [item.value]
    else:
        packing.Numbers(listed.kinds, listed.array.element).pack(item, packed := packing.Packed(ev.trace))
        values = packed.values
    for array, value in zip((listed.array, listed.tags), values, strict=False):
        assert array is not None
        _write(ev, array, at, graph.reshape(value, (1, *graph.shape(value))))


def _put_bounds(ev: Evaluation, table: Buffer, at: Size, bounds: Sequence[Size]) -> None:
    for column, bound in enumerate(bounds):
        number = ev.graph.reshape(ev.graph.size(bound), (1, 1))
        ev.trace.assign(table, ev.graph.apply("update", table.value, number, starts=[at, column]))


def _count(ev: Evaluation, listed: DynamicItems) -> Size:
    count = ev.trace.size(listed.state["count"])
    ev.graph.facts.assume(count)
    return count


def _push(ev: Evaluation, listed: DynamicItems, item: Any) -> None:
    at = _count(ev, listed)
    _put(ev, listed, at, item)
    listed.state["count"] = ev.trace.number(at + 1)


def filled(ev: Evaluation, listed: DynamicItems, array: Array) -> Array:
    if listed.views:  # another trace lists copies
        raise UnsupportedError("this needs the contents of a list of views")
    return array.narrowed(0, ZERO, _count(ev, listed))


def show_order(ev: Evaluation, listed: DynamicItems) -> None:
    """What is about to be made of the list has the memory order of its items."""
    if ev.state.has_reordered_items and listed.array.rank > 2:
        ev.trace.approximate("a list of run-time length whose arrays are not in C order")


def stacked(ev: Evaluation, listed: DynamicItems) -> Any:
    """As `np.array` of the list. An empty list gives a vector of floats, so this may be a `Choice`."""
    count = _count(ev, listed)
    if listed.array.rank > 1 or listed.array.element is not DType.F64:
        if (has_items := ev.trace.decide(count - 1)) is False:
            return ev.trace.array([])
        if has_items is None and ev.precautions.splits_empty_lists:
            is_filled = ev.trace.number(count) > 0
            return branches.branch(ev, is_filled, filled(ev, listed, listed.array).copied, lambda: ev.trace.array([]))
        if has_items is None:  # a replay gives it
            ev.state.needs_an_item = ev.graph.location
            empty = ProgramError(ValueError("compiled code needs this list to have an item"), is_whole=False)
            branches.require(ev, empty, ev.graph.apply("gt", ev.graph.size(count), 0))
    return filled(ev, listed, listed.array).copied()


def join(ev: Evaluation, function: Any, listed: DynamicItems, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The result, if `function` is one that joins a sequence of arrays."""
    if not any(function is each for each in (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)):
        return []
    if kwargs.keys() - {"axis"} or len(args) > 1:
        raise UnsupportedError("these arguments cannot be compiled for a list of run-time length")
    ev.trace.ensure([_count(ev, listed) - 1], "ValueError", "need at least one array to join")
    show_order(ev, listed)
    array, axis = filled(ev, listed, listed.array).copied(), as_constant(args[0] if args else kwargs.get("axis", 0))
    rank = array.rank - 1
    if function is np.concatenate and rank == 0:
        raise ev.trace.error("ValueError", "zero-dimensional arrays cannot be concatenated")
    if function is np.vstack and rank == 0:
        return [array[:, None]]
    if function is np.column_stack and rank == 0:
        return [array[None]]
    if function is np.hstack or function is np.column_stack:
        axis = int(rank > 1 or function is np.column_stack)
    if function is np.stack or rank == 0 or (rank == 1 and (function is np.vstack or function is np.column_stack)):
        return [ev.call(np.moveaxis, array, 0, axis).copy()]
    if axis is None:
        return [array.flattened()]
    axis = axis_of(ev.trace, axis, rank)
    count, *dims = array.dims
    dims[axis] *= count
    return [ev.trace.new_array(ev.graph.reshape(array.moved(0, axis).value, dims))]


def from_numbers(ev: Evaluation, items: Any) -> DynamicItems | None:
    """A list or tuple of numbers of one type, as dynamic items that a run-time index can pick from."""
    kinds = {kind_of(item) for item in items} if isinstance(items, (list, tuple, range)) else set()
    if len(kinds) != 1 or not (kind := kinds.pop()):
        return None
    return DynamicItems(ev.trace.array(items, kind.dtype.numpy), (kind,), None, False, {"count": len(items)})


def get_item(ev: Evaluation, listed: DynamicItems, key: Any) -> Any:
    if isinstance(key, slice):
        array, tags = (x if x is None else filled(ev, listed, x)[key].copied() for x in (listed.array, listed.tags))
        assert array is not None
        return [DynamicItems(array, listed.kinds, tags, listed.nested, {"count": array.shape[0]}, listed.fields)]
    if listed.nested and listed.has_rows:
        row = filled(ev, listed, listed.array)[ev.trace.number(ev.trace.size(key))]
        return [DynamicItems.of(row, has_rows=True, is_row=True)]
    if listed.nested and not listed.fields:
        raise IrregularError("an item of a list of lists of run-time length cannot be compiled")
    at = ev.trace.number(ev.trace.size(key))
    item = listed.array.narrowed(0, ZERO, _count(ev, listed))[at]
    if views := listed.views:
        bounds = [ev.trace.size(item[column]) if x is None else x for column, x in enumerate(views.bounds)]
        for extent in bounds[len(bounds) // 2 :]:
            ev.graph.facts.assume(extent)
        return views.model.with_bounds(bounds)
    if listed.fields:
        return tuple(kind.make(ev.trace, item[column].value) for column, kind in enumerate(listed.fields))
    if listed.kinds:
        tag = item.value if listed.tags is None else filled(ev, listed, listed.tags)[at].value_as(DType.I64)
        return packing.numbers(ev.trace, listed.kinds, item.value, tag)
    show_order(ev, listed)
    item = ev.trace.new_array(item.value)
    ev.identities.record_item(item.buffer)
    return item


def pop(ev: Evaluation, listed: DynamicItems) -> Any:
    last = _count(ev, listed) - 1
    ev.trace.ensure([last], "IndexError", "pop from empty list")
    item = get_item(ev, listed, ev.trace.number(last))
    listed.state["count"] = ev.trace.number(last)
    return item


def set_item(ev: Evaluation, items: list[Any], listed: DynamicItems, key: Any, item: Any) -> None:
    ev.state.before_change(items, resized=True)
    item, type = _as_item(ev, item)
    if isinstance(key, slice) or _common(ev, _type_of(listed), type) != _type_of(listed):
        raise IrregularError("this assignment to a list of run-time length cannot be compiled")
    at, count = ev.trace.size(key), _count(ev, listed)
    ev.trace.ensure([at + count, count - 1 - at], "IndexError", "list assignment index out of range")
    _put(ev, listed, at if ev.trace.decide(at) else at % count, item)
