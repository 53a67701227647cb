"""Conversions to Python's and NumPy's scalar types, and the attributes of Python's numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, Scalar, StandIn, Trace
from fuseir.frontend.library.limits import TOO_LARGE
from fuseir.frontend.library.rehearsal import warn_like
from fuseir.frontend.library.table import Implementation, Table, integer, is_concrete
from fuseir.ir.core import Value
from fuseir.ir.types import DType
from fuseir.ops import sources
from fuseir.ops.term import Term

table = Table("Scalars")
_EXACT_POWERS_OF_TEN = 22


def eagerly(function: Callable[..., Any]) -> Callable[[Implementation], Implementation]:
    """Call the real function when no argument is a stand-in."""

    def decorate(implementation: Implementation) -> Implementation:
        @wraps(implementation)
        def call(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
            if not is_concrete(*args, *kwargs.values()):
                return implementation(trace, *args, **kwargs)
            with trace.asking_numpy():
                return function(*args, **kwargs)

        return call

    return decorate


def scalar_operand(trace: Trace, x: Any, allow_complex: bool = False) -> StandIn:
    operand = trace.lift(x)
    if isinstance(operand, Array) and operand.rank and installed.converts_single_elements() and operand.size == 1:
        warn_like(trace, float, np.ones(1))
        operand = operand.reshape(())
    if operand.rank:
        raise trace.error("TypeError", "only 0-dimensional arrays can be converted to Python scalars")
    if operand.element.kind == "c" and not allow_complex and not isinstance(operand, Scalar):
        raise trace.error("TypeError", "must be a real number, not complex")
    return operand


def python_int(trace: Trace, value: Value) -> Any:
    """A bool, an integer or a whole float as a Python int."""
    graph, x = trace.graph, trace.graph.term(value)
    if x.dtype.kind in "fc":
        x = x.cast(DType.F64)
        trace.check((~x.op("isnan")).value, "ValueError", "cannot convert float NaN to integer")
        trace.check(((x >= -(2.0**63)) & (x < 2.0**63)).value, "OverflowError", TOO_LARGE)
    elif x.dtype is DType.U64:
        trace.check((x < 2**63).value, "OverflowError", TOO_LARGE)
    value = graph.cast(x.value, DType.I64)
    static = trace.static(value)
    is_size = value.op and value.op.definition is sources.size
    if is_size or (static and (not static.varies or (static.on_entry and static.exact))):
        return trace.number(trace.symbol_for(value))
    return Number(trace, value)


def to_python(trace: Trace, value: Value) -> Any:
    """As `item`."""
    kind = value.type.dtype.kind
    if kind in "iu":
        return python_int(trace, value)
    return Number(trace, trace.graph.cast(value, {"b": DType.BOOL, "f": DType.F64, "c": DType.C128}[kind]))


@table("builtins.int")
@eagerly(int)
def _int(trace: Trace, x: Any) -> Any:
    operand = scalar_operand(trace, x)
    return operand if operand.python_type is int else python_int(trace, operand.value)


@table("operator.index")
def _index(trace: Trace, x: Any) -> Any:
    return trace.number(trace.size(x))


@table("builtins.float")
@eagerly(float)
def _float(trace: Trace, x: Any) -> Any:
    return Number(trace, scalar_operand(trace, x).value_as(DType.F64))


@table("builtins.complex")
@eagerly(complex)
def _complex(trace: Trace, real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return Number(trace, scalar_operand(trace, real, allow_complex=True).value_as(DType.C128))
    parts = [scalar_operand(trace, part, allow_complex=True) for part in (real, imag)]
    if any(part.element.kind == "c" for part in parts):
        trace.unsupported("complex() of two complex numbers")
    return Number(trace, trace.graph.apply("complex", *(part.value_as(DType.F64) for part in parts)))


@table("builtins.bool", "operator.truth")
def _bool(trace: Trace, x: Any = False) -> Any:
    if not isinstance(x, StandIn):
        if not (is_concrete(x) or isinstance(x, list | tuple)):
            return _bool(trace, trace.lift(x))
        return bool(x)
    if x.python_type is bool:
        return x
    truth = trace.truth(x)
    return truth if isinstance(truth, bool) else Number(trace, truth)


@table("operator.not_")
def _not(trace: Trace, x: Any) -> Any:
    truth = _bool(trace, x)
    if isinstance(truth, bool):
        return not truth
    opposite = [-1 - truth.conditions[0]] if len(truth.conditions) == 1 else []
    return Number(trace, trace.graph.apply("not", truth.value), opposite)


@table("builtins.len")
def _len(trace: Trace, x: Any) -> Any:
    if isinstance(x, Array):
        return trace.number(x.length())
    if isinstance(x, StandIn):
        raise trace.error("TypeError", f"object of type '{x.python_type.__name__}' has no len()")
    with trace.asking_numpy():
        return len(x)


@table("builtins.round")
@eagerly(round)
def _round(trace: Trace, number: Any, ndigits: Any = None) -> Any:
    x = trace.lift(number)
    if not hasattr(x.python_type, "__round__") or x.element.kind == "c":
        raise trace.error("TypeError", f"type {x.python_type.__name__} doesn't define __round__ method")
    if ndigits is None:
        return _int(trace, Scalar(trace, trace.graph.apply("rint", x.value)) if x.element.kind == "f" else x)
    if isinstance(x, Scalar):
        return np.round(x, ndigits)
    places = integer(trace, ndigits)
    if x.element.kind == "f" and 0 <= places <= _EXACT_POWERS_OF_TEN:
        return Number(trace, _to_places(trace.graph.term(x.value), 10.0**places).value)
    return +x if x.element.kind != "f" and places >= 0 else round(x.concrete(), places)


def _halves(x: Term) -> tuple[Term, Term]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _to_places(x: Term, scale: float) -> Term:
    """Python rounds the exact decimal value, so the error of the scaling decides what looks like a tie."""
    scaled, (a, b), (c, d) = x * scale, _halves(x), _halves(x.like(scale))
    error = a * c - scaled + a * d + b * c + b * d
    nearest = scaled.op("rint")
    is_false_tie = abs(scaled - nearest).eq(0.5) & error.ne(0)
    whole = is_false_tie.where(scaled + x.like(0.5).op("copysign", error), nearest)
    return (abs(scaled) < 2.0**53).where((whole / scale).op("copysign", x), x)


def _numpy_scalar(kind: type, trace: Trace, x: Any = 0) -> Any:
    if is_concrete(x) and not isinstance(x, list | tuple | range):
        with trace.asking_numpy(), np.errstate(all="ignore"):
            return kind(x)
    array = trace.array(x, kind)
    return array if array.rank else Scalar(trace, array.value)


for _kind in (dtype.numpy.type for dtype in DType):
    table(_kind.__name__)(partial(_numpy_scalar, _kind))


@table("number.real", is_property=True)
def _real(trace: Trace, x: Number) -> Any:
    return Number(trace, trace.graph.apply("real", x.value)) if x.element.kind == "c" else +x


@table("number.imag", is_property=True)
def _imag(trace: Trace, x: Number) -> Any:
    if x.element.kind == "c":
        return Number(trace, trace.graph.apply("imag", x.value))
    return 0.0 if x.element.kind == "f" else 0


@table("number.conjugate")
def _conjugate(trace: Trace, x: Number) -> Any:
    return Number(trace, trace.graph.apply("conj", x.value)) if x.element.kind == "c" else +x


@table("number.is_integer", ".is_integer")
def _is_integer(trace: Trace, x: StandIn) -> Any:
    if x.element.kind != "f":
        return True
    term = trace.graph.term(x.value)
    return Number(trace, (term - term.op("trunc")).eq(0).value)


@table("number.bit_length")
def _bit_length(trace: Trace, x: Number) -> Any:
    return int(x).bit_length()
