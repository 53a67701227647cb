"""`searchsorted` and `interp`.

In a table that is out of order, NumPy's answer for each key depends on the keys before it. So keys are sought in
vectors only once the table is seen to be in order. A key that is sought alone takes NumPy's own steps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir.codegen.cpu.routines.procedure import Array, Attempt, Variable, as_vector, flattened
from fuseir.ir.sizes import ZERO, Size
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import View
from fuseir.ops.term import Term

_LANES = 16  # each step waits for a load, so many searches go side by side
_PIVOTS_LOG2 = 5  # comparing with this many entries costs about as much as one step that gathers
_NEARBY = 32  # keys that come in order are looked for this far past the last
_COST = 40  # of one search, in additions
# The longest table that is worth checking, for any number of keys and for each.
_CHECKED, _CHECKED_FOR_KEY = 2048, 16

Precedes = Callable[[Term, Term], Term]  # whether an entry belongs before a key


def _less(a: Term, b: Term) -> Term:
    """NaN is the largest."""
    return (a < b) | (b.ne(b) & a.eq(a)) if a.dtype.kind == "f" else a < b


def searchsorted(attempt: Attempt, table: View, keys: View, result: View, side: Any = "left") -> bool:
    dtype = DType.of(np.result_type(table.buffer.dtype.numpy, keys.buffer.dtype.numpy))
    if side not in ("left", "right") or dtype.kind == "c" or result.buffer.dtype is not DType.I64:
        return False
    if not (pair := _as_vectors(attempt, table, keys, result, shortest=1)):
        return False
    count = pair[0].shape[0]
    if count != 1 and not _check_order(attempt, table, count, dtype, may_end_in_nans=True):
        return False
    with attempt.procedure(count, count * _COST) as procedure:
        entries, sought, places = map(procedure.array, (table, *pair))
        hint, numbers = procedure.variable(procedure.size(0)), _before_nans(entries) if _lanes(count) > 1 else entries
        for at, lanes in procedure.in_vectors(procedure.start, procedure.stop, _lanes(count)):
            key = sought.load_run(at, lanes).cast(dtype)
            if lanes > 1 and side == "left":
                place = _search(numbers, key, hint, lambda a, b: ~(a >= b))
            elif lanes > 1:
                place = _search(numbers, key, hint, _is_not_above)
                place = key.ne(key).where(procedure.splat(entries.shape[0], lanes), place)
            else:
                precedes = _less if side == "left" else lambda a, b: ~_less(b, a)
                place = _bisect(entries, key, procedure.size(0), entries.shape[0], precedes)
            places.store_run(at, place)
    return True


def interp(attempt: Attempt, points: View, knots: View, values: View, *others: View, period: Any = None) -> bool:
    """The value for the points before the first knot may come before the result."""
    *left, result = others
    is_real = all(view.buffer.dtype.kind != "c" for view in (points, knots, values, *left))
    if any(view.shape for view in left):
        return False
    if period is not None or not is_real or result.buffer.dtype is not DType.F64 or values.shape != knots.shape:
        return False
    if not (pair := _as_vectors(attempt, knots, points, result, shortest=2)):
        return False
    count, lanes, is_ordered = pair[0].shape[0], _lanes(pair[0].shape[0]), ZERO
    if lanes > 1:
        trial = Attempt(attempt.host)
        if trial.require(count - lanes) and _check_order(trial, knots, count, DType.F64):
            is_ordered = trial.success()
    with attempt.procedure(count, count * _COST * is_ordered) as procedure:
        xs, ys, sought, found = map(procedure.array, (knots, values, *pair))
        hint, rest = procedure.variable(procedure.size(1)), procedure.start
        before = (procedure.array(as_vector(*left)) if left else ys)[procedure.size(0)].cast(DType.F64)
        if lanes > 1:
            rest += (procedure.stop - rest) * procedure.size(is_ordered) & -lanes
            with procedure.counting(procedure.start, rest, lanes) as at:
                x = sought.load_run(at, lanes).cast(DType.F64)
                found.store_run(at, _between(xs, ys, before, x, _search(xs, x, hint, _is_not_above)))
        with procedure.counting(rest, procedure.stop) as at:
            x = sought[at].cast(DType.F64)
            found[at] = _between(xs, ys, before, x, _knots_up_to(xs, x, hint))
    return True


def _is_not_above(entry: Term, key: Term) -> Term:
    return ~(entry > key)


def _before_nans(table: Array) -> Array:
    if table.dtype.kind != "f":
        return table
    start, stop = table.procedure.size(0), table.shape[0]
    return replace(table, shape=(_bisect(table, table[start], start, stop, lambda entry, _: entry.eq(entry)),))


def _lanes(count: Size) -> int:
    return 1 if count.constant is not None and count.constant < _LANES else _LANES


def _as_vectors(attempt: Attempt, table: View, keys: View, result: View, shortest: int) -> tuple[View, View] | None:
    flat_keys, flat_result = flattened(keys), flattened(result)
    if len(table.shape) != 1 or keys.shape != result.shape or not flat_keys or not flat_result:
        return None
    return (flat_keys, flat_result) if attempt.require(table.shape[0] - shortest) else None


def _check_order(attempt: Attempt, table: View, keys: Size, dtype: DType, may_end_in_nans: bool = False) -> bool:
    """Decline unless the table is in order, or if looking would take too long."""
    (length,) = table.shape
    if not attempt.require(length - 1, _CHECKED + keys * _CHECKED_FOR_KEY - length):
        return False
    with attempt.procedure(length - 1, length) as procedure:
        entries = procedure.array(table)
        if not may_end_in_nans:
            last = entries[entries.shape[0] - 1]
            procedure.decline_if(last.ne(last))
        for at, lanes in procedure.in_vectors(procedure.start, procedure.stop, 8):
            earlier, later = (entries.load_run(each, lanes).cast(dtype) for each in (at, at + 1))
            procedure.decline_if(~(earlier <= later) & later.eq(later))
    return True


def _bisect(table: Array, key: Term, start: Term, stop: Term, precedes: Precedes) -> Term:
    procedure = table.procedure
    low, high = procedure.variable(start), procedure.variable(stop)
    with procedure.repeating(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        is_later = precedes(table[middle].cast(key.dtype), key)
        low.set(is_later.where(middle + 1, low.get()))
        high.set(is_later.where(high.get(), middle))
    return low.get()


def _search(table: Array, keys: Term, hint: Variable, precedes: Precedes) -> Term:
    """How many entries precede each key. All lanes take as many steps, so no branch depends on a comparison."""
    procedure, lanes, length, near = table.procedure, keys.value.lanes, table.shape[0], hint.get()

    def preceded(at: Term) -> Term:
        entry = table[at.op("minimum", length - 1).op("maximum", 0)].cast(keys.dtype)
        return precedes(procedure.splat(entry, lanes), keys)

    first, candidates = procedure.variable(procedure.size(0)), procedure.variable(length + 1)
    with procedure.when(~procedure.any(~preceded(near - 1))):
        for width in (_NEARBY, 1):
            with procedure.when(~procedure.any(preceded(near + (width - 1)))):
                first.set(near)
                candidates.set((length + 1 - near).op("minimum", width))
    places = procedure.variable(_among_pivots(table.from_(first.get()), keys, candidates, precedes))
    places.set(places.get() + procedure.splat(first.get(), lanes))
    with procedure.repeating(lambda: candidates.get() > 1):
        half = candidates.get() >> 1
        is_later = precedes(table.from_(half - 1)[places.get()].cast(keys.dtype), keys)
        places.set(places.get() + is_later.where(procedure.splat(half, lanes), 0))
        candidates.set(candidates.get() - half)
    hint.set(procedure.lane(places.get(), lanes - 1))
    return places.get()


def _among_pivots(table: Array, keys: Term, candidates: Variable, precedes: Precedes) -> Term:
    """The first steps of a search, which lowers `candidates`. All lanes meet one entry at a time, so none gathers."""
    procedure, lanes, count = table.procedure, keys.value.lanes, candidates.get()
    step = ((count - 1) >> _PIVOTS_LOG2) + 1
    counter = DType.I64 if keys.dtype.bytes == 8 else DType.I32
    passed, at = procedure.variable(keys.machine.number(0, counter)), procedure.variable(step)
    with procedure.repeating(lambda: at.get() < count):
        pivot = procedure.splat(table[at.get() - 1].cast(keys.dtype), lanes)
        passed.set(passed.get() + precedes(pivot, keys).cast(counter))
        at.set(at.get() + step)
    candidates.set(step)
    steps, last = (procedure.splat(each, lanes) for each in (step, count - step))
    return (passed.get().cast(DType.I64) * steps).op("minimum", last)


def _knots_up_to(knots: Array, x: Term, hint: Variable) -> Term:
    """As NumPy counts them. It tries both ends, then the knots around the last answer, then 8 away; and bisects."""
    procedure, length = knots.procedure, knots.shape[0]
    near = (hint.get() - 1).op("minimum", length - 3).op("maximum", 1)

    def knot(at: Term) -> Term:
        return knots[at.op("minimum", length - 1).op("maximum", 0)].cast(x.dtype)

    start, stop = procedure.variable(near + 2), procedure.variable(length)
    for is_so, first, last in (
        ((near < length - 9) & (x < knot(near + 8)), near + 2, near + 8),
        (x < knot(near + 2), near + 2, near + 2),
        (x < knot(near + 1), near + 1, near + 1),
        (x < knot(near), near, near),
    ):
        start.set(is_so.where(first, start.get()))
        stop.set(is_so.where(last, stop.get()))
    with procedure.when((x < knot(near)) & (x < knot(near - 1))):
        start.set(((near > 8) & (x >= knot(near - 8))).where(near - 8, 0))
        stop.set(near - 1)
    with procedure.when(length <= 4):  # so few are tried in turn
        start.set(procedure.size(1))
        with procedure.repeating(lambda: (start.get() < length) & (x >= knot(start.get()))):
            start.set(start.get() + 1)
        stop.set(start.get())
    place = _bisect(knots, x, start.get(), stop.get(), lambda entry, key: entry <= key)
    place = (x > knot(length)).where(length + 1, (x < knot(procedure.size(0))).where(0, place))
    hint.set(x.op("isnan").where(hint.get(), place))
    return place.op("minimum", length)


def _between(xs: Array, ys: Array, left: Term, x: Term, place: Term) -> Term:
    """The line through the knots before and after `place`, with NumPy's care for those that are not finite."""
    length = xs.procedure.splat(xs.shape[0], x.value.lanes)
    before, one = (place.op("minimum", length - 1) - 1).op("maximum", 0), xs.procedure.size(1)
    x0, y0, x1, y1 = (each[before].cast(x.dtype) for each in (xs, ys, xs.from_(one), ys.from_(one)))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0

    def from_the_right() -> tuple[Term]:
        again = slope * (x - x1) + y1
        return ((again.op("isnan") & y0.eq(y1)).where(y0, again),)

    (y,) = x.machine.rarely(y.op("isnan"), (y,), from_the_right)
    y = place.eq(0).where(xs.procedure.splat(left, x.value.lanes), x.eq(x0).where(y0, y))
    return x.op("isnan").where(x, place.eq(length).where(y1, y))
