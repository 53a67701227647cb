"""Makes a border of each test for a diagonal, as in `np.eye`. Once it is split there, a row is two plain fills."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Choose, Compute, Constant, Definition, Item, Loop, Nest, Register, Store, cost_of
from fuseir.ops import elementwise
from fuseir.passes.loops.straight_line import Makers, as_size, without_dead_code

# The split copies the body, and misaligns half of the stores. Comparing 64-bit indices costs more than that only in a
# light body with narrow elements.
_LIGHT_BODY, _WIDEST, _SHORTEST_ROW = 8, 2, 64


def mark_diagonals(nest: Nest) -> Nest:
    return nest.map_body(lambda items: _in_all(items, frozenset()))


def _in_all(items: list[Item], around: frozenset[str]) -> list[Item]:
    return [_in_loop(item, around | {item.var}) if type(item) is Loop else item for item in items]


def _in_loop(loop: Loop, variables: frozenset[str]) -> Loop:
    if not loop.is_innermost:
        return loop.map_items(lambda items: _in_all(items, variables))
    tests = [item for item in loop.body if isinstance(item, Compute) and item.op is elementwise.eq]
    if len(tests) != 1 or len(variables) < 2 or cost_of(loop.body) > _LIGHT_BODY or estimate(loop.stop) < _SHORTEST_ROW:
        return loop
    gap = _gap(tests[0], {item.result: item for item in loop.body if isinstance(item, Definition)})
    is_narrow = all(not s.combiner and s.buffer.dtype.bytes <= _WIDEST for s in loop.body if isinstance(s, Store))
    if gap is None or not is_narrow or gap.coefficient(loop.var) not in (1, -1) or not gap.symbols <= variables:
        return loop
    yes, no, at = Register(DType.BOOL), Register(DType.BOOL), loop.body.index(tests[0])
    choice = [Constant(yes, True), Constant(no, False), Choose(tests[0].result, operands=(yes, no), when=(gap, -gap))]
    return replace(loop, body=without_dead_code([*loop.body[:at], *choice, *loop.body[at + 1 :]]))


def _gap(test: Compute, makers: Makers) -> Size | None:
    """Between its operands, if it is a sum of indices that cannot wrap around."""
    x, y = (as_size(each, makers) for each in test.operands)
    if x is None or y is None:
        return None
    is_small = all(len(term) <= 1 and abs(factor) < 2**16 for term, factor in (x - y).terms.items())
    return x - y if is_small else None
