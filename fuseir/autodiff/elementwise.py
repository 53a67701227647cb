"""Cotangents of elementwise ops: from their `partials`, or from a rule here where those do not say enough.

For complex numbers the convention is JAX's: a holomorphic op multiplies by its derivative, unconjugated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseir.ir.core import Op, Value
from fuseir.ops.cotangents import Cotangent, Missing
from fuseir.ops.graph import Graph
from fuseir.ops.term import Operand, Term

# Their partials are weights between 0 and 1, and a weight of 0 is a branch not chosen.
_SELECTIONS = frozenset(["maximum", "minimum", "fmax", "fmin"])


def elementwise_vjp(graph: Graph, op: Op, cotangent: Value) -> Sequence[Cotangent]:
    g, terms = graph.term(cotangent), [graph.term(value) for value in (*op.operands, op.result)]
    rule = (terms[0].dtype.kind == "c" and _COMPLEX_RULES.get(op.name)) or _RULES.get(op.name)
    if rule:
        return [None if term is None else term.value for term in rule(g, *terms)]
    if not op.definition.partials:
        return [Missing(op.name)] * len(op.operands)
    partials = op.definition.partials(*terms)
    if op.name in _SELECTIONS:
        return [weight.op("scale", g).value for weight in partials]
    return [None if partial is None else _times(g, partial).value for partial in partials]


def _constant(term: Term) -> complex | None:
    """The finite number that all its elements are, if there is one."""
    assert isinstance(term.emitter, Graph)
    known = term.emitter.scalar_constant(term.value)
    return None if known is None or not abs(known) < float("inf") else known.item()


def _times(g: Term, partial: Operand) -> Term:
    """`g * partial`, where a zero in `g` wins."""
    known = _constant(partial) if isinstance(partial, Term) else partial
    if known is not None:
        return g if known == 1 else -g if known == -1 else g * partial
    assert isinstance(partial, Term)
    if seed := _constant(g):
        return partial if seed == 1 else g * partial
    return g.op("scale", partial)


def _scale(g: Term, x: Term, y: Term, z: Term) -> list[Term]:
    """Where `x` is zero, `y` was not chosen. A NaN may pass neither from it nor to it."""

    def tamed(term: Term) -> Term:
        return (x.eq(0) & ~term.op("isfinite")).where(0, term)

    return [_times(g, tamed(y)), _times(tamed(g), x)]


def _power(g: Term, x: Term, y: Term, z: Term) -> list[Term | None]:
    exponent = _constant(y)
    if exponent is None:
        return [_times(g, y.op("scale", x.op("pow", y - 1))), _times(g, z.op("scale", x.op("log")))]
    return [_times(g, exponent * _raised(x, exponent - 1)) if exponent else None, None]


def _raised(x: Term, exponent: complex) -> Term:
    """A derivative is not held to NumPy's bits, so the usual exponents need no `pow`."""
    if exponent in (0, 0.5, 1):
        return x.like(1) if exponent == 0 else x if exponent == 1 else x.op("sqrt")
    if exponent in (1.5, 2, 3, 4):
        return x * _raised(x, exponent - 1)
    if exponent in (-0.5, -1, -1.5, -2, -3):
        return 1 / _raised(x, -exponent)
    return x.op("pow", exponent)


def _complex_sign(g: Term, z: Term, unit: Term) -> list[Term]:
    radial = (g * unit).op("real").cast(z.dtype) * unit.op("conj")
    return [_times(g - radial, (1 / abs(z)).cast(z.dtype))]


_Rule = Callable[..., Sequence[Term | None]]
_RULES: dict[str, _Rule] = {
    "where": lambda g, condition, x, y, z: [None, condition.where(g, 0), condition.where(0, g)],
    "cast": lambda g, x, y: [g.cast(x.dtype)],
    "complex": lambda g, x, y, z: [g.op("real"), -g.op("imag")],
    "scale": _scale,
    "pow": _power,
}
_COMPLEX_RULES: dict[str, _Rule] = {
    "real": lambda g, z, x: [g.cast(z.dtype)],
    "imag": lambda g, z, y: [g.like(0).op("complex", -g)],
    "conj": lambda g, z, w: [g.op("conj")],
    "abs": lambda g, z, r: [_times(g.cast(z.dtype), z.op("sign").op("conj"))],
    "sign": _complex_sign,
}
