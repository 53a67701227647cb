"""Turns a loop into a region: evaluates its body until what it carries, and its encoding, stop changing."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from fuseir.errors import FuseIRError
from fuseir.frontend.arrays import Array, Buffer
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, ProgramError
from fuseir.frontend.model.identity import Writes
from fuseir.frontend.model.state import Demand, Growth, Place, Snapshot
from fuseir.frontend.model.values import DEAD, RUNNING, STOP, Choice, Missing, Span
from fuseir.frontend.regions import aliasing, branches, dynamic_lists, packing
from fuseir.frontend.regions.aliasing import MayBe
from fuseir.frontend.regions.merging import Merger
from fuseir.frontend.regions.packing import Encoding, Numbers, Packed, Same, Slot, Unpacking
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.names import Names
from fuseir.ir.builder import Scope
from fuseir.ir.core import Value
from fuseir.ir.sizes import Size, maximum, symbol
from fuseir.ir.types import DType
from fuseir.ops import control

_MOST_PASSES = 12


class Loop(Protocol):
    """What the search needs of a `for` or a `while`."""

    @property
    def ev(self) -> Evaluation: ...
    @property
    def node(self) -> ast.For | ast.While: ...
    @property
    def span(self) -> Span | None: ...
    @property
    def test(self) -> str: ...
    def live(self) -> Names: ...
    def enters(self) -> Any: ...
    def trip(self, item: Callable[[], Any] | None) -> None: ...


def carry(loop: Loop, variety: int, elastic: bool = False) -> None:
    """If it raises, the state is as it was. `variety` and `elastic` are as for a `Merger`."""
    ev = loop.ev
    outer = [(growth, len(growth.appended)) for growth in ev.state.growth]
    reserved: dict[int, Demand] = {}
    with Snapshot(ev.state) as origin:
        try:
            for _ in range(_MOST_PASSES):
                ev.locate(loop.node)
                for demand in reserved.values():
                    dynamic_lists.reserve(ev, demand)
                with Snapshot(ev.state) if reserved else nullcontext(origin) as start:
                    search = _Search(loop, Merger(ev, start, variety, elastic), reserved, outer)
                    if search.run():
                        return
                origin.restore()
                reserved = search.needed
            raise IrregularError("the lists that this loop appends to do not settle on a type")
        except Exception:
            origin.restore()
            for growth, count in outer:
                del growth.appended[count:]
            raise


@dataclass
class _Plan:
    """What a pass takes to be carried. It is right once a pass finds nothing else."""

    buffers: list[Buffer]
    writes: Writes
    encodings: dict[Place, Encoding] = field(default_factory=dict)
    may_be: list[MayBe] = field(default_factory=list)
    steps: dict[Place, Size] = field(default_factory=dict)  # of the integers that grow by as much on each trip


class _Search:
    def __init__(
        self,
        loop: Loop,
        merger: Merger,
        reserved: dict[int, Demand],
        outer: list[tuple[Growth, int]],
    ) -> None:
        self.loop, self.ev, self.frame, self.start, self.outer = loop, loop.ev, loop.ev.frame, merger.snapshot, outer
        self.needed = self.reserved = reserved
        self.merger = merger
        self.seen: dict[Place, list[Any]] = {}  # the value before the loop, then after each pass
        self.live = branches.live_names(self.frame, loop.live())
        self.location = self.frame.definition.location(loop.node)

    def run(self) -> bool:
        """False if the lists need other capacities than were reserved."""
        likely = [self.frame.variables.get(name) for name in sorted(names.written_through(*self.loop.node.body))]
        plan = _Plan(list(dict.fromkeys(x.buffer for x in likely if type(x) is Array)), self.start.writes)
        for _ in range(_MOST_PASSES):
            attempt = _Pass(self, plan)
            if self.needed != self.reserved:
                return False
            if attempt.found == plan:
                attempt.emit()
                return True
            plan = attempt.found
        raise IrregularError("the types of what this loop carries do not settle")

    def encoding_of(self, place: Place) -> Encoding:
        try:
            return self.merger.encoding_of(self.seen[place])
        except IrregularError as error:
            liveness, node = self.frame.definition.liveness, self.loop.node
            if branches.is_dead(self.frame, place, liveness.head[node] | liveness.after[node]):
                return Same(Missing(error.message))  # only a closure could read it
            name = "the result" if str(place.key).startswith("$") else place.key
            message = f"{name} changes from trip to trip in a way that a loop cannot carry: {error.message}"
            raise IrregularError(message, self.location) from None


class _Pass:
    """One evaluation of the body, under a plan. `found` is the plan that it shows to be needed."""

    def __init__(self, search: _Search, plan: _Plan) -> None:
        self.search, self.plan, self.found = search, plan, plan
        self.loop, self.ev, self.start = search.loop, search.ev, search.start
        ev, graph, span = self.ev, self.ev.graph, self.loop.span
        for growth, count in search.outer:
            del growth.appended[count:]
        graph.location = search.location
        self.offsets: dict[Place, int] = {}
        self.initial = self._pack({place: search.seen[place][0] for place in plan.encodings})
        self.first = {place: ev.trace.size(search.seen[place][0]) for place in plan.steps}
        table, slots = ev.identities, self.initial.slots
        passed = [each for each in table.writes.pending if aliasing.holders(slots, each)]
        plan.may_be = aliasing.joined(plan.may_be, self._describe(slots, passed))
        plan.writes = plan.writes._replace(pending=tuple(each for each in plan.writes.pending if each not in passed))
        self.identified = aliasing.needing_which(plan.may_be)
        self.initial.values += [aliasing.which(table, slots[at]) for at in self.identified]

        self.attrs: dict[str, Any] = {}
        if span:
            target = getattr(getattr(self.loop.node, "target", None), "id", "i")
            index = graph.fresh_symbol(target if target.isascii() and target.isidentifier() else "i")
            self.attrs = {"index": index, "start": span.start, "stop": span.stop, "step": span.step}
            self.attrs["independent"] = span.is_independent
            ev.trace.loop_index(index, span.start, span.stop, span.step)
        self.scope = graph.new_scope(control.for_ if span else None, **self.attrs)
        # A loop that may stop early often has a bound far above its real number of trips.
        is_counted = span and not any(isinstance(x, (ast.Break, ast.Return)) for x in names.walk(self.loop.node.body))
        trips = graph.facts.simplify(graph.normal(maximum(span.trips, 0))) if span and is_counted else None
        growth = Growth(self.start, len(graph.scopes) + 1, trips, search.reserved)
        ev.state.growth.append(growth)
        try:
            with graph.inside(self.scope):
                self._evaluate(growth)
        finally:
            ev.state.growth.pop()
            self.start.restore()

    def _pack(self, values: dict[Place, Any]) -> Packed:
        packed = Packed(self.ev.trace, [buffer.value for buffer in self.plan.buffers])
        for place, encoding in self.plan.encodings.items():
            self.offsets[place] = len(packed.values)
            encoding.pack(values[place], packed)
        return packed

    def _describe(self, slots: list[Slot], leaving: list[Buffer]) -> list[MayBe]:
        """`leaving` are the buffers whose pending writes cannot stay with them."""
        found = aliasing.describe(self.start, slots)
        return aliasing.joined(found, aliasing.transfer_pending(self.ev.identities, slots, leaving))

    def _unpack(self, values: list[Value], may_be: list[MayBe]) -> tuple[dict[Place, Any], list[Slot]]:
        ev, source = self.ev, Unpacking(self.ev.trace, iter(values))
        for buffer in self.plan.buffers:
            ev.trace.assign(buffer, next(source.values))
        unpacked = {place: encoding.unpack(source) for place, encoding in self.plan.encodings.items()}
        ev.identities.writes = self.plan.writes
        aliasing.record(ev.identities, source.slots, may_be, dict(zip(self.identified, source.values, strict=True)))
        return unpacked, source.slots

    def _counted(self, trips: Size) -> dict[Place, Any]:
        """The integers that grow evenly, after this many trips."""
        trace, counted = self.ev.trace, {}
        for place, step in self.plan.steps.items():
            total, encoding = self.first[place] + step * trips, self.plan.encodings[place]
            assert isinstance(encoding, Numbers)
            counted[place] = (
                trace.number(total)
                if encoding.kinds[0].weak
                else encoding.kinds[0].make(trace, trace.graph.size(total))
            )
        return counted

    def _evaluate(self, growth: Growth) -> None:
        ev, search, plan, span, start = self.ev, self.search, self.plan, self.loop.span, self.start
        params = [self.scope.add_param(ev.graph.type_of(value)) for value in self.initial.values]
        table, first_new = ev.identities, ev.identities.next_number
        entered, entered_slots = self._unpack(params, plan.may_be)
        if span:
            index = symbol(self.attrs["index"])
            entered |= self._counted((index - span.start) // span.step)
        for place, value in entered.items():
            start.set(place, value)
        search.frame.variables.update(RUNNING)
        try:
            self.loop.trip((lambda: span.at(index)) if span else None)
        except (ProgramError, FuseIRError):
            # An item with no capacity reserved is missing, and that may be the cause.
            if not growth.appended or {id(demand.items) for demand in growth.appended} <= search.reserved.keys():
                raise
        search.merger.hide(self.scope, self.attrs.get("index", ""))
        # An early pass may not reach an `append` that a later one has found.
        search.needed = search.reserved | dynamic_lists.demands_of(ev, growth, search.merger.hidden)
        if search.needed != search.reserved:
            return

        live, changes = branches.live_names(search.frame, self.loop.live()), start.changes()
        self.final = {}
        for place in dict.fromkeys([*search.seen, *changes]):
            is_dead = branches.is_dead(search.frame, place, live)
            self.final[place] = DEAD if is_dead else changes.get(place, start.before(place))
            before = DEAD if branches.is_dead(search.frame, place, search.live) else start.before(place)
            search.seen.setdefault(place, [before]).append(self.final[place])
        at_entry = dict(zip(plan.buffers, params, strict=False))
        written = [buffer for buffer, value in start.written().items() if value is not at_entry.get(buffer)]
        stale, pending = (filter(start.is_old_buffer, each) for each in table.writes)
        writes = Writes(frozenset(stale), tuple(pending))
        self.found = found = _Plan(written, writes, {place: search.encoding_of(place) for place in search.seen})
        if set(written) == set(plan.buffers):
            found.buffers = plan.buffers
        if _carries_nothing_new(plan, found):
            plan.encodings = found.encodings
        if (found.encodings, found.buffers) != (plan.encodings, plan.buffers):
            return

        ev.graph.location = search.location
        self.yielded = self._pack(self.final)
        slots = self.yielded.slots
        self.after_trip = self._describe(slots, [x for x in table.writes.pending if not start.is_old_buffer(x)])
        twins = {at: self.after_trip[at].twins for at in self.identified}
        self.yielded.values += aliasing.which_for_next_trip(table, entered_slots, slots, twins, first_new)
        found.may_be = aliasing.joined(plan.may_be, self.after_trip)
        found.steps = self._steps(entered, params) if span else {}

    def _steps(self, entered: dict[Place, Any], params: list[Value]) -> dict[Place, Size]:
        """A counter that serves as an index is better written in terms of the loop's own index."""
        trace, steps = self.ev.trace, {}
        bound = {op.operands[0] for op in self.scope.close([]).walk() if op.definition is control.bind}
        for place, encoding in self.plan.encodings.items():
            is_integer = isinstance(encoding, Numbers) and len(encoding.kinds) == 1 and encoding.carrier is DType.I64
            is_index = is_integer and (place in self.plan.steps or params[self.offsets[place]] in bound)
            if is_index and self.final[place] is not DEAD and self.search.seen[place][0] is not DEAD:
                step = trace.size(self.final[place]) - trace.size(entered[place])
                if step.symbols.isdisjoint(self.search.merger.hidden):
                    steps[place] = step
        return steps

    def emit(self) -> None:
        ev, graph, plan, span = self.ev, self.ev.graph, self.plan, self.loop.span
        graph.location = self.search.location
        # A loop that is known to run leaves what its body leaves, and not perhaps what was there before.
        aliases_less = any(a.memory != b.memory for a, b in zip(self.after_trip, plan.may_be, strict=True))
        is_worth_a_guard = (aliases_less and ev.precautions.assumes_trips) or any(map(self._narrows, plan.encodings))
        enters = branches.truth(ev, self.loop.enters(), specialise=is_worth_a_guard)
        if aliases_less and not isinstance(enters, bool) and not is_worth_a_guard:
            ev.identities.depends_on_zero_trips = True
        if enters is False:
            return
        body = self.scope.close(self.yielded.values)
        flag = Place(id(self.search.frame.variables), STOP if span else self.loop.test)
        until = self.offsets[flag] if isinstance(plan.encodings.get(flag), Numbers) else None
        if span:
            results = graph.emit(control.for_, self.initial.values, {**self.attrs, "until": until}, [body])
        else:
            results = graph.emit(control.while_, self.initial.values, {}, [self._test(until), body])
        unpacked, _ = self._unpack(list(results), self.after_trip if enters is True else plan.may_be)
        if enters is True:
            unpacked = {place: self._narrowed(place, value) for place, value in unpacked.items()}
        if span and until is None and plan.steps:
            unpacked |= self._counted(span.length(ev.trace))
        for place, value in unpacked.items():
            self.start.set(place, value)

    def _test(self, position: int | None) -> Any:
        graph = self.ev.graph
        scope: Scope = graph.new_scope()
        params = [scope.add_param(graph.type_of(value)) for value in self.initial.values]
        with graph.inside(scope):
            return scope.close([graph.constant(True, DType.BOOL) if position is None else params[position]])

    def _narrows(self, place: Place) -> bool:
        encoding, final = self.plan.encodings[place], self.final[place]
        if isinstance(encoding, Numbers) and final is not DEAD:
            return len(packing.join_numbers([final]).kinds) < len(encoding.kinds)
        return isinstance(encoding, packing.Union) and type(final) is not Choice and final is not DEAD

    def _narrowed(self, place: Place, value: Any) -> Any:
        encoding, final = self.plan.encodings[place], self.final[place]
        if not self._narrows(place):
            return value
        if isinstance(encoding, packing.Union):
            return value.options[encoding.select(final)]
        kinds = packing.join_numbers([final]).kinds
        return packing.numbers(self.ev.trace, kinds, value.shared.value, value.tag, value.integer)


def _carries_nothing_new(plan: _Plan, found: _Plan) -> bool:
    """Whether the only new places are variables that are dead between trips, so that the pass stands."""
    added = [encoding for place, encoding in found.encodings.items() if place not in plan.encodings]
    same = all(found.encodings[place] == encoding for place, encoding in plan.encodings.items())
    return same and all(isinstance(encoding, Same) and encoding.value is DEAD for encoding in added)
