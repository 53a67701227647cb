"""From a call of a Python function to the compiled variant that takes it."""

from fuseir.dispatch.jitted import Jit, assert_matches_numpy, clear_variants, jit
from fuseir.dispatch.plans import CompiledPart, Plan, plan, trace
from fuseir.dispatch.shared import FallbackWarning

__all__ = [
    "CompiledPart",
    "FallbackWarning",
    "Jit",
    "Plan",
    "assert_matches_numpy",
    "clear_variants",
    "jit",
    "plan",
    "trace",
]
