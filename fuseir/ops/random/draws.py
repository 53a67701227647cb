"""The op that draws. A state is a value like any other, so a draw is pure: it gives the next state and the numbers.

It is not in the op table, so text cannot name it: a state's layout belongs to this process.
"""

from __future__ import annotations

import ast
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Trait
from fuseir.ops.cotangents import Missing
from fuseir.ops.random.states import LEGACY, MODERN, PYTHON, Array, class_named, new_spare, unpack_spare, view_of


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
    "Random.normalvariate": lambda generator, size: generator.normalvariate(-0.0, 1.0),
    "Random.standard_exponential": lambda generator, size: generator.expovariate(1.0),
    "choice": lambda generator, count, p=None, **options: generator.choice(count, replace=False, p=p, **options),
}


class _Scratch(threading.local):
    """A generator for each thread, with views of its states."""

    def __init__(self, owner: str, engine: str) -> None:
        bits = class_named(engine)(0)
        self.generator = bits if owner == PYTHON else class_named(owner)(bits)
        self.views = [view_of.__wrapped__(each) for each in (bits, self.generator)[: 1 + (owner == LEGACY)]]


_scratch = functools.cache(_Scratch)


@functools.lru_cache(maxsize=256)
def _bound(name: str, engine: str, options: str, states: int, axes: int) -> Callable[..., tuple[Any, ...]]:
    owner, _, method = name.partition(".")
    scratch, has_attribute = _scratch(owner, engine), owner == PYTHON and states > 1
    call = _METHODS.get(name) or _METHODS.get(method) or getattr(class_named(owner), method)
    keywords = ast.literal_eval(options)

    def drawing(*arrays: Array) -> tuple[Any, ...]:
        generator, views = scratch.generator, scratch.views[:states]
        for at, view in enumerate(views):
            view[...] = arrays[at]
        if has_attribute:
            generator.gauss_next = unpack_spare(arrays[1])
        drawn = call(generator, *arrays[states + axes :], size=(*map(int, arrays[states : states + axes]),), **keywords)
        after = [*map(np.ndarray.copy, views), *([new_spare(generator.gauss_next)] if has_attribute else ())]
        return (*after,) if drawn is None else (*after, drawn)

    return drawing


def in_numpy(name: str, engine: str, options: str, states: int, axes: int, **_: Any) -> Callable[..., tuple[Any, ...]]:
    """The op as a function of its operands. It gives the states to a generator of our own, and calls its method."""
    return _bound(name, engine, options, states, axes)


def _vjp(graph: Any, op: Op, *cotangents: Any) -> list[Missing]:
    help = "pass it through fuseir.stop_gradient, or give the draw a rule with fuseir.custom_vjp"
    return [Missing(f"a draw of {op.attrs['name']} by this parameter", help)] * len(op.operands)


draw = OpDef(
    "draw",
    Family.LIBRARY,
    "Calls a method of a random generator. The first operands are its `states`, and the first results replace them. "
    "The next `axes` operands are its `size`.",
    infer=lambda *operands, states, results, **_: (*operands[:states], *results),
    reference=lambda *arrays, **attrs: in_numpy(**attrs)(*arrays),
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
