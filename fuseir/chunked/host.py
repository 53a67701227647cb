"""Divides a traced function between the caller and the tasks.

The caller evaluates what needs no chunk and cannot wait: guards, sizes, checks and Python numbers.
Tasks write to no argument, so each written argument's last contents become a further result.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.ir.core import Family, Function, Op, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import symbol
from fuseir.ops import sources
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code


@dataclass(frozen=True)
class Division:
    on_host: Function  # gives the value of each of `symbols`, then each of `early`
    symbols: tuple[str, ...]
    early: tuple[int, ...]  # the results that the caller computes
    in_tasks: Function  # gives the other results, then the contents of each of `written`
    written: tuple[int, ...]


def divide(function: Function, remote_params: Collection[int], eager: Collection[int]) -> Division:
    """The caller computes those of the `eager` results that need no chunk."""
    latest = _last_contents(function.body, {})
    written = tuple(at for at, param in enumerate(function.params) if param in latest)
    results = (*function.results, *(latest[function.params[at]] for at in written))
    pure = _WithoutCommits(Graph()).function(
        Function(function.name, Region(function.params, function.body.ops, results))
    )
    pure = remove_dead_code(pure)

    remote: set[Value | str] = {pure.params[at] for at in remote_params}
    local, in_tasks = [], []
    for op in pure.body.ops:
        is_remote = not (remote.isdisjoint(op.inputs) and remote.isdisjoint(op.symbols))
        if is_remote:
            remote.update(op.results, op.bound_symbols)
        else:
            local.append(op)
        if is_remote or op.results or op.has(Trait.PRECONDITION):
            in_tasks.append(op)

    symbols = tuple(op.attrs["name"] for op in local if op.family is Family.BIND)
    graph = Graph()
    sizes = [graph.emit(sources.size, (), {"value": symbol(name)})[0] for name in symbols]
    early = tuple(at for at in eager if pure.results[at] not in remote)
    on_host = Region(pure.params, (*local, *graph.scopes[0].ops), (*sizes, *(pure.results[at] for at in early)))
    late = tuple(value for at, value in enumerate(pure.results) if at not in early)
    return Division(
        remove_dead_code(Function(function.name, on_host)),
        symbols,
        early,
        Function(function.name, Region(pure.params, tuple(in_tasks), late)),
        written,
    )


def _last_contents(region: Region, before: dict[Value, Value]) -> dict[Value, Value]:
    """For each argument that the region writes, the value that it holds at the end."""
    latest = dict(before)
    for op in region.ops:
        if op.is_commit:
            latest[op.operands[0]] = op.result
        for inner in op.regions if op.has_effect else ():
            for param, value in _last_contents(inner, {}).items():
                if value not in inner.results:
                    raise UnsupportedError("cannot partition a write that some paths skip", op.location)
                latest[param] = op.results[inner.results.index(value)]
    return latest


class _WithoutCommits(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        return operands[1:] if op.is_commit else super().rewrite(op, operands, attrs)
