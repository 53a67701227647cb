"""Conditions. One that is known picks its arm; any other becomes an `if` region whose arms are merged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fuseir.errors import RUN_TIME_ERRORS, FuseIRError
from fuseir.frontend.arrays import Array, Buffer, Helper, Number, StandIn
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, ProgramError, in_python, is_certain
from fuseir.frontend.model.identity import Writes
from fuseir.frontend.model.state import Place, Snapshot
from fuseir.frontend.model.values import DEAD, DONE, RESULT, SKIP, STOP, Choice, Frame, Missing, Mixed, Opaque
from fuseir.frontend.regions import aliasing
from fuseir.frontend.regions.merging import Merger
from fuseir.frontend.regions.packing import Encoding, Packed, Same, Unpacking
from fuseir.frontend.syntax.names import Names
from fuseir.ir.builder import Scope
from fuseir.ir.core import Family, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.types import DType
from fuseir.ops import control

Action = Callable[[], Any]
_MOST_SPECULATED_COST = 24
_MOST_KINDS = 8
_VARIANTS_THAT_GUARD_FLOATS = 2


def truth(ev: Evaluation, value: Any, specialise: bool = False) -> bool | Value:
    """With `specialise`, a guard decides a condition on sizes and scalar arguments."""
    if type(value) is bool:
        return value
    if isinstance(value, Mixed):
        value = value.shared
    if isinstance(value, StandIn):
        known = ev.trace.truth(value)
        if specialise and isinstance(known, Value) and (static := ev.trace.static(known)):
            on_floats = not (isinstance(value, Number) and (value.conditions or value.symbolic is not None))
            is_worthwhile = not on_floats or ev.earlier_variants < _VARIANTS_THAT_GUARD_FLOATS
            if not static.varies or (static.on_entry and is_worthwhile):
                return bool(value)
        return known
    if isinstance(value, Opaque):
        return truth(ev, value.truth(ev), specialise and not isinstance(value, Choice))
    if ev.defines(value, "__bool__") or ev.defines(value, "__len__"):
        return truth(ev, ev.truth_of(value), specialise)
    if dynamic_items(value):
        return truth(ev, ev.call(len, value) > 0, specialise)
    return True if callable(value) and not isinstance(value, (type, Helper)) else in_python(bool, value)


def negate(ev: Evaluation, value: Any) -> Any:
    known = truth(ev, value)
    if isinstance(known, bool):
        return not known
    conditions = value.conditions if isinstance(value, Number) else ()
    opposite = Number(ev.trace, ev.graph.apply("not", known), [-1 - c for c in conditions if len(conditions) == 1])
    for outcome in (True, False):
        ev.state.implies(opposite, outcome, [(value, not outcome)])
    return opposite


def connect(ev: Evaluation, is_and: bool, tests: Sequence[Action]) -> Any:
    """A value with the truth of the tests' `and`, or of their `or`. Each is run only if Python would run it."""
    first = tests[0]()
    if len(tests) == 1:
        return first
    rest: list[Any] = []

    def go_on() -> Any:
        rest[:] = [connect(ev, is_and, tests[1:])]
        return ev.call(bool, rest[0])

    joined = branch(ev, first, *((go_on, lambda: False) if is_and else (lambda: True, go_on)))
    ev.state.implies(joined, is_and, [(each, is_and) for each in (first, *rest)])
    return joined


def split(ev: Evaluation, choice: Choice, action: Callable[[Any], Any], *given: Any) -> Any:
    """Apply `action` to whichever option holds. `given` are the other values that it may change."""
    options = list(choice.options.items())

    def act(option: Any) -> Any:
        try:
            return action(option)
        except (ProgramError, TypeError, AttributeError) as error:
            cause = error.error if isinstance(error, ProgramError) else error
            if option is None and isinstance(cause, (TypeError, AttributeError)):
                raise ProgramError(cause) from None
            raise

    def from_(at: int) -> Any:
        key, option = options[at]
        if at == len(options) - 1:
            return act(option)
        holds = Number(ev.trace, ev.graph.apply("eq", choice.tag, key))
        return branch(ev, holds, lambda: act(option), lambda: from_(at + 1), specialise=False)

    with ev.state.holding((choice, *given)):
        return from_(0)


def exclude(ev: Evaluation, choice: Choice, option: Any, error: Exception) -> Any:
    """The choice without one option, where the program raises `error`."""
    (key,) = (key for key, each in choice.options.items() if each is option)
    require(ev, ProgramError(error), ev.graph.apply("ne", choice.tag, key))
    others = {other: each for other, each in choice.options.items() if other != key}
    return Choice(choice.tag, others) if len(others) > 1 else next(iter(others.values()))


