"""Writes through a reshaped or transposed view. The compiler makes them, so that such a write stays in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir.errors import VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Value
from fuseir.ir.sizes import Shape, Size, product
from fuseir.ir.types import TensorType
from fuseir.ops import ordered, views


def _through_view(write: OpDef) -> OpDef:
    def infer(*operands: TensorType, shape: Shape, axes: Sequence[int], **attrs: Any) -> TensorType:
        if not operands:
            raise VerifyError("needs an operand")
        write.infer(views.transpose.infer(views.reshape.infer(operands[0], shape), axes), *operands[1:], **attrs)
        return operands[0]

    def reference(x: Any, *others: Any, shape: Sequence[int], axes: Sequence[int], **attrs: Any) -> Any:
        assert write.reference
        written = write.reference(x.reshape(shape).transpose(axes), *others, **attrs)
        return written.transpose(np.argsort(axes)).reshape(x.shape)

    def requires(op: Op) -> list[Size]:
        x, *others = op.operands
        view = Value(TensorType(x.type.dtype, viewed_shape(op)))
        plain = replace(
            op, definition=write, operands=(view, *others), attrs={key: op.attrs[key] for key in write.attributes}
        )
        gap = x.type.count - product(view.shape)
        return [*view.shape, gap, -gap, *plain.requirements()]

    return OpDef(
        f"{write.name}_view",
        Family.WRITE,
        f"`{write.name}` on the first operand as it looks when reshaped to `shape` and then transposed by `axes`.",
        infer,
        reference,
        write.arity,
        {**write.attributes, "shape": Attribute(Kind.SIZES), "axes": Attribute(Kind.INTS)},
        requires=requires,
    )


update_view, scatter_view = _through_view(ordered.update), _through_view(ordered.scatter)
THROUGH_VIEW: Mapping[OpDef, OpDef] = {ordered.update: update_view, ordered.scatter: scatter_view}


def viewed_shape(write: Op) -> Shape:
    """The shape in which any write sees its first operand."""
    attrs = write.attrs
    return tuple(attrs["shape"][axis] for axis in attrs["axes"]) if "axes" in attrs else write.operands[0].shape


def underlying_index(write: Op, index: Shape) -> Shape:
    """From an index in that shape to one in the operand's own."""
    if "axes" not in write.attrs:
        return index
    untransposed = tuple(index[write.attrs["axes"].index(axis)] for axis in range(len(index)))
    return views.reshaped_index(write.operands[0].shape, write.attrs["shape"], untransposed)
