"""The random generators that a trace draws from, and what has to be done to them around each call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, MethodType
from typing import Any

from fuseir.errors import Location
from fuseir.frontend.model.guards import Source
from fuseir.frontend.model.values import Instance
from fuseir.ops.random import states

Call = Callable[..., Any]

_CLASSES = (states.MODERN, states.LEGACY, states.PYTHON)


def owner_of(function: Any) -> Any:
    """The generator, if this is one of its own methods, bound to it. Else None."""
    if (
        type(function) not in (MethodType, BuiltinFunctionType)
        or states.name_of(cls := type(function.__self__)) is None
    ):
        return None
    unbound = getattr(cls, getattr(function, "__name__", ""), None)
    return function.__self__ if unbound is getattr(function, "__func__", unbound) and unbound else None


def is_global_method(function: Any) -> bool:
    """Such as `np.random.normal`. Its generator lives as long as the process does."""
    owner, modules = owner_of(function), sys.modules
    shared = getattr(modules.get("numpy.random.mtrand"), "_rand", None), getattr(modules.get("random"), "_inst", None)
    return owner is not None and any(owner is each for each in shared)


def is_random(function: Any) -> bool:
    """Whether it is a class or a method of a generator, or a function of `np.random`."""
    if isinstance(function, type):
        return states.name_of(function) is not None
    if not isinstance(name := getattr(function, "__name__", None), str):
        return False
    holders = (*map(states.class_named, _CLASSES), sys.modules.get("numpy.random"))
    return owner_of(function) is not None or any(getattr(each, name, None) is function for each in holders if each)


@functools.lru_cache(maxsize=32)
def spare_of(generator: Any) -> states.Array:
    """Where a `random.Random` has its spare Gaussian during a call."""
    return states.new_spare()


@dataclass
class Generators:
    """Each is known by the position of its engine's state among the inputs."""

    engines: dict[int, Instance] = field(default_factory=dict)
    reseeded: set[int] = field(default_factory=set)  # by `RandomState.seed`
    spares: dict[int, int] = field(default_factory=dict)  # of a `random.Random`, as further positions
    first_draw: Location | None = None

    def changed_in_python(self) -> list[Source]:
        """The objects whose attributes a call changes."""
        return [origin for at in self.spares if (origin := self.engines[at].origin)]

    def holder(self) -> Callable[[Call], Call]:
        """What wraps the compiled call, and any restart of it. It keeps nothing of the trace alive."""
        layers = [
            *(functools.partial(_lending_spare, *positions) for positions in self.spares.items()),
            *([functools.partial(_locking, list(self.engines))] if self.engines else ()),
            *(functools.partial(_without_seed_sequence, at) for at in self.reseeded),
        ]
        return lambda call: functools.reduce(lambda inner, layer: layer(inner), layers, call)


def _locking(positions: list[int], call: Call) -> Call:
    def with_one(*inputs: Any) -> Any:
        with inputs[positions[0]].base.lock:
            return call(*inputs)

    def with_several(*inputs: Any) -> Any:
        # In one order, whichever thread asks. A call that gives one generator twice gets this far too.
        return holding(sorted({inputs[at].base.lock for at in positions}, key=id), inputs)

    def holding(locks: list[Any], inputs: tuple[Any, ...]) -> Any:
        with locks.pop():
            return holding(locks, inputs) if locks else call(*inputs)

    return with_one if len(positions) == 1 else with_several


def _without_seed_sequence(position: int, call: Call) -> Call:
    """Only seeding can clear it. That takes the lock, which is not reentrant in every NumPy."""

    def forgetting(*inputs: Any) -> Any:
        state = inputs[position]
        if state.base.owner._seed_seq is not None:
            before = state.copy()
            state.base.owner._legacy_seeding(0)
            state[...] = before
        return call(*inputs)

    return forgetting


def _lending_spare(position: int, spare_position: int, call: Call) -> Call:
    def lending(*inputs: Any) -> Any:
        generator, spare = inputs[position].base.owner, inputs[spare_position]
        states.pack_spare(spare, generator.gauss_next)
        try:
            return call(*inputs)
        finally:
            generator.gauss_next = states.unpack_spare(spare)
            states.pack_spare(spare, None)

    return lending
