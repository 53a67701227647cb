"""Each ufunc in terms of the IR's elementwise ops. Operands already have the types of NumPy's loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import numpy as np

from fuseir import installed
from fuseir.ir.types import DType
from fuseir.ops import control, elementwise, views
from fuseir.ops.graph import Graph
from fuseir.ops.special import in_double
from fuseir.ops.term import Term

Formula = Callable[..., Any]


def _op(name: str) -> Formula:
    return lambda x, *others: x.op(name, *others)


def _by_kind(usual: Formula, **special: Formula) -> Formula:
    """Each keyword lists NumPy's letters for the kinds that its formula is for."""

    def formula(x: Term, *others: Term) -> Any:
        return next((each for kinds, each in special.items() if x.dtype.kind in kinds), usual)(x, *others)

    return formula


def _in_single(formula: Formula) -> Formula:
    """NumPy computes f16 in f32, and rounds once."""

    def widened(*terms: Term) -> Any:
        if terms[0].dtype is not DType.F16:
            return formula(*terms)
        return formula(*(term.cast(DType.F32) for term in terms)).cast(DType.F16)

    return widened


def _on_parts(name: str) -> Formula:
    return lambda z: z.op("real").op(name).op("complex", z.op("imag").op(name))


def _same(x: Term) -> Term:
    return x


def always(outcome: bool) -> Formula:
    return lambda x, *_: x.emitter.number(outcome, DType.BOOL)


def _ordering(name: str) -> Formula:
    def lexicographic(z: Term, w: Term) -> Term:
        (a, b), (c, d) = ((each.op("real"), each.op("imag")) for each in (z, w))
        strictly = a.op(name[0] + "t", c) & ~b.op("isnan") & ~d.op("isnan")
        return strictly | (a.eq(c) & b.op(name, d))

    return _by_kind(_op(name), c=lexicographic)


def _extreme(name: str, comparison: str) -> Formula:
    return _by_kind(_op(name), c=lambda z, w: (z.op("isnan") | _ordering(comparison)(z, w)).where(z, w))


def _reciprocal_of_integer(x: Term) -> Term:
    return (1 / x.cast(DType.F64)).cast(x.dtype)


def _times(factor: Callable[[Any], Any]) -> Formula:
    return _in_single(lambda x: x * float(factor(x.dtype.numpy.type(np.pi))))


def _heaviside(x: Term, at_zero: Term) -> Term:
    return x.op("isnan").where(x, x.eq(0).where(at_zero, (x > 0).cast(x.dtype)))


def _modf(x: Term) -> tuple[Term, Term]:
    whole = x.op("trunc")
    fraction = x.op("isinf").where(0, x - whole)
    return fraction.op("copysign", x).op("with_derivatives", fraction), whole


def _logaddexp2(x: Term, y: Term) -> Term:
    larger = x.op("maximum", y)
    found = x.eq(y).where(x + 1, larger + (-abs(x - y)).op("exp2").op("log1p") * (1 / math.log(2)))
    return found.op("with_derivatives", (x * math.log(2)).op("logaddexp", y * math.log(2)) * (1 / math.log(2)))


def _power_of_two(exponent: Term) -> Term:
    return ((exponent + 1023) << 52).bitcast(DType.F64)


def _ldexp(x: Term, exponent: Term) -> Term:
    if x.dtype is not DType.F64:
        exponent = exponent.cast(DType.I64).op("maximum", -400).op("minimum", 400)
        return (x.cast(DType.F64) * _power_of_two(exponent)).cast(x.dtype)
    # Only the last of three factors can round: each of the others is 1 or keeps 53 bits above the subnormals.
    exponent = exponent.cast(DType.I64)
    for _ in range(2):
        step = (exponent > 1023).where(exponent.like(1023), (exponent < -1022).where(exponent.like(-969), 0))
        x, exponent = x * _power_of_two(step), exponent - step
    return x * _power_of_two(exponent.op("maximum", -1022).op("minimum", 1023))


def _frexp(x: Term) -> tuple[Term, Term]:
    wide = x.op("stop_gradient").cast(DType.F64)
    tiny = abs(wide) < 2.0**-1022
    bits = tiny.where(wide * 2.0**54, wide).bitcast(DType.I64)
    exponent = ((bits >> 52) & 0x7FF) - tiny.where(bits.like(1076), 1022)
    fraction = ((bits & ~(0x7FF << 52)) | (1022 << 52)).bitcast(DType.F64).cast(x.dtype)
    is_usual = x.op("isfinite") & x.ne(0)
    fraction, exponent = is_usual.where(fraction, x), is_usual.where(exponent, 0)
    return fraction.op("with_derivatives", _ldexp(x, -exponent)), exponent.cast(DType.I32)


