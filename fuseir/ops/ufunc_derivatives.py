"""The derivatives of those of SciPy's ufuncs that run in their own inner loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import cast

from fuseir.ir.core import Op, Value
from fuseir.ir.types import DType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.chain_rule import times
from fuseir.ops.cotangents import Cotangent, Missing
from fuseir.ops.term import Term

# (*operands, result) -> the derivative by each operand, all in f64. None is one that has no closed form.
Partials = Callable[..., Sequence[Term | None]]

_BELL = 2 / math.sqrt(math.pi)


def _call(name: str, *operands: Term | float) -> Term:
    model = next(x for x in operands if isinstance(x, Term))
    graph, module = cast(OpBuilder, model.emitter), "scipy.special" + "._ufuncs" * name.startswith("_")
    values = [x.value if isinstance(x, Term) else graph.full(graph.shape(model.value), x, DType.F64) for x in operands]
    return graph.term(graph.apply("ufunc", *values, name=f"{module}.{name}", loop="d" * len(values) + "->d"))


def _psi(x: Term) -> Term:
    return x.op("digamma")


def _gamma_density(a: Term, x: Term) -> Term:
    return ((a - 1).op("scale", x.op("log")) - x - a.op("gammaln")).op("exp")


def _beta_density(a: Term, b: Term, x: Term) -> Term:
    return ((a - 1).op("scale", x.op("log")) + (b - 1).op("scale", (-x).op("log1p")) - a.op("betaln", b)).op("exp")


def _student_density(df: Term, t: Term) -> Term:
    finite = (-0.5 * (df + 1) * (t * t / df).op("log1p") - (0.5 * df).op("betaln", 0.5)).op("exp") / df.op("sqrt")
    return df.op("isinf").where((-0.5 * t * t).op("exp") / math.sqrt(2 * math.pi), finite)


def _by_neighbours(name: str, lower: float, higher: float, order: Term | float, x: Term) -> Term:
    """A Bessel function's derivative is a sum of the two orders beside it, even at zero."""
    return lower * _call(name, order - 1, x) + higher * _call(name, order + 1, x)


def _bessel(name: str, lower: float, higher: float) -> dict[str, Partials]:
    return {
        f"{name}v": lambda order, x, y: [None, _by_neighbours(f"{name}v", lower, higher, order, x)],
        f"{name}0": lambda x, y: [2 * higher * _call(f"{name}1", x)],
        f"{name}1": lambda x, y: [_by_neighbours(f"{name}v", lower, higher, 1, x)],
    }


_PARTIALS: dict[str, Partials] = {
    **_bessel("j", 0.5, -0.5),
    **_bessel("y", 0.5, -0.5),
    **_bessel("k", -0.5, -0.5),
    "iv": lambda order, x, y: [None, _by_neighbours("iv", 0.5, 0.5, order, x)],
    "ive": lambda order, x, y: [None, _by_neighbours("ive", 0.5, 0.5, order, x) - x.op("sign") * y],
    "i0e": lambda x, y: [_call("i1e", x) - x.op("sign") * y],
    "i1e": lambda x, y: [_by_neighbours("ive", 0.5, 0.5, 1, x) - x.op("sign") * y],
    "gammainc": lambda a, x, y: [None, _gamma_density(a, x)],
    "gammaincc": lambda a, x, y: [None, -_gamma_density(a, x)],
    "gammaincinv": lambda a, p, x: [None, 1 / _gamma_density(a, x)],
    "betainc": lambda a, b, x, y: [None, None, _beta_density(a, b, x)],
    "betaincc": lambda a, b, x, y: [None, None, -_beta_density(a, b, x)],
    "betaincinv": lambda a, b, p, x: [None, None, 1 / _beta_density(a, b, x)],
    "stdtr": lambda df, t, y: [None, _student_density(df, t)],
    "stdtrit": lambda df, p, t: [None, 1 / _student_density(df, t)],
    "loggamma": lambda x, y: [_psi(x)],
    "poch": lambda x, m, y: [y * (_psi(x + m) - _psi(x)), y * _psi(x + m)],
    "beta": lambda a, b, y: [y * (_psi(each) - _psi(a + b)) for each in (a, b)],
    "binom": lambda n, k, y: [y * (_psi(n + 1) - _psi(n - k + 1)), y * (_psi(n - k + 1) - _psi(k + 1))],
    "_zeta": lambda s, q, y: [None, -s * _call("_zeta", s + 1, q)],
    "erfcinv": lambda x, y: [(y * y).op("exp") / -_BELL],
    "erfcx": lambda x, y: [2 * x * y - _BELL],
    "erfi": lambda x, y: [(x * x).op("exp") * _BELL],
    "dawsn": lambda x, y: [1 - 2 * x * y],
    "exp1": lambda x, y: [-(-x).op("exp") / x],
    "expi": lambda x, y: [x.op("exp") / x],
    "rel_entr": lambda p, q, y: [(p / q).op("log") + 1, -p / q],
    "kl_div": lambda p, q, y: [(p / q).op("log"), 1 - p / q],
}
DIFFERENTIABLE = frozenset(_PARTIALS)


def ufunc_vjp(graph: OpBuilder, op: Op, *cotangents: Value) -> list[Cotangent]:
    name = op.attrs["name"]
    rule = _PARTIALS.get(name.rpartition(".")[2]) if name.startswith("scipy.special.") else None
    if not rule or any(value.type.dtype.kind == "c" for value in op.operands):
        return [Missing(f"{name} of complex numbers" if rule else name)] * len(op.operands)
    g, *terms = (graph.term(value).cast(DType.F64) for value in (*cotangents, *op.operands, op.result))
    return [
        Missing(f"{name} by argument {at}") if slope is None else times(g, slope).cast(operand.type.dtype).value
        for at, (operand, slope) in enumerate(zip(op.operands, rule(*terms), strict=True), 1)
    ]
