"""The random generators that a trace draws from, and what has to be done to them around each call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    return states.packed_spare(None)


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
        positions, reseeded, spares = list(self.engines), self.reseeded, self.spares

        def hold_all(call: Call, /, *inputs: Any) -> Any:
            with ExitStack() as stack:
                # In one order, whichever thread asks.
                for at in sorted(positions, key=lambda at: id(inputs[at].base.lock)):
                    memory = inputs[at].base
                    stack.enter_context(memory.lock)
                    if at in reseeded:
                        _forget_seed_sequence(memory.owner)
                    if at in spares:
                        stack.enter_context(_lending_spare(memory.owner, inputs[spares[at]]))
                return call(*inputs)

        if len(positions) == 1 and not spares:
            return functools.partial(_holding_one, positions[0], bool(reseeded))
        return (lambda call: functools.partial(hold_all, call)) if positions else (lambda call: call)


def _holding_one(position: int, is_reseeded: bool, call: Call) -> Call:
    def holding(*inputs: Any) -> Any:
        memory = inputs[position].base
        with memory.lock:
            if is_reseeded and memory.owner._seed_seq is not None:
                _forget_seed_sequence(memory.owner)
            return call(*inputs)

    return holding


def _forget_seed_sequence(engine: Any) -> None:
    """As seeding does. Only seeding can."""
    if engine._seed_seq is not None:
        view = states.view_of(engine)
        state = view.copy()
        engine._legacy_seeding(0)
        view[...] = state


@contextmanager
def _lending_spare(generator: Any, spare: states.Array) -> Iterator[None]:
    spare[...] = states.packed_spare(generator.gauss_next)
    try:
        yield
    finally:
        generator.gauss_next = states.unpacked_spare(spare)
        spare[...] = 0
