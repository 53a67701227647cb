"""Canonical integer expressions, used for both sizes and indices.

A `Size` is a polynomial over atoms. An atom is a symbol's name, or a `Compound`: a floor division,
minimum or maximum. A remainder is written `a - b * (a // b)`, so the address of an element of a
reshaped array cancels to a plain sum without a rule of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

Monomial = tuple[str, ...]
_NO_NAMES: frozenset[str] = frozenset()


class Compound(str):
    """An atom that is not a symbol. It is its own printed form, so it sorts and hashes as a name does."""

    kind: str
    left: Size
    right: Size
    weight: int

    def __new__(cls, kind: str, left: Size, right: Size) -> Compound:
        text = f"({left.grouped()} // {right.grouped()})" if kind == "div" else f"{kind}({left}, {right})"
        atom = super().__new__(cls, text)
        atom.kind, atom.left, atom.right = kind, left, right
        atom.weight = 1 + left.weight + right.weight
        return atom

    @property
    def symbols(self) -> frozenset[str]:
        return self.left.symbols | self.right.symbols

    def __reduce__(self) -> tuple[type[Compound], tuple[str, Size, Size]]:
        return Compound, (self.kind, self.left, self.right)


class Size:
    __slots__ = ("_hash", "_text", "constant", "name", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms: dict[Monomial, int] = {monomial: c for monomial, c in terms.items() if c}
        names = _NO_NAMES.union(*self.terms)
        if Compound in map(type, names):
            names = frozenset(
                name for atom in names for name in (atom.symbols if isinstance(atom, Compound) else (atom,))
            )
        self.symbols: frozenset[str] = names
        self.constant: int | None = None if names else self.terms.get((), 0)
        is_symbol = len(names) == 1 == len(self.terms) and self.terms.get((*names,)) == 1
        self.name: str | None = next(iter(names)) if is_symbol else None  # of a lone symbol
        self._hash = hash(frozenset(self.terms.items()) if names else self.constant)
        self._text = ""

    def __reduce__(self) -> tuple[type[Size], tuple[dict[Monomial, int]]]:
        return Size, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self.terms == other.terms if isinstance(other, Size) else self.constant == other and other is not None

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value; ask Facts")

    def __add__(self, other: SizeLike) -> Size:
        return self._plus(size(other), 1)

    __radd__ = __add__

    def __sub__(self, other: SizeLike) -> Size:
        return self._plus(size(other), -1)

    def __rsub__(self, other: SizeLike) -> Size:
        return size(other)._plus(self, -1)

    def __neg__(self) -> Size:
        return self * -1

    def _plus(self, other: Size, sign: int) -> Size:
        if not other.terms:
            return self
        return other if not self.terms and sign > 0 else _sum(self, other, sign)

    def __mul__(self, other: SizeLike) -> Size:
        other = size(other)
        if other.constant == 1 or self.constant == 1:
            return self if other.constant == 1 else other
        return _times(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: SizeLike) -> Size:
        """Floor division. What it gives for a zero divisor is unspecified, but it never traps."""
        return _quotient(self, size(other))

    def _divide(self, divisor: Size) -> tuple[Size, Size]:
        """Long division: `self == whole * divisor + rest`."""
        lead = max(divisor.terms, key=_degree_order)
        scale = divisor.terms[lead]
        whole, rest, left = ZERO, ZERO, self
        while left.terms:
            monomial = max(left.terms, key=_degree_order)
            c, factor = left.terms[monomial], _without(monomial, lead)
            if factor is not None and (c % scale == 0 or not monomial):
                quotient = Size({factor: c // scale})
                whole, left = whole + quotient, left - quotient * divisor
            kept = Size({monomial: left.terms.get(monomial, 0)})
            rest, left = rest + kept, left - kept
        # A partial division by a sum would only make the expression longer.
        return (ZERO, self) if rest.terms and len(divisor.terms) > 1 else (whole, rest)

    def __mod__(self, other: SizeLike) -> Size:
        return self - self // other * other

    @property
    def weight(self) -> int:
        """How many divisions, minima and maxima it has when written out."""
        return sum(atom.weight for monomial in self.terms for atom in monomial if isinstance(atom, Compound))

    def coefficient(self, name: str) -> Size | None:
        """How much this grows when `name` grows by one; None unless it is linear in `name`."""
        return _slope(self, name) if name in self.symbols else ZERO

    def substitute(self, values: Mapping[str, SizeLike]) -> Size:
        if values.keys().isdisjoint(self.symbols):
            return self
        if self.name is not None:
            return size(values[self.name])
        return self.rebuild(
            lambda atom: _substitute_atom(atom, values),
            keeps=lambda monomial: values.keys().isdisjoint(monomial) and Compound not in map(type, monomial),
        )

    def rebuild(self, replace: Callable[[str], Size], keeps: Callable[[Monomial], bool] = lambda _: False) -> Size:
        """The same polynomial over replaced atoms. `keeps` spares the terms that would come out as they are."""
        terms: dict[Monomial, int] = {}
        for monomial, c in self.terms.items():
            parts = {monomial: 1} if keeps(monomial) else product(map(replace, monomial)).terms
            for part, scale in parts.items():
                terms[part] = terms.get(part, 0) + c * scale
        return Size(terms)

    def evaluate(self, values: Mapping[str, int]) -> int:
        total = 0
        for monomial, term in self.terms.items():
            for atom in monomial:
                if isinstance(atom, Compound):
                    term *= _ON_INTS[atom.kind](atom.left.evaluate(values), atom.right.evaluate(values))
                else:
                    term *= values[atom]
            total += term
        return total

    def sorted_terms(self) -> list[tuple[Monomial, int]]:
        return sorted(self.terms.items(), key=lambda term: (not term[0], term[1] < 0, term[0]))

    def grouped(self) -> str:
        return str(self) if self.name or (self.constant is not None and self.constant >= 0) else f"({self})"

    def __str__(self) -> str:
        self._text = self._text or self._spelled()
        return self._text

    def _spelled(self) -> str:
        text = ""
        for monomial, c in self.sorted_terms():
            factors = [*([str(abs(c))] if abs(c) != 1 or not monomial else []), *monomial]
            text += (" - " if c < 0 else " + ") if text else "-" * (c < 0)
            text += " * ".join(factors)
        return text or "0"

    __repr__ = __str__


SizeLike = Size | int
Shape = tuple[Size, ...]


def size(value: SizeLike) -> Size:
    return value if isinstance(value, Size) else _constant(int(value))


@lru_cache(maxsize=1024)
def _constant(value: int) -> Size:
    return Size({(): value})


# A compilation asks the same few questions of the same few sizes many times over.
@lru_cache(maxsize=1024)
def _sum(x: Size, y: Size, sign: int) -> Size:
    terms = dict(x.terms)
    for monomial, c in y.terms.items():
        terms[monomial] = terms.get(monomial, 0) + sign * c
    return Size(terms)


@lru_cache(maxsize=1024)
def _times(x: Size, y: Size) -> Size:
    terms: dict[Monomial, int] = {}
    for left, a in x.terms.items():
        for right, b in y.terms.items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + a * b
    return Size(terms)


@lru_cache(maxsize=1024)
def _quotient(dividend: Size, divisor: Size) -> Size:
    if divisor.constant == 0:
        return ZERO
    whole, rest = dividend._divide(divisor)
    if not rest.terms or (rest.constant is not None and divisor.constant is not None):
        return whole
    return whole + _atom(Compound("div", rest, divisor))


@lru_cache(maxsize=1024)
def _slope(expression: Size, name: str) -> Size | None:
    slope: dict[Monomial, int] = {}
    for monomial, c in expression.terms.items():
        if monomial.count(name) > 1 or any(isinstance(atom, Compound) and name in atom.symbols for atom in monomial):
            return None
        if name in monomial:
            slope[tuple(atom for atom in monomial if atom != name)] = c
    return Size(slope)


@lru_cache(maxsize=1024)
def split(expression: Size, name: str) -> tuple[Size, Size]:
    """Its value where `name` is zero, and the rest."""
    fixed = expression.substitute({name: 0})
    return fixed, expression - fixed


def _atom(atom: str) -> Size:
    return Size({(atom,): 1})


@lru_cache(maxsize=4096)
def symbol(name: str) -> Size:
    return _atom(name)


def shape_of(sizes: Iterable[SizeLike]) -> Shape:
    return tuple(size(each) for each in sizes)


def total(addends: Iterable[Size]) -> Size:
    """In linear time, which `sum` is not."""
    terms: dict[Monomial, int] = {}
    for addend in addends:
        for monomial, c in addend.terms.items():
            terms[monomial] = terms.get(monomial, 0) + c
    return Size(terms)


def product(factors: Iterable[SizeLike]) -> Size:
    result = ONE
    for factor in factors:
        result *= factor
    return result


def minimum(a: SizeLike, b: SizeLike) -> Size:
    return _extreme("min", size(a), size(b))


def maximum(a: SizeLike, b: SizeLike) -> Size:
    return _extreme("max", size(a), size(b))


def ceil_div(a: SizeLike, b: SizeLike) -> Size:
    """For a positive `b`."""
    return (size(a) + b - 1) // b


def range_length(start: Size, stop: Size, step: int) -> Size:
    """The length of `range(start, stop, step)`, except that an empty one may give less than zero."""
    return ceil_div((stop - start) * (1 if step > 0 else -1), abs(step))


def combine(kind: str, left: Size, right: Size) -> Size:
    """The expression that a `Compound` of this kind stands for."""
    return left // right if kind == "div" else _extreme(kind, left, right)


@lru_cache(maxsize=1024)
def _extreme(kind: str, a: Size, b: Size) -> Size:
    gap = (a - b).constant
    if gap is not None:
        return a if (gap <= 0) == (kind == "min") else b
    return _atom(Compound(kind, *sorted((a, b), key=str)))


def _substitute_atom(atom: str, values: Mapping[str, SizeLike]) -> Size:
    if isinstance(atom, Compound):
        if values.keys().isdisjoint(atom.symbols):
            return _atom(atom)
        return combine(atom.kind, atom.left.substitute(values), atom.right.substitute(values))
    return size(values[atom]) if atom in values else symbol(atom)


def _degree_order(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


_ON_INTS: dict[str, Callable[[int, int], int]] = {"div": lambda a, b: a // b if b else 0, "min": min, "max": max}
ZERO, ONE = size(0), size(1)
