"""`vmap`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fuseir.dispatch import Jit
from fuseir.errors import DTypeError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.transforms import batches
from fuseir.transforms.derived import (
    Call,
    Derived,
    check_callable,
    compiled,
    evaluation_of,
    name_of,
    point_at,
    traced_as,
)


@dataclass(frozen=True)
class _Mapped(Derived):
    fn: Any
    in_axes: Any
    out_axes: Any
    axis_size: Any

    @property
    def __name__(self) -> str:
        return f"{name_of(self.fn)}_vmap"

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        point_at(trace, self.fn)
        if isinstance(self.in_axes, tuple) and len(self.in_axes) != len(args):
            message = f"in_axes has {len(self.in_axes)} entries, for {len(args)} positional arguments"
            raise DTypeError(message, trace.graph.location)

        def evaluate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return call(self.fn, *args, **kwargs)

        ev = evaluation_of(call)
        return batches.mapped(ev, evaluate, (args, kwargs), (self.in_axes, 0), self.out_axes, self.axis_size)


def _mapped(fun: Any, in_axes: Any = 0, out_axes: Any = 0, axis_name: Any = None, axis_size: Any = None) -> _Mapped:
    check_callable(fun)
    return _Mapped(fun, tuple(in_axes) if isinstance(in_axes, list) else in_axes, out_axes, axis_size)


@traced_as(lambda trace, call, *args, **kwargs: _mapped(*args, **kwargs))
def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_name: Any = None, axis_size: int | None = None
) -> Jit[..., Any]:
    """A compiled function that calls `fun` for each entry along `in_axes`, and stacks the results along `out_axes`.

    An axis of None passes an argument whole. Keyword arguments are mapped along axis 0. `axis_name` has no effect.
    """
    return compiled(_mapped(fun, in_axes, out_axes, axis_name, axis_size))
