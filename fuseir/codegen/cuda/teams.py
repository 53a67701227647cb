"""What the members of a team do together: wait for each other, and join their values in a fixed order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.codegen.cuda.function import Variable
from fuseir.codegen.cuda.statements import ThreadWriter
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.core import OpDef
from fuseir.ir.cuda_frame import WARP, Need
from fuseir.ir.types import DType
from fuseir.loop_ir.grids import JOIN_BYTES, Join
from fuseir.ops import elementwise
from fuseir.ops.reductions import identity_of


@dataclass
class Team:
    """Each field but the first two is an LLVM operand."""

    writer: ThreadWriter
    waits: bool
    # The members in a block are the threads whose numbers differ only in the bits from `low` up to `high`.
    low: str
    high: str
    members: str
    member: str  # this thread's number among them
    span: str  # the team's blocks
    part: str  # this block's number among them
    counter: str
    partials: str  # where the team's first block leaves its next value
    block_bytes: str  # from one block's value to the next block's
    join_bytes: str  # and to the same block's next value

    def share_of(self, trips: str) -> tuple[str, str]:
        """Where this member starts in a loop, and where its block stops. A block's trips are adjacent."""
        if self.span == "1":
            return self.member, trips
        out, op = self.writer.out, self.writer.out.op
        size = op("mul", self.span, self.members)
        each = op("mul", op("udiv", op("add", trips, op("sub", size, "1")), size), self.members)
        start = op("mul", self.part, each)
        return op("add", start, self.member), out.if_needed(
            Need.SPANNING, op("min", op("add", start, each), trips), trips
        )

    def _arrive(self) -> str:
        out = self.writer.out
        return out.arrive(self.counter, self.span, out.op("icmp eq", self.part, "0"), self.waits)

    def barrier(self) -> None:
        out = self.writer.out
        out.barrier()
        if self.span != "1":
            with out.when(out.op("icmp sgt", self.span, "1")):
                self._arrive()

    def join(self, joins: Sequence[Join]) -> str:
        """Gives whether this block came last. Unless the team waits, only that one has the results."""
        writer, out = self.writer, self.writer.out
        totals = [Variable(out, writer.values[each.operands[0]]) for each in joins]
        is_last = Variable(out, Vec(DType.BOOL, 1, ("true",)))
        for each, total in zip(joins, totals, strict=True):
            self._join_in_block(each.combiner, total)
        if self.span != "1":
            places = []
            for _ in joins:
                places.append(self.partials)
                self.partials = out.byte(self.partials, self.join_bytes)
            with out.when(out.op("icmp sgt", self.span, "1")):
                with out.when(out.op("icmp eq", self.member, "0")):
                    for total, place in zip(totals, places, strict=True):
                        writer.memory.store_each(total.get(), [self._of_block(place, self.part)])
                arrived = self._arrive()
                is_last.set(Vec(DType.BOOL, 1, (arrived,)))
                with out.when("true" if self.waits else arrived):
                    self._join_blocks(joins, totals, places)
        writer.values |= {each.result: total.get() for each, total in zip(joins, totals, strict=True)}
        return is_last.get().parts[0]

    def _of_block(self, place: str, part: str) -> str:
        return self.writer.out.byte(place, self.writer.out.op("mul", part, self.block_bytes))

    def _join_blocks(self, joins: Sequence[Join], totals: Sequence[Variable], places: Sequence[str]) -> None:
        writer = self.writer
        for each, total in zip(joins, totals, strict=True):
            total.set(writer.vectors.constant(identity_of(each.combiner.name, each.result.dtype), each.result.dtype, 1))
        with writer.out.loop(self.member, self.span, self.members) as part:
            for each, total, place in zip(joins, totals, places, strict=True):
                found = writer.memory.load_each(each.result.dtype, [self._of_block(place, part)])
                total.set(writer.vectors.apply(each.combiner, [total.get(), found], {}))
        for each, total in zip(joins, totals, strict=True):
            self._join_in_block(each.combiner, total)

    def _join_in_block(self, combiner: OpDef, total: Variable) -> None:
        """Through shuffles inside a warp, and then through shared memory. Every member ends with the same bits."""
        writer, out, op = self.writer, self.writer.out, self.writer.out.op
        for distance in (1 << bit for bit in range(WARP.bit_length() - 1)):
            is_inside = op("icmp slt", self.low, str(distance + 1)), op("icmp slt", str(distance), self.high)
            if "false" not in is_inside:
                with out.when(out.both(*is_inside)):
                    self._exchange(combiner, total, str(distance))
        step = op("max", self.low, str(WARP))
        if (has_warps := op("icmp slt", step, self.high)) == "false":
            return

        def shown_by(thread: str) -> list[str]:
            return [out.byte(out.shared, op("mul", thread, str(JOIN_BYTES)))]

        with out.when(has_warps):
            writer.memory.store_each(total.get(), shown_by(out.thread))
            out.barrier()
            first = op("and", out.thread, op("xor", op("sub", self.high, step), "-1"))
            total.set(writer.memory.load_each(total.like.dtype, shown_by(first)))
            with out.loop(step, self.high, step) as further:
                found = writer.memory.load_each(total.like.dtype, shown_by(op("add", first, further)))
                total.set(writer.vectors.apply(combiner, [total.get(), found], {}))
            out.barrier()

    def _exchange(self, combiner: OpDef, total: Variable, distance: str) -> None:
        writer, out, own = self.writer, self.writer.out, total.get()
        pair = [own, own._replace(parts=tuple(self._shuffled(own.type, part, distance) for part in own.parts))]
        if own.dtype.kind in "fc" and combiner is not elementwise.add:
            # The order of the operands can show, as in the larger of two zeros.
            is_lower = out.op("icmp eq", out.op("and", out.thread, distance), "0")
            pair = [writer.choose(is_lower, *pair), writer.choose(is_lower, *reversed(pair))]
        total.set(writer.vectors.apply(combiner, pair, {}))

    def _shuffled(self, type: str, value: str, distance: str) -> str:
        out = self.writer.out
        bits = {"float": 32, "double": 64}.get(type) or int(type[1:])
        words = max(1, bits // 32)
        packed = f"<{words} x i32>"
        own = out.value(f"bitcast {type} {value} to i{bits}")
        own = out.value(f"zext i{bits} {own} to i32") if bits < 32 else own
        whole = out.value(f"bitcast i{32 * words} {own} to {packed}")
        for at in range(words):
            word = out.value(f"extractelement {packed} {whole}, i32 {at}")
            other = out.value(f"call i32 @gpu.shuffle(i32 {word}, i32 {distance})")
            whole = out.value(f"insertelement {packed} {whole}, i32 {other}, i32 {at}")
        found = out.value(f"bitcast {packed} {whole} to i{32 * words}")
        found = out.value(f"trunc i32 {found} to i{bits}") if bits < 32 else found
        return out.value(f"bitcast i{bits} {found} to {type}")
