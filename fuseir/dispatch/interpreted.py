"""Runs a traced call in the reference interpreter, for functions that have no Python of their own to fall back on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuseir import interpreter
from fuseir.dispatch.jitted import as_function
from fuseir.frontend import entry
from fuseir.frontend.capture import Failure, capture
from fuseir.frontend.model.precautions import Precautions
from fuseir.ir.convention import Holder, Passing
from fuseir.passes.simplify import simplify


def run_interpreted(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function = as_function(fn)
    signature = entry.Signature(function)
    outcome = capture(function, signature.bind(*args, **kwargs), precautions=Precautions(splits_empty_lists=True))
    if isinstance(outcome, Failure):
        raise outcome.error
    traced = outcome.traced

    def call(*arguments: Any) -> tuple[Any, ...]:
        results = interpreter.evaluate(simplify(traced.function), arguments)
        return tuple(map(_held_as, traced.convention.results, results))

    with np.errstate(all="ignore"):
        return entry.compiled_entry(signature, outcome, traced.adapt(call), can_replay=False)(*args, **kwargs)


def _held_as(passing: Passing, result: interpreter.Array) -> Any:
    if passing.holder is Holder.ARRAY:
        return result.transpose(passing.order).copy().transpose(np.argsort(passing.order))
    return result[()] if passing.holder is Holder.SCALAR else result.item()
