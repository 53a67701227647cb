"""Emits straight-line statements, in as many lanes as each one needs.

A value that is the same in all lanes stays a scalar until something varying uses it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from fuseir.codegen.cpu.memory import Memory, part_count, widest_shuffled_stride
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.primitives import VectorEmitter
from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.codegen.llvm.writer import FunctionWriter
from fuseir.ir.sizes import ZERO, Size, split, symbol
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import (
    Choose,
    Compute,
    Constant,
    First,
    Jump,
    Load,
    Name,
    OffsetAccess,
    Position,
    Prefetch,
    Register,
    Scatter,
    Skippable,
    Statement,
    Store,
    Tally,
)
from fuseir.ops import elementwise
from fuseir.ops.term import Term

# What a guarded load reads when it is out of bounds. It is as long as the widest span, either way from its middle.
_NOWHERE_BYTES = 1 << 15
_MOST_CONSTANTS = 2048
_FLOATS = (DType.F32, DType.F64)

Neighbours = dict[OffsetAccess, list[OffsetAccess]]


@dataclass
class Lanes:
    """The vector loop that the statements stand in."""

    var: str = ""
    count: int = 1
    neighbours: Neighbours = field(default_factory=dict)
    pointers: dict[tuple[Buffer, Size], str] = field(default_factory=dict)  # in place of the real ones
    mask: Vec | None = None  # of the lanes that may touch memory
    busy: Callable[[], Vec] | None = None  # gives the lanes of a padded trip that count
    counter: Register | None = None  # that holds the number of the trip, counted from 0
    pending: dict[Statement, Vec] = field(default_factory=dict)  # stores that wait for their neighbours


class StatementWriter:
    def __init__(
        self, out: FunctionWriter, address: Callable[[Buffer], str], unchanging: Collection[Buffer] = ()
    ) -> None:
        self.out, self.address, self.unchanging = out, address, unchanging
        self.integers, self.memory, self.vectors = Integers(out), Memory(out), VectorEmitter(out)
        self.values: dict[Register, Vec] = {}
        self.constants: dict[Register, object] = {}
        self.stream_mask: str | None = None
        self.on_found: str | None = None  # the label to leave a search at
        self.lanes = Lanes()
        self.widest_stride = widest_shuffled_stride(out.module.target)
        self.mask_type = DType.I32  # as wide as the values that the present loop chooses between

    def widened(self, register: Register, lanes: int) -> Vec:
        vec = self.values[register]
        if vec.lanes == lanes:
            return vec
        if register in self.constants:
            return self.vectors.constant(self.constants[register], vec.dtype, lanes)
        return self.splat(vec, lanes)

    def from_pool(self, register: Register, lanes: int) -> Vec:
        """LLVM searches a function's constants one by one, so thousands of them take it quadratic time."""
        if register not in self.constants or register.dtype not in (DType.F32, DType.F64):
            return self.widened(register, lanes)
        number = self.values[register]
        loaded = self.out.value(f"load volatile {number.type}, ptr {self.out.module.pooled(number.typed)}")
        return self.splat(Vec(number.dtype, 1, (loaded,)), lanes)

    def splat(self, vec: Vec, lanes: int) -> Vec:
        if vec.dtype is not DType.BOOL or lanes == vec.lanes:
            return self.vectors.splat(vec, lanes)
        # A vector of i1 that crosses blocks is packed and unpacked on each trip; a comparison is not.
        wide = self.out.pure(f"sext {vec.typed} to {register_type(self.mask_type, 1)}")
        spread = self.vectors.splat(Vec(self.mask_type, 1, (wide,)), lanes)
        return Vec(DType.BOOL, lanes, (self.out.pure(f"icmp slt {spread.typed}, zeroinitializer"),))

    def statement(self, statement: Statement) -> None:
        integers = self.integers
        varies = any(self.values[operand].lanes > 1 for operand in statement.operands)
        lanes = self.lanes.count if varies or (integers.varying and any(map(integers.varies, statement.sizes))) else 1
        pools = len(self.constants) > _MOST_CONSTANTS and isinstance(statement, Compute) and statement.op.cost == 1
        operands = [(self.from_pool if pools else self.widened)(operand, lanes) for operand in statement.operands]
        match statement:
            case Compute(op=elementwise.cast, operands=(x,)) if (
                x is self.lanes.counter and statement.result.dtype in _FLOATS
            ):
                self.values[statement.result] = self.counter_as(statement.result.dtype)
            case Jump():
                self.values[statement.result] = self.jump(statement.likely, *operands)
            case Skippable():
                self.values[statement.result] = self.unless_idle_vector(statement, operands[:-1], operands[-1])
            case Compute():
                self.values[statement.result] = self.vectors.apply(statement.op, operands, statement.attrs)
            case Constant():
                self.constants[statement.result] = statement.value
                self.values[statement.result] = self.vectors.constant(statement.value, statement.result.dtype, 1)
            case Load():
                self.values[statement.result] = self.load(statement, lanes)
            case Store(is_masked=True):
                self.store_where(statement, *operands)
            case Tally() | First():
                self.reduce_bits(statement, operands[0])
            case Scatter():
                self.scatter(statement)
            case Store():
                self.store(statement, operands[0])
            # A row's last, short trips need none.
            case Prefetch() if not self.lanes.mask and (lanes > 1 or self.stride(statement.offset) != 1):
                self.memory.prefetch(
                    self.pointer(statement.buffer, statement.offset), lanes * statement.buffer.dtype.bytes
                )
            case Position():
                self.values[statement.result] = Vec(DType.I64, lanes, (integers.value(statement.value, lanes),))
            case Choose():
                if any(map(integers.varies, statement.when)):
                    condition = Vec(DType.BOOL, lanes, (integers.holds(statement.when, lanes),))
                else:
                    condition = Vec(DType.BOOL, 1, (integers.holds(statement.when),))
                    condition = self.splat(condition, lanes)
                self.values[statement.result] = self.vectors.apply(elementwise.where, [condition, *operands], {})
            case Name():
                last = integers.value(statement.extent - 1, lanes)
                at = integers.op("max", integers.op("min", operands[0].parts[0], last, lanes), "zeroinitializer", lanes)
                (integers.varying if lanes > 1 else integers.symbols)[statement.symbol] = at

    def jump(self, likely: bool | None, condition: Vec, yes: Vec, no: Vec) -> Vec:
        before = self.out.block
        with self.out.when(condition.parts[0], likely):
            inside = self.out.block
        if inside == before:  # the condition is a constant
            return yes
        pairs = zip(yes.parts, no.parts, strict=True)
        return yes._replace(
            parts=tuple(self.out.value(f"phi {yes.type} [{a}, %{inside}], [{b}, %{before}]") for a, b in pairs)
        )

    def unless_idle_vector(self, statement: Skippable, operands: Sequence[Vec], mask: Vec) -> Vec:
        def compute() -> tuple[Term]:
            return (self.vectors.term(self.vectors.apply(statement.op, operands, statement.attrs)),)

        chosen, zeros = self.vectors.term(mask), self.vectors.constant(0, statement.result.dtype, mask.lanes)
        result: Vec = chosen.machine.usually(chosen, (self.vectors.term(zeros),), compute)[0].value
        return result

    def counter_as(self, dtype: DType) -> Vec:
        """Only AVX-512 converts a vector of i64 at once. A double holds any count of trips exactly."""
        lanes, first = self.lanes.count, Vec(DType.I64, 1, (self.integers.symbols[self.lanes.var],))
        steps = Vec(DType.F64, lanes, (f"<{', '.join(f'double {lane}.0' for lane in range(lanes))}>",))
        start = self.vectors.splat(self.vectors.term(first).cast(DType.F64).value, lanes)
        counted: Vec = (self.vectors.term(start) + self.vectors.term(steps)).cast(dtype).value
        return counted

    # Reductions of masks

    def active(self, mask: Vec) -> Vec:
        """With its idle lanes false."""
        mask = self.splat(mask, self.lanes.count) if mask.lanes == 1 else mask
        busy = self.lanes.mask or (self.lanes.busy and self.lanes.busy())
        return self.vectors.apply(elementwise.and_, [mask, busy], {}) if busy else mask

    def words(self, mask: Vec) -> list[str]:
        """A bit for each lane, in i64s."""
        if mask.lanes > 64:
            return [word for half in self.memory.halves(mask) for word in self.words(half)]
        return [self.integers.bits(mask.parts[0], mask.lanes)]

    def reduce_bits(self, store: Tally | First, mask: Vec) -> None:
        integers, dtype = self.integers, store.buffer.dtype
        is_all = dtype is DType.BOOL and store.combiner in (elementwise.and_, elementwise.minimum)
        words = self.words(self.active(self.vectors.apply(elementwise.not_, [mask], {}) if is_all else mask))
        if isinstance(store, Tally) and dtype is not DType.BOOL:
            count = reduce(partial(integers.op, "add"), (integers.count_bits("ctpop", word) for word in words))
            self.store(store, self.vectors.term(Vec(DType.I64, 1, (count,))).cast(dtype).value)
            return
        found = integers.op("icmp ne", reduce(partial(integers.op, "or"), words), "0")
        if isinstance(store, Tally):
            flag = self.vectors.term(Vec(dtype, 1, (found,)))
            self.store(store, (~flag if is_all else flag).value)
            return
        with self.out.when(found, likely=False):
            lane = "0"
            for at, word in reversed(list(enumerate(words))):
                own = integers.op("add", integers.count_bits("cttz", word), str(64 * at))
                lane = integers.select(integers.op("icmp ne", word, "0"), own, lane)
            self.store(store, Vec(dtype, 1, (integers.op("add", integers.value(store.position), lane),)))
            if self.on_found:
                self.out.jump_if("true", self.on_found)

    # Memory

    def stride(self, offset: Size) -> Size | None:
        """From one lane to the next; None if they are not evenly spaced."""
        others = self.integers.varying.keys() - {self.lanes.var}
        return offset.coefficient(self.lanes.var) if offset.symbols.isdisjoint(others) else None

    def pointer(self, buffer: Buffer, offset: Size) -> str:
        """Of the first lane. The part that does not move with the loop is added first, so it can be hoisted."""
        if (buffer, offset) in self.lanes.pointers:
            return self.lanes.pointers[buffer, offset]
        is_linear = offset.coefficient(self.lanes.var) is not None
        fixed, moving = split(offset, self.lanes.var) if is_linear else (offset, ZERO)
        pointer = self.memory.advance(self.address(buffer), buffer.dtype, self.integers.value(fixed))
        return self.memory.advance(pointer, buffer.dtype, self.integers.value(moving))

    def pointers(self, buffer: Buffer, offset: Size, lanes: int) -> list[str]:
        if lanes == 1:
            return [self.pointer(buffer, offset)]
        if (stride := self.stride(offset)) is not None:
            first = self.pointer(buffer, offset)
            return [self.memory.advance(first, buffer.dtype, self.integers.value(stride * n)) for n in range(lanes)]
        offsets = Vec(DType.I64, lanes, (self.integers.value(offset, lanes),))
        base = self.address(buffer)
        return [self.memory.advance(base, buffer.dtype, self.memory.lane(offsets, n).parts[0]) for n in range(lanes)]

    def unless_outside(self, pointer: str, inside: str) -> str:
        zeros = self.out.module.define("nowhere", "", f" = internal constant [{_NOWHERE_BYTES} x i8] zeroinitializer")
        middle = f"getelementptr (i8, ptr {zeros}, i64 {_NOWHERE_BYTES // 2})"
        return self.out.pure(f"select i1 {inside}, ptr {pointer}, ptr {middle}")

    def load(self, load: Load, lanes: int) -> Vec:
        buffer, offset, integers = load.buffer, load.offset, self.integers
        constant, ragged = buffer in self.unchanging, any(map(integers.varies, load.when))
        stride = self.stride(offset) if lanes > 1 and not ragged else None
        if stride is not None and self.lanes.mask:
            return self.memory.load_masked(buffer.dtype, self.pointer(buffer, offset), self.lanes.mask)
        if stride is not None and (step := _shuffled_step(stride, buffer.dtype, min(lanes, self.widest_stride))):
            near = [(other.offset - offset).constant or 0 for other in self.lanes.neighbours.get(load, [load])]
            first = min(near) + min(0, step * (lanes - 1))
            pointer = self.pointer(buffer, offset + first)
            pointer = self.unless_outside(pointer, integers.holds(load.when)) if load.when else pointer
            length = max(near) - min(near) + abs(step) * (lanes - 1) + 1
            return self.memory.load_span(
                buffer.dtype, pointer, length, [n * step - first for n in range(lanes)], constant
            )
        pointers = self.pointers(buffer, offset, lanes)
        if load.when:
            inside = Vec(DType.BOOL, lanes if ragged else 1, (integers.holds(load.when, lanes if ragged else 1),))
            pointers = [self.unless_outside(at, self.memory.lane(inside, n).parts[0]) for n, at in enumerate(pointers)]
        return self.memory.load_each(buffer.dtype, pointers, constant)

    def store(self, store: Store, value: Vec) -> None:
        buffer, offset, lanes = store.buffer, store.offset, value.lanes
        if store.combiner:
            there = self.load(Load(Register(buffer.dtype), buffer, offset), lanes)
            value = self.vectors.apply(store.combiner, [there, value], {})
        stride = self.stride(offset) if lanes > 1 else None
        mask = self.stream_mask if store.streams and buffer.role is not Role.ARGUMENT else None
        if stride is not None and self.lanes.mask:
            self.memory.store_masked(value, self.pointer(buffer, offset), self.lanes.mask)
        elif stride == 1:
            self.memory.store_span([value], self.pointer(buffer, offset), stream_mask=mask)
        elif stride == -1:
            self.memory.store_span([value], self.pointer(buffer, offset - (lanes - 1)), reverse=True)
        elif stride is not None and store.streams and len(group := self.lanes.neighbours.get(store, [])) == stride:
            self.lanes.pending[store] = value
            if all(member in self.lanes.pending for member in group):
                values = [self.lanes.pending[member] for member in group]
                self.memory.store_span(values, self.pointer(buffer, group[0].offset), stream_mask=mask)
        else:
            self.memory.store_each(value, self.pointers(buffer, offset, lanes))

    def scatter(self, store: Scatter) -> None:
        values = self.values[store.operands[0]]
        for lane, pointer in enumerate(self.pointers(store.buffer, store.offset, self.lanes.count)):
            value = self.memory.lane(values, lane)
            if store.combiner:
                value = self.vectors.apply(store.combiner, [self.memory.load_each(value.dtype, [pointer]), value], {})
            self.memory.store_each(value, [pointer])

    def store_where(self, store: Store, value: Vec, mask: Vec) -> None:
        buffer, offset, lanes = store.buffer, store.offset, value.lanes
        if self.lanes.mask and lanes > 1:
            mask = self.vectors.apply(elementwise.and_, [mask, self.lanes.mask], {})
        if lanes > 1 and self.stride(offset) == 1:
            self.memory.store_where(value, self.pointer(buffer, offset), mask)
            return
        # A branch for each lane would often be mispredicted, so the idle lanes write to the stack.
        spare = self.out.stack_slot(f"[{buffer.dtype.bytes} x i8]")
        pointers = [
            self.out.pure(f"select {self.memory.lane(mask, lane).typed}, ptr {pointer}, ptr {spare}")
            for lane, pointer in enumerate(self.pointers(buffer, offset, lanes))
        ]
        self.memory.store_each(value, pointers)


def _shuffled_step(stride: Size, dtype: DType, widest: int) -> int | None:
    step = stride.constant
    return step if step and (abs(step) == 1 or abs(step) * part_count(dtype) <= max(4, widest)) else None


def find_neighbours(statements: Sequence[Statement], var: str, gathered: Collection[str], widest: int) -> Neighbours:
    """Accesses that interleave, such as a pixel's channels, in memory order. They share one wide access."""
    rows: dict[tuple[object, ...], dict[int, OffsetAccess]] = defaultdict(dict)
    for access in statements:
        if isinstance(access, Load | Store) and not access.when:
            offset = access.offset
            stride = offset.coefficient(var)
            step = stride.constant if stride is not None else None
            if step and 1 < step <= widest and offset.symbols.isdisjoint(gathered):
                row, column = divmod(offset.terms.get((), 0), step)
                rest = offset - symbol(var) * step - offset.terms.get((), 0)
                rows[type(access), access.buffer, step, rest, row][column] = access
    groups = ([row[column] for column in sorted(row)] for row in rows.values())
    return {member: group for group in groups for member in group}
