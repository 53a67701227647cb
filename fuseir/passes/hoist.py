"""Moves costly work that is the same on every trip out of its loop."""

from __future__ import annotations

from fuseir.ir.core import Family, Function, Op, Region, Value
from fuseir.ops import control, library

# A cheaper op costs less to redo inside a kernel than its result costs to load.
_COSTLY = 8
_MOVABLE = (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW, Family.GATHER, Family.REDUCE, Family.SCAN)


def hoist_invariants(function: Function) -> Function:
    return Function(function.name, _region(function.body))


def _region(region: Region) -> Region:
    ops: list[Op] = []
    for op in region.ops:
        if op.regions:
            regions = [_region(inner) for inner in op.regions]
            if op.definition in (control.for_, control.while_):
                body = regions[-1]
                hoisted = _invariants(op, body)
                ops += [inner for inner in body.ops if inner in hoisted]
                regions[-1] = Region(body.params, tuple(each for each in body.ops if each not in hoisted), body.results)
            op = Op(op.definition, op.operands, op.attrs, tuple(regions), op.results, op.location)
        ops.append(op)
    return Region(region.params, tuple(ops), region.results)


def _invariants(loop: Op, body: Region) -> set[Op]:
    """The costly invariant ops, and what they need."""
    varying: set[Value | str] = {*body.params, *loop.bound_symbols}
    invariant = []
    for op in body.ops:
        movable = op.family in _MOVABLE or op.definition is library.matmul
        if movable and varying.isdisjoint(op.operands) and varying.isdisjoint(op.symbols) and _is_always_valid(op):
            invariant.append(op)
        else:
            varying.update(op.results, op.bound_symbols)
    hoisted: set[Op] = set()
    needed: set[Value] = set()
    for op in reversed(invariant):
        if (
            op.result in needed
            or op.definition.cost >= _COSTLY
            or op.family in (Family.REDUCE, Family.SCAN, Family.LIBRARY)
        ):
            hoisted.add(op)
            needed.update(op.operands)
    return hoisted


def _is_always_valid(op: Op) -> bool:
    """The loop may never run, so an op cannot move if it relies on a check inside it, or on its index's range."""
    extents = {extent for operand in op.operands for extent in operand.shape}
    return all(each in extents or (each.constant is not None and each.constant >= 0) for each in op.requirements())
