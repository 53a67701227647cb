"""Picks the code for a draw: one of NumPy's exported samplers or one of ours, for one number or for an array."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.draws import declining, integers, legacy, seeds
from fuseir.codegen.cpu.draws.engines import ENGINES, PCG64, to_single
from fuseir.codegen.cpu.draws.fragments import Fragment, elements
from fuseir.codegen.cpu.draws.jumps import fill_in_threads
from fuseir.codegen.cpu.draws.legacy import Sampler, Source
from fuseir.codegen.cpu.draws.ziggurat import from_ziggurat
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.routines.procedure import Array, Attempt, Procedure
from fuseir.ir.core import Op
from fuseir.ir.sizes import ONE, product
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.ops.random.builds import exported, has_known_algorithms, serves_legacy
from fuseir.ops.random.draws import in_numpy
from fuseir.ops.random.states import LEGACY, MODERN, PYTHON, layout_of
from fuseir.ops.random.ziggurats import ziggurat
from fuseir.ops.term import Term

# (source, the result's elements, their number, *parameters)
Filler = Callable[..., None]

_COST = 64  # of a draw, in additions
_SHORT = {"random", "bounded"}  # a call would take as long as the draw
_SHARED_WITH_LEGACY = {"uniform", "laplace", "gumbel", "logistic", "triangular", "poisson"}
# The exported samplers whose arguments are not the method's parameters, in order.
_ARGUMENTS: dict[str, Callable[..., Sequence[Any]]] = {
    "uniform": lambda low, high: (low, high - low),
    "binomial": lambda n, p, cache: (p, n, cache),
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

    def arguments(self, code: Procedure) -> list[Term | Array | str]:
        """The host reads the scalars, which can stay in registers only if no procedure takes their address."""
        found = [code.array(each) if each.shape else self._scalar(code, each) for each in self.parameters]
        return [*found, legacy.binomial_cache(code)] if self.method == "binomial" else [*found]

    def _scalar(self, code: Procedure, view: View) -> Term:
        inline = Fragment(self.host, self.host.out)
        value = elements(inline, self.host.start_of(view), view.buffer.dtype)[inline.size(0)].value
        return code.vectors.term(value._replace(parts=(code.take(value.type, value.parts[0]),)))


def emit_draw(host: Host, op: Op, inputs: Sequence[View], outputs: Sequence[View]) -> str:
    """Returns an i1 that tells whether NumPy still has to draw. The states are updated in place."""
    owner, _, method = op.attrs["name"].partition(".")
    states, parameters = inputs[: op.overwrites], inputs[op.overwrites + op.attrs["axes"] :]
    draw = _Draw(
        host, owner, method, op.attrs["engine"], ast.literal_eval(op.attrs["options"]), states, parameters, outputs[-1]
    )
    if not op.attrs["is_checked"]:
        return _draw_many(draw, None, filler) if (filler := _declining_filler(draw)) else "true"
    sampler, filler, cls = _sampler(draw), _filler(draw), ENGINES[draw.engine]
    if method == "seed":
        _copy_seeded_states(host, op, states)
    elif not (sampler or filler):
        return "true"
    elif not draw.result.shape:
        _draw_one(draw, sampler, filler)
    elif method == "random" and issubclass(cls, PCG64):
        fill_in_threads(Attempt(host), cls, draw.engine, states[0], draw.result)
    else:
        _draw_many(draw, sampler, filler)
    return "false"


def _copy_seeded_states(host: Host, op: Op, states: Sequence[View]) -> None:
    """A constant seed is expanded once, here."""
    layout = layout_of(op.attrs["engine"])
    assert layout
    blank = [np.zeros(length // 4, np.uint32) for length in (layout.length, 16)]
    for state, seeded in zip(states, in_numpy(**op.attrs)(*blank), strict=True):
        table = storage.table(host.module, Buffer.holding(seeded))
        host.copy_memory(host.start_of(state), table, str(seeded.nbytes))


# Choosing


def _sampler(draw: _Draw) -> Sampler | None:
    if draw.method == "random":
        return Source.uniform if draw.dtype is DType.F64 else lambda source: to_single(source.engine.bits32())
    if draw.method == "bounded" and draw.owner != PYTHON:
        is_known = draw.dtype.bytes >= 4 and has_known_algorithms() and exported(integers.ONE_SAMPLER)
        return partial(integers.between, draw.owner == LEGACY) if is_known else None
    return _sampler_of(draw.owner, draw.method, draw.dtype)


def _sampler_of(owner: str, method: str, dtype: DType) -> Sampler | None:
    if owner != MODERN and not (method in _SHARED_WITH_LEGACY and serves_legacy(f"random_{method}")):
        return legacy.sampler(owner, method)
    name, arguments = f"random_{method}{'_f' * (dtype is DType.F32)}", _ARGUMENTS.get(method, _in_order)
    if not exported(name):
        return None
    if tables := ziggurat(method, dtype):
        return lambda source: from_ziggurat(source.engine, tables, name)
    return lambda source, *parameters: source.numpys(name, dtype, *arguments(*parameters))


def _in_order(*parameters: Term) -> Sequence[Term]:
    return parameters


def _filler(draw: _Draw) -> Filler | None:
    if draw.method == "bounded" and not _sampler(draw) and exported(integers.filler_name(draw.dtype)):
        return None if draw.owner == PYTHON else partial(integers.fill_in_numpy, draw.owner == LEGACY)
    if draw.method == "permutation":
        return integers.permutation if exported("random_interval") else None
    if draw.method == "random" and draw.dtype is DType.F64:
        return lambda source, target, count: source.engine.fill(target, count)
    if (draw.owner, draw.method) == (LEGACY, "standard_normal") and legacy.sampler(LEGACY, draw.method):
        return legacy.fill_with_gaussians
    return None


def _declining_filler(draw: _Draw) -> Filler | None:
    is_modern, is_double = draw.owner == MODERN, draw.parameters[-1].buffer.dtype is DType.F64
    if draw.method == "seed":
        seed = seeds.as_in_python if draw.owner == PYTHON else seeds.as_in_numpy
        return lambda source, target, count, given: seed(source, given)
    if not has_known_algorithms():
        return None
    if draw.method == "dirichlet" and (gamma := _sampler_of(draw.owner, "standard_gamma", DType.F64)):
        return partial(declining.dirichlet, gamma)
    if draw.method == "multinomial" and is_double and (is_modern or legacy.sampler(LEGACY, "binomial")):
        return declining.multinomial if exported("random_multinomial") else None
    if draw.method == "choice" and is_modern and len(draw.parameters) == 1 and exported(integers.ONE_SAMPLER):
        return partial(declining.distinct_picks, draw.options["shuffle"])
    return None


# Emitting


def _draw_one(draw: _Draw, sampler: Sampler | None, filler: Filler | None) -> None:
    code = Fragment(draw.host, draw.host.out)
    source, parameters = draw.source(code), list[Any](draw.arguments(code))
    if sampler:
        drawn = sampler(source, *parameters) if draw.method in _SHORT else source.apart(sampler, *parameters)
    else:
        assert filler
        # The result itself can stay in a register only if no call takes its address.
        filler(source, slot := code.scratch(draw.dtype, 1), code.size(1), *parameters)
        drawn = slot[code.size(0)]
    elements(code, draw.host.start_of(draw.result), draw.dtype)[code.size(0)] = drawn


def _draw_many(draw: _Draw, sampler: Sampler | None, filler: Filler | None) -> str:
    """Returns an i1 that tells whether it has declined."""
    attempt, count = Attempt(draw.host), product(draw.result.shape)
    with attempt.procedure(ONE, count * _COST) as code:
        source, parameters = draw.source(code), draw.arguments(code)
        if filler:
            target = elements(code, code.take("ptr", draw.host.start_of(draw.result)), draw.dtype)
            filler(source, target, code.size(count), *parameters)
        else:
            assert sampler
            _sample_each(source, sampler, code.array(draw.result), parameters)
    return attempt.declined()


def _sample_each(source: Source, sampler: Sampler, target: Array, parameters: Sequence[Term | Array | str]) -> None:
    """In C order."""
    with source.code.counting(0, target.shape[0]) as at:
        if len(target.shape) == 1:
            target[at] = sampler(source, *(each[at] if isinstance(each, Array) else each for each in parameters))
        else:
            rows = [each.row(at) if isinstance(each, Array) else each for each in parameters]
            _sample_each(source, sampler, target.row(at), rows)
