"""The arguments that NumPy's samplers share: parameters, `size`, `dtype` and `out`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Number, StandIn, Trace, layout
from fuseir.frontend.arrays.views import stretch
from fuseir.frontend.library.table import dims_of, items_of
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape
from fuseir.ir.types import DType


def parameter(trace: Trace, given: Any, dtype: DType = DType.F64) -> Value:
    if not isinstance(given, StandIn | list | tuple | range | int | float | np.generic):
        trace.unsupported(f"a value of type {type(given).__name__} as the parameter of a draw")
    lifted = trace.lift(given)
    if not np.can_cast(lifted.element.numpy, dtype.numpy):
        trace.unsupported(f"a parameter of type {lifted.element.numpy} in this draw")
    return lifted.value_as(dtype)


def is_integer(trace: Trace, given: Any) -> bool:
    """Whether it is one number, and no bool."""
    if isinstance(given, StandIn | np.generic):
        return not trace.lift(given).rank and trace.lift(given).element.kind in "iu"
    return type(given) is int


def size_of(trace: Trace, size: Any) -> Shape:
    if isinstance(size, range) or not all(is_integer(trace, each) for each in items_of(size)):
        trace.unsupported("this `size` of a draw")
    return dims_of(trace, size)


def shape_of(trace: Trace, size: Any, parameters: Sequence[Value]) -> Shape:
    shapes = [trace.graph.shape(each) for each in parameters]
    if size is None:
        return trace.broadcast_dims(shapes, "a draw")
    dims = size_of(trace, size)
    for shape in shapes:
        trace.ensure_broadcasts(shape, dims, "a draw")
    return dims


def spread(trace: Trace, parameters: Sequence[Value], dims: Shape) -> list[Value]:
    """Each is then a scalar, or has the result's shape."""
    return [stretch(trace.graph, each, dims) if each.shape else each for each in parameters]


def element_of(trace: Trace, dtype: Any, kinds: str) -> DType:
    element = trace.element_type(dtype)
    if element.kind not in kinds or element is DType.F16 or not np.dtype(dtype).isnative:
        trace.unsupported(f"a draw of {np.dtype(dtype)}")
    return element


def size_for(trace: Trace, size: Any, out: Any, element: DType) -> Any:
    """NumPy fills `out` in the order of its memory."""
    if out is None:
        return size
    is_plain = isinstance(out, Array) and out.dtype == element.numpy and out.is_dense(layout.c_order(out.rank))
    if not is_plain or (size is not None and not trace.same_dims(size_of(trace, size), out.dims)):
        trace.unsupported("this `out` of a draw")
    out.ensure_writeable()
    return out.shape


def delivered(trace: Trace, drawn: Value, size: Any, out: Any = None) -> Any:
    """A lone number is Python's, so a float32 is widened."""
    if out is not None:
        out.write(drawn)
        return out
    if drawn.shape or size is not None:
        return trace.new_array(drawn)
    return Number(trace, trace.graph.cast(drawn, DType.F64) if drawn.type.dtype.kind == "f" else drawn)


def legacy_long(trace: Trace) -> DType:
    """What `RandomState` counts in."""
    if np.dtype("long").itemsize != 8:
        trace.unsupported("a draw of integers from a RandomState, where C's long has 32 bits")
    return DType.I64
