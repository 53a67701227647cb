"""Checks the rules of loop IR that the passes and the code generators rely on.

- A register is set before it is used, with no loop between.
- Every symbol is bound where it is used.
- Operands, results and buffers agree in type, and every access has an offset.
- A vector loop has a straight-line body.
- A value in scratch memory stays inside its nest and, if the buffer is private to a loop, inside one trip.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from fuseir.errors import FuseIRError, VerifyError
from fuseir.ir.core import OpDef
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir import nodes as ir
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import RESIDENT, Fold, Grid, Join
from fuseir.loop_ir.printer import Printer


def verify(program: ir.Program) -> None:
    strides = (stride.name for argument in program.arguments for stride in argument.strides if stride.name)
    _check_steps(program.steps, {*program.dims, *strides, ir.THREADS, RESIDENT})


def _check_steps(steps: Iterable[ir.Step], outer: Set[str]) -> None:
    symbols = set(outer)
    for step in steps:
        match step:
            case ir.Kernel():
                for nest in step.nests:
                    _check_nest(nest, symbols)
            case ir.Scalars():
                _check_items(step.body, symbols, set())
            case ir.Allocate():
                _check_bound(step.buffer.type.shape, symbols, f"the type of {step.buffer.name}")
                symbols.update([step.is_dirty] if step.is_dirty else [])
            case ir.Call():
                for view in (*step.inputs, *step.outputs):
                    _check_bound([view.offset, *view.shape, *view.strides], symbols, step.op.name)
                symbols.update(step.op.bound_symbols)
            case ir.Control():
                for region in step.regions:
                    _check_steps(region, symbols.union(step.op.bound_symbols))
                if interior := step.interior:
                    _check_bound(interior.guards, symbols | {interior.var}, "a guard")
                    _check_steps(interior.steps, symbols | {interior.var})
                _check_bound([step.spread.work] if step.spread else [], symbols, "the work of a loop")


def _check_nest(nest: ir.Nest, outer: Set[str]) -> None:
    symbols = set(outer)
    for name, value in nest.given.items():
        _check_bound([value], symbols, f"the value of {name}")
        symbols.add(name)
    _check_bound([nest.extent, nest.work, nest.streamed_bytes], symbols, "a nest")
    for buffer in ir.buffers_in(nest.items):
        _check_bound(buffer.type.shape, symbols, f"the type of {buffer.name}")
    filled: set[Buffer] = set()
    _check_items(nest.body, symbols | {ir.CHUNK, ir.CHUNKS}, filled)
    # On a GPU, the threads that ran the body finish it too.
    _check_items(nest.finish, symbols | {ir.CHUNKS}, filled if isinstance(nest, Grid) else set())


def _check_items(items: Sequence[ir.Item], outer: Set[str], filled: set[Buffer]) -> None:
    """`filled` holds the buffers that have a value which may be read here. It is kept up to date."""
    registers: set[ir.Register] = set()
    symbols = outer
    for item in items:
        if isinstance(item, ir.Loop):
            _check_loop(item, outer, filled)
            registers, symbols = set(), outer
            continue
        # What is loaded ahead of an ordered loop, and only if that runs, may come from where its trips may read.
        ahead = _carried_by(items) if isinstance(item, ir.Load) and item.when else ()
        if fault := _fault(item, registers, symbols, filled.union(ahead) if ahead else filled):
            raise VerifyError(f"`{Printer().statement(item)}` {fault}")
        if isinstance(item, ir.Definition):
            registers.add(item.result)
        elif isinstance(item, ir.Name):
            symbols = symbols | {item.symbol}
        elif isinstance(item, ir.Store):
            filled.add(item.buffer)


def _check_loop(loop: ir.Loop, symbols: Set[str], filled: set[Buffer]) -> None:
    _check_bound([loop.start, loop.stop], symbols, f"the loop over {loop.var}")
    if loop.widths != (1,) and not loop.is_innermost:
        raise VerifyError(f"the vector loop over {loop.var} holds another loop")
    if loop.trips == 0:  # it reads nothing
        filled = filled.union(ir.buffers_in(loop.body))
    filled.update(_carried_by([loop]))
    filled.difference_update(loop.private)
    _check_items(loop.before_run, symbols, filled)
    _check_items(loop.body, symbols | {loop.var}, filled)
    filled.difference_update(loop.private)
    _check_items(loop.after_run, symbols, filled)


def _carried_by(items: Iterable[ir.Item]) -> list[Buffer]:
    """A trip of an ordered loop may read what the one before it stored."""
    inner = (each for item in items if isinstance(item, ir.Loop) and item.ordered for each in ir.walk(item.body))
    return [each.buffer for each in inner if isinstance(each, ir.Store) and not each.combiner]


def _check_bound(sizes: Iterable[Size], symbols: Set[str], user: str) -> None:
    if fault := _unbound_symbol(sizes, symbols):
        raise VerifyError(f"{user} {fault}")


def _unbound_symbol(sizes: Iterable[Size], symbols: Set[str]) -> str | None:
    unbound = [name for size in sizes for name in size.symbols if name not in symbols]
    return f"uses the symbol {min(unbound)}, which is not bound here" if unbound else None


def _fault(statement: ir.Statement, registers: Set[ir.Register], symbols: Set[str], filled: Set[Buffer]) -> str | None:
    if isinstance(statement, ir.IndexedAccess):
        return "has an index where an offset is needed"
    if not registers >= set(statement.operands):
        return "uses a register that is not set here"
    if not _types_agree(statement):
        return f"has the wrong types, with operands ({', '.join(str(each.dtype) for each in statement.operands)})"
    read = _buffer_read(statement)
    # A gather from an empty array stands behind a check that fails.
    if read and read.role is Role.SCRATCH and read not in filled and read.type.count != 0:
        return "reads scratch memory that was not stored in this nest, or in this trip of the loop that owns it"
    return _unbound_symbol(statement.sizes, symbols)


def _buffer_read(statement: ir.Statement) -> Buffer | None:
    match statement:
        case ir.Load() | ir.Store(combiner=OpDef()):
            return statement.buffer
    return None


def _types_agree(statement: ir.Statement) -> bool:
    operands = [operand.dtype for operand in statement.operands]
    match statement:
        case ir.Skippable(result, op, attrs, operands=(*own, mask)):
            return mask.dtype is DType.BOOL and _types_agree(ir.Compute(result, op, attrs, operands=tuple(own)))
        case ir.Compute(result, op, attrs):
            try:
                return op.infer(*map(TensorType, operands), **attrs) == TensorType(result.dtype)
            except FuseIRError:
                return False
        case ir.Choose(result):
            return operands == [result.dtype, result.dtype]
        case Fold(result) | Join(result):
            return operands == [result.dtype]
        case ir.Load(result, buffer):
            return not operands and result.dtype is buffer.dtype
        case ir.Tally() | ir.First():
            return operands == [DType.BOOL] and statement.buffer.dtype.kind in "biu"
        case ir.Store(buffer):
            return operands == [buffer.dtype] or (operands == [buffer.dtype, DType.BOOL] and not statement.combiner)
        case ir.Position(result):
            return not operands and result.dtype is DType.I64
        case ir.Name():
            return operands == [DType.I64]
    return not operands
