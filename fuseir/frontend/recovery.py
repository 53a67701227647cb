"""What happens when compiled code raises.

It returns no values then, so it cannot make the stores to outside objects or the pending writes that came before, or
give an exception the arguments that it has computed. Where those matter, the call is *replayed*: its writes are undone,
and Python runs it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.errors import AllocationError, FuseIRError, UnsupportedError
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, packages_behind
from fuseir.ir.core import Family, Op, Trait, Value
from fuseir.ops import control


@dataclass(frozen=True)
class Recovery:
    errors: dict[str, ProgramError]  # what the program raises when the check with this message fails
    has_early_stores: bool  # a store to an outside object, or a pending write, may come before a failure
    saved: tuple[int, ...]  # the inputs that may have been written by the time of a replay
    objection: UnsupportedError | None  # if saving them may cost far more than the call

    def wrap(self, call: Callable[..., Any], can_replay: bool) -> Callable[..., Any]:
        """Where a replay is due, the call gives None."""

        def recovering(*inputs: Any) -> Any:
            saved = [(x, x.copy("K")) for at in self.saved if type(x := inputs[at]) is np.ndarray]
            try:
                return call(*inputs)
            except Exception as error:
                own = self.errors.get(error.message) if isinstance(error, FuseIRError) else None
                is_lacking = (own and not own.is_whole) or (self.has_early_stores and _is_the_programs(error))
                replays = can_replay and is_lacking
                if not (own or replays):
                    raise
            # Outside the handler, so that the failed check is not the context of what is raised.
            if own and not replays:
                raise copy.copy(own.error)
            for array, contents in saved:
                array[...] = contents
            return None

        return recovering if self.errors or self.has_early_stores else call


def _is_the_programs(error: Exception) -> bool:
    """As against one from a signal handler, which a replay would lose."""
    return not isinstance(error, AllocationError) and packages_behind(error) <= {"fuseir", "numpy"}


def plan_recovery(ev: Evaluation) -> Recovery:
    """Call it once the trace has ended."""
    firsts = (ev.state.first_outside_store, ev.identities.first_pending_write)
    ops, first_store = ev.graph.scopes[0].ops, min((each for each in firsts if each is not None), default=None)
    after_store = {each for op in (() if first_store is None else ops[first_store:]) for each in (op, *op.nested())}
    has_early_stores, objection = False, None
    overwritten: set[Value] = set()
    for op, commits in _failures(ops, ()) if after_store or ev.errors else ():
        own = ev.errors.get(op.attrs.get("message", ""))
        has_early_stores |= op in after_store
        if op in after_store or (own and not own.is_whole):
            overwritten.update(commit.operands[0] for commit in commits)
            if any(commit in ops and _writes_a_part(commit) for commit in commits):
                message = "what may raise after a write to part of an array cannot be compiled here"
                objection = objection or UnsupportedError(message, op.location)
    inputs = ev.trace.parameters.inputs
    saved = tuple(x.position for x in inputs if x.written and _param_of(x.standin) in overwritten)
    return Recovery(ev.errors, has_early_stores, saved, objection)


def _failures(ops: Sequence[Op], commits: tuple[Op, ...]) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    """Each op that may raise, with the commits that may have run by then."""
    for op in ops:
        made = tuple(each for each in (op, *op.nested()) if each.is_commit)
        for region in op.regions:
            yield from _failures(region.ops, commits + made * op.has(Trait.LOOP))
        if not op.regions and (op.is_partial or (op.definition is control.check and not _is_retried(op))):
            yield op, commits
        commits += made


def _is_retried(check: Op) -> bool:
    return bool(check.attrs["error"] == "CapacityError")


def _writes_a_part(commit: Op) -> bool:
    maker = commit.operands[1].op
    return maker is not None and maker.family is Family.WRITE


def _param_of(standin: Any) -> Value | None:
    return standin.buffer.param if hasattr(standin, "buffer") else None
