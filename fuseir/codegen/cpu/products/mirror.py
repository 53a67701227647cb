"""Copies the upper triangle of a symmetric product to the lower."""

from __future__ import annotations

from fuseir.codegen.cpu.products.packing import load_across, segment
from fuseir.codegen.cpu.products.tasks import Task, launch, pass_on, record_of
from fuseir.codegen.cpu.products.tiles import Geometry
from fuseir.codegen.cpu.products.writer import Matrix, Routine
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.frame import Status
from fuseir.ir.sizes import ONE, Size, ceil_div, minimum

_MIRRORED_ROWS = 16
_LEAST_SIDE_FOR_THREADS = 256


def mirror(code: Routine, geometry: Geometry, frame: str, has_threads: Size, n: Size, c: Matrix) -> None:
    fill, strips = _define_strip(code.out.module, geometry), code.let(ceil_div(n, _MIRRORED_ROWS))
    is_shared = (has_threads - 1, n - _LEAST_SIDE_FOR_THREADS)
    with code.when(*is_shared):
        pass_on(code, launch(code, fill, [frame, n, c], strips))
    with code.unless(*is_shared):
        record = record_of(code, [frame, n, c])
        with code.counting(0, strips) as strip:
            code.status_of(fill, record, strip)


def _define_strip(module: ModuleWriter, geometry: Geometry) -> str:
    """Fills a strip of rows below the diagonal, from the columns above it."""
    code, lanes, step = Task(module, geometry.dtype), geometry.lanes, segment(geometry.dtype)
    _, (n,), c = code.take("ptr"), code.sizes(1), code.matrix(across=1)
    above, first = Matrix(c.pointer, ONE, c.down), code.let(code.chunk * _MIRRORED_ROWS)
    whole = code.choose([n - first - _MIRRORED_ROWS], first, 0)
    with code.counting(0, whole, lanes) as column, code.counting(first, first + _MIRRORED_ROWS, step) as row:
        for at, vector in enumerate(load_across(code, code.rebased(above.at(row, column)), lanes)):
            code.store(code.rebased(c.at(row, column)).at(at, 0), vector)
    with code.counting(first, minimum(n, first + _MIRRORED_ROWS)) as row, code.counting(whole, row) as column:
        code.store(c.at(row, column), code.load(above.at(row, column)))
    return code.finish("mirror", str(Status.OK))
