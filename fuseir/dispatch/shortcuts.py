"""Finds the variants that need no Python in a call: their guards only look at globals, and their results are plain."""

from __future__ import annotations

import operator

from fuseir.frontend import entry
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import Argument, Known
from fuseir.frontend.recipes import Display, Leaf
from fuseir.runtime.shortcut import Function, shortcut


def past_guards(signature: entry.Signature, capture: Capture, call: Function, long_way: Function) -> Function | None:
    """`long_way` is the variant's Python entry. It takes every call that the shortcut is unsure of."""
    code = signature.code
    takes_parameters = capture.origins == [Argument(name) for name in signature.names]
    if not takes_parameters or len(signature.names) != code.co_argcount:
        return None
    if capture.recovery.wrap(capture.with_retries(call), can_replay=True) is not call:
        return None
    bases, recipe = [step.basis for step in capture.guards], capture.recipe
    if None in bases or recipe.objects or recipe.stores:
        return None
    if positions := _plain_results(capture):
        pick = operator.itemgetter(*positions)
    elif recipe.result == Known(None):
        pick = None
    else:
        return None
    watches = [watch for basis in bases for watch in basis or ()]
    return shortcut(call, pick, long_way, watches, entry.ERROR_STATE, entry.QUIET)


def _plain_results(capture: Capture) -> list[int]:
    """Their positions, if the function returns one of the compiled code's results, or a tuple of several."""
    result = capture.recipe.result
    nodes = result.items if isinstance(result, Display) and len(result.items) > 1 else [result]
    outputs = [capture.traced.outputs[node.number] for node in nodes if isinstance(node, Leaf)]
    positions = [output.index for output in outputs if not output.from_input]
    return positions if len(positions) == len(nodes) else []
