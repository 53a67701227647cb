"""Python's operators. On arrays and NumPy scalars they are ufuncs; on Python scalars they keep Python's rules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, DynamicValueError, Helper, Number, Scalar, StandIn, Trace
from fuseir.frontend.arrays.standins import ELEMENT_TYPES
from fuseir.frontend.library.arithmetic import python_operator
from fuseir.frontend.library.table import Table, is_concrete, promoted
from fuseir.frontend.library.ufuncs import apply_ufunc
from fuseir.ir.types import DType

table = Table("Operators")

UFUNCS: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
    divmod: np.divmod,
}
_OF_COMPLEX = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)


def _python_type(x: Any) -> type:
    return x.python_type if isinstance(x, StandIn) else type(x)


def operate(trace: Trace, function: Callable[..., Any], *operands: Any, out: Array | None = None) -> Any:
    if all(isinstance(x, Number) or type(x) in ELEMENT_TYPES for x in operands):
        return python_operator(trace, function, *(x if isinstance(x, Number) else Number(trace, x) for x in operands))
    if function in _OF_COMPLEX and [_python_type(x) for x in operands] == [complex, np.float64]:
        # NumPy's double is a Python float, so Python's complex takes it first.
        return operate(trace, function, operands[0], Number(trace, trace.lift(operands[1]).value))
    if not any(isinstance(x, Array | Scalar | Helper | np.ndarray | np.generic) for x in operands):
        if any(x is None or isinstance(x, str | bytes | list | tuple | dict) for x in operands):
            return NotImplemented
    elif function is operator.mul and not any(isinstance(x, Array | np.ndarray) for x in operands):
        if any(isinstance(x, list | tuple) for x in operands):
            return NotImplemented  # a NumPy integer repeats a list
    elif function in (operator.eq, operator.ne) and any(x is None for x in operands):
        (x,) = (trace.lift(x) for x in operands if x is not None)
        return trace.result(trace.graph.full(x.dims, function is operator.ne, DType.BOOL))
    if function is operator.matmul:
        return np.matmul(operands[0], operands[1], out=out)  # type: ignore[arg-type]
    if function is operator.pow and isinstance(operands[0], Array):
        operands = _power_operands(trace, operands[0], operands[1], out is not None)
    return apply_ufunc(UFUNCS[function], trace, *operands, out=out)


def _power_operands(trace: Trace, base: Array, given: Any, in_place: bool) -> tuple[Any, Any]:
    """For a few exponents, `**` is another ufunc than `np.power`. These give `np.power` that one's dtype."""
    kind = base.element.kind
    if not installed.POWER_GOES_BY_VALUE:
        may_square = kind == "b" and installed.BOOL_POWER_IS_SQUARE and trace.lift(given).python_type is int
        return (base.astype(np.int8), 2) if may_square and given == 2 else (base, given)
    exponent = trace.lift(given)
    if exponent.rank or exponent.element.kind not in "iuf":
        return base, given
    widens = kind in "iu" and exponent.element.kind == "f" and not in_place
    dtype = np.dtype(np.int8 if kind == "b" else np.float64 if widens else base.element.numpy)
    if dtype == promoted([base, exponent]):
        return base, given
    try:
        found = [value for value in ((2, 1, -1, 0, 0.5) if kind in "fc" else (2,)) if exponent == value]
    except DynamicValueError:
        trace.approximate("a power whose dtype depends on the exponent's value")
        return base, given
    return (base.astype(dtype, copy=False), found[0]) if found else (base, given)


def _as_function(function: Callable[..., Any], trace: Trace, *operands: Any) -> Any:
    if is_concrete(*operands):
        with trace.asking_numpy():
            return function(*operands)
    has_standin = any(isinstance(x, StandIn) for x in operands)
    return function(*(operands if has_standin else map(trace.lift, operands)))


for _function in UFUNCS:
    _module = "builtins" if _function is divmod else "operator"
    table(f"{_module}.{_function.__name__}")(partial(_as_function, _function))
for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    table(f"operator.i{_name}")(partial(_as_function, getattr(operator, f"i{_name}")))
table("builtins.abs")(partial(_as_function, abs))


@table("builtins.pow")
def _pow(trace: Trace, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return _as_function(operator.pow, trace, base, exp)
    with trace.asking_numpy():
        return pow(*trace.concrete((base, exp, mod)))
