"""The methods of Python's `random.Random`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from fuseir.frontend.arrays import Array, Number
from fuseir.frontend.model.namespaces import is_object
from fuseir.frontend.model.values import Mixed, as_index
from fuseir.frontend.python import operators
from fuseir.frontend.random import arguments
from fuseir.frontend.random.streams import Stream
from fuseir.ir.types import DType

# What the methods call on their object, which may have its own in their place.
HELPERS = ("random", "getrandbits", "randrange", "_randbelow")


def random(stream: Stream) -> Number:
    return Number(stream.trace, stream.draw("random", DType.F64, ()))


def uniform(stream: Stream, a: Any, b: Any) -> Any:
    ev = stream.ev
    return operators.binary(
        ev, "add", a, operators.binary(ev, "mul", operators.binary(ev, "sub", b, a), random(stream))
    )


def _shifted_and_scaled(stream: Stream, method: str, mu: Any, sigma: Any) -> Any:
    ev, standard = stream.ev, Number(stream.trace, stream.draw(method, DType.F64, ()))
    return operators.binary(ev, "add", mu, operators.binary(ev, "mul", standard, sigma))


def gauss(stream: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return _shifted_and_scaled(stream, "standard_normal", mu, sigma)


def normalvariate(stream: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return _shifted_and_scaled(stream, "normalvariate", mu, sigma)


def expovariate(stream: Stream, lambd: Any) -> Any:
    standard = Number(stream.trace, stream.draw("standard_exponential", DType.F64, ()))
    return operators.binary(stream.ev, "truediv", standard, lambd)


def _between(stream: Stream, low: Any, high: Any, endpoint: bool, error: str, message: str) -> Number:
    trace, bounds = stream.trace, [as_index(each) for each in (low, high)]
    if not all(arguments.is_integer(trace, each) and not (type(each) is int and abs(each) >= 2**62) for each in bounds):
        trace.unsupported("these bounds of a random integer")
    start, stop = (trace.graph.term(arguments.parameter(trace, each, DType.I64)) for each in bounds)
    trace.check((start <= stop if endpoint else start < stop).value, error, message)
    last = stop if endpoint else stop - 1
    # For its limit: Python takes the call if the range needs more than 64 bits.
    operators.binary(stream.ev, "sub", Number(trace, last.value), Number(trace, start.value))
    return Number(trace, stream.draw("bounded", DType.I64, (), [start.value, last.value], {"dtype": "int64"}))


def randrange(stream: Stream, start: Any, stop: Any = None) -> Number:
    start, stop = (0, start) if stop is None else (start, stop)
    return _between(stream, start, stop, False, "ValueError", "empty range for randrange()")


def randint(stream: Stream, a: Any, b: Any) -> Number:
    if not all(isinstance(each, int | Number | Mixed) for each in (a, b)):  # `b + 1` may wrap
        stream.trace.unsupported("randint with NumPy's integers")
    return _between(stream, a, b, True, "ValueError", "empty range for randrange()")


def choice(stream: Stream, seq: Any) -> Any:
    ev = stream.ev
    if is_object(seq) or not isinstance(seq, list | tuple | range | Array):
        stream.trace.unsupported("choice from this type of sequence")
    at = _between(stream, 0, ev.call(len, seq), False, "IndexError", "Cannot choose from an empty sequence")
    return ev.call(operator.getitem, seq, at)


METHODS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (random, uniform, gauss, normalvariate, expovariate, randrange, randint, choice)
}
