"""Emits one thread's statements. Its lanes are moved in one wide access where they are adjacent and aligned."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from fuseir.codegen.cpu.memory import Memory, element_type, part_count
from fuseir.codegen.cpu.statements import Lanes, StatementWriter
from fuseir.codegen.cuda.function import DeviceFunction, Variable
from fuseir.codegen.cuda.variants import may_be_wide
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.cuda_frame import Need
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.grids import Fold
from fuseir.loop_ir.nodes import Item, Load, OffsetAccess, Register, Statement, Store
from fuseir.ops import elementwise
from fuseir.ops.reductions import identity_of

_ATOMIC = {elementwise.add: "add", elementwise.sub: "sub", elementwise.maximum: "max", elementwise.minimum: "min"}


@dataclass(frozen=True)
class Piece:
    """The elements of an innermost loop that a thread takes at once."""

    distances: Sequence[str]  # of each lane from the first. A lane past the end repeats the first
    present: Sequence[str]  # whether each is before the end
    is_whole: str  # whether all are, and adjacent


class DeviceMemory(Memory):
    def _read(self, type: str, pointer: str, dtype: DType, constant: bool) -> str:
        return self.read(type, pointer, dtype.real.bytes, constant)

    def read(self, type: str, pointer: str, alignment: int, constant: bool) -> str:
        """What never changes may come through the read-only cache, and move above stores."""
        load = f"load {'volatile ' * self.volatile}{type}, ptr {pointer}, align {alignment}"
        return self.out.pure(f"{load}, !invariant.load !{{}}") if constant else self.out.value(load)

    def load_wide(self, dtype: DType, pointer: str, lanes: int, constant: bool) -> Vec:
        width = part_count(dtype)
        type = f"<{lanes * width} x {element_type(dtype)}>"
        whole = self.read(type, pointer, min(16, lanes * dtype.bytes), constant)
        parts = [self.shuffle(type, whole, "poison", range(at, lanes * width, width)) for at in range(width)]
        return self._from_memory(dtype, lanes, parts)

    def store_wide(self, vec: Vec, pointer: str) -> None:
        element, parts = element_type(vec.dtype), self._to_memory(vec)
        order = [part * vec.lanes + lane for lane in range(vec.lanes) for part in range(len(parts))]
        whole = self.shuffle(f"<{vec.lanes} x {element}>", parts[0], parts[-1], order)
        self.out.do(f"store <{len(order)} x {element}> {whole}, ptr {pointer}, align {vec.lanes * vec.dtype.bytes}")


class ThreadWriter(StatementWriter):
    out: DeviceFunction
    memory: DeviceMemory

    def __init__(
        self,
        out: DeviceFunction,
        address: Callable[[Buffer], str],
        unchanging: Collection[Buffer],
        private: Collection[Buffer],
        foreseen: Collection[OffsetAccess],
    ) -> None:
        """The host tells whether the `foreseen` accesses are aligned."""
        super().__init__(out, address, unchanging)
        self.memory, self.private, self.foreseen = DeviceMemory(out), private, foreseen
        self.piece = Piece((), (), "false")
        self.is_acting = "true"  # false where another thread runs the same statements, and does their stores

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Fold):
            self.values[statement.result] = self.fold(statement)
        else:
            super().statement(statement)

    @contextmanager
    def in_lanes(self, var: str, piece: Piece) -> Iterator[None]:
        """The symbol is already bound to the first lane's value."""
        lanes, indices = len(piece.distances), "poison"
        for lane, distance in enumerate(piece.distances):
            index = self.out.op("add", self.integers.symbols[var], distance)
            indices = self.out.pure(f"insertelement <{lanes} x i64> {indices}, i64 {index}, i64 {lane}")
        self.lanes, self.integers.varying, self.piece = Lanes(var, lanes), {var: indices}, piece
        yield
        self.lanes, self.integers.varying = Lanes(), {}

    def fold(self, fold: Fold) -> Vec:
        count, dtype = self.lanes.count, fold.result.dtype
        identity = self.vectors.constant(identity_of(fold.combiner.name, dtype), dtype, 1)
        terms = []
        for lane, counts in enumerate(self.piece.present if count > 1 else [self.is_acting]):
            term = self.memory.lane(self.values[fold.operands[0]], lane)
            terms.append(term if counts == "true" else self.choose(counts, term, identity))
        while len(terms) > 1:
            terms = [self.vectors.apply(fold.combiner, pair, {}) for pair in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    def choose(self, condition: str, a: Vec, b: Vec) -> Vec:
        return self.vectors.apply(elementwise.where, [Vec(DType.BOOL, 1, (condition,)), a, b], {})

    # Memory

    def pointers(self, buffer: Buffer, offset: Size, lanes: int) -> list[str]:
        if lanes == 1 or (stride := self.stride(offset)) is None:
            return super().pointers(buffer, offset, lanes)
        first, step = self.pointer(buffer, offset), self.integers.value(stride)
        return [self.memory.advance(first, buffer.dtype, self.out.op("mul", step, d)) for d in self.piece.distances]

    def unless_outside(self, pointer: str, inside: str) -> str:
        zeros = self.out.module.define("nowhere", "", " = internal constant [16 x i8] zeroinitializer, align 16")
        return self.out.pure(f"select i1 {inside}, ptr {pointer}, ptr {zeros}")

    def holds(self, when: Sequence[Size], lanes: int) -> list[str]:
        count = lanes if any(map(self.integers.varies, when)) else 1
        verdicts = Vec(DType.BOOL, count, (self.integers.holds(when, count),))
        return [self.memory.lane(verdicts, lane).parts[0] for lane in range(lanes)]

    def is_wide(self, access: OffsetAccess) -> bool:
        return may_be_wide(access, self.lanes.var, self.lanes.count) and self.stride(access.offset) is not None

    def is_aligned(self, access: OffsetAccess) -> str:
        """And its lanes are adjacent, and all there."""
        out = self.out
        address = out.pure(f"ptrtoint ptr {self.pointer(access.buffer, access.offset)} to i64")
        verdict = out.op("icmp eq", out.op("and", address, str(self.lanes.count * access.buffer.dtype.bytes - 1)), "0")
        verdict = out.if_needed(Need.MISALIGNED, verdict, "true", "i1") if access in self.foreseen else verdict
        return out.both(self.piece.is_whole, verdict)

    def either(self, condition: str, usual: Callable[[], None], otherwise: Callable[[], None]) -> None:
        out = self.out
        labels, joined = (out.fresh("wide"), out.fresh("narrow")), out.fresh("moved")
        out.branch(condition, *labels, likely=True)
        for label, emit in zip(labels, (usual, otherwise), strict=True):
            out.start_block(label)
            with out.scope():
                emit()
            out.do(f"br label %{joined}")
        out.start_block(joined)

    def is_plain_and_wide(self, item: Item) -> bool:
        return isinstance(item, Load) and self.is_wide(item) and not any(map(self.integers.varies, item.when))

    def load(self, load: Load, lanes: int) -> Vec:
        return self.load_together([load])[0] if lanes > 1 and self.is_wide(load) else self.load_lanes(load, lanes)

    def load_lanes(self, load: Load, lanes: int) -> Vec:
        pointers = self.pointers(load.buffer, load.offset, lanes)
        if load.when:
            pointers = list(map(self.unless_outside, pointers, self.holds(load.when, lanes)))
        return self.memory.load_each(load.buffer.dtype, pointers, load.buffer in self.unchanging)

    def load_together(self, loads: Sequence[Load]) -> list[Vec]:
        """Under one branch. With one for each, the assembler would make a thread wait between them."""
        out, lanes = self.out, self.lanes.count
        loaded = [Variable(out, self.vectors.constant(0, load.buffer.dtype, lanes)) for load in loads]
        conditions = [self.is_aligned(load) for load in loads]
        conditions += [
            each for load in loads if not self.is_plain_and_wide(load) for each in self.holds(load.when, lanes)
        ]

        def wide() -> None:
            for load, variable in zip(loads, loaded, strict=True):
                pointer = self.pointer(load.buffer, load.offset)
                if load.when and self.is_plain_and_wide(load):
                    pointer = self.unless_outside(pointer, self.integers.holds(load.when))
                variable.set(self.memory.load_wide(load.buffer.dtype, pointer, lanes, load.buffer in self.unchanging))

        def narrow() -> None:
            for load, variable in zip(loads, loaded, strict=True):
                variable.set(self.load_lanes(load, lanes))

        self.either(reduce(out.both, conditions), wide, narrow)
        return [variable.get() for variable in loaded]

    def store(self, store: Store, value: Vec) -> None:
        self.store_lanes(store, value, self.holds(store.when, value.lanes))

    def store_where(self, store: Store, value: Vec, mask: Vec) -> None:
        self.store_lanes(store, value, [self.memory.lane(mask, lane).parts[0] for lane in range(value.lanes)])

    def store_lanes(self, store: Store, value: Vec, chosen: Sequence[str]) -> None:
        out, buffer, offset, lanes = self.out, store.buffer, store.offset, value.lanes
        if store.combiner and not store.atomic:
            there = self.load(Load(Register(buffer.dtype), buffer, offset), lanes)
            value = self.vectors.apply(store.combiner, [there, value], {})

        def lane_by_lane() -> None:
            present = self.piece.present if lanes > 1 else ["true" if buffer in self.private else self.is_acting]
            for lane, pointer in enumerate(self.pointers(buffer, offset, lanes)):
                with out.when(out.both(present[lane], chosen[lane])):
                    self.store_one(store, self.memory.lane(value, lane), pointer)

        if lanes > 1 and self.is_wide(store):
            is_wide = reduce(out.both, dict.fromkeys(chosen), self.is_aligned(store))
            self.either(is_wide, lambda: self.memory.store_wide(value, self.pointer(buffer, offset)), lane_by_lane)
        else:
            lane_by_lane()

    def store_one(self, store: Store, value: Vec, pointer: str) -> None:
        if not (store.atomic and store.combiner):
            self.memory.store_each(value, [pointer])
            return
        name = _ATOMIC[store.combiner]
        name = f"u{name}" if value.dtype.kind == "u" and name in ("max", "min") else name
        self.out.value(f'atomicrmw {name} ptr {pointer}, {value.typed} syncscope("device") monotonic')
