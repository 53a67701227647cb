"""Lowers a launch for a CPU, and lists the passes that then refine its loops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fuseir.loop_ir.nodes import Kernel, Program
from fuseir.passes.cpu.abreast import reduce_rows_abreast
from fuseir.passes.cpu.bits import reduce_masks
from fuseir.passes.cpu.carry import carry_in_registers
from fuseir.passes.cpu.defer import defer_epilogues
from fuseir.passes.cpu.diagonals import mark_diagonals
from fuseir.passes.cpu.divide import divide_by_invariants
from fuseir.passes.cpu.jam import jam_rows
from fuseir.passes.cpu.jumps import choose_by_jumps
from fuseir.passes.cpu.lanes import choose_lanes
from fuseir.passes.cpu.poll import mark_polls
from fuseir.passes.cpu.prefetch import add_prefetches
from fuseir.passes.cpu.rebase import rebase
from fuseir.passes.cpu.registers import keep_in_registers
from fuseir.passes.cpu.scatters import look_ahead, vectorize_scatters
from fuseir.passes.cpu.skip import skip_idle_vectors
from fuseir.passes.cpu.spread import spread_over_cores
from fuseir.passes.cpu.stream import stream_results
from fuseir.passes.cpu.subdivide import subdivide
from fuseir.passes.cpu.tiles import tile_transposes
from fuseir.passes.cpu.time_tiles import tile_time_steps
from fuseir.passes.cpu.vectorize import vectorize
from fuseir.passes.fusion.fuse import Launch, Plan
from fuseir.passes.loops.borders import split_at_borders
from fuseir.passes.loops.collapse import collapse
from fuseir.passes.loops.loop_pass import LoopPass, on_each_nest
from fuseir.passes.loops.masks import drop_blends, mask_stores
from fuseir.passes.loops.merge import merge_neighbours
from fuseir.passes.loops.nests import build_nest
from fuseir.target import Target

LOOP_PASSES: dict[str, LoopPass] = {
    "collapse": on_each_nest(collapse),
    "tile": on_each_nest(tile_transposes),
    "merge": on_each_nest(merge_neighbours),
    "jam": on_each_nest(jam_rows),
    "defer": on_each_nest(defer_epilogues),
    "abreast": on_each_nest(reduce_rows_abreast),
    "diagonals": on_each_nest(mark_diagonals),
    "split": on_each_nest(split_at_borders),
    "carry": on_each_nest(carry_in_registers),
    "mask": on_each_nest(mask_stores),
    "bits": on_each_nest(reduce_masks),
    "vectorize": vectorize,
    "scatter": on_each_nest(vectorize_scatters),
    "unblend": on_each_nest(drop_blends),
    "divide": on_each_nest(divide_by_invariants),
    "skip": on_each_nest(skip_idle_vectors),
    "stream": on_each_nest(stream_results),
    "prefetch": on_each_nest(add_prefetches),
    "ahead": on_each_nest(look_ahead),
    "subdivide": on_each_nest(subdivide),
    "rebase": lambda kernel, _: rebase(kernel),
    "poll": on_each_nest(mark_polls),
}

# They work on the loops that the host runs, which are the user's own.
STEP_PASSES: dict[str, Callable[[Program, Target], Program]] = {
    "time_tiles": lambda program, _: tile_time_steps(program),
    "registers": lambda program, _: replace(program, steps=keep_in_registers(program.steps)),
    "lanes": choose_lanes,
    "spread": spread_over_cores,
    "jumps": lambda program, _: replace(program, steps=choose_by_jumps(program.steps)),
}


def lower_launch(launch: Launch, plan: Plan) -> Kernel:
    batch, epilogues = ([build_nest(tree, plan) for tree in trees] for trees in (launch.trees, launch.epilogues))
    return Kernel(batch, epilogues)
