"""Python's operators. On arrays and NumPy scalars they are ufuncs; on Python scalars they keep Python's rules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Helper, Number, Scalar, StandIn, Trace
from fuseir.frontend.arrays.standins import ELEMENT_TYPES
from fuseir.frontend.library.arithmetic import python_operator
from fuseir.frontend.library.table import Table, is_concrete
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
    if function is operator.pow and isinstance(operands[0], Array) and operands[0].element is DType.BOOL:
        exponent = trace.lift(operands[1])
        if exponent.python_type is int and exponent == 2:
            return apply_ufunc(np.square, trace, operands[0], out=out)
    return apply_ufunc(UFUNCS[function], trace, *operands, out=out)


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
