"""The reference: runs tensor IR with NumPy, one op at a time. It shares no lowering with the compiler."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuseir.errors import DTypeError, FuseIRError, ShapeError, failed_check
from fuseir.ir.convention import written_params
from fuseir.ir.core import Function, Op, OpDef, Region, Value
from fuseir.ir.sizes import Size
from fuseir.ir.types import TensorType
from fuseir.ops import control

Array = np.ndarray[Any, Any]


class AssumptionError(ShapeError):
    """The arguments fail an `assume`."""


def evaluate(function: Function, arguments: Sequence[Any]) -> list[Array]:
    """The function's results, as arrays of their own."""
    arrays = [np.asarray(argument) for argument in arguments]
    run = _Run(bind_dims(function, arrays), dict(zip(function.params, arrays, strict=True)))
    written = written_params(function)
    on_entry = [array.astype(array.dtype.newbyteorder("="), copy=at in written) for at, array in enumerate(arrays)]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return [np.array(result, order="C") for result in run.region(function.body, on_entry)]


def bind_dims(function: Function, arrays: Sequence[Array]) -> dict[str, int]:
    """The value of each dim. Raises if the arrays do not have the parameters' types."""
    if len(arrays) != len(function.params):
        raise DTypeError(f"@{function.name} takes {len(function.params)} arguments, not {len(arrays)}")

    def mismatch(position: int) -> str:
        param, array = function.params[position], arrays[position]
        given = f"{array.dtype}{list(array.shape)}"
        return f"@{function.name} needs {param.type} for %{param.name or position}, not {given}"

    for position, (param, array) in enumerate(zip(function.params, arrays, strict=True)):
        if array.dtype.newbyteorder("=") != param.type.dtype.numpy:
            raise DTypeError(mismatch(position), help=f"convert it with .astype(np.{param.type.dtype.numpy})")
        if array.ndim != param.type.rank:
            raise ShapeError(mismatch(position))
    dims = {name: arrays[position].shape[axis] for name, (position, axis) in function.dims.items()}
    for position, (param, array) in enumerate(zip(function.params, arrays, strict=True)):
        if array.shape != tuple(extent.evaluate(dims) for extent in param.shape):
            known = ", ".join(f"{name} = {dims[name]}" for name in sorted(param.type.symbols))
            raise ShapeError(mismatch(position), help=f"the arguments give {known}" if known else None)
    return dims


def call_reference(op: Op, operands: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    """Run an op that has a NumPy function, and hold its results to their types."""
    assert op.definition.reference
    returned = op.definition.reference(*operands, **{key: _concrete(value, sizes) for key, value in op.attrs.items()})
    results = [np.asarray(each) for each in (returned if isinstance(returned, tuple) else (returned,))]
    declared = [(value.type.dtype.numpy, _concrete(value.shape, sizes)) for value in op.results]
    if (found := [(result.dtype, result.shape) for result in results]) != declared:
        raise ShapeError(f"{op.name} gave {found}, not {[value.type for value in op.results]}", op.location)
    return results


def _concrete(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_concrete(item, sizes) for item in value)
    if isinstance(value, TensorType):
        return value.substitute(sizes)
    return value.evaluate(sizes) if isinstance(value, Size) else value


class _Run:
    def __init__(self, sizes: dict[str, int], callers_arrays: dict[Value, Array]) -> None:
        self.sizes, self.callers_arrays = sizes, callers_arrays
        self.values: dict[Value, Array] = {}

    def region(self, region: Region, arguments: Sequence[Array] = ()) -> list[Array]:
        self.values.update(zip(region.params, arguments, strict=True))
        for op in region.ops:
            if not self.holds(op.requirements()):
                raise invalid_op_error(op)
            operands = [self.values[operand] for operand in op.operands]
            if op.definition.reference:
                results: Sequence[Array] = call_reference(op, operands, self.sizes)
            else:
                results = _ACTIONS.get(op.definition, _Run.first_region)(self, op, operands)
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[result] for result in region.results]

    def holds(self, nonnegative: Sequence[Size]) -> bool:
        return all(condition.evaluate(self.sizes) >= 0 for condition in nonnegative)

    def first_region(self, op: Op, operands: list[Array]) -> list[Array]:
        """An op that only annotates its region."""
        return self.region(op.regions[0], operands)

    def for_(self, op: Op, carried: list[Array]) -> list[Array]:
        start, stop = _concrete((op.attrs["start"], op.attrs["stop"]), self.sizes)
        for index in range(start, stop, op.attrs["step"]):
            self.sizes[op.attrs["index"]] = index
            if op.attrs["until"] is not None and carried[op.attrs["until"]]:
                break
            carried = self.region(op.regions[0], carried)
        return carried

    def while_(self, op: Op, carried: list[Array]) -> list[Array]:
        while self.region(op.regions[0], carried)[0]:
            carried = self.region(op.regions[1], carried)
        return carried

    def if_(self, op: Op, operands: list[Array]) -> list[Array]:
        return self.region(op.regions[0 if operands[0] else 1])

    def bind(self, op: Op, operands: list[Array]) -> list[Array]:
        self.sizes[op.attrs["name"]] = int(operands[0])
        return []

    def check(self, op: Op, conditions: list[Array]) -> list[Array]:
        if not (all(conditions) and self.holds(op.attrs["nonnegative"])):
            if op.attrs["grows"] is not None:
                return self.grow(op.attrs["grows"].name, -op.attrs["nonnegative"][0].evaluate(self.sizes))
            shown = _concrete(op.attrs["shown"], self.sizes)
            raise failed_check(op.attrs["error"], op.attrs["message"], shown, op.location)
        return []

    def grow(self, name: str, lacking: int) -> list[Array]:
        before = dict(self.sizes)
        self.sizes[name] += max(lacking, self.sizes[name])
        for value, array in self.values.items():
            if any(name in extent.symbols for extent in value.shape):
                gains = [extent.evaluate(self.sizes) - extent.evaluate(before) for extent in value.shape]
                self.values[value] = np.pad(array, [(0, max(gain, 0)) for gain in gains])
        return []

    def assume(self, op: Op, operands: list[Array]) -> list[Array]:
        for condition in op.attrs["nonnegative"]:
            if not self.holds([condition]):
                raise AssumptionError(f"the program assumes that {condition} >= 0", op.location)
        return []

    def commit(self, op: Op, operands: list[Array]) -> list[Array]:
        np.copyto(self.callers_arrays[op.operands[0]], operands[1])
        return operands[1:]


def invalid_op_error(op: Op) -> FuseIRError:
    """For an op whose `requires` fails."""
    operands = ", ".join(str(operand.type) for operand in op.operands)
    return ShapeError(f"{op.name} of {operands or 'nothing'} does not fit the sizes it was given", op.location)


_ACTIONS: dict[OpDef, Callable[[_Run, Op, list[Array]], list[Array]]] = {
    control.for_: _Run.for_,
    control.while_: _Run.while_,
    control.if_: _Run.if_,
    control.bind: _Run.bind,
    control.check: _Run.check,
    control.assume: _Run.assume,
    control.commit: _Run.commit,
}
