"""Moves to native code what it can of an entry: binding, and the guards on globals and classes. Often that is all."""

from __future__ import annotations

import operator
from types import FunctionType

from fuseir.frontend import entry
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import Argument, Known
from fuseir.frontend.recipes import Display, Leaf
from fuseir.runtime.shortcut import Function, shortcut

# Past this many, a second entry would slow the first call, and save little beside the rest.
_MOST_GUARDS = 200


def past_guards(
    signature: entry.Signature, capture: Capture, call: Function, can_replay: bool, long_way: FunctionType
) -> Function | None:
    """`long_way` is the variant's Python entry. It takes every call that the shortcut is unsure of."""
    if len(signature.names) != signature.code.co_argcount + signature.code.co_kwonlyargcount:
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
    watches = [watch for step in capture.guards for watch in step.basis or ()]
    return shortcut(call, pick, long_way, watches, entry.ERROR_STATE, entry.QUIET, retakes, signature.function, is_lone)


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
