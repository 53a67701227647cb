"""The op that holds a derivative of the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fuseir.autodiff.transposition import transposed
from fuseir.errors import UnsupportedError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Shape, symbol
from fuseir.ir.types import TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import Cotangent, Missing, zeros_like
from fuseir.ops.graph import Graph
from fuseir.ops.lanes import Batched, Lanes
from fuseir.passes.batching import batch_region


@dataclass(frozen=True, eq=False)
class CustomRule:
    """The op's results are only for `borrow_gradient` to borrow from.

    Its operands are the arguments of the user's function, then the other values that the function reads, then what
    `linear` captures.
    """

    name: str
    linear: Region  # from the arguments' tangents to the results', or from the results' cotangents to the arguments'
    is_forward: bool

    def emit(
        self, graph: OpBuilder, arguments: Sequence[Value], also_read: Sequence[Value], results: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        attributes = {"results": Attribute(Kind.TYPES), "symbols": Attribute(Kind.SIZES)}
        definition = OpDef(
            "custom_jvp" if self.is_forward else "custom_vjp",
            Family.LIBRARY,
            self.name,
            lambda *operands, results, symbols: results,
            _placeholders,
            attributes=attributes,
            traits=Trait.UNSPECIFIED,
            vjp=self._vjp,
            jvp=self._jvp,
            batch=self._batch,
            differentiated=lambda op: op.operands[: len(arguments) + len(also_read)],
        )
        attrs = {"results": results, "symbols": [symbol(each) for each in self._symbols]}
        return graph.emit(definition, [*arguments, *also_read, *self.linear.captures], attrs)

    @cached_property
    def _symbols(self) -> list[str]:
        return sorted(self.linear.symbols.union(*(param.type.symbols for param in self.linear.params)))

    def _parts(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        count = len(self.linear.params if self.is_forward else self.linear.results)
        read = len(operands) - len(self.linear.captures)
        return operands[:count], operands[count:read], operands[read:]

    @property
    def _hidden(self) -> Missing:
        return Missing(f"{self.name} by a value that is not one of its arguments", f"pass the value to {self.name}")

    def _apply(self, graph: Graph, op: Op, given: Sequence[Value], forward: bool) -> list[Value]:
        arguments, _, captured = self._parts(op.operands)

        def as_written(values: Sequence[Value]) -> list[Value]:
            copier = Rewriter(graph, dict(zip(self._symbols, op.attrs["symbols"], strict=True)))
            copier.values.update(zip(self.linear.captures, captured, strict=True))
            return copier.inline(self.linear, values)

        if forward == self.is_forward:
            return as_written(given)
        types = [graph.type_of(each) for each in (op.results if forward else arguments)]
        return transposed(graph, as_written, types, given, self.name)

    def _vjp(self, graph: Graph, op: Op, *cotangents: Value) -> Sequence[Cotangent]:
        _, also_read, captured = self._parts(op.operands)
        found = self._apply(graph, op, cotangents, forward=False)
        return [*found, *[self._hidden] * len(also_read), *[None] * len(captured)]

    def _jvp(self, graph: Graph, op: Op, *tangents: Value | None) -> Sequence[Value]:
        given, of_also_read, _ = self._parts(tangents)
        if any(of_also_read):
            raise UnsupportedError(f"cannot differentiate {self._hidden.what}", op.location, self._hidden.help)
        filled = [tangent or zeros_like(graph, x) for tangent, x in zip(given, op.operands, strict=False)]
        return self._apply(graph, op, filled, forward=True)

    def _batch(
        self, lanes: Lanes, *operands: Batched, results: Sequence[TensorType], symbols: Shape
    ) -> Sequence[Value]:
        graph, sizes = lanes.graph, dict(zip(self._symbols, symbols, strict=True))
        arguments, also_read, captured = self._parts(operands)

        def stacked(type: TensorType) -> TensorType:
            return TensorType(type.dtype, (lanes.count, *type.shape))

        closed = replace(self.linear, params=(*self.linear.params, *self.linear.captures))
        with graph.inside(graph.new_scope()) as scope:
            params = [scope.add_param(stacked(param.type.substitute(sizes))) for param in self.linear.params]
            found = batch_region(lanes, closed, [*(Batched(lanes, each, True) for each in params), *captured], sizes)
            rule = replace(self, linear=scope.close([each.stacked for each in found]))
        read = [each.value for each in also_read]
        return rule.emit(graph, [each.stacked for each in arguments], read, [stacked(each) for each in results])


def _placeholders(*_: Any, results: Sequence[TensorType], symbols: Shape) -> Any:
    return tuple(np.zeros([extent.evaluate({}) for extent in each.shape], each.dtype.numpy) for each in results)
