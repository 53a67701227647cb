"""Ops that steer differentiation, and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.builder import Builder
from fuseir.ir.core import Family, Function, Op, OpDef, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Shape, symbol
from fuseir.ir.types import TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import Cotangent, Missing
from fuseir.ops.elementwise import binary, elementwise
from fuseir.ops.rules import INEXACT

borrow_gradient = binary(
    "borrow_gradient",
    "The first operand, with the derivative of the second.",
    INEXACT,
    lambda x, lender: np.copy(x),
    decompose=lambda graph, x, lender: x,
    partials=lambda x, lender, y: [None, 1],
    differentiated=lambda op: op.operands[1:],
    traits=Trait.DIFFERENTIATED_ONCE,
    cost=0,
)

with_derivatives = binary(
    "with_derivatives",
    "The first operand, with every derivative of the second: a formula for the same function that does not branch.",
    INEXACT,
    lambda x, smooth: np.copy(x),
    decompose=lambda graph, x, smooth: x,
    partials=lambda x, smooth, y: [None, 1],
    differentiated=lambda op: op.operands[1:],
    cost=0,
)

hide_gradient = elementwise(
    "hide_gradient",
    "The operand. Differentiating it is an error: it marks a `custom_vjp` function that was traced without its rule.",
    INEXACT,
    np.copy,
    decompose=lambda graph, x: x,
    vjp=lambda graph, op, cotangent: [
        Missing("a module that calls a custom_vjp function", "trace fuseir.grad of the Python function instead")
    ],
    cost=0,
)


def custom_rule(name: str, backward: Region) -> OpDef:
    """An op whose derivative is a user's. Its results are only for `borrow_gradient` to borrow from.

    Its operands are `inputs` arguments of the user's function, then the other values that the function reads,
    then what `backward` captures. `backward` maps the results' cotangents to the arguments'.
    """
    symbols = sorted(backward.symbols.union(*(param.type.symbols for param in backward.params)))

    def vjp(graph: OpBuilder, op: Op, *cotangents: Value) -> Sequence[Cotangent]:
        read = len(op.operands) - len(backward.captures)
        copier = Rewriter(graph, dict(zip(symbols, op.attrs["symbols"], strict=True)))
        copier.values.update(zip(backward.captures, op.operands[read:], strict=True))
        hidden = Missing(f"{name} by a value that is not one of its arguments", f"pass the value to {name}")
        unused = [None] * len(backward.captures)
        return [*copier.inline(backward, cotangents), *[hidden] * (read - op.attrs["inputs"]), *unused]

    def placeholders(*_: Any, results: Sequence[TensorType], **__: Any) -> Any:
        return tuple(np.zeros([extent.evaluate({}) for extent in each.shape], each.dtype.numpy) for each in results)

    def infer(*_: TensorType, results: Sequence[TensorType], symbols: Shape, **__: int) -> Sequence[TensorType]:
        return results

    attributes = {
        "results": Attribute(Kind.TYPES),
        "symbols": Attribute(Kind.SIZES, [symbol(each) for each in symbols]),
        "inputs": Attribute(Kind.INT),
    }
    return OpDef(
        "custom_vjp",
        Family.LIBRARY,
        name,
        infer,
        placeholders,
        attributes=attributes,
        traits=Trait.UNSPECIFIED,
        vjp=vjp,
        differentiated=lambda op: op.operands[: len(op.operands) - len(backward.captures)],
    )


def without_custom_rules(function: Function) -> Function:
    """Text cannot hold a user's rule, so this leaves each one dead."""
    has_rule = any(op.definition is borrow_gradient for op in function.body.walk())
    return _RuleHider(Builder(simplify=False)).function(function) if has_rule else function


class _RuleHider(Rewriter[Builder]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.definition is borrow_gradient:
            return self.builder.emit(hide_gradient, operands[:1])
        return super().rewrite(op, operands, attrs)
