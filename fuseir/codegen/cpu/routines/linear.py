"""`solve`, `inv` and `det` of one small real matrix. They call NumPy's own LAPACK as NumPy does, so the bits agree.

`solve` and `inv` decline a singular matrix, for NumPy to raise its error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.routines.procedure import Array, Attempt, Procedure, merged
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import View
from fuseir.ops.term import Term

_LARGEST_ORDER = 32


def solve(attempt: Attempt, a: View, b: View, result: View) -> bool:
    if len(b.shape) not in (1, 2) or b.shape != result.shape or b.shape[:1] != a.shape[:1]:
        return False
    sides, solution = (merged(view, [0], range(1, len(view.shape))) for view in (b, result))
    if not (sides and solution and _takes(attempt, [a, b], result)):
        return False
    if not attempt.require(sides.shape[1] - 1, _LARGEST_ORDER - sides.shape[1]):
        return False
    with attempt.procedure() as procedure:
        _solve(procedure, a, _by_columns(procedure.array(sides)), solution)
    return True


def inv(attempt: Attempt, a: View, result: View) -> bool:
    if a.shape != result.shape or not _takes(attempt, [a], result):
        return False
    with attempt.procedure() as procedure:
        order = procedure.size(a.shape[0])
        identity = _matrix(procedure, order, order)
        with procedure.counting(0, order) as row, procedure.counting(0, order) as column:
            identity.row(row)[column] = row.eq(column)
        _solve(procedure, a, identity, result)
    return True


def det(attempt: Attempt, a: View, result: View) -> bool:
    """NumPy adds up the logarithms of the pivots, with the C library's functions."""
    if result.shape or not _takes(attempt, [a], result):
        return False
    with attempt.procedure() as procedure:
        factors, pivots = _by_columns(procedure.array(a)), procedure.scratch(DType.I64, _LARGEST_ORDER)
        _lapack(procedure, "fuseir_factorize", factors.shape[0], factors, pivots)
        one = procedure.size(1).cast(DType.F64)
        sign, logarithm = procedure.variable(one), procedure.variable(one.like(0))
        with procedure.counting(0, factors.shape[0]) as at:
            pivot = factors.row(at)[at]
            sign.set((pivots[at].ne(at + 1) ^ (pivot < 0)).where(-sign.get(), sign.get()))
            logarithm.set(logarithm.get() + _c_function(procedure, "log", abs(pivot)))
        value = sign.get() * _c_function(procedure, "exp", logarithm.get())
        procedure.decline_if(value.op("isnan"))
        procedure.array(merged(result, []) or result)[procedure.size(0)] = value
    return True


def _takes(attempt: Attempt, operands: Sequence[View], result: View) -> bool:
    """NumPy computes in f64, and rounds to f32 only if all operands are f32."""
    shape, dtypes = operands[0].shape, {view.buffer.dtype for view in operands}
    if len(shape) != 2 or shape[0] != shape[1] or any(dtype.kind == "c" or dtype is DType.F16 for dtype in dtypes):
        return False
    is_typed = result.buffer.dtype is (DType.F32 if dtypes == {DType.F32} else DType.F64)
    return is_typed and attempt.require(shape[0] - 1, _LARGEST_ORDER - shape[0])


def _solve(procedure: Procedure, a: View, sides: Array, result: View) -> None:
    factors, pivots = _by_columns(procedure.array(a)), procedure.scratch(DType.I64, _LARGEST_ORDER)
    _lapack(procedure, "fuseir_solve", *sides.shape, factors, pivots, sides)
    _copy(sides, procedure.array(result))


def _matrix(procedure: Procedure, rows: Term, columns: Term) -> Array:
    memory = procedure.scratch(DType.F64, _LARGEST_ORDER**2)
    return replace(memory, shape=(rows, columns), strides=(procedure.size(1), rows))


def _by_columns(matrix: Array) -> Array:
    copied = _matrix(matrix.procedure, *matrix.shape)
    _copy(matrix, copied)
    return copied


def _copy(source: Array, target: Array) -> None:
    procedure = source.procedure
    with procedure.counting(0, source.shape[0]) as row, procedure.counting(0, source.shape[1]) as column:
        target.row(row)[column] = source.row(row)[column]


def _lapack(procedure: Procedure, name: str, *arguments: Term | Array) -> None:
    typed = (f"ptr {each.pointer}" if isinstance(each, Array) else each.value.typed for each in arguments)
    procedure.decline_if(procedure.integer(storage.call_runtime(procedure.out, name, *typed)).ne(0))


def _c_function(procedure: Procedure, name: str, x: Term) -> Term:
    procedure.out.module.declare(f"declare double @{name}(double) nounwind nobuiltin")
    return procedure.vectors.term(Vec(DType.F64, 1, (procedure.out.value(f"call double @{name}({x.value.typed})"),)))
