"""Python's complex arithmetic from 3.14, which follows Annex G of the C standard where NumPy's does not.

A real operand has no imaginary part, and an infinity is recovered from a result whose parts are both NaN.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable

from fuseir.ops import control
from fuseir.ops.graph import Graph
from fuseir.ops.math.complex_arithmetic import join, parts
from fuseir.ops.term import Term

OPERATORS = ("add", "sub", "mul", "truediv")


def operate(graph: Graph, name: str, left: Term, right: Term) -> Term:
    """Each operand is f64 or c128, and one at least is complex."""
    function = getattr(operator, name)
    if right.dtype.kind == "f":
        real, imag = parts(left)
        return join(function(real, right), imag if name in ("add", "sub") else function(imag, right))
    if left.dtype.kind == "f":
        real, imag = parts(right)
        if name != "truediv":
            return join(function(left, real), {"add": imag, "sub": -imag}[name] if name != "mul" else left * imag)
        return _unless_lost(graph, _real_quotient(left, real, imag), lambda nan: _over_infinity(left, right, nan))
    if name in ("add", "sub"):
        return function(left, right)  # type: ignore[no-any-return]
    recover = _recovered_product if name == "mul" else _recovered_quotient
    return _unless_lost(graph, function(left, right), functools.partial(recover, left, right))


def _real_quotient(a: Term, c: Term, d: Term) -> Term:
    is_flat = abs(c) >= abs(d)
    major, minor = is_flat.where(c, d), is_flat.where(d, c)
    ratio = minor / major
    divisor = major + minor * ratio
    return join(is_flat.where(a, a * ratio) / divisor, -is_flat.where(a * ratio, a) / divisor)


def _unless_lost(graph: Graph, result: Term, recover: Callable[[Term], Term]) -> Term:
    real, imag = parts(result)
    is_lost = real.op("isnan") & imag.op("isnan")
    with graph.inside(scope := graph.new_scope()):
        recovered = recover(result)
    arms = [scope.close([recovered.value]), graph.new_scope().close([result.value])]
    return graph.term(graph.emit(control.if_, [is_lost.value], {}, arms)[0])


def _any_infinite(terms: Iterable[Term]) -> Term:
    return functools.reduce(operator.or_, (term.op("isinf") for term in terms))


def _direction(z: Term) -> list[Term]:
    """The parts of an infinite number as ones and zeros. Those of any other stay, with zero for NaN."""
    is_infinite = z.op("isinf")
    sizes = (is_infinite.where(x.op("isinf").cast(x.dtype), x.op("isnan").where(x.like(0), x)) for x in parts(z))
    return [size.op("copysign", x) for size, x in zip(sizes, parts(z), strict=True)]


def _recovered_product(z: Term, w: Term, lost: Term) -> Term:
    (a, b), (c, d) = _direction(z), _direction(w)
    is_infinite = _any_infinite([z, w, *(x * y for x in parts(z) for y in parts(w))])
    return is_infinite.where(join((a * c - b * d) * math.inf, (a * d + b * c) * math.inf), lost)


def _recovered_quotient(z: Term, w: Term, lost: Term) -> Term:
    (a, b), (c, d) = _direction(z), _direction(w)
    scale = z.op("isinf").where(a.like(math.inf), 0.0)
    has_limit = (z.op("isinf") & w.op("isfinite")) | (w.op("isinf") & z.op("isfinite"))
    return has_limit.where(join((a * c + b * d) * scale, (b * c - a * d) * scale), lost)


def _over_infinity(a: Term, w: Term, lost: Term) -> Term:
    c, d = _direction(w)
    return (w.op("isinf") & a.op("isfinite")).where(join(a * c * 0.0, -a * d * 0.0), lost)
