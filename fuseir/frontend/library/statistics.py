"""Weighted means, covariances and histograms, and scipy's softmax family."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Trace
from fuseir.frontend.library.creation import linspace
from fuseir.frontend.library.picking import tally
from fuseir.frontend.library.routines import searchsorted
from fuseir.frontend.library.shapes import at_least
from fuseir.frontend.library.table import Table, axes_of, is_sequence, promoted, with_derivatives
from fuseir.frontend.library.ufunc_methods import log_sum_exp
from fuseir.ir.sizes import ZERO, Size, product
from fuseir.ir.types import DType
from fuseir.ops.reductions import identity_of

table = Table("Statistics")


@table("average")
def _average(
    trace: Trace, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x = trace.array(a)
    axes = axes_of(trace, axis, x.rank)
    if weights is None:
        mean = x.mean(axes, keepdims=keepdims)
        total = trace.array(trace.number(product(x.dims[each] for each in axes)), mean.dtype)
    else:
        w = trace.array(weights)
        if not trace.same_dims(w.dims, x.dims):
            if axis is None:
                raise trace.error("TypeError", "axis must be specified when shapes of a and weights differ")
            trace.conform(w.value, [x.dims[each] for each in axes], "the weights do not match the axis")
            w = w.permuted([axes.index(each) if each in axes else None for each in range(x.rank)])
        dtype = np.result_type(x.dtype, w.dtype, *([] if x.element.kind in "fc" else [float]))
        total = w.sum(axes, dtype, keepdims=keepdims)
        trace.check((total != 0).value, "ZeroDivisionError", "weights sum to zero, can't be normalized")
        mean = np.multiply(x, w, dtype=dtype).sum(axes, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape).copy()[()]) if returned else mean


@table("cov")
def _cov(
    trace: Trace, m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, dtype: Any = None
) -> Any:
    samples = [trace.array(each) for each in (m, y) if each is not None]
    if any(each.rank > 2 for each in samples):
        raise trace.error("ValueError", "cov needs at most 2 dimensions")
    dtype = np.result_type(*(each.dtype for each in samples), np.float64) if dtype is None else dtype

    def is_turned(each: Any) -> bool:
        return not rowvar and each.rank == 2 and (installed.cov_turns_one_row() or bool(each.shape[0] != 1))

    rows = [at_least(2, trace, each.T if is_turned(each) else each).astype(dtype) for each in samples]
    x = np.concatenate(rows)
    freedom = trace.greatest(x.dims[1] - trace.size(int(bias == 0) if ddof is None else ddof), 0)  # type: ignore[attr-defined]
    centred = x - x.mean(1, keepdims=True)
    covariance = centred @ centred.T.conj()
    covariance *= np.true_divide(1, trace.array(trace.number(freedom)))
    return covariance.squeeze()


@table("corrcoef")
def _corrcoef(trace: Trace, x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = _cov(trace, x, y, rowvar, dtype=dtype)
    if not covariance.rank:
        return covariance / covariance
    if covariance.element.kind == "c":
        trace.unsupported("corrcoef of complex numbers")
    deviation = np.sqrt(covariance.diagonal())
    correlation = covariance / deviation[:, None] / deviation
    return with_derivatives(np.clip(correlation, -1, 1), correlation)


def _ensure_increasing(trace: Trace, edges: Any) -> None:
    if edges.rank != 1:
        raise trace.error("ValueError", "`bins` must be 1d, when an array")
    trace.check((~(edges[:-1] > edges[1:])).value, "ValueError", "`bins` must increase monotonically")


def _extent(trace: Trace, x: Any) -> tuple[Any, Any]:
    if trace.decide(x.dims[0] - 1):
        return x.min(), x.max()
    low, high = x.min(initial=identity_of("minimum", x.element)), x.max(initial=identity_of("maximum", x.element))
    return np.where(x.size > 0, low, 0)[()], np.where(x.size > 0, high, 1)[()]


def _even_bins(trace: Trace, x: Any, count: Any, limits: Any) -> tuple[Any, Any]:
    """The edges, and each element's bin if it lies between them."""
    trace.ensure([trace.size(count) - 1], "ValueError", "`bins` must be positive, when an integer")
    if limits is None:
        limits = (0, 1) if trace.equal(x.dims[0], 0) else _extent(trace, x)
    low, high = limits
    dtype = np.result_type(trace.lift(low), trace.lift(high), x)
    dtype = dtype if dtype.kind == "f" else np.dtype(float)
    ends = [trace.array(end + 0.0) for end in (low, high)]
    valid = np.isfinite(ends[0]) & np.isfinite(ends[1]) & (ends[0] <= ends[1])
    trace.check(valid.value, "ValueError", "the range of a histogram has to be finite and increasing")
    first, last = (
        np.where(ends[0] == ends[1], end + margin, end) for end, margin in zip(ends, (-0.5, 0.5), strict=True)
    )
    edges = linspace(trace, first, last, count + 1, dtype=dtype)
    # Rounding may put the estimate one bin off.
    scaled = (x.astype(dtype) - edges[0]) / (edges[-1] - edges[0]) * count
    bins = np.clip(np.fmin(np.fmax(scaled, 0), count).astype(np.intp), 0, count - 1)
    return edges, np.clip(bins - (x < edges[bins]) + (x >= edges[bins + 1]), 0, count - 1)


