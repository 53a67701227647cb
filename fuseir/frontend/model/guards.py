"""Where outside objects are found, and what must hold of them. These are records; `entry` makes Python of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any


@dataclass(frozen=True)
class Source:
    """How each call finds an object. Two equal sources find the same one."""

    label: str = field(default="", compare=False, kw_only=True)  # how a message names it

    def attribute(self, name: str, label: str = "") -> Source:
        return Attribute(self, name, label=label or f"{self.label}.{name}")

    def item(self, key: Hashable, label: str = "") -> Source:
        return Item(self, key, label=label or f"{self.label}[{key!r}]")


@dataclass(frozen=True)
class Argument(Source):
    name: str


@dataclass(frozen=True, eq=False)
class Known(Source):
    """The very object that the trace saw."""

    value: Any

    def _key(self) -> Hashable:
        return (self.value,) if type(self.value) is str else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True)
class Attribute(Source):
    owner: Source
    name: str


@dataclass(frozen=True)
class Item(Source):
    owner: Source
    key: Hashable


@dataclass(frozen=True)
class Computed(Source):
    """What a function of the compiler's own gives."""

    function: Callable[..., Any]
    arguments: tuple[Source, ...]


class Test(Enum):
    """What a guard asks of its source, given what it expects. `entry` has one line of Python for each."""

    IS = auto()
    IS_NOT = auto()
    EQUALS = auto()  # as `same_constant` has it
    HAS_TYPE = auto()
    HAS_LENGTH = auto()
    HAS_ITEMS = auto()  # a list of constants
    HAS_NAMES = auto()  # a dict's keys, which are all strings
    LACKS_KEY = auto()
    IS_BELOW = auto()
    IS_AT_LEAST = auto()


# A place, and the object that was found there; `runtime/native/shortcut.ll` lists the kinds.
Watch = tuple[Any, ...]
# While these find the same objects, a step comes out as it did. None if nothing short of the step itself can tell.
Basis = tuple[Watch, ...] | None


@dataclass(frozen=True)
class Read:
    """Fetches a source once, for the steps after it. If that raises, the variant does not take the call."""

    source: Source
    basis: Basis = field(default=None, compare=False, repr=False)

    @property
    def label(self) -> str:
        return self.source.label


@dataclass(frozen=True)
class Guard:
    source: Source
    test: Test
    expected: Source
    label: str = field(compare=False)  # what has changed if it fails
    basis: Basis = field(default=None, compare=False, repr=False)


# In order: a step may rely on those before it.
Guards = Sequence[Read | Guard]
