"""`sort` and stable `argsort` of long rows of integers that lie close together, as labels do: a counting sort."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fuseir.codegen.cpu.routines.procedure import Array, Attempt, as_rows
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import View
from fuseir.ops.term import Term

_LANES = 16
_MOST_BUCKETS = 2048
_COST = 8  # for each element, in additions


def sort(attempt: Attempt, x: View, result: View, axis: int) -> bool:
    if not (pair := _long_rows(attempt, x, result, axis)):
        return False
    for _, ordered, counts, low in _counted_rows(attempt, *pair):
        procedure = ordered.procedure
        start = procedure.variable(procedure.size(0))
        with procedure.counting(0, counts.shape[0]) as bucket:
            stop, value = start.get() + counts[bucket], low + bucket.cast(low.dtype)
            for at, lanes in procedure.in_vectors(start.get(), stop, _LANES):
                ordered.store_run(at, procedure.splat(value, lanes))
            start.set(stop)
    return True


def argsort(attempt: Attempt, x: View, result: View, axis: int, stable: bool, any_ties: bool) -> bool:
    if not (stable or any_ties) or not (pair := _long_rows(attempt, x, result, axis)):
        return False
    for row, order, places, low in _counted_rows(attempt, *pair):
        procedure = row.procedure
        total = procedure.variable(procedure.size(0))
        with procedure.counting(0, places.shape[0]) as bucket:
            count, places[bucket] = places[bucket], total.get()
            total.set(total.get() + count)
        with procedure.counting(0, row.shape[0]) as at:
            place = places[bucket := _bucket_of(row[at], low)]
            order[place.op("minimum", row.shape[0] - 1)] = at  # another thread may be writing to the row
            places[bucket] = place + 1
    return True


def _buckets(dtype: DType) -> int:
    return min(1 << 8 * dtype.bytes, _MOST_BUCKETS)


def _long_rows(attempt: Attempt, x: View, result: View, axis: int) -> tuple[View, View] | None:
    source, target = as_rows(x, [axis]), as_rows(result, [axis])
    if x.buffer.dtype.kind not in "iu" or not source or not target:
        return None
    return (source, target) if attempt.require(source.shape[1] - _buckets(x.buffer.dtype)) else None


def _bucket_of(element: Term, low: Term) -> Term:
    return (element - low).cast(DType.I64) & (_buckets(low.dtype) - 1)


def _counted_rows(attempt: Attempt, source: View, target: View) -> Iterator[tuple[Array, Array, Array, Term]]:
    """Each row, its result, how many of its elements each bucket has, and the value of the first bucket."""
    dtype, (count, length) = source.buffer.dtype, source.shape
    buckets, limits = _buckets(dtype), np.iinfo(dtype.numpy)
    with attempt.procedure(count, count * length * _COST) as procedure:
        rows, results, counts = procedure.array(source), procedure.array(target), procedure.scratch(DType.I64, buckets)
        with procedure.counting(procedure.start, procedure.stop) as number:
            row, half = rows.row(number), buckets // 2
            middle = row[procedure.size(0)].op("maximum", limits.min + half).op("minimum", limits.max - half + 1)
            low, high = middle - (half - 1) - 1, middle + (half - 1)
            for at, lanes in procedure.in_vectors(procedure.size(0), row.shape[0], _LANES) if dtype.bytes > 1 else ():
                elements = row.load_run(at, lanes)
                procedure.decline_if(
                    (elements < procedure.splat(low, lanes)) | (elements > procedure.splat(high, lanes))
                )
            with procedure.counting(0, counts.shape[0], _LANES) as at:
                counts.store_run(at, procedure.splat(procedure.size(0), _LANES))
            with procedure.counting(0, row.shape[0]) as at:
                bucket = _bucket_of(row[at], low)
                counts[bucket] += 1
            yield row, results.row(number), counts, low
