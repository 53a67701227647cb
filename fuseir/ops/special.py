"""SciPy's special functions that are vector code. Each is computed in f64, as SciPy's are, and rounded once.

The interpreter calls SciPy for them. Compiled code does not need it.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from fuseir.ir.core import OpDef
from fuseir.ir.types import DType
from fuseir.ops.math import bessel, gamma, normal
from fuseir.ops.rules import FLOATS
from fuseir.ops.term import Term
from fuseir.ops.transcendental import transcendental

_ROOT_TAU = math.sqrt(2 * math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on
_TRIGAMMA_STEPS = 10


def in_double(formula: Callable[..., Term]) -> Callable[..., Term]:
    return lambda *terms: formula(*(term.cast(DType.F64) for term in terms)).cast(terms[0].dtype)


def _special(name: str, doc: str, formula: Callable[..., Term], cost: int = 50, **fields: Any) -> OpDef:
    def reference(*arrays: Any) -> Any:
        function = getattr(importlib.import_module("scipy.special"), name)
        return function(*(x.astype(float) for x in arrays)).astype(arrays[0].dtype)

    return transcendental(name, doc, FLOATS, reference, expansion=in_double(formula), cost=cost, **fields)


def _series(x: Term, coefficients: list[float] | tuple[float, ...]) -> Term:
    return reduce(lambda total, each: total * x + each, coefficients[-2::-1], x.like(coefficients[-1]))


def _trigamma(x: Term) -> Term:
    """In ordinary ops, so that it has derivatives of every order."""
    a = (x < 0).where(1 - x, x)
    inverse = 1 / (a + _TRIGAMMA_STEPS)
    total = inverse * (1 + inverse * (0.5 + inverse * _series(inverse * inverse, _BERNOULLI)))
    for step in reversed(range(_TRIGAMMA_STEPS)):
        total = total + (1 / (a + step)).op("square")
    return (x < 0).where((math.pi / ((x - x.op("rint")) * math.pi).op("sin")).op("square") - total, total)


def _log_ndtr_slope(x: Term, y: Term) -> Term:
    """Far to the left, the two exponents would cancel. There, Laplace's continued fraction is quick to converge."""
    fraction = reduce(lambda rest, k: k / rest - x, range(8, 0, -1), -x)
    return (x < -20).where(fraction, (-0.5 * x * x - y).op("exp") * (1 / _ROOT_TAU))


def _i1_slope(x: Term, y: Term) -> Term:
    """The quotient has no derivatives at zero, so a series stands in around it."""
    terms = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(8)]
    return x.op("i0") - (abs(x) < 0.5).where(_series(x * x, terms), y / x)


gammaln = _special("gammaln", "`log(abs(gamma(x)))`.", gamma.log_gamma, partials=lambda x, y: [x.op("digamma")])
gamma_ = _special("gamma", "The gamma function.", gamma.gamma, 100, partials=lambda x, y: [y * x.op("digamma")])
digamma = _special(
    "digamma", "The derivative of `gammaln`.", gamma.digamma, partials=lambda x, y: [in_double(_trigamma)(x)]
)
betaln = _special(
    "betaln",
    "`gammaln(x) + gammaln(y) - gammaln(x + y)`.",
    gamma.log_beta,
    200,
    arity=2,
    partials=lambda a, b, y: [each.op("digamma") - (a + b).op("digamma") for each in (a, b)],
)
log_ndtr = _special(
    "log_ndtr",
    "The logarithm of the standard normal distribution's integral up to `x`.",
    normal.log_ndtr,
    80,
    partials=lambda x, y: [_log_ndtr_slope(x, y)],
)
ndtri = _special(
    "ndtri",
    "The standard normal distribution's quantile.",
    normal.ndtri,
    partials=lambda x, y: [(0.5 * y * y).op("exp") * _ROOT_TAU],
)
erfinv = _special(
    "erfinv",
    "The inverse of `erf`.",
    normal.erfinv,
    partials=lambda x, y: [(y * y).op("exp") * (math.sqrt(math.pi) / 2)],
)
i0 = _special("i0", "The modified Bessel function of order 0.", bessel.i0, 70, partials=lambda x, y: [x.op("i1")])
i1 = _special("i1", "The modified Bessel function of order 1.", bessel.i1, 70, partials=lambda x, y: [_i1_slope(x, y)])
