"""Splits loops where a pad or a concatenation changes piece, so that interiors have no conditions."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Size, maximum, minimum, symbol
from fuseir.passes.loops.ir import Choose, Constant, Item, Loop, Name, Register, map_sizes, walk
from fuseir.passes.loops.straight_line import resolve

# Each split copies the loop's body.
_MOST_BORDERS = 16
_MOST_COPIES = 48


def split_at_borders(items: list[Item], facts: Facts, copies: int = _MOST_COPIES) -> list[Item]:
    if not any(not isinstance(item, Loop) and item.when for item in walk(items)):
        return items
    result: list[Item] = []
    for item in resolve(items, facts):
        result += _split(item, facts, copies) if isinstance(item, Loop) else [item]
    return result


def _split(loop: Loop, facts: Facts, copies: int) -> list[Item]:
    borders = _in_order(_borders(loop), facts)
    borders = borders if len(borders) <= min(_MOST_BORDERS, copies - 1) else []
    segments: list[Item] = []
    for low, high in pairwise([None, *borders, None]):
        start = loop.start if low is None else facts.simplify(maximum(loop.start, low))
        stop = loop.stop if high is None else facts.simplify(minimum(loop.stop, high))
        if facts.proves(start - stop):
            continue
        inside, var = facts.child(), symbol(loop.var)
        inside.declare(loop.var, loop.start, loop.stop - 1)
        for condition in (None if low is None else var - low, None if high is None else high - 1 - var):
            if condition is not None:
                inside.assume(condition)
        body = split_at_borders(loop.body, inside, copies // (len(borders) + 1))
        if stop - start == 1 and not (loop.divided or loop.before_run):
            segments += map_sizes(body, lambda size, at={loop.var: start}: size.substitute(at))  # type: ignore[misc]
        else:
            segments.append(replace(loop, start=start, stop=stop, body=body))
    return segments


def _borders(loop: Loop) -> set[Size]:
    """Where a choice flips. In an outer loop, padding with a constant costs one blend, so it is left alone."""
    items = list(walk(loop.body))
    inner = {item.var if isinstance(item, Loop) else item.symbol for item in items if isinstance(item, Loop | Name)}
    constants: set[Register] = {item.result for item in items if isinstance(item, Constant)}
    is_long = any(isinstance(item, Loop) and item.stop.constant is None for item in items)
    borders = set()
    for item in items:
        if isinstance(item, Choose) and not (is_long and item.operands[1] in constants):
            for condition in item.when:
                slope = condition.coefficient(loop.var)
                if slope in (1, -1) and condition.symbols.isdisjoint(inner):
                    rest = condition.substitute({loop.var: 0})
                    borders.add(-rest if slope == 1 else rest + 1)
    return borders


def _in_order(borders: set[Size], facts: Facts) -> list[Size]:
    """Those whose order is known. Any other keeps its condition."""
    ordered: list[Size] = []
    for border in sorted(borders, key=str):
        place = sum(facts.proves(border - other) for other in ordered)
        below = all(facts.proves(border - other) for other in ordered[:place])
        if below and all(facts.proves(other - border) for other in ordered[place:]):
            ordered.insert(place, border)
    return ordered
