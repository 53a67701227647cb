"""Moves a serial loop inside the independent loop or axis that it holds, where that keeps its data close.

Each line of elements along the serial loop is still computed in the same order, so no bit changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, symbol
from fuseir.ops import control, ordered, views
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code

Windows = dict[Value, list[Op]]  # the slices and updates of each carried array
_PURE = (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW)


def interchange_loops(function: Function) -> Function:
    loops = [op for op in function.body.walk() if op.has_known_trips]
    sweeps = {loop: found for loop in loops if (found := _as_sweep(loop))}
    products = {op for outer in loops for op in outer.regions[0].ops if _accumulates_in_rows(op, outer)}
    return remove_dead_code(_Interchanger(sweeps, products).function(function)) if sweeps or products else function


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _window_shape(op: Op) -> Shape:
    return op.operands[1].shape if op.family is Family.WRITE else op.result.shape


def _windows(body: Region) -> Windows | None:
    """Of each carried value that is only sliced and updated. None unless the body is straight and cannot raise."""
    roots, windows = {param: param for param in body.params}, defaultdict[Value, list[Op]](list)
    whole: set[Value] = set()
    for op in body.ops:
        through = op.operands[op.is_commit] if op.is_commit or op.has(Trait.WINDOWED) else None
        if op.is_commit or op.definition is ordered.update:
            if through not in roots:
                return None
            roots[op.result] = roots[through]
        elif op.family not in _PURE:
            return None
        if through in roots and not op.is_commit:
            windows[roots[through]].append(op)
        whole.update(roots[each] for each in op.operands[1 + op.is_commit if through else 0 :] if each in roots)
    yielded = zip(body.params, body.results, strict=True)
    whole.update(param for param, result in yielded if roots.get(result) is not param)
    whole.update(roots[x] for param, x in zip(body.params, body.results, strict=True) if roots.get(x, param) != param)
    is_mixed = any(root in whole for value, root in roots.items() if value is not root or root in windows)
    return None if is_mixed else {param: windows[param] for param in body.params if param not in whole}


def _as_sweep(loop: Op) -> tuple[Shape, Windows] | None:
    """The extents that its body works along, if it writes columns and each position in them needs no other."""
    body, index = loop.regions[0], loop.attrs["index"]
    writes = [op for op in body.ops if op.definition is ordered.update and op.result.shape]
    column = next((op for op in writes if _window_shape(op)[-1] == 1 and index in op.attrs["starts"][-1].symbols), None)
    extents = _squeezed(_window_shape(column)) if column else ()
    if not extents or any(index in each.symbols for each in extents) or (windows := _windows(body)) is None:
        return None
    lines = {value for value in body.params if value not in windows}
    for op in (op for op in body.ops if not op.is_commit):
        shape = _squeezed(_window_shape(op))
        if op.has(Trait.WINDOWED):
            fits = op.operands[0] not in lines
        elif op.family is Family.VIEW:
            is_plain = op.has(Trait.STRETCHES) or op.has(Trait.KEEPS_ORDER)
            fits = is_plain and _squeezed(op.operands[0].shape) in (shape, ())
        else:
            fits = op.family is Family.ELEMENTWISE or not op.result.shape
        if not fits or shape not in (extents, ()):
            return None
        lines.update(op.results if op.family is not Family.WRITE else ())
    places = [{_place_in_line(op) for op in group} for group in windows.values() if group]
    are_apart = all(len(each) == 1 and len(next(iter(each))) == len(extents) for each in places)
    is_fixed = all(index not in start.symbols for each in places for place in each for _, start, _ in place)
    carries_lines = all(_squeezed(param.shape) == extents for param in body.params if param not in windows)
    return (extents, windows) if are_apart and is_fixed and carries_lines else None


def _place_in_line(op: Op) -> tuple[tuple[int, Size, int], ...]:
    """The axis, start and step of each axis of the window that is longer than 1."""
    steps = views.steps_of(op.attrs["steps"], len(op.attrs["starts"]))
    axes = enumerate(zip(_window_shape(op), op.attrs["starts"], steps, strict=True))
    return tuple((axis, start, step) for axis, (extent, start, step) in axes if extent != 1)


def _accumulates_in_rows(loop: Op, outer: Op) -> bool:
    """As `for k: for j: c[i, j] += a[i, k] * b[k, j]` does, where several `i` can then share each `b[k, j]`."""
    if not (loop.has_known_trips and loop.regions[0].ops):
        return False
    body = loop.regions[0]
    *before, inner = body.ops
    if not (inner.has_known_trips and inner.operands == body.params and inner.results == body.results):
        return False
    i, k, j = (each.attrs["index"] for each in (outer, loop, inner))
    ops, windows = [*before, *inner.regions[0].ops], _windows(inner.regions[0])
    reads = {value for op in ops for value in op.inputs}
    is_simple = all(op.family in _PURE for op in before) and reads.isdisjoint(body.params)
    if not is_simple or windows is None or len(windows) < len(body.params):
        return False
    if k in inner.attrs["start"].symbols | inner.attrs["stop"].symbols:
        return False
    if any(_squeezed(_window_shape(op)) for op in ops if not op.is_commit):
        return False
    starts = [[op.attrs["starts"] for op in group] for group in windows.values() if group]
    accumulates = all(len(set(group)) == 1 and _moves_along_row(group[0], j, k) for group in starts)
    moves = [{name for at in op.attrs["starts"] for name in at.symbols} for op in ops if op.has(Trait.WINDOWED)]
    return bool(starts) and accumulates and any({j, k} <= each and i not in each for each in moves)


def _moves_along_row(starts: Shape, j: str, k: str) -> bool:
    return bool(starts) and starts[-1].coefficient(j) == 1 and all(k not in at.symbols for at in starts)


class _Interchanger(Rewriter[Graph]):
    def __init__(self, sweeps: Mapping[Op, tuple[Shape, Windows]], products: set[Op]) -> None:
        super().__init__(Graph())
        self.sweeps, self.products = sweeps, products

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op in self.products:
            return self.swapped(op, operands, attrs)
        if op in self.sweeps:
            return self.line_by_line(op, operands, attrs, ())
        return super().rewrite(op, operands, attrs)

    def loop(
        self, like: Op, operands: Sequence[Value], attrs: Mapping[str, Any], body: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        graph = self.builder
        with graph.inside(graph.new_scope(control.for_, **attrs)) as scope:
            region = scope.close(body([scope.add_param(graph.type_of(each), each.name) for each in operands]))
        graph.location = like.location
        return graph.emit(control.for_, operands, attrs, [region])

    def swapped(self, loop: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        *before, inner = loop.regions[0].ops
        body = inner.regions[0]
        merged = Region(body.params, (*before, *body.ops), body.results)

        def serial(carried: Sequence[Value]) -> Sequence[Value]:
            return self.loop(loop, carried, attrs, lambda params: self.inline(merged, params))

        return self.loop(inner, operands, {**self.attrs(inner), "independent": False}, serial)

    def line_by_line(self, loop: Op, operands: Sequence[Value], attrs: dict[str, Any], at: Shape) -> Sequence[Value]:
        graph, body, (extents, windows) = self.builder, loop.regions[0], self.sweeps[loop]
        if len(at) < len(extents):
            own = {"index": graph.fresh_symbol("line"), "stop": extents[len(at)].substitute(self.sizes)}
            deeper = (*at, symbol(str(own["index"])))
            return self.loop(loop, operands, own, lambda params: self.line_by_line(loop, params, attrs, deeper))
        point, is_line = _Point(self, at), [param not in windows for param in body.params]
        initial = [point.element(x) if line else x for x, line in zip(operands, is_line, strict=True)]
        results = self.loop(loop, initial, attrs, lambda params: point.trip(body, params, is_line))
        return [
            point.written(whole, new, whole.shape, (ZERO,) * whole.type.rank, None) if line else new
            for whole, new, line in zip(operands, results, is_line, strict=True)
        ]


class _Point:
    """Copies a sweep's body for one position along its extents, so that each line becomes a scalar."""

    def __init__(self, copier: _Interchanger, at: Shape) -> None:
        self.copier, self.graph, self.at = copier, copier.builder, at
        self.scalars: dict[Value, Value] = {}

    def position(self, shape: Shape, starts: Shape, steps: Sequence[int] | None) -> list[Size]:
        along, axes = iter(self.at), zip(shape, starts, views.steps_of(steps, len(shape)), strict=True)
        return [start if extent == 1 else start + next(along) * step for extent, start, step in axes]

    def read(self, x: Value, starts: Sequence[Size]) -> Value:
        return self.graph.reshape(self.graph.apply("slice", x, starts=starts, sizes=[ONE] * len(starts)), ())

    def element(self, x: Value) -> Value:
        return self.graph.splat_source(x) or self.read(x, self.position(x.shape, (ZERO,) * x.type.rank, None))

    def written(self, x: Value, new: Value, shape: Shape, starts: Shape, steps: Sequence[int] | None) -> Value:
        part = self.graph.reshape(new, [ONE] * len(shape))
        return self.graph.apply("update", x, part, starts=self.position(shape, starts, steps))

    def scalar(self, old: Value) -> Value:
        return self.scalars.get(old) or self.element(self.copier[old])

    def trip(self, body: Region, params: Sequence[Value], is_line: Sequence[bool]) -> list[Value]:
        copier, graph = self.copier, self.graph
        for old, new, line in zip(body.params, params, is_line, strict=True):
            (self.scalars if line else copier.values)[old] = new
        for op in body.ops:
            graph.location, attrs, shape = op.location, copier.attrs(op), _window_shape(op)
            if op.is_commit:
                copier.visit(op)
            elif op.family is Family.WRITE:
                whole, new = copier[op.operands[0]], self.scalar(op.operands[1])
                copier.values[op.result] = self.written(whole, new, shape, **attrs)
            elif op.has(Trait.WINDOWED):
                starts = self.position(shape, attrs["starts"], attrs["steps"])
                self.scalars[op.result] = self.read(copier[op.operands[0]], starts)
            elif op.family is Family.VIEW:
                self.scalars[op.result] = self.scalar(op.operands[0])
            else:
                (self.scalars[op.result],) = graph.emit(op.definition, list(map(self.scalar, op.operands)), attrs)
        return [self.scalar(old) if line else copier[old] for old, line in zip(body.results, is_line, strict=True)]