def _nextafter(x: Term, towards: Term) -> Term:
    bits = x.bitcast(DType.of(f"i{x.dtype.bytes}"))
    moved = (towards > x).eq(x > 0).where(bits + 1, bits - 1).bitcast(x.dtype)
    smallest = x.like(float(np.finfo(x.dtype.numpy).smallest_subnormal)).op("copysign", towards)
    at_rest = x if x.dtype is DType.F16 and installed.HALF_NEXTAFTER_KEEPS_ZERO else towards
    found = (x.op("isnan") | towards.op("isnan")).where(
        x + towards, x.eq(towards).where(at_rest, x.eq(0).where(smallest, moved))
    )
    return found.op("with_derivatives", x)


def _spacing(x: Term) -> Term:
    away = x.like(math.inf) if x.dtype is DType.F16 else (x < 0).where(x.like(-math.inf), math.inf)
    return x.op("isinf").where(math.nan, _nextafter(x, away) - x)


def _gcd(x: Term, y: Term) -> Term:
    """Euclid's algorithm, for as long as any element needs it."""
    graph, unsigned = cast(Graph, x.emitter), DType.of(f"u{x.dtype.bytes}")
    carried, regions = [abs(each).cast(unsigned).value for each in (x, y)], []
    for is_test in (True, False):
        with graph.inside(graph.new_scope()) as scope:
            a, b = (graph.term(scope.add_param(graph.type_of(each))) for each in carried)
            results = [b.ne(0).op("reduce_any")] if is_test else [b.eq(0).where(a, b), a.op("mod", b)]
            regions.append(scope.close([each.value for each in results]))
    return graph.term(graph.emit(control.while_, carried, regions=regions)[0]).cast(x.dtype)


def _lcm(x: Term, y: Term) -> Term:
    a, b, common = (each.cast(DType.of(f"u{x.dtype.bytes}")) for each in (abs(x), abs(y), _gcd(x, y)))
    return (a.op("floordiv", common) * b).cast(x.dtype)


def _bit_count(x: Term) -> Term:
    bits, ones = abs(x).cast(DType.of(f"u{x.dtype.bytes}")), (1 << 8 * x.dtype.bytes) // 255  # a 1 in each byte
    bits = bits - ((bits >> 1) & 0x55 * ones)
    bits = (bits & 0x33 * ones) + ((bits >> 2) & 0x33 * ones)
    bits = (bits + (bits >> 4)) & 0x0F * ones
    while (half := bits.dtype.bytes // 2) > 0:
        bits = (bits + (bits >> 8 * half)).cast(DType.of(f"u{half}"))
    return bits


def _complex_tan(z: Term) -> Term:
    turned = (-z.op("imag")).op("complex", z.op("real")).op("tanh")
    return turned.op("imag").op("complex", -turned.op("real"))


def _complex_log(factor: float) -> Formula:
    def formula(z: Term) -> Term:
        natural = z.op("log")
        return (natural.op("real") * factor).op("complex", natural.op("imag") * factor)

    return formula


def _logit(p: Term) -> Term:
    s = 2 * (p - 0.5)
    return ((p < 0.3) | (p > 0.65)).where((p / (1 - p)).op("log"), s.op("log1p") - (-s).op("log1p"))


def _huber(delta: Term, r: Term) -> Term:
    return (delta < 0).where(math.inf, (abs(r) <= delta).where(0.5 * r * r, delta * (abs(r) - 0.5 * delta)))


def _x_times(name: str) -> Formula:
    def formula(x: Term, y: Term) -> Term:
        found = (x.eq(0) & ~y.op("isnan")).where(0, x * y.op(name))
        return found.op("with_derivatives", x.op("scale", y.op(name)))

    return in_double(formula)


def _square(x: Term) -> Term:
    """`abs(z) ** 2` is smooth at zero, though `abs` is not."""
    square, magnitude = x.op("square"), views.made_by(x.value, elementwise.abs_)
    if not magnitude or x.dtype.kind != "f":
        return square
    z = cast(Graph, x.emitter).term(magnitude.operands[0])
    parts = [z.op("real"), z.op("imag")] if z.dtype.kind == "c" else [z]
    return square.op("with_derivatives", reduce(Term.__add__, (part.op("square") for part in parts)))


def literal_power(x: Term, exponent: Any, as_scalar: bool = False) -> Term | None:
    """`x ** exponent` without `pow`, where that is as accurate. NumPy's own scalars follow C's `pow`."""
    if exponent is None or isinstance(exponent, complex):
        return None
    if exponent == 2:
        return _square(x)
    if x.dtype.kind in "iu":
        return None
    if exponent == 0.5:
        root = x.op("sqrt")
        return x.eq(-math.inf).where(math.inf, root + 0) if as_scalar and x.dtype.kind == "f" else root
    if exponent == -1:
        return x.op("pow", -1) if x.dtype.kind == "c" else 1 / x
    if exponent == 3 and x.dtype is not DType.F16:
        return x * x * x  # two roundings stay within 2 ULP; a longer product would not
    return x if exponent == 1 else None


_RENAMED = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "floor_divide": "floordiv",
    "remainder": "mod", "negative": "neg", "absolute": "abs", "fabs": "abs", "power": "pow", "float_power": "pow",
    "equal": "eq", "not_equal": "ne", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "not",
    "left_shift": "shl", "right_shift": "shr", "logical_and": "and", "logical_or": "or", "logical_xor": "xor",
    "logical_not": "not", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
}  # fmt: skip
_SAME_NAME = (
    "fmod sign sqrt fmax fmin copysign signbit cbrt hypot exp exp2 expm1 log log1p logaddexp sin cos sinh cosh tanh"
)

