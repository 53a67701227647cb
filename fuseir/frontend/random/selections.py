"""Integers, and what they pick: `choice`, `permutation` and `shuffle`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Number, Scalar, Trace
from fuseir.frontend.library.table import axis_of
from fuseir.frontend.random import arguments
from fuseir.frontend.random.streams import Stream
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape, Size, product
from fuseir.ir.types import DType

I64 = DType.I64


def integers(
    stream: Stream, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
) -> Any:
    trace, graph = stream.trace, stream.trace.graph
    if type(endpoint) is not bool:
        trace.unsupported("this `endpoint`")
    element = arguments.legacy_long(trace) if dtype is int and stream.is_legacy else None
    element = element or arguments.element_of(trace, dtype, "biu")
    low, high = (0, low) if high is None else (low, high)
    options: dict[str, Any] = {"dtype": element.numpy.name}
    if arguments.is_integer(trace, low) and arguments.is_integer(trace, high):
        dims = arguments.shape_of(trace, size, [])
        *bounds, is_valid = _closed_bounds(trace, low, high, element, endpoint)
        # NumPy does not look at the bounds if it draws nothing.
        is_valid = graph.apply("or", is_valid, graph.apply("eq", graph.size(product(dims)), 0))
        trace.check(is_valid, "ValueError", f"low >= high, or a bound is out of bounds for {element.numpy}")
        drawn = stream.draw("bounded", element, dims, bounds, options)
    else:
        bounds = [arguments.parameter(trace, each, I64) for each in (low, high)]
        dims = arguments.shape_of(trace, size, bounds)
        method, more = ("randint", {}) if stream.is_legacy else ("integers", {"endpoint": endpoint})
        drawn = stream.draw(method, element, dims, bounds, options | more, is_checked=False)
    is_numpys_scalar = not dims and size is None and dtype is not int and dtype is not bool
    return Scalar(trace, drawn) if is_numpys_scalar else arguments.delivered(trace, drawn, size)


def _closed_bounds(trace: Trace, low: Any, high: Any, element: DType, endpoint: bool) -> tuple[Value, Value, Value]:
    """The least and the greatest result, and whether they are valid."""
    graph, limits = trace.graph, np.iinfo(np.uint8 if element is DType.BOOL else element.numpy)
    least, greatest = limits.min, 1 if element is DType.BOOL else limits.max
    if all(isinstance(each, int | np.integer) for each in (low, high)):  # they may need more than 64 bits
        low, high = int(low), int(high) - (not endpoint)
        is_valid = least <= low <= high <= greatest
        first, last = (graph.constant(each * is_valid, element) for each in (low, high))
        return first, last, graph.constant(is_valid, DType.BOOL)
    if any(type(each) is int and not -(2**63) <= each < 2**63 for each in (low, high)):
        trace.unsupported("a bound of more than 64 bits beside one that varies")
    start, stop = (graph.term(arguments.parameter(trace, each, I64)) for each in (low, high))
    end = stop if endpoint else stop - 1
    fits = (start <= stop if endpoint else start < stop) & (start >= least) & (end <= min(greatest, 2**63 - 1))
    return start.cast(element).value, end.cast(element).value, fits.value


def _is_count(trace: Trace, given: Any) -> bool:
    return arguments.is_integer(trace, given) and not isinstance(given, Array)


def _population(trace: Trace, given: Any) -> Array:
    if not (array := trace.array(given)).rank:
        trace.unsupported("a draw from something that is neither an integer nor an array with an axis")
    return array


def choice(
    stream: Stream, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0, shuffle: Any = True
) -> Any:
    trace = stream.trace
    population = None if _is_count(trace, a) else _population(trace, a)
    if stream.is_legacy:
        arguments.legacy_long(trace)
    is_usual = type(replace) is type(shuffle) is bool and not (isinstance(size, tuple | list) and not size)
    if not is_usual or (stream.is_legacy and population is not None and population.rank > 1):
        trace.unsupported("choice with these arguments")
    axis = 0 if population is None else axis_of(trace, axis, population.rank)
    count = trace.size(a) if population is None else population.dims[axis]
    dims, weights = arguments.shape_of(trace, size, []), None if p is None else trace.array(p)
    if not replace and stream.is_legacy and weights is None:
        picks = _first_of_a_permutation(stream, count, dims)
    elif not replace:
        given = [trace.graph.size(count), *([] if weights is None else [weights.value])]
        options = {} if stream.is_legacy else {"shuffle": shuffle}
        picks = stream.draw("choice", I64, dims, given, options, is_checked=False)
    elif weights is None:
        picks = integers(stream, trace.number(count), None, tuple(map(trace.number, dims)), np.int64).value
    else:
        picks = _weighted(stream, weights, count, dims)
    if population is None:
        return arguments.delivered(trace, picks, size)
    if axis:
        return np.take(population, trace.new_array(picks), axis)
    taken = trace.graph.apply("gather", population.value, picks)
    return trace.new_array(taken, dtype=population.dtype) if taken.shape else Scalar(trace, taken)


def _first_of_a_permutation(stream: Stream, count: Size, dims: Shape) -> Value:
    trace, wanted = stream.trace, product(dims)
    message = "Cannot take a larger sample than population when 'replace=False'"
    trace.ensure([count - wanted], "ValueError", message)
    return trace.graph.reshape(trace.graph.apply("slice", _order(stream, count), starts=[0], sizes=[wanted]), dims)


def _weighted(stream: Stream, weights: Array, count: Size, dims: Shape) -> Value:
    trace = stream.trace
    if weights.rank != 1:
        trace.unsupported("choice with a `p` that is no vector")
    trace.ensure_equal(weights.dims[0], count, "a and p must have same size")
    p: Any = trace.new_array(arguments.parameter(trace, weights))
    epsilons = [np.finfo(each.numpy).eps for each in (DType.F64, weights.element) if each.kind == "f"]
    cumulative = np.cumsum(p)
    trace.check((p >= 0).value, "ValueError", "probabilities are not non-negative, or contain NaN")
    is_whole = abs(np.sum(p) - 1.0) <= math.sqrt(max(epsilons))
    trace.check(is_whole.value, "ValueError", "probabilities do not sum to 1")
    uniform = trace.result(stream.draw("random", DType.F64, dims))
    return trace.lift(np.searchsorted(cumulative / cumulative[-1], uniform, side="right")).value


def _order(stream: Stream, count: Size) -> Value:
    return stream.draw("permutation", I64, (count,))


def permutation(stream: Stream, x: Any, axis: Any = 0) -> Any:
    trace = stream.trace
    if _is_count(trace, x):
        if stream.is_legacy:
            arguments.legacy_long(trace)
        elif not (isinstance(x, int | Number) or trace.lift(x).element is I64):
            trace.unsupported("a permutation of this type of integer")
        return trace.new_array(_order(stream, trace.greatest(trace.size(x), 0)))
    array = _population(trace, x)
    axis = axis_of(trace, axis, array.rank)
    order = _order(stream, array.dims[axis])
    if array.rank == 1:
        return trace.new_array(trace.graph.apply("gather", array.value, order), dtype=array.dtype)
    return array[(*[slice(None)] * axis, trace.new_array(order))]


def shuffle(stream: Stream, x: Array, axis: Any = 0) -> None:
    trace = stream.trace
    lines = _population(trace, x).moved(axis_of(trace, axis, x.rank), 0)
    # NumPy then draws nothing, however many lines there are.
    if not all(trace.holds(extent - 1) for extent in lines.dims[1:]):
        trace.unsupported("a shuffle of empty lines")
    lines.ensure_writeable()
    lines.write(trace.graph.apply("gather", lines.value, _order(stream, lines.dims[0])))
