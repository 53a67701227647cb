"""Between the leaves of a traced tree and the values of the IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import StandIn, Trace
from fuseir.frontend.model.dynamic_items import DynamicItems
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import Mixed, Opaque
from fuseir.frontend.regions import packing
from fuseir.frontend.transforms.trees import leaves, map_leaves, matched_leaves, opened, with_leaves
from fuseir.ir.core import Value


def stand_in(leaf: Any) -> Any:
    """The stand-in that holds a leaf's numbers."""
    return leaf.shared if isinstance(leaf, Mixed) else leaf.array if isinstance(leaf, DynamicItems) else leaf


def value_of(leaf: Any) -> Value:
    value: Value = stand_in(leaf).value
    return value


def is_inexact(leaf: Any) -> bool:
    return isinstance(holder := stand_in(leaf), StandIn) and holder.element.kind in "fc"


def like(trace: Trace, leaf: Any, value: Value) -> Any:
    if isinstance(leaf, Mixed):
        return packing.numbers(trace, leaf.kinds, value, leaf.tag)
    if isinstance(leaf, DynamicItems):
        return replace(leaf, array=trace.new_array(value), state=dict(leaf.state))
    return trace.like(leaf, value)


def holding(trace: Trace, tree: Any, values: Sequence[Value]) -> Any:
    """The same structure and kinds of stand-in, holding `values`."""
    return with_leaves(tree, [like(trace, *pair) for pair in zip(leaves(tree), values, strict=True)])


def lifted(ev: Evaluation, tree: Any, what: str) -> Any:
    """The tree with a stand-in behind each leaf."""

    def lift(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.generic | int | float | complex):
            return ev.trace.lift(leaf)
        if isinstance(stand_in(leaf), StandIn):
            return leaf
        message = f"{what} must be arrays or numbers, in any nesting of lists, tuples, mappings and dataclasses"
        found = leaf.describe() if isinstance(leaf, Opaque) else type(leaf).__name__
        raise DTypeError(f"{message}, not {found}", ev.graph.location)

    return map_leaves(lift, opened(ev, tree))


def refuse_run_time_lists(trace: Trace, tree: Any) -> None:
    if any(isinstance(leaf, DynamicItems) for leaf in leaves(tree)):
        message = "cannot transform a list of run-time length here"
        raise UnsupportedError(message, trace.graph.location, "make an array of it, with np.stack or np.array")


def conformed(ev: Evaluation, model: Any, given: Any, what: str) -> list[Value | None]:
    """Tangents or cotangents, one of the type of each leaf of `model`. None is zero, as for a leaf of integers."""

    def conform(leaf: Any, own: Any) -> Value | None:
        if own is None or not is_inexact(leaf):
            return None
        leaf, own = stand_in(leaf), stand_in(lifted(ev, own, what))
        if not isinstance(own, StandIn):
            raise DTypeError(f"{what} has a {type(own).__name__} in the place of an array", ev.graph.location)
        return ev.trace.conform(own.value_as(leaf.element), leaf.dims, f"{what} has the wrong shape")

    return [conform(*pair) for pair in matched_leaves(model, opened(ev, given), what)]
