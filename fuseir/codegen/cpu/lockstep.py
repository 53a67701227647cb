"""Emits scalar code for several trips at once, one in each lane.

Where lanes part ways, a branch runs each arm under a mask, and a loop runs until its last lane is done. A check raises
nothing here: if any lane fails it, the trips run again one by one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.lane_memory import LaneWriter, Variable
from fuseir.codegen.cpu.polling import LONGEST_STRIP, effort_of
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.core import Trait
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.divergence import Divergence
from fuseir.loop_ir.nodes import Call, Control, Definition, Scalars, Statement, Step, Store, cost_of, walk_steps
from fuseir.loop_ir.steps import is_flat, items_of, symbols_bound_by
from fuseir.ops import elementwise
from fuseir.ops.reductions import identity_of

_LIGHT_ARM = 12  # additions; it is quicker to run than to test for


class Lockstep:
    def __init__(self, host: Host, loop: Control, width: int, failed: str) -> None:
        assert loop.interior and loop.independence
        self.host, self.out, self.width, self.failed = host, host.out, width, failed
        self.loop, self.interior, self.combiners = loop, loop.interior, loop.independence.totals
        self.divergence = Divergence(self.interior.steps, self.interior.var, self.combiners)
        self.latches = loop.independence.latches
        self.ordered = [buffer for buffer in self.combiners if buffer.dtype.kind == "f"]
        items = [item for step in walk_steps(self.interior.steps) for item in items_of(step)]
        made = (item.result for item in items if isinstance(item, Definition))
        is_narrow = all(each.dtype.real.bytes <= 4 for each in made if each in self.divergence)
        mask_type = DType.I32 if is_narrow else DType.I64
        self.writer = LaneWriter(host, self.divergence, self.interior.var, width, mask_type)
        self.integers = self.writer.integers
        stores = [item for item in items if isinstance(item, Store) and item.buffer.is_scalar]
        self.writer.declare(dict.fromkeys([*self.combiners, *(store.buffer for store in stores)]))
        self.blended = dict.fromkeys(store.buffer for store in stores if store in self.divergence.blended)

    @contextmanager
    def run(self) -> Iterator[None]:
        """Stands around the loop over vectors. Each lane keeps its own totals, which join the host's at the end."""
        writer = self.writer
        unordered = {buffer: combiner for buffer, combiner in self.combiners.items() if buffer not in self.ordered}
        for buffer, combiner in unordered.items():
            identity = identity_of(combiner.name, buffer.dtype)
            writer.variables[buffer].set(writer.vectors.constant(identity, buffer.dtype, self.width))
        if is_flat(self.loop):
            self.hoist(self.interior.steps, self.interior.var)
        yield
        for buffer, combiner in unordered.items():
            total, place = writer.variables[buffer].get(), [self.host.address(buffer)]
            while total.lanes > 1:
                total = writer.apply(combiner, *writer.memory.halves(total))
            before = writer.memory.load_each(buffer.dtype, place)
            if buffer in self.latches:
                is_unset = writer.vectors.term(total).eq(identity_of(combiner.name, buffer.dtype))
                total = writer.apply(elementwise.where, is_unset.value, before, total)
            writer.memory.store_each(total if buffer in self.latches else writer.apply(combiner, before, total), place)

    def hoist(self, steps: Sequence[Step], index: str) -> None:
        items = [item for step in walk_steps(steps) for item in items_of(step)]
        self.writer.hoist(items, {index, *symbols_bound_by(walk_steps(steps))})

    def trip(self, first: str, stop: str) -> None:
        writer = self.writer
        writer.start_trip(first, self.integers.op("sub", stop, "1") if self.interior.repeats_last else None)
        for buffer in (each for each in self.blended if each not in self.combiners):
            writer.variables[buffer].set(writer.vectors.constant(0, buffer.dtype, self.width))
        # Adding -0 changes nothing, so each lane is left with just its term.
        for buffer in self.ordered:
            writer.variables[buffer].set(writer.vectors.constant(-0.0, buffer.dtype, self.width))
        self.steps(self.interior.steps)
        for buffer in self.ordered:
            terms, place = writer.variables[buffer].get(), [self.host.address(buffer)]
            total = writer.memory.load_each(buffer.dtype, place)
            for lane in range(self.width):
                total = writer.apply(elementwise.add, total, writer.memory.lane(terms, lane))
            writer.memory.store_each(total, place)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Scalars():
                    for item in step.body:
                        assert isinstance(item, Statement)
                        self.writer.statement(item)
                    self.out.break_long_block()
                case Call() if step.op.bound_symbols:
                    value = self.writer.scalar(step.inputs[0].buffer)
                    self.bind(step.op.bound_symbols[0], value.parts[0], value.lanes)
                case Call():
                    self.check(step)
                case Control() if step.op.has(Trait.BRANCH):
                    self.branch(step)
                case Control() if step.op.has_known_trips and not self.divergence.diverges(step):
                    self.counted_loop(step)
                case Control():
                    self.open_loop(step)

    def bind(self, name: str, value: str, lanes: int) -> None:
        (self.integers.varying if lanes > 1 else self.integers.symbols)[name] = value

    def check(self, step: Call) -> None:
        writer = self.writer
        passes = writer.holds(step.op.attrs["nonnegative"])
        writer.idle_may_stray |= bool(writer.mask) and passes.lanes > 1
        for condition in step.inputs:
            passes = writer.apply(elementwise.and_, passes, writer.scalar(condition.buffer))
        fails = writer.apply(elementwise.not_, passes)
        self.out.jump_if(writer.any(writer.among_active(fails) if fails.lanes > 1 else fails), self.failed)

    @contextmanager
    def masked(self, mask: Variable | None) -> Iterator[None]:
        writer = self.writer
        outer, writer.mask = (writer.mask, writer.idle_may_stray), mask
        yield
        writer.mask, writer.idle_may_stray = outer

    def new_mask(self, flag: Vec) -> Variable:
        return Variable(self.writer, DType.BOOL, self.width).set(flag)

    def branch(self, step: Control) -> None:
        assert step.condition
        writer = self.writer
        condition = writer.scalar(step.condition)
        flags = condition, writer.apply(elementwise.not_, condition)
        masks = [self.new_mask(writer.among_active(each)) if each.lanes > 1 else writer.mask for each in flags]
        for arm, flag, mask in zip(step.regions, flags, masks, strict=True):
            if not arm:
                continue
            is_untested = flag.lanes > 1 and not writer.idle_may_stray and _is_light(arm)
            is_taken = "true" if is_untested else writer.any(mask.get() if mask and flag.lanes > 1 else flag)
            with self.out.when(is_taken), self.masked(mask):
                self.steps(arm)

    def counted_loop(self, loop: Control) -> None:
        """All lanes make the same trips. A flat loop looks for signals only between strips of them."""
        integers, op, attrs = self.integers, self.integers.op, loop.op.attrs
        start, stop, step = integers.value(attrs["start"]), integers.value(attrs["stop"]), attrs["step"]
        if step != 1 or not is_flat(loop):
            return self.open_loop(loop)
        counter, head, done = self.out.stack_slot("i64"), self.out.fresh("strip"), self.out.fresh("done")
        self.out.do(f"store i64 {start}, ptr {counter}")
        self.hoist(loop.regions[-1], attrs["index"])
        self.out.branch(op("icmp slt", start, stop), head, done)
        self.out.start_block(head)
        with self.out.scope(), self.masked(self.writer.mask):
            first = self.out.value(f"load i64, ptr {counter}")
            is_last = op("icmp ule", op("sub", stop, first), str(LONGEST_STRIP))
            end = integers.select(is_last, stop, op("add", first, str(LONGEST_STRIP)))
            with integers.counting(first, end, 1) as integers.symbols[attrs["index"]]:
                self.steps(loop.regions[-1])
            self.out.do(f"store i64 {end}, ptr {counter}")
            self.host.spend(effort_of(integers, first, end))
            self.out.branch(is_last, done, head)
        return self.out.start_block(done)

    def open_loop(self, loop: Control) -> None:
        out, writer, attrs, diverges = self.out, self.writer, loop.op.attrs, self.divergence.diverges(loop)
        head, body, done = out.fresh("head"), out.fresh("body"), out.fresh("done")
        everyone = writer.vectors.constant(True, DType.BOOL, self.width)
        mask = self.new_mask(writer.among_active(everyone)) if diverges else writer.mask
        index = None
        if loop.op.has(Trait.COUNTED):
            start, stop = self.number(attrs["start"]), self.number(attrs["stop"])
            index = Variable(writer, DType.I64, start.lanes).set(start)
        out.do(f"br label %{head}")
        out.start_block(head)
        with out.scope(), self.masked(mask):
            if index:
                at = index.get()
                self.bind(attrs["index"], at.parts[0], at.lanes)
                index.set(writer.apply(elementwise.add, at, writer.vectors.constant(attrs["step"], DType.I64, 1)))
                going = writer.apply(elementwise.lt if attrs["step"] > 0 else elementwise.gt, at, stop)
                if loop.condition:
                    stops = writer.scalar(loop.condition)
                    going = writer.apply(elementwise.and_, going, writer.apply(elementwise.not_, stops))
            else:
                assert loop.condition
                self.steps(loop.regions[0])
                going = writer.scalar(loop.condition)
            if diverges and mask:
                mask.set(going := writer.among_active(going))
                writer.idle_may_stray |= self.divergence.has_ragged_range(loop)
            out.branch(writer.any(going), body, done)
            out.start_block(body)
            self.steps(loop.regions[-1])
            self.host.spend(1)
        out.do(f"br label %{head}")
        out.start_block(done)

    def number(self, size: Size) -> Vec:
        lanes = self.width if self.integers.varies(size) else 1
        return Vec(DType.I64, lanes, (self.integers.value(size, lanes),))


def _is_light(arm: Sequence[Step]) -> bool:
    """And harmless if no lane takes it."""
    items = [item for step in arm for item in items_of(step)]
    writes = any(isinstance(item, Store) and not item.buffer.is_scalar for item in items)
    return all(isinstance(step, Scalars) for step in arm) and not writes and cost_of(items) <= _LIGHT_ARM
