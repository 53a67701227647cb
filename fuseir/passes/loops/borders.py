"""Splits loops where a pad or a concatenation changes piece, so that interiors have no conditions."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Size, maximum, minimum, symbol
from fuseir.loop_ir.nodes import (
    Choose,
    Constant,
    Item,
    Loop,
    Nest,
    Register,
    private_in,
    substitute,
    symbols_bound_in,
    walk,
)
from fuseir.passes.loops.straight_line import resolve

# Each split copies the loop's body.
_MOST_BORDERS = 16
_MOST_COPIES = 48
_EDGE = 3  # trips


def split_at_borders(nest: Nest) -> Nest:
    return nest.map_body(lambda items: _split_all(items, nest.facts, _MOST_COPIES))


def _split_all(items: list[Item], facts: Facts, copies: int) -> list[Item]:
    if not any(not isinstance(item, Loop) and item.when for item in walk(items)):
        return items
    result: list[Item] = []
    for item in resolve(items, facts):
        result += _split(item, facts, copies) if isinstance(item, Loop) else [item]
    return result


def _split(loop: Loop, facts: Facts, copies: int) -> list[Item]:
    """The borders' order is a guess. Where it is wrong, a segment is empty and the others keep a condition."""
    borders = sorted(
        _borders(loop), key=lambda border: (border.evaluate(dict.fromkeys(border.symbols, 1 << 20)), str(border))
    )
    borders = borders if len(borders) <= min(_MOST_BORDERS, copies - 1) else []
    segments: list[Item] = []
    start, var, is_kept = loop.start, symbol(loop.var), False
    for passed, end in enumerate([*borders, loop.stop]):
        stop = facts.simplify(minimum(loop.stop, end))
        # One segment stays even of a loop that never runs, or what reads its stores would have no writer.
        if not facts.proves(start - stop) or (passed == len(borders) and not is_kept):
            is_kept = True
            inside = facts.child()
            inside.declare(loop.var, loop.start, loop.stop - 1)
            for condition in (*(var - border for border in borders[:passed]), end - 1 - var):
                inside.assume(condition)
            body = _split_all(loop.body, inside, copies // (len(borders) + 1))
            if stop - start == 1 and not (loop.divided or loop.before_run):
                segments += substitute(body, {loop.var: start})
            else:
                is_edge = bool(borders) and facts.proves(start + _EDGE - stop)
                # An inner loop that is gone leaves its scratch to this one.
                private = [buffer for buffer in private_in([loop]) if buffer not in private_in(body)]
                segments.append(replace(loop, start=start, stop=stop, body=body, is_edge=is_edge, private=private))
        start = facts.simplify(maximum(start, end))
    return segments


def _borders(loop: Loop) -> set[Size]:
    """Where a choice flips. In an outer loop, padding with a constant costs one blend, so it is left alone."""
    items = list(walk(loop.body))
    inner = symbols_bound_in(loop.body)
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
