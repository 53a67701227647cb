"""Python operators over ops, for writing derivatives and expansions.

A term belongs to an emitter. `Graph` emits tensor ops and the code generator emits vector
instructions, so one formula serves both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fuseir.ir.types import DType


class Emitter(Protocol):
    def call(self, name: str, operands: Sequence[Operand], **attrs: Any) -> Term:
        """Apply an elementwise op. A Python number takes the type of the terms beside it."""

    def number(self, value: complex, dtype: DType) -> Term: ...


def _binary(name: str, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    return lambda self, other: self.emitter.call(name, (other, self) if reflected else (self, other))


class Term:
    __slots__ = ("dtype", "emitter", "value")

    def __init__(self, emitter: Emitter, value: Any, dtype: DType) -> None:
        self.emitter, self.value, self.dtype = emitter, value, dtype

    def op(self, name: str, *others: Operand, **attrs: Any) -> Term:
        return self.emitter.call(name, (self, *others), **attrs)

    def cast(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.op("cast", dtype=dtype)

    def like(self, value: complex) -> Term:
        """A constant of this term's type."""
        return self.emitter.number(value, self.dtype)

    def where(self, chosen: Operand, otherwise: Operand) -> Term:
        return self.op("where", chosen, otherwise)

    def __neg__(self) -> Term:
        return self.op("neg")

    def __abs__(self) -> Term:
        return self.op("abs")

    def __invert__(self) -> Term:
        return self.op("not")

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value; use .where")

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    eq, ne = _binary("eq"), _binary("ne")


Operand = Term | complex
