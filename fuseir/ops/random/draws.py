"""The op that draws. A state is a value like any other, so a draw is pure: it gives the next state and the numbers.

It is not in the op table, so text cannot name it: a state's layout belongs to this process.
"""

from __future__ import annotations

import ast
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Trait
from fuseir.ops.cotangents import Missing
from fuseir.ops.random.states import LEGACY, MODERN, PYTHON, Array, class_named, packed_spare, unpacked_spare, view_of

T = TypeVar("T")


class Operands(NamedTuple, Generic[T]):
    states: Sequence[T]  # the engine's, and the spare Gaussian if the method may use it
    extents: Sequence[T]  # the method's `size`
    parameters: Sequence[T]

    @staticmethod
    def of(operands: Sequence[T], states: int, axes: int, **_: Any) -> Operands[T]:
        return Operands(operands[:states], operands[states : states + axes], operands[states + axes :])


def _bounded(generator: Any, low: Any, high: Any, size: Any, dtype: str) -> Any:
    """Integers from `low` to `high`, both included."""
    name = type(generator).__name__
    if name == PYTHON:
        return np.int64(generator.randint(int(low), int(high)))
    return (generator.integers if name == MODERN else generator.randint)(int(low), int(high) + 1, size, dtype)


def _seed(generator: Any, given: Any = None, *, size: Any, seed: Any = None) -> None:
    generator.seed(seed if given is None else given.item())


# Any other name is that of the generator's own method.
_METHODS: dict[str, Callable[..., Any]] = {
    "bounded": _bounded,
    "permutation": lambda generator, size: generator.permutation(size[0]).astype(np.int64, copy=False),
    "seed": _seed,
    "Random.random": lambda generator, size: generator.random(),
    "Random.standard_normal": lambda generator, size: generator.gauss(-0.0, 1.0),
    "choice": lambda generator, count, p=None, **options: generator.choice(count, replace=False, p=p, **options),
}


class _Scratch(threading.local):
    """A generator of each kind for each thread, with views of its states."""

    def __init__(self) -> None:
        self.get = functools.cache(self._make)

    @staticmethod
    def _make(owner: str, engine: str) -> tuple[Any, list[Array]]:
        bits = class_named(engine)(0)
        generator = bits if owner == PYTHON else class_named(owner)(bits)
        return generator, [view_of.__wrapped__(each) for each in (bits, generator)[: 1 + (owner == LEGACY)]]


_scratch = _Scratch()
_parsed = functools.lru_cache(maxsize=256)(ast.literal_eval)


def in_numpy(*arrays: Array, name: str, engine: str, options: str, **attrs: Any) -> tuple[Any, ...]:
    """Gives the states to a generator of our own, and calls its method."""
    (states, extents, parameters), (owner, _, method) = Operands.of(arrays, **attrs), name.partition(".")
    generator, views = _scratch.get(owner, engine)
    for view, state in zip(views, states, strict=False):
        view[...] = state
    has_attribute = len(states) > len(views)
    if has_attribute:
        generator.gauss_next = unpacked_spare(states[1])
    call = _METHODS.get(name) or _METHODS.get(method) or getattr(type(generator), method)
    drawn = call(generator, *parameters, size=tuple(map(int, extents)), **_parsed(options))
    after = [view.copy() for view in views[: len(states)]]
    after += [packed_spare(generator.gauss_next)] if has_attribute else []
    return (*after,) if drawn is None else (*after, drawn)


def _vjp(graph: Any, op: Op, *cotangents: Any) -> list[Missing]:
    help = "pass it through fuseir.stop_gradient, or give the draw a rule with fuseir.custom_vjp"
    return [Missing(f"a draw of {op.attrs['name']} by this parameter", help)] * len(op.operands)


draw = OpDef(
    "draw",
    Family.LIBRARY,
    "Calls a method of a random generator. The first operands are its `states`, and the first results replace them. "
    "The next `axes` operands are its `size`.",
    infer=lambda *operands, states, results, **_: (*operands[:states], *results),
    reference=in_numpy,
    attributes={
        "name": Attribute(Kind.STRING),  # of the generator's class and of the method
        "engine": Attribute(Kind.STRING),
        "states": Attribute(Kind.INT),
        "axes": Attribute(Kind.INT),
        "results": Attribute(Kind.TYPES),
        "options": Attribute(Kind.STRING),  # constant keyword arguments
        "is_checked": Attribute(Kind.BOOL),  # earlier ops have made sure that the parameters are valid
        "build": Attribute(Kind.STRING),  # what its code takes from this build of NumPy, for the disk cache's key
    },
    traits=Trait.ADVANCES,
    requires=lambda op: [extent for result in op.attrs["results"] for extent in result.shape],
    partial=lambda op: not op.attrs["is_checked"],
    vjp=_vjp,
)
