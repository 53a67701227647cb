"""Native code for library ops. Where it declines, at compile time or at run time, NumPy computes the op."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.routines import buckets, extremes, inner_loops, linear, masks, runs, searching, sorting
from fuseir.codegen.cpu.routines.procedure import Attempt
from fuseir.ir.core import Op, OpDef
from fuseir.loop_ir.buffers import View
from fuseir.ops import foreign_ufuncs, library
from fuseir.ops.runs import repeat

# By the name of the op or routine: how many operands and which options it knows, and the methods to try in turn.
# Each is (attempt, *inputs, output, **options) -> whether it emitted anything.
_ROUTINES: dict[str, tuple[set[int], set[str], list[Callable[..., bool]]]] = {
    "searchsorted": ({2}, {"side"}, [searching.searchsorted]),
    "interp": ({3, 4}, {"period"}, [searching.interp]),
    "sort": ({1}, {"axis"}, [sorting.sort, buckets.sort]),
    "argsort": ({1}, {"axis", "stable", "any_ties"}, [sorting.argsort, buckets.argsort]),
    "argmax": ({1}, set(), [partial(extremes.position_of, "maximum")]),
    "argmin": ({1}, set(), [partial(extremes.position_of, "minimum")]),
    "median": ({1}, {"axis", "keepdims"}, [sorting.median]),
    "linalg.solve": ({2}, set(), [linear.solve]),
    "linalg.inv": ({1}, set(), [linear.inv]),
    "linalg.det": ({1}, set(), [linear.det]),
}
_NEVER_DECLINING: dict[OpDef, Callable[..., None]] = {library.positions: masks.positions, repeat: runs.repeat}


def emit_natively(host: Host, op: Op, inputs: Sequence[View], outputs: Sequence[View]) -> str:
    """Returns an i1 that tells whether the op is still to be computed."""
    if emit_always := _NEVER_DECLINING.get(op.definition):
        emit_always(Attempt(host), *inputs, *outputs)
        return "false"
    if op.definition is foreign_ufuncs.ufunc:
        return inner_loops.ufunc(host, op, [*inputs, *outputs])
    is_routine = op.definition is library.routine
    name, options = (op.attrs["name"], ast.literal_eval(op.attrs["options"])) if is_routine else (op.name, op.attrs)
    if name not in _ROUTINES:
        return "true"
    arities, keywords, methods = _ROUTINES[name]
    if len(inputs) not in arities or len(outputs) != 1 or not keywords.issuperset(options):
        return "true"
    is_left = "true"
    for emit in methods:
        if emit(attempt := Attempt(host, is_left), *inputs, *outputs, **options):
            is_left = attempt.is_left()
    return is_left
