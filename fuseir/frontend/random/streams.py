"""A generator from outside, as the trace draws from it. Its state is an input that the program writes in place.

So regions carry it, a replay restores it, and a transform may draw the same numbers again, all as for any array.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Trace
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.generators import spare_of
from fuseir.frontend.model.guards import Computed
from fuseir.frontend.model.values import Instance
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape
from fuseir.ir.types import DType, TensorType
from fuseir.ops.random import states
from fuseir.ops.random.builds import rounding
from fuseir.ops.random.draws import draw
from fuseir.ops.random.states import BIT_GENERATORS, LEGACY, MODERN, PYTHON

# These never touch the spare Gaussian.
_WITHOUT_GAUSSIANS = frozenset(
    {"random", "bounded", "permutation", "uniform", "standard_exponential", "poisson", "normalvariate", "choice"}
)


@dataclass(frozen=True)
class Stream:
    ev: Evaluation
    generator: Instance
    engine: Instance

    @staticmethod
    def of(ev: Evaluation, generator: Instance) -> Stream:
        assert generator.origin
        name, engine = generator.cls.__name__, generator
        if name != PYTHON:
            engine = ev.outside.attribute(generator.real, generator.origin, "_bit_generator")
            if not isinstance(engine, Instance) or states.name_of(engine.cls) not in BIT_GENERATORS:
                raise UnsupportedError("a draw from a bit generator that is not one of NumPy's own cannot be compiled")
        if not states.layout_of(engine.cls.__name__) or (name == LEGACY and not states.layout_of(name)):
            raise UnsupportedError(
                f"the state of {name} is not laid out as fuseir expects, so a draw cannot be compiled"
            )
        return Stream(ev, generator, engine)

    @property
    def trace(self) -> Trace:
        return self.ev.trace

    @property
    def owner(self) -> str:
        return self.generator.cls.__name__

    @property
    def is_legacy(self) -> bool:
        return self.owner == LEGACY

    def draw(
        self,
        method: str,
        dtype: DType,
        dims: Shape,
        parameters: Sequence[Value] = (),
        options: dict[str, Any] | None = None,
        item: Shape = (),
        is_checked: bool = True,
    ) -> Value:
        """`dims` is the method's `size`, and each draw has the shape `item`."""
        (drawn,) = self.emit(method, dims, [TensorType(dtype, (*dims, *item))], parameters, options or {}, is_checked)
        return drawn

    def emit(
        self,
        method: str,
        dims: Shape,
        results: Sequence[TensorType],
        parameters: Sequence[Value],
        options: dict[str, Any],
        is_checked: bool,
    ) -> Sequence[Value]:
        graph, engine, held = self.ev.graph, self.engine.cls.__name__, self._states(method)
        attrs = {
            "name": f"{self.owner}.{method}",
            "engine": engine,
            "states": len(held),
            "axes": len(dims),
            "results": results,
            "options": repr(options),
            "is_checked": is_checked,
            "build": repr((states.layout_of(engine), self.owner == PYTHON or rounding().value)),
        }
        found = graph.emit(draw, [*(each.value for each in held), *map(graph.size, dims), *parameters], attrs)
        for state, value in zip(held, found, strict=False):
            state.write(value)
        self.ev.generators.first_draw = self.ev.generators.first_draw or graph.location
        return found[len(held) :]

    def _states(self, method: str) -> list[Array]:
        generators = self.ev.generators
        engine = self._input(states.view_of, self.engine, "state")
        generators.engines[engine.input.position] = self.engine
        if method == "seed" and self.is_legacy:
            generators.reseeded.add(engine.input.position)
        if self.owner == MODERN or method in _WITHOUT_GAUSSIANS:
            return [engine]
        spare = self._input(states.view_of if self.is_legacy else spare_of, self.generator, "spare Gaussian")
        if not self.is_legacy:
            generators.spares[engine.input.position] = spare.input.position
        return [engine, spare]

    def _input(self, view: Any, owner: Instance, what: str) -> Any:
        assert owner.origin
        source = Computed(view, (owner.origin,), label=f"the {what} of {owner.origin.label}")
        return self.ev.outside.load(view(owner.real), source)
