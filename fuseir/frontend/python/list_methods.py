"""The methods that move the items of a list of numbers of run-time length, written as loops for the evaluator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuseir.frontend.model.dynamic_items import dynamic_items


def lookup(method: Any, args: int) -> Callable[..., Any] | None:
    """What to trace in place of a built-in method, with its list before the arguments."""
    listed = dynamic_items(method.__self__)
    return _SUBSTITUTES.get((method.__name__, args)) if listed and listed.kinds else None


def _pop(items: list[Any], index: int) -> Any:
    taken = items[index]
    for at in range(index % len(items), len(items) - 1):
        items[at] = items[at + 1]
    items.pop()
    return taken


def _insert(items: list[Any], index: int, item: Any) -> None:
    count = len(items)
    place = max(index + count, 0) if index < 0 else min(index, count)
    items.append(item)
    for at in range(count, place, -1):
        items[at] = items[at - 1]
    items[place] = item


def _reverse(items: list[Any]) -> None:
    last = len(items) - 1
    for at in range(len(items) // 2):
        items[at], items[last - at] = items[last - at], items[at]


def _clear(items: list[Any]) -> None:
    for _ in range(len(items)):
        items.pop()


_SUBSTITUTES: dict[tuple[str, int], Callable[..., Any]] = {
    ("pop", 1): _pop,
    ("insert", 2): _insert,
    ("reverse", 0): _reverse,
    ("clear", 0): _clear,
}
