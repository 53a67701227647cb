"""How the values that a variable has on different paths become the results of one region, and a value again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from fuseir.frontend.arrays import Array, Number, Scalar, Trace
from fuseir.frontend.arrays.array import ViewFamily
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.capacities import Capacities
from fuseir.frontend.model.constants import is_constant, same_constant
from fuseir.frontend.model.failures import IrregularError
from fuseir.frontend.model.values import DEAD, Choice, Instance, Kind, Missing, Mixed, Opaque, kind_of, parts, rebuilt
from fuseir.ir.core import Value
from fuseir.ir.sizes import ZERO, Size
from fuseir.ir.types import DType, TensorType

_CHANGED = "a container changes while a variable that holds it is being merged"
_HUGE = 2**62


class Held(Enum):
    """How a region hands back an object."""

    ITSELF = auto()  # a view stays a view of its buffer
    COPY = auto()
    PADDED = auto()  # as a copy inside a larger array


class Slot(NamedTuple):
    """An array, list, dict or instance that goes through a region, and so needs its identity tracked."""

    value: Any  # None on a path where it is dead
    held: Held


@dataclass
class Packed:
    """The IR values for some encodings, and the objects that they were given."""

    trace: Trace
    values: list[Value] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)

    def add(self, value: Any, held: Held) -> None:
        self.slots.append(Slot(None if value is DEAD else value, held))


@dataclass
class Unpacking:
    """The reverse of `Packed`. Its slots come in the same order."""

    trace: Trace
    values: Iterator[Value]
    slots: list[Slot] = field(default_factory=list)

    def add(self, value: Any, held: Held) -> Any:
        self.slots.append(Slot(value, held))
        return value

    def array(self, value: Value, order: tuple[int, ...], has_one_layout: bool, held: Held) -> Any:
        array = self.trace.new_array(value, order)
        array.buffer.has_one_layout = has_one_layout
        return self.add(array, held)


class Encoding:
    """How one variable is held in a region's results. `pack` takes DEAD where the value does not matter."""

    def pack(self, value: Any, out: Packed) -> None:
        raise NotImplementedError

    def unpack(self, source: Unpacking) -> Any:
        raise NotImplementedError


@dataclass(eq=False)
class Same(Encoding):
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and type(other) is type(self) and is_same(self.value, other.value)

    def pack(self, value: Any, out: Packed) -> None:
        if not (value is DEAD or isinstance(self.value, Missing) or is_same(value, self.value)):
            raise IrregularError(_CHANGED)

    def unpack(self, source: Unpacking) -> Any:
        return self.value


class SameView(Same):
    """One view on every path, but not one object: `x[1:]` makes a new one each time."""

    def pack(self, value: Any, out: Packed) -> None:
        super().pack(value, out)
        out.add(value, Held.ITSELF)

    def unpack(self, source: Unpacking) -> Any:
        view = self.value
        return source.add(view.derive(view.steps, view.dims, view.weights), Held.ITSELF)


@dataclass
class Numbers(Encoding):
    kinds: tuple[Kind, ...]
    carrier: DType
    has_own_integer: bool = False  # a further result holds the ints, which the carrier could round

    def pack(self, value: Any, out: Packed) -> None:
        graph = out.trace.graph
        if isinstance(value, Mixed):
            number, tag = value.shared.value, value.tag
        else:
            kind = self.kinds[0] if value is DEAD else kind_of(value)
            if kind not in self.kinds or kind is None:
                raise IrregularError(_CHANGED)
            out.trace.has_huge_ints |= _is_huge(out.trace, value)
            number = graph.constant(0, self.carrier) if value is DEAD else out.trace.lift(value).value
            tag = graph.constant(kind.code, DType.I64) if len(self.kinds) > 1 else number
        number = number if self.carrier.kind == "c" else _real(out.trace, number)
        out.values += [graph.cast(number, self.carrier), tag][: 1 + (len(self.kinds) > 1)]
        if self.has_own_integer:
            out.values.append(integer_of(value) or graph.cast(_real(out.trace, number), DType.I64))

    def unpack(self, source: Unpacking) -> Any:
        number = next(source.values)
        tag = next(source.values) if len(self.kinds) > 1 else number
        return numbers(source.trace, self.kinds, number, tag, next(source.values) if self.has_own_integer else None)


def _real(trace: Trace, number: Value) -> Value:
    return trace.graph.apply("real", number) if number.type.dtype.kind == "c" else number


def integer_of(value: Any) -> Value | None:
    return value.integer if isinstance(value, Mixed) else None


def _is_huge(trace: Trace, value: Any) -> bool:
    """Whether it is a Python int that is known on entry to be near the end of 64 bits."""
    if type(value) is int:
        return abs(value) >= _HUGE
    if type(value) is not Number or (known := value.symbolic) is None:
        return False
    is_given = known.constant is not None or not trace.entry_symbols.keys().isdisjoint(known.symbols)
    return is_given and any(trace.decide(_HUGE + known * sign) is False for sign in (1, -1))


