"""`repeat`, which fills each run with whole vectors. The next run overwrites what one writes past its end."""

from __future__ import annotations

from fuseir.codegen.cpu.routines.procedure import Attempt
from fuseir.loop_ir.buffers import View


def repeat(attempt: Attempt, x: View, counts: View, result: View) -> None:
    lanes = max(2, min(32, attempt.host.module.target.vector_bytes) // x.buffer.dtype.bytes)
    with attempt.procedure(work=x.shape[0] + result.shape[0]) as procedure:
        elements, lengths, runs = map(procedure.array, (x, counts, result))
        (count,), (length,), start = elements.shape, runs.shape, procedure.variable(procedure.size(0))
        with procedure.counting(0, count) as number:
            element, room = elements[number], length - start.get()
            stop = start.get() + number.eq(count - 1).where(room, lengths[number].op("maximum", 0).op("minimum", room))
            has_room = stop + lanes <= length
            with procedure.when(has_room):
                vector = procedure.splat(element, lanes)
                runs.store_run(start.get(), vector)  # even for a count of 0, which spares a branch
                with procedure.counting(start.get() + lanes, stop, lanes) as at:
                    runs.store_run(at, vector)
            with procedure.when(~has_room):
                for at, width in procedure.in_vectors(start.get(), stop, lanes):
                    runs.store_run(at, procedure.splat(element, width))
            start.set(stop)
