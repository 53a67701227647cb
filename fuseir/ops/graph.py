"""A builder that knows the op table: ops by name, Python numbers as operands, and NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fuseir.errors import DTypeError, ShapeError
from fuseir.ir.core import Family, OpDef, Value
from fuseir.ir.sizes import Shape, SizeLike, size
from fuseir.ir.types import DType
from fuseir.ops import OPS, elementwise, sources, views
from fuseir.ops.builder import OpBuilder
from fuseir.ops.rules import broadcast_shapes

_LITERAL_KINDS = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}


class Graph(OpBuilder):
    def apply(self, name: str, /, *operands: Value | complex, **attrs: Any) -> Value:
        (result,) = self.emit(OPS[name], self.operands_for(OPS[name], operands), attrs)
        return result

    def operands_for(self, definition: OpDef, operands: Sequence[Value | complex]) -> list[Value]:
        """Make numbers constants of the type beside them, and broadcast the operands of an elementwise op."""
        values = [x for x in operands if isinstance(x, Value)]
        if len(values) < len(operands):
            values = self._with_literals(definition, operands)
        if definition.family is not Family.ELEMENTWISE or len(values) < 2:
            return values
        shape: Shape = ()
        for at, value in enumerate(values):
            if (joined := broadcast_shapes(shape, self.shape(value))) is None:
                other = next(x for x in values[:at] if broadcast_shapes(self.shape(x), self.shape(value)) is None)
                message = f"{definition.name} cannot broadcast {other.type} with {value.type}"
                raise ShapeError(message, self.location, "the last axes must be equal, or one of them must be 1")
            shape = joined
        return [self.broadcast(value, shape) for value in values]

    def _with_literals(self, definition: OpDef, operands: Sequence[Value | complex]) -> list[Value]:
        first = int(definition is elementwise.where)
        beside = next((x.type.dtype for x in operands[first:] if isinstance(x, Value)), None)
        numbers = [type(x) for x in operands[first:] if not isinstance(x, Value)]
        dtype = beside or DType.of(np.result_type(bool, *numbers))
        return [
            x if isinstance(x, Value) else self._literal(definition, x, DType.BOOL if at < first else dtype)
            for at, x in enumerate(operands)
        ]

    def _literal(self, definition: OpDef, number: complex, dtype: DType) -> Value:
        if dtype.kind in _LITERAL_KINDS.get(type(number), "biufc") or (dtype.kind == "b" and number in (0, 1)):
            try:
                return self.constant(number, dtype)
            except OverflowError:
                pass
        raise DTypeError(
            f"{definition.name} cannot take {number} as {dtype}", self.location, "`cast` the other operand"
        )

    # Effects

    def require(
        self, nonnegative: Iterable[SizeLike], error: str, message: str, shown: Iterable[SizeLike] = ()
    ) -> None:
        """Check at run time whichever of these conditions cannot be proved."""
        unproved = [each for each in dict.fromkeys(map(size, nonnegative)) if not self.facts.proves(self.normal(each))]
        if unproved:
            self.emit(OPS["check"], (), {"nonnegative": unproved, "error": error, "message": message, "shown": shown})

    # Folding

    def splat_source(self, value: Value) -> Value | None:
        stretched = views.made_by(value, views.broadcast)
        source = stretched.operands[0] if stretched else value
        return None if source.shape else source

    def scalar_constant(self, value: Value) -> Any:
        source = self.splat_source(value)
        op = views.made_by(source, sources.constant) if source else None
        return op.attrs["value"][()] if op else None

    def fold_elementwise(self, definition: OpDef, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value | None:
        shape = self.shape(operands[0])
        if not shape:
            known = [self.scalar_constant(operand) for operand in operands]
            inexact = not definition.exact or any(operand.type.dtype.kind == "c" for operand in operands)
            if inexact or any(each is None for each in known) or definition.reference is None:
                return None
            with np.errstate(all="ignore"):
                return self.constant(definition.reference(*map(np.asarray, known), **attrs))
        stretched = [views.made_by(operand, views.broadcast) for operand in operands]
        if not all(stretched):
            return None
        narrow = [op.operands[0] for op in stretched if op]
        joined: Shape = ()
        for operand in narrow:
            joined = broadcast_shapes(joined, self.shape(operand)) or joined
        return None if joined == shape else self.broadcast(self.apply(definition.name, *narrow, **attrs), shape)
