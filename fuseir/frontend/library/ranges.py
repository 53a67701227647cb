"""Bounds on the elements of an integer tensor, from how it was made. They spare indices their checks."""

from __future__ import annotations

import numpy as np

from fuseir.frontend.arrays.sizes import SizeGuards
from fuseir.ir.core import Family, Op, Value
from fuseir.ir.sizes import ONE, ZERO, Size, product, size
from fuseir.ops.reductions import axes_of

Range = tuple[Size | None, Size | None]  # the least and the greatest that an element can be
_UNKNOWN: Range = (None, None)
_DEEPEST = 10
_LARGEST_BOUND = 2**48  # beyond it, sums of bounds could hide a wrap-around


def range_of(guards: SizeGuards, value: Value, depth: int = _DEEPEST) -> Range:
    dtype = value.type.dtype
    if dtype.kind == "b":
        return ZERO, ONE
    if dtype.kind not in "iu":
        return _UNKNOWN
    low, high = _from_op(guards, value.op, depth - 1) if value.op and depth else _UNKNOWN
    if dtype.bytes == 8:
        return (low, high) if dtype.kind == "i" or (low is not None and guards.decide(low)) else _UNKNOWN
    limits = np.iinfo(dtype.numpy)
    if low is not None and high is not None and guards.decide(low - limits.min) and guards.decide(limits.max - high):
        return low, high
    return size(limits.min), size(limits.max)


def _from_op(guards: SizeGuards, op: Op, depth: int) -> Range:
    def operand(position: int) -> Range:
        return range_of(guards, op.operands[position], depth)

    match op.name:
        case "constant" if (table := op.attrs["value"]).size:
            smallest, largest = int(table.min()), int(table.max())
            return (size(smallest), size(largest)) if max(-smallest, largest) < _LARGEST_BOUND else _UNKNOWN
        case "size":
            return op.attrs["value"], op.attrs["value"]
        case "iota":
            return ZERO, op.attrs["length"] - 1
        case "argsort":
            return ZERO, op.operands[0].shape[op.attrs["axis"]] - 1
        case "argmax" | "argmin":
            shape = op.operands[0].shape
            return ZERO, product(shape[axis] for axis in axes_of(op.attrs["axes"], len(shape))) - 1
        case "cast":
            return _whole(operand(0))
        case "add" | "sub" | "mul":
            return _arithmetic(guards, op.name, _whole(operand(0)), _whole(operand(1)))
        case "mod" | "and":
            low, high = _whole(operand(1))
            least = int(op.name == "mod")
            return (
                (ZERO, high - least)
                if high is not None and low is not None and guards.decide(low - least)
                else _UNKNOWN
            )
        case "floordiv":
            (low, high), (divisor, same) = _whole(operand(0)), _whole(operand(1))
            if low is not None and high is not None and divisor is not None and divisor == same:
                return (low // divisor, high // divisor) if guards.decide(divisor - 1) else _UNKNOWN
        case "maximum" | "minimum":
            return _extreme(guards, op.name == "maximum", operand(0), operand(1))
    moves_one_operand = op.family is Family.GATHER or (op.family is Family.VIEW and len(op.operands) == 1)
    return operand(0) if moves_one_operand else _UNKNOWN


def _whole(bounds: Range) -> Range:
    """A value that is bounded on one side only may wrap around."""
    return _UNKNOWN if bounds[0] is None or bounds[1] is None else bounds


def _arithmetic(guards: SizeGuards, name: str, left: Range, right: Range) -> Range:
    (a, b), (c, d) = left, right
    if a is None or b is None or c is None or d is None:
        return _UNKNOWN
    if name == "mul":
        small = all(abs(guards.hint(bound) or 0) < 2**31 for bound in (b, d))
        return (a * c, b * d) if small and guards.decide(a) and guards.decide(c) else _UNKNOWN
    return (a + c, b + d) if name == "add" else (a - d, b - c)


def _extreme(guards: SizeGuards, larger: bool, left: Range, right: Range) -> Range:
    pick = guards.greatest if larger else guards.least

    def join(a: Size | None, b: Size | None, either_will_do: bool) -> Size | None:
        if a is not None and b is not None:
            return pick(b, a)
        return (b if a is None else a) if either_will_do else None

    return join(left[0], right[0], larger), join(left[1], right[1], not larger)
