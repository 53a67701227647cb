"""Calls of the program's own Python. Each has a record of its own outside the op table, so text cannot name one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Function, OpDef
from fuseir.ops.cotangents import Missing

CALLBACK = "callback"


def callback(function: Callable[..., tuple[Any, ...]]) -> OpDef:
    """`function` maps the operands to the results. The op's `name` tells it from the others of its program."""
    missing = Missing("a pure_callback", "give it a derivative with fuseir.custom_jvp or fuseir.custom_vjp")
    return OpDef(
        CALLBACK,
        Family.LIBRARY,
        "Calls a Python function.",
        infer=lambda *operands, name, results: results,
        reference=lambda *arrays, name, results: function(*arrays),
        attributes={"name": Attribute(Kind.STRING), "results": Attribute(Kind.TYPES)},
        partial=lambda op: True,
        vjp=lambda graph, op, *cotangents: [missing] * len(op.operands),
        exact=False,
    )


def callbacks_of(function: Function) -> dict[str, Any]:
    """The NumPy function of each, by its `name`."""
    return {op.attrs["name"]: op.definition.reference for op in function.body.walk() if op.name == CALLBACK}
