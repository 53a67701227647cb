"""Picks the code for a draw: one of NumPy's exported samplers or one of ours, for one number or for an array."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.draws import legacy
from fuseir.codegen.cpu.draws.engines import ENGINES, PCG64, to_single
from fuseir.codegen.cpu.draws.fragments import Fragment, call_c, elements, number
from fuseir.codegen.cpu.draws.jumps import fill_in_threads
from fuseir.codegen.cpu.draws.legacy import Sampler, Source
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.routines.procedure import Array, Attempt, Procedure
from fuseir.ir.core import Op
from fuseir.ir.sizes import ONE, product
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.ops.random.builds import exported
from fuseir.ops.random.draws import Operands, in_numpy
from fuseir.ops.random.states import LEGACY, MODERN, PYTHON, layout_of
from fuseir.ops.term import Term

# (source, the result's elements, their number, *parameters): for parameters that are the same for all.
Filler = Callable[..., None]

_COST = 64  # of a draw, in additions
_UNCHANGED_SINCE_LEGACY = {"uniform", "laplace", "gumbel", "logistic", "triangular", "poisson"}
# Those whose arguments are not the method's parameters, in order.
_ARGUMENTS: dict[str, Callable[..., Sequence[Any]]] = {
    "uniform": lambda code, low, high: (low, high - low),
    "binomial": lambda code, n, p: (p, n, legacy.binomial_cache(code)),
}


@dataclass(frozen=True)
class _Draw:
    host: Host
    owner: str
    method: str
    engine: str
    options: dict[str, Any]
    states: Sequence[View]
    parameters: Sequence[View]
    result: View

    @property
    def dtype(self) -> DType:
        return self.result.buffer.dtype

    def source(self, code: Procedure) -> Source:
        state, *spare = (code.take("ptr", self.host.start_of(each)) for each in self.states)
        return Source(ENGINES[self.engine](code, self.engine, state), spare[0] if spare else "null")

    def scalar(self, code: Procedure, view: View) -> Term:
        return elements(code, code.take("ptr", self.host.start_of(view)), view.buffer.dtype)[code.size(0)]


def emit_draw(host: Host, op: Op, inputs: Sequence[View], outputs: Sequence[View]) -> bool:
    """Returns whether there is native code. The states are updated in place."""
    owner, _, method = op.attrs["name"].partition(".")
    options, (states, _, parameters) = ast.literal_eval(op.attrs["options"]), Operands.of(inputs, **op.attrs)
    if not op.attrs["is_checked"]:
        return False
    if method == "seed":
        _copy_seeded_states(host, op, states)
        return True
    draw = _Draw(host, owner, method, op.attrs["engine"], options, states, parameters, outputs[-1])
    sampler, filler, cls = _sampler(draw), _filler(draw), ENGINES[draw.engine]
    if not draw.result.shape and (sampler or filler):
        _draw_one(draw, sampler, filler)
    elif method == "random" and issubclass(cls, PCG64):
        fill_in_threads(Attempt(host), cls, draw.engine, states[0], draw.result)
    elif sampler or filler:
        _draw_many(draw, sampler, filler)
    return bool(sampler or filler)


def _copy_seeded_states(host: Host, op: Op, states: Sequence[View]) -> None:
    """A constant seed is expanded once, here."""
    layout = layout_of(op.attrs["engine"])
    assert layout
    blank = [np.zeros(length // 4, np.uint32) for length in (layout.length, 16)]
    for state, seeded in zip(states, in_numpy(*blank, **op.attrs), strict=True):
        table = storage.table(host.module, Buffer.holding(seeded))
        host.copy_memory(host.start_of(state), table, str(seeded.nbytes))


# Choosing


def _sampler(draw: _Draw) -> Sampler | None:
    if draw.method == "random":
        return Source.uniform if draw.dtype is DType.F64 else lambda source: to_single(source.engine.bits32())
    if draw.owner != MODERN and draw.method not in _UNCHANGED_SINCE_LEGACY:
        return legacy.sampler(draw.owner, draw.method)
    name = f"random_{draw.method}{'_f' * (draw.dtype is DType.F32)}"
    arguments = _ARGUMENTS.get(draw.method, _in_order)
    if not exported(name):
        return None
    return lambda source, *parameters: source.numpys(name, draw.dtype, *arguments(source.code, *parameters))


def _in_order(code: Procedure, *parameters: Term) -> Sequence[Term]:
    return parameters


def _filler(draw: _Draw) -> Filler | None:
    if draw.method == "bounded":
        return None if draw.owner == PYTHON else _bounded(draw)
    if draw.method == "permutation":
        return _permutation if exported("random_interval") else None
    if draw.method == "random" and draw.dtype is DType.F64:
        return lambda source, target, count: source.engine.fill(target, count)
    if draw.method == "standard_normal" and draw.owner == LEGACY and legacy.sampler(LEGACY, draw.method):
        return legacy.fill_with_gaussians
    name = f"random_{draw.method}_fill{'_f' * (draw.dtype is DType.F32)}"
    if draw.owner != MODERN or not exported(name):
        return None
    return lambda source, target, count: call_c(
        source.code, name, None, source.engine.for_numpy(), count, target.pointer
    )


def _bounded(draw: _Draw) -> Filler | None:
    is_bool = draw.dtype is DType.BOOL
    name = f"random_bounded_{'bool' if is_bool else f'uint{8 * draw.dtype.bytes}'}_fill"

    def fill(source: Source, target: Array, count: Term, low: Term, high: Term) -> None:
        low, high = (each.cast(DType.U8) if is_bool else each for each in (low, high))
        by_masking = number(source.code, draw.owner == LEGACY, DType.BOOL)
        call_c(source.code, name, None, source.engine.for_numpy(), low, high - low, count, by_masking, target.pointer)

    return fill if exported(name) else None


def _permutation(source: Source, target: Array, count: Term) -> None:
    """Fisher and Yates's shuffle, from the end."""
    code, bits = source.code, source.engine.for_numpy()
    with code.counting(0, count) as at:
        target[at] = at
    with code.counting(1, count) as step:
        last = count - step
        other = call_c(code, "random_interval", DType.I64, bits, last)
        target[last], target[other] = target[other], target[last]