def numbers(trace: Trace, kinds: Sequence[Kind], number: Value, tag: Value, integer: Value | None = None) -> Any:
    options = {kind.code: kind.make(trace, integer if integer and _is_long(kind) else number) for kind in kinds}
    if len(kinds) == 1:
        return options[kinds[0].code]
    return Mixed(tag, options, tuple(kinds), Scalar(trace, number), integer)


def _is_long(kind: Kind | None) -> bool:
    return kind is not None and kind.dtype in (DType.I64, DType.U64)


@dataclass
class Arrays(Encoding):
    type: TensorType
    order: tuple[int, ...]
    has_one_layout: bool

    def pack(self, value: Any, out: Packed) -> None:
        if value is DEAD:
            out.values.append(out.trace.graph.apply("empty", shape=self.type.shape, dtype=self.type.dtype))
        elif isinstance(value, Array) and value.element is self.type.dtype:
            out.values.append(out.trace.conform(value.value, tuple(map(out.trace.graph.normal, self.type.shape))))
        else:
            raise IrregularError(_CHANGED)
        out.add(value, Held.COPY)

    def unpack(self, source: Unpacking) -> Any:
        return source.array(next(source.values), self.order, self.has_one_layout, Held.COPY)


@dataclass
class Padded(Encoding):
    """An array whose extents vary along the axes where `dims` has None. It is carried in a larger one."""

    dtype: DType
    dims: tuple[Size | None, ...]
    order: tuple[int, ...]
    has_one_layout: bool
    site: Hashable
    capacities: Capacities

    def _purpose(self, axis: int) -> Hashable:
        return self.site, self.dtype, self.dims, axis

    def pack(self, value: Any, out: Packed) -> None:
        trace, graph = out.trace, out.trace.graph
        shape = [self.capacities.capacity(self._purpose(axis)) if x is None else x for axis, x in enumerate(self.dims)]
        whole, extents = graph.apply("empty", shape=shape, dtype=self.dtype), [ZERO] * len(shape)
        if value is not DEAD:
            extents = [own if x is None else graph.normal(x) for own, x in zip(value.dims, self.dims, strict=True)]
            for axis in (axis for axis, extent in enumerate(self.dims) if extent is None):
                self.capacities.require(self._purpose(axis), extents[axis])
            whole = graph.apply("update", whole, trace.conform(value.value, extents), starts=[ZERO] * len(shape))
        out.values += [whole, *(graph.size(own) for own, x in zip(extents, self.dims, strict=True) if x is None)]
        out.add(value, Held.PADDED)

    def unpack(self, source: Unpacking) -> Any:
        whole, extents = next(source.values), _completed(self.dims, source)
        part = source.trace.graph.apply("slice", whole, starts=[ZERO] * len(extents), sizes=extents)
        return source.array(part, self.order, self.has_one_layout, Held.PADDED)


def _completed(sizes: Sequence[Size | None], source: Unpacking) -> list[Size]:
    completed = [source.trace.symbol_for(next(source.values)) if each is None else each for each in sizes]
    for each in completed:
        source.trace.graph.facts.assume(each)
    return completed


@dataclass
class Views(Encoding):
    """Windows of one family. `numbers` are their starts and then their sizes, with None for those that vary."""

    family: ViewFamily
    numbers: list[Size | None]
    model: Array = field(compare=False)

    def pack(self, value: Any, out: Packed) -> None:
        if value is DEAD:
            own: Sequence[Size] = [ZERO] * len(self.numbers)
        elif isinstance(value, Array) and value.family == self.family:
            own = value.bounds
        else:
            raise IrregularError(_CHANGED)
        out.values += [out.trace.graph.size(x) for x, known in zip(own, self.numbers, strict=True) if known is None]
        out.add(value, Held.ITSELF)

    def unpack(self, source: Unpacking) -> Any:
        return source.add(self.model.with_bounds(_completed(self.numbers, source)), Held.ITSELF)


@dataclass
class WithBase(Encoding):
    """Views of one form, of any array. Each size is known, or is the result at that position."""

    form: Hashable
    base: Encoding
    sizes: list[Size | int]
    model: Array = field(compare=False)

    def pack(self, value: Any, out: Packed) -> None:
        if not (value is DEAD or (isinstance(value, Array) and form_of(value) == self.form)):
            raise IrregularError(_CHANGED)
        self.base.pack(value.whole if isinstance(value, Array) else DEAD, out)
        own = sizes_of(value) if isinstance(value, Array) else [ZERO] * len(self.sizes)
        varying = {at: extent for at, extent in zip(self.sizes, own, strict=True) if isinstance(at, int)}
        out.values += map(out.trace.graph.size, varying.values())
        out.add(value, Held.ITSELF)

    def unpack(self, source: Unpacking) -> Any:
        base, positions = self.base.unpack(source), dict.fromkeys(x for x in self.sizes if isinstance(x, int))
        varying = {at: source.trace.symbol_for(next(source.values)) for at in positions}
        sizes = (varying[x] if isinstance(x, int) else x for x in self.sizes)
        view = self.model.rebuilt_on(base, lambda _: next(sizes))
        for extent in view.dims:
            source.trace.graph.facts.assume(extent)
        return source.add(view, Held.ITSELF)


