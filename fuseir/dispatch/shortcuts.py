"""Moves to native code what it can of an entry: binding, and the guards on globals and classes. Often that is all."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType

import numpy as np

from fuseir.frontend import entry
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import Argument, Attribute, Guard, Guards, Known, Test, Watch
from fuseir.frontend.recipes import Display, Leaf
from fuseir.runtime.shortcut import Function, Route, Sieve, plain_shortcut, shortcut

# Past this many, a second entry would slow the first call, and save little beside the rest.
_MOST_GUARDS = 200


def past_guards(
    signature: entry.Signature, capture: Capture, call: Function, can_replay: bool, long_way: FunctionType
) -> Function | None:
    """`long_way` is the variant's Python entry. It takes every call that the shortcut is unsure of."""
    if _has_stars(signature):
        return None
    recovery, retakes, is_lone = capture.recovery, None, False
    pick: Function | None
    if _needs_no_python(signature, capture, call):
        pick = operator.itemgetter(*positions) if (positions := _plain_results(capture)) else None
        is_lone = len(positions) == len(capture.traced.convention.results) == 1
        # Nothing has been written when such a limit is met, so the long way can meet it again, and replay the call.
        retakes = recovery.is_soft_limit if recovery.has_limits else None
    elif len(capture.guards) <= _MOST_GUARDS:
        call, pick = entry.entry_after_watches(signature, capture, call, can_replay, long_way), operator.itemgetter(0)
    else:
        return None
    route = _route(signature, capture.guards, long_way)
    return shortcut(route, call, pick, is_lone, entry.ERROR_STATE, entry.QUIET, retakes)


def to_python(signature: entry.Signature, guards: Guards, target: Function, long_way: FunctionType) -> Function | None:
    """For a function that is left alone, if its guards only watch, or ask for the types and sizes of its arguments."""
    sieves: dict[str, Sieve] = {}
    for step in (step for step in guards if step.basis is None):
        match step:
            case Guard(Argument(name), Test.HAS_TYPE, Known(cls)) if sieves.setdefault(name, Sieve(cls)).type is cls:
                pass
            case Guard(Argument(name) | Attribute(Argument(name), "size"), test, Known(bound)) if (
                name in sieves
                and sieves[name].type is (int if isinstance(step.source, Argument) else np.ndarray)
                and test in (Test.IS_BELOW, Test.IS_AT_LEAST)
            ):
                sieve = sieves[name]
                if test is Test.IS_BELOW:
                    sieve.most = min(sieve.most, bound - 1)
                else:
                    sieve.least = max(sieve.least, bound)
            case _:
                return None
    if _has_stars(signature) or sieves.keys() != set(signature.names):
        return None
    more = [(signature.function, "__code__", signature.code), (sys.modules, "dask.array")]
    return plain_shortcut(_route(signature, guards, long_way, more), target, [sieves[x] for x in signature.names])


def unlisted(signature: entry.Signature, call: Function) -> Function:
    """For the long way. cProfile gives a builtin a row of its own, and this leaves its time in the function's."""
    return functools.partial(call) if isinstance(call, BuiltinFunctionType) and not _has_stars(signature) else call


def _has_stars(signature: entry.Signature) -> bool:
    return len(signature.names) != signature.code.co_argcount + signature.code.co_kwonlyargcount


def _route(signature: entry.Signature, guards: Guards, long_way: FunctionType, more: Iterable[Watch] = ()) -> Route:
    watches = [*more, *(watch for step in guards for watch in step.basis or ())]
    distinct = {tuple(map(id, watch)): watch for watch in watches}
    return Route(signature.function, list(distinct.values()), long_way, *entry.place_of_otherwise(long_way))


def _needs_no_python(signature: entry.Signature, capture: Capture, call: Function) -> bool:
    recovery, recipe = capture.recovery, capture.recipe
    return (
        capture.origins == [Argument(name) for name in signature.names]
        and not capture.traced.adapter
        and all(step.basis is not None for step in capture.guards)
        and not (recovery.errors or recovery.has_early_stores or recovery.saved_for_limits)
        and capture.with_retries(call) is call
        and not (recipe.objects or recipe.stores)
        and (bool(_plain_results(capture)) or recipe.result == Known(None))
    )


def _plain_results(capture: Capture) -> list[int]:
    """Their positions, if the function returns one of the compiled code's results, or a tuple of several."""
    result = capture.recipe.result
    nodes = result.items if isinstance(result, Display) and len(result.items) > 1 else [result]
    outputs = [capture.traced.outputs[node.number] for node in nodes if isinstance(node, Leaf)]
    positions = [output.index for output in outputs if not output.from_input]
    return positions if len(positions) == len(nodes) else []
