"""Coordinate grids, and the objects that NumPy builds arrays with by subscript."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Trace
from fuseir.frontend.library.creation import arange, counted, linspace
from fuseir.frontend.library.joining import column_stack, concatenate, stack
from fuseir.frontend.library.numbers import python_int
from fuseir.frontend.library.picking import nonzero
from fuseir.frontend.library.shapes import at_least, broadcast_arrays
from fuseir.frontend.library.table import Table, dims_of, is_python_number, promoted, traceable
from fuseir.ir.types import DType

table = Table("Grids")


def _crossed(lines: list[Array], axes: list[int] | None = None) -> list[Array]:
    """Each vector along an axis of its own."""
    return [
        line.permuted([0 if each == axis else None for each in range(len(lines))])
        for line, axis in zip(lines, axes or range(len(lines)), strict=True)
    ]


@table("meshgrid")
def _meshgrid(trace: Trace, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise trace.error("ValueError", "valid values for `indexing` are 'xy' and 'ij'")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else None
    grids = _crossed([trace.array(x).reshape(-1) for x in xi], axes)
    dense = installed.SPARSE_GRIDS(grids) if sparse else broadcast_arrays(trace, *grids)
    return tuple(grid.copied() for grid in dense) if copy else dense


@table("indices")
def _indices(trace: Trace, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    grids = _crossed([counted(trace, extent).astype(dtype) for extent in dims_of(trace, dimensions)])
    if not grids:
        trace.unsupported("the indices of no axes")
    return tuple(grids) if sparse else stack(trace, broadcast_arrays(trace, *grids)).copied()


@table("fromfunction")
def _fromfunction(trace: Trace, function: Any, shape: Any, *, dtype: Any = float) -> Any:
    grids = _crossed([counted(trace, extent).astype(dtype) for extent in dims_of(trace, shape)])
    return traceable(trace, function)(*(grid.copied() for grid in broadcast_arrays(trace, *grids)))


@table("ix_")
def _ix(trace: Trace, *args: Any) -> tuple[Array, ...]:
    lines = [trace.array(x, np.intp if isinstance(x, list | tuple | range) and not x else None) for x in args]
    if any(line.rank != 1 for line in lines):
        raise trace.error("ValueError", "cross index must be 1 dimensional")
    return tuple(_crossed([nonzero(trace, line)[0] if line.element is DType.BOOL else line for line in lines]))


def _count(trace: Trace, key: slice) -> Any:
    """The number of points, if the step is imaginary."""
    if key.step is None or trace.lift(key.step).element.kind != "c":
        return None
    return python_int(trace, trace.lift(abs(key.step)).value)


def _grid(sparse: bool, trace: Trace, key: Any) -> Any:
    keys = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(each, slice) and each.stop is not None for each in keys):
        trace.unsupported("a grid from anything but slices with ends")
    if isinstance(key, slice) and _count(trace, key) is None:
        return arange(trace, key.start, key.stop, key.step)
    lines, parts = [], [0]
    for each in keys:
        start, count = 0 if each.start is None else each.start, _count(trace, each)
        if count is None:
            step = 1 if each.step is None else each.step
            length = arange(trace, start, each.stop, step).dims[0]
        else:
            length = trace.greatest(trace.size(count), 0)
            step = (each.stop - start) / trace.number(trace.greatest(length - 1, 1))
        lines.append((length, start, step))
        parts += [start, each.stop, step]
    dtype = promoted([trace.lift(part) for part in parts])
    grids = _crossed([counted(trace, length).astype(dtype) * step + start for length, start, step in lines])
    if isinstance(key, slice):
        return grids[0]
    return tuple(grids) if sparse else stack(trace, broadcast_arrays(trace, *grids)).copied()


table("mgrid[]")(partial(_grid, False))
table("ogrid[]")(partial(_grid, True))
table("s_[]")(lambda trace, key: key)


def _pieces(trace: Trace, key: Any) -> list[Array]:
    def piece(item: Any) -> Any:
        if isinstance(item, str):
            trace.unsupported("a string among the items to join")
        if not isinstance(item, slice):
            return trace.lift(item)
        start, count = 0 if item.start is None else item.start, _count(trace, item)
        return arange(trace, start, item.stop, item.step) if count is None else linspace(trace, start, item.stop, count)

    pieces = [piece(item) for item in (key if isinstance(key, tuple) else (key,))]
    return [at_least(1, trace, trace.array(each, promoted(pieces))) for each in pieces]


table("r_[]")(lambda trace, key: concatenate(trace, _pieces(trace, key)))


@table("c_[]")
def _columns(trace: Trace, key: Any) -> Any:
    pieces = _pieces(trace, key)
    return concatenate(trace, pieces, -1) if any(piece.rank > 2 for piece in pieces) else column_stack(trace, pieces)


def _window(coefficients: tuple[float, ...], trace: Trace, M: Any) -> Any:
    """A sum of cosines."""
    M = M if is_python_number(M) else trace.lift(M).astype(float)
    if not M > 1:
        return trace.new_array(trace.graph.full([int(bool(M == 1))], 1, DType.F64))
    position = arange(trace, 1 - M, M, 2).astype(float)
    terms = (weight * np.cos(k * math.pi * position / (M - 1)) for k, weight in enumerate(coefficients[1:], 1))
    return sum(terms, coefficients[0])


for _name, _weights in {"hanning": (0.5, 0.5), "hamming": (0.54, 0.46), "blackman": (0.42, 0.5, 0.08)}.items():
    table(_name)(partial(_window, _weights))


@table("numpy.fft.fftfreq")
def _fftfreq(trace: Trace, n: Any, d: Any = 1.0) -> Any:
    index = counted(trace, *dims_of(trace, n))
    return np.where(index < (n + 1) // 2, index, index - n) * (1.0 / (n * d))


@table("numpy.fft.rfftfreq")
def _rfftfreq(trace: Trace, n: Any, d: Any = 1.0) -> Any:
    return counted(trace, *dims_of(trace, n // 2 + 1)) * (1.0 / (n * d))
