"""Differentiates a stretch of ops in the graph that holds them."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.autodiff.activity import active_values
from fuseir.autodiff.backward import Backward
from fuseir.autodiff.forward import Recording, record
from fuseir.autodiff.replay import Replay, needed_by
from fuseir.autodiff.tapes import is_active
from fuseir.ir.core import Family, Op, OpDef, Region, Value
from fuseir.ops import elementwise
from fuseir.ops.graph import Graph
from fuseir.ops.rules import each_element

# It has no NumPy function, so the front end can never turn what follows from it into a constant.
_vary = OpDef(
    "vary",
    Family.ELEMENTWISE,
    "The operand. It folds away as soon as the function is copied.",
    infer=lambda x: x,
    reference=None,
    fold=lambda graph, x: x,
    vjp=lambda graph, op, cotangent: [cotangent],
    subscripts=each_element,
)


def new_input(graph: Graph, value: Value) -> Value:
    """An equal value that nothing uses yet, to differentiate by."""
    simplify, graph.simplify = graph.simplify, False
    (marked,) = graph.emit(_vary, [value])
    graph.simplify = simplify
    return marked


class Linearization:
    """`ops` stand in the graph's current scope already, and make `results` and `aux` from `inputs`.

    They stay as they are. Each loop or branch that needs a derivative gets a copy that fills tapes. `self.results`
    and `self.aux` come from the copies, so the originals die unless they have effects. Much of what is emitted is
    dead too: the caller must remove dead code before anything runs.
    """

    def __init__(
        self,
        graph: Graph,
        ops: Sequence[Op],
        inputs: Sequence[Value],
        results: Sequence[Value],
        aux: Sequence[Value] = (),
    ) -> None:
        self._graph, self._inputs = graph, inputs
        self._region = Region((), needed_by(ops, (*results, *aux)), tuple(results))
        self._forward = forward = Replay(graph, active_values(self._region, inputs))
        self._recordings: dict[Op, Recording] = {}
        location = graph.location
        for op in self._region.ops:
            if op.regions and is_active(op, forward.active):
                self._recordings[op] = record(forward, op)
            elif forward.needs_copy(op):
                forward.visit(op)
        graph.location = location
        self.results, self.aux = ([forward[value] for value in values] for values in (results, aux))

    def pull_back(self, cotangents: Sequence[Value | None]) -> list[Value]:
        """Emit the inputs' cotangents, given the results'."""
        backward, location = Backward(self._forward, self._recordings), self._graph.location
        for result, cotangent in zip(self._region.results, cotangents, strict=True):
            if cotangent:
                backward.add(result, cotangent)
        backward.reverse(self._region.ops)
        self._graph.location = location
        totals = {value: backward.take(value) for value in dict.fromkeys(self._inputs)}
        return [totals[value] for value in self._inputs]

    def transpose(self, cotangents: Sequence[Value | None]) -> list[Value]:
        """As `pull_back`, for ops that are linear in the inputs, which then need not be computed."""
        graph, forward = self._graph, self._forward
        for op in self._region.ops:
            # Its derivative asks whether this operand is zero, which it is not in general.
            if op.definition is elementwise.scale and (x := op.operands[0]) in forward.active:
                forward.values[x] = graph.full(graph.shape(x), 1, x.type.dtype)
        return self.pull_back(cotangents)
