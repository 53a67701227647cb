"""Lists whose length is known only at run time, such as one that a loop appends to. An array holds the items."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, DynamicValueError
from fuseir.frontend.model.values import IrregularError, Kind, Mixed, Rows, kind_of, rows_of
from fuseir.frontend.python import operators
from fuseir.frontend.regions import packing as forms
from fuseir.ir.core import Value
from fuseir.ir.sizes import ZERO, Shape, Size, product, size
from fuseir.ir.types import DType

if TYPE_CHECKING:
    from fuseir.frontend.evaluator.evaluator import Evaluator
    from fuseir.frontend.model.state import Snapshot


@dataclass(frozen=True)
class ItemType:
    dtype: DType
    dims: Shape
    kinds: tuple[Kind, ...]
    nested: bool
    fields: tuple[Kind, ...] = ()


@dataclass
class Demand:
    """How many more items a list needs room for."""

    items: list[Any] = field(compare=False)
    type: ItemType
    count: Size | None  # None if it has no bound that is known before the loop
    site: Hashable = field(default=None, compare=False)


@dataclass
class Growth:
    """What one loop region appends to the lists that it finds."""

    start: Snapshot
    trips: Size | None
    reserved: dict[int, Demand]
    appended: list[Demand] = field(default_factory=list)

    def needed(self, ev: Evaluator, hidden: set[str]) -> dict[int, Demand]:
        demands: dict[int, Demand] = {}
        for demand in self.appended:
            if any(not hidden.isdisjoint(extent.symbols) for extent in demand.type.dims):
                raise IrregularError("a loop cannot append items whose shape depends on the trip")
            before = demands.get(id(demand.items), Demand(demand.items, demand.type, ZERO))
            count = None if before.count is None or demand.count is None else before.count + demand.count
            count = count if count is not None and hidden.isdisjoint(count.symbols) else None
            demands[id(demand.items)] = Demand(demand.items, _common(ev, before.type, demand.type), count)
        return demands


def _as_row(ev: Evaluator, item: Any) -> tuple[Any, ItemType]:
    nested = isinstance(item, (list, tuple))
    fields = tuple(kind for each in item if (kind := kind_of(each))) if type(item) is tuple else ()
    fields = fields if fields and len(fields) == len(item) else ()
    item = ev.call(np.array, item) if nested else item
    if isinstance(item, Array):
        return item, ItemType(item.element, item.dims, (), nested, fields)
    if not (isinstance(item, Mixed) or kind_of(item)):
        raise IrregularError("a list of run-time length can hold only numbers and arrays")
    kinds = forms.join_numbers([item]).kinds
    return item, ItemType(_holding(kinds), (), kinds, False)


def _holding(kinds: Sequence[Kind]) -> DType:
    return DType.of(np.result_type(*(kind.dtype.numpy for kind in kinds)))


def _type_of(rows: Rows) -> ItemType:
    return ItemType(rows.array.element, rows.array.dims[1:], rows.kinds, rows.nested, rows.fields)


def _common(ev: Evaluator, a: ItemType, b: ItemType) -> ItemType:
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


def append(ev: Evaluator, items: Any, item: Any) -> bool:
    """False if it is for Python to append."""
    loops = [growth for growth in ev.state.growth if id(items) in growth.start.stores]
    if not loops and not rows_of(items):
        return False
    if ev.precautions.unrolls_lists and not rows_of(items):
        raise DynamicValueError("a list grows in a loop that cannot be unrolled")
    item, type = _as_row(ev, item)
    if loops:
        trips = [growth.trips for growth in loops if growth.trips is not None]
        loops[0].appended.append(Demand(items, type, product(trips) if len(trips) == len(loops) else None))
        granted = loops[0].reserved.get(id(items))
        if not granted or _common(ev, granted.type, type) != _common(ev, granted.type, granted.type):
            return True  # the loop will make room, and evaluate its body again
        if granted.count is None:
            ev.rooms.require(granted.site, _count(ev, items[0]) + 1)
    else:
        reserve(ev, Demand(items, type, size(1)))
    _push(ev, items[0], item)
    return True


def reserve(ev: Evaluator, demand: Demand) -> None:
    trace, graph, type = ev.trace, ev.graph, demand.type
    old = rows_of(demand.items)
    plain = [] if old else [_as_row(ev, item) for item in demand.items]
    for other in [_type_of(old)] if old else [each for _, each in plain]:
        type = _common(ev, type, other)
    demand.site, ev.state.has_rows = (graph.location, type), True
    more = ev.rooms.capacity(demand.site) if demand.count is None else demand.count
    capacity = more + (old.array.dims[0] if old else len(plain))
    array = trace.new_array(graph.apply("empty", shape=(capacity, *type.dims), dtype=type.dtype))
    tags = trace.new_array(graph.apply("empty", shape=[capacity], dtype=DType.I8)) if len(type.kinds) > 1 else None
    rows = Rows(array, type.kinds, tags, type.nested, {"count": old.state["count"] if old else 0}, type.fields)
    if old:
        _write(ev, array, ZERO, old.array.value)
        if tags is not None:
            known = graph.full(old.array.dims, old.kinds[0].code, DType.I8) if old.tags is None else old.tags.value
            _write(ev, tags, ZERO, known)
    for item, _ in plain:
        _push(ev, rows, item)
    demand.items[:] = [rows]


def _write(ev: Evaluator, array: Array, at: Size, part: Value) -> None:
    graph, buffer = ev.graph, array.buffer
    part = ev.trace.conform(graph.cast(part, array.element), (graph.shape(part)[0], *array.dims[1:]))
    ev.trace.assign(buffer, graph.apply("update", buffer.value, part, starts=[at, *[ZERO] * (array.rank - 1)]))


def _put(ev: Evaluator, rows: Rows, at: Size, item: Any) -> None:
    graph = ev.graph
    if isinstance(item, Array):
        growth = ev.state.growth
        ev.aliases.enlist(item.buffer, is_old=bool(growth) and growth[-1].start.is_old_buffer(item.buffer))
        values = [item.value]
    else:
        forms.Numbers(rows.kinds, rows.array.element).pack(item, packed := forms.Packed(ev.trace))
        values = packed.values
    for array, value in zip((rows.array, rows.tags), values, strict=False):
        assert array is not None
        _write(ev, array, at, graph.reshape(value, (1, *graph.shape(value))))


def _count(ev: Evaluator, rows: Rows) -> Size:
    count = ev.trace.size(rows.state["count"])
    ev.graph.facts.assume(count)
    return count


def _push(ev: Evaluator, rows: Rows, item: Any) -> None:
    at = _count(ev, rows)
    _put(ev, rows, at, item)
    rows.state["count"] = ev.trace.number(at + 1)


def filled(ev: Evaluator, rows: Rows, array: Array) -> Array:
    return array.narrowed(0, ZERO, _count(ev, rows))


def stacked(ev: Evaluator, rows: Rows) -> Array:
    """As `np.array` of the list."""
    count = _count(ev, rows)
    if (rows.array.rank > 1 or rows.array.element is not DType.F64) and ev.trace.decide(count - 1) is False:
        return ev.trace.array([])
    return filled(ev, rows, rows.array).copied()


def join(ev: Evaluator, function: Any, rows: Rows, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The result, if `function` is one that joins a sequence of arrays."""
    if not any(function is each for each in (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)):
        return []
    if kwargs.keys() - {"axis"} or len(args) > 1:
        raise UnsupportedError("these arguments cannot be compiled for a list of run-time length")
    ev.trace.ensure([_count(ev, rows) - 1], "ValueError", "need at least one array to join")
    array, axis = stacked(ev, rows), operators.constant(ev, args[0] if args else kwargs.get("axis", 0))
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
    axis = range(rank)[axis]
    count, *dims = array.dims
    dims[axis] *= count
    return [ev.trace.new_array(ev.graph.reshape(array.moved(0, axis).value, dims))]


