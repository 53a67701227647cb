"""Finds the active values: those that vary with an input and on which a result depends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fuseir.ir.core import Op, Region, Trait, Value


def is_differentiable(value: Value) -> bool:
    return value.type.dtype.kind in "fc"


def active_values(region: Region, inputs: Iterable[Value]) -> set[Value]:
    users: dict[Value, list[Value]] = defaultdict(list)
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in region.walk():
        for source, target in _flows(op):
            if is_differentiable(source) and is_differentiable(target):
                users[source].append(target)
                sources[target].append(source)
    return _reached(inputs, users) & _reached(region.results, sources)


def _flows(op: Op) -> Iterator[tuple[Value, Value]]:
    if op.has(Trait.BRANCH):
        for branch in op.regions:
            yield from zip(branch.results, op.results, strict=True)
    elif op.regions:
        body = op.regions[-1]
        for initial, param, yielded, result in zip(op.operands, body.params, body.results, op.results, strict=True):
            yield from ((initial, param), (yielded, param), (param, result))
    else:
        operands = op.definition.differentiated(op) if op.definition.differentiated else op.operands
        yield from ((operand, result) for operand in operands for result in op.results)


def _reached(roots: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    seen = set(roots)
    pending = list(seen)
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in seen:
                seen.add(value)
                pending.append(value)
    return seen
