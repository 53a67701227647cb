"""What is known about symbols, and a prover for it. A proof is sound; a failure to prove means nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fuseir.ir.sizes import Compound, Monomial, Size, SizeLike, combine, product, size, symbol

_STEPS_PER_PROOF = 120
_DEEPEST_PROOF = 12


@dataclass
class Tally:
    """The work done in all the scopes of one function, for a budget to go by."""

    steps: int = 0


class Facts:
    """Conditions of the form `size >= 0`. `child()` opens a scope that sees them and may add more."""

    def __init__(self, parent: Facts | None = None) -> None:
        self._parent = parent
        self._by_term: dict[Monomial, list[Size]] = {}
        self._age: dict[str, int] = parent._age if parent else {}
        self._proved: dict[Size, bool] = {}
        self._steps = 0
        self.tally: Tally = parent.tally if parent else Tally()

    def child(self) -> Facts:
        return Facts(self)

    def declare(self, name: str, low: SizeLike | None = None, high: SizeLike | None = None) -> None:
        """Introduce a symbol, with inclusive bounds. Proofs eliminate the newest symbols first."""
        self._age.setdefault(name, len(self._age))
        if low is not None:
            self.assume(symbol(name) - low)
        if high is not None:
            self.assume(high - symbol(name))

    def assume(self, nonnegative: Size) -> None:
        if nonnegative.constant is None:
            self._by_term.setdefault(self._newest_term(nonnegative), []).append(nonnegative)
            self._proved.clear()

    def proves(self, nonnegative: SizeLike) -> bool:
        """Whether `nonnegative >= 0` follows from what is known."""
        goal = size(nonnegative)
        if goal.constant is not None:
            return goal.constant >= 0
        if goal not in self._proved:
            self._steps = _STEPS_PER_PROOF
            self._proved[goal] = self._prove(goal, _DEEPEST_PROOF)
            self.tally.steps += _STEPS_PER_PROOF - self._steps
        return self._proved[goal]

    def decide(self, nonnegative: Size) -> bool | None:
        return True if self.proves(nonnegative) else False if self.proves(-1 - nonnegative) else None

    def proves_equal(self, a: Size, b: SizeLike) -> bool:
        return a == b or (self.proves(a - b) and self.proves(b - a))

    def simplify(self, expression: Size) -> Size:
        """Resolve each minimum, maximum and division whose outcome is known."""
        if not any(isinstance(atom, Compound) for monomial in expression.terms for atom in monomial):
            return expression
        return expression.rebuild(self._simplify_atom)

    def _simplify_atom(self, atom: str) -> Size:
        if not isinstance(atom, Compound):
            return symbol(atom)
        left, right = self.simplify(atom.left), self.simplify(atom.right)
        if atom.kind == "div":
            return size(0) if self.proves(left) and self.proves(right - left - 1) else left // right
        for small, large in ((left, right), (right, left)):
            if self.proves(large - small):
                return small if atom.kind == "min" else large
        return combine(atom.kind, left, right)

    def _newest_term(self, expression: Size) -> Monomial:
        def age(atom: str) -> tuple[int, int]:
            if isinstance(atom, Compound):
                return max(self._age.get(name, -1) for name in atom.symbols), len(atom)
            return self._age.get(atom, -1), 0

        return max((m for m in expression.terms if m), key=lambda m: (max(map(age, m)), len(m), m))

    def _about(self, term: Monomial) -> Iterator[Size]:
        scope: Facts | None = self
        while scope:
            yield from reversed(scope._by_term.get(term, ()))
            scope = scope._parent

    def _prove(self, goal: Size, depth: int) -> bool:
        if goal.constant is not None:
            return goal.constant >= 0
        self._steps -= 1
        if depth == 0 or self._steps < 0:
            return False
        term = self._newest_term(goal)
        c = goal.terms[term]
        for bound in self._bounds(term, c > 0, depth - 1):
            scale = abs(bound.terms[term])
            # The goal is an integer, so it is enough to show that it exceeds -1.
            if self._prove(goal * scale - bound * abs(c) + (scale - 1), depth - 1):
                return True
        for atom in term:
            if isinstance(atom, Compound) and atom.kind != "div":
                return all(self._prove(_replace(goal, atom, case), depth - 1) for case in (atom.left, atom.right))
        return False

    def _bounds(self, term: Monomial, lower: bool, depth: int) -> Iterator[Size]:
        """Nonnegative expressions that bound `term` from below, or from above."""
        for fact in self._about(term):
            if (fact.terms[term] > 0) == lower:
                yield fact
        if len(term) > 1:
            for at, atom in enumerate(term):
                others = product(Size({(other,): 1}) for other in term[:at] + term[at + 1 :])
                if self._prove(others, depth):
                    scaled = (bound * others for bound in self._bounds((atom,), lower, depth))
                    yield from (bound for bound in scaled if term in bound.terms)
        elif isinstance(atom := term[0], Compound):
            yield from self._intrinsic_bounds(atom, lower, depth)

    def _intrinsic_bounds(self, atom: Compound, lower: bool, depth: int) -> Iterator[Size]:
        value, left, right = Size({(atom,): 1}), atom.left, atom.right
        if atom.kind != "div":
            if lower == (atom.kind == "max"):
                yield from ((value - side) * (1 if lower else -1) for side in (left, right))
        elif right.constant is not None and right.constant > 0:
            yield value * right + right - 1 - left if lower else left - value * right
        elif self._prove(left, depth) and self._prove(right - 1, depth):
            yield value if lower else left - value


def _replace(expression: Size, atom: str, value: Size) -> Size:
    return expression.rebuild(lambda each: value if each == atom else Size({(each,): 1}))
