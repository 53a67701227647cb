"""Takes a band of a stencil's rows through several time steps while it is in the cache.

Each kernel can do fewer rows of the band than the one before, since those at its ends need their neighbours. A second
phase then fills the wedges between the bands. No element is computed twice, and the bands of a phase are independent.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from fuseir.ir.core import Op
from fuseir.ir.sizes import ZERO, Size, SizeLike, ceil_div, maximum, minimum, size, symbol, total
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.buffers import Buffer, Role, View
from fuseir.loop_ir.nodes import (
    Call,
    Control,
    Independence,
    Kernel,
    Loop,
    Nest,
    Position,
    Program,
    Register,
    Scalars,
    Step,
    Store,
    substitute,
)
from fuseir.loop_ir.steps import map_regions, touched
from fuseir.ops import control

_BAND_BYTES = 2 << 20
_FEWEST_BANDS = 4  # smaller arrays stay in the cache as they are


def tile_time_steps(program: Program) -> Program:
    return replace(program, steps=_steps(program.steps))


def _steps(steps: Sequence[Step]) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Control):
            result += _Tiling(step).steps() if _can_be_tiled(step) else [map_regions(step, _steps)]
        else:
            result.append(step)
    return result


def _arrays(loop: Control) -> list[Buffer]:
    buffers = dict.fromkeys(buffer for step in loop.regions[-1] for buffer in touched(step))
    return [each for each in buffers if each.role is not Role.SCRATCH and not each.is_scalar]


def _can_be_tiled(loop: Control) -> bool:
    if not loop.reach or loop.op.attrs["step"] != 1:
        return False
    nests = [nest for step in loop.regions[-1] if isinstance(step, Kernel) for nest in step.nests]
    shapes = [*(nest.extent for nest in nests), *(each.type.count for each in _arrays(loop))]
    is_small = (total(each.type.bytes for each in _arrays(loop)).constant or 1 << 62) < _FEWEST_BANDS * _BAND_BYTES
    is_fixed = all(loop.op.attrs["index"] not in each.symbols for each in shapes)
    return is_fixed and not is_small and all(map(_is_one_loop_over_rows, nests))


def _is_one_loop_over_rows(nest: Nest) -> bool:
    rows, *others = nest.items
    is_plain = type(rows) is Loop and rows.divided and rows.start == 0 and rows.stop == nest.extent
    return is_plain and not (others or nest.given)


class _Tiling:
    """The sizes decide as the program runs. Small arrays get one band, with no slope, for all steps."""

    def __init__(self, loop: Control) -> None:
        self.loop, self.index = loop, loop.op.attrs["index"]
        self.kernels = [step for step in loop.regions[-1] if isinstance(step, Kernel)]
        self.bindings: list[Step] = []

    def named(self, name: str, value: Size) -> Size:
        buffer, register = Buffer(TensorType(DType.I64), name=name), Register(DType.I64)
        bind = Op(control.bind, (), {"name": f"{self.index}.{name}"}, (), (), self.loop.op.location)
        self.bindings.append(Scalars([Position(register, value), Store(buffer, ZERO, operands=(register,))]))
        self.bindings.append(Call(bind, [View.of(buffer)]))
        return symbol(bind.attrs["name"])

    def around(self, index: Size, stop: SizeLike, body: Control, **fields: Any) -> Control:
        attrs = {**self.loop.op.attrs, "index": index.name, "start": ZERO, "stop": size(stop), "independent": False}
        return Control(Op(control.for_, (), attrs, (), (), None), (), None, [[body]], **fields)

    def steps(self) -> list[Step]:
        loop, reach, count, attrs = self.loop, self.loop.reach or 0, len(self.kernels), self.loop.op.attrs
        rows = reduce(maximum, (nest.extent for kernel in self.kernels for nest in kernel.nests))
        row_bytes = maximum(total(each.type.bytes for each in _arrays(loop)) // maximum(rows, 1), 1)
        fitting = self.named("fitting", maximum(size(_BAND_BYTES) // row_bytes, (4 * count + 1) * reach))
        is_large = self.named("is_large", minimum(rows // (_FEWEST_BANDS * fitting), 1))
        height = self.named("height", is_large * fitting + (1 - is_large) * maximum(rows, 1))
        steps = self.named("steps", maximum(attrs["stop"], attrs["start"]) - attrs["start"])
        deepest = (fitting // reach - 1) // (2 * count)  # before the wedges would meet
        depth = self.named("depth", is_large * deepest + (1 - is_large) * maximum(steps, 1))
        block, phase, band = (symbol(f"{self.index}.{name}") for name in ("block", "phase", "band"))
        first, slope = attrs["start"] + block * depth, (1 - 2 * phase) * is_large * reach
        body = list(loop.regions[-1])
        for at, kernel in enumerate(self.kernels):
            margin = ((symbol(self.index) - first) * count + at) * slope
            start, stop = band * height + margin, (band + 1 - phase) * height - margin
            body[body.index(kernel)] = Kernel([_only_rows(nest, start, stop) for nest in kernel.batch], [])
        own = {**attrs, "start": first, "stop": first + minimum(depth, steps - block * depth)}
        inner = replace(loop, op=replace(loop.op, attrs=own), regions=[body], reach=None, is_tiled=True)
        shared = Independence(frozenset([*_arrays(loop), *loop.slots]), {})
        bands = self.around(band, ceil_div(rows, height) + phase, inner, independence=shared)
        blocks = self.around(block, (steps - 1) // depth + 1, self.around(phase, 1 + is_large, bands))
        return [*self.bindings, blocks]


def _only_rows(nest: Nest, start: Size, stop: Size) -> Nest:
    (rows,) = nest.body
    assert isinstance(rows, Loop)
    first, count, facts = f"{rows.var}.first", f"{rows.var}.count", nest.facts.child()
    given = {first: maximum(start, 0), count: maximum(minimum(stop, nest.extent) - maximum(start, 0), 0)}
    facts.declare(first, 0)
    facts.declare(count, 0)
    body = substitute(rows.body, {rows.var: symbol(rows.var) + symbol(first)})

    def cut(span: Sequence[Size]) -> tuple[Size, ...]:
        at = span.index(nest.extent) if nest.extent in span else None
        return tuple(symbol(count) if axis == at else extent for axis, extent in enumerate(span))

    return replace(
        nest,
        body=[replace(rows, stop=symbol(count), body=body)],
        extent=symbol(count),
        work=nest.work // nest.extent * symbol(count),
        facts=facts,
        given=given,
        written=[(buffer, cut(span)) for buffer, span in nest.written],
    )
