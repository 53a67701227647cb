"""Keeps work out of the lanes while each of their elements is one of two uniform values, as in a unit vector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fuseir.ir.core import Family, Op, Trait, Value
from fuseir.ops import elementwise, views
from fuseir.ops.lanes import Batched, Lanes


class _Choice(NamedTuple):
    mask: Value
    arms: Sequence[Value]


def on_both_arms(lanes: Lanes, op: Op, operands: Sequence[Batched], attrs: Mapping[str, Any]) -> Value | None:
    """`f(where(mask, a, b))` as `where(mask, f(a), f(b))`, if nothing varies but one mask."""
    graph, is_slice = lanes.graph, op.family is Family.VIEW and op.has(Trait.WINDOWED)
    if not (op.family is Family.ELEMENTWISE or (is_slice and not lanes.vary(*attrs["starts"]))):
        return None
    choices = {at: choice for at, each in enumerate(operands) if each.varies and (choice := _as_choice(each))}
    if len(choices) < sum(each.varies for each in operands) or len({each.mask for each in choices.values()}) != 1:
        return None
    mask = next(iter(choices.values())).mask
    if is_slice:
        mask = views.batch_slice(lanes, Batched(lanes, mask, True), **attrs)
    sides = ([choices[at].arms[side] if at in choices else x.value for at, x in enumerate(operands)] for side in (0, 1))
    return graph.apply("where", mask, *(_applied(lanes, op, each, attrs) for each in sides))


def _applied(lanes: Lanes, op: Op, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value:
    """Most arms are constants, and have to stay so for the next op to fold."""
    graph, first = lanes.graph, lanes.graph.scalar_constant(operands[0])
    if op.family is Family.VIEW and first is not None:
        return graph.full(attrs["sizes"], first, op.result.type.dtype)
    absorbing = {elementwise.scale: operands[:1], elementwise.and_: operands}.get(op.definition, ())
    zero = next((each for each in absorbing if graph.scalar_constant(each) == 0), None)
    return zero or graph.emit(op.definition, operands, attrs)[0]


def _as_choice(x: Batched) -> _Choice | None:
    graph, where = x.lanes.graph, views.made_by(x.value, elementwise.where)
    stretched = [views.made_by(arm, views.broadcast) for arm in where.operands[1:]] if where else []
    arms = [each.operands[0] for each in stretched if each and each.operands[0].type.rank <= len(x.shape)]
    return (
        _Choice(where.operands[0], [graph.broadcast(arm, x.shape) for arm in arms])
        if where and len(arms) == 2
        else None
    )
