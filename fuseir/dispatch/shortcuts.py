"""Finds the variants that need no Python in a call: their guards only look at globals, and their results are plain."""

from __future__ import annotations

import operator
import re

from fuseir.frontend import entry
from fuseir.frontend.capture import Capture
from fuseir.frontend.results import RESULTS
from fuseir.runtime.shortcut import Function, shortcut

_RESULT = rf"{RESULTS}\[(\d+)\]"
_PLAIN_RETURN = re.compile(rf"return ({_RESULT}|\(({_RESULT}, ){{2,}}\))")


def past_guards(signature: entry.Signature, capture: Capture, call: Function, long_way: Function) -> Function | None:
    """`long_way` is the variant's Python entry. It takes every call that the shortcut is unsure of."""
    code = signature.function.__code__
    takes_parameters = [each.code for each in capture.origins] == signature.names
    if not takes_parameters or len(signature.names) != code.co_argcount:
        return None
    if capture.errors or capture.with_retries(call) is not call:
        return None
    bases, rebuild = [step.basis for step in capture.guards.steps], "\n".join(capture.rebuild)
    if None in bases:
        return None
    if _PLAIN_RETURN.fullmatch(rebuild):
        pick = operator.itemgetter(*map(int, re.findall(_RESULT, rebuild)))
    elif capture.guards.constants.get(rebuild.removeprefix("return "), ...) is None:
        pick = None
    else:
        return None
    watches = [watch for basis in bases for watch in basis or ()]
    return shortcut(call, pick, long_way, watches, entry.ERROR_STATE, entry.QUIET)
