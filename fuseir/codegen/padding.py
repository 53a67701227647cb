"""Lets one copy of a costly vector body run a loop's last, short trip too: that trip works on copies on the stack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fuseir.codegen.statements import StatementWriter
from fuseir.codegen.vectors import Vec
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.passes.buffers import Buffer
from fuseir.passes.loops.ir import Load, Statement, Store


class PaddedTrip:
    def __init__(self, writer: StatementWriter, stop: str) -> None:
        self.writer, self.stop = writer, stop
        self.left = writer.integers.op("sub", stop, writer.integers.symbols[writer.lanes.var])
        self.is_short = writer.integers.op("icmp slt", self.left, str(writer.lanes.count))

    def active_lanes(self) -> Vec:
        integers, lanes = self.writer.integers, self.writer.lanes
        inside = integers.op(
            "icmp slt", integers.varying[lanes.var], integers.splat(self.stop, lanes.count), lanes.count
        )
        return Vec(DType.BOOL, lanes.count, (inside,))

    @contextmanager
    def redirect(self, body: Sequence[Statement]) -> Iterator[None]:
        """Every access that moves with the loop must have unit stride."""
        writer, out, lanes = self.writer, self.writer.out, self.writer.lanes
        accesses = [each for each in body if isinstance(each, Load | Store) and lanes.var in each.index[0].symbols]
        real = {(each.buffer, each.index[0]): writer.pointer(each.buffer, each.index[0]) for each in accesses}
        copies = {place: out.stack_slot(f"[{lanes.count * place[0].dtype.bytes} x i8]", 64) for place in real}

        def places(wanted: Sequence[Load | Store]) -> dict[tuple[Buffer, Size], None]:
            return dict.fromkeys((each.buffer, each.index[0]) for each in wanted)

        with out.when(self.is_short, likely=False):
            for place in places([each for each in accesses if isinstance(each, Load) or each.combiner]):
                # Idle lanes repeat the first element, so that none takes a slow path of its own.
                first = writer.memory.load_each(place[0].dtype, [real[place]])
                writer.memory.store_span([writer.vectors.splat(first, lanes.count)], copies[place])
                self._copy(copies[place], real[place], place[0])
        for place in real:
            lanes.pointers[place] = out.pure(f"select i1 {self.is_short}, ptr {copies[place]}, ptr {real[place]}")
        yield
        with out.when(self.is_short, likely=False):
            for place in places([each for each in accesses if isinstance(each, Store)]):
                self._copy(real[place], copies[place], place[0])

    def _copy(self, target: str, source: str, buffer: Buffer) -> None:
        out, size = self.writer.out, self.writer.integers.op("mul", self.left, str(buffer.dtype.bytes))
        out.module.declare("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        out.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 false)")
