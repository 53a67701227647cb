"""Loop IR: scalar statements in a tree of loops, and the host steps that launch them.

A register is read only by the statements that follow its definition with no loop between. `verifier` has the rules.
A stage's `IndexedLoad` and `IndexedStore` have an index for each axis. Building its nest turns them into
`Load` and `Store`, which have an offset in elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Self

from fuseir.ir.core import Op, OpDef
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import ZERO, Shape, Size
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer, Output, View

# Symbols that the code around a nest binds.
CHUNK, CHUNKS, THREADS = "chunk.", "chunks.", "threads."


@dataclass(eq=False, slots=True)
class Register:
    dtype: DType


SizeMap = Callable[[Size], Size]


@dataclass(eq=False, kw_only=True)
class Statement:
    operands: tuple[Register, ...] = ()
    when: tuple[Size, ...] = ()  # conditions of the form `size >= 0`

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.when

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, when=tuple(map(change, self.when))) if self.when else self


@dataclass(eq=False)
class Definition(Statement):
    result: Register


@dataclass(eq=False)
class Constant(Definition):
    value: Any


@dataclass(eq=False)
class Position(Definition):
    """The value of a size, as an i64."""

    value: Size

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.value,)

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, value=change(self.value))


@dataclass(eq=False)
class Compute(Definition):
    op: OpDef
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Jump(Compute):
    """A `where` of scalars that branches, so that what follows need not wait for its condition."""

    likely: bool | None = None


@dataclass(eq=False)
class Skippable(Compute):
    """It has a mask as one more operand. Where that is false, its value is unspecified."""


@dataclass(eq=False)
class Choose(Definition):
    """The first operand if `when` holds, else the second."""


@dataclass(eq=False)
class Name(Statement):
    """Binds a symbol to the operand, clamped to `range(extent)`, for the statements that follow."""

    symbol: str
    extent: Size

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.extent,)

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, extent=change(self.extent))


@dataclass(eq=False)
class IndexedAccess(Statement):
    buffer: Buffer
    index: Shape  # one for each axis

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.index + self.when

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, index=tuple(map(change, self.index)), when=tuple(map(change, self.when)))


@dataclass(eq=False)
class IndexedLoad(IndexedAccess, Definition):
    pass


@dataclass(eq=False)
class IndexedStore(IndexedAccess):
    combiner: OpDef | None = None


@dataclass(eq=False)
class OffsetAccess(Statement):
    buffer: Buffer
    offset: Size  # in elements

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.offset, *self.when)

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, offset=change(self.offset), when=tuple(map(change, self.when)))


@dataclass(eq=False)
class Load(OffsetAccess, Definition):
    """Where `when` fails, it touches no memory and its value is unspecified."""


@dataclass(eq=False)
class Store(OffsetAccess):
    """With a combiner, it joins the operand to the element that is there.

    A second operand is a mask. Where that is false, nothing is stored. Until `unblend`, the first is then what the
    element holds.
    """

    combiner: OpDef | None = None
    streams: bool = False  # past the cache, if the kernel writes much
    atomic: bool = False  # other threads may join theirs to the same element meanwhile

    @property
    def is_masked(self) -> bool:
        return len(self.operands) == 2


@dataclass(eq=False)
class Tally(Store):
    """Joins the operand, a `bool`, to an element that no trip moves. An integer counts it."""


@dataclass(eq=False)
class First(Store):
    """Lowers the element to `position` if the operand, a `bool`, is true. The position grows by 1 on each trip."""

    position: Size = ZERO

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.offset, self.position)

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, offset=change(self.offset), position=change(self.position))


@dataclass(eq=False)
class Scatter(Store):
    """In a vector loop, its lanes store one after another, since several may reach one element."""


@dataclass(eq=False)
class Prefetch(OffsetAccess):
    """A hint, so its address need not be valid."""


class Tail(Enum):
    """How a loop of one width runs a last trip that has idle lanes."""

    NONE = auto()
    MASKED = auto()  # in a second copy of the body
    PADDED = auto()  # in the same body, on copies of its elements


@dataclass(eq=False)
class Loop:
    var: str
    stop: Size
    body: list[Item]
    start: Size = ZERO
    ordered: bool = False  # each trip depends on the one before
    divided: bool = False  # threads take chunks of its range
    subdivided: bool = False  # and of this one's too, if the divided loop around it is short
    is_edge: bool = False  # a few trips beside a border, not worth vectors
    stops: bool = False  # it may end as soon as no later trip could change what it stores
    widths: tuple[int, ...] = (1,)  # lanes: each width runs as many whole vectors as the one before has left
    tail: Tail = Tail.NONE
    private: list[Buffer] = field(default_factory=list)  # scratch that no value outlives one trip in
    # Run around each short run of trips. Float sums restart there, which bounds their rounding error.
    before_run: list[Item] = field(default_factory=list)
    after_run: list[Item] = field(default_factory=list)

    @property
    def trips(self) -> int | None:
        """How many, if that is a literal."""
        return (self.stop - self.start).constant

    @property
    def is_innermost(self) -> bool:
        return _LOOP_TYPES.isdisjoint(map(type, self.body))

    def map_sizes(self, change: SizeMap) -> Loop:
        return replace(
            self.map_items(lambda items: map_sizes(items, change)), start=change(self.start), stop=change(self.stop)
        )

    def map_items(self, change: Callable[[list[Item]], list[Item]]) -> Loop:
        body, before, after = change(self.body), change(self.before_run), change(self.after_run)
        if (body, before, after) == (self.body, self.before_run, self.after_run):
            return self  # most passes leave most loops alone, and copying is slow
        return replace(self, body=body, before_run=before, after_run=after)


@dataclass(eq=False, kw_only=True)
class Product(Loop):
    """A matrix product, which a routine computes. Its body says what it reads and writes, and no pass changes that."""

    views: tuple[View, ...]  # the two operands and the result; any axes before the last two are a stack
    all_rows: Size  # that meet one right operand, in this block of rows and the others

    def map_sizes(self, change: SizeMap) -> Loop:
        views = tuple(view.map_sizes(change) for view in self.views)
        stop, body, all_rows = change(self.stop), map_sizes(self.body, change), change(self.all_rows)
        return replace(self, stop=stop, body=body, views=views, all_rows=all_rows)

    def map_items(self, change: Callable[[list[Item]], list[Item]]) -> Loop:
        return self


_LOOP_TYPES = frozenset([Loop, Product])
Item = Statement | Loop


def map_sizes(items: Iterable[Item], change: SizeMap) -> list[Item]:
    return [item.map_sizes(change) for item in items]


def substitute(items: Iterable[Item], values: Mapping[str, Size]) -> list[Item]:
    return map_sizes(items, lambda size: size.substitute(values))


def walk(items: Iterable[Item]) -> Iterator[Item]:
    """Each loop comes before what it holds."""
    stack = list(items)[::-1]
    while stack:
        yield (item := stack.pop())
        if isinstance(item, Loop):
            stack += reversed((*item.before_run, *item.body, *item.after_run))


def sizes_in(items: Iterable[Item]) -> Iterator[Size]:
    for item in walk(items):
        yield from (item.start, item.stop) if isinstance(item, Loop) else item.sizes
        if isinstance(item, Product):
            yield item.all_rows
            yield from (size for view in item.views for size in (view.offset, *view.shape, *view.strides))


def symbols_bound_in(items: Iterable[Item]) -> set[str]:
    return {
        item.var if isinstance(item, Loop) else item.symbol for item in walk(items) if isinstance(item, (Loop, Name))
    }


def symbols_named_in(items: Iterable[Item]) -> set[str]:
    """Those whose values come from data: the indices of gathers and scatters."""
    return {item.symbol for item in walk(items) if isinstance(item, Name)}


def buffers_in(items: Iterable[Item]) -> list[Buffer]:
    return list(dict.fromkeys(item.buffer for item in walk(items) if isinstance(item, (Load, Store))))


def private_in(items: Iterable[Item]) -> list[Buffer]:
    return [buffer for item in walk(items) if isinstance(item, Loop) for buffer in item.private]


_UNIT_COST = (Load, Store, IndexedAccess, Choose)


def cost_of(items: Iterable[Item]) -> int:
    """Of running each statement once, in additions."""
    return sum(item.op.cost if isinstance(item, Compute) else isinstance(item, _UNIT_COST) for item in walk(items))


@dataclass(eq=False)
class Nest:
    body: list[Item]  # run once for each chunk
    extent: Size  # of the divided loop
    work: Size  # in additions; the number of chunks follows from it alone, so no sum depends on the threads
    most_chunks: int  # a power of two
    facts: Facts  # what is proved of the symbols that are bound outside it
    given: Mapping[str, Size] = field(default_factory=dict)  # symbols that the host computes for it
    written: Sequence[tuple[Buffer, Shape]] = ()  # the extents that each store spans
    streamed_bytes: Size = ZERO
    polls: bool = False  # it looks for Ctrl-C itself
    is_subdivided: bool = False
    finish: list[Item] = field(default_factory=list)  # run once after all chunks
    partials: list[Buffer] = field(default_factory=list)  # what the chunks leave for `finish`; axis 0 is the chunk

    @property
    def items(self) -> list[Item]:
        return [*self.body, *self.finish]

    def map_body(self, change: Callable[[list[Item]], list[Item]]) -> Nest:
        body = change(self.body)
        return self if body == self.body else replace(self, body=body)

    def map_loops(self, change: Callable[[Loop], Loop]) -> Nest:
        """Each loop of the body, after those that it holds."""

        def visit(items: list[Item]) -> list[Item]:
            return [change(item.map_items(visit)) if isinstance(item, Loop) else item for item in items]

        return self.map_body(visit)

    def map_items(self, change: Callable[[list[Item]], list[Item]]) -> Nest:
        nest = self.map_body(change)
        return replace(nest, finish=change(self.finish)) if self.finish else nest


# Host steps


@dataclass(eq=False)
class Kernel:
    batch: list[Nest]  # independent of each other
    epilogues: list[Nest]  # run on the calling thread afterwards

    @property
    def nests(self) -> list[Nest]:
        return [*self.batch, *self.epilogues]

    def map_nests(self, change: Callable[[Nest], Nest]) -> Kernel:
        return Kernel(list(map(change, self.batch)), list(map(change, self.epilogues)))


@dataclass(eq=False)
class Scalars:
    body: list[Item]


@dataclass(eq=False)
class Call:
    """A library op, `check`, `assume` or `bind`, with its operands and results in memory."""

    op: Op
    inputs: Sequence[View]
    outputs: Sequence[View] = ()


@dataclass(frozen=True)
class Independence:
    """The trips of a loop may run in any order."""

    shared: Set[Buffer]  # those that outlive a trip. Any other that it stores to is its own
    totals: Mapping[Buffer, OpDef]  # the scalars that each trip only joins a term to
    latches: Set[Buffer] = frozenset()  # the totals that a trip may set to one constant, whatever they held

    @property
    def is_ordered(self) -> bool:
        """Whether a total is a float, whose terms must still be added in the order of their trips."""
        return any(buffer.dtype.kind == "f" for buffer in self.totals)


@dataclass(frozen=True)
class Interior:
    """A copy of a counted loop's body for the trips on which all `guards` are nonnegative."""

    var: str  # numbers the trips from 0. Each guard changes by a constant from one to the next
    guards: tuple[Size, ...]
    steps: list[Step]
    widths: tuple[int, ...] = (1,)  # as for `Loop`. With more than one lane, each runs a trip of its own
    rows: int = 1  # how many trips the steps do side by side, without lanes
    repeats_last: bool = False  # the lanes or rows past the last trip run that trip too

    @property
    def granule(self) -> int:
        return self.widths[0] * self.rows


