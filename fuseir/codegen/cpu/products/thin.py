"""Products with very few rows. Reading `b` is all their cost, so they read it once, in place and in memory order."""

from __future__ import annotations

from fuseir.codegen.cpu.products.tiles import Geometry
from fuseir.codegen.cpu.products.writer import Matrix, Routine
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.frame import Status
from fuseir.ir.sizes import ONE, minimum, size

MOST_ROWS = 8
_STREAMS = 4  # lines of `b` that are read side by side
_SUM_BYTES = 2048  # for each row


def define_by_rows(module: ModuleWriter, geometry: Geometry) -> str:
    """`(m, n, depth, a, b, c, adds)`, for a `b` with dense rows of whole tiles. It gives the bits that tiles give."""
    code, width = Routine(module, geometry.dtype), geometry.columns
    (m, n, depth), a, b, c = code.sizes(3), code.matrix(), code.matrix(across=1), code.matrix(across=1)
    (adds,), most = code.sizes(1), size(_SUM_BYTES // code.dtype.bytes)
    sums = Matrix(code.out.stack_slot(f"[{MOST_ROWS * _SUM_BYTES} x i8]", 64), most, ONE)
    whole = code.let(depth // _STREAMS * _STREAMS)
    with code.pieces(n, most) as (first, columns):
        with code.counting(0, m, may_be_empty=False) as row, code.counting(0, columns, width, False) as column:
            code.store(sums.at(row, column), code.zeros(width))
        for start, stop, count in ((size(0), whole, _STREAMS), (whole, depth, 1)):
            with code.counting(start, stop, count) as term, code.counting(0, m, may_be_empty=False) as row:
                factors = [code.splat(code.load(a.at(row, term + at)), width) for at in range(count)]
                lines, own = (
                    [code.rebased(b.at(term + at, first)) for at in range(count)],
                    code.rebased(sums.at(row, 0)),
                )
                with code.counting(0, columns, width, may_be_empty=False) as column:
                    total = code.load(own.at(0, column), width)
                    for factor, line in zip(factors, lines, strict=True):
                        total = code.multiply_add(factor, code.load(line.at(0, column), width), total)
                    code.store(own.at(0, column), total)
        with code.counting(0, m, may_be_empty=False) as row, code.counting(0, columns, width, False) as column:
            code.deliver(sums.at(row, column), c.at(row, first + column), width, adds)
    return code.finish("by_rows")


def define_by_columns(module: ModuleWriter, geometry: Geometry) -> str:
    """For one dense row and a `b` with dense columns. It adds the terms in an order of its own.

    It takes what the routine for blocks takes, so that it can stand in for that.
    """
    code, lanes = Routine(module, geometry.dtype), 2 * geometry.lanes
    _frame, (_, n, k) = code.take("ptr"), code.sizes(3)
    a, b, c, _diagonal = code.matrix(across=1), code.matrix(), code.matrix(across=1), code.sizes(1)
    whole = code.let(k // lanes * lanes)
    with code.counting(0, n, _STREAMS, may_be_empty=False) as first:
        columns = [code.let(minimum(first + at, n - 1)) for at in range(_STREAMS)]
        lines = [Matrix(code.address(b.at(0, column)), ONE, ONE) for column in columns]
        totals = [code.zeros(lanes)] * _STREAMS
        for start, stop, count in ((size(0), whole, lanes), (whole, k, 1)):
            slots = [code.variable(code.sum_of_lanes(total) if count == 1 else total) for total in totals]
            with code.counting(start, stop, count) as term:
                factor = code.load(a.at(0, term), count)
                for line, slot in zip(lines, slots, strict=True):
                    code.store(
                        slot, code.multiply_add(factor, code.load(line.at(term, 0), count), code.load(slot, count))
                    )
            totals = [code.load(slot, count) for slot in slots]
        for column, total in zip(columns, totals, strict=True):
            code.store(c.at(0, column), total)
    return code.finish("by_columns", str(Status.OK))
