"""The functions that reduce an iterable to one value: `sum`, `min`, `any` and their kin."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Number
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError
from fuseir.frontend.model.values import UNBOUND, Builtin, Kind, Stream, kind_of, may_be_unbound
from fuseir.frontend.python import iteration, operators, sums
from fuseir.frontend.python.iteration import Consumer
from fuseir.frontend.regions import branches
from fuseir.ir.sizes import Size, maximum, minimum
from fuseir.ir.types import DType


def _fold(
    ev: Evaluation,
    iterable: Any,
    first: Any,
    combine: Callable[[Any, Any], Any],
    prepare: Callable[[Any], Any] = lambda item: item,
    calls: Any = None,
) -> Any:
    """With UNBOUND as `first` it starts from the first item, and stays so if there is none."""

    def take(item: Any) -> None:
        def join(old: Any) -> Any:
            return prepared if old is UNBOUND else combine(old, prepared)

        prepared = prepare(item)
        total[0] = branches.split(ev, total[0], join, prepared) if may_be_unbound(total[0]) else join(total[0])

    total = [first]
    iteration.for_each(ev, iterable, Consumer(take, (total, calls)))
    return total[0]


def _unless_empty(ev: Evaluation, folded: Any, error: Exception) -> Any:
    if folded is UNBOUND:
        raise ProgramError(error)
    return branches.exclude(ev, folded, UNBOUND, error) if may_be_unbound(folded) else folded


def _sum(ev: Evaluation, iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes)):
        raise ProgramError(TypeError("sum() can't sum strings"), is_certain=False)
    is_mask = isinstance(iterable, Array) and iterable.rank == 1 and iterable.element.kind == "b"
    if is_mask and kind_of(start) == Kind(True, DType.I64):
        count = functools.partial(operators.binary, ev, "add", start, ev.call(np.sum, iterable))
        return branches.branch(ev, ev.call(len, iterable) > 0, count, lambda: start)
    return sums.finish(ev, _fold(ev, iterable, sums.begin(ev, start), functools.partial(sums.add, ev)))


def _prod(ev: Evaluation, iterable: Any, /, *, start: Any = 1) -> Any:
    return _fold(ev, iterable, start, functools.partial(operators.binary, ev, "mul"))


def _reduce(ev: Evaluation, function: Any, iterable: Any, initial: Any = UNBOUND, /) -> Any:
    folded = _fold(ev, iterable, initial, functools.partial(ev.call, function), calls=function)
    return _unless_empty(ev, folded, TypeError("reduce() of empty iterable with no initial value"))


def _is_size(value: Any) -> bool:
    return kind_of(value) == Kind(True, DType.I64) and (not isinstance(value, Number) or value.symbolic is not None)


def _extreme(beats: str, of_sizes: Callable[[Size, Size], Size]) -> Callable[..., Any]:
    """The first item wins a tie, and a comparison with NaN."""

    def implementation(ev: Evaluation, first: Any, /, *others: Any, key: Any = None, default: Any = UNBOUND) -> Any:
        def better(best: Any, item: Any) -> Any:
            if _is_size(best) and _is_size(item):
                return ev.trace.number(ev.graph.facts.simplify(of_sizes(ev.trace.size(best), ev.trace.size(item))))
            wins = operators.binary(ev, beats, item, best)
            return branches.branch(ev, wins, lambda: item, lambda: best, specialise=False)

        def better_pair(best: tuple[Any, Any], pair: tuple[Any, Any]) -> Any:
            with ev.state.holding((best, pair)):
                return branches.branch(ev, operators.binary(ev, beats, pair[0], best[0]), lambda: pair, lambda: best)

        def chosen(best: Any) -> Any:
            return default if best is UNBOUND else best if key is None else best[1]

        if others and default is not UNBOUND:
            raise ProgramError(TypeError("a default cannot be given with several arguments"), is_certain=False)
        iterable = (first, *others) if others else first
        if key is None:
            best = _fold(ev, iterable, UNBOUND, better)
        else:
            best = _fold(ev, iterable, UNBOUND, better_pair, lambda item: (ev.call(key, item), item), key)
        if default is UNBOUND:
            best = _unless_empty(ev, best, ValueError("the iterable argument is empty"))
        return branches.split(ev, best, chosen, default) if may_be_unbound(best) else chosen(best)

    return implementation


def _quantifier(of_array: Any, stops_at: bool) -> Callable[..., Any]:
    def implementation(ev: Evaluation, iterable: Any, /) -> Any:
        def take(item: Any) -> Any:
            outcome[0] = ev.call(bool, item)
            return outcome[0] if stops_at else branches.negate(ev, outcome[0])

        if isinstance(iterable, Array) and iterable.rank == 1:
            return ev.call(bool, ev.call(of_array, iterable))
        outcome = [not stops_at]
        iteration.for_each(ev, iterable, Consumer(take, outcome, may_stop=True))
        return outcome[0]

    return implementation


def _contains(ev: Evaluation, container: Any, item: Any, /) -> Any:
    if not isinstance(container, Stream):
        return operators.contains(ev, container, item)
    matches = Builtin(lambda _, each: each is item or operators.binary(ev, "eq", each, item))
    return ev.call(any, ev.call(map, matches, container))


IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {
    sum: _sum,
    math.prod: _prod,
    functools.reduce: _reduce,
    max: _extreme("gt", maximum),
    min: _extreme("lt", minimum),
    any: _quantifier(np.any, stops_at=True),
    all: _quantifier(np.all, stops_at=False),
    operator.contains: _contains,
}
