"""`argmax` and `argmin` of a vector, in one pass. Only the run that holds the extreme is read again."""

from __future__ import annotations

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.routines.procedure import Array, Attempt, as_vector
from fuseir.ir.sizes import ceil_div, maximum, minimum
from fuseir.ir.types import DType, tensor
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.ops.term import Term

_VECTORS, _TRIPS = 4, 32  # in each trip of a run, and in a run
_SHORTEST_BLOCK, _MOST_BLOCKS = 1 << 15, 64


def position_of(extreme: str, attempt: Attempt, x: View, result: View) -> bool:
    """Threads take blocks, and the best of their answers wins."""
    if len(x.shape) != 1 or x.buffer.dtype.kind not in "iuf" or result.shape or result.buffer.dtype is not DType.I64:
        return False
    (length,), host = x.shape, attempt.host
    if not attempt.require(length - 1):
        return False
    width = maximum(_SHORTEST_BLOCK, ceil_div(length, _MOST_BLOCKS * _SHORTEST_BLOCK) * _SHORTEST_BLOCK)
    count, answers = ceil_div(length, width), Buffer(tensor(DType.I64, [_MOST_BLOCKS]))
    host.fixed[answers] = storage.on_stack(host.out, answers)
    with attempt.procedure(count, length * minimum(x.buffer.dtype.bytes, 4) // 2) as procedure:
        elements, found = procedure.array(x), procedure.array(View.of(answers))
        for block, start, stop in procedure.blocks(elements, width):
            found[block] = _in_block(extreme, elements, start, stop)
    with attempt.procedure() as procedure:
        elements, found = procedure.array(x), procedure.array(View.of(answers))
        best = procedure.variable(found[procedure.size(0)])
        with procedure.counting(1, procedure.size(count)) as block:
            before = elements[best.get()]
            is_better = before.eq(before) & before.op(extreme, elements[found[block]]).ne(before)
            best.set(is_better.where(found[block], best.get()))
        procedure.array(as_vector(result))[procedure.size(0)] = best.get()
    return True


def _in_block(extreme: str, elements: Array, start: Term, stop: Term) -> Term:
    procedure = elements.procedure
    vector = procedure.out.module.target.vector_bytes // elements.dtype.bytes
    lanes = min(64, _VECTORS * vector) if elements.is_dense else 4
    best, its_run, run = (procedure.variable(each) for each in (elements[start], start, start))

    def end_of(first: Term) -> Term:
        return (first + lanes * _TRIPS).op("minimum", stop)

    # Nothing beats the first NaN.
    with procedure.repeating(lambda: (run.get() < stop) & best.get().eq(best.get())):
        tops = {width: procedure.variable(procedure.splat(best.get(), width)) for width in (lanes, 1)}
        for at, width in procedure.in_vectors(run.get(), end_of(run.get()), lanes):
            tops[width].set(tops[width].get().op(extreme, elements.load_run(at, width)))
        top = procedure.fold(extreme, tops[lanes].get()).op(extreme, tops[1].get())
        its_run.set(top.ne(best.get()).where(run.get(), its_run.get()))
        best.set(top)
        run.set(end_of(run.get()))
    first = procedure.variable(stop - 1)
    for at, width in procedure.in_vectors(its_run.get(), end_of(its_run.get()), min(lanes, vector)):
        x = elements.load_run(at, width)
        bits = procedure.bits(x.eq(procedure.splat(best.get(), width)) | x.ne(x))
        with procedure.when(bits.ne(0)):
            first.set(first.get().op("minimum", at + procedure.count_bits("cttz", bits)))
    return first.get()
