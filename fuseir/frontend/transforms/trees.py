"""Arguments and results are *trees*: lists, tuples, mappings and dataclasses, with arrays and numbers as *leaves*.

None is an empty tree. These functions serve both real trees and traced ones.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

from fuseir.errors import DTypeError
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Computed
from fuseir.frontend.model.real import MappingCopy, real_instance, real_mapping
from fuseir.frontend.model.values import Instance, Opaque, Partial, rebuilt


def _attributes(tree: Any) -> tuple[Any, dict[str, Any]] | None:
    """The class and attributes of an object that is no leaf."""
    if isinstance(tree, Instance):
        is_node = dataclasses.is_dataclass(tree.cls) or issubclass(tree.cls, Mapping | MappingCopy)
        return (tree.cls, tree.stored) if is_node and not tree.origin else None
    if dataclasses.is_dataclass(type(tree)) and not isinstance(tree, Opaque):
        return type(tree), {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def _is_static(cls: type, name: str, value: Any) -> bool:
    """Whether an attribute is a setting, which every tree that is made from this one keeps."""
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    is_setting = isinstance(value, str | bool | Enum | Partial) or (
        callable(value) and not dataclasses.is_dataclass(value)
    )
    return is_setting or bool(field and field.metadata.get("static"))


def branches(tree: Any) -> dict[Any, Any] | None:
    """The trees directly inside, by key, position or name. None for a leaf."""
    if tree is None or isinstance(tree, list | tuple):
        return dict(enumerate(tree or ()))
    if isinstance(tree, Mapping):
        return _items_of(tree)
    if not (found := _attributes(tree)):
        return None
    cls, attributes = found
    if cls is MappingCopy:
        return dict(attributes["_items"])
    return {name: value for name, value in attributes.items() if not _is_static(cls, name, value)}


def _items_of(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: mapping[key] for key in mapping}


def with_branches(tree: Any, replacements: Sequence[Any]) -> Any:
    new = dict(zip(branches(tree) or (), replacements, strict=True))
    if tree is None or isinstance(tree, list | tuple):
        return tree if tree is None else rebuilt(tree, new.values())
    if isinstance(tree, Mapping):
        return real_mapping(type(tree), _factory_of(tree), new)
    found = _attributes(tree)
    assert found
    cls, attributes = found[0], found[1] | ({"_items": new} if found[0] is MappingCopy else new)
    return Instance(cls, stored=attributes) if isinstance(tree, Instance) else real_instance(cls, attributes)


def _factory_of(mapping: Mapping[Any, Any]) -> Any:
    return mapping.default_factory if hasattr(type(mapping), "default_factory") else None  # type: ignore[attr-defined]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if (inner := branches(tree)) is None:
        return function(tree)
    return with_branches(tree, [map_leaves(function, branch) for branch in inner.values()])


def leaves(tree: Any) -> list[Any]:
    inner = branches(tree)
    return [tree] if inner is None else [leaf for branch in inner.values() for leaf in leaves(branch)]


def with_leaves(tree: Any, new: Any) -> Any:
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)


def matched_leaves(model: Any, given: Any, what: str) -> Iterator[tuple[Any, Any]]:
    """Each leaf of `model`, with what `given` has in its place. None stands for any tree of zeros."""
    if given is None or model is None:
        yield from ((leaf, None) for leaf in leaves(model))
    elif branches(model) is None:
        yield model, given
    else:
        for pair in matched_branches(model, given, what):
            yield from matched_leaves(*pair, what)


def matched_branches(model: Any, given: Any, what: str) -> list[tuple[Any, Any]]:
    own, theirs, is_sequence = branches(model), branches(given), isinstance(model, list | tuple)
    if own is None or theirs is None or own.keys() != theirs.keys() or is_sequence != isinstance(given, list | tuple):
        kind = "a dict with the keys" if isinstance(model, dict) else "an object with the parts"
        needed = "one value" if own is None else f"a tuple of {len(own)}" if is_sequence else f"{kind} {list(own)}"
        raise DTypeError(f"{what} has the wrong structure", help=f"it needs {needed} here")
    return [(branch, theirs[key]) for key, branch in own.items()]


def opened(ev: Evaluation, tree: Any) -> Any:
    """The tree with a copy of each dataclass and mapping from outside, of which a trace knows only what it reads."""
    inner = branches(tree := opened_node(ev, tree))
    return tree if inner is None else with_branches(tree, [opened(ev, branch) for branch in inner.values()])


def opened_node(ev: Evaluation, node: Any) -> Any:
    if not (isinstance(node, Instance) and node.origin):
        return node
    if issubclass(node.cls, Mapping):
        items, factory = (
            ev.outside.load(read(node.real), Computed(read, (node.origin,), label=node.origin.label))
            for read in (_items_of, _factory_of)
        )
        return Instance(MappingCopy, stored={"_type": node.cls, "_factory": factory, "_items": items})
    if dataclasses.is_dataclass(node.cls):
        return Instance(
            node.cls, stored={each.name: ev.look_up(node, each.name) for each in dataclasses.fields(node.cls)}
        )
    return node
