"""Values, ops, regions and functions. Nothing here changes once it is built.

Ops depend on each other in two ways: through values, and through symbols. A symbol is bound once
in a function, by a parameter's shape or by an op with a `Kind.SYMBOL` attribute. An op with regions
binds its symbol inside them; any other binds it for the ops that follow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from functools import cached_property
from typing import Any, NamedTuple

from fuseir.errors import Location
from fuseir.ir.attributes import Attribute, Kind, symbols_in
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Shape, Size
from fuseir.ir.types import TensorType


class Family(Enum):
    """Passes ask for an op's family, never its name."""

    SOURCE = auto()  # makes a tensor from its attributes
    ELEMENTWISE = auto()  # operands and result have one shape
    VIEW = auto()  # each element is an operand's element, found by `pieces`
    GATHER = auto()  # likewise, found by the values of other operands
    REDUCE = auto()
    SCAN = auto()
    WRITE = auto()  # the first operand with some elements replaced
    REGION = auto()
    LIBRARY = auto()
    BIND = auto()  # names a scalar as a symbol
    EFFECT = auto()  # keeps its order, and survives dead-code removal


class Trait(Flag):
    """What a pass may need to know of an op, beyond its family."""

    NONE = 0
    BRANCH = auto()  # runs one of its regions, chosen by its operand
    LOOP = auto()  # repeats its last region, which carries the operands
    COUNTED = auto()  # a loop with an `index` that goes from `start` to `stop`
    PRECONDITION = auto()  # an effect that only says which arguments the function is for
    WINDOWED = auto()  # reads or writes a window of its first operand, at `starts` and `steps`
    REARRANGES = auto()  # a view that shows each element of its operand exactly once
    KEEPS_ORDER = auto()  # a view that shows them in the same C order
    STRETCHES = auto()  # a view that only repeats its operand, as NumPy's broadcasting does
    JOINS = auto()  # a view that lays its operands end to end along `axis`
    PADS = auto()  # a view that surrounds its first operand with its second, by `low` and `high`
    VARIANCE = auto()  # a reduction that follows from the count, the mean and the squares about it
    UNSPECIFIED = auto()  # the elements of its results may be anything, so none is worth keeping
    BILINEAR = auto()  # linear in each of its two operands
    ADVANCES = auto()  # a library op whose first `states` results replace as many operands, in their memory
    DIFFERENTIATED_ONCE = auto()  # after one derivative, it is just its first operand


class Piece(NamedTuple):
    """Where a view's element comes from when every size in `when` is nonnegative. The first match wins."""

    operand: int
    index_: Shape
    when: tuple[Size, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class OpDef:
    """All that is known about one op. Below, `attrs` are passed as keywords."""

    name: str
    family: Family
    doc: str
    # (*operand types, **attrs) -> type or types. An op with regions also gets `regions`.
    infer: Callable[..., TensorType | Sequence[TensorType]]
    # (*arrays, **attrs) -> array or arrays, with sizes as ints. None where the interpreter has to act.
    reference: Callable[..., Any] | None
    arity: int | None = None  # None: `infer` checks it
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    region_labels: tuple[str, ...] = ()
    traits: Trait = Trait.NONE
    # (op) -> sizes that must be nonnegative for the op to be valid; checked at run time unless proved.
    requires: Callable[[Op], Sequence[Size]] | None = None
    # (op) -> whether it may raise, or never end, though its requirements hold.
    partial: Callable[[Op], bool] | None = None
    # (facts, **attrs): records what holds inside the op's regions or, if it has none, after it.
    teaches: Callable[..., None] | None = None
    # (graph, *operands, **attrs) -> an equal value that is simpler, or None.
    fold: Callable[..., Value | None] | None = None
    # (graph, *operands, **attrs) -> the same tensor in other ops, or None to keep the op.
    decompose: Callable[..., Value | None] | None = None
    # (graph, op, cotangent) -> a cotangent or None for each operand.
    vjp: Callable[..., Sequence[Any]] | None = None
    # (graph, op, *tangents) -> the results' tangents. Only a user's rule has one; for the rest it follows from `vjp`.
    jvp: Callable[..., Sequence[Value]] | None = None
    # (graph, op, sparse cotangent) -> the operand's, if it can stay sparse; else None.
    sparse_vjp: Callable[..., Any] | None = None
    # (op) -> the operands that a derivative can reach. None means all.
    differentiated: Callable[[Op], Sequence[Value]] | None = None
    # For `i64` results: (op, index, *operands' elements) -> the element there as a size, or None.
    as_size: Callable[..., Size | None] | None = None
    # (op) -> the loop that each axis follows, as in an einsum, for each operand and then the result. None is an
    # axis that is needed whole. Dask's blocks cut these loops, and batching adds one.
    subscripts: Callable[[Op], Sequence[tuple[int | None, ...]]] | None = None
    # (lanes, *operands, **attrs) -> the result or results for all lanes, or None to do one lane at a time.
    # Without it, the rule follows from `subscripts`.
    batch: Callable[..., Value | Sequence[Value] | None] | None = None
    # Views: (op, index) -> pieces.
    pieces: Callable[[Op, Shape], Sequence[Piece]] | None = None
    # Views whose windows are the same op on a window of the operand: (the window's shape) -> the attrs that change.
    resized: Callable[[Shape], Mapping[str, Any]] | None = None
    # Reductions and scans: the name of the elementwise op that joins two elements.
    combiner: str | None = None
    # Reductions that give a position: the reduction that gives the element there.
    position_of: OpDef | None = None
    # Elementwise ops: (*operand terms, **attrs) -> a term of simpler ops. None for a machine primitive.
    expansion: Callable[..., Any] | None = None
    exact: bool = True  # gives NumPy's bits, so it may be folded
    cost: int = 1  # per element, in additions

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True, repr=False)
class Value:
    type: TensorType
    name: str | None = None  # a hint for the printer
    op: Op | None = None  # None for a parameter

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __repr__(self) -> str:
        return f"%{self.name or (self.op.name if self.op else 'param')}: {self.type}"


