"""The form in which a back end lists its loop passes."""

from __future__ import annotations

from collections.abc import Callable

from fuseir.loop_ir.nodes import Kernel, Nest
from fuseir.target import Target

# It leaves its input as it is, so that the program can be shown after each pass.
LoopPass = Callable[[Kernel, Target], Kernel]


def on_each_nest(change: Callable[[Nest], Nest]) -> LoopPass:
    return lambda kernel, _: kernel.map_nests(change)
