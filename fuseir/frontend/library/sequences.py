"""Differences, integrals, convolutions and polynomials along an axis."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Trace
from fuseir.frontend.library.creation import counted
from fuseir.frontend.library.joining import concatenate, join, roll
from fuseir.frontend.library.shapes import at_least, sliding_window_view
from fuseir.frontend.library.table import Table, axes_of, axis_of, integer, promoted
from fuseir.ir.types import DType

table = Table("Differences, convolutions and polynomials")


def _cut(x: Any, axis: int, start: Any = None, stop: Any = None) -> Any:
    return x[(*(slice(None),) * axis, slice(start, stop))]


@table("diff")
def diff(trace: Trace, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if (n := integer(trace, n)) == 0:
        return a
    x = trace.array(a)
    if n < 0 or not x.rank:
        raise trace.error("ValueError", "diff needs a non-negative order, and an array with an axis")
    axis = axis_of(trace, axis, x.rank)
    border = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [trace.array(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        x = concatenate(trace, [part if part.rank else np.broadcast_to(part, border) for part in parts], axis)
    for _ in range(n):
        later, earlier = _cut(x, axis, 1), _cut(x, axis, None, -1)
        x = later != earlier if x.element is DType.BOOL else later - earlier
    return x


@table("ediff1d")
def _ediff1d(trace: Trace, ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = trace.array(ary).flattened()
    return concatenate(
        trace,
        [trace.array(part) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None],
        None,
        dtype=x.dtype,
    )


@table("gradient")
def _gradient(trace: Trace, f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x = trace.array(f)
    axes = axes_of(trace, axis, x.rank)
    spacings = [trace.lift(each) for each in varargs or (1.0,)]
    spacings = spacings * len(axes) if len(spacings) == 1 and not spacings[0].rank else spacings
    if len(spacings) != len(axes):
        raise trace.error("TypeError", "invalid number of arguments")
    if (edge_order := integer(trace, edge_order)) not in (1, 2) or x.element is DType.BOOL:
        trace.unsupported("this gradient")
    x = x if x.element.kind in "fc" else x.astype(float)
    slopes = []
    for each, spacing in zip(axes, spacings, strict=True):
        trace.ensure([x.dims[each] - edge_order - 1], "ValueError", "the array is too small for a numerical gradient")
        line = x.moved(each, -1)
        parts = (_uneven_slopes if spacing.rank else _even_slopes)(line, spacing, edge_order)
        slopes.append(
            trace.new_array(join(parts, x.rank - 1, x.element).moved(-1, each).value, x.order_for("K"), x.dtype)
        )
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _even_slopes(f: Any, h: Any, edge_order: int) -> list[Array]:
    interior = (f[..., 2:] - f[..., :-2]) / (2.0 * h)
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / h, interior, (f[..., -1:] - f[..., -2:-1]) / h]
    first = -1.5 / h * f[..., :1] + 2.0 / h * f[..., 1:2] + -0.5 / h * f[..., 2:3]
    return [first, interior, 0.5 / h * f[..., -3:-2] + -2.0 / h * f[..., -2:-1] + 1.5 / h * f[..., -1:]]


def _uneven_slopes(f: Any, points: Any, edge_order: int) -> list[Array]:
    trace = Trace.of(f)
    trace.conform(points.value, f.dims[-1:], "the distances must match the length of their axis")
    if points.element.kind in "iu" and installed.gradient_subtracts_ints():
        distances = diff(trace, points.astype(np.uint64))
        gaps = np.where(points[1:] < points[:-1], -(-distances).astype(float), distances.astype(float))
    else:
        gaps = diff(trace, points if points.element.kind == "f" else points.astype(float))
    p, q = gaps[:-1], gaps[1:]
    interior = -q / (p * (p + q)) * f[..., :-2] + (q - p) / (p * q) * f[..., 1:-1] + p / (q * (p + q)) * f[..., 2:]
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / gaps[0], interior, (f[..., -1:] - f[..., -2:-1]) / gaps[-1]]

    def one_sided(f: Any, p: Any, q: Any) -> Any:
        near = -(2 * p + q) / (p * (p + q)) * f[..., :1] + (p + q) / (p * q) * f[..., 1:2]
        return near - p / (q * (p + q)) * f[..., 2:3]

    return [one_sided(f, gaps[0], gaps[1]), interior, one_sided(f[..., ::-1], -gaps[-1], -gaps[-2])]


@table("trapezoid")
def _trapezoid(trace: Trace, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = trace.array(y)
    axis = axis_of(trace, axis, heights.rank)
    if x is not None:
        points = trace.array(x)
        spread = (..., *(None,) * (heights.rank - 1 - axis))
        dx = diff(trace, points)[spread] if points.rank == 1 else diff(trace, points, axis=axis - heights.rank)
    return (dx * (_cut(heights, axis, 1) + _cut(heights, axis, None, -1)) / 2.0).sum(axis)


@table("unwrap")
def _unwrap(trace: Trace, p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Any:
    x = trace.array(p)
    axis, dtype = axis_of(trace, axis, x.rank), promoted([x, trace.lift(period)])
    if dtype.kind != "f":
        trace.unsupported("unwrap of integers")
    if discont is not None and promoted([trace.lift(discont), x, trace.lift(period)]) != dtype:
        trace.approximate("unwrap with a `discont` of a wider type")  # only some versions of NumPy round it
    jumps, half = diff(trace, x, axis=axis), period / 2
    wrapped = (jumps + half) % period - half
    wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    corrections = np.where(abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    joined = join([_cut(x, axis, None, 1), _cut(x, axis, 1) + corrections.cumsum(axis)], axis, DType.of(dtype))
    return joined.copied(x.order_for("K"))


_FEW_TAPS, _MANY_TAPS = 16, 128


def _sliding_product(flips: bool, trace: Trace, a: Any, v: Any, mode: Any) -> Any:
    signal, kernel = at_least(int(flips), trace, a, v)
    if signal.rank != 1 or kernel.rank != 1 or mode not in ("full", "same", "valid"):
        raise trace.error("ValueError", "needs two vectors, and a mode of 'full', 'same' or 'valid'")
    trace.ensure([signal.dims[0] - 1, kernel.dims[0] - 1], "ValueError", "the vectors cannot be empty")
    kernel = kernel if flips else kernel.conj()
    swapped = not trace.holds(signal.dims[0] - kernel.dims[0])
    signal, kernel = (kernel, signal) if swapped else (signal, kernel)
    reach = kernel.size - 1
    widths = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    windows = sliding_window_view(trace, np.pad(signal, widths), kernel.size)
    taps = kernel[::-1] if flips else kernel
    if mode != "valid" and taps.element.kind in "fc":  # an infinite one times the padding would give NaN
        is_inside: Any = np.pad(trace.new_array(trace.graph.full(signal.dims, True, DType.BOOL)), widths)
        taps = np.where(sliding_window_view(trace, is_inside, kernel.size), taps, 0)
    taps = np.broadcast_to(taps, windows.shape)
    # The last axis takes the lanes. A sum that is known to be short also needs no second level.
    count, length = windows.dims
    is_across = trace.decide(_FEW_TAPS - length) or (trace.decide(_MANY_TAPS - length) and trace.decide(count - length))
    result = np.einsum("ji,ji->i", windows.T, taps.T) if is_across else np.einsum("ij,ij->i", windows, taps)
    return result[::-1].copy() if swapped and not flips else result


table("convolve")(lambda trace, a, v, mode="full": _sliding_product(True, trace, a, v, mode))
table("correlate")(lambda trace, a, v, mode="valid": _sliding_product(False, trace, a, v, mode))

_HIGHEST_DEGREE = 64


@table("polyval")
def _polyval(trace: Trace, p: Any, x: Any) -> Any:
    coefficients, points = trace.array(p), trace.array(x)
    if not trace.decide(_HIGHEST_DEGREE - coefficients.length()):
        trace.unsupported("a polynomial of so high a degree")
    value: Any = np.zeros_like(points)
    for coefficient in coefficients:
        value = value * points + coefficient
    return value


@table("vander")
def _vander(trace: Trace, x: Any, N: Any = None, increasing: Any = False) -> Any:
    points = trace.array(x)
    if points.rank != 1:
        raise trace.error("ValueError", "x must be a one-dimensional array or sequence")
    column = points.astype(np.promote_types(points.dtype, int))[:, None]
    powers = np.where(counted(trace, trace.size(points.size if N is None else N)) == 0, 1, column).cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


def _centred(sign: int, trace: Trace, x: Any, axes: Any = None) -> Array:
    array = trace.array(x)
    chosen = axes_of(trace, axes, array.rank)
    return roll(trace, array, [array.dims[axis] // 2 * sign for axis in chosen], chosen)


table("numpy.fft.fftshift")(partial(_centred, 1))
table("numpy.fft.ifftshift")(partial(_centred, -1))
