"""Which values an early stage should store for a later one, rather than have it start again from the same chunks.

Whatever crosses an all-reduce stays in memory for every block at once. So the cut goes where the
fewest bytes cross: in `y = x.sum(axis=1); y / y.sum()`, `y` is kept and `x` may go.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from fuseir.chunked.layouts import Layouts
from fuseir.ir.core import Family, Op, Value


def worth_keeping(
    early: Sequence[tuple[Value, Op]], wanted: Collection[Value], may_keep: Callable[[Value], bool], layouts: Layouts
) -> set[Value]:
    """`early` is the later stage's work that could be done in the earlier, in order. The rest of it reads `wanted`."""
    computed = {value for value, _ in early}
    read_anyway = {value for value in wanted if value not in computed}

    def cost(values: Iterable[Value]) -> int:
        return sum(value.type.bytes.evaluate(layouts.sizes) for value in values if value not in read_anyway)

    def cut(is_thrifty: bool) -> set[Value]:
        behind: dict[Value, set[Value]] = {}

        def sources(values: Iterable[Value]) -> set[Value]:
            return {source for value in values if any(layouts[value]) for source in behind.get(value, (value,))}

        for value, op in early:
            before = sources(op.operands)
            # A library call is never made twice, whatever its result weighs.
            is_better = op.family is Family.LIBRARY or (is_thrifty and cost([value]) < cost(before))
            behind[value] = {value} if is_better and may_keep(value) else before
        return sources(wanted)

    # Each choice ignores what its neighbours share, so together they may weigh more than the chunks do.
    return min(cut(False), cut(True), key=cost) & computed
