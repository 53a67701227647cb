"""Finds the active values: those that vary with an input and on which a result depends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fuseir.errors import UnsupportedError
from fuseir.ir.core import Op, Region, Trait, Value
from fuseir.ops import elementwise
from fuseir.ops.cotangents import Missing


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
    varied = _reached(inputs, users)
    if bit_casts := [op for op in region.walk() if op.definition is elementwise.bitcast and op.operands[0] in varied]:
        _refuse_bit_casts(region, bit_casts, _reached(region.results, sources))
    return varied & _reached(region.results, sources)


def _refuse_bit_casts(region: Region, bit_casts: Iterable[Op], useful: set[Value]) -> None:
    """Integers carry no derivative, so a float that is made from another's bits would get a silent zero."""
    users: dict[Value, list[Value]] = defaultdict(list)
    for op in region.walk():
        for source, target in _flows(op):
            if source.type.dtype.kind in "iu":
                users[source].append(target)
    for op in bit_casts:
        if any(is_differentiable(value) and value in useful for value in _reached(op.results, users)):
            raise UnsupportedError("cannot differentiate bitcast", op.location, Missing.help)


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