def form_of(view: Array) -> Hashable:
    """All about it but its sizes, and the array that it is a view of."""
    return view.rebuilt_on(view.whole, lambda _: ZERO).steps, view.weights, view.writeable


def sizes_of(view: Array) -> list[Size]:
    found: list[Size] = []

    def note(extent: Size) -> Size:
        found.append(view.trace.graph.normal(extent))
        return extent

    view.rebuilt_on(view.whole, note)
    return found


@dataclass
class Container(Encoding):
    structure: Hashable
    encodings: list[Encoding]
    model: Any = field(compare=False)

    @property
    def has_identity(self) -> bool:
        if isinstance(self.model, Adapted):
            return self.model.has_identity
        return isinstance(self.model, (list, dict, Instance))

    def pack(self, value: Any, out: Packed) -> None:
        if value is not DEAD and structure_of(value) != self.structure:
            raise IrregularError(_CHANGED)
        for encoding, item in zip(
            self.encodings, [DEAD] * len(self.encodings) if value is DEAD else members_of(value), strict=True
        ):
            encoding.pack(item, out)
        if self.has_identity:
            out.add(value, Held.COPY)

    def unpack(self, source: Unpacking) -> Any:
        model, members = self.model, [encoding.unpack(source) for encoding in self.encodings]
        made: Any
        if isinstance(model, Opaque):
            made = model.with_members(self.structure, members)
        elif isinstance(model, dict):
            made = type(model)(zip(self.structure[1], members, strict=True))  # type: ignore[index]
        else:
            made = slice(*members) if isinstance(model, slice) else rebuilt(model, members)
        return source.add(made, Held.COPY) if self.has_identity else made


def structure_of(value: Any) -> Hashable:
    """What containers share if they can be merged item by item. None for any other value."""
    if isinstance(value, (tuple, list)):
        return type(value), len(value), len(value) == 1 and structure_of(value[0]) if isinstance(value, list) else None
    if isinstance(value, dict):
        return type(value), tuple(value)
    if isinstance(value, Opaque):
        return value.structure()
    return slice if isinstance(value, slice) else None


def members_of(value: Any) -> list[Any]:
    return value.members() if isinstance(value, Opaque) else list(parts(value))


@dataclass
class Union(Encoding):
    encodings: list[Encoding]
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
        for position, encoding in enumerate(self.encodings):
            encoding.pack(chosen.get(position, DEAD), out)

    def unpack(self, source: Unpacking) -> Any:
        return Choice(next(source.values), dict(enumerate(encoding.unpack(source) for encoding in self.encodings)))


def is_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) is Array:
        return a is b or (a.is_same_view(b) and a.writeable == b.writeable)
    return a is b or (is_constant(a) and is_constant(b) and same_constant(a, b))


def join_numbers(values: Sequence[Any]) -> Numbers:
    kinds = {kind for x in values for kind in (x.kinds if isinstance(x, Mixed) else [kind_of(x)]) if kind}
    varying = [x.shared if isinstance(x, Mixed) else x for x in values if isinstance(x, (Mixed, Number, Scalar))]
    carrier = np.result_type(bool, *(x.element.numpy for x in varying))
    for constant in (x for x in values if is_constant(x)):
        if not varying or not _fits(constant, carrier):
            carrier = np.result_type(carrier, np.asarray(constant).dtype)
    ordered = tuple(sorted(kinds, key=lambda kind: kind.code))
    if len(ordered) == 1:
        return Numbers(ordered, ordered[0].dtype)
    return Numbers(ordered, DType.of(carrier), carrier.kind in "fc" and any(_may_round(x, carrier) for x in values))


def _may_round(number: Any, carrier: np.dtype[Any]) -> bool:
    if isinstance(number, Mixed):
        return number.integer is not None or _may_round(number.shared, carrier)
    return _is_long(kind_of(number)) and not (is_constant(number) and _fits(number, carrier))


def _fits(number: Any, dtype: np.dtype[Any]) -> bool:
    if np.asarray(number).dtype.kind in {"b": "iufc", "i": "fc", "u": "fc", "f": "c", "c": ""}[dtype.kind]:
        return False
    with np.errstate(all="ignore"):
        return bool(number != number or np.asarray(number).astype(dtype).item() == np.asarray(number).item())
