"""How the values that a variable has on different paths become the results of one region, and a value again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseir.frontend.arrays import Array, Buffer, Number, Scalar, Trace
from fuseir.frontend.values import (
    DEAD,
    UNBOUND,
    Choice,
    Instance,
    IrregularError,
    Kind,
    Missing,
    Mixed,
    Rows,
    is_constant,
    kind_of,
    rebuilt,
    same_constant,
)
from fuseir.ir.core import Value
from fuseir.ir.types import DType, TensorType

if TYPE_CHECKING:
    from fuseir.frontend.state import Snapshot


@dataclass
class Packed:
    """The IR values for some forms, and the array that each `Arrays` form was given."""

    trace: Trace
    values: list[Value] = field(default_factory=list)
    arrays: list[Array | None] = field(default_factory=list)


@dataclass
class Unpacking:
    trace: Trace
    values: Iterator[Value]
    freeze: Callable[[Any], None]
    buffers: list[Buffer] = field(default_factory=list)


class Form:
    """`pack` takes DEAD for a path on which the value does not matter."""

    def pack(self, value: Any, out: Packed) -> None:
        raise NotImplementedError

    def unpack(self, source: Unpacking) -> Any:
        raise NotImplementedError


@dataclass(eq=False)
class Same(Form):
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and _same(self.value, other.value)

    def pack(self, value: Any, out: Packed) -> None:
        if not (value is DEAD or isinstance(self.value, Missing) or _same(value, self.value)):
            raise IrregularError("a container changes while a variable that holds it is being merged")

    def unpack(self, source: Unpacking) -> Any:
        return self.value


@dataclass
class Numbers(Form):
    kinds: tuple[Kind, ...]
    carrier: DType

    def pack(self, value: Any, out: Packed) -> None:
        graph = out.trace.graph
        if isinstance(value, Mixed):
            number, tag = value.shared.value, value.tag
        else:
            kind = self.kinds[0] if value is DEAD else kind_of(value)
            if kind not in self.kinds or kind is None:
                raise IrregularError("a container changes while a variable that holds it is being merged")
            number = graph.constant(0, self.carrier) if value is DEAD else out.trace.lift(value).value
            tag = graph.constant(kind.code, DType.I64) if len(self.kinds) > 1 else number
        if number.type.dtype.kind == "c" != self.carrier.kind:
            number = graph.apply("real", number)
        out.values += [graph.cast(number, self.carrier), tag][: 1 + (len(self.kinds) > 1)]

    def unpack(self, source: Unpacking) -> Any:
        number = next(source.values)
        return numbers(source.trace, self.kinds, number, next(source.values) if len(self.kinds) > 1 else number)


def numbers(trace: Trace, kinds: Sequence[Kind], number: Value, tag: Value) -> Any:
    if len(kinds) == 1:
        return kinds[0].make(trace, number)
    return Mixed(tag, {kind.code: kind.make(trace, number) for kind in kinds}, tuple(kinds), Scalar(trace, number))


@dataclass
class Arrays(Form):
    type: TensorType
    order: tuple[int, ...]

    def pack(self, value: Any, out: Packed) -> None:
        if value is DEAD:
            out.values.append(out.trace.graph.apply("empty", shape=self.type.shape, dtype=self.type.dtype))
        elif isinstance(value, Array) and value.element is self.type.dtype:
            out.values.append(out.trace.conform(value.value, tuple(map(out.trace.graph.normal, self.type.shape))))
        else:
            raise IrregularError("a container changes while a variable that holds it is being merged")
        out.arrays.append(None if value is DEAD else value)

    def unpack(self, source: Unpacking) -> Any:
        array = source.trace.new_array(next(source.values), self.order)
        source.buffers.append(array.buffer)
        return array


@dataclass
class Group(Form):
    layout: Hashable
    forms: list[Form]
    model: Any = field(compare=False)

    def pack(self, value: Any, out: Packed) -> None:
        if value is not DEAD and _layout(value) != self.layout:
            raise IrregularError("a container changes while a variable that holds it is being merged")
        for form, item in zip(self.forms, [DEAD] * len(self.forms) if value is DEAD else _items(value), strict=True):
            form.pack(item, out)

    def unpack(self, source: Unpacking) -> Any:
        model, items = self.model, [form.unpack(source) for form in self.forms]
        made: Any
        if isinstance(model, Rows):
            made = Rows(items[0], model.kinds, items[1], model.nested, {"count": items[2]})
        elif isinstance(model, (Instance, dict)):
            made = dict(zip(self.layout[1], items, strict=True))  # type: ignore[index]
            made = Instance(model.cls, stored=made) if isinstance(model, Instance) else type(model)(made)
        else:
            made = slice(*items) if isinstance(model, slice) else rebuilt(model, items)
        source.freeze(made)
        return made


def _layout(value: Any) -> Hashable:
    """What containers share if they can be merged item by item. None for any other value."""
    if isinstance(value, (tuple, list)):
        return type(value), len(value), len(value) == 1 and _layout(value[0]) if isinstance(value, list) else None
    if isinstance(value, dict):
        return type(value), tuple(value)
    if isinstance(value, Instance) and not value.origin:
        return value.cls, tuple(value.stored)
    if isinstance(value, Rows):
        return Rows, value.kinds, value.nested
    return slice if isinstance(value, slice) else None


def _items(value: Any) -> list[Any]:
    if isinstance(value, Rows):
        return [value.array, value.tags, value.state["count"]]
    if isinstance(value, (Instance, dict)):
        return list((value.stored if isinstance(value, Instance) else value).values())
    return [value.start, value.stop, value.step] if isinstance(value, slice) else list(value)


@dataclass
class Union(Form):
    forms: list[Form]
    select: Callable[[Any], int] = field(compare=False)

    def pack(self, value: Any, out: Packed) -> None:
        graph = out.trace.graph
        options = value.options if type(value) is Choice else {} if value is DEAD else {0: value}
        chosen = {self.select(option): option for option in options.values()}
        if len(chosen) < len(options):
            raise IrregularError("values of too many kinds meet here")
        tag = graph.constant(next(iter(chosen), 0), DType.I64)
        for key, position in list(zip(options, chosen, strict=True))[1:]:
            tag = graph.apply("where", graph.apply("eq", value.tag, key), graph.constant(position, DType.I64), tag)
        out.values.append(tag)
        for position, form in enumerate(self.forms):
            form.pack(chosen.get(position, DEAD), out)

    def unpack(self, source: Unpacking) -> Any:
        return Choice(next(source.values), dict(enumerate(form.unpack(source) for form in self.forms)))


def _same(a: Any, b: Any) -> bool:
    return a is b or (is_constant(a) and is_constant(b) and same_constant(a, b))


class Joiner:
    """Finds the form that takes all of some values.

    `hidden` are the symbols bound inside the region. `variety` is how many kinds of value, besides
    UNBOUND, a variable may have.
    """

    def __init__(self, snapshot: Snapshot, hidden: set[str], variety: int) -> None:
        self.snapshot, self.trace, self.hidden, self.variety = snapshot, snapshot.ev.trace, hidden, variety
        # Arrays that another variable holds too. Were one kept on a path where it is dead, the two would seem to alias.
        self.contested: set[int] = set()

    def form_of(self, values: Sequence[Any]) -> Form:
        is_sometimes_dead = any(value is DEAD for value in values)
        values = [value for value in values if value is not DEAD]
        if not values:
            return Same(DEAD)
        if lost := [value for value in values if isinstance(value, Missing) and value is not UNBOUND]:
            return Same(lost[0])
        first = values[0]
        is_lasting = first is UNBOUND or is_constant(first) or self.snapshot.is_old(first)
        if (
            is_lasting
            and not (is_sometimes_dead and id(first) in self.contested)
            and all(_same(first, other) for other in values)
        ):
            return Same(first)
        classes: list[list[Any]] = []
        for value in (x for each in values for x in (each.options.values() if type(each) is Choice else [each])):
            members = next((members for members in classes if self._alike(members[0], value)), None)
            classes.append([value]) if members is None else members.append(value)
        if len(classes) == 1:
            return self._join(classes[0])
        if sum(members[0] is not UNBOUND for members in classes) > self.variety:
            raise IrregularError(f"it is {' or '.join(self._describe(members[0]) for members in classes[:3])}")

        def select(value: Any) -> int:
            return next(at for at, members in enumerate(classes) if self._alike(members[0], value))

        return Union([self.form_of(members) for members in classes], select)

    def _describe(self, value: Any) -> str:
        if isinstance(value, Array):
            return f"an array of {value.dtype} and shape {self.trace.describe_dims(value.dims)}"
        return "a number" if kind_of(value) or isinstance(value, Mixed) else f"a {type(value).__name__}"

    def _alike(self, a: Any, b: Any) -> bool:
        if all(isinstance(x, Mixed) or kind_of(x) for x in (a, b)):
            return True
        if isinstance(a, Array) and isinstance(b, Array):
            return a.dtype == b.dtype and self.trace.same_dims(a.dims, b.dims)
        return _same(a, b) or (_layout(a) is not None and _layout(a) == _layout(b))

    def _join(self, values: Sequence[Any]) -> Form:
        first = values[0]
        if isinstance(first, Mixed) or kind_of(first):
            return join_numbers(values)
        if isinstance(first, Array):
            if any(not self.hidden.isdisjoint(extent.symbols) for extent in first.dims) or not first.dtype.isnative:
                raise IrregularError("its shape is known only inside a loop or branch")
            return Arrays(TensorType(first.element, first.dims), values[-1].order)
        if (layout := _layout(first)) is None:
            raise IrregularError("it is an object made inside a loop or branch")
        for value in values:
            if self.snapshot.is_old(value) and not isinstance(value, (tuple, slice)):
                self.snapshot.ev.state.freeze(value)
        return Group(layout, [self.form_of(column) for column in zip(*map(_items, values), strict=True)], first)


def join_numbers(values: Sequence[Any]) -> Numbers:
    kinds = {kind for x in values for kind in (x.kinds if isinstance(x, Mixed) else [kind_of(x)]) if kind}
    varying = [x.shared if isinstance(x, Mixed) else x for x in values if isinstance(x, (Mixed, Number, Scalar))]
    carrier = np.result_type(bool, *(x.element.numpy for x in varying))
    for constant in (x for x in values if is_constant(x)):
        if not varying or not _fits(constant, carrier):
            carrier = np.result_type(carrier, np.asarray(constant).dtype)
    ordered = tuple(sorted(kinds, key=lambda kind: kind.code))
    return Numbers(ordered, ordered[0].dtype if len(ordered) == 1 else DType.of(carrier))


def _fits(number: Any, dtype: np.dtype[Any]) -> bool:
    if np.asarray(number).dtype.kind in {"b": "iufc", "i": "fc", "u": "fc", "f": "c", "c": ""}[dtype.kind]:
        return False
    with np.errstate(all="ignore"):
        return bool(number != number or np.asarray(number).astype(dtype).item() == np.asarray(number).item())
