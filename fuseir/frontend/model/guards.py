"""Where outside objects are found, and what must hold of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

PREFIX = "_f_"  # keeps generated names apart from the function's parameters


class Origin(NamedTuple):
    code: str  # how the entry names the object
    label: str  # how a message does


# A place, and the object that was found there; `runtime/native/shortcut.ll` lists the kinds.
Watch = tuple[Any, ...]
# While these find the same objects, a step comes out as it did. None if nothing short of the step itself can tell.
Basis = tuple[Watch, ...] | None


@dataclass(frozen=True)
class Read:
    name: str
    code: str
    label: str
    basis: Basis = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Guard:
    code: str
    label: str  # what has changed if it fails
    basis: Basis = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Guards:
    """Reads and tests over the function's parameters, in order, and the objects that their code names."""

    steps: list[Read | Guard]
    constants: dict[str, Any]
