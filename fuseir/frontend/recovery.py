"""What happens when compiled code raises.

It returns no values then, so it cannot make the stores to outside objects or the pending writes that came before, or
give an exception the arguments that it has computed. Where those matter, the call is *replayed*: its writes are undone,
and Python runs it.
So is a call that meets a limit of compiled code, such as an int past 64 bits, or that raises inside a `try`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from fuseir.errors import AllocationError, FuseIRError, UnsupportedError
from fuseir.frontend.arrays.overlap import saved_contents
from fuseir.frontend.library import limits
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
    has_limits: bool
    hard_limits: frozenset[limits.Limit]  # those met after a write that is not undone
    saved_for_limits: tuple[int, ...]

    def without_limits(self) -> Recovery:
        """For `strict`, which raises at a limit."""
        return replace(self, has_limits=False, saved_for_limits=())

    def is_soft_limit(self, error: BaseException) -> bool:
        met = limits.met_by(error) if self.has_limits and isinstance(error, Exception) else None
        return met is not None and met not in self.hard_limits

    def wrap(self, call: Callable[..., Any], can_replay: bool) -> Callable[..., Any]:
        """Where a replay is due, the call gives None."""

        positions = {*self.saved, *self.saved_for_limits}

        def recovering(*inputs: Any) -> Any:
            saved = saved_contents(inputs, positions) if positions else ()
            try:
                return call(*inputs)
            except Exception as error:
                own = self.errors.get(error.message) if isinstance(error, FuseIRError) else None
                is_lacking = (own and not own.is_whole) or (self.has_early_stores and _is_the_programs(error))
                replays = can_replay and (is_lacking or self.is_soft_limit(error))
                if not (own or replays):
                    raise
            # Outside the handler, so that the failed check is not the context of what is raised.
            if own and not replays:
                raise copy.copy(own.error)
            for array, contents in saved:
                array[...] = contents
            return None

        return recovering if self.errors or self.has_early_stores or self.has_limits else call


def _is_the_programs(error: Exception) -> bool:
    """As against one from a signal handler, which a replay would lose."""
    return not isinstance(error, AllocationError) and packages_behind(error) <= {"fuseir", "numpy", "scipy"}


def plan_recovery(ev: Evaluation) -> Recovery:
    """Call it once the trace has ended."""
    firsts = (ev.first_catch, ev.state.first_outside_store, ev.identities.first_pending_write)
    ops, first_store = ev.graph.scopes[0].ops, min((each for each in firsts if each is not None), default=None)
    after_store = {each for op in (() if first_store is None else ops[first_store:]) for each in (op, *op.nested())}
    has_early_stores, objection = False, None
    overwritten: set[Value] = set()
    small_writes = {op for op in ops if op.is_commit and _writes_a_part(op)}
    for op, commits in _failures(ops, ()) if after_store or ev.errors else ():
        own = ev.errors.get(op.attrs.get("message", ""))
        has_early_stores |= op in after_store
        if op in after_store or (own and not own.is_whole):
            overwritten.update(commit.operands[0] for commit in commits)
            if not small_writes.isdisjoint(commits):
                message = "what may raise after a write to part of an array cannot be compiled here"
                objection = objection or UnsupportedError(message, op.location)
    has_limits, hard_limits, undone = _plan_for_limits(ops)
    saved, saved_for_limits = _positions(ev, overwritten), _positions(ev, undone)
    return Recovery(ev.errors, has_early_stores, saved, objection, has_limits, hard_limits, saved_for_limits)


def repeated_output(ev: Evaluation, recovery: Recovery, at_limits: bool) -> UnsupportedError | None:
    """If a replay may print, warn or log what compiled code has already."""

    def replays(op: Op) -> bool:
        own = ev.errors.get(op.attrs.get("message", ""))
        return bool(limits.of(op) if at_limits else recovery.has_early_stores or (own and not own.is_whole))

    failures = _failures(ev.graph.scopes[0].ops, (), ev.outputs.__contains__) if ev.outputs else ()
    first = next((made[0] for op, made in failures if made and op not in ev.outputs and replays(op)), None)
    message = "output cannot be compiled before code that Python may have to run again"
    return UnsupportedError(message, first.location) if first else None


def _positions(ev: Evaluation, params: set[Value]) -> tuple[int, ...]:
    return tuple(x.position for x in ev.trace.parameters.inputs if x.written and _param_of(x.standin) in params)


def _plan_for_limits(ops: Sequence[Op]) -> tuple[bool, frozenset[limits.Limit], set[Value]]:
    """Whether there are any, the hard ones, and the parameters to save for the rest.

    Every `int(x[i])` is checked, so saving arrays for the limits that depend on data would slow most loops that write.
    """
    every = [each for op in ops for each in (op, *op.nested())]
    if not any(map(limits.of, every)):
        return False, frozenset(), set()
    late = [
        (op, limit, {x.operands[0] for x in commits}) for op, commits in _failures(ops, ()) if (limit := limits.of(op))
    ]
    from_data = depending_on_data(every) if any(written for _, _, written in late) else set()
    undone = {param for op, _, written in late if from_data.isdisjoint((*op.inputs, *op.symbols)) for param in written}
    # A generator's state is small, and its draws are all data.
    states = {op.operands[0] for op in every if op.is_commit and _is_a_state(op.operands[1])}
    undone.update(param for _, _, written in late for param in written & states)
    return True, frozenset(limit for _, limit, written in late if not written <= undone), undone


def depending_on_data(every: Sequence[Op]) -> set[Value | str]:
    """The values and symbols that are computed from the elements of an array."""
    found: set[Value | str] = {value for op in every for value in op.operands if value.shape}
    count = None
    while count != (count := len(found)):
        for op in every:
            if op.is_control_flow:
                for at, result in enumerate(op.results):
                    arms = op.regions[-1:] if op.has(Trait.LOOP) else op.regions
                    sources = [*(arm.results[at] for arm in arms), *op.operands[at : at + op.has(Trait.LOOP)]]
                    if not found.isdisjoint(sources):
                        found.update([result], *(region.params[at : at + 1] for region in op.regions))
            elif not found.isdisjoint((*op.inputs, *op.symbols)):
                found.update(op.results, op.bound_symbols)
    return found


def _failures(
    ops: Sequence[Op], commits: tuple[Op, ...], counts: Callable[[Op], bool] = attrgetter("is_commit")
) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    """Each op that may raise, with the commits, or the other ops that count, that may have run by then."""
    for op in ops:
        made = tuple(each for each in (op, *op.nested()) if counts(each))
        for region in op.regions:
            yield from _failures(region.ops, commits + made * op.has(Trait.LOOP), counts)
        if not op.regions and (op.is_partial or (op.definition is control.check and not _is_retried(op))):
            yield op, commits
        commits += made


def _is_retried(check: Op) -> bool:
    return bool(check.attrs["error"] == "CapacityError")


def _writes_a_part(commit: Op) -> bool:
    maker = commit.operands[1].op
    return maker is not None and maker.family is Family.WRITE


def _is_a_state(value: Value) -> bool:
    return value.op is not None and value.op.has(Trait.ADVANCES)


def _param_of(standin: Any) -> Value | None:
    return standin.buffer.param if hasattr(standin, "buffer") else None
