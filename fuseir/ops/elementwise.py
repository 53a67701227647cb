"""Ops that work on each element alone. Their operands have one shape and, unless noted, one element type."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fuseir.errors import DTypeError, ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, OpDef, Value
from fuseir.ir.types import DType, TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.chain_rule import Cotangents, Partials, as_vjp, by_partials, times, within_window
from fuseir.ops.math import (
    complex_arithmetic,
    conversions,
    elementary,
    integers,
    remainders,
)
from fuseir.ops.rules import (
    ANY,
    BITS,
    BOOLS,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTS,
    NUMBERS,
    ORDERED,
    REALS,
    check_kind,
    common_dtype,
    describe_kinds,
    each_element,
)
from fuseir.ops.term import Term

Expansion = Callable[..., Term]


def elementwise(
    name: str,
    doc: str,
    accepts: str,
    reference: Callable[..., Any],
    *,
    arity: int | None = 1,
    result: Callable[..., DType] = lambda dtype: dtype,
    conditions: int = 0,
    attributes: Mapping[str, Attribute] | None = None,
    simplify: Callable[..., Value | None] | None = None,
    partials: Partials | None = None,
    cotangents: Cotangents | None = None,
    **fields: Any,
) -> OpDef:
    """`result` maps the operands' element type to the result's. The first `conditions` operands are bool.

    The derivative is given by `partials` or, where multiplying by those would not do, by `cotangents`.
    """

    def infer(*types: TensorType, **attrs: Any) -> TensorType:
        if not types:
            raise VerifyError("needs an operand")
        for other in types[1:]:
            if other.shape != types[0].shape:
                raise ShapeError(f"needs operands of one shape, not {types[0]} and {other}")
        for condition in types[:conditions]:
            check_kind(condition.dtype, BOOLS)
        dtype = common_dtype(types[conditions:])
        check_kind(dtype, accepts)
        return TensorType(result(dtype, **attrs), types[0].shape)

    def fold(graph: OpBuilder, *operands: Value, **attrs: Any) -> Value | None:
        simpler = simplify(graph, *operands, **attrs) if simplify else None
        return simpler or graph.fold_elementwise(definition, operands, attrs)

    if formula := by_partials(partials) if partials else cotangents:
        fields["vjp"] = as_vjp(formula)
    fields["subscripts"] = each_element
    doc = f"{doc} Takes {describe_kinds(accepts)}."
    definition = OpDef(name, Family.ELEMENTWISE, doc, infer, reference, arity, attributes or {}, fold=fold, **fields)
    return definition


def binary(name: str, doc: str, accepts: str, reference: Callable[..., Any], **fields: Any) -> OpDef:
    return elementwise(name, doc, accepts, reference, arity=2, **fields)


def predicate(name: str, doc: str, accepts: str, reference: Callable[..., Any], arity: int = 2, **fields: Any) -> OpDef:
    return elementwise(name, doc, accepts, reference, arity=arity, result=lambda dtype: DType.BOOL, **fields)


def by_kind(*, ints: Expansion | None = None, floats: Expansion, complexes: Expansion | None = None) -> Expansion:
    """An expansion that has a formula for each kind of element type."""
    formulas = {"i": ints, "u": ints, "f": floats, "c": complexes}
    return lambda *terms: (formulas[terms[0].dtype.kind] or floats)(*terms)


def _flat(*terms: Term) -> list[None]:
    return [None] * (len(terms) - 1)


def _to_chosen(g: Term, x: Term, y: Term, chosen: Term) -> Sequence[Term]:
    """A tie is shared equally. The operand not chosen gets zero, even from a NaN."""
    weight = x.eq(y).where(x.like(0.5), chosen.eq(x).cast(x.dtype))
    weights = [weight, 1 - weight]
    return [each.op("scale", g) for each in weights]


def _abs_cotangents(g: Term, x: Term, y: Term) -> Sequence[Term]:
    if x.dtype.kind == "c":
        return [times(g.cast(x.dtype), x.op("sign").op("conj"))]
    return [times(g, x.op("sign"))]


def _sign_cotangents(g: Term, x: Term, unit: Term) -> Sequence[Term | None]:
    if x.dtype.kind != "c":
        return [None]
    radial = (g * unit).op("real").cast(x.dtype) * unit.op("conj")
    return [times(g - radial, (1 / abs(x)).cast(x.dtype))]


def _scale_cotangents(g: Term, x: Term, y: Term, z: Term) -> list[Term]:
    """Where `x` is zero, `y` was not chosen. A NaN may pass neither from it nor to it."""

    def finite(term: Term) -> Term:
        return (x.eq(0) & ~term.op("isfinite")).where(0, term)

    return [times(g, finite(y)), times(finite(g), x)]


# Arithmetic

sum_ = elementwise(
    "sum",
    "Adds any number of operands, from the left.",
    ANY,
    lambda *xs: reduce(np.add, xs),
    arity=None,
    decompose=lambda graph, *xs: reduce(lambda x, y: graph.apply("add", x, y), xs),
    partials=lambda *terms: [1] * (len(terms) - 1),
)
add = binary(
    "add",
    "`x + y`.",
    ANY,
    np.add,
    partials=lambda x, y, z: [1, 1],
    as_size=lambda op, index, x, y: x + y,
    expansion=complex_arithmetic.add,
)
sub = binary(
    "sub",
    "`x - y`.",
    NUMBERS,
    np.subtract,
    partials=lambda x, y, z: [1, -1],
    as_size=lambda op, index, x, y: x - y,
    expansion=complex_arithmetic.sub,
)
mul = binary(
    "mul",
    "`x * y`.",
    ANY,
    np.multiply,
    partials=lambda x, y, z: [y, x],
    as_size=lambda op, index, x, y: x * y,
    expansion=complex_arithmetic.mul,
)
div = binary(
    "div",
    "`x / y`.",
    INEXACT,
    np.divide,
    partials=lambda x, y, z: [1 / y, -z * (1 / y)],
    expansion=complex_arithmetic.div,
    cost=8,
)
floordiv = binary(
    "floordiv",
    "`x // y`; an integer over zero is 0.",
    REALS,
    np.floor_divide,
    partials=_flat,
    expansion=by_kind(ints=integers.floordiv, floats=remainders.floordiv),
    cost=20,
)
mod = binary(
    "mod",
    "`x % y`, with the sign of `y`.",
    REALS,
    np.mod,
    partials=lambda x, y, z: [1, -x.op("floordiv", y)],
    expansion=by_kind(ints=integers.mod, floats=remainders.mod),
    cost=20,
)
fmod = binary(
    "fmod",
    "The remainder with the sign of `x`.",
    REALS,
    np.fmod,
    partials=lambda x, y, z: [1, ((z - x) / y).op("rint")],
    expansion=by_kind(ints=integers.fmod, floats=remainders.fmod),
    cost=20,
)
neg = elementwise("neg", "`-x`.", NUMBERS, np.negative, partials=lambda x, y: [-1], expansion=complex_arithmetic.neg)
abs_ = elementwise(
    "abs",
    "`abs(x)`.",
    ANY,
    np.abs,
    result=lambda t: t.real,
    cotangents=_abs_cotangents,
    expansion=complex_arithmetic.magnitude,
)
sign = elementwise(
    "sign",
    "-1, 0, 1 or NaN.",
    NUMBERS,
    np.sign,
    cotangents=_sign_cotangents,
    expansion=by_kind(ints=elementary.integer_sign, floats=elementary.sign, complexes=complex_arithmetic.sign),
    cost=3,
)
square = elementwise("square", "`x * x`.", NUMBERS, np.square, partials=lambda x, y: [2 * x], expansion=lambda x: x * x)
sqrt = elementwise(
    "sqrt",
    "The square root.",
    INEXACT,
    np.sqrt,
    partials=lambda x, y: [0.5 / y],
    expansion=complex_arithmetic.sqrt,
    cost=8,
)
rsqrt = elementwise(
    "rsqrt",
    "`1 / sqrt(x)`, rounded after each step.",
    INEXACT,
    lambda x: 1 / np.sqrt(x),
    partials=lambda x, y: [-0.5 * y / x],
    expansion=elementary.rsqrt,
    cost=16,
)
maximum = binary("maximum", "The larger; NaN wins.", ORDERED, np.maximum, cotangents=_to_chosen, cost=2)
minimum = binary("minimum", "The smaller; NaN wins.", ORDERED, np.minimum, cotangents=_to_chosen, cost=2)
fmax = binary(
    "fmax", "The larger; NaN loses.", ORDERED, np.fmax, cotangents=_to_chosen, expansion=elementary.fmax, cost=2
)
fmin = binary(
    "fmin", "The smaller; NaN loses.", ORDERED, np.fmin, cotangents=_to_chosen, expansion=elementary.fmin, cost=2
)
copysign = binary(
    "copysign",
    "`x` with the sign of `y`.",
    FLOATS,
    np.copysign,
    partials=lambda x, y, z: [x.op("sign") * z.op("sign"), None],
)
scale = binary(
    "scale",
    "`x * y`, but zero wherever `x` is zero. Cotangents use it, so a branch not chosen leaks no NaN.",
    INEXACT,
    lambda x, y: np.where(x == 0, x.dtype.type(0), x * y),
    cotangents=_scale_cotangents,
    expansion=lambda x, y: x.eq(0).where(0, x * y),
    cost=2,
)

# Rounding

floor = elementwise("floor", "Rounds down.", FLOATS, np.floor, partials=_flat)
ceil = elementwise("ceil", "Rounds up.", FLOATS, np.ceil, partials=_flat)
trunc = elementwise("trunc", "Rounds towards zero.", FLOATS, np.trunc, partials=_flat)
rint = elementwise("rint", "Rounds to the nearest, and ties to even.", FLOATS, np.rint, partials=_flat)

# Comparisons and logic

eq = predicate("eq", "`x == y`.", ANY, np.equal, expansion=complex_arithmetic.eq)
ne = predicate("ne", "`x != y`.", ANY, np.not_equal, expansion=complex_arithmetic.ne)
lt = predicate("lt", "`x < y`.", ORDERED, np.less)
le = predicate("le", "`x <= y`.", ORDERED, np.less_equal)
gt = predicate("gt", "`x > y`.", ORDERED, np.greater)
ge = predicate("ge", "`x >= y`.", ORDERED, np.greater_equal)
isnan = predicate(
    "isnan",
    "Whether it is NaN.",
    INEXACT,
    np.isnan,
    arity=1,
    expansion=by_kind(floats=elementary.isnan, complexes=complex_arithmetic.isnan),
)
isinf = predicate(
    "isinf",
    "Whether it is infinite.",
    INEXACT,
    np.isinf,
    arity=1,
    expansion=by_kind(floats=elementary.isinf, complexes=complex_arithmetic.isinf),
)
isfinite = predicate(
    "isfinite",
    "Whether it is finite.",
    INEXACT,
    np.isfinite,
    arity=1,
    expansion=by_kind(floats=elementary.isfinite, complexes=complex_arithmetic.isfinite),
)
signbit = predicate(
    "signbit", "Whether the sign bit is set.", FLOATS, np.signbit, arity=1, expansion=elementary.signbit
)
and_ = binary("and", "`x & y`.", BITS, np.bitwise_and)
or_ = binary("or", "`x | y`.", BITS, np.bitwise_or)
xor = binary("xor", "`x ^ y`.", BITS, np.bitwise_xor)
not_ = elementwise("not", "`~x`.", BITS, np.invert)
shl = binary("shl", "`x << y`; a count past the width gives 0.", INTS, np.left_shift)
shr = binary("shr", "`x >> y`; a count past the width leaves only the sign.", INTS, np.right_shift)


def _simplify_where(graph: OpBuilder, condition: Value, x: Value, y: Value) -> Value | None:
    known = graph.scalar_constant(condition)
    return x if x is y else None if known is None else x if known else y


where = elementwise(
    "where",
    "The second operand where the first, a `bool`, is true; else the third.",
    ANY,
    np.where,
    arity=3,
    conditions=1,
    simplify=_simplify_where,
    cotangents=lambda g, condition, x, y, z: [None, condition.where(g, 0), condition.where(0, g)],
)

# Conversions


def _same_width(source: DType, dtype: DType) -> DType:
    if source.bytes != dtype.bytes or dtype.kind not in REALS:
        raise DTypeError(f"cannot read {source} as {dtype}", help="it needs an integer or float type of the same width")
    return dtype


def _complex_of(part: DType) -> DType:
    if part is DType.F16:
        raise DTypeError("cannot take f16", help="`cast` the parts to f32")
    return DType.C64 if part is DType.F32 else DType.C128


def _join(real: Any, imag: Any) -> Any:
    joined = np.empty(real.shape, np.result_type(real.dtype, np.complex64))
    joined.real, joined.imag = real, imag
    return joined


cast = elementwise(
    "cast",
    "Converts as `astype` does.",
    ANY,
    lambda x, dtype: (x if dtype.kind in "bc" else x.real).astype(dtype.numpy),
    result=lambda source, dtype: dtype,
    attributes={"dtype": Attribute(Kind.DTYPE)},
    simplify=lambda graph, x, dtype: x if x.type.dtype is dtype else None,
    cotangents=lambda g, x, y: [g.cast(x.dtype)],
    expansion=conversions.cast,
)
bitcast = elementwise(
    "bitcast",
    "The same bits as another type.",
    REALS,
    lambda x, dtype: x.view(dtype.numpy),
    result=_same_width,
    attributes={"dtype": Attribute(Kind.DTYPE)},
    cost=0,
)
copy = elementwise(
    "copy",
    "The operand.",
    ANY,
    np.copy,
    partials=lambda x, y: [1],
    sparse_vjp=lambda graph, op, cotangent: cotangent,
    expansion=lambda x: x,
    cost=0,
)
stop_gradient = elementwise(
    "stop_gradient",
    "The operand, with a derivative of zero.",
    ANY,
    np.copy,
    partials=_flat,
    differentiated=lambda op: (),
    decompose=lambda _, x: x,
)
real = elementwise(
    "real",
    "The real part.",
    COMPLEX,
    np.real,
    result=lambda t: t.real,
    cotangents=lambda g, z, x: [g.cast(z.dtype)],
    sparse_vjp=within_window,
    cost=0,
)
imag = elementwise(
    "imag",
    "The imaginary part.",
    COMPLEX,
    np.imag,
    result=lambda t: t.real,
    cotangents=lambda g, z, y: [g.like(0).op("complex", -g)],
    sparse_vjp=within_window,
    cost=0,
)
complex_ = binary(
    "complex",
    "Joins a real and an imaginary part.",
    FLOATS,
    _join,
    result=_complex_of,
    cotangents=lambda g, x, y, z: [g.op("real"), -g.op("imag")],
    cost=0,
)
conj = elementwise(
    "conj",
    "The conjugate.",
    COMPLEX,
    np.conj,
    cotangents=lambda g, z, w: [g.op("conj")],
    expansion=complex_arithmetic.conj,
)
