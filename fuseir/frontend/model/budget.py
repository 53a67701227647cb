"""Bounds what one call may spend on compiling. It counts steps and ops, and never reads a clock.

An *effort* estimates microseconds of CPU time. The weights are fitted to networks, stencils and scalar code.
"""

from __future__ import annotations

from collections.abc import Iterable

from fuseir.frontend.arrays import Trace
from fuseir.frontend.model.failures import BudgetError
from fuseir.ir.core import Family, Op

_ALLOWANCE = 1_500_000
_TRACE_SHARE = 0.7  # a longer trace would leave too little to build with
_ITEM_LOOP_SHARE, _LOOP_SHARE = 0.6, 0.8  # a loop over items loses less in Python, since its body stays in one piece

# Of tracing
STEP = 30  # for a statement or an expression
SNAPSHOT, OBJECT = 100, 1  # and for each object that it looks at
MERGE = 50  # for each value
ITEM = 20  # that is taken from a sequence of known length
_RECORDED_OP, _INPUT, _PROOF_STEP = 70, 150, 45

SPLIT = 40  # of a break, for each node of the function's syntax

# Of the passes and LLVM
_PROGRAM, _PARAMETER, _REGION, _OP = 15_000, 500, 4000, 130
_PROOFS_AGAIN = 2  # how often the passes ask what the trace has asked
_JOINED = 3  # times the square of the number of parts
_EXPANSION = 10  # times the square of an op's cost: LLVM takes more than linear time over long formulas
_PIECES = 5000  # for a join, a pad or a strided slice, whose indices need proofs
_LOOP_NESTS = {Family.REDUCE: 6000, Family.SCAN: 6000, Family.LIBRARY: 5000, Family.WRITE: 1000, Family.EFFECT: 1500}


class Budget:
    """One call's. The segments and helpers that the function is split into draw on it too."""

    def __init__(self) -> None:
        self.spent = 0
        self.indices: set[str] = set()  # the variables of the loops that were too long to unroll
        self._calls = 0

    def __enter__(self) -> None:
        """Around a call that compiles. It starts afresh, unless an outer one is under way."""
        if not self._calls:
            self.spent = 0
        self._calls += 1

    def __exit__(self, *_: object) -> None:
        self._calls -= 1


class Meter:
    """Charges one trace to a budget, if there is one."""

    def __init__(self, trace: Trace, budget: Budget | None) -> None:
        self.trace, self._budget = trace, budget
        self._steps = self.tracing = 0  # the second is all the effort so far

    @property
    def budget(self) -> Budget | None:
        """Python could not take a derivative in our place, so a trace with one has none."""
        return None if self.trace.has_derivatives else self._budget

    def spend(self, effort: int = 0) -> None:
        """Also pays for the ops and inputs that have been recorded since last time."""
        if budget := self.budget:
            graph, charged = self.trace.graph, self.tracing
            self._steps += effort
            self.tracing = (
                self._steps + self._proving + graph.emitted * _RECORDED_OP + len(graph.scopes[0].params) * _INPUT
            )
            budget.spent += self.tracing - charged
            if budget.spent > _ALLOWANCE or self.tracing > _ALLOWANCE * _TRACE_SHARE:
                raise BudgetError("this")

    @property
    def _proving(self) -> int:
        return self.trace.graph.facts.tally.steps * _PROOF_STEP

    def require_affordable(self) -> None:
        """Once the trace has ended. Building is not charged yet, since the program may not be wanted."""
        self.spend()
        if (budget := self.budget) and budget.spent + self.building > _ALLOWANCE:
            raise BudgetError("this")

    @property
    def building(self) -> int:
        """The effort of turning the trace into native code."""
        scope = self.trace.graph.scopes[0]
        return _PROGRAM + len(scope.params) * _PARAMETER + self._proving * _PROOFS_AGAIN + _to_build(scope.ops)


class Unrolling:
    """Sees early that a loop's trips will cost too much, so that the rest of the budget is left for its body."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._ops = meter, meter.trace.graph.scopes[-1].ops
        self._seen, self._tracing = len(self._ops), meter.tracing
        self._trips = self._total = self._cheapest = 0

    def after_trip(self, trips_left: int, indices: Iterable[str], is_over_items: bool) -> None:
        """`indices` are its variables. The first trip may be unlike the rest, so the cheapest stands for those left."""
        if not (budget := self._meter.budget):
            return
        effort = self._meter.tracing - self._tracing + _to_build(self._ops[self._seen :])
        self._seen, self._tracing = len(self._ops), self._meter.tracing
        self._cheapest = min(effort, self._cheapest) if self._trips else effort
        self._trips, self._total = self._trips + 1, self._total + effort
        expected = self._total + trips_left * self._cheapest
        if self._trips > 1 and expected > _ALLOWANCE * (_ITEM_LOOP_SHARE if is_over_items else _LOOP_SHARE):
            budget.indices.update(indices)
            raise BudgetError(f"each of this loop's {self._trips + trips_left} trips", is_at_a_loop=True)


def _to_build(ops: Iterable[Op]) -> int:
    total = 0
    for op in ops:
        total += _OP
        if op.regions:
            total += _REGION + sum(_to_build(region.ops) for region in op.regions)
        elif op.family is Family.ELEMENTWISE:
            total += _EXPANSION * (op.definition.cost * (1 + (op.result.type.dtype.kind == "c"))) ** 2
        elif op.family is Family.VIEW:
            is_piecewise = len(op.operands) > 1 or op.attrs.get("steps")
            total += _PIECES if is_piecewise and op.result.type.count.constant is None else 0
            total += _JOINED * len(op.operands) ** 2
        elif any(value.shape for value in op.operands):
            total += _LOOP_NESTS.get(op.family, 0)
    return total