def require(ev: Evaluation, error: BaseException, condition: Value) -> None:
    """Raise at run time unless `condition` holds."""
    if isinstance(error, FuseIRError):
        kind = next((name for name, cls in RUN_TIME_ERRORS.items() if isinstance(error, cls)), "ValueError")
        message, ev.graph.location = error.message, error.location or ev.graph.location
    else:
        assert isinstance(error, ProgramError)
        kind = next(
            (cls.__name__ for cls in type(error.error).__mro__ if cls.__name__ in RUN_TIME_ERRORS), "ValueError"
        )
        message = ev.register(error)
    ev.graph.emit(control.check, [condition], {"error": kind, "message": message})


def missing_error(name: str, value: Missing) -> IrregularError:
    return IrregularError(f"{name} cannot be carried past a run-time condition: {value.reason}")


def live_names(frame: Frame, following: Names) -> Names:
    """The variables that may yet be read, given those that would be if control went straight on."""
    variables, liveness = frame.variables, frame.definition.liveness
    live = set(liveness.always) | {SKIP, STOP, DONE, RESULT}
    if variables[DONE] is not True:
        if variables[SKIP] is not True and variables[STOP] is not True:
            live |= following
        if frame.loops and variables[STOP] is not False:
            live |= liveness.after[frame.loops[-1]]
        if frame.loops and variables[SKIP] is not False and variables[STOP] is not True:
            live |= liveness.head[frame.loops[-1]]
    return frozenset(live)


def is_dead(frame: Frame, place: Place, live: Names | None) -> bool:
    is_variable = place.store == id(frame.variables) and not place.key.startswith("$")
    return live is not None and is_variable and place.key not in live


@dataclass
class _Arm:
    scope: Scope
    result: Any = None
    error: BaseException | None = None
    changes: dict[Place, Any] = field(default_factory=dict)
    written: dict[Buffer, Value] = field(default_factory=dict)
    writes: Writes = field(default_factory=Writes)
    live: Names | None = None
    packed: Packed = field(init=False)


def branch(
    ev: Evaluation,
    condition: Any,
    then: Action,
    otherwise: Action,
    following: Callable[[], Names] | None = None,
    specialise: bool = True,
) -> Any:
    """`then() if condition else otherwise()`. `following` gives the variables that are read after it."""
    known = truth(ev, condition, specialise)
    if isinstance(known, bool):
        return then() if known else otherwise()
    location, arms = ev.graph.location, {}
    with Snapshot(ev.state) as start:
        # An arm is evaluated again if the one after it raises. In nested checks, each level would double the work.
        for outcome in (False, True) if location in ev.failing_tests else (True, False):
            arms[outcome] = _run_arm(ev, start, condition, outcome, then if outcome else otherwise, following)
            ev.graph.location = location
            if arms[outcome].error:
                break
        else:
            return _merge(ev, start, known, [arms[True], arms[False]])
    # One arm always raises, so the other needs no region.
    if survivor := not outcome:
        ev.failing_tests.add(location)
    _raise_unless(ev, arms[outcome], known if survivor else ev.graph.apply("not", known))
    ev.state.learn(condition, survivor)
    return then() if survivor else otherwise()


def _run_arm(
    ev: Evaluation,
    start: Snapshot,
    condition: Any,
    outcome: bool,
    action: Action,
    following: Callable[[], Names] | None,
) -> _Arm:
    arm = _Arm(ev.graph.new_scope())
    with ev.graph.inside(arm.scope):
        ev.state.learn(condition, outcome)
        try:
            arm.result = action()
        except (ProgramError, FuseIRError) as error:
            if not is_certain(error):
                raise
            arm.error = error
        else:
            arm.changes, arm.written, arm.writes = start.changes(), start.written(), ev.identities.writes
            arm.live = live_names(ev.frame, following()) if following else None
    start.restore()
    return arm


def _raise_unless(ev: Evaluation, arm: _Arm, condition: Value) -> None:
    graph = ev.graph
    assert arm.error
    if not any(op.must_run for op in arm.scope.ops):
        return require(ev, arm.error, condition)
    with graph.inside(arm.scope):
        require(ev, arm.error, graph.constant(False, DType.BOOL))
    graph.emit(control.if_, [condition], {}, [graph.new_scope().close([]), arm.scope.close([])])


