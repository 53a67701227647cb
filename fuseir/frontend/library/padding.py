"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, StandIn, Trace, layout
from fuseir.frontend.library.creation import counted
from fuseir.frontend.library.indexing import gather
from fuseir.frontend.library.joining import join
from fuseir.frontend.library.table import Table, is_sequence
from fuseir.ir.sizes import ONE, ZERO, Size

table = Table("Padding")

_BORDERS = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _pairs(trace: Trace, given: Any, rank: int) -> list[tuple[Any, Any]]:
    """For each axis, what goes before it and after it."""
    rows = [given] if not is_sequence(given) or not any(map(is_sequence, given)) else list(given)
    cells = [list(row) if is_sequence(row) else [row] for row in rows]
    if len(cells) not in (1, rank) or any(len(row) not in (1, 2) or any(map(is_sequence, row)) for row in cells):
        raise trace.error("ValueError", f"pad needs one or two values for each of {rank} axes")
    return [(row[0], row[-1]) for row in cells] * (rank if len(cells) == 1 else 1)


@table("pad")
def _pad(
    trace: Trace,
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: Any = None,
) -> Array:
    x = trace.array(array)
    if (
        isinstance(pad_width, dict)
        or reflect_type == "odd"
        or mode not in ("constant", "empty", *_BORDERS, *_STATISTICS)
    ):
        trace.unsupported("this mode of pad")
    if (constant_values is not None and mode != "constant") or (reflect_type and mode not in ("reflect", "symmetric")):
        raise trace.error("ValueError", f"unsupported keyword arguments for mode '{mode}'")
    widths = [(trace.size(low), trace.size(high)) for low, high in _pairs(trace, pad_width, x.rank)]
    trace.ensure([width for pair in widths for width in pair], "ValueError", "index can't contain negative values")
    forward = layout.c_order(x.rank)
    order = forward if x.order == forward else x.order_for("A")
    if mode in ("constant", "empty"):
        padded = _with_constants(x, widths, 0 if constant_values is None else constant_values)
    else:
        padded = x
        for axis, (low, high) in enumerate(widths):
            if low != 0 or high != 0:
                trace.ensure([x.dims[axis] - 1], "ValueError", f"can't extend empty axis {axis} in mode '{mode}'")
                padded = _extended(padded, axis, low, high, mode)
    return trace.new_array(padded.value, order, x.dtype)


def _with_constants(x: Array, widths: list[tuple[Size, Size]], constants: Any) -> Array:
    trace, graph, value = Trace.of(x), x.trace.graph, x.value

    def fill(constant: Any) -> Any:
        source: StandIn = trace.lift(constant)
        return (trace.array(source) if source.element.kind in "iu" else source).value_as(x.element)

    fills = [(fill(low), fill(high)) for low, high in _pairs(trace, constants, x.rank)]
    if len({each for pair in fills for each in pair}) == 1:
        low, high = zip(*widths, strict=True)
        return trace.new_array(graph.apply("pad", value, fills[0][0], low=low, high=high))
    for axis in range(x.rank):
        for side, width, constant in zip(("low", "high"), widths[axis], fills[axis], strict=True):
            sides = {"low": [ZERO] * x.rank, "high": [ZERO] * x.rank}
            sides[side][axis] = width
            value = graph.apply("pad", value, constant, **sides)
    return trace.new_array(value)


def _extended(x: Array, axis: int, low: Size, high: Size, mode: str) -> Array:
    trace, extent = Trace.of(x), x.dims[axis]
    skip = int(mode == "reflect")
    if mode in _STATISTICS:
        level: Any = _STATISTICS[mode](x, axis=axis, keepdims=True)  # type: ignore[operator]
        level = np.rint(level) if x.element.kind in "iu" and level.element.kind == "f" else level
        before, after = (_spread(level.astype(x.dtype), axis, width) for width in (low, high))
    elif mode == "edge":
        before, after = (
            _spread(x.narrowed(axis, ZERO, ONE), axis, low),
            _spread(x.narrowed(axis, extent - 1, ONE), axis, high),
        )
    elif not all(trace.decide(extent - skip - width) for width in (low, high)):
        return gather(x, {axis: _periodic_sources(trace, extent, low, high, mode).value}, axis)
    elif mode == "wrap":
        before, after = x.narrowed(axis, extent - low, low), x.narrowed(axis, ZERO, high)
    else:
        before, after = x.narrowed(axis, low - 1 + skip, low, -1), x.narrowed(axis, extent - 1 - skip, high, -1)
    return join([part for part in (before, x, after) if part is x or part.dims[axis] != 0], axis)


def _spread(border: Array, axis: int, width: Size) -> Array:
    trace = Trace.of(border)
    return trace.new_array(trace.graph.broadcast(border.value, (*border.dims[:axis], width, *border.dims[axis + 1 :])))


def _periodic_sources(trace: Trace, extent: Size, low: Size, high: Size, mode: str) -> Any:
    """Where each element comes from, for borders of any width."""
    period = {"wrap": extent, "symmetric": 2 * extent, "reflect": trace.greatest(2 * extent - 2, 1)}[mode]
    phase = (counted(trace, low + extent + high) - trace.number(low)) % trace.number(period)
    return np.where(phase < trace.number(extent), phase, trace.number(period - (mode == "symmetric")) - phase)
