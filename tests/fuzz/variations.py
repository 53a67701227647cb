"""Patches under which the fuzzer reaches more of the compiler, or reaches it sooner."""

import functools
import re
from contextlib import contextmanager
from unittest import mock

from fuseir.codegen.cpu import launches, nests, spread
from fuseir.codegen.cpu.routines import masks
from fuseir.passes.cpu import band_widths, bands, bits, contractions, rolling, rows, time_tiles
from fuseir.passes.cuda import geometry, scans
from fuseir.runtime import objects
from fuseir.runtime.locking import llvm
from fuseir.target import Target

_FLOAT_LOAD = re.compile(r"load (float|double),")
_NARROW_BANDS = {
    "_MOST_ROWS": 3,
    "_ROWS_FOR_SMALL_MATRICES": 2,
    "_TILE_ROWS": 1,
    "_ELEMENTS_PACKED_FOR_ADDITION": 1000,
    "_ELEMENTS_OF_STACKS": 40,
}
# On a GPU: small teams that span blocks, few blocks that take many turns, and scratch in the workspace.
_SMALL_GRIDS = {
    "_BUSY_THREADS": 1,
    "_TRIPS_BEFORE_A_JOIN": 1,
    "_TRIPS_IN_A_WARP": 64,
    "_ADJACENT_MEMBERS": 2,
    "_LONGEST_UNSPLIT_ROW": 2,
    "_MOST_SHARED_BYTES": 4096,
    "_MOST_BLOCKS": 3,
    "_MOST_BLOCKS_WITH_WORKSPACE": 3,
    "MOST_SPLIT_ROWS": 6,
    "_CLAIMS_IN_A_BLOCK": 2,
}


@contextmanager
def unoptimised():
    """LLVM then takes a fifth of the time."""
    compile_object = objects.compile_object

    @functools.cache
    def target_machine(target):
        settings = {"opt": 0, "reloc": "pic", "codemodel": "small"}
        return llvm().Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, **settings)

    def compile_safely(text, *rest):
        # The quick instruction selector folds the load of one float into a blend, which reads four.
        return compile_object(_FLOAT_LOAD.sub(r"load volatile \1,", text), *rest)

    with mock.patch.multiple(objects, compile_object=compile_safely, target_machine=target_machine):
        yield


@contextmanager
def as_if_large():
    """Small arrays take the paths of large ones: threads, streaming, polls, skipped rows and scratch on the heap."""
    with (
        mock.patch.multiple(launches, _WORK_FOR_THREADS=16, _WORK_FOR_CHUNK=4, _STREAM_BYTES=256),
        mock.patch.multiple(nests, _STACK_SCRATCH_BYTES=256, _ELEMENTS_BETWEEN_POLLS=64),
        mock.patch.multiple(bands, _FEWEST_ROWS=1),
        mock.patch.multiple(band_widths, **_NARROW_BANDS),
        mock.patch.multiple(contractions, _MANY_ROWS=3),
        mock.patch.multiple(rolling, _SHORTEST_ROW=1, _ROWS_FOR_EACH_REPEATED=2),
        mock.patch.multiple(time_tiles, _BAND_BYTES=1024, _FEWEST_BANDS=2),
        mock.patch.multiple(spread, _WORK_TO_SAVE=0, _TRIPS_PER_THREAD=1),
        mock.patch.multiple(masks, _SHORTEST_BLOCK=8),
        mock.patch.multiple(rows, _FEWEST_ROWS=1, _SHORTEST_ROW=1),
        mock.patch.multiple(bits, _SHORTEST_STOPPED=1),
        mock.patch.multiple(geometry, **_SMALL_GRIDS),
        mock.patch.object(scans, "_BLOCK", 2),
    ):
        yield


def widest_vectors():
    """Loops have the widths of AVX-512 on any CPU, and LLVM splits the vectors."""
    return mock.patch.object(Target, "vector_bytes", 64)
