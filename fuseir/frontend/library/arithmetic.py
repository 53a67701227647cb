"""Operators on Python scalars. Ints stay symbolic where they can, and what Python would raise is raised."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from fuseir import installed
from fuseir.frontend.arrays import Number, Trace
from fuseir.frontend.library import python_complex
from fuseir.frontend.library.formulas import literal_power
from fuseir.frontend.library.limits import COMPLEX_BASE, FLOAT_BASE, TOO_LARGE
from fuseir.ir.core import Value
from fuseir.ir.sizes import Compound, Monomial, Size, product, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import library
from fuseir.ops.term import Term

_OPS = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floordiv", "mod": "mod",
    "and_": "and", "or_": "or", "xor": "xor", "eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge",
}  # fmt: skip
_COMPARISONS: dict[str, Callable[[Size], list[Size]]] = {
    "eq": lambda gap: [gap, -gap],
    "ne": lambda gap: [],
    "lt": lambda gap: [-gap - 1],
    "le": lambda gap: [-gap],
    "gt": lambda gap: [gap - 1],
    "ge": lambda gap: [gap],
}
_WIDENING = [DType.BOOL, DType.I64, DType.F64, DType.C128]
_LONGEST_PRODUCT = 8
# A counter that moves by less than this would run for years before it overflowed, so it is not checked.
_SMALL_STEP = 256
_LEAST_INT = -(2**63)
_EXACT_AS_FLOAT = 2**53


def python_operator(trace: Trace, function: Callable[..., Any], *operands: Number) -> Any:
    name = function.__name__
    literals = [x.literal for x in operands]
    with trace.asking_numpy():
        if None not in literals:
            return function(*literals)
        function(*(x.python_type(1) for x in operands))
    if name == "divmod":
        return operands[0] // operands[1], operands[0] % operands[1]
    dtype = max((x.element for x in operands), key=_WIDENING.index)
    if dtype is DType.BOOL and name not in ("and_", "or_", "xor"):
        dtype = DType.I64
    if dtype is DType.I64:
        if (symbolic := _on_sizes(trace, name, *operands)) is not None:
            return symbolic
        if not all(map(_fits_64_bits, literals)) and name != "truediv":
            if name in _COMPARISONS:
                return function(*(literal or 0 for literal in literals))
            raise trace.error("OverflowError", TOO_LARGE)
    if name in _COMPARISONS and dtype is DType.F64 and not all(_is_exact_as_float(trace, x) for x in operands):
        return _compared_exactly(trace, name, *operands)
    if name == "pow":
        return _power(trace, operands[0], operands[1], dtype)
    if name in ("truediv", "floordiv", "mod"):
        _ensure_nonzero(trace, operands[1])
    if name == "truediv" and dtype is DType.I64:
        if all(map(_fits_64_bits, literals)) and any(_is_seen_to_round(trace, x) for x in operands):
            return _divided_by_python(trace, *operands)
        dtype = DType.F64
    if dtype is DType.C128 and installed.COMPLEX_FOLLOWS_C and name in python_complex.OPERATORS:
        left, right = (trace.graph.term(x.value_as(dtype if x.element is dtype else DType.F64)) for x in operands)
        return Number(trace, python_complex.operate(trace.graph, name, left, right).value)
    terms = [trace.graph.term(x.value_as(dtype)) for x in operands]
    if dtype is DType.I64 and name in _ON_INTS:
        return Number(trace, _ON_INTS[name](trace, *terms).value)
    result = terms[0].op(_OPS[name], terms[1]) if name in _OPS else terms[0] if name == "pos" else function(*terms)
    return Number(trace, result.value)


def _fits_64_bits(literal: int | None) -> bool:
    return literal is None or _LEAST_INT <= literal < 2**63


def _ensure_nonzero(trace: Trace, divisor: Number) -> None:
    symbolic = divisor.symbolic
    if divisor.literal == 0:
        raise trace.error("ZeroDivisionError", "division by zero")
    if divisor.literal is None and (symbolic is None or trace.equal(symbolic, 0) is not False):
        trace.check(divisor.value_as(DType.BOOL), "ZeroDivisionError", "division by zero")


# Ints beside floats


def _is_exact_as_float(trace: Trace, x: Number) -> bool:
    if x.element is not DType.I64:
        return True
    if x.literal is not None:
        return bool(abs(x.literal) <= _EXACT_AS_FLOAT)
    return (symbolic := x.symbolic) is not None and all(trace.decide(_EXACT_AS_FLOAT + symbolic * s) for s in (1, -1))


def _is_seen_to_round(trace: Trace, x: Number) -> bool:
    """Whether a float cannot hold the int, as far as that is known on entry."""
    if x.literal is not None:
        return bool(x.literal != float(x.literal))
    if (symbolic := x.symbolic) is not None:
        return any(trace.decide(_EXACT_AS_FLOAT + symbolic * sign) is False for sign in (1, -1))
    if x.element is not DType.I64 or not (static := trace.static(x.value)) or not static.on_entry:
        return False
    return not trace.suppose((abs(trace.graph.term(x.value).cast(DType.F64)) < _EXACT_AS_FLOAT).value)


def _divided_by_python(trace: Trace, *operands: Number) -> Number:
    """It rounds only the quotient."""
    attrs = {"name": "operator.truediv", "results": [TensorType(DType.F64)]}
    return Number(trace, trace.graph.emit(library.routine, [x.value_as(DType.I64) for x in operands], attrs)[0])


def _compared_exactly(trace: Trace, name: str, first: Number, second: Number) -> Number:
    """Python does not round the int. Rounding keeps order, so only what then looks equal needs a second look."""
    term = trace.graph.term
    whole, real = (first, second) if first.element is DType.I64 else (second, first)
    rounded, other = term(whole.value_as(DType.F64)), term(real.value_as(DType.F64))
    if real.literal is None or abs(real.literal) >= _EXACT_AS_FLOAT:
        is_tie = rounded.eq(other)
        rounded, other = is_tie.where(_lost_in_rounding(trace, whole), rounded), is_tie.where(other.like(0), other)
    return Number(trace, (rounded.op(name, other) if whole is first else other.op(name, rounded)).value)


def _lost_in_rounding(trace: Trace, whole: Number) -> Term:
    """`whole - float(whole)`, or something of its sign."""
    graph = trace.graph
    if (literal := whole.literal) is not None:
        return graph.term(graph.constant(float(literal - int(float(literal))), DType.F64))
    x = graph.term(whole.value)
    low = x & 0xFFFFFFFF
    return ((x - low).cast(DType.F64) - x.cast(DType.F64)) + low.cast(DType.F64)


# Ints as sizes


def _on_sizes(trace: Trace, name: str, first: Number, second: Number | None = None) -> Any:
    a, b = first.symbolic, None if second is None else second.symbolic
    if a is None or (second is not None and b is None):
        return None
    if b is None:
        sign = name == "abs" and trace.decide(a)
        result = {"neg": -a, "pos": a, "invert": -1 - a, "abs": None if sign is None else a if sign else -a}[name]
    elif name in _COMPARISONS:
        return _compared(trace, name, a, b)
    elif name in ("add", "sub", "mul") or (name in ("floordiv", "mod") and trace.decide(b - 1)):
        result = getattr(operator, name)(a, b)
    elif name in ("lshift", "rshift") and b.constant is not None and 0 <= b.constant < 62:
        result = a * 2**b.constant if name == "lshift" else a // 2**b.constant
    elif name == "pow" and b.constant is not None and 0 <= b.constant <= _LONGEST_PRODUCT:
        result = math.prod([a] * b.constant, start=Size({(): 1}))
    else:
        return None
    return trace.number(result) if result is not None and _cannot_overflow(trace, result) else None


def _compared(trace: Trace, name: str, a: Size, b: Size) -> Any:
    gap = a - b
    if not _cannot_overflow(trace, gap):
        return None
    facts, conditions = trace.graph.facts, _COMPARISONS[name](gap)
    if name == "ne":
        # A sign that is known makes it an inequality.
        conditions = [gap - 1] if facts.proves(gap) else [-gap - 1] if facts.proves(-gap) else []
    outcomes = [facts.decide(condition) for condition in conditions]
    if outcomes and (False in outcomes or all(outcomes)):
        return all(outcomes)
    return Number(trace, trace.graph.apply(name, trace.graph.size(a), trace.graph.size(b)), conditions)


def _degree(expression: Size) -> int:
    def of_atom(atom: str) -> int:
        return max(_degree(atom.left), _degree(atom.right)) if isinstance(atom, Compound) else 1

    return max((sum(map(of_atom, monomial)) for monomial in expression.terms), default=0)


def _cannot_overflow(trace: Trace, expression: Size) -> bool:
    """Guard each symbol to be so small that the expression fits 64 bits."""
    degree, weight = _degree(expression), sum(map(abs, expression.terms.values()))
    if not degree:
        return True
    bits = (63 - weight.bit_length()) // degree
    if bits < 2:
        return False
    # Extents count things that are in memory.
    counts_memory = weight < 2**16 and all(len(set(monomial)) == len(monomial) for monomial in expression.terms)
    limit = 2 ** min(bits, 40)
    for name in sorted(expression.symbols):
        is_extent = name not in trace.entry_symbols and name not in trace.loops
        if not (is_extent and counts_memory) and not all(trace.decide(limit + symbol(name) * sign) for sign in (1, -1)):
            return False
    return not counts_memory or all(_extents_fit(trace, monomial, weight) for monomial in expression.terms)


def _extents_fit(trace: Trace, monomial: Monomial, weight: int) -> bool:
    """The product of one array's extents is its size. That of several arrays' is checked, in floats."""
    others = trace.entry_symbols.keys() | trace.loops.keys()
    extents = [extent for atom in monomial if (extent := Size({(atom,): 1})).symbols.isdisjoint(others)]
    if len(extents) < 2 or _are_of_one_input(trace, extents):
        return True
    most = 2**62 // weight
    if (hint := trace.hint(product(extents))) is not None and abs(hint) >= most // 2:
        return False
    factors = (trace.graph.term(trace.graph.size(extent)).cast(DType.F64) for extent in extents)
    _fits(trace, abs(functools.reduce(operator.mul, factors)) < float(most))
    return True


def _are_of_one_input(trace: Trace, extents: list[Size]) -> bool:
    shapes = ([*map(trace.graph.normal, param.shape)] for param in trace.graph.scopes[0].params if param.shape[1:])
    return any(all(extent in shape for extent in extents) for shape in shapes)


# Ints as values


def _fits(trace: Trace, condition: Term) -> None:
    trace.check(condition.value, "OverflowError", TOO_LARGE)


def _is_small(trace: Trace, *terms: Term) -> bool:
    """Whether it is a small step of a counter."""
    known = [trace.graph.scalar_constant(term.value) for term in terms]
    is_input = all(trace.static(term.value) for term in terms)
    is_step = any(each is not None and abs(int(each)) <= _SMALL_STEP for each in known)
    return (
        is_step
        and not (is_input or trace.has_huge_ints)
        and not any(_is_read_from_memory(term.value) for term in terms)
    )


def _is_read_from_memory(value: Value) -> bool:
    op = value.op
    return op is not None and not op.regions and any(operand.shape for operand in op.operands)


def _negated(trace: Trace, name: str, a: Term) -> Term:
    _fits(trace, a.ne(_LEAST_INT))
    return a.op(name)


def _floor_divided(trace: Trace, a: Term, b: Term) -> Term:
    if trace.graph.scalar_constant(b.value) in (None, -1):
        _fits(trace, a.ne(_LEAST_INT) | b.ne(-1))
    return a.op("floordiv", b)


def _add(trace: Trace, a: Term, b: Term) -> Term:
    total = a + b
    if not _is_small(trace, a, b):
        _fits(trace, ((a ^ total) & (b ^ total)) >= 0)
    return total


def _subtract(trace: Trace, a: Term, b: Term) -> Term:
    gap = a - b
    if not _is_small(trace, a, b):
        _fits(trace, ((a ^ b) & (a ^ gap)) >= 0)
    return gap


def _checked(trace: Trace, wrapped: Term, estimate: Term) -> Term:
    """A result that wrapped around is at least 2**64 from its estimate in floats."""
    _fits(trace, abs(estimate - wrapped.cast(DType.F64)) < 2.0**62)
    return wrapped


def _shift(trace: Trace, name: str, a: Term, count: Term) -> Term:
    trace.check((count >= 0).value, "ValueError", "negative shift count")
    shifted = a.op(name, count)
    if name == "shl":
        _fits(trace, (shifted >> count).eq(a))
    return shifted


_ON_INTS: dict[str, Callable[..., Term]] = {
    "add": _add,
    "sub": _subtract,
    "neg": lambda trace, a: _negated(trace, "neg", a),
    "abs": lambda trace, a: _negated(trace, "abs", a),
    "floordiv": _floor_divided,
    "mul": lambda trace, a, b: _checked(trace, a * b, a.cast(DType.F64) * b.cast(DType.F64)),
    "lshift": lambda trace, a, b: _shift(trace, "shl", a, b),
    "rshift": lambda trace, a, b: _shift(trace, "shr", a, b),
}


# Powers


def _power(trace: Trace, base: Number, exponent: Number, dtype: DType) -> Any:
    graph = trace.graph
    if dtype is DType.I64:
        sign = trace.decide(trace.size(exponent))
        if sign is None and exponent.symbolic is not None:
            trace.unsupported("a power of integers whose exponent may change sign, and so the result's type")
        if sign is not False:
            trace.ensure([trace.size(exponent)], "ValueError", FLOAT_BASE)
            if base.literal == 2:
                return 1 << exponent
            x, y = graph.term(base.value_as(dtype)), graph.term(exponent.value_as(dtype))
            estimate = x.cast(DType.F64).op("pow", y.cast(DType.F64))
            return Number(trace, _checked(trace, x.op("pow", y), estimate).value)
        dtype = DType.F64
    x, y = graph.term(base.value_as(dtype)), graph.term(exponent.value_as(dtype))
    if (power := literal_power(x, exponent.literal, as_scalar=True)) is None:
        power = x.op("pow", y)
    if dtype is DType.F64:
        _check_float_power(trace, base, exponent, x, y, power)
    return Number(trace, power.value)


def _check_float_power(trace: Trace, base: Number, exponent: Number, x: Term, y: Term, power: Term) -> None:
    positive_base = base.literal is not None and base.literal > 0
    if not positive_base and (exponent.literal is None or exponent.literal < 0):
        trace.check((x.ne(0) | ~(y < 0) | y.op("isinf")).value, "ZeroDivisionError", "zero to a negative power")
    whole = exponent.element is not DType.F64 or (exponent.literal is not None and exponent.literal % 1 == 0)
    if not positive_base and not whole:
        is_real = ~(x < 0) | x.op("isinf") | ~(y.op("floor") < y)
        if (static := trace.static(is_real.value)) and not static.hint:
            trace.unsupported("a fractional power of a negative number, which is complex")
        trace.check(is_real.value, "ValueError", COMPLEX_BASE)
    if exponent.literal is None or not 0 <= exponent.literal <= 1:
        fits = ~power.op("isinf") | x.op("isinf") | y.op("isinf")
        trace.check(fits.value, "OverflowError", "the result of a power is too large")
