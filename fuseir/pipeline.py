"""From a function in tensor IR to something that can be called."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir import interpreter
from fuseir.errors import ShapeError
from fuseir.ir.convention import Convention, Holder
from fuseir.ir.core import Function
from fuseir.passes.dead_code import remove_dead_code
from fuseir.passes.simplify import simplify

# Passes from tensor IR to tensor IR, by the names that the CLI uses.
TENSOR_PASSES: dict[str, Callable[[Function], Function]] = {"simplify": simplify, "dce": remove_dead_code}


@dataclass(frozen=True)
class Options:
    fast_math: bool = False


@dataclass(frozen=True)
class Executable:
    # Takes the arguments and gives a tuple of results. If they do not fit the convention, the
    # parameters' shapes or an `assume`, it does nothing and gives NotImplemented.
    call: Callable[..., Any]
    compiled: bool  # false if the code came from the disk cache


def build(function: Function, convention: Convention, options: Options) -> Executable:
    function = simplify(function)

    def call(*arguments: Any) -> Any:
        if not all(passing.takes(argument) for passing, argument in zip(convention.params, arguments, strict=True)):
            return NotImplemented
        for passing, a in zip(convention.params, arguments, strict=True):
            if passing.written and sum(isinstance(b, np.ndarray) and np.may_share_memory(a, b) for b in arguments) > 1:
                return NotImplemented
        try:
            interpreter.bind_dims(function, [np.asarray(argument) for argument in arguments])
        except ShapeError:
            return NotImplemented
        try:
            results = interpreter.evaluate(function, arguments)
        except interpreter.AssumptionError:
            return NotImplemented
        return tuple(
            result.transpose(passing.order).copy().transpose(np.argsort(passing.order))
            if passing.holder is Holder.ARRAY
            else result[()]
            if passing.holder is Holder.SCALAR
            else result.item()
            for passing, result in zip(convention.results, results, strict=True)
        )

    return Executable(call, True)