NUMPY: dict[str, Formula] = {
    **{ufunc: _op(name) for ufunc, name in _RENAMED.items()},
    **{name: _op(name) for name in _SAME_NAME.split()},
    **{name: _by_kind(_op(name), biu=_same) for name in ("floor", "ceil", "trunc")},
    "rint": _by_kind(_op("rint"), c=_on_parts("rint")),
    "less": _ordering("lt"),
    "less_equal": _ordering("le"),
    "greater": _ordering("gt"),
    "greater_equal": _ordering("ge"),
    "maximum": _extreme("maximum", "ge"),
    "minimum": _extreme("minimum", "le"),
    "isnan": _by_kind(_op("isnan"), biu=always(False)),
    "isinf": _by_kind(_op("isinf"), biu=always(False)),
    "isfinite": _by_kind(_op("isfinite"), biu=always(True)),
    "square": _square,
    "positive": _same,
    "conjugate": _by_kind(_same, c=_op("conj")),
    "reciprocal": _by_kind(lambda x: literal_power(x, -1), iu=_reciprocal_of_integer),
    "tan": _by_kind(_op("tan"), c=_complex_tan),
    "log2": _by_kind(_op("log2"), c=_complex_log(1 / math.log(2))),
    "log10": _by_kind(_op("log10"), c=_complex_log(1 / math.log(10))),
    **dict.fromkeys(("deg2rad", "radians"), _times(lambda pi: pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _times(lambda pi: 180 / pi)),
    "divmod": lambda x, y: (x.op("floordiv", y), x.op("mod", y)),
    "heaviside": _heaviside,
    "modf": _modf,
    "logaddexp2": _in_single(_logaddexp2),
    "ldexp": _ldexp,
    "frexp": _frexp,
    "nextafter": _nextafter,
    "spacing": _spacing,
    "gcd": _gcd,
    "lcm": _lcm,
    "bitwise_count": _bit_count,
}

SCIPY: dict[str, Formula] = {
    **{name: _op(name) for name in ("erf", "erfc", "expit", "cbrt", "exp2", "expm1", "log1p")},
    **{name: _op(name) for name in ("gammaln", "gamma", "betaln", "log_ndtr", "ndtri", "erfinv", "i0", "i1")},
    **dict.fromkeys(("digamma", "psi"), _op("digamma")),
    "ndtr": in_double(lambda x: (x * -math.sqrt(0.5)).op("erfc") * 0.5),
    "log_expit": lambda x: -(-x).op("logaddexp", 0),
    "entr": in_double(lambda x: x.eq(0).where(0, (x < 0).where(-math.inf, -x * x.op("log")))),
    "huber": in_double(_huber),
    "logit": in_double(_logit),
    "xlogy": _x_times("log"),
    "xlog1py": _x_times("log1p"),
}