@dataclass(eq=False, repr=False)
class Op:
    definition: OpDef
    operands: tuple[Value, ...]
    attrs: Mapping[str, Any]
    regions: tuple[Region, ...]
    results: tuple[Value, ...]
    location: Location | None

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def family(self) -> Family:
        return self.definition.family

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def bound_symbols(self) -> list[str]:
        return [self.attrs[key] for key, spec in self.definition.attributes.items() if spec.kind is Kind.SYMBOL]

    def has(self, trait: Trait) -> bool:
        return trait in self.definition.traits

    @property
    def is_control_flow(self) -> bool:
        """Any other op with regions only annotates the first."""
        return self.has(Trait.BRANCH) or self.has(Trait.LOOP)

    @property
    def has_known_trips(self) -> bool:
        """Whether it is a loop whose sizes alone say how often it runs."""
        return self.has(Trait.COUNTED) and self.attrs["until"] is None

    @property
    def overwrites(self) -> int:
        """How many of its first operands it changes in place, to give as many results."""
        return self.attrs["states"] if self.has(Trait.ADVANCES) else int(self.family is Family.WRITE)

    @property
    def is_commit(self) -> bool:
        """Whether it stores its second operand in the caller's array for the first."""
        return self.family is Family.EFFECT and bool(self.results)

    @cached_property
    def has_effect(self) -> bool:
        return self.family is Family.EFFECT or any(op.has_effect for region in self.regions for op in region.ops)

    @cached_property
    def is_partial(self) -> bool:
        """Whether it may raise or never end, other than at a `check`."""
        is_itself = self.definition.partial is not None and self.definition.partial(self)
        return is_itself or any(op.is_partial for region in self.regions for op in region.ops)

    @property
    def must_run(self) -> bool:
        """Whether it would show if the op were dropped, or passed another such, though its results are unused."""
        return self.has_effect or self.is_partial

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The operands, and the values that the regions read from outside."""
        return (*self.operands, *(value for region in self.regions for value in region.captures))

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The symbols that must be bound before this op."""
        names = set(symbols_in(self.attrs))
        for value in (*self.operands, *self.results):
            for extent in value.shape:
                names |= extent.symbols
        for region in self.regions:
            names |= region.symbols
        return frozenset(names.difference(self.bound_symbols))

    def nested(self) -> Iterator[Op]:
        """Every op inside its regions."""
        return (op for region in self.regions for op in region.walk())

    def requirements(self) -> Sequence[Size]:
        return self.definition.requires(self) if self.definition.requires else ()

    def teach(self, facts: Facts) -> None:
        if self.definition.teaches:
            self.definition.teaches(facts, **self.attrs)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    params: tuple[Value, ...]
    ops: tuple[Op, ...]
    results: tuple[Value, ...]

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The outer values that this region reads."""
        defined = {*self.params, *(result for op in self.ops for result in op.results)}
        used = [*(value for op in self.ops for value in op.inputs), *self.results]
        return tuple(dict.fromkeys(value for value in used if value not in defined))

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The outer symbols that this region reads."""
        names = {name for op in self.ops for name in op.symbols}
        return frozenset(names.difference(name for op in self.ops for name in op.bound_symbols))

    def walk(self) -> Iterator[Op]:
        """Every op, nested ones included, in program order."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    name: str
    body: Region

    @property
    def params(self) -> tuple[Value, ...]:
        return self.body.params

    @property
    def results(self) -> tuple[Value, ...]:
        return self.body.results

    @cached_property
    def dims(self) -> dict[str, tuple[int, int]]:
        """The symbols that the arguments bind: the parameter and axis where each first stands alone."""
        found: dict[str, tuple[int, int]] = {}
        for position, param in enumerate(self.params):
            for axis, extent in enumerate(param.shape):
                if extent.name:
                    found.setdefault(extent.name, (position, axis))
        return found

    def facts(self) -> Facts:
        """What holds on entry."""
        facts = Facts()
        for name in self.dims:
            facts.declare(name, low=0)
        for param in self.params:
            for extent in param.shape:
                if not extent.name:
                    facts.assume(extent)
        return facts
