"""Python operators over ops, for writing derivatives and expansions.

A term belongs to an emitter. `Graph` emits tensor ops and the code generator emits vector
instructions, so one formula serves both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from fuseir.ir.types import DType


class Emitter(Protocol):
    def call(self, name: str, operands: Sequence[Operand], **attrs: Any) -> Term:
        """Apply an elementwise op. A Python number takes the type of the terms beside it."""

    def number(self, value: complex, dtype: DType) -> Term: ...


class Machine(Emitter, Protocol):
    """What expansions run on. Beside the op table, it has these primitives, for `call`:

    - `quotient(x, y)`: integer division towards zero. `y` must not be 0, nor -1 under the least `x`.
    - `to_integer(x, dtype=)`: a float, truncated. Where it does not fit, the result must go unused.
    - `mul_high(x, y)`: the upper half of the product of two unsigned integers.
    - `shr_within(x, n)`: an unsigned `x >> n`, for an `n` below the width.
    - `lookup(index, table=)`: an entry of a table of u64. Only within `lane_by_lane`.

    and these, for `attempt`:

    - `fma(x, y, z)`: `x * y + z`, rounded once.
    - `scale_by_power_of_two(x, n)`: `x * 2**n`, rounded once, for a whole number `n` of `x`'s type.

    Whatever the control flow, no lane's result depends on another lane.
    """

    has_fma: bool
    lanes: int  # a formula may look at this only to pick among ways to the same bits

    def attempt(self, name: str, operands: Sequence[Operand]) -> Term | None:
        """Apply a primitive, if the CPU has it."""

    def known(self, term: Term) -> int | float | None:
        """The value of a real constant."""

    def rarely(self, condition: Term, usual: Terms, formula: Callable[[], Terms]) -> Terms:
        """`formula()` where the condition holds, else `usual`. It is computed only if some lane needs it."""

    def usually(self, condition: Term, otherwise: Terms, formula: Callable[[], Terms]) -> Terms:
        """Likewise, where most vectors have such a lane."""

    def repeat(self, state: Terms, unfinished: Callable[..., Term], step: Callable[..., Terms]) -> Terms:
        """Replace `state` by `step(*state)` in each lane while `unfinished(*state)` holds there."""

    def lane_by_lane(self, formula: Callable[[Term], Terms], x: Term) -> Terms:
        """`formula(x)` as slow scalar code that is compiled once. It may use no term but its argument."""


def _binary(name: str, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    return lambda self, other: self.emitter.call(name, (other, self) if reflected else (self, other))


class Term:
    __slots__ = ("dtype", "emitter", "value")

    def __init__(self, emitter: Emitter, value: Any, dtype: DType) -> None:
        self.emitter, self.value, self.dtype = emitter, value, dtype

    @property
    def machine(self) -> Machine:
        """The emitter, within an expansion."""
        return cast(Machine, self.emitter)

    def op(self, name: str, *others: Operand, **attrs: Any) -> Term:
        return self.emitter.call(name, (self, *others), **attrs)

    def cast(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.op("cast", dtype=dtype)

    def bitcast(self, dtype: DType) -> Term:
        return self.op("bitcast", dtype=dtype)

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
Terms = tuple[Term, ...]
