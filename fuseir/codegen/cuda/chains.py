"""Turns the number of a trip through a chain of loops into the values of their variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fuseir.codegen.cuda.statements import Piece, ThreadWriter
from fuseir.ir.cuda_frame import Need
from fuseir.loop_ir.grids import TILE, steps_of
from fuseir.loop_ir.nodes import Loop

# With eight threads along the other axis, a warp then covers 64 bytes along one and 32 along the other.
_ADJACENT_IN_A_TILE = 4


@contextmanager
def on_trip(
    writer: ThreadWriter, loops: Sequence[Loop], trip: str, across: str | None = None, is_alone: bool = False
) -> Iterator[None]:
    """`is_alone` says that no loop stands around the chain."""
    out, integers, op, innermost = writer.out, writer.integers, writer.out.op, loops[-1]
    symbols, lanes, inside = integers.symbols, innermost.widths[0], "true"

    def divide(number: str, by: str | int) -> tuple[str, str]:
        quotient = op("udiv", number, str(by))
        return quotient, op("sub", number, op("mul", quotient, str(by)))

    trip, place = divide(trip, TILE * TILE // lanes) if across else (trip, "0")
    for loop, steps in list(zip(loops, steps_of(loops, across), strict=True))[:0:-1]:
        trip, symbols[loop.var] = divide(trip, integers.value(steps))
    symbols[loops[0].var] = trip
    if across:
        adjacent = min(_ADJACENT_IN_A_TILE, TILE // lanes)
        place, low = divide(place, adjacent)
        high, row = divide(place, TILE)
        within = op("add", op("mul", high, str(adjacent)), low)
        symbols[across] = op("add", op("mul", symbols[across], str(TILE)), row)
        symbols[innermost.var] = op("add", op("mul", symbols[innermost.var], str(TILE // lanes)), within)
        for loop, steps in zip(loops, steps_of(loops), strict=True):
            if loop.var in (across, innermost.var):
                inside = out.both(inside, op("icmp slt", symbols[loop.var], integers.value(steps)))
    with out.when(inside):
        if lanes == 1:
            yield
            return
        with writer.in_lanes(innermost.var, _piece(writer, innermost, bool(across) or (is_alone and len(loops) == 1))):
            yield


def _piece(writer: ThreadWriter, loop: Loop, keeps_adjacent: bool) -> Piece:
    """Where rows are no whole number of pieces, most start misaligned. Their lanes then lie a piece count apart,
    so that at least the threads of a warp touch adjacent elements.
    """
    out, integers, op, lanes = writer.out, writer.integers, writer.out.op, loop.widths[0]
    number, stop = integers.symbols[loop.var], integers.value(loop.stop)
    if all(factor % lanes == 0 for factor in loop.stop.terms.values()):
        integers.symbols[loop.var] = op("mul", number, str(lanes))
        return Piece(list(map(str, range(lanes))), ["true"] * lanes, "true")
    is_even = out.if_needed(Need.RAGGED, op("icmp eq", op("and", stop, str(lanes - 1)), "0"), "true", "i1")
    are_adjacent = "true" if keeps_adjacent else is_even
    first = integers.symbols[loop.var] = integers.select(are_adjacent, op("mul", number, str(lanes)), number)
    step, left = integers.select(are_adjacent, "1", integers.value(steps_of([loop])[0])), op("sub", stop, first)
    distances = [op("mul", step, str(lane)) for lane in range(1, lanes)]
    present = [out.if_needed(Need.RAGGED, op("icmp slt", distance, left), "true", "i1") for distance in distances]
    clamped = [integers.select(is_present, d, "0") for is_present, d in zip(present, distances, strict=True)]
    return Piece(["0", *clamped], ["true", *present], out.both(are_adjacent, present[-1]))
