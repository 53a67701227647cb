"""From a function's results back to the objects that NumPy would have returned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.overlap import Copy, Direct, Fetcher, Group, Sharing, overlapping, overlaps_itself
from fuseir.frontend.arrays.parameters import LazyArray, Parameters
from fuseir.frontend.arrays.recorder import Buffer
from fuseir.frontend.arrays.standins import Number, StandIn
from fuseir.frontend.arrays.views import RealArray, Step, Strided
from fuseir.ir.convention import Convention, Holder, Passing, is_twin, written_params
from fuseir.ir.core import Function, Value
from fuseir.ir.sizes import symbol


class Output(NamedTuple):
    from_input: bool
    index: int  # type: ignore[assignment]


@dataclass(frozen=True)
class View:
    """A result that has to share memory with an input or with another result."""

    base: Output
    steps: tuple[Step, ...]
    writeable: bool
    unmerged: tuple[Step, ...]  # if these differ from `steps`: only they give an empty view NumPy's address

    def of(self, base: RealArray, sizes: Mapping[str, int]) -> RealArray | None:
        """None if it does not fit. Then it belongs to a path that was not taken, and the recipe will not pick it."""
        try:
            array = _replayed(self.steps, base, sizes)
            if self.unmerged and not array.size:
                array = _replayed(self.unmerged, base, sizes)
        except ValueError:
            return None
        if not self.writeable:
            array.flags.writeable = False
        return array


def _replayed(steps: Sequence[Step], base: RealArray, sizes: Mapping[str, int]) -> RealArray:
    array = base.view()
    for step in steps:
        array = step.replay(array, sizes)
    return array


@dataclass(frozen=True)
class Member:
    """What has to stay true of an input that shares memory, since no parameter tests it."""

    dtype: np.dtype[Any]
    order: tuple[int, ...]

    @staticmethod
    def of(array: Any) -> Member | None:
        return Member(array.dtype, Passing.of(array).order) if type(array) is np.ndarray else None


@dataclass(frozen=True)
class Adapter:
    """The part of a call that has to happen in Python. Most programs need none."""

    fetchers: tuple[Fetcher, ...]
    written: tuple[int, ...]
    locked: tuple[int, ...]
    shared: tuple[tuple[Group, tuple[Member | None, ...]], ...]
    swapped: tuple[int, ...]  # results to put in the other byte order
    views: tuple[View, ...]  # they follow the program's own results
    sizes: dict[str, int]  # the result that holds each symbol of the views

    def prepare(self, inputs: Sequence[Any]) -> list[Any] | None:
        if any(type(inputs[at]) is not np.ndarray or inputs[at].flags.writeable for at in self.locked):
            return None
        arguments_stand_for_inputs = not self.shared and not any(isinstance(each, Copy) for each in self.fetchers)
        if not (arguments_stand_for_inputs or self._shares_as_traced(inputs)):
            return None
        arguments = [fetcher.fetch(inputs) for fetcher in self.fetchers]
        return None if any(argument is None for argument in arguments) else arguments

    def _shares_as_traced(self, inputs: Sequence[Any]) -> bool:
        for at in self.written:
            if type(inputs[at]) is not np.ndarray or not inputs[at].flags.writeable or overlaps_itself(inputs[at]):
                return False
        return overlapping(inputs, self.written) == {group for group, _ in self.shared} and all(
            tuple(Member.of(inputs[at]) for at in group.positions) == members and group.is_supported(inputs)
            for group, members in self.shared
        )

    def run(self, call: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        if (arguments := self.prepare(inputs)) is None:
            return NotImplemented
        try:
            results = call(*arguments)
        finally:
            for fetcher, argument in zip(self.fetchers, arguments, strict=True):
                if isinstance(fetcher, Copy) and self._is_written(fetcher.position):
                    inputs[fetcher.position][...] = argument
        if results is NotImplemented:
            return results
        results = list(results)
        for at in self.swapped:
            results[at] = results[at].astype(results[at].dtype.newbyteorder())
        sizes = {name: results[at] for name, at in self.sizes.items()}
        for view in self.views:
            results.append(view.of((inputs if view.base.from_input else results)[view.base.index], sizes))
        return tuple(results)

    def _is_written(self, position: int) -> bool:
        return position in self.written or any(
            group.sharing is Sharing.IDENTICAL and position in group.positions for group, _ in self.shared
        )


@dataclass(frozen=True)
class Traced:
    function: Function
    convention: Convention
    outputs: tuple[Output, ...]  # for each leaf: an input, or an item of what the adapted call returns
    adapter: Adapter | None

    def prepare(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The arguments that `function` itself takes. None if the inputs are not of the traced kind."""
        return self.adapter.prepare(inputs) if self.adapter else list(inputs)

    def adapt(self, call: Callable[..., Any]) -> Callable[..., Any]:
        adapter = self.adapter
        return (lambda *inputs: adapter.run(call, inputs)) if adapter else call


