"""Makes the real object that an `Instance` of the trace's own stands for."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any


def real_instance(cls: type, attributes: dict[str, Any]) -> Any:
    if cls is MappingCopy:
        return real_mapping(attributes["_type"], attributes["_factory"], attributes["_items"])
    made: Any = cls() if cls is SimpleNamespace else object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def real_mapping(cls: Any, default_factory: Any, items: Mapping[Any, Any]) -> Any:
    return cls(default_factory, items) if issubclass(cls, defaultdict) else cls(items)


class MappingCopy:
    """What a transformed function gets for a mapping whose own code cannot be traced. These methods are traced."""

    _type: Any
    _factory: Any
    _items: dict[Any, Any]

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[key] = value

    def __iter__(self) -> Any:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: Any) -> bool:
        return key in self._items

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._type

    def __getattr__(self, name: str) -> Any:
        if name in ("keys", "values", "items", "get"):
            return getattr(self._items, name)
        if name in self._items:
            return self._items[name]
        member = getattr(self._type, name)
        if isinstance(member, property):
            return member.fget(self)  # type: ignore[misc]
        return functools.partial(member, self) if callable(member) else member
