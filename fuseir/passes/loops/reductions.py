"""How a reduction keeps its running value.

A long float sum has two levels. A short run of terms is added in its own type, which is the fast,
vectorised part; each run's sum then goes into a total that loses nothing to rounding: a wider type,
or a pair of numbers where there is none. The error is that of one run, as in pairwise summation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuseir.ir.core import OpDef
from fuseir.ir.sizes import Shape, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Compute, Constant, Item, Load, Loop, Register, Store
from fuseir.ops import elementwise
from fuseir.ops.reductions import identity_of
from fuseir.passes.fusion.tree import Branch

WIDER = {DType.F32: DType.F64, DType.C64: DType.C128}
# A float sum of no more terms than this needs no second level.
SHORT_SUM = 16


class Code:
    """Straight-line statements, with accesses already flattened."""

    def __init__(self) -> None:
        self.items: list[Item] = []

    def compute(self, op: OpDef, *operands: Register, result: DType | None = None, **attrs: Any) -> Register:
        register = Register(result or operands[-1].dtype)
        self.items.append(Compute(register, op, attrs, operands=operands))
        return register

    def cast(self, value: Register, dtype: DType) -> Register:
        return value if value.dtype is dtype else self.compute(elementwise.cast, value, result=dtype, dtype=dtype)

    def constant(self, value: Any, dtype: DType) -> Register:
        self.items.append(Constant(register := Register(dtype), value))
        return register

    def load(self, buffer: Buffer, index: Shape) -> Register:
        self.items.append(Load(register := Register(buffer.dtype), buffer, buffer.offset(index)))
        return register

    def store(self, buffer: Buffer, index: Shape, value: Register, combiner: OpDef | None = None) -> None:
        value = self.cast(value, buffer.dtype)
        self.items.append(Store(buffer, buffer.offset(index), combiner, operands=(value,)))


class Accumulator:
    """One running value for each trip of `loops`, the kept axes that lie inside the reduction."""

    def __init__(self, combiner: OpDef, dtype: DType, loops: Sequence[Branch], precise: bool = False) -> None:
        self.combiner, self.loops = combiner, loops
        self.index = tuple(symbol(loop.var) for loop in loops)
        type = TensorType(WIDER.get(dtype, dtype) if precise else dtype, tuple(loop.capacity for loop in loops))
        self.value = Buffer(type, Role.SCRATCH, "total" if precise else "running")
        self.error = Buffer(type, Role.SCRATCH, "error") if precise and dtype not in WIDER else None
        self.buffers = [self.value, *([self.error] if self.error else [])]

    def for_each(self, write: Callable[[Code], None]) -> list[Item]:
        write(code := Code())
        items = code.items
        for loop in reversed(self.loops):
            items = [Loop(loop.var, loop.extent, items)]
        return items

    def reset(self) -> list[Item]:
        def write(code: Code) -> None:
            start = code.constant(identity_of(self.combiner.name, self.value.dtype), self.value.dtype)
            for buffer in self.buffers:
                code.store(buffer, self.index, start)

        return self.for_each(write)

    def add(self, code: Code, term: Register) -> None:
        if not self.error:
            code.store(self.value, self.index, term, self.combiner)
            return
        # Knuth's two-sum gives the rounding error of the addition exactly.
        before = code.load(self.value, self.index)
        after = code.compute(elementwise.add, before, term)
        taken = code.compute(elementwise.sub, after, before)
        lost_before = code.compute(elementwise.sub, before, code.compute(elementwise.sub, after, taken))
        lost_term = code.compute(elementwise.sub, term, taken)
        error = code.load(self.error, self.index)
        lost = code.compute(elementwise.add, lost_before, lost_term)
        code.store(self.error, self.index, code.compute(elementwise.add, error, lost))
        code.store(self.value, self.index, after)

    def read(self, code: Code) -> Register:
        value = code.load(self.value, self.index)
        if not self.error:
            return value
        # Once the sum is infinite, its error is NaN.
        corrected = code.compute(elementwise.add, value, code.load(self.error, self.index))
        is_nan = code.compute(elementwise.isnan, corrected, result=DType.BOOL)
        return code.compute(elementwise.where, is_nan, value, corrected)