# Emitting


def _draw_one(draw: _Draw, sampler: Sampler | None, filler: Filler | None) -> None:
    code = Fragment(draw.host, draw.host.out)
    source, parameters = draw.source(code), [draw.scalar(code, each) for each in draw.parameters]
    if sampler:
        drawn = sampler(source) if draw.method == "random" else source.apart(sampler, *parameters)
    else:
        assert filler
        # The result itself can stay in a register only if no call takes its address.
        filler(source, slot := code.scratch(draw.dtype, 1), code.size(1), *parameters)
        drawn = slot[code.size(0)]
    elements(code, draw.host.start_of(draw.result), draw.dtype)[code.size(0)] = drawn


def _draw_many(draw: _Draw, sampler: Sampler | None, filler: Filler | None) -> None:
    count = product(draw.result.shape)
    # A scalar can stay in a register only if no procedure takes its address.
    host_code = Fragment(draw.host, draw.host.out)
    scalars = {at: draw.scalar(host_code, each) for at, each in enumerate(draw.parameters) if not each.shape}
    with Attempt(draw.host).procedure(ONE, count * _COST) as code:
        source = draw.source(code)
        parameters = [
            _taken(code, scalars[at]) if at in scalars else code.array(x) for at, x in enumerate(draw.parameters)
        ]
        if filler:
            target = elements(code, code.take("ptr", draw.host.start_of(draw.result)), draw.dtype)
            filler(source, target, code.size(count), *parameters)
        else:
            assert sampler
            _sample_each(source, sampler, code.array(draw.result), parameters)


def _taken(code: Procedure, scalar: Term) -> Term:
    vector = scalar.value
    return code.vectors.term(vector._replace(parts=(code.take(vector.type, vector.parts[0]),)))


def _sample_each(source: Source, sampler: Sampler, target: Array, parameters: Sequence[Term | Array]) -> None:
    """In C order."""
    with source.code.counting(0, target.shape[0]) as at:
        if len(target.shape) == 1:
            target[at] = sampler(source, *(each[at] if isinstance(each, Array) else each for each in parameters))
        else:
            rows = [each.row(at) if isinstance(each, Array) else each for each in parameters]
            _sample_each(source, sampler, target.row(at), rows)