def _binned(trace: Trace, x: Any, bins: Any, limits: Any) -> tuple[Any, Any, Any]:
    """The edges, each element's bin, and whether it is in any."""
    if is_sequence(bins):
        edges: Any = trace.array(bins)
        _ensure_increasing(trace, edges)
        which = np.minimum(searchsorted(trace, edges, x, "right") - 1, edges.size - 2)
    else:
        edges, which = _even_bins(trace, x, bins, limits)
    return edges, which, (x >= edges[0]) & (x <= edges[-1])


def _counts(trace: Trace, which: Any, inside: Any, length: Size, weights: Any) -> Any:
    # What lies outside goes to one more bin.
    bins: Any = np.where(inside, which, trace.number(length))
    return tally(trace, bins, length + 1, weights).narrowed(0, ZERO, length)


@table("histogram")
def _histogram(
    trace: Trace, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = trace.array(a).flattened()
    if (
        isinstance(bins, str)
        or x.element.kind not in "iuf"
        or (weights is not None and trace.lift(weights).element.kind != "f")
    ):
        trace.unsupported("this histogram")
    edges, which, inside = _binned(trace, x, bins, range)
    if not is_sequence(bins) and installed.histogram_refuses_empty_bins():
        trace.check((edges[:-1] < edges[1:]).value, "ValueError", "Too many bins for data range")
    amounts = None if weights is None else trace.array(weights).flattened()
    counts = _counts(trace, which, inside, edges.dims[0] - 1, amounts)
    counts = counts.astype(np.intp if amounts is None else amounts.dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@table("histogram2d")
def _histogram2d(
    trace: Trace, x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    samples = [trace.array(each) for each in (x, y)]
    if any(each.rank != 1 or each.element is not DType.F64 for each in samples) or density:
        trace.unsupported("histogram2d of anything but two vectors of doubles, or as a density")
    trace.conform(samples[1].value, samples[0].dims, "x and y must have the same length")
    per_axis = list(bins) if is_sequence(bins) and len(bins) == 2 else [bins] * 2
    (down, rows, in_rows), (across, columns, in_columns) = (
        _binned(trace, *each) for each in zip(samples, per_axis, (None, None) if range is None else range, strict=True)
    )
    dims = (down.dims[0] - 1, across.dims[0] - 1)
    counts = _counts(trace, rows * (across.size - 1) + columns, in_rows & in_columns, product(dims), weights)
    return counts.astype(float).reshaped(dims), down, across


@table("digitize")
def _digitize(trace: Trace, x: Any, bins: Any, right: Any = False) -> Any:
    edges, side = trace.array(bins), "left" if right else "right"
    if "c" in (edges.element.kind, trace.lift(x).element.kind):
        raise trace.error("TypeError", "x and bins may not be complex")
    if edges.rank != 1:
        raise trace.error("ValueError", "`bins` must be a vector")
    seen = edges.astype(float) if edges.element.kind in "iu" and installed.digitize_rounds_ints() else edges
    rises, falls = ~(seen[:-1] > seen[1:]).any(), ~(seen[:-1] < seen[1:]).any()
    trace.check((rises | falls).value, "ValueError", "bins must be monotonically increasing or decreasing")
    found = searchsorted(trace, np.where(rises, edges, edges[::-1]), x, side)
    return np.where(rises, found, edges.size - found)[()]


def _floats(trace: Trace, x: Any) -> Any:
    array = trace.array(x)
    if array.element.kind != "f":
        trace.unsupported(f"this function of {array.dtype}")
    return array


@table("scipy.special.softmax")
def _softmax(trace: Trace, x: Any, axis: Any = None) -> Any:
    array = _floats(trace, x)
    weights = np.exp(array - array.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@table("scipy.special.log_softmax")
def _log_softmax(trace: Trace, x: Any, axis: Any = None) -> Any:
    array = _floats(trace, x)
    top = array.max(axis, keepdims=True)
    shifted = array - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@table("scipy.special.softplus")
def _softplus(trace: Trace, x: Any) -> Any:
    return np.logaddexp(0, trace.lift(x))


def _weighted_log_sum_exp(trace: Trace, x: Any, weights: Any, axis: Any) -> Any:
    """The largest terms are added apart, so that what the others add is not lost. Those of weight zero are left out."""
    counted = np.where(weights == 0, -np.inf, x)
    top = counted.max(axis, keepdims=True, initial=-np.inf)
    top = trace.like(top, trace.graph.apply("stop_gradient", top.value))
    terms = weights * np.exp(counted - top)
    first, rest = (np.where(part, terms, 0).sum(axis, keepdims=True) for part in (counted == top, counted != top))
    total = np.where(first > 0, np.log1p(rest / first) + np.log(first), np.log(first + rest)) + top
    total = np.where(np.isfinite(total), total, np.log((weights * np.exp(x)).sum(axis, keepdims=True)))
    return with_derivatives(total, np.log((weights * np.exp(x - top)).sum(axis, keepdims=True)) + top)


@table("scipy.special.logsumexp")
def _logsumexp(trace: Trace, a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    if b is not None:
        dtype = promoted([_floats(trace, a), trace.lift(b)])
        x, weights = np.broadcast_arrays(
            *(at_least(1, trace, _floats(trace, trace.array(each, dtype))) for each in (a, b))
        )
        total = _weighted_log_sum_exp(trace, x, weights, axis)
        return total if keepdims else total.squeeze(axis)[()]
    return log_sum_exp(at_least(1, trace, _floats(trace, a)), axis, keepdims)
