"""Capacities for what a region carries but cannot bound, such as a list that grows in a `while`.

Each is a symbol, whose first value is a hidden input. A `check` that finds one too small *grows* it, and the arrays
whose shapes hold it move to more room. A derivative's tapes and Dask's tasks could not follow that, so there a capacity
is *fixed*: the check fails, the arguments are put back, and the call is made again with a larger one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import CapacityError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.arrays.overlap import saved_contents
from fuseir.frontend.model.guards import Known
from fuseir.frontend.model.outside import Outside
from fuseir.ir.sizes import Size, size, symbol
from fuseir.ops import control

_FIRST_GROWING, _FIRST_FIXED = 4, 256


class Capacities:
    def __init__(self, trace: Trace, outside: Outside, may_grow: bool) -> None:
        self.trace, self.outside, self._may_grow = trace, outside, may_grow
        self._numbers: dict[Hashable, int] = {}
        self._symbols: list[Size] = []
        self._growing: set[str] = set()
        self._positions: list[int] = []  # among the inputs
        self._capacities: list[Any] = []  # kept from call to call

    @property
    def can_grow(self) -> bool:
        return self._may_grow and not self.trace.has_derivatives and not self.trace.parameters.are_lazy

    @property
    def has_grown_wrongly(self) -> bool:
        """The trace has met a reason to fix its capacities, and too late."""
        return bool(self._growing) and not self.can_grow

    def capacity(self, purpose: Hashable) -> Size:
        if purpose not in self._numbers:
            graph, outside, grows = self.trace.graph, self.outside, self.can_grow
            self._numbers[purpose] = number = len(self._symbols)
            self._capacities.append(np.int64(_FIRST_GROWING if grows else _FIRST_FIXED))
            self._positions.append(len(outside.leaves))
            given = outside.load(self._capacities[number], Known(self._capacities).item(number, "capacity"))
            # Bound here and not by the trace, which would give it a hint and then guard on its value.
            with graph.inside(graph.scopes[0]):
                name = graph.fresh_symbol("Capacity")
                graph.emit(control.bind, [given.value], {"name": name})
                graph.facts.assume(symbol(name))
            self._symbols.append(symbol(name))
            self._growing.update([name] * grows)
        return self._symbols[self._numbers[purpose]]

    def require(self, purpose: Hashable, needed: Size) -> None:
        graph, capacity = self.trace.graph, self.capacity(purpose)
        # That one capacity covers another would stop being true when the other grew.
        self._may_grow &= self._growing.isdisjoint(needed.symbols)
        if not graph.facts.proves(graph.normal(capacity - needed)):
            shown, grows = [size(self._numbers[purpose]), needed], capacity if capacity.name in self._growing else None
            failure = {"error": "CapacityError", "message": "capacity {} is less than {}", "shown": shown}
            graph.emit(control.check, (), {"nonnegative": [capacity - needed], "grows": grows, **failure})

    def retrier(self) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """What wraps the compiled call. It keeps nothing of the trace alive."""
        written = [entry.position for entry in self.trace.parameters.inputs if entry.written]
        positions, capacities = self._positions, self._capacities
        if len(capacities) == len(self._growing):
            return lambda call: call
        return lambda call: lambda *inputs: _call_with_retries(call, list(inputs), written, positions, capacities)


def _call_with_retries(
    call: Callable[..., Any], inputs: list[Any], written: Sequence[int], positions: Sequence[int], capacities: list[Any]
) -> Any:
    saved = saved_contents(inputs, written)
    while True:
        try:
            return call(*inputs)
        except CapacityError as error:
            number, needed = error.number, error.needed
        capacities[number] = inputs[positions[number]] = np.int64(max(needed, 4 * inputs[positions[number]]))
        for array, contents in saved:
            array[...] = contents
