"""Makes a size that a module divides by zero an error.

`Size` leaves such a quotient unspecified, because the compiler's own index arithmetic meets it on empty tensors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fuseir.errors import DivisionError
from fuseir.ir.core import Function, Op, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Compound, Size, maximum
from fuseir.ir.types import TensorType
from fuseir.ops.graph import Graph


def guard_divisors(function: Function) -> Function:
    """Put a `check` before each op whose sizes have a divisor that may be zero."""
    written = [*(param.type for param in function.params), *(tuple(op.attrs.values()) for op in function.body.walk())]
    return _Guard(Graph(simplify=False)).function(function) if any(True for _ in _divisors(written)) else function


def check_divisors(type: TensorType, dims: Mapping[str, int]) -> None:
    """For a parameter's type, before an argument is compared with it."""
    for divisor in _divisors([type]):
        if not divisor.evaluate(dims):
            raise DivisionError(f"has a size that is divided by {divisor}, which is zero")


def _divisors(values: Iterable[Any]) -> Iterator[Size]:
    """The symbolic divisors in attributes and types, innermost first."""
    for value in values:
        if isinstance(value, TensorType | tuple):
            yield from _divisors(value.shape if isinstance(value, TensorType) else value)
        elif isinstance(value, Size):
            for atom in (atom for monomial in value.terms for atom in monomial if isinstance(atom, Compound)):
                yield from _divisors([atom.left, atom.right])
                if atom.kind == "div" and atom.right.constant is None:
                    yield atom.right


class _Guard(Rewriter[Graph]):
    def inline(self, region: Region, args: Sequence[Value]) -> list[Value]:
        self._require_nonzero(_divisors(arg.type for arg in args))
        return super().inline(region, args)

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        self._require_nonzero(_divisors(attrs.values()))
        return super().rewrite(op, operands, attrs)

    def _require_nonzero(self, divisors: Iterable[Size]) -> None:
        for divisor in dict.fromkeys(divisors):
            message = f"a size is divided by {divisor}, which is zero"
            self.builder.require([maximum(divisor, -divisor) - 1], "ZeroDivisionError", message)
