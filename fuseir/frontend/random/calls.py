"""Finds what a call of a generator's method, or of its class, does."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.model import namespaces
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.generators import owner_of
from fuseir.frontend.model.guards import Computed, Known, Source
from fuseir.frontend.model.values import UNBOUND, Instance
from fuseir.frontend.python import library_calls
from fuseir.frontend.random import arguments, selections, standard_library, vectors
from fuseir.frontend.random.distributions import DISTRIBUTIONS, standard_draw
from fuseir.frontend.random.streams import Stream
from fuseir.ir.types import DType
from fuseir.ops.random import states
from fuseir.ops.random.states import LEGACY, MODERN, PYTHON

F64 = np.float64


def _seed(stream: Stream, seed: Any) -> None:
    trace = stream.trace
    if stream.engine.cls.__name__ not in ("MT19937", PYTHON) or not arguments.is_integer(trace, seed):
        trace.unsupported("seeding with anything but an integer, or seeding this bit generator")
    if type(seed) is int and (0 <= seed < 2**32 or not stream.is_legacy):
        stream.emit("seed", (), [], [], {"seed": seed}, is_checked=True)
    elif isinstance(seed, Array) or (not stream.is_legacy and trace.lift(seed).python_type is not int):
        trace.unsupported("a seed of this type")
    else:
        stream.emit("seed", (), [], [arguments.parameter(trace, seed, DType.I64)], {}, is_checked=False)


def _standard_exponential(
    stream: Stream, size: Any = None, dtype: Any = F64, method: Any = "zig", out: Any = None
) -> Any:
    if method != "zig":
        stream.trace.unsupported("this `method` of standard_exponential")
    return standard_draw(stream, "standard_exponential", size, dtype, out)


def _standard_gamma(stream: Stream, shape: Any, size: Any = None, dtype: Any = F64, out: Any = None) -> Any:
    return standard_draw(stream, "standard_gamma", size, dtype, out, shape=shape)


def _modern(method: str) -> Callable[..., Any]:
    return lambda stream, size=None, dtype=F64, out=None: standard_draw(stream, method, size, dtype, out)


def _legacy(method: str) -> Callable[..., Any]:
    return lambda stream, size=None: standard_draw(stream, method, size)


_NUMPYS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(distribution, name) for name, distribution in DISTRIBUTIONS.items()},
    **{each.__name__: each for each in (vectors.dirichlet, vectors.multinomial, vectors.multivariate_normal)},
}
_MODERN: dict[str, Callable[..., Any]] = {
    **{name: _modern(name) for name in ("random", "standard_normal")},
    **{
        each.__name__: each
        for each in (selections.integers, selections.choice, selections.permutation, selections.shuffle)
    },
    "standard_exponential": _standard_exponential,
    "standard_gamma": _standard_gamma,
}
_LEGACY: dict[str, Callable[..., Any]] = {
    **{name: _legacy(name) for name in ("random", "standard_normal", "standard_exponential")},
    "random_sample": _legacy("random"),
    "rand": lambda stream, /, *dims: standard_draw(stream, "random", dims or None),
    "randn": lambda stream, /, *dims: standard_draw(stream, "standard_normal", dims or None),
    "standard_gamma": lambda stream, shape, size=None: _standard_gamma(stream, shape, size),
    "randint": lambda stream, low, high=None, size=None, dtype=int: selections.integers(stream, low, high, size, dtype),
    "choice": lambda stream, a, size=None, replace=True, p=None: selections.choice(stream, a, size, replace, p),
    "permutation": lambda stream, x: selections.permutation(stream, x),
    "shuffle": lambda stream, x: selections.shuffle(stream, x),
    "seed": _seed,
}
_PYTHONS: dict[str, Callable[..., Any]] = {"seed": lambda stream, a: _seed(stream, a)}
_WITHOUT_LEGACY_CODE = ("noncentral_chisquare", "logseries", "vonmises", "zipf")
# By the generator's class. Each takes a `Stream` and the method's own arguments.
METHODS = {
    MODERN: _NUMPYS | _MODERN,
    LEGACY: {name: each for name, each in _NUMPYS.items() if name not in _WITHOUT_LEGACY_CODE} | _LEGACY,
    PYTHON: standard_library.METHODS | _PYTHONS,
}
# The functions of `np.random` that are no bound methods, with the method of the global generator that each calls.
FUNCTIONS = {"seed": "seed", "sample": "random_sample", "ranf": "random_sample"}


def call(ev: Evaluation, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """For what `generators.is_random` accepts."""
    name = function.__name__
    if isinstance(function, type) or name == "default_rng":
        return _construct(ev, function, args, kwargs)
    if (owner := owner_of(function)) is not None:
        return _call_method(ev, ev.outside.adopt(owner), name, args, kwargs)
    if name in FUNCTIONS and function is getattr(sys.modules.get("numpy.random"), name, None):
        generator = ev.outside.pin(vars(np.random.mtrand), "_rand", "NumPy's global generator")
        return _call_method(ev, ev.outside.adopt(generator), FUNCTIONS[name], args, kwargs)
    if not args or not isinstance(args[0], Instance) or getattr(args[0].cls, name, None) is not function:
        raise UnsupportedError(f"a call of {name} cannot be compiled")
    return _call_method(ev, args[0], name, args[1:], kwargs)


def _call_method(ev: Evaluation, generator: Instance, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    owner = states.name_of(generator.cls) if generator.origin else None
    if not (method := METHODS.get(owner or "", {}).get(name)):
        raise UnsupportedError(f"a call of {generator.cls.__name__}.{name} cannot be compiled")
    stream = Stream.of(ev, generator)
    try:
        inspect.signature(method).bind(stream, *args, **kwargs)
    except TypeError as mismatch:
        raise UnsupportedError(f"this call to {name} cannot be compiled: {mismatch}") from None
    if owner == PYTHON:
        helpers = standard_library.HELPERS if name != "random" else ()
        if any(namespaces.own(ev.outside, generator, each) is not UNBOUND for each in helpers):
            raise UnsupportedError("a draw from a generator that has been given methods of its own cannot be compiled")
        return method(stream, *args, **kwargs)
    if name == "shuffle" and not isinstance([*args, kwargs.get("x")][0], Array):
        raise UnsupportedError("a shuffle of anything but an array cannot be compiled")
    return library_calls.apply(ev, functools.partial(method, stream), args, kwargs)


def _construct(ev: Evaluation, maker: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Each call makes the real object before the compiled code starts, so it comes from outside like any other."""
    refusal = UnsupportedError(
        f"this call of {maker.__name__} cannot be compiled",
        help="make the generator outside any loop or branch, from a seed that is a constant or an argument",
    )
    given = [*args, *kwargs.values()]
    if len(given) != 1 or len(ev.graph.scopes) > 1 or not (found := _seed_source(ev, given[0])):
        raise refusal
    (seed, source), keyword = found, next(iter(kwargs), None)

    def make(seed: Any) -> Any:
        """A new function, so that two calls with one seed have two sources."""
        return maker(seed) if keyword is None else maker(**{keyword: seed})

    if maker.__name__ == "default_rng" and type(seed) is states.class_named(MODERN) and not kwargs:
        return given[0]
    try:
        made = make(seed)
    except (TypeError, ValueError, AttributeError):
        raise refusal from None
    return ev.outside.load(made, Computed(make, (source,), label=f"{maker.__name__}({source.label})"))


def _seed_source(ev: Evaluation, seed: Any) -> tuple[Any, Source] | None:
    """The real seed, and how each call finds it. Making a generator from it must have no effect."""
    if type(seed) is int or isinstance(seed, np.integer):
        return seed, Known(seed, label=str(seed))
    if isinstance(seed, Instance):
        is_bits = states.name_of(seed.cls) in (MODERN, *states.BIT_GENERATORS)
        return (seed.real, seed.origin) if is_bits and seed.origin else None
    origin = ev.outside.origins.get(id(seed))
    if origin and not isinstance(seed, Array) and arguments.is_integer(ev.trace, seed):
        return dict(ev.outside.leaves)[origin], origin
    return None
