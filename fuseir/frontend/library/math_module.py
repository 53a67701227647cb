"""The `math` and `cmath` modules. They work in doubles, give Python numbers, and raise outside their domains."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from fuseir.frontend.arrays import Array, Number, Trace
from fuseir.frontend.library import formulas
from fuseir.frontend.library.limits import TOO_LARGE
from fuseir.frontend.library.numbers import eagerly, python_int, scalar_operand
from fuseir.frontend.library.table import Implementation, Table, is_concrete
from fuseir.ir.core import Value
from fuseir.ir.types import DType, TensorType
from fuseir.ops import library
from fuseir.ops.term import Term

table = Table("Python's math")

_DOMAIN = "math domain error"
# Where each function raises ValueError.
_OUTSIDE: dict[str, formulas.Formula] = {
    "sqrt": lambda x: x < 0,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: x.op("isinf")),
    **dict.fromkeys(("asin", "acos"), lambda x: abs(x) > 1),
    "acosh": lambda x: x < 1,
    "atanh": lambda x: abs(x) >= 1,
    "fmod": lambda x, y: (x.op("isinf") | y.eq(0)) & ~x.op("isnan") & ~y.op("isnan"),
    "pow": lambda x, y: x.op("isfinite") & y.op("isfinite") & (((x < 0) & y.op("floor").ne(y)) | (x.eq(0) & (y < 0))),
}
_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh", "pow")
_TOTAL = ("tanh", "atan", "asinh", "atan2", "erf", "erfc", "cbrt", "copysign", "isnan", "isinf", "isfinite")


def _double(trace: Trace, x: Any) -> Term:
    return trace.graph.term(scalar_operand(trace, x).value_as(DType.F64))


def _real_function(name: str, trace: Trace, /, *args: Any) -> Number:
    terms = [_double(trace, x) for x in args]
    if name in _OUTSIDE:
        trace.check((~_OUTSIDE[name](*terms)).value, "ValueError", _DOMAIN)
    known = trace.graph.scalar_constant(terms[-1].value) if name == "pow" else None
    result = None if known is None else formulas.literal_power(terms[0], float(known), as_scalar=True)
    result = terms[0].op(name, *terms[1:]) if result is None else result
    if name in _OVERFLOWING:
        fits = reduce(lambda either, x: either | x.op("isinf"), terms, ~result.op("isinf"))
        trace.check(fits.value, "OverflowError", "math range error")
    return Number(trace, result.value)


def _register(name: str, implementation: Implementation) -> None:
    module, _, function = name.partition(".")
    table(name)(eagerly(getattr(math if module == "math" else cmath, function))(implementation))


def _log(trace: Trace, x: Any, base: Any = ..., /) -> Any:
    natural = math.log(x) if is_concrete(x) and x > 0 else _real_function("log", trace, x)
    return natural if base is ... else natural / _log(trace, base)


def _rounding(name: str, trace: Trace, x: Any) -> Any:
    operand = scalar_operand(trace, x)
    if operand.python_type is int:
        return operand
    if name == "trunc" and not hasattr(operand.python_type, "__trunc__"):
        raise trace.error("TypeError", f"type {operand.python_type.__name__} doesn't define __trunc__ method")
    return python_int(trace, trace.graph.apply(name, operand.value) if operand.element.kind == "f" else operand.value)


def _by_formula(name: str, trace: Trace, /, *args: Any) -> Any:
    result = formulas.NUMPY[name](*(_double(trace, x) for x in args))
    return tuple(Number(trace, each.value) for each in result) if name == "modf" else Number(trace, result.value)


def _hypot(trace: Trace, *sides: Any) -> Number:
    first, *others = (_double(trace, side) for side in sides)
    length = reduce(lambda x, y: x.op("hypot", y), others, abs(first))
    if others:  # a part of the length has a kink at zero, where the whole has none
        unit = length.op("stop_gradient")
        squares = reduce(Term.__add__, ((side / unit).op("square") for side in (first, *others)))
        length = length.op("with_derivatives", squares.op("sqrt") * unit)
    return Number(trace, length.value)


def _dist(trace: Trace, p: Any, q: Any) -> Number:
    if len(p) != len(q):
        raise trace.error("ValueError", "both points must have the same number of dimensions")
    return _hypot(
        trace, *(Number(trace, (_double(trace, a) - _double(trace, b)).value) for a, b in zip(p, q, strict=True))
    )


def _isclose(trace: Trace, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Number:
    x, y, relative, absolute = (_double(trace, each) for each in (a, b, rel_tol, abs_tol))
    trace.check((~(relative < 0) & ~(absolute < 0)).value, "ValueError", "tolerances must be non-negative")
    near = abs(x - y) <= (relative * abs(x).op("maximum", abs(y))).op("maximum", absolute)
    return Number(trace, (x.eq(y) | (near & x.op("isfinite") & y.op("isfinite"))).value)


def _integer(trace: Trace, x: Any) -> Term:
    return trace.graph.term(trace.graph.size(trace.size(x)))


def _isqrt(trace: Trace, n: Any) -> Any:
    square = _integer(trace, n)
    trace.check((square >= 0).value, "ValueError", "isqrt() argument must be nonnegative")
    # Rounding to a double can only make the root one too large.
    root = square.cast(DType.F64).op("sqrt").cast(DType.I64)
    is_too_large = (root * root).cast(DType.U64) > square.cast(DType.U64)
    return python_int(trace, (root - is_too_large.cast(DType.I64)).value)


def _gcd(trace: Trace, *integers: Any) -> Any:
    terms = [_integer(trace, each) for each in integers]
    if all(trace.static(term.value) for term in terms):
        return math.gcd(*integers)
    divisor = abs(reduce(formulas.NUMPY["gcd"], terms))
    trace.check((divisor >= 0).value, "OverflowError", TOO_LARGE)
    return Number(trace, divisor.value)


def _counting(name: str, trace: Trace, /, *args: Any) -> Any:
    """The result may pass 64 bits, which Python can hold only if the arguments are fixed."""
    terms = [_integer(trace, each) for each in args]
    if all(trace.static(term.value) for term in terms):
        with trace.asking_numpy():
            return getattr(math, name)(*trace.concrete(args))
    return _by_python(name, trace, [term.value for term in terms], DType.I64)


def _by_python(name: str, trace: Trace, operands: Sequence[Value], dtype: DType = DType.F64) -> Number:
    attrs = {"name": f"math.{name}", "results": [TensorType(dtype)]}
    return Number(trace, trace.graph.emit(library.routine, operands, attrs)[0])


def _rare_function(name: str, trace: Trace, /, *args: Any) -> Number:
    return _by_python(name, trace, [_double(trace, x).value for x in args])


def _fsum(trace: Trace, terms: Any) -> Number:
    vector = trace.array(terms if isinstance(terms, Array) else list(terms))
    if vector.rank != 1 or vector.element.kind == "c":
        trace.unsupported("fsum of anything but real numbers")
    return _by_python("fsum", trace, [vector.value_as(DType.F64)])


def _ldexp(trace: Trace, x: Any, i: Any) -> Number:
    if trace.lift(i).python_type is not int:
        trace.unsupported("ldexp with an exponent that is not a Python int")
    return _by_python("ldexp", trace, [_double(trace, x).value, _integer(trace, i).value])


def _frexp(trace: Trace, x: Any) -> tuple[Any, Any]:
    fraction, exponent = formulas.NUMPY["frexp"](_double(trace, x))
    return Number(trace, fraction.value), python_int(trace, exponent.value)


def _complex_function(name: str, trace: Trace, z: Any) -> Number:
    x = trace.graph.term(scalar_operand(trace, z, allow_complex=True).value_as(DType.C128))
    if name == "log":
        trace.check(x.ne(0).value, "ValueError", _DOMAIN)
    result = x.op("imag").op("atan2", x.op("real")) if name == "phase" else x.op(name)
    if name in ("exp", "sin", "cos", "sinh", "cosh"):
        trace.check((~result.op("isinf") | x.op("isinf")).value, "OverflowError", "math range error")
    return Number(trace, result.value)


for _name in {*_OUTSIDE, *_OVERFLOWING, *_TOTAL}:
    _register(f"math.{_name}", _log if _name == "log" else partial(_real_function, _name))
for _name in ("floor", "ceil", "trunc"):
    _register(f"math.{_name}", partial(_rounding, _name))
for _name in ("fabs", "degrees", "radians", "modf", "nextafter"):
    _register(f"math.{_name}", partial(_by_formula, _name))
for _function in (_hypot, _dist, _isclose, _isqrt, _gcd, _ldexp, _frexp):
    _register(f"math.{_function.__name__[1:]}", _function)
for _name in ("comb", "factorial", "lcm", "perm"):
    _register(f"math.{_name}", partial(_counting, _name))
for _name in ("gamma", "lgamma", "remainder"):
    _register(f"math.{_name}", partial(_rare_function, _name))
table("math.fsum")(_fsum)
for _name in ("exp", "log", "sqrt", "sin", "cos", "sinh", "cosh", "tanh", "phase", "isnan", "isinf", "isfinite"):
    _register(f"cmath.{_name}", partial(_complex_function, _name))
