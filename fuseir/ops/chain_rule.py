"""Makes an elementwise op's `vjp` from a formula over terms.

For complex numbers the convention is JAX's: a holomorphic op multiplies by its derivative, unconjugated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseir.ir.core import Op, Value
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import Cotangent, Sparse, Window
from fuseir.ops.term import Operand, Term

# (*operands, result) -> the derivative by each operand; None is zero.
Partials = Callable[..., Sequence[Operand | None]]
# (the result's cotangent, *operands, result) -> the cotangent of each operand; None is zero.
Cotangents = Callable[..., Sequence[Term | None]]


def by_partials(partials: Partials) -> Cotangents:
    return lambda g, *terms: [None if partial is None else times(g, partial) for partial in partials(*terms)]


def as_vjp(cotangents: Cotangents) -> Callable[[OpBuilder, Op, Value], Sequence[Cotangent]]:
    def vjp(graph: OpBuilder, op: Op, cotangent: Value) -> Sequence[Cotangent]:
        found = cotangents(*map(graph.term, (cotangent, *op.operands, op.result)))
        return [None if term is None else term.value for term in found]

    return vjp


def within_window(graph: OpBuilder, op: Op, cotangent: Sparse) -> Sparse | None:
    """The `sparse_vjp` of a linear op, whose `vjp` reads neither its operand nor its result."""
    if not isinstance(cotangent, Window):
        return None
    assert op.definition.vjp
    (part,) = op.definition.vjp(graph, op, cotangent.part)
    return Window(part, cotangent.starts, cotangent.steps)


def constant_of(term: Term) -> complex | None:
    """The finite number that all its elements are, if there is one."""
    assert isinstance(term.emitter, OpBuilder)
    known = term.emitter.scalar_constant(term.value)
    return None if known is None or not abs(known) < float("inf") else known.item()


def times(g: Term, partial: Operand) -> Term:
    """`g * partial`, where a zero in `g` wins."""
    known = constant_of(partial) if isinstance(partial, Term) else partial
    if known is not None:
        return g if known == 1 else -g if known == -1 else g * partial
    assert isinstance(partial, Term)
    if seed := constant_of(g):
        return partial if seed == 1 else g * partial
    return g.op("scale", partial)
