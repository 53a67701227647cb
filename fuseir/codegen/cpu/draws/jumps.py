"""Uniform arrays from PCG64. Its state after `n` draws follows from `n`, so each thread jumps to its own part."""

from __future__ import annotations

from fuseir.codegen.cpu.draws.engines import PCG64, U32, Wide, to_double, to_single
from fuseir.codegen.cpu.draws.fragments import Fragment, elements
from fuseir.codegen.cpu.routines.procedure import Array, Attempt, Procedure, flattened
from fuseir.ir.sizes import symbol
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import View
from fuseir.ops.term import Term

_AT_ONCE = 2  # draws from one state, whose multiplications then overlap
_COST = 16  # of a draw, in additions


class _Variable:
    def __init__(self, code: Procedure, initial: Wide) -> None:
        self.code, self.slot = code, code.out.stack_slot("i128", 16)
        self.set(initial)

    def get(self) -> Wide:
        return Wide(self.code, self.code.out.value(f"load i128, ptr {self.slot}"))

    def set(self, value: Wide) -> None:
        self.code.out.do(f"store i128 {value.operand}, ptr {self.slot}")


def _after(engine: PCG64, count: Term) -> Wide:
    """The position after so many draws, by squaring the step."""
    code = engine.code
    position, offset = _Variable(code, engine.position()), _Variable(code, engine.increment())
    factor, left = _Variable(code, Wide(code, str(engine.MULTIPLIER))), code.variable(count)
    with code.repeating(lambda: left.get() > 0):
        with code.when((left.get() & 1).ne(0)):
            position.set(position.get().times(factor.get()).plus(offset.get()))
        offset.set(offset.get().times(factor.get().plus(1)))
        factor.set(factor.get().times(factor.get()))
        left.set(left.get() >> 1)
    return position.get()


def _store(target: Array, at: Term, bits: Term) -> None:
    if target.dtype is DType.F64:
        target[at] = to_double(bits)
    else:
        target[2 * at], target[2 * at + 1] = to_single(bits.cast(U32)), to_single((bits >> 32).cast(U32))


def _fill_chunk(engine: PCG64, target: Array) -> None:
    code = engine.code
    position, steps = _Variable(code, _after(engine, code.start)), [(engine.MULTIPLIER, engine.increment())]
    while len(steps) < _AT_ONCE:
        factor, offset = steps[-1]
        steps.append((factor * engine.MULTIPLIER, offset.times(engine.MULTIPLIER).plus(steps[0][1])))
    for at, count in code.in_vectors(code.start, code.stop, _AT_ONCE):
        before = first = position.get()
        for ahead, (factor, offset) in enumerate(steps[:count]):
            after = first.times(factor).plus(offset)
            _store(target, at + ahead, engine.output(before, after))
            before = after
        position.set(before)


def fill_in_threads(attempt: Attempt, cls: type[PCG64], name: str, state: View, result: View) -> None:
    host, flat = attempt.host, flattened(result)
    assert flat
    code = Fragment(host, host.out)
    engine, target, count = cls(code, name, host.start_of(state)), code.array(flat), code.size(flat.shape[0])
    start, draws = code.size(0), count
    if target.dtype is DType.F32:
        # A half that is left over comes first. The last draw is made apart too, since its upper half is kept.
        start = (engine.read("half", 0, U32).ne(0) & (count > 0)).cast(DType.I64)
        draws = ((count - start - 1) >> 1).op("maximum", 0)
        _fill_in_turn(engine, target, code.size(0), start)
    host.integers.symbols[extent := host.out.fresh("draws.")] = draws.value.parts[0]
    first = target.from_(start).pointer
    with attempt.procedure(symbol(extent), symbol(extent) * _COST) as procedure:
        inner = cls(procedure, name, procedure.take("ptr", engine.state))
        _fill_chunk(inner, elements(procedure, procedure.take("ptr", first), target.dtype))
    engine.apart(lambda inner, count: inner.move_to(_after(inner, count)), draws)
    if target.dtype is DType.F32:
        _fill_in_turn(engine, target, start + 2 * draws, count)


def _fill_in_turn(engine: PCG64, target: Array, start: Term, stop: Term) -> None:
    with engine.code.counting(start, stop) as at:
        target[at] = to_single(engine.apart(PCG64.bits32))
