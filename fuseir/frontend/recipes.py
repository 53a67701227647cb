"""How the result of a call, and its stores to outside objects, are made from what compiled code gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuseir.frontend.model.guards import Source


class Leaf(NamedTuple):
    """An array or a number. `Traced.outputs` says where each is found."""

    number: int


class Made(NamedTuple):
    """One of the recipe's `objects`."""

    number: int


class Display(NamedTuple):
    """A plain tuple, list or dict. A dict's items are its keys and values in turn."""

    type: type
    items: Sequence[Node]


class Apply(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[Node]


class Select(NamedTuple):
    """The case whose key equals the tag, or else the default."""

    tag: Node
    cases: Sequence[tuple[int, Node]]
    default: Node


Node = Source | Leaf | Made | Display | Apply | Select


class Recipe(NamedTuple):
    objects: Sequence[Node]  # the mutable ones, each made once, since several places may hold it
    stores: Sequence[Apply]
    result: Node
