"""Emits a run of a counted loop's trips: its interior through the copy made for that, and the rest one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.lockstep import Lockstep
from fuseir.codegen.cpu.polling import LONGEST_STRIP, effort_of
from fuseir.codegen.cpu.statements import Lanes
from fuseir.loop_ir.nodes import Control, Interior, Load, Step, Store, walk_steps
from fuseir.loop_ir.steps import is_check, is_flat, items_of, symbols_bound_by

EmitSteps = Callable[[Sequence[Step]], None]


def count_trips(host: Host, loop: Control) -> str:
    """A distance too large for an i64 counts as the largest."""
    integers, op, attrs = host.integers, host.integers.op, loop.op.attrs
    low, high = (host.value(attrs[key]) for key in ("start", "stop")[:: 1 if attrs["step"] > 0 else -1])
    last = op("sub", op("sub", high, low), "1")
    last = last if abs(attrs["step"]) == 1 else op("udiv", last, str(abs(attrs["step"])))
    most = str(2**63 - 2)
    trips = op("add", integers.select(op("icmp ult", last, most), last, most), "1")
    return integers.select(op("icmp slt", low, high), trips, "0")


def emit_trips(host: Host, loop: Control, first: str, stop: str, emit_steps: EmitSteps) -> None:
    """Trips are numbered from 0."""
    out, op, attrs = host.out, host.integers.op, loop.op.attrs
    if loop.interior and _covers_all(loop.interior):
        with host.writer.unless_empty(first, stop):
            _emit_run(host, loop, first, stop, emit_steps)
        return
    head, more, one, done = (out.fresh(stem) for stem in ("head", "more", "one", "done"))
    counter, limit = out.stack_slot("i64"), out.stack_slot("i64")
    out.do(f"store i64 {first}, ptr {counter}")
    out.do(f"store i64 {stop}, ptr {limit}")
    out.do(f"br label %{head}")
    out.start_block(head)
    with out.scope():
        trip = out.value(f"load i64, ptr {counter}")
        out.branch(op("icmp slt", trip, stop), more, done)
        out.start_block(more)
        if loop.interior:
            with out.scope():
                end = _end_of_run(host, loop.interior, trip, out.value(f"load i64, ptr {limit}"), one)
                failed = out.fresh("failing")
                out.do(f"store i64 {_emit_run(host, loop, trip, end, emit_steps, counter, failed)}, ptr {counter}")
                out.do(f"br label %{head}")
            # A lane would raise, so all trips from its vector on run one by one.
            out.start_block(failed)
            out.do(f"store i64 0, ptr {limit}")
            out.do(f"br label %{head}")
        else:
            out.do(f"br label %{one}")
        out.start_block(one)
        offset = trip if attrs["step"] == 1 else op("mul", trip, str(attrs["step"]))
        host.integers.symbols[attrs["index"]] = op("add", host.value(attrs["start"]), offset)
        emit_steps(loop.regions[-1])
        out.do(f"store i64 {op('add', trip, '1')}, ptr {counter}")
        host.spend(1)
    out.do(f"br label %{head}")
    out.start_block(done)


def _covers_all(interior: Interior) -> bool:
    return interior.repeats_last and not interior.guards and not any(map(is_check, walk_steps(interior.steps)))


def _end_of_run(host: Host, interior: Interior, trip: str, limit: str, otherwise: str) -> str:
    """Of the interior trips from this one on. If they are too few, it jumps to `otherwise`."""
    out, integers, op = host.out, host.integers, host.integers.op
    integers.symbols[interior.var] = trip
    further = op("min", op("sub", op("sub", limit, trip), "1"), str(LONGEST_STRIP - 1))
    for guard in interior.guards:
        slope = guard.coefficient(interior.var)
        assert slope is not None and slope.constant is not None
        if slope.constant < 0:
            further = op("min", further, host.value(guard // -slope.constant))
    least = 2 if interior.repeats_last else interior.widths[-1]
    run, is_long = out.fresh("run"), op("icmp sge", further, str(least - 1))
    out.branch(out.value(f"and i1 {is_long}, {integers.holds(interior.guards)}"), run, otherwise)
    out.start_block(run)
    return op("add", trip, op("add", further, "1"))


def _emit_run(
    host: Host, loop: Control, first: str, stop: str, emit_steps: EmitSteps, counter: str = "", failed: str = ""
) -> str:
    """Gives the first trip that it leaves. If a lane would raise, it jumps to `failed` with the trip in `counter`."""
    assert loop.interior
    integers, interior, start = host.integers, loop.interior, first
    for width in interior.widths:
        end = stop if interior.repeats_last else host.writer.end_of_whole(start, stop, width)
        lockstep = Lockstep(host, loop, width, failed) if width > 1 else None
        with (
            host.writer.unless_empty(start, end),
            lockstep.run() if lockstep else _scalar_run(host, interior),
            integers.counting(start, end, width * interior.rows, exact=not interior.repeats_last) as trip,
        ):
            if not lockstep:
                integers.symbols[interior.var] = trip
                emit_steps(interior.steps)
            else:
                if counter:
                    host.out.do(f"store i64 {trip}, ptr {counter}")
                lockstep.trip(trip, end)
            if not is_flat(loop):
                host.spend(1)
        start = end
    host.spend(effort_of(integers, first, start))
    return start


@contextmanager
def _scalar_run(host: Host, interior: Interior) -> Iterator[None]:
    """Finds beforehand the parts of addresses that the run does not change."""
    steps, writer = list(walk_steps(interior.steps)), host.writer
    moving = {interior.var, *symbols_bound_by(steps)}
    outer, writer.lanes = writer.lanes, Lanes(interior.var)
    for access in (item for step in steps for item in items_of(step) if isinstance(item, Load | Store)):
        if not access.buffer.is_scalar:
            writer.hoist_parts(access, access.offset, interior.var, moving)
        elif isinstance(access, Store):
            host.allocate(access.buffer, repeated=True, movable=False)
    yield
    writer.lanes = outer
