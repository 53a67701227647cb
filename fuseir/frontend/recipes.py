"""How the result of a call, and its stores to outside objects, are made from what compiled code gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fuseir.frontend.model.guards import Source


@dataclass(frozen=True)
class Leaf:
    """An array or a number. `Traced.outputs` says where each is found."""

    number: int


@dataclass(frozen=True)
class Made:
    """One of the recipe's `objects`."""

    number: int


@dataclass(frozen=True)
class Display:
    """A plain tuple, list or dict. A dict's items are its keys and values in turn."""

    type: type
    items: Sequence[Node]


@dataclass(frozen=True)
class Apply:
    function: Callable[..., Any]
    arguments: Sequence[Node]


@dataclass(frozen=True)
class Select:
    """The case whose key equals the tag, or else the default."""

    tag: Node
    cases: Sequence[tuple[int, Node]]
    default: Node


Node = Source | Leaf | Made | Display | Apply | Select


@dataclass(frozen=True)
class Recipe:
    objects: Sequence[Node]  # the mutable ones, each made once, since several places may hold it
    stores: Sequence[Apply]
    result: Node
