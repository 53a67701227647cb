"""Loads and stores for lanes that each run a trip of their own, while some of them may be idle."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence, Set

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.statements import Lanes, StatementWriter
from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.ir.core import OpDef
from fuseir.ir.sizes import Size, split
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.divergence import Divergence
from fuseir.loop_ir.nodes import Compute, Item, Load, Statement, Store
from fuseir.ops import elementwise
from fuseir.ops.term import Term

_LOGIC: dict[OpDef, Callable[..., Term]] = {
    elementwise.and_: operator.and_,
    elementwise.or_: operator.or_,
    elementwise.not_: operator.invert,
    elementwise.where: lambda condition, a, b: (condition & a) | (~condition & b),
}


class Variable:
    """A value that changes from block to block. A vector of bools is kept as wide as the values that it chooses."""

    def __init__(self, writer: LaneWriter, dtype: DType, lanes: int) -> None:
        self.writer, self.dtype, self.lanes = writer, dtype, lanes
        self.is_mask = dtype is DType.BOOL and lanes > 1
        self.type = register_type(writer.mask_type if self.is_mask else dtype, lanes)
        self.slots = [writer.out.stack_slot(self.type) for _ in range(1 + (dtype.kind == "c"))]

    def set(self, value: Vec) -> Variable:
        out, value = self.writer.out, self.writer.splat(value, self.lanes)
        parts = [self.writer.wide(value)] if self.is_mask else value.parts
        for part, slot in zip(parts, self.slots, strict=True):
            out.do(f"store {self.type} {part}, ptr {slot}, align 8")
        return self

    def get(self) -> Vec:
        out = self.writer.out
        parts = [out.value(f"load {self.type}, ptr {slot}, align 8") for slot in self.slots]
        return self.writer.narrow(parts[0]) if self.is_mask else Vec(self.dtype, self.lanes, tuple(parts))


class LaneWriter(StatementWriter):
    """The scalars that a trip stores are variables of its own. Any other is the host's."""

    def __init__(self, host: Host, divergence: Divergence, var: str, width: int, mask_type: DType) -> None:
        super().__init__(host.out, host.address)
        self.divergence, self.var, self.width, self.mask_type = divergence, var, width, mask_type
        self.integers.symbols, self.lanes = host.integers.symbols, Lanes(var, width)
        self.variables: dict[Buffer, Variable] = {}
        self.moving: Set[str] = {var}  # the symbols that the innermost loop around this statement binds
        self.wides: dict[str, str] = {}  # for a vector of bools: the integers whose signs it is
        self.trips: list[str] = []  # each lane's, unless they count up from the first
        self.mask: Variable | None = None  # of the lanes that are not idle, of which there is at least one
        self.idle_may_stray = False  # whether an idle lane's index may be out of bounds

    def declare(self, scalars: Iterable[Buffer]) -> None:
        for buffer in scalars:
            self.variables[buffer] = Variable(self, buffer.dtype, self.width if buffer in self.divergence else 1)

    def start_trip(self, first: str, last: str | None) -> None:
        """With `last`, the lanes past that trip run it too."""
        integers, op, width = self.integers, self.integers.op, self.width
        integers.symbols[self.var] = first
        self.lanes, integers.varying = Lanes("" if last else self.var, width), {self.var: None}
        if last:
            self.trips = [op("min", op("add", first, str(lane)), last) for lane in range(width)]
            integers.varying[self.var] = op("min", integers.ramp(first, width), integers.splat(last, width), width)

    def scalar(self, buffer: Buffer) -> Vec:
        if buffer in self.variables:
            return self.variables[buffer].get()
        return self.memory.load_each(buffer.dtype, [self.address(buffer)])

    def apply(self, op: OpDef, *operands: Vec) -> Vec:
        lanes = max(each.lanes for each in operands)
        operands = tuple(self.splat(each, lanes) for each in operands)
        if lanes > 1 and op in _LOGIC and operands[-1].dtype is DType.BOOL:
            terms = (self.vectors.term(Vec(self.mask_type, lanes, (self.wide(each),))) for each in operands)
            return self.narrow(_LOGIC[op](*terms).value.parts[0])
        return self.vectors.apply(op, operands, {})

    def wide(self, flag: Vec) -> str:
        """Left to itself, LLVM packs bools into narrow lanes to combine them, and unpacks them again."""
        type = register_type(self.mask_type, self.width)
        if flag.parts[0] in self.wides:
            return self.wides[flag.parts[0]]
        return self.out.value(f"freeze {type} {self.out.value(f'sext {flag.typed} to {type}')}")

    def narrow(self, wide: str) -> Vec:
        flag = self.out.value(f"icmp slt {register_type(self.mask_type, self.width)} {wide}, zeroinitializer")
        self.wides[flag] = wide
        return Vec(DType.BOOL, self.width, (flag,))

    def among_active(self, flag: Vec) -> Vec:
        return self.apply(elementwise.and_, self.mask.get(), flag) if self.mask else flag

    def any(self, flag: Vec) -> str:
        return flag.parts[0] if flag.lanes == 1 else self.integers.op("icmp ne", self.words(flag)[0], "0")

    def holds(self, nonnegative: Iterable[Size]) -> Vec:
        conditions = list(nonnegative)
        lanes = self.width if any(map(self.integers.varies, conditions)) else 1
        return Vec(DType.BOOL, lanes, (self.integers.holds(conditions, lanes),))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Load) and statement.buffer.is_scalar:
            self.values[statement.result] = self.scalar(statement.buffer)
        elif isinstance(statement, Store) and statement.buffer.is_scalar:
            self.assign(statement)
        elif isinstance(statement, Store):
            self.store_active(statement)
        elif isinstance(statement, Compute) and statement.op in _LOGIC and statement.result.dtype is DType.BOOL:
            self.values[statement.result] = self.apply(statement.op, *(self.values[x] for x in statement.operands))
        else:
            super().statement(statement)

    def assign(self, store: Store) -> None:
        variable, (value, *_) = self.variables[store.buffer], store.operands
        new = self.widened(value, variable.lanes)
        new = self.apply(store.combiner, variable.get(), new) if store.combiner else new
        if self.mask and store in self.divergence.blended:
            new = self.apply(elementwise.where, self.mask.get(), new, variable.get())
        variable.set(new)

    def store_active(self, store: Store) -> None:
        value, flag = self.widened(store.operands[0], self.width), self.mask.get() if self.mask else None
        if store.is_masked:
            flag = self.among_active(self.values[store.operands[1]])
        plain = Store(store.buffer, store.offset)
        if store.combiner:
            there = self.load(Load(store.operands[0], store.buffer, store.offset), self.width)
            value = self.apply(store.combiner, there, value)
        if flag is None:
            return self.store(plain, value)
        if flag.lanes == 1 or self.stride(store.offset) != 1:
            with self.out.when(self.any(flag)):
                self.store(plain, value) if flag.lanes == 1 else self.store_where(plain, value, flag)
            return None
        has_idle = self.any(self.apply(elementwise.not_, flag))  # masked stores are slow
        with self.out.when(has_idle):
            self.store_where(plain, value, flag)
        with self.out.when(self.out.value(f"xor i1 {has_idle}, true")):
            return self.store(plain, value)

    def load(self, load: Load, lanes: int) -> Vec:
        if lanes == 1 or not (self.mask and self.idle_may_stray):
            return super().load(load, lanes)
        buffer, integers = load.buffer, self.integers
        active = self.apply(elementwise.and_, self.mask.get(), self.holds(load.when)) if load.when else self.mask.get()
        if self.stride(load.offset) == 1 and self.memory.can_mask(buffer.dtype):
            return self.memory.load_masked(buffer.dtype, self.pointer(buffer, load.offset), active)
        offsets = integers.select(active.parts[0], integers.value(load.offset, lanes), "zeroinitializer", lanes)
        start = self.unless_outside(self.address(buffer), self.any(active)) if load.when else self.address(buffer)
        each = (self.memory.lane(Vec(DType.I64, lanes, (offsets,)), lane).parts[0] for lane in range(lanes))
        return self.memory.load_each(buffer.dtype, [self.memory.advance(start, buffer.dtype, at) for at in each])

    def hoist(self, items: Sequence[Item], moving: Set[str]) -> None:
        """Before a flat loop that binds `moving`, finds the parts of its addresses that it does not change."""
        self.moving, unknown = moving, {*moving, *self.integers.varying.keys() - {self.var}}
        for access in (item for item in items if isinstance(item, Load | Store) and not item.buffer.is_scalar):
            fixed, slope = _fixed_part(access.offset, moving), access.offset.coefficient(self.var)
            if slope is None or not unknown.isdisjoint(fixed.symbols | slope.symbols):
                continue
            if slope == 0 or (self.lanes.var and slope.constant is not None):
                self.pointer(access.buffer, fixed)
            elif self.var not in moving:
                self.rows(access.buffer, slope)

    def pointer(self, buffer: Buffer, offset: Size) -> str:
        fixed = _fixed_part(offset, self.moving)
        start = self.memory.advance(self.address(buffer), buffer.dtype, self.integers.value(fixed))
        rest = offset - fixed
        constant = rest.terms.get((), 0)
        start = self.memory.advance(start, buffer.dtype, self.integers.value(rest - constant))
        return self.memory.advance(start, buffer.dtype, constant)

    def pointers(self, buffer: Buffer, offset: Size, lanes: int) -> list[str]:
        """Each lane's row is found apart from the place in it, so that an inner loop need not find it again."""
        slope = offset.coefficient(self.var)
        if lanes == 1 or slope is None or self.integers.varies(rest := split(offset, self.var)[0]):
            return super().pointers(buffer, offset, lanes)
        if self.integers.varies(slope):
            return super().pointers(buffer, offset, lanes)
        return [self.memory.advance(row, buffer.dtype, self.integers.value(rest)) for row in self.rows(buffer, slope)]

    def rows(self, buffer: Buffer, slope: Size) -> list[str]:
        op, step = self.integers.op, self.integers.value(slope)
        trips = self.trips or [op("add", self.integers.symbols[self.var], str(lane)) for lane in range(self.width)]
        return [self.memory.advance(self.address(buffer), buffer.dtype, op("mul", trip, step)) for trip in trips]


def _fixed_part(offset: Size, moving: Set[str]) -> Size:
    """Without its constant, which costs nothing in an address."""
    return Size({term: c for term, c in offset.terms.items() if term and moving.isdisjoint(Size({term: 1}).symbols)})
