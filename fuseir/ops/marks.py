"""Ops that steer differentiation, and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.ir.builder import Builder
from fuseir.ir.core import Function, Op, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops.cotangents import Missing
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
    "The operand. Differentiating it is an error: it marks a function that was traced without its custom rule.",
    INEXACT,
    np.copy,
    decompose=lambda graph, x: x,
    vjp=lambda graph, op, cotangent: [
        Missing(
            "a module that calls a custom_vjp or custom_jvp function",
            "trace fuseir.grad of the Python function instead",
        )
    ],
    cost=0,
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