@dataclass(frozen=True)
class Spread:
    """Threads take chunks of a loop's trips."""

    work: Size  # in additions
    inputs: Sequence[Buffer]
    saved: Sequence[Buffer]  # restored if a check fails, so that the trips can run again in order
    has_kernels: bool
    least_trips: int = 0  # with fewer, the host runs the loop itself, which saves a call


@dataclass(eq=False)
class Control:
    """A `for`, `while` or `if`."""

    op: Op
    slots: Sequence[Buffer]  # where its results are
    condition: Buffer | None  # of `if`, of `while` after its test, or of `until`
    regions: list[list[Step]]
    independence: Independence | None = None
    interior: Interior | None = None
    spread: Spread | None = None
    reach: int | None = None  # of a stencil's time loop: how many rows apart its kernels' trips may still meet
    is_tiled: bool = False
    # For `explain`: what ties its trips together or, if nothing does, why it gets no vectors or no threads.
    dependence: str | None = None
    why_scalar: str | None = None
    why_serial: str | None = None


@dataclass(eq=False)
class Allocate:
    buffer: Buffer
    repeated: bool  # inside a loop, where the memory is kept for the next trip
    is_dirty: str | None = None  # asks for zeros, and binds this symbol: 0 if it got them, else 1


@dataclass(eq=False)
class Release:
    buffer: Buffer


@dataclass(eq=False)
class Swap:
    """Two temporaries of one type and order trade their memory."""

    buffers: tuple[Buffer, Buffer]


@dataclass(eq=False)
class Fetch:
    """The host waits for a scalar on the device, and copies it."""

    source: Buffer
    target: Buffer


Step = Kernel | Scalars | Call | Control | Allocate | Release | Swap | Fetch


@dataclass(eq=False)
class Program:
    name: str
    arguments: Sequence[Buffer]
    dims: Mapping[str, tuple[int, int]]  # the argument and axis that binds each
    steps: list[Step]
    outputs: Sequence[Output]
    on_device: Set[Buffer] = frozenset()

    def map_kernels(self, change: Callable[[Kernel], Kernel]) -> Program:
        def visit(step: Step) -> Step:
            if isinstance(step, Control):
                return replace(step, regions=[list(map(visit, region)) for region in step.regions])
            return change(step) if isinstance(step, Kernel) else step

        return replace(self, steps=list(map(visit, self.steps)))


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Control):
            for region in step.regions:
                yield from walk_steps(region)
