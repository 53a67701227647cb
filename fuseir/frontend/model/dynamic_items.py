"""How a list of run-time length holds its items."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fuseir.frontend.arrays import Array
from fuseir.frontend.arrays.array import ViewFamily
from fuseir.frontend.model.values import (
    Kind,
    Opaque,
)
from fuseir.ir.sizes import Size


@dataclass(frozen=True)
class ListedViews:
    """Says that the items of a list are views of one family. The list holds their bounds, and not their contents."""

    family: ViewFamily
    bounds: tuple[Size | None, ...]  # None for those that differ between items
    model: Array = field(compare=False)


@dataclass(eq=False)
class DynamicItems(Opaque):
    """The items of a list of run-time length, kept as the first rows of an array. It is its list's only element."""

    array: Array
    kinds: tuple[Kind, ...]  # the types of number that its items have; none if they are arrays
    tags: Array | None  # which of those each item has, if there are several
    nested: bool  # the items were lists or tuples, which only NumPy may now look at
    state: dict[str, Any]  # holds the count, for regions to carry
    fields: tuple[Kind, ...] = ()  # if each item is a tuple of numbers, their types; then it can be read again
    views: ListedViews | None = None
    has_rows: bool = False  # it is a list of lists from outside, whose items can be read
    is_row: bool = False  # of such a list. It stands for an object that cannot be found again, or changed

    @staticmethod
    def of(array: Array, has_rows: bool, is_row: bool = False) -> DynamicItems:
        """As `array.tolist()`."""
        kinds = (Kind(True, array.element),) * (array.rank == 1)
        return DynamicItems(array, kinds, None, not kinds, {"count": array.shape[0]}, (), None, has_rows, is_row)

    def describe(self) -> str:
        return "a list of run-time length"

    def __bool__(self) -> bool:  # type: ignore[override]
        """For `if listed := dynamic_items(value)`. The program never holds one of these itself."""
        return True

    def references(self) -> Iterable[Any]:
        return self.array, self.tags, self.state

    def structure(self) -> Hashable:
        return DynamicItems, self.kinds, self.nested, self.fields, self.views, self.has_rows, self.is_row

    def members(self) -> list[Any]:
        return [self.array, self.tags, self.state["count"]]

    def with_members(self, structure: Any, members: Sequence[Any]) -> Opaque:
        array, tags, count = members
        return replace(self, array=array, tags=tags, state={"count": count})


def dynamic_items(value: Any) -> DynamicItems | None:
    return value[0] if type(value) is list and len(value) == 1 and type(value[0]) is DynamicItems else None


def is_row(value: Any) -> bool:
    return bool((listed := dynamic_items(value)) and listed.is_row)
