"""Makes one kernel of each outermost independent loop of scalar code."""

from __future__ import annotations

from fuseir.loop_ir.nodes import Control, Program
from fuseir.loop_ir.steps import is_scalar_code
from fuseir.passes.cpu import spread


def spread_loops(program: Program) -> Program:
    return spread.spread_loops(program, _refusal)


def _refusal(loop: Control) -> str | None:
    assert loop.independence
    if not is_scalar_code([loop]):
        return "it works on arrays"
    return "it keeps a total" if loop.independence.totals else None
