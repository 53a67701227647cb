"""Capacities for what a region carries but cannot bound, such as a list that grows in a `while`.

Each is a hidden input. When one proves too small, a check fails, and the call is made again with a
larger one. That cannot be seen from outside: compiled code changes only its arguments, and they are put back.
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

_FIRST_CAPACITY = 256


class Capacities:
    def __init__(self, trace: Trace, outside: Outside) -> None:
        self.trace, self.outside = trace, outside
        self._numbers: dict[Hashable, int] = {}
        self._symbols: list[Size] = []
        self._positions: list[int] = []  # among the inputs
        self._capacities: list[Any] = []  # kept from call to call

    def capacity(self, purpose: Hashable) -> Size:
        if purpose not in self._numbers:
            graph, outside = self.trace.graph, self.outside
            self._numbers[purpose] = number = len(self._symbols)
            self._capacities.append(np.int64(_FIRST_CAPACITY))
            self._positions.append(len(outside.leaves))
            given = outside.load(self._capacities[number], Known(self._capacities).item(number, "capacity"))
            # Bound here and not by the trace, which would give it a hint and then guard on its value.
            with graph.inside(graph.scopes[0]):
                name = graph.fresh_symbol("Capacity")
                graph.emit(control.bind, [given.value], {"name": name})
                graph.facts.assume(symbol(name))
            self._symbols.append(symbol(name))
        return self._symbols[self._numbers[purpose]]

    def require(self, purpose: Hashable, needed: Size) -> None:
        shown = [size(self._numbers[purpose]), needed]
        self.trace.graph.require(
            [self.capacity(purpose) - needed], "CapacityError", "capacity {} is less than {}", shown
        )

    def retrier(self) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """What wraps the compiled call. It keeps nothing of the trace alive."""
        written = [entry.position for entry in self.trace.parameters.inputs if entry.written]
        positions, capacities = self._positions, self._capacities
        if not capacities:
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
