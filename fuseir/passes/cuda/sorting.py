"""Spells out sorts and binary searches as loops of gathers, which run on a GPU like any other ops."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from fuseir.ir.core import Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.ops import control, library
from fuseir.ops.cotangents import indices_along
from fuseir.ops.graph import Graph
from fuseir.ops.term import Term
from fuseir.ops.views import made_by

Terms = Sequence[Term]


def expand_sorts(function: Function) -> Function:
    return _Expander(Graph()).function(function) if any(map(_can_expand, function.body.walk())) else function


def _can_expand(op: Op) -> bool:
    """Only NumPy knows its order for equal elements in an unstable `argsort`, and its answer in an unsorted table."""
    if op.definition is library.routine and op.attrs["name"] == "searchsorted":
        table, keys = op.operands[0], op.operands[-1]
        is_plain = len(op.operands) == 2 and table.type.dtype is keys.type.dtype and bool(made_by(table, library.sort))
    elif op.definition is library.argsort:
        is_plain = op.attrs["stable"] or op.attrs["any_ties"]
    else:
        is_plain = op.definition is library.sort
    return is_plain and op.operands[0].type.dtype.kind != "c"


def _is_before(a: Term, b: Term) -> Term:
    """NaN comes last."""
    return (a < b) | (b.ne(b) & a.eq(a)) if a.dtype.kind == "f" else a < b


class _Expander(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if not _can_expand(op):
            return super().rewrite(op, operands, attrs)
        if op.definition is library.routine:
            side = ast.literal_eval(attrs["options"]).get("side")
            return [self.search(operands[0], operands[1], side == "right").value]
        return [self.sort(operands[0], attrs["axis"])[op.definition is library.argsort].value]

    def repeat(self, state: Terms, goes_on: Callable[..., Term], step: Callable[..., Terms]) -> Terms:
        graph, regions = self.builder, []
        for make in (lambda *current: [goes_on(*current)], step):
            with graph.inside(graph.new_scope()) as scope:
                current = [graph.term(scope.add_param(graph.type_of(each.value))) for each in state]
                regions.append(scope.close([each.value for each in make(*current)]))
        return list(map(graph.term, graph.emit(control.while_, [each.value for each in state], {}, regions)))

    def number(self, size: Size | int) -> Term:
        return self.builder.term(self.builder.size(size))

    def sort(self, x: Value, axis: int) -> Terms:
        """The elements and their former places, by a bitonic network in which every comparison points upward.

        A partner past the end then counts as the largest, so any length will do.
        """
        graph = self.builder
        shape = graph.shape(x)
        length, own = self.number(shape[axis]), graph.term(graph.broadcast(graph.iota(shape, axis), shape))

        def exchange(keys: Term, places: Term, run: Term, distance: Term) -> Terms:
            # The first step of a merge mirrors its two halves.
            partner = own ^ (distance + distance).eq(run).where(run - 1, distance)
            at = indices_along(graph, partner.value, axis)
            other, other_place = (graph.term(graph.apply("gather", each.value, *at)) for each in (keys, places))
            is_smaller = _is_before(other, keys) | (~_is_before(keys, other) & (other_place < places))
            takes = (partner < length) & is_smaller.eq(own < partner)
            run = distance.eq(1).where(run + run, run)
            return (
                takes.where(other, keys),
                takes.where(other_place, places),
                run,
                distance.eq(1).where(run, distance) >> 1,
            )

        state = graph.term(x), own, self.number(2), self.number(1)
        return self.repeat(state, lambda keys, places, run, distance: run < length + length, exchange)[:2]

    def search(self, table: Value, keys: Value, is_right: bool) -> Term:
        graph = self.builder
        (length,), key = graph.shape(table), graph.term(keys)
        padded = graph.apply("concatenate", table, graph.full([1], 0, table.type.dtype), axis=0)  # it may be empty

        def halve(low: Term, high: Term, left: Term) -> Terms:
            middle = low + ((high - low) >> 1)
            found = graph.term(graph.apply("gather", padded, middle.value))
            is_past = (low < high) & (~_is_before(key, found) if is_right else _is_before(found, key))
            return is_past.where(middle + 1, low), is_past.where(high, middle), left >> 1

        low = graph.term(graph.full(graph.shape(keys), 0, DType.I64))
        state = low, low + self.number(length), self.number(length)
        return self.repeat(state, lambda low, high, left: left > 0, halve)[0]
