"""Python's own functions that call, iterate or inspect, and so need the evaluator."""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, Number, StandIn
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.values import (
    UNBOUND,
    Builtin,
    Instance,
    Kind,
    Mixed,
    Opaque,
    Partial,
    Range,
    Span,
    Stream,
    as_constant,
    dynamic_items,
    is_constant,
    kind_of,
    may_be_unbound,
)
from fuseir.frontend.python import containers, iteration, library_calls, objects, operators, reflection, substitutes
from fuseir.frontend.regions import branches
from fuseir.ir.sizes import Size, maximum, minimum
from fuseir.ir.types import DType

FUNCTIONS: list[Any] = []  # those that are implemented here
_TABLE: dict[int, Callable[..., Any]] = {}


def lookup(function: Any) -> Callable[..., Any] | None:
    return _TABLE.get(id(function))


def _for(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.extend(functions)
        _TABLE.update(dict.fromkeys(map(id, functions), implementation))
        return implementation

    return register


def _in_library(ev: Evaluation, function: Any, *args: Any, **kwargs: Any) -> Any:
    return library_calls.apply_library(ev, function, functools.partial(_call_library, function), args, kwargs)


def _call_library(function: Any, trace: Any, /, *args: Any, **kwargs: Any) -> Any:
    return library.call(trace, function, *args, **kwargs)


# Types and attributes


for _function, _implementation in reflection.FUNCTIONS.items():
    _for(_function)(_implementation)

_for(np.ndarray)(lambda ev, shape, dtype=float: ev.call(np.empty, shape, dtype))
_for(functools.partial)(lambda ev, function, /, *args, **keywords: Partial(function, args, keywords))
_for(operator.getitem)(lambda ev, owner, key: containers.get_item(ev, owner, key))
_for(operator.setitem)(lambda ev, owner, key, value: containers.set_item(ev, owner, key, value))

# Containers


@_for(len)
def _len(ev: Evaluation, value: Any) -> Any:
    if listed := dynamic_items(value):
        return listed.state["count"]
    if isinstance(value, (Array, Range)):
        items = iteration.items_of(ev, value)
        assert isinstance(items, Span)
        return ev.trace.number(items.length(ev.trace))
    if ev.defines(value, "__len__"):
        return objects.length_of(ev, value)
    return value.special(ev, "__len__", _len) if isinstance(value, Opaque) else in_python(len, value)


@_for(bool)
def _bool(ev: Evaluation, value: Any = False) -> Any:
    if isinstance(value, Number) and value.python_type is bool:
        return value
    known = branches.truth(ev, value)
    return known if isinstance(known, bool) else Number(ev.trace, known)


@_for(list)
def _list(ev: Evaluation, iterable: Any = ()) -> list[Any]:
    made: list[Any] = []
    iteration.for_each(ev, iterable, made.append)
    return made


@_for(dict)
def _dict(ev: Evaluation, source: Any = (), /, **more: Any) -> dict[Any, Any]:
    pairs = (
        source.items() if isinstance(source, dict) else [iteration.unpack(ev, x) for x in iteration.unpack(ev, source)]
    )
    made: dict[Any, Any] = in_python(dict, [[*map(as_constant, pair[:1]), *pair[1:]] for pair in pairs])
    return made | more


@_for(sorted)
def _sorted(ev: Evaluation, iterable: Any, /, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable) if isinstance(iterable, set) else iteration.unpack(ev, iterable)
    return in_python(sorted, items, key=None if key is None else ev.native(key), reverse=bool(reverse))


@_for(copy.copy)
def _copy(ev: Evaluation, value: Any) -> Any:
    if type(value) in (list, dict):
        return ev.call(type(value), value)
    return value if type(value) is tuple or is_constant(value) else _in_library(ev, copy.copy, value)


@_for(copy.deepcopy)
def _deepcopy(ev: Evaluation, root: Any) -> Any:
    copies: dict[int, Any] = {}

    def of(value: Any) -> Any:
        if id(value) not in copies:
            if type(value) is dict:
                copies[id(value)] = {key: of(item) for key, item in value.items()}
            elif type(value) in (list, tuple) and not dynamic_items(value):
                copies[id(value)] = type(value)(map(of, value))
            elif isinstance(value, StandIn) or is_constant(value):
                copies[id(value)] = _copy(ev, value)
            else:
                raise UnsupportedError("a deep copy of this value cannot be compiled")
        return copies[id(value)]

    made = of(root)
    ev.outside.guard_distinct([array for array in ev.outside.arrays if id(array) in copies])
    return made


_for(tuple)(lambda ev, iterable=(): tuple(iteration.unpack(ev, iterable)))
_for(set)(lambda ev, iterable=(): in_python(set, as_constant(iteration.unpack(ev, iterable))))
_for(slice)(lambda ev, *bounds: in_python(slice, *bounds))
_for(range)(lambda ev, *bounds: iteration.make_range(ev, *bounds))

# Iterators


@_for(zip)
def _zip(ev: Evaluation, *iterables: Any, strict: bool = False) -> Stream:
    return iteration.stream(ev, iterables, lambda: iteration.zipped(ev, iterables, strict))


@_for(enumerate)
def _enumerate(ev: Evaluation, iterable: Any, start: Any = 0) -> Stream:
    return iteration.stream(ev, [iterable], lambda: iteration.enumerated(ev, iterable, start))


@_for(map)
def _map(ev: Evaluation, function: Any, *iterables: Any) -> Stream:
    def step(_: Evaluation, function: Any, emit: Any, items: tuple[Any, ...]) -> None:
        ev.call(emit, ev.call(function, *items))

    def push(emit: Any) -> None:
        iteration.for_each(ev, _zip(ev, *iterables), Partial(Builtin(step), (function, emit)))

    return Stream(ev.graph.scopes[-1], (function, *iterables), push=push)


@_for(filter)
def _filter(ev: Evaluation, test: Any, iterable: Any) -> Stream:
    def step(_: Evaluation, test: Any, emit: Any, item: Any) -> None:
        branches.branch(ev, item if test is None else ev.call(test, item), lambda: ev.call(emit, item), lambda: None)

    def push(emit: Any) -> None:
        iteration.for_each(ev, iterable, Partial(Builtin(step), (test, emit)))

    return Stream(ev.graph.scopes[-1], (test, iterable), push=push)


@_for(itertools.product)
def _product(ev: Evaluation, *iterables: Any, repeat: Any = 1) -> Stream:
    return iteration.stream(ev, iterables, lambda: iteration.crossed(ev, iterables * in_python(operator.index, repeat)))


@_for(np.ndindex)
def _ndindex(ev: Evaluation, *shape: Any) -> Any:
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(ev, *(iteration.make_range(ev, extent) for extent in shape))


def _unrolled(function: Any, iterables: slice) -> None:
    """For a function of itertools that only rearranges the items of the arguments in `iterables`."""

    def implementation(ev: Evaluation, *args: Any) -> Stream:
        def items() -> list[Any]:
            given = list(args)
            given[iterables] = [iteration.unpack(ev, each) for each in args[iterables]]
            return list(in_python(function, *given))

        return iteration.stream(ev, args, items)

    _for(function)(implementation)


_unrolled(itertools.chain, slice(None))
for _function in (itertools.combinations, itertools.permutations, itertools.islice):
    _unrolled(_function, slice(1))
_for(reversed)(lambda ev, iterable: iteration.stream(ev, [iterable], lambda: iteration.backwards(ev, iterable)))
_for(iter)(lambda ev, iterable: iteration.stream(ev, [iterable], lambda: iteration.items_of(ev, iterable)))

for _function, _substitute in substitutes.SUBSTITUTES.items():
    _for(_function)(lambda ev, /, *args, _use=_substitute, **kwargs: ev.call(_use, *args, **kwargs))

# Folds


def _fold(ev: Evaluation, iterable: Any, first: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """With UNBOUND as `first`, it starts from the first item, and raises if there is none."""

    def step(_: Evaluation, total: list[Any], item: Any) -> None:
        def join(old: Any) -> Any:
            return item if old is UNBOUND else combine(old, item)

        total[0] = branches.split(ev, total[0], join) if may_be_unbound(total[0]) else join(total[0])

    total = [first]
    iteration.for_each(ev, iterable, Partial(Builtin(step), (total,)))
    empty = ValueError("the iterable argument is empty")
    if total[0] is UNBOUND:
        raise ProgramError(empty)
    return branches.exclude(ev, total[0], UNBOUND, empty) if may_be_unbound(total[0]) else total[0]


@_for(sum)
def _sum(ev: Evaluation, iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(iterable, Array) and iterable.rank == 1 and iterable.element.kind == "b":
        return operators.binary(ev, "add", start, ev.call(np.sum, iterable))
    return _fold(ev, iterable, start, lambda total, item: operators.binary(ev, "add", total, item))


@_for(functools.reduce)
def _reduce(ev: Evaluation, function: Any, iterable: Any, initial: Any = UNBOUND, /) -> Any:
    return _fold(ev, iterable, initial, lambda total, item: ev.call(function, total, item))


def _is_size(value: Any) -> bool:
    return not isinstance(value, Number) or value.symbolic is not None


def _extreme(function: Any, beats: str, of_sizes: Callable[[Size, Size], Size]) -> None:
    def implementation(ev: Evaluation, *args: Any, key: Any = None, default: Any = UNBOUND) -> Any:
        def better(best: Any, item: Any) -> Any:
            kinds = {kind_of(best), kind_of(item)}
            if key is None and kinds == {Kind(True, DType.I64)} and all(map(_is_size, (best, item))):
                a, b = ev.trace.size(best), ev.trace.size(item)
                return ev.trace.number(ev.graph.facts.simplify(of_sizes(a, b)))
            scores = (item, best) if key is None else (ev.call(key, item), ev.call(key, best))
            wins = operators.binary(ev, beats, *scores)
            return branches.branch(ev, wins, lambda: item, lambda: best, specialise=key is not None)

        iterable = args[0] if len(args) == 1 else args
        if default is not UNBOUND and not (iterable := iteration.unpack(ev, iterable)):
            return default
        return _fold(ev, iterable, UNBOUND, better)

    _for(function)(implementation)


_extreme(max, "gt", maximum)
_extreme(min, "lt", minimum)


def _quantifier(function: Any, combine: str, start: bool) -> None:
    def implementation(ev: Evaluation, iterable: Any) -> Any:
        if isinstance(iterable, Array) and iterable.rank == 1:
            return _bool(ev, ev.call(getattr(np, function.__name__), iterable))
        return _fold(ev, iterable, start, lambda total, item: operators.binary(ev, combine, total, _bool(ev, item)))

    _for(function)(implementation)


_quantifier(all, "and", True)
_quantifier(any, "or", False)


@_for(abs)
def _abs(ev: Evaluation, value: Any) -> Any:
    is_object = isinstance(value, (Instance, Mixed)) or ev.defines(value, "__abs__")
    return operators.unary(ev, "abs", value) if is_object else _in_library(ev, abs, value)
