"""Calls of the compiled ufuncs that have no formula here, such as most of `scipy.special`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.errors import DTypeError, ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Value
from fuseir.ir.types import DType, TensorType
from fuseir.ops.lanes import Batched, Lanes, with_leading_loop
from fuseir.ops.ufunc_derivatives import ufunc_vjp

_CODES = "?bhilqnpBHILQNPefdFD"  # NumPy's letters for the types that the IR has


def ufunc_named(name: str) -> np.ufunc:
    """Text may load no module but SciPy's, so that running a file can do nothing but compute."""
    module, _, member = name.rpartition(".")
    if module in ("scipy.special", "scipy.special._ufuncs"):
        importlib.import_module(module)
    found = getattr(sys.modules.get(module), "__dict__", {}).get(member)
    if type(found) is not np.ufunc or found.signature:
        raise VerifyError(f"cannot call '{name}'", help="name an elementwise ufunc of a module that is imported")
    return found


def loops_of(function: np.ufunc) -> dict[str, tuple[list[DType], ...]]:
    """The types of the inputs and of the outputs of each loop over numbers, by NumPy's name for it."""
    return {
        loop: tuple([DType.of(np.dtype(code)) for code in side] for side in loop.split("->"))
        for loop in function.types
        if set(loop) <= set(_CODES + "->")
    }


def _result_types(*operands: TensorType, name: str, loop: str) -> list[TensorType]:
    if loop not in (loops := loops_of(ufunc_named(name))):
        raise VerifyError(f"finds no loop '{loop}' in {name}", help=f"it has: {', '.join(loops)}")
    inputs, outputs = loops[loop]
    if [x.dtype for x in operands] != inputs:
        raise DTypeError(f"needs operands of {', '.join(map(str, inputs))} for the loop '{loop}'")
    if any(x.shape != operands[0].shape for x in operands):
        raise ShapeError("needs operands of one shape")
    return [TensorType(dtype, operands[0].shape) for dtype in outputs]


def _subscripts(op: Op) -> list[tuple[int | None, ...]]:
    """Only an op with one result can be cut into blocks."""
    rank = op.results[0].type.rank
    return [tuple(range(rank)) if len(op.results) == 1 else (None,) * rank] * (len(op.operands) + 1)


def _batch(lanes: Lanes, *operands: Batched, **attrs: Any) -> Sequence[Value] | None:
    """What lies in a lane that is not active may make it raise, or take very long."""
    return None if lanes.mask else with_leading_loop(ufunc, operands, attrs)


ufunc = OpDef(
    "ufunc",
    Family.LIBRARY,
    "Runs the inner loop of a ufunc such as `scipy.special.jv`. `loop` is one of its `types`, as `dd->d` is.",
    infer=_result_types,
    reference=lambda *arrays, name, loop: ufunc_named(name)(*arrays, signature=loop),
    attributes={"name": Attribute(Kind.STRING), "loop": Attribute(Kind.STRING)},
    partial=lambda op: True,
    vjp=ufunc_vjp,
    subscripts=_subscripts,
    batch=_batch,
)
