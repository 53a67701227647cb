"""Objects that are arrays of numbers with a meaning attached, such as times or labels. `adapters` has the kinds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import Opaque, Operations, Span, parts
from fuseir.ir.sizes import ZERO

# A function, and its arguments: values of the trace, and the sources of objects from outside.
Rebuilding = tuple[Callable[..., Any], Sequence[Any]]


@dataclass(eq=False)
class Adapted(Opaque):
    """It turns what is done to it into work on the stand-ins that it holds, so the IR sees only numbers."""

    ev: Evaluation
    priority: ClassVar[int] = 0  # among the operands of one call, the highest answers

    def __post_init__(self) -> None:
        self.ev.has_adapted = True

    @property
    def has_identity(self) -> bool:
        return True

    def refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{what} {self.describe()} cannot be compiled")

    def operate(self, name: str, operands: Sequence[Any], in_place: bool = False) -> Any:
        """An operator that has it among its operands."""
        raise self.refusal("arithmetic with")

    def take_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A ufunc, a function of the library or a method of `np.ndarray` that has it among its arguments."""
        raise self.refusal(f"{function.__name__} of")

    def get_item(self, key: Any) -> Any:
        raise self.refusal("this subscript of")

    def set_item(self, key: Any, value: Any) -> None:
        raise self.refusal("this assignment to")

    def set_attribute(self, name: str, value: Any) -> None:
        raise self.refusal(f"assigning to the attribute {name} of")

    def length(self) -> Any:
        raise self.refusal("the length of")

    def as_data(self) -> Any:
        """What NumPy takes it for as an index, or as the value that is assigned to an array."""
        raise self.refusal("this use of")

    def items(self) -> Span | tuple[Any, ...]:
        trace = self.ev.trace
        return Span(ZERO, trace.size(self.length()), 1, lambda at: self.get_item(trace.number(at)))

    def special(self, ev: Operations, name: str, operation: Callable[..., Any], *args: Any) -> Any:
        if name in ("__neg__", "__pos__", "__abs__", "__invert__"):
            return self.operate(name.strip("_"), [self])
        methods = {"__getitem__": self.get_item, "__setitem__": self.set_item, "__len__": self.length}
        method: Any = methods.get(name, self._refuse)
        return method(*args)

    def rebuilding(self) -> Rebuilding:
        """How to make the real object."""
        raise UnsupportedError(f"{self.describe()} cannot leave compiled code")

    def absorbed(self) -> Iterable[Array]:
        """The arrays whose contents `rebuilding` copies. No other result can share their memory."""
        return ()

    def stores(self) -> dict[Any, Any]:
        """For one from outside: the items to assign to the real object after the call."""
        return {}


def adapted_in(value: Any) -> list[Adapted]:
    """Among the arguments of a call, and in the containers among them."""
    return [value] if isinstance(value, Adapted) else [each for part in parts(value) for each in adapted_in(part)]


def answering(values: Any) -> Adapted | None:
    return max(adapted_in(values), key=operator.attrgetter("priority"), default=None)


def as_data(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(as_data, value))
    return value.as_data() if isinstance(value, Adapted) else value
