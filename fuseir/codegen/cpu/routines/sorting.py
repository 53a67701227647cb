"""`sort`, `argsort` and `median` of short rows. Each element's rank is counted, in vectors and without a branch.

They decline where the answer depends on how NumPy sorts: at a NaN, at -0.0, and at the ties of an unstable `argsort`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from fuseir.codegen.cpu.routines.procedure import Array, Attempt, as_rows, flattened
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import View
from fuseir.ops.reductions import reduced_shape
from fuseir.ops.term import Term

_LANES = 8
LONGEST_ROW = 128
# Counting is quadratic. Each pair gives the longest row that it does faster than NumPy, and how many
# more comparisons take the time of a call to NumPy.
_SORT, _MEDIAN = (8, 1 << 12), (48, 1 << 15)


def sort(attempt: Attempt, x: View, result: View, axis: int) -> bool:
    source, target = as_rows(x, [axis]), as_rows(result, [axis])
    if not (source and target and _is_worthwhile(attempt, source, *_SORT)):
        return False
    with attempt.procedure(source.shape[0], _work(source)) as procedure:
        rows, ordered = procedure.array(source), procedure.array(target)
        with procedure.counting(procedure.start, procedure.stop) as at:
            _sort_row(rows.row(at), ordered.row(at))
    return True


def argsort(attempt: Attempt, x: View, result: View, axis: int, stable: bool, any_ties: bool) -> bool:
    stable |= any_ties
    source, target = as_rows(x, [axis]), as_rows(result, [axis])
    # Among many rows of integers one will have a tie, and all the work would be lost.
    limits = _SORT if stable or x.buffer.dtype.kind == "f" else (0, _SORT[1])
    if not (source and target and _is_worthwhile(attempt, source, *limits)):
        return False
    with attempt.procedure(source.shape[0], _work(source)) as procedure:
        rows, orders = procedure.array(source), procedure.array(target)
        with procedure.counting(procedure.start, procedure.stop) as at:
            row, order = rows.row(at), orders.row(at)
            for positions, _, ranks in _ranked(row):
                order[ranks] = positions
            if not stable:
                with procedure.counting(1, row.shape[0]) as rank:
                    procedure.decline_if(row[order[rank - 1]].eq(row[order[rank]]))
    return True


def median(attempt: Attempt, x: View, result: View, axis: Any = None, keepdims: Any = False) -> bool:
    rank, dtype = len(x.shape), x.buffer.dtype
    given = range(rank) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = sorted({each % rank for each in given if type(each) is int and -rank <= each < rank})
    mean = dtype if dtype.kind == "f" else DType.F64
    if len(axes) != len(given) or (result.buffer.dtype, result.shape) != (mean, reduced_shape(x.shape, axes, keepdims)):
        return False
    source, target = as_rows(x, axes), flattened(result)
    if dtype is DType.F16 or not (source and target and _is_worthwhile(attempt, source, *_MEDIAN)):
        return False
    with attempt.procedure(source.shape[0], _work(source)) as procedure:
        rows, medians = procedure.array(source), procedure.array(target)
        ordered, length = procedure.scratch(dtype, LONGEST_ROW), rows.shape[1]
        with procedure.counting(procedure.start, procedure.stop) as at:
            _sort_row(rows.row(at), ordered)
            low, high = ordered[(length - 1) >> 1].cast(mean), ordered[length >> 1].cast(mean)
            medians[at] = (length & 1).eq(1).where(low, (low + high) / 2)
    return True


def _work(rows: View) -> Size:
    return rows.shape[0] * rows.shape[1] * (rows.shape[1] + _LANES)


def _is_worthwhile(attempt: Attempt, rows: View, short: int, comparisons: int) -> bool:
    count, length = rows.shape
    conditions = length - 1, LONGEST_ROW - length, comparisons - count * length * (length - short)
    return rows.buffer.dtype.kind != "c" and attempt.require(*conditions)


def _sort_row(row: Array, ordered: Array) -> None:
    for _, elements, ranks in _ranked(row):
        if elements.dtype.kind == "f":
            row.procedure.decline_if(elements.eq(0) & elements.op("signbit"))
        ordered[ranks] = elements


def _ranked(row: Array) -> Iterator[tuple[Term, Term, Term]]:
    """Positions, their elements and those elements' ranks, a vector at a time. Spare lanes repeat the last."""
    procedure, length = row.procedure, row.shape[0]
    counter = DType.I64 if row.dtype.bytes == 8 else DType.I32
    with procedure.counting(0, length, _LANES) as first:
        positions = procedure.ramp(first, _LANES).op("minimum", procedure.splat(length - 1, _LANES))
        elements, turns = row[positions], positions.cast(counter)
        procedure.decline_if(elements.ne(elements))
        ranks, end = procedure.variable(turns.like(0)), (first + _LANES).op("minimum", length)

        def count(start: Term | int, stop: Term, precedes: Callable[[Term, Term], Term]) -> None:
            with procedure.counting(start, stop) as at:
                other, turn = (procedure.splat(each, _LANES) for each in (row[at], at.cast(counter)))
                ranks.set(ranks.get() + precedes(other, turn).cast(counter))

        # Of equal elements, the earlier comes first.
        count(0, first, lambda other, _: other <= elements)
        count(first, end, lambda other, turn: (other < elements) | (other.eq(elements) & (turn < turns)))
        count(end, length, lambda other, _: other < elements)
        yield positions, elements, ranks.get().cast(DType.I64)
