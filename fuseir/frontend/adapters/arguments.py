"""The arguments of a call that has adapted values among them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Helper
from fuseir.frontend.library.rehearsal import rehearse
from fuseir.frontend.model.values import UNBOUND


def replaced(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """With each value of that kind changed. A container that holds none stays the same object."""
    if type(tree) is dict:
        return {key: replaced(item, kind, change) for key, item in tree.items()}
    if type(tree) in (tuple, list):
        items = [replaced(item, kind, change) for item in tree]
        return tree if all(map(operator.is_, items, tree)) else type(tree)(items)
    return change(tree) if isinstance(tree, kind) else tree


def rehearsed(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    kind: type,
    sample: Callable[[Any], Any],
) -> Any:
    """What the real function gives for arguments of one element. UNBOUND if it raises or warns of a deprecation."""

    def with_samples(given: Any, plain: Any) -> Any:
        if type(given) in (tuple, list):
            return type(given)(map(with_samples, given, plain))
        return sample(given) if isinstance(given, kind) else plain

    def call(*plain: Any, **options: Any) -> Any:
        keywords = {name: with_samples(kwargs[name], each) for name, each in options.items()}
        return function(*map(with_samples, args, plain), **keywords)

    shown = rehearse(call, *replaced((args, kwargs), kind, lambda _: None))
    if not shown or shown.error or any(not issubclass(each.category, RuntimeWarning) for each in shown.warned):
        return UNBOUND
    return shown.result


def is_basic(key: Any) -> bool:
    """Whether a subscript gives a view or an element, and not a copy."""
    items = key if type(key) is tuple else (key,)
    return not any(isinstance(item, (Array, Helper, list, tuple, range, bool, np.bool_)) for item in items)


def operator_named(name: str) -> Callable[..., Any]:
    return getattr(operator, f"__{name}__")  # type: ignore[no-any-return]