class _Results:
    def __init__(self, parameters: Parameters, leaves: Sequence[StandIn], keeps_bases: bool) -> None:
        self.trace, self.keeps_bases = parameters.trace, keeps_bases
        self.values: list[Value] = []
        self.passings: list[Passing] = []
        self.swapped: list[int] = []
        self.views: list[View] = []
        self.inputs = {id(entry.standin): Output(True, entry.position) for entry in parameters.inputs}
        self.sharers = Counter(leaf.buffer for leaf in leaves if isinstance(leaf, Array))
        self.bases: dict[Buffer, Output] = {}
        self.lazy = [entry.real for entry in parameters.inputs if type(entry.real) is LazyArray]

    def add(self, value: Value, passing: Passing, swapped: bool = False) -> Output:
        if swapped:
            self.swapped.append(len(self.values))
        self.values.append(value)
        self.passings.append(passing)
        return Output(False, len(self.values) - 1)

    def _needs_base(self, leaf: Array) -> bool:
        """The library itself ends some functions with a view of the whole, where NumPy's result owns its memory."""
        return self.keeps_bases and leaf.dims != self.trace.graph.shape(leaf.buffer.value)

    def place(self, leaf: StandIn) -> Output | View:
        if id(leaf) in self.inputs:
            return self.inputs[id(leaf)]
        if not isinstance(leaf, Array):
            holder = Holder.PYTHON if isinstance(leaf, Number) else Holder.SCALAR
            return self.add(leaf.value, Passing(leaf.element, holder=holder))
        buffer = leaf.buffer
        if self.lazy or not leaf.input:  # a view of an input is made after the call, and so sees every write
            self.trace.on_read(buffer)
        if self.lazy and (not leaf.input or type(leaf.input.real) is LazyArray):
            is_shared = leaf.input or self.sharers[buffer] > 1
            if not (is_shared and self.lazy[0].keeps_views):
                return self.add(leaf.value, Passing(leaf.element, leaf.order))
        if leaf.input:
            base = Output(True, leaf.input.position)
        elif self.sharers[buffer] == 1 and leaf.writeable and leaf.is_plainly_dense and not self._needs_base(leaf):
            # Nothing else can see the rest of the buffer, so it need not be computed.
            return self.add(
                leaf.value, Passing(leaf.element, leaf.order if leaf.steps else buffer.order), buffer.swapped
            )
        else:
            if buffer not in self.bases:
                self.bases[buffer] = self.add(
                    buffer.value, Passing(buffer.value.type.dtype, buffer.order), buffer.swapped
                )
            base = self.bases[buffer]
            if leaf.is_whole and leaf.writeable:
                return base
        steps, unmerged = self._to_replay(leaf.steps), self._to_replay(leaf.unmerged_steps)
        is_of_use = unmerged != steps and all(step.symbols <= self.trace.hints.keys() for step in unmerged)
        self.views.append(View(base, steps, leaf.writeable, unmerged if is_of_use else ()))
        return self.views[-1]

    def _to_replay(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(step.substitute(self.trace.graph.equalities) for step in steps if type(step) is not Strided)


def finish(parameters: Parameters, name: str, leaves: Sequence[StandIn], keeps_bases: bool = False) -> Traced:
    """With `keeps_bases`, a view of a temporary array stays a view, so that Python code sees its base and address."""
    trace, graph = parameters.trace, parameters.trace.graph
    parameters.check_sharing()
    distinct = {id(leaf): leaf for leaf in leaves}
    results = _Results(parameters, list(distinct.values()), keeps_bases)
    places = {key: results.place(leaf) for key, leaf in distinct.items()}
    symbols = {each for view in results.views for step in (*view.steps, *view.unmerged) for each in step.symbols}
    sizes = {each: results.add(graph.size(symbol(each)), Passing.of(0)).index for each in sorted(symbols)}
    after = {id(view): Output(False, at) for at, view in enumerate(results.views, len(results.values))}
    outputs = tuple(after[id(place)] if isinstance(place := places[id(leaf)], View) else place for leaf in leaves)

    function = trace.guarded(graph.finish(name, results.values))
    written = written_params(function)
    refuses_twins = not any(is_twin(each.real) or type(each.real) is LazyArray for each in parameters.inputs)
    params = tuple(
        replace(passing, written=at in written, refuses_twins=refuses_twins)
        for at, passing in enumerate(parameters.passings)
    )
    adapter = Adapter(
        tuple(parameters.fetchers),
        tuple(entry.position for entry in parameters.inputs if entry.written),
        tuple(entry.position for entry in parameters.inputs if entry.locked),
        tuple(
            (group, tuple(Member.of(parameters.inputs[at].real) for at in group.positions))
            for group in parameters.shared
        ),
        tuple(results.swapped),
        tuple(results.views),
        sizes,
    )
    is_direct = adapter.fetchers == tuple(map(Direct, range(len(parameters.inputs))))
    is_needed = not is_direct or adapter.locked or adapter.swapped or adapter.views
    return Traced(function, Convention(params, tuple(results.passings)), outputs, adapter if is_needed else None)
