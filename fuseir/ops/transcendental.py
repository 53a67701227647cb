"""The elementwise ops that are within 2 ULP of the true result, and so need not give NumPy's bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseir.ir.core import OpDef
from fuseir.ops.chain_rule import constant_of, times
from fuseir.ops.elementwise import by_kind, elementwise
from fuseir.ops.math import (
    angles,
    complex_functions,
    error_function,
    exponential,
    hyperbolic,
    integers,
    logarithm,
    powers,
    trigonometric,
)
from fuseir.ops.rules import FLOATS, INEXACT, NUMBERS
from fuseir.ops.term import Term

LN2, LN10 = math.log(2), math.log(10)


def transcendental(name: str, doc: str, accepts: str, reference: Callable[..., Any], **fields: Any) -> OpDef:
    return elementwise(name, doc, accepts, reference, **{"exact": False, "cost": 20, **fields})


def _through_python(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.vectorize(function, otypes=[np.float64])(x).astype(x.dtype)


# Powers, exponentials and logarithms


def _pow_cotangents(g: Term, x: Term, y: Term, z: Term) -> list[Term | None]:
    exponent = constant_of(y)
    if exponent is None:
        return [times(g, y.op("scale", x.op("pow", y - 1))), times(g, z.op("scale", x.op("log")))]
    return [times(g, exponent * _raised(x, exponent - 1)) if exponent else None, None]


def _raised(x: Term, exponent: complex) -> Term:
    """A derivative is not held to NumPy's bits, so the usual exponents need no `pow`."""
    if exponent in (0, 0.5, 1):
        return x.like(1) if exponent == 0 else x if exponent == 1 else x.op("sqrt")
    if exponent in (1.5, 2, 3, 4):
        return x * _raised(x, exponent - 1)
    if exponent in (-0.5, -1, -1.5, -2, -3):
        return 1 / _raised(x, -exponent)
    return x.op("pow", exponent)


def _power(x: Any, y: Any) -> Any:
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


pow_ = transcendental(
    "pow",
    "`x ** y`; a negative integer exponent counts as 0.",
    NUMBERS,
    _power,
    arity=2,
    cotangents=_pow_cotangents,
    expansion=by_kind(ints=integers.power, floats=powers.power, complexes=complex_functions.power),
    cost=50,
)
cbrt = transcendental(
    "cbrt", "The cube root.", FLOATS, np.cbrt, partials=lambda x, y: [1 / (3 * y * y)], expansion=powers.cbrt
)
hypot = transcendental(
    "hypot",
    "`sqrt(x * x + y * y)`, without overflow.",
    FLOATS,
    np.hypot,
    arity=2,
    partials=lambda x, y, z: [x / z, y / z],
    expansion=powers.hypot,
)
exp = transcendental(
    "exp",
    "`e ** x`.",
    INEXACT,
    np.exp,
    partials=lambda x, y: [y],
    expansion=by_kind(floats=exponential.exp, complexes=complex_functions.exp),
)
exp2 = transcendental("exp2", "`2 ** x`.", FLOATS, np.exp2, partials=lambda x, y: [y * LN2], expansion=exponential.exp2)
expm1 = transcendental(
    "expm1", "`exp(x) - 1`.", FLOATS, np.expm1, partials=lambda x, y: [x.op("exp")], expansion=exponential.expm1
)
log = transcendental(
    "log",
    "The natural logarithm.",
    INEXACT,
    np.log,
    partials=lambda x, y: [1 / x],
    expansion=by_kind(floats=logarithm.log, complexes=complex_functions.log),
)
log2 = transcendental(
    "log2", "The logarithm to base 2.", FLOATS, np.log2, partials=lambda x, y: [1 / (x * LN2)], expansion=logarithm.log2
)
log10 = transcendental(
    "log10",
    "The logarithm to base 10.",
    FLOATS,
    np.log10,
    partials=lambda x, y: [1 / (x * LN10)],
    expansion=logarithm.log10,
)
log1p = transcendental(
    "log1p", "`log(1 + x)`.", FLOATS, np.log1p, partials=lambda x, y: [1 / (1 + x)], expansion=logarithm.log1p
)
logaddexp = transcendental(
    "logaddexp",
    "`log(exp(x) + exp(y))`, without overflow.",
    FLOATS,
    np.logaddexp,
    arity=2,
    partials=lambda x, y, z: [(x - y).op("expit"), (y - x).op("expit")],
    expansion=logarithm.logaddexp,
    cost=45,
)
expit = transcendental(
    "expit",
    "`1 / (1 + exp(-x))`.",
    FLOATS,
    lambda x: (1 / (1 + np.exp(-x.astype(np.longdouble)))).astype(x.dtype),
    partials=lambda x, y: [y * (1 - y)],
    expansion=exponential.expit,
    cost=30,
)


