"""Removes ops, and results of regions, that nothing needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from fuseir.ir.core import Function, Op, Region, Value
from fuseir.ops import control

T = TypeVar("T")
_LOOPS = (control.for_, control.while_)


def remove_dead_code(function: Function) -> Function:
    return _keep(function, lambda op: op.must_run)


def backward_slice(function: Function) -> Function:
    """For a copy of ops that run elsewhere too. An unused one goes even if it may raise or never end."""
    return _keep(function, lambda op: op.has_effect)


def _keep(function: Function, is_root: Callable[[Op], bool]) -> Function:
    live: set[Value | str | Op] = set(function.results)
    live.update(name for value in function.results for name in value.type.symbols)
    _mark(function.body, live, is_root)
    return Function(function.name, Region(function.params, _sweep(function.body, live), function.results))


def _kept(op: Op, live: set[Value | str | Op]) -> list[bool]:
    """For each result of an op with regions, whether it stays."""
    if op.definition not in _LOOPS:
        return [result in live for result in op.results]
    slots = zip(op.results, *(region.params for region in op.regions), strict=True)
    return [at == op.attrs.get("until") or not live.isdisjoint(slot) for at, slot in enumerate(slots)]


def _mark(region: Region, live: set[Value | str | Op], is_root: Callable[[Op], bool]) -> None:
    for op in reversed(region.ops):
        if not (
            is_root(op) or not live.isdisjoint(op.results) or (not op.regions and not live.isdisjoint(op.bound_symbols))
        ):
            continue
        live.add(op)
        live.update(op.symbols)
        if op.definition not in _LOOPS:
            live.update(op.operands)
        kept: list[bool] | None = None
        # A carried value that the body reads makes what is yielded for it live, and so on.
        while op.regions and kept != _kept(op, live):
            kept = _kept(op, live)
            for inner in op.regions:
                is_test = op.definition is control.while_ and inner is op.regions[0]
                live.update(inner.results if is_test else _select(inner.results, kept))
                _mark(inner, live, is_root)
            if op.definition in _LOOPS:
                live.update(_select(op.operands, kept))


def _select(items: Sequence[T], kept: Sequence[bool]) -> tuple[T, ...]:
    return tuple(item for item, keep in zip(items, kept, strict=True) if keep)


def _sweep(region: Region, live: set[Value | str | Op]) -> tuple[Op, ...]:
    return tuple(_shrink(op, live) if op.regions else op for op in region.ops if op in live)


def _shrink(op: Op, live: set[Value | str | Op]) -> Op:
    """The new op shares its results with the old one, which they still name as their `op`."""
    kept, is_loop = _kept(op, live), op.definition in _LOOPS
    regions = []
    for inner in op.regions:
        is_test = op.definition is control.while_ and inner is op.regions[0]
        params = _select(inner.params, kept) if is_loop else inner.params
        regions.append(Region(params, _sweep(inner, live), inner.results if is_test else _select(inner.results, kept)))
    attrs = dict(op.attrs)
    if attrs.get("until") is not None:
        attrs["until"] = sum(kept[: attrs["until"]])
    operands = _select(op.operands, kept) if is_loop else op.operands
    return Op(op.definition, operands, attrs, tuple(regions), _select(op.results, kept), op.location)
