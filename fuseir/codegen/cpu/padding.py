"""A vector loop's last, short trip, run with idle lanes. Every access that moves with the loop has unit stride."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fuseir.codegen.cpu.statements import Lanes, StatementWriter
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Load, Statement, Store


def first_lanes(writer: StatementWriter, count: str) -> Vec:
    """A mask, for a count from 1 to the number of lanes."""
    op, out, lanes = writer.integers.op, writer.out, writer.lanes.count
    if not out.module.target.has_masks or lanes > 64:
        positions = f"<{', '.join(f'i16 {lane}' for lane in range(lanes))}>"
        bound = writer.vectors.splat(Vec(DType.I16, 1, (out.pure(f"trunc i64 {count} to i16"),)), lanes)
        return Vec(DType.BOOL, lanes, (out.pure(f"icmp sgt {bound.typed}, {positions}"),))
    bits = op("lshr", "-1", op("sub", "64", count))
    if lanes < 64:
        bits = out.pure(f"trunc i64 {bits} to i{lanes}")
    return Vec(DType.BOOL, lanes, (out.pure(f"bitcast i{lanes} {bits} to <{lanes} x i1>"),))


class PaddedTrip:
    """Lets one copy of a costly body run the short trip too: that trip works on copies on the stack.

    The loop is entered twice, for the whole trips and for the short one, so its trips choose no address.
    """

    def __init__(self, writer: StatementWriter, var: str, width: int) -> None:
        self.writer, self.var, self.width = writer, var, width
        self.left, self.is_short = "", ""  # of this entry
        self._bases: dict[tuple[Buffer, Size], str] = {}

    def active_lanes(self) -> Vec:
        """Of a short trip."""
        return first_lanes(self.writer, self.left)

    def busy_lanes(self) -> Vec:
        """Of any trip."""
        return first_lanes(self.writer, self.writer.integers.op("min", self.left, str(self.width)))

    @contextmanager
    def entries(self, body: Sequence[Statement], start: str, stop: str) -> Iterator[tuple[str, str]]:
        """Yields the start and the stop of each, which are whole vectors apart."""
        writer, out, op, advance = self.writer, self.writer.out, self.writer.integers.op, self.writer.memory.advance
        accesses = [each for each in body if isinstance(each, Load | Store) and self.var in each.offset.symbols]
        writer.lanes, writer.integers.symbols[self.var] = Lanes(self.var, self.width), "0"
        real = {(each.buffer, each.offset): writer.pointer(each.buffer, each.offset) for each in accesses}
        copies = {place: out.stack_slot(f"[{self.width * place[0].dtype.bytes} x i8]", 64) for place in real}

        def places(wanted: Sequence[Load | Store]) -> dict[tuple[Buffer, Size], None]:
            return dict.fromkeys((each.buffer, each.offset) for each in wanted)

        position, head, done = out.stack_slot("i64"), out.fresh("entry"), out.fresh("done")
        out.do(f"store i64 {start}, ptr {position}")
        out.do(f"br label %{head}")
        out.start_block(head)
        with out.scope():
            first = out.value(f"load i64, ptr {position}")
            self.left = op("sub", stop, first)
            self.is_short = op("icmp slt", self.left, str(self.width))
            last = op("add", first, op("max", op("and", self.left, str(-self.width)), str(self.width)))
            with out.when(self.is_short, likely=False):
                for place in places([each for each in accesses if isinstance(each, Load) or each.combiner]):
                    self._copy_in(copies[place], advance(real[place], place[0].dtype, first), place[0].dtype)
            for place, pointer in real.items():
                moved_back = advance(copies[place], place[0].dtype, op("sub", "0", first))
                self._bases[place] = out.pure(f"select i1 {self.is_short}, ptr {moved_back}, ptr {pointer}")
            yield first, last
            if stored := places([each for each in accesses if isinstance(each, Store)]):
                with out.when(self.is_short, likely=False):
                    for place in stored:
                        self._copy_out(advance(real[place], place[0].dtype, first), copies[place], place[0].dtype)
            out.do(f"store i64 {last}, ptr {position}")
            out.branch(op("icmp slt", last, stop), head, done)
        out.start_block(done)

    def redirect(self, counter: str) -> None:
        """Call it at the start of a trip."""
        lanes, advance = self.writer.lanes, self.writer.memory.advance
        lanes.pointers = {place: advance(base, place[0].dtype, counter) for place, base in self._bases.items()}
        lanes.busy = self.busy_lanes

    def _copy_in(self, copy: str, real: str, dtype: DType) -> None:
        memory = self.writer.memory
        if memory.can_mask(dtype):
            memory.store_span([memory.load_masked(dtype, real, self.active_lanes())], copy)
        else:
            # Whatever the stack held could send an idle lane down a slow path.
            memory.store_span([self.writer.vectors.constant(0, dtype, self.writer.lanes.count)], copy)
            self._copy_bytes(copy, real, dtype)

    def _copy_out(self, real: str, copy: str, dtype: DType) -> None:
        memory, count = self.writer.memory, self.writer.lanes.count
        if memory.can_mask(dtype):
            whole = memory.load_span(dtype, copy, count, range(count), constant=False)
            memory.store_masked(whole, real, self.active_lanes())
        else:
            self._copy_bytes(real, copy, dtype)

    def _copy_bytes(self, target: str, source: str, dtype: DType) -> None:
        self.writer.out.copy_memory(target, source, self.writer.integers.op("mul", self.left, str(dtype.bytes)))
