"""`np.memmap`. It is an array like any other, but for the class of what is made from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuseir.frontend.adapters.arguments import is_basic, rehearsed, replaced
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.adapted import Adapted, Rebuilding, adapted_in, as_data
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import UNBOUND, Operations, Partial
from fuseir.frontend.python import containers, objects, operators


def _has_a_file(real: Any) -> bool:
    return real._mmap is not None


def _as_memmap(array: Any, parent: Any) -> Any:
    view = array.view(np.memmap)
    view.__array_finalize__(parent)
    return view


def load(ev: Evaluation, real: Any, origin: Source) -> Mapped:
    ev.outside.guard(Computed(_has_a_file, (origin,)), Test.IS, _has_a_file(real), f"the file of {origin.label}")
    array = ev.outside.load(np.asarray(real), Computed(np.asarray, (origin,), label=origin.label))
    return Mapped(ev, array, origin if _has_a_file(real) else None)


@dataclass(eq=False)
class Mapped(Adapted):
    array: Any  # the same memory as a plain array, whether of numbers, times or records
    file: Source | None  # the memmap that it is a view of. A copy keeps the class, and has no file
    is_certain: bool = True  # if not, NumPy may have a plain array here
    priority = 1

    def describe(self) -> str:
        return "a memory-mapped array"

    def python_type(self, ev: Operations) -> Any:
        return np.memmap if self.is_certain else super().python_type(ev)

    def truth(self, ev: Operations) -> Any:
        return self.array

    def length(self) -> Any:
        return self.ev.call(len, self.array)

    def as_data(self) -> Any:
        return self.array

    def attribute(self, ev: Operations, name: str) -> Any:
        if not hasattr(np.ndarray, name) or name == "base" or name.startswith("_"):
            return super().attribute(ev, name)
        if callable(method := getattr(np.ndarray, name)):
            return Partial(method, (self,))
        found = objects.get_attribute(self.ev, self.array, name)
        return self._with_class(found, lambda x: getattr(x, name), [self], {})

    def operate(self, name: str, operands: Sequence[Any], in_place: bool = False) -> Any:
        if len(operands) == 1:
            return operators.unary(self.ev, name, self.array)
        left, right = _plain(operands)
        result = operators.binary(self.ev, name, left, right, in_place)
        return operands[0] if in_place and result is left else result

    def take_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = self.ev.call(function, *_plain(args), **_plain(kwargs))
        if type(function) is np.ufunc and len(args) == function.nin and not kwargs:
            return result
        return self._with_class(result, function, args, kwargs)

    def _with_class(
        self, result: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """NumPy's functions differ in whether they keep the class. A rehearsal shows it."""
        given = [each for each in adapted_in((args, kwargs)) if isinstance(each, Mapped)]

        def marked(value: Any, shown: Any) -> Any:
            if type(value) in (tuple, list):
                is_alike = type(shown) is type(value) and len(shown) == len(value)
                return type(value)(map(marked, value, shown if is_alike else [UNBOUND] * len(value)))
            if not self._is_array(value) or (shown is not UNBOUND and type(shown) is not np.memmap):
                return value
            if same := [each for each in given if each.array is value]:
                return same[0] if shown is not UNBOUND else replace(same[0], is_certain=False)
            arrays = [each for each in given if isinstance(each.array, Array) and isinstance(value, Array)]
            file = next((each.file for each in arrays if each.array.buffer is value.buffer), None)
            is_certain = shown is not UNBOUND and len(arrays) == len(given) and all(x.is_certain for x in given)
            return Mapped(self.ev, value, file, is_certain)

        if not (type(result) in (tuple, list) or self._is_array(result)):
            return result
        if function in (np.reshape, np.ndarray.reshape):  # one element would not fit the shape
            function, args, kwargs = np.ravel, args[:1], {}
        return marked(result, rehearsed(function, args, kwargs, Mapped, _sample))

    def _is_array(self, value: Any) -> bool:
        return isinstance(value, Array) or (isinstance(value, Adapted) and value.python_type(self.ev) is np.ndarray)

    def get_item(self, key: Any) -> Any:
        key, trace = as_data(key), self.ev.trace
        found = containers.get_item(self.ev, self.array, key)
        if not (self._is_array(found) and is_basic(key) and (self.file or not self.is_certain)):
            return found
        # An empty view shares no memory with the file, and so loses the class.
        filled = [trace.decide(trace.size(n) - 1) for n in objects.get_attribute(self.ev, found, "shape")]
        return found if False in filled else Mapped(self.ev, found, self.file, self.is_certain and all(filled))

    def set_item(self, key: Any, value: Any) -> None:
        containers.set_item(self.ev, self.array, _plain(key), _plain(value))

    def references(self) -> Iterable[Any]:
        return (self.array,)

    def structure(self) -> Hashable:
        return Mapped, self.file, self.is_certain

    def members(self) -> list[Any]:
        return [self.array]

    def with_members(self, structure: Any, members: Sequence[Any]) -> Mapped:
        return replace(self, array=members[0])

    def rebuilding(self) -> Rebuilding:
        return (_as_memmap, [self.array, self.file]) if self.is_certain else super().rebuilding()


def _plain(tree: Any) -> Any:
    return replaced(tree, Mapped, Mapped.as_data)


def _sample(value: Mapped) -> Any:
    shape, dtype = (objects.get_attribute(value.ev, value.array, name) for name in ("shape", "dtype"))
    sample: Any = np.ones((1,) * len(shape), dtype).view(np.memmap)
    sample._mmap = value.file
    return sample
