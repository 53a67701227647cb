"""Scans and writes: ops whose elements are made in an order, or in place of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseir.errors import ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, OpDef, Value
from fuseir.ir.sizes import Shape
from fuseir.ir.types import TensorType
from fuseir.ops import views
from fuseir.ops.rules import ANY, NUMBERS, ORDERED, check_axes, check_kind, common_dtype

if TYPE_CHECKING:
    from fuseir.ops.graph import Graph

COMBINERS: dict[str, tuple[np.ufunc, str]] = {
    "add": (np.add, ANY),
    "sub": (np.subtract, NUMBERS),
    "mul": (np.multiply, ANY),
    "maximum": (np.maximum, ORDERED),
    "minimum": (np.minimum, ORDERED),
}


def scan(name: str, what: str, combiner: str) -> OpDef:
    ufunc, accepts = COMBINERS[combiner]

    def infer(x: TensorType, axis: int) -> TensorType:
        check_kind(x.dtype, accepts)
        check_axes(x, [axis])
        return x

    return OpDef(
        name,
        Family.SCAN,
        f"The running {what} along `axis`, one element after another.",
        infer,
        lambda x, axis: ufunc.accumulate(x, axis, dtype=x.dtype),
        arity=1,
        attributes={"axis": Attribute(Kind.INT, 0)},
        combiner=combiner,
    )


cumsum = scan("cumsum", "sum", "add")
cumprod = scan("cumprod", "product", "mul")
cummax = scan("cummax", "maximum", "maximum")
cummin = scan("cummin", "minimum", "minimum")


def _update_type(x: TensorType, part: TensorType, starts: Shape, steps: Sequence[int] | None) -> TensorType:
    common_dtype([x, part])
    if part.rank != x.rank:
        raise ShapeError(f"cannot write {part} into {x}", help="they need the same rank")
    views.check_window(x, starts, part.shape, steps)
    return x


def _updated(x: Any, part: Any, starts: Sequence[int], steps: Sequence[int] | None) -> Any:
    result = x.copy()
    result[views.window_index(starts, part.shape, steps)] = part
    return result


def _fold_update(graph: Graph, x: Value, part: Value, starts: Shape, steps: Sequence[int] | None) -> Value | None:
    return part if views.is_whole(graph.shape(x), starts, graph.shape(part), steps) else None


update = OpDef(
    "update",
    Family.WRITE,
    "The first operand with a slice replaced by the second. It happens in place if the first is not used again.",
    infer=_update_type,
    reference=_updated,
    arity=2,
    attributes={"starts": Attribute(Kind.SIZES), "steps": Attribute(Kind.INTS, None)},
    requires=lambda op: views.window_requires(op.operands[0].shape, sizes=op.operands[1].shape, **op.attrs),
    fold=_fold_update,
)


def _scatter_type(*operands: TensorType, combiner: str) -> TensorType:
    if len(operands) < 3 or (combiner and combiner not in COMBINERS):
        raise VerifyError(f"takes a tensor, values and indices, and a combiner from: {', '.join(COMBINERS)}")
    x, values, *indices = operands
    check_kind(common_dtype([x, values]), COMBINERS[combiner][1] if combiner else ANY)
    if values.shape != (shape := views.indexed_shape(x, indices)):
        raise ShapeError(f"needs values of shape {list(shape)}, not {values}")
    return x


def _scattered(x: Any, values: Any, *indices: Any, combiner: str) -> Any:
    result = x.copy()
    at = tuple(index.ravel() for index in views.clamped(x, indices))
    values = np.ascontiguousarray(values).reshape(at[0].shape + x.shape[len(at) :])
    if combiner:
        COMBINERS[combiner][0].at(result, at, values)
    else:
        result[at] = values
    return result


scatter = OpDef(
    "scatter",
    Family.WRITE,
    "`x[i, j, ...] = values`, in C order of the indices, which are as for `gather`. The operands are x, values, "
    "then the indices. With a `combiner`, each value is joined to the element that is there, as `ufunc.at` does.",
    infer=_scatter_type,
    reference=_scattered,
    attributes={"combiner": Attribute(Kind.STRING, "")},
    requires=lambda op: views.indexed_requires(op.operands[0].shape, op.operands[2:]),
)
