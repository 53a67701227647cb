"""Functions that work element by element but are not ufuncs."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, StandIn, Trace, layout
from fuseir.frontend.arrays.views import Part
from fuseir.frontend.library import indexing
from fuseir.frontend.library.formulas import NUMPY
from fuseir.frontend.library.rehearsal import warn_like
from fuseir.frontend.library.shapes import cycled
from fuseir.frontend.library.table import Table, deliver, integer, numpy_operand, promoted, traceable, with_derivatives
from fuseir.frontend.library.ufuncs import elementwise, mask_for
from fuseir.ir.types import DType
from fuseir.ops.term import Term

table = Table("Other elementwise functions")


@table("where")
def where(trace: Trace, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(trace.array(condition))
    if len(choices) != 2:
        raise trace.error("ValueError", "either both or neither of x and y should be given")
    operands = [trace.lift(x) for x in (condition, *choices)]
    element = DType.of(promoted(operands[1:]))
    if element.kind in "iu" and installed.WHERE_WRAPS_INTS:  # a Python int that does not fit, as an array of it would
        operands[1:] = [numpy_operand(trace, x) for x in operands[1:]]
    return trace.array(elementwise(trace, "where", Term.where, operands, [DType.BOOL, element, element]))


@table("select")
def _select(trace: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [trace.lift(x) for x in condlist], [trace.lift(x) for x in choicelist]
    if len(conditions) != len(choices) or not conditions:
        raise trace.error("ValueError", "select needs as many choices as conditions, and at least one")
    if any(condition.element is not DType.BOOL for condition in conditions):
        raise trace.error("TypeError", "the conditions of select should be boolean")
    dtype = promoted([*choices, trace.lift(default)])
    result = trace.array(default, dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = where(trace, condition, trace.array(choice, dtype), result)
    return result.copied()


@table("piecewise")
def _piecewise(trace: Trace, x: Any, condlist: Any, funclist: Any) -> Any:
    points = trace.array(x)
    conditions = [trace.array(each, bool) for each in (condlist if isinstance(condlist, list | tuple) else [condlist])]
    if not points.rank or any(each.rank != points.rank for each in conditions):
        trace.unsupported("piecewise on scalars")
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(operator.or_, conditions))
    if len(funclist) != len(conditions):
        raise trace.error("ValueError", "piecewise needs a function for each condition, and at most one more")
    result: Any = np.zeros_like(points)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = traceable(trace, piece)(points[condition]) if callable(piece) else piece
    return result


@table("clip")
def _clip(trace: Trace, a: Any, a_min: Any = ..., a_max: Any = ..., out: Any = None, **limits: Any) -> Any:
    if a_min is ... and a_max is ... and limits.keys() <= {"min", "max"}:
        return _clip_method(trace, a, out=out, **limits)
    if a_min is ... or a_max is ... or limits:
        trace.unsupported("clip with these arguments")
    return _clip_method(trace, a, a_min, a_max, out)


@table(".clip")
def _clip_method(trace: Trace, a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    x, low, high = numpy_operand(trace, a), min, max
    if x.element.kind in "iu":
        limits = np.iinfo(x.element.numpy)
        low = None if _is_python_int(low) and x.element is not DType.I64 and low <= limits.min else low
        high = None if _is_python_int(high) and x.element is not DType.I64 and high >= limits.max else high
    if low is None or high is None:
        if low is None and high is None:
            return np.positive(x, out=out)
        return np.maximum(x, low, out=out) if high is None else np.minimum(x, high, out=out)
    operands = [x, trace.lift(low), trace.lift(high)]
    formula = _clipped if all(extent == 1 for bound in operands[1:] for extent in bound.dims) else _clipped_by_arrays
    clipped = elementwise(trace, "clip", formula, operands, [DType.of(promoted(operands))] * 3)
    return deliver(trace, clipped, out, "same_kind")


def _is_python_int(x: Any) -> bool:
    return (x.python_type if isinstance(x, StandIn) else type(x)) is int


def _clipped(x: Term, low: Term, high: Term) -> Term:
    # The order of the operands decides the sign of a zero that equals a bound.
    return NUMPY["minimum"](high, NUMPY["maximum"](low, x))  # type: ignore[no-any-return]


def _clipped_by_arrays(x: Term, low: Term, high: Term) -> Term:
    return NUMPY["minimum"](NUMPY["maximum"](x, low), high)  # type: ignore[no-any-return]


@table("round", "around", ".round")
def _round(trace: Trace, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    x, places = numpy_operand(trace, a), integer(trace, decimals)
    if x.element.kind == "c":
        parts = [_round(trace, part, places).value for part in (x.real, x.imag)]
        return deliver(trace, trace.result(trace.graph.apply("complex", *parts), trace.array(x).order), out)
    if x.element.kind in "iu" and places >= 0:
        return x if installed.ROUND_RETURNS_INTS and out is None else deliver(trace, x.copy("K"), out)
    if places == 0:
        return np.rint(x, out=out)
    if x.element is DType.BOOL or (x.element.kind == "f" and isinstance(out, Array) and out.element is not x.element):
        trace.unsupported("rounding to decimals in these types")
    scale = 10.0 ** abs(places)
    rounded = np.rint(x * scale) / scale if places > 0 else np.rint(x / scale) * scale
    return deliver(trace, rounded.astype(x.dtype, _c_or_fortran(x)), out)


def _c_or_fortran(x: Any) -> str:
    """The order of a result that NumPy allocates itself, and not through a ufunc."""
    return "F" if x.rank > 1 and x.order != layout.c_order(x.rank) and x.order_for("A")[0] else "C"


@table("fix")
def _fix(trace: Trace, x: Any, out: Any = None) -> Any:
    warn_like(trace, np.fix, 1.0)
    return np.trunc(trace.lift(x), out=out)


# Complex numbers


def _part(name: str, trace: Trace, val: Any) -> Any:
    if isinstance(val, int | float | complex | np.generic):
        return getattr(val, name)
    x = trace.lift(val)
    if isinstance(x, Number):
        return getattr(x, name)
    if x.element.kind == "c":
        if isinstance(x, Array):
            return x.through(Part(name), x.dims, x.weights, x.element.real)
        return trace.result(trace.graph.apply(name, x.value))
    if name == "real":
        return x
    zeros = trace.like(x, trace.graph.full(x.dims, 0, x.element))
    if isinstance(zeros, Array):
        zeros = zeros.copied(zeros.order_for(_c_or_fortran(x)))
        zeros.writeable = False
    return zeros


for _name in ("real", "imag"):
    table(_name)(partial(_part, _name))
    table(f".{_name}", is_property=True)(partial(_part, _name))


@table(".conj", ".conjugate")
def _conjugate(trace: Trace, x: Any) -> Any:
    return np.conjugate(x) if x.element.kind == "c" else x


@table("angle")
def _angle(trace: Trace, z: Any, deg: Any = False) -> Any:
    x = numpy_operand(trace, z)
    radians = np.arctan2(x.imag, x.real) if x.element.kind == "c" else np.arctan2(0, x)
    return radians * (180 / math.pi) if deg else radians


@table("iscomplex")
def _iscomplex(trace: Trace, x: Any) -> Any:
    z = numpy_operand(trace, x)
    return z.imag != 0 if z.element.kind == "c" else trace.result(trace.graph.full(z.dims, False, DType.BOOL))


@table("isreal")
def _isreal(trace: Trace, x: Any) -> Any:
    return _part("imag", trace, x) == 0


# Special values and closeness


@table("sinc")
def _sinc(trace: Trace, x: Any) -> Any:
    angle = math.pi * numpy_operand(trace, x)
    nonzero = where(trace, angle, angle, float(np.finfo(angle.dtype).eps))
    quotient, series = np.sin(nonzero) / nonzero, 1
    # Near zero, the terms of the quotient's derivatives cancel. Taylor's series has no such loss.
    for k in range(18, 0, -2):
        series = 1 - series * (angle * angle) / (k * (k + 1))
    return with_derivatives(quotient, where(trace, abs(angle) < 0.5, series, quotient))


def _is_infinity(sign: int, trace: Trace, x: Any, out: Any = None) -> Any:
    operand = numpy_operand(trace, x)
    if operand.element.kind == "c":
        raise trace.error("TypeError", "the sign of a complex infinity is ambiguous")
    return np.equal(operand, sign * math.inf, out=out)


table("isposinf")(partial(_is_infinity, 1))
table("isneginf")(partial(_is_infinity, -1))


@table("nan_to_num")
def _nan_to_num(trace: Trace, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    array: Any = trace.array(x)
    if array is not x and copy is not None and not copy:
        raise trace.error("ValueError", "unable to avoid a copy while creating an array as requested")
    array = array.copied(array.order_for("K")) if copy else array
    if array.element.kind in "fc":
        limits = np.finfo(array.element.real.numpy)
        for part in (array.real, array.imag) if array.element.kind == "c" else (array,):
            masks = np.isnan(part), part == math.inf, part == -math.inf
            fills = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
            for mask, fill in zip(masks, fills, strict=True):
                _copyto(trace, part, fill, where=mask)
    return array if array.rank else array[()]


@table("isclose")
def _isclose(trace: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x: Any = trace.lift(a)
    y: Any = trace.lift(b)
    if not isinstance(y, Number):
        y = y.astype(np.result_type(y.dtype, 1.0), copy=False)
    elif y.element.kind in "bi":
        y = Number(trace, y.value_as(DType.F64))
    x = numpy_operand(trace, x) if isinstance(y, Number) else x
    close = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@table("allclose")
def _allclose(trace: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Number:
    return Number(trace, _isclose(trace, a, b, rtol, atol, equal_nan).all().value)


@table("array_equal")
def _array_equal(trace: Trace, a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = trace.array(a1), trace.array(a2)
    if x.shape != y.shape:
        return False
    same = x == y
    return Number(trace, (same | (np.isnan(x) & np.isnan(y)) if equal_nan else same).all().value)


# Writes under a mask


def _destination(trace: Trace, dst: Any) -> Array:
    if not isinstance(dst, Array):
        trace.unsupported(f"a write to a value of type {type(dst).__name__}")
    dst.ensure_writeable()
    return dst


@table("copyto")
def _copyto(trace: Trace, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = _destination(trace, dst), trace.lift(src)
    given = promoted([target, source]) if isinstance(source, Number) else source.element.numpy
    if not np.can_cast(given, target.element.numpy, casting):
        raise trace.error("TypeError", f"cannot cast {given} to {target.dtype} according to the rule '{casting}'")
    value = trace.broadcast_to(source.value_as(target.element), target.dims)
    if where is not True:
        value = trace.graph.apply("where", mask_for(trace, where, target.dims), value, target.value)
    target.write(value)


@table("putmask")
def _putmask(trace: Trace, a: Any, /, mask: Any, values: Any) -> None:
    target, chosen, source = _destination(trace, a), trace.array(mask, bool), trace.lift(values)
    _copyto(
        trace,
        target,
        cycled(source, target),
        "safe" if isinstance(values, Array) else "unsafe",
        chosen.reshape(target.shape),
    )


@table(".fill")
def _fill(trace: Trace, a: Any, value: Any) -> None:
    destination = _destination(trace, a)
    if trace.lift(value).rank:
        indexing.refuse_sequence(trace, value, destination.element)
    indexing.assign(destination, indexing.as_item(trace, value, destination.element))