def from_numbers(ev: Evaluator, items: Any) -> Rows | None:
    """A list or tuple of numbers of one type, as rows that a run-time index can pick from."""
    kinds = {kind_of(item) for item in items} if isinstance(items, (list, tuple, range)) else set()
    if len(kinds) != 1 or not (kind := kinds.pop()):
        return None
    return Rows(ev.trace.array(items, kind.dtype.numpy), (kind,), None, False, {"count": len(items)})


def get_item(ev: Evaluator, rows: Rows, key: Any) -> Any:
    if isinstance(key, slice):
        array, tags = (x if x is None else filled(ev, rows, x)[key].copied() for x in (rows.array, rows.tags))
        assert array is not None
        return [Rows(array, rows.kinds, tags, rows.nested, {"count": array.shape[0]}, rows.fields)]
    if rows.nested and not rows.fields:
        raise IrregularError("an item of a list of lists of run-time length cannot be compiled")
    at = ev.trace.number(ev.trace.size(key))
    item = filled(ev, rows, rows.array)[at]
    if rows.fields:
        return tuple(kind.make(ev.trace, item[column].value) for column, kind in enumerate(rows.fields))
    if rows.kinds:
        tag = item.value if rows.tags is None else filled(ev, rows, rows.tags)[at].value_as(DType.I64)
        return forms.numbers(ev.trace, rows.kinds, item.value, tag)
    item = ev.trace.new_array(item.value)
    ev.aliases.listed.add(item.buffer)
    return item


def pop(ev: Evaluator, rows: Rows) -> Any:
    last = _count(ev, rows) - 1
    ev.trace.ensure([last], "IndexError", "pop from empty list")
    item = get_item(ev, rows, ev.trace.number(last))
    rows.state["count"] = ev.trace.number(last)
    return item


def set_item(ev: Evaluator, items: list[Any], rows: Rows, key: Any, item: Any) -> None:
    ev.state.before_change(items, resized=True)
    item, type = _as_row(ev, item)
    if isinstance(key, slice) or _common(ev, _type_of(rows), type) != _type_of(rows):
        raise IrregularError("this assignment to a list of run-time length cannot be compiled")
    at, count = ev.trace.size(key), _count(ev, rows)
    ev.trace.ensure([at + count, count - 1 - at], "IndexError", "list assignment index out of range")
    _put(ev, rows, at if ev.trace.decide(at) else at % count, item)
