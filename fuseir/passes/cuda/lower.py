"""Lowers a launch for a GPU, and lists the passes that then refine its loops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fuseir.ir.core import Family
from fuseir.loop_ir.grids import Grid
from fuseir.loop_ir.nodes import Kernel, Nest
from fuseir.passes.cpu import tuning
from fuseir.passes.cuda.barriers import add_barriers
from fuseir.passes.cuda.geometry import choose_geometry
from fuseir.passes.cuda.scatters import build_scatter
from fuseir.passes.cuda.teams import build_grid
from fuseir.passes.cuda.tiles import tile_transpose
from fuseir.passes.cuda.vectorize import vectorize
from fuseir.passes.fusion.fuse import Launch, Plan
from fuseir.passes.fusion.tree import Branch
from fuseir.passes.loops.collapse import collapse
from fuseir.passes.loops.loop_pass import LoopPass, on_each_nest
from fuseir.passes.loops.masks import mask_stores

# Beside a trip to memory, a GPU's arithmetic is nearly free. An epilogue runs on one thread, so it has no loops.
TUNING = replace(
    tuning.TUNING, recompute_for_reads=24, recompute_for_broadcast=12, few_elements=0, reduces_innermost=True
)


def _on_each_grid(change: Callable[[Grid], Nest]) -> LoopPass:
    def checked(nest: Nest) -> Nest:
        assert isinstance(nest, Grid)
        return change(nest)

    return on_each_nest(checked)


LOOP_PASSES: dict[str, LoopPass] = {
    "collapse": on_each_nest(collapse),
    "mask": on_each_nest(mask_stores),
    "vectorize": _on_each_grid(vectorize),
    "tile": _on_each_grid(tile_transpose),
    "barriers": _on_each_grid(add_barriers),
    "geometry": _on_each_grid(choose_geometry),
}


def lower_launch(launch: Launch, plan: Plan) -> Kernel:
    return Kernel([_grid(tree, plan) for tree in launch.trees], [])


def _grid(tree: Branch, plan: Plan) -> Grid:
    stage = tree.stages()[0]
    return build_scatter(tree, plan) if stage.op.family is Family.WRITE and stage.ordered else build_grid(tree, plan)
