"""Emits loops: each width in turn over what the last has left, with invariants hoisted and sums in registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import reduce

from fuseir.codegen.cpu.copies import as_copy, copy_if_long
from fuseir.codegen.cpu.padding import PaddedTrip, first_lanes
from fuseir.codegen.cpu.polling import Poller
from fuseir.codegen.cpu.products.calls import emit_product
from fuseir.codegen.cpu.statements import Lanes, StatementWriter, find_neighbours
from fuseir.codegen.llvm.integers import known
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.sizes import Size, split, symbol
from fuseir.ir.types import DType
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import (
    CHUNK,
    CHUNKS,
    Compute,
    Definition,
    First,
    Item,
    Load,
    Loop,
    Name,
    OffsetAccess,
    Position,
    Product,
    Register,
    Statement,
    Store,
    Tail,
    cost_of,
    sizes_in,
    symbols_bound_in,
    symbols_named_in,
    walk,
)
from fuseir.ops import elementwise
from fuseir.ops.reductions import identity_of
from fuseir.ops.term import Term

# Trips between `before_run` and `after_run`. Pairwise summation adds this many terms in a row too.
_RUN, _LONG_RUN = 16, 1 << 16
_STOPPED_RUN = 256
_UNROLLED_COST = 24
_SHORT_ROW = _LINE = 64


class LoopWriter(StatementWriter):
    chunk: tuple[str, str]  # the range of a divided loop that this call runs
    part_of: tuple[str, str]  # which part of a subdivided loop it runs, and the log2 of the number of parts
    stopped: str  # the address of `ContextSlot.STOPPED`
    frame: Callable[[], str]
    pass_on: Callable[[str], None]  # leaves the function unless the status is OK
    poller: Poller | None = None

    def items(self, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Product):
                emit_product(self, item.views, item.all_rows, self.frame(), 2 - symbol(CHUNKS), self.pass_on)
            elif isinstance(item, Loop):
                self.loop(item)
            else:
                self.statement(item)
                self.out.break_long_block()

    def loop(self, loop: Loop) -> None:
        integers = self.integers
        start, stop = integers.value(loop.start), integers.value(loop.stop)
        if loop.divided:
            start = self.chunk[0] if loop.start == 0 else integers.op("max", start, self.chunk[0])
            stop = integers.op("min", stop, self.chunk[1])
        elif loop.subdivided:
            start, stop = self.part(start, stop, _LINE if loop.is_innermost else 1)
        with self.unless_empty(start, stop), ExitStack() as stack:
            body = self.hoist_invariants(loop) if loop.is_innermost else self.hoist_sizes(loop)
            if mask := self.mask_of_all_trips(loop):
                stack.enter_context(self.out.when(mask.parts[0]))
            elif copy := as_copy(loop, body):
                start = copy_if_long(self, loop.var, *copy, start, stop)
                stack.enter_context(self.unless_empty(start, stop))
            run = _RUN * loop.widths[0] if loop.before_run else _LONG_RUN
            # Such a loop stores nothing, so no size of memory need bound its length.
            is_sum = loop.divided and loop.is_innermost and any(isinstance(s, Store) and s.combiner for s in body)
            poller = self.poller if is_sum else None
            if loop.stops:
                self.until_settled(loop, body, start, stop, poller)
            elif not (loop.before_run or poller):
                self.trips(loop, body, start, stop)
            elif ((loop.stop - loop.start).constant or run + 1) <= run:
                self.run(loop, body, start, stop)
            else:
                with integers.counting(start, stop, run, exact=False) as first:
                    self.run(loop, body, first, integers.op("min", integers.op("add", first, str(run)), stop))
                    if poller:
                        poller.spend(run)

    def mask_of_all_trips(self, loop: Loop) -> Vec | None:
        """The one that all its stores have, if no trip changes it, as in a row of `x[rows] = v`."""
        masks = {item.operands[1] if item.is_masked else None for item in loop.body if isinstance(item, Store)}
        mask = masks.pop() if len(masks) == 1 and loop.is_innermost and not loop.before_run else None
        return self.values[mask] if mask and mask in self.hoisted else None

    def until_settled(self, loop: Loop, body: Sequence[Item], start: str, stop: str, poller: Poller | None) -> None:
        """Runs of trips, with a test after each. A chunk that settles lets all later ones stop too."""
        out, integers, done = self.out, self.integers, self.out.fresh("settled")
        run = max(_STOPPED_RUN, 16 * loop.widths[0]) if loop.is_innermost else 1
        with integers.counting(start, stop, run, exact=False) as first:
            if loop.divided:
                earliest = out.value(f"load atomic i64, ptr {self.stopped} monotonic, align 8")
                out.jump_if(integers.op("icmp ult", earliest, integers.symbols[CHUNK]), done)
            end = integers.op("min", integers.op("add", first, str(run)), stop)
            stores = [item for item in walk(body) if isinstance(item, Store)]
            self.on_found = ran = out.fresh("found") if [*map(type, stores)] == [First] else None
            self.trips(loop, body, first, end)
            self.on_found, integers.symbols[loop.var] = None, end
            if ran:
                out.do(f"br label %{ran}")
                out.start_block(ran)
            with out.when(reduce(operator.and_, map(self.is_settled, stores)).value.parts[0], likely=False):
                if loop.divided:
                    out.do(f"store atomic i64 {integers.symbols[CHUNK]}, ptr {self.stopped} monotonic, align 8")
                out.jump_if("true", done)
            if poller:
                poller.spend(run)
        out.do(f"br label %{done}")
        out.start_block(done)

    def is_settled(self, store: Store) -> Term:
        assert store.combiner
        total = self.vectors.term(self.load(Load(Register(store.buffer.dtype), store.buffer, store.offset), 1))
        if isinstance(store, First):
            return total <= self.vectors.term(Vec(DType.I64, 1, (self.integers.value(store.position),)))
        return ~total if identity_of(store.combiner.name, DType.BOOL) else total

    def part(self, start: str, stop: str, granule: int) -> tuple[str, str]:
        """This call's share of the range."""
        op, (number, exponent) = self.integers.op, self.part_of
        length = op("and", op("add", op("ashr", op("sub", stop, start), exponent), str(granule)), str(-granule))
        first = op("add", start, op("mul", number, length))
        return first, op("min", op("add", first, length), stop)

    @contextmanager
    def unless_empty(self, start: str, stop: str) -> Iterator[None]:
        with self.out.when(self.integers.op("icmp slt", start, stop)):
            yield

    def run(self, loop: Loop, body: Sequence[Item], start: str, stop: str) -> None:
        self.items(loop.before_run)
        self.trips(loop, body, start, stop)
        self.items(loop.after_run)

    def trips(self, loop: Loop, body: Sequence[Item], start: str, stop: str) -> None:
        integers = self.integers
        if not loop.is_innermost:
            with integers.counting(start, stop, 1) as integers.symbols[loop.var]:
                self.items(body)
                rows = [item for item in body if isinstance(item, Loop) and item.is_innermost]
                long = next((row for row in rows if estimate(row.stop - row.start) > _SHORT_ROW), None)
                if long and self.poller:
                    self.poller.spend(integers.value(long.stop))
            return
        statements = [item for item in body if isinstance(item, Statement)]
        if len(loop.widths) == 1:
            self.vector_loop(loop, statements, start, stop, loop.widths[0])
            return
        for width in loop.widths:
            end = self.end_of_whole(start, stop, width)
            with self.unless_empty(start, end):
                self.vector_loop(loop, statements, start, end, width)
            start = end

    def end_of_whole(self, start: str, stop: str, width: int) -> str:
        op = self.integers.op
        return op("add", start, op("and", op("sub", stop, start), str(-width))) if width > 1 else stop

    def vector_loop(self, loop: Loop, body: Sequence[Statement], start: str, stop: str, width: int) -> None:
        integers, var = self.integers, loop.var
        sums = {
            s: self.start_sum(s, width)
            for s in body
            if loop.widths[0] > 1 and type(s) is Store and var not in s.offset.symbols
        }
        floats = [s.result.dtype.real.bytes for s in body if isinstance(s, Definition) and s.result.dtype.kind in "fc"]
        self.mask_type = DType.I64 if 8 in floats else DType.I32 if floats else DType.I8
        for register in {r: None for s in body for r in s.operands if r in self.hoisted and width > 1}:
            self.widened(register, width)
        makers = {each.result: each for each in body if isinstance(each, Compute)} if sums and width > 1 else {}
        neighbours = find_neighbours(body, var, symbols_named_in(loop.body), self.widest_stride) if width > 1 else {}
        counters = [
            s.result
            for s in body
            if width > 1 and loop.start == 0 and isinstance(s, Position) and s.value == symbol(var)
        ]
        trip = PaddedTrip(self, var, width) if loop.tail is Tail.PADDED else None
        with trip.entries(body, start, stop) if trip else nullcontext((start, stop)) as (first, last):
            for counter, active in self.counters(loop, first, last, width):
                self.lanes = Lanes(var, width, neighbours, counter=next(iter(counters), None))
                self.lanes.mask = first_lanes(self, active) if active else None
                integers.symbols[var] = counter
                integers.varying = {var: None} if width > 1 else {}
                if trip:
                    trip.redirect(counter)
                self.items(each for each in body if each not in sums)
                for store, slots in sums.items():
                    with self.unless_idle(store, makers, width):
                        self.add_to_sum(store, slots, width, trip)
        self.lanes, integers.varying = Lanes(), {}
        for store, slots in sums.items():
            self.finish_sum(store, slots, width)

    def counters(self, loop: Loop, start: str, stop: str, width: int) -> Iterator[tuple[str, str | None]]:
        """Where each copy of the body starts and, for a masked one, how many of its lanes are active."""
        if loop.tail is not Tail.MASKED:
            yield from ((counter, None) for counter in self.whole_trips(loop, start, stop, width))
            return
        end = self.end_of_whole(start, stop, width)
        with self.unless_empty(start, end):
            yield from ((counter, None) for counter in self.whole_trips(loop, start, end, width))
        with self.unless_empty(end, stop):
            yield end, self.integers.op("sub", stop, end)

    def whole_trips(self, loop: Loop, start: str, stop: str, width: int) -> Iterator[str]:
        """Once inside a loop or, for a few trips of a small body, once for each trip."""
        first, last = known(start), known(stop)
        trips = range(first, last, width) if first is not None and last is not None else None
        if trips is not None and (len(trips) == 1 or len(trips) * cost_of(loop.body) <= _UNROLLED_COST):
            yield from map(str, trips)
        else:
            with self.integers.counting(start, stop, width) as counter:
                yield counter

    def hoist_sizes(self, loop: Loop) -> list[Item]:
        moving = symbols_bound_in([loop])
        for size in dict.fromkeys(sizes_in(loop.body)):
            self.integers.compute_early(size, moving)
        return loop.body

    def hoist_invariants(self, loop: Loop) -> list[Item]:
        """Emit what no trip changes, and return the rest."""
        stored = {item.buffer for item in loop.body if isinstance(item, Store)}
        moving, rest = {loop.var}, list[Item]()
        self.hoisted: set[Register] = set()
        for item in loop.body:
            assert isinstance(item, Statement)
            is_fixed = self.hoisted.issuperset(item.operands) and all(
                size.symbols.isdisjoint(moving) for size in item.sizes
            )
            if is_fixed and not isinstance(item, Store) and not (isinstance(item, Load) and item.buffer in stored):
                self.statement(item)
                self.hoisted.update([item.result] if isinstance(item, Definition) else [])
                continue
            rest.append(item)
            if isinstance(item, Name):
                if item.extent.symbols.isdisjoint(moving):
                    self.integers.value(item.extent - 1)
                moving.add(item.symbol)
            for size in item.sizes:
                self.hoist_parts(item, size, loop.var, moving)
        return rest

    def hoist_parts(self, statement: Statement, size: Size, var: str, moving: set[str]) -> None:
        """Computing them here is enough: the writer reuses a pure instruction."""
        fixed, _ = split(size, var)
        if size.coefficient(var) is not None and fixed.symbols.isdisjoint(moving):
            if isinstance(statement, OffsetAccess) and size is statement.offset:
                self.pointer(statement.buffer, fixed)
            return
        self.integers.compute_early(size, moving)

    # A reduction along the lanes keeps a vector of running values, and folds it when the loop ends.
    # A scalar tail starts afresh too: adding its terms one by one to a large total would round worse.

    def start_sum(self, store: Store, width: int) -> list[str]:
        assert store.combiner
        dtype = store.buffer.dtype
        # Adding -0 is no operation at all, so LLVM drops it from a lone trip. The total still starts from 0.
        is_float_sum = store.combiner is elementwise.add and dtype.kind == "f"
        identity = self.vectors.constant(
            -0.0 if is_float_sum else identity_of(store.combiner.name, dtype), dtype, width
        )
        slots = [self.out.stack_slot(identity.type) for _ in identity.parts]
        self.write_sum(identity, slots)
        return slots

    def write_sum(self, vec: Vec, slots: list[str]) -> None:
        for part, slot in zip(vec.parts, slots, strict=True):
            self.out.do(f"store {vec.type} {part}, ptr {slot}, align 8")

    def read_sum(self, store: Store, slots: list[str], width: int) -> Vec:
        type = Vec(store.buffer.dtype, width, ()).type
        return Vec(
            store.buffer.dtype, width, tuple(self.out.value(f"load {type}, ptr {slot}, align 8") for slot in slots)
        )

    def unless_idle(self, store: Store, makers: Mapping[Register, Compute], width: int) -> AbstractContextManager[None]:
        """A search for the first position where something holds seldom finds one, and i64 lanes are slow to compare."""
        choice = makers.get(store.operands[0])
        if not choice or choice.op is not elementwise.where or store.combiner is not elementwise.minimum:
            return nullcontext()
        if store.buffer.dtype is not DType.I64 or self.constants.get(choice.operands[2]) != 2**63 - 1:
            return nullcontext()
        bits = self.out.pure(f"bitcast {self.widened(choice.operands[0], width).typed} to i{width}")
        return self.out.when(self.out.pure(f"icmp ne i{width} {bits}, 0"), likely=False)

    def add_to_sum(self, store: Store, slots: list[str], width: int, trip: PaddedTrip | None) -> None:
        assert store.combiner
        before = self.read_sum(store, slots, width)
        after = self.vectors.apply(store.combiner, [before, self.widened(store.operands[0], width)], {})
        if self.lanes.mask:
            after = self.vectors.apply(elementwise.where, [self.lanes.mask, after, before], {})
        self.write_sum(after, slots)
        if trip:
            with self.out.when(trip.is_short, likely=False):
                self.write_sum(self.vectors.apply(elementwise.where, [trip.active_lanes(), after, before], {}), slots)

    def finish_sum(self, store: Store, slots: list[str], width: int) -> None:
        assert store.combiner
        total = self.read_sum(store, slots, width)
        while total.lanes > 1:
            total = self.vectors.apply(store.combiner, self.memory.halves(total), {})
        self.store(store, total)
