"""The positions where a mask is true. It is read a word of bits at a time, so a sparse one costs little."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.routines.procedure import Array, Attempt
from fuseir.ir.sizes import ceil_div, maximum, minimum, symbol
from fuseir.ir.types import DType, tensor
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.ops.term import Term

_THREADS = "mask.threads."
_WORD, _DENSE = 64, 16
_BYTES = np.arange(256, dtype=np.uint8)[:, None]
_POSITIONS_IN_BYTES = np.argsort(np.unpackbits(~_BYTES, 1, bitorder="little"), stable=True).astype(np.uint8).ravel()
_SHORTEST_BLOCK, _MOST_BLOCKS = 1 << 18, 64


def positions(attempt: Attempt, mask: View, result: View) -> None:
    """Threads take blocks. Each starts where the counts of those before it say."""
    (length,), host = mask.shape, attempt.host
    host.integers.symbols[_THREADS] = storage.call_runtime(host.out, "fuseir_threads")
    count = maximum(1, minimum(minimum(length // _SHORTEST_BLOCK, 4 * symbol(_THREADS) - 3), _MOST_BLOCKS))
    width = ceil_div(ceil_div(length, count), _WORD) * _WORD
    tallies = Buffer(tensor(DType.I64, [_MOST_BLOCKS]))
    host.fixed[tallies] = storage.on_stack(host.out, tallies)
    if length.constant is None or length.constant >= 2 * _SHORTEST_BLOCK:
        with attempt.procedure(count - 1, (count - 1) * width // 8) as procedure:
            flags, counts = procedure.array(mask), procedure.array(View.of(tallies))
            for block, start, stop in procedure.blocks(flags, width):
                total = procedure.variable(procedure.size(0))
                for _, bits in _words(flags, start, stop):
                    total.set(total.get() + procedure.count_bits("ctpop", bits))
                counts[block] = total.get()
    with attempt.procedure(count, length // 8 + 2 * result.shape[0]) as procedure:
        flags, counts, found = map(procedure.array, (mask, View.of(tallies), result))
        for block, start, stop in procedure.blocks(flags, width):
            filled = procedure.variable(procedure.size(0))
            with procedure.counting(0, block) as earlier:
                filled.set(filled.get() + counts[earlier])
            is_last = block.eq(procedure.size(count - 1))  # which was not counted
            limit = is_last.where(found.shape[0], filled.get() + counts[block]).op("minimum", found.shape[0])
            for first, bits in _words(flags, start, stop):
                with procedure.when(bits.ne(0)):
                    end = filled.get() + procedure.count_bits("ctpop", bits)
                    is_dense = (end - filled.get() >= _DENSE) & (end + 8 <= limit)
                    with procedure.when(is_dense):
                        _by_bytes(found, filled.get(), first, bits)
                    left = procedure.variable(bits)
                    with procedure.counting(is_dense.where(end, filled.get()), end.op("minimum", limit)) as at:
                        found[at] = first + procedure.count_bits("cttz", left.get())
                        left.set(left.get() & (left.get() - 1))
                    filled.set(end)
            with procedure.counting(filled.get(), limit) as at:
                found[at] = at.like(0)


def _by_bytes(found: Array, start: Term, first: Term, bits: Term) -> None:
    """Each byte writes eight positions, and the next overwrites those that are not wanted."""
    procedure = found.procedure
    table, at = procedure.table(_POSITIONS_IN_BYTES), procedure.variable(start)
    with procedure.counting(0, procedure.size(_WORD), 8) as shift:
        byte = bits.cast(DType.U64).op("shr_within", shift.cast(DType.U64)).cast(DType.I64) & 255
        found.store_run(at.get(), table.load_run(byte * 8, 8).cast(DType.I64) + procedure.splat(first + shift, 8))
        at.set(at.get() + procedure.count_bits("ctpop", byte))


def _words(flags: Array, start: Term, stop: Term) -> Iterator[tuple[Term, Term]]:
    procedure = flags.procedure
    for at, lanes in procedure.in_vectors(start, stop, _WORD):
        if flags.is_dense or lanes == 1:
            yield at, procedure.bits(flags.load_run(at, lanes))
            continue
        word = procedure.variable(procedure.size(0))
        with procedure.counting(0, procedure.size(_WORD), 8) as shift:
            word.set(word.get() | procedure.bits(flags.load_run(at + shift, 8)) << shift)
        yield at, word.get()