def _bell(x: Term) -> Term:
    return (-x * x).op("exp") * (2 / math.sqrt(math.pi))


erf = transcendental(
    "erf",
    "The error function.",
    FLOATS,
    _through_python(math.erf),
    partials=lambda x, y: [_bell(x)],
    expansion=error_function.erf,
)
erfc = transcendental(
    "erfc",
    "`1 - erf(x)`.",
    FLOATS,
    _through_python(math.erfc),
    partials=lambda x, y: [-_bell(x)],
    expansion=error_function.erfc,
)

# Trigonometric and hyperbolic functions

sin = transcendental(
    "sin",
    "The sine.",
    INEXACT,
    np.sin,
    partials=lambda x, y: [x.op("cos")],
    expansion=by_kind(floats=trigonometric.sin, complexes=complex_functions.sin),
)
cos = transcendental(
    "cos",
    "The cosine.",
    INEXACT,
    np.cos,
    partials=lambda x, y: [-x.op("sin")],
    expansion=by_kind(floats=trigonometric.cos, complexes=complex_functions.cos),
)
tan = transcendental(
    "tan", "The tangent.", FLOATS, np.tan, partials=lambda x, y: [1 + y * y], expansion=trigonometric.tan
)
asin = transcendental(
    "asin",
    "The inverse sine.",
    FLOATS,
    np.arcsin,
    partials=lambda x, y: [(1 - x * x).op("rsqrt")],
    expansion=angles.asin,
)
acos = transcendental(
    "acos",
    "The inverse cosine.",
    FLOATS,
    np.arccos,
    partials=lambda x, y: [-(1 - x * x).op("rsqrt")],
    expansion=angles.acos,
)
atan = transcendental(
    "atan", "The inverse tangent.", FLOATS, np.arctan, partials=lambda x, y: [1 / (1 + x * x)], expansion=angles.atan
)
atan2 = transcendental(
    "atan2",
    "The angle of the point whose y and x are the operands.",
    FLOATS,
    np.arctan2,
    arity=2,
    partials=lambda y, x, z: [x / (x * x + y * y), -y / (x * x + y * y)],
    expansion=angles.atan2,
    cost=30,
)
sinh = transcendental(
    "sinh",
    "The hyperbolic sine.",
    INEXACT,
    np.sinh,
    partials=lambda x, y: [x.op("cosh")],
    expansion=by_kind(floats=hyperbolic.sinh, complexes=complex_functions.sinh),
)
cosh = transcendental(
    "cosh",
    "The hyperbolic cosine.",
    INEXACT,
    np.cosh,
    partials=lambda x, y: [x.op("sinh")],
    expansion=by_kind(floats=hyperbolic.cosh, complexes=complex_functions.cosh),
)
tanh = transcendental(
    "tanh",
    "The hyperbolic tangent.",
    INEXACT,
    np.tanh,
    partials=lambda x, y: [1 - y * y],
    expansion=by_kind(floats=hyperbolic.tanh, complexes=complex_functions.tanh),
)
asinh = transcendental(
    "asinh",
    "The inverse of `sinh`.",
    FLOATS,
    np.arcsinh,
    partials=lambda x, y: [1 / x.op("hypot", 1)],
    expansion=hyperbolic.asinh,
)
acosh = transcendental(
    "acosh",
    "The inverse of `cosh`.",
    FLOATS,
    np.arccosh,
    partials=lambda x, y: [(x * x - 1).op("rsqrt")],
    expansion=hyperbolic.acosh,
)
atanh = transcendental(
    "atanh",
    "The inverse of `tanh`.",
    FLOATS,
    np.arctanh,
    partials=lambda x, y: [1 / (1 - x * x)],
    expansion=hyperbolic.atanh,
)
