"""Divides integers by a loop's invariant with a multiplication and shifts, as Granlund and Montgomery showed.

The multiplier is invariant too, so it is computed before the loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fuseir.ir.core import Family, OpDef
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.nodes import Compute, Constant, Definition, Item, Loop, Nest, Register
from fuseir.ops import OPS, elementwise
from fuseir.ops.term import Operand, Term
from fuseir.passes.loops.straight_line import invariants_of

_UNSIGNED = {1: DType.U8, 2: DType.U16, 4: DType.U32}  # a vector unit has no wider product
_OPS = OPS | {
    name: OpDef(name, Family.ELEMENTWISE, "A primitive of `Machine`.", lambda x, y: x, None)
    for name in ("mul_high", "shr_within")
}


def divide_by_invariants(nest: Nest) -> Nest:
    return nest.map_loops(_in_loop)


def _in_loop(loop: Loop) -> Loop:
    if loop.widths == (1,) or not any(map(_is_division, loop.body)):
        return loop
    constants = (item.result for item in loop.body if isinstance(item, Constant))  # LLVM divides by those well
    code, invariants = _Code(), invariants_of(loop).difference(constants)
    for item in loop.body:
        if isinstance(item, Compute) and _is_division(item) and item.operands[1] in invariants:
            x, y = (Term(code, each, each.dtype) for each in item.operands)
            quotient = _floordiv(x, y)
            result = (quotient if item.op is elementwise.floordiv else x - quotient * y) & -y.ne(0).cast(x.dtype)
            item = replace(item, op=elementwise.copy, operands=(result.value,))
        code.items.append(item)
    return replace(loop, body=code.items)


def _is_division(item: Item) -> bool:
    if not isinstance(item, Compute) or item.op not in (elementwise.floordiv, elementwise.mod):
        return False
    return item.result.dtype.kind in "iu" and item.result.dtype.bytes in _UNSIGNED


def _floordiv(x: Term, y: Term) -> Term:
    """For any divisor but 0."""
    if x.dtype.kind == "u":
        return _unsigned_quotient(x, y)
    # A negative quotient is the complement of `(abs(x) - 1) // abs(y)`.
    unsigned, flip = _UNSIGNED[x.dtype.bytes], -(y < 0).cast(x.dtype)
    sign = -(x < -flip).cast(x.dtype) ^ flip
    magnitude = (x + flip) ^ flip ^ sign
    return _unsigned_quotient(magnitude.cast(unsigned), abs(y).cast(unsigned)).cast(x.dtype) ^ sign


def _unsigned_quotient(x: Term, y: Term) -> Term:
    divisor = y.cast(DType.U64).op("maximum", 1)
    if x.dtype is DType.U8:  # vectors of bytes have no products and no shifts
        multiplier = divisor.like(0xFFFF).op("floordiv", divisor)
        return (x.cast(DType.U16) + 1).op("mul_high", multiplier.cast(DType.U16)).cast(x.dtype)
    exponent = (divisor - 1).cast(DType.F64).bitcast(DType.I64) >> 52
    bits = (exponent - 1022).op("maximum", 0).cast(DType.U64)  # of `divisor - 1`
    multiplier = (((divisor.like(1) << bits) - divisor) << 8 * x.dtype.bytes).op("floordiv", divisor) + 1
    high, first = x.op("mul_high", multiplier.cast(x.dtype)), bits.op("minimum", 1)
    return (high + (x - high).op("shr_within", first.cast(x.dtype))).op("shr_within", (bits - first).cast(x.dtype))


class _Code:
    """The emitter of terms that are registers."""

    def __init__(self) -> None:
        self.items: list[Item] = []

    def call(self, name: str, operands: Sequence[Operand], **attrs: Any) -> Term:
        op = _OPS[name]
        dtype = next(x.dtype for x in operands[op is elementwise.where :] if isinstance(x, Term))
        terms = [x if isinstance(x, Term) else self.number(x, dtype) for x in operands]
        result = op.infer(*(TensorType(x.dtype) for x in terms), **attrs)
        assert isinstance(result, TensorType)
        return self._add(Compute(Register(result.dtype), op, attrs, operands=tuple(x.value for x in terms)))

    def number(self, value: complex, dtype: DType) -> Term:
        return self._add(Constant(Register(dtype), value))

    def _add(self, statement: Definition) -> Term:
        self.items.append(statement)
        return Term(self, statement.result, statement.result.dtype)