def _merge(ev: Evaluation, start: Snapshot, condition: Value, arms: Sequence[_Arm]) -> Any:
    places = list(dict.fromkeys(place for arm in arms for place in arm.changes))
    buffers = list(dict.fromkeys(buffer for arm in arms for buffer in arm.written))
    merger = Merger(ev, start, _MOST_KINDS)
    for arm in arms:
        merger.hide(arm.scope)

    # A column has the value of one place on each arm.
    columns = [
        [DEAD if is_dead(ev.frame, place, arm.live) else arm.changes.get(place, start.before(place)) for arm in arms]
        for place in places
    ]
    columns.append([arm.result for arm in arms])
    merger.note_holders(columns)
    encodings = [*(_encoding_or_missing(merger, column) for column in columns[:-1]), merger.encoding_of(columns[-1])]
    # The bases of stranded views come first, so that they are numbered before the copies that may turn out to be them.
    stranded = aliasing.stranded_views(merger, columns)
    columns[:0] = [[base if at == arm else DEAD for at in range(len(arms))] for arm, base, _ in stranded]
    encodings[:0] = map(merger.encoding_of, columns[: len(stranded)])

    def can_name(view: Array) -> bool:
        return merger.outlasts(view) or any(view is other for each in stranded for other in each.views)

    may_be: list[aliasing.MayBe] = []
    for at, arm in enumerate(arms):
        with _at_end_of(ev, start, arm):
            arm.packed = Packed(ev.trace, [buffer.value for buffer in buffers])
            for encoding, column in zip(encodings, columns, strict=True):
                encoding.pack(column[at], arm.packed)
            may_be = aliasing.joined(may_be, aliasing.describe(start, arm.packed.slots, can_name))
    may_be = aliasing.joined(may_be, _merge_writes(ev, start, arms))
    identified = aliasing.needing_which(may_be)
    for arm in arms:
        with ev.graph.inside(arm.scope):
            arm.packed.values += [aliasing.which(ev.identities, arm.packed.slots[at]) for at in identified]

    results = iter(_emit(ev, condition, [arm.scope for arm in arms], [arm.packed.values for arm in arms]))
    for buffer in buffers:
        ev.trace.assign(buffer, next(results))
    source = Unpacking(ev.trace, results)
    *values, result = (encoding.unpack(source) for encoding in encodings)
    aliasing.record(ev.identities, source.slots, may_be, dict(zip(identified, results, strict=True)))
    for each, base in zip(stranded, values, strict=False):
        ev.identities.rebase(each.views, base)
    for place, value in zip(places, values[len(stranded) :], strict=True):
        start.set(place, value)
    return result


def _merge_writes(ev: Evaluation, start: Snapshot, arms: Sequence[_Arm]) -> list[aliasing.MayBe]:
    """A pending write stays with a buffer from before the `if`, unless every arm returns that buffer.

    Nor does it stay with one that another arm has made stale, since it would later overwrite what that arm wrote.
    """
    stale = frozenset(each for arm in arms for each in arm.writes.stale)
    pending = dict.fromkeys(each for arm in arms for each in arm.writes.pending if start.is_old_buffer(each))
    staying = [x for x in pending if x not in stale and not all(aliasing.holders(arm.packed.slots, x) for arm in arms)]
    may_be: list[aliasing.MayBe] = []
    for arm in arms:
        if leaving := [each for each in arm.writes.pending if each not in staying]:
            with _at_end_of(ev, start, arm):
                may_be = aliasing.joined(may_be, aliasing.transfer_pending(ev.identities, arm.packed.slots, leaving))
    ev.identities.writes = Writes(stale, tuple(staying))
    return may_be


@contextmanager
def _at_end_of(ev: Evaluation, start: Snapshot, arm: _Arm) -> Iterator[None]:
    """Go back into an arm, with the state that it left."""
    for place, value in arm.changes.items():
        start.set(place, value)
    for buffer, contents in arm.written.items():
        ev.trace.assign(buffer, contents)
    ev.identities.writes = arm.writes
    with ev.graph.inside(arm.scope):
        yield
    start.restore()


def _encoding_or_missing(merger: Merger, values: Sequence[Any]) -> Encoding:
    """A variable that cannot be merged is an error only if it is read."""
    try:
        return merger.encoding_of(values)
    except IrregularError as error:
        return Same(Missing(error.message))


def _emit(ev: Evaluation, condition: Value, scopes: Sequence[Scope], yields: Sequence[list[Value]]) -> Sequence[Value]:
    graph = ev.graph
    regions = [scope.close(values) for scope, values in zip(scopes, yields, strict=True)]
    if not all(map(_is_cheap, regions)):
        return graph.emit(control.if_, [condition], {}, regions)
    location = graph.location
    chosen, other = (Rewriter(graph).inline(region, ()) for region in regions)
    graph.location = location
    return [_select(ev, condition, a, b) for a, b in zip(chosen, other, strict=True)]


def _is_cheap(region: Region) -> bool:
    """Whether computing it on both paths is safe, and costs less than a jump."""
    return (
        all(op.family in (Family.ELEMENTWISE, Family.SOURCE) and not op.results[0].shape for op in region.ops)
        and not any(value.shape for value in region.results)
        and sum(op.definition.cost for op in region.ops) <= _MOST_SPECULATED_COST
    )


def _select(ev: Evaluation, condition: Value, chosen: Value, other: Value) -> Value:
    graph = ev.graph
    if chosen is other:
        return chosen
    if chosen.type.dtype is DType.BOOL:
        known = graph.scalar_constant(chosen), graph.scalar_constant(other)
        if None not in known:
            return condition if known[0] else graph.apply("not", condition)
    return graph.apply("where", condition, chosen, other)
