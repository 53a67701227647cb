"""A product of small matrices with literal sizes, emitted in place. A call would cost more than its work."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.codegen.cpu.products.packing import load_across, segment
from fuseir.codegen.cpu.products.tiles import ROWS, Geometry, sum_tile
from fuseir.codegen.cpu.products.writer import Matrix, MatrixWriter
from fuseir.ir.sizes import ONE, Size, size

LONGEST_SIDE = 16


def multiply_small(code: MatrixWriter, sides: Sequence[int], a: Matrix, b: Matrix, c: Matrix) -> None:
    (m, n, k), geometry = sides, Geometry.of(code.dtype, code.out.module.target)
    widths = [geometry.lanes] * (n // geometry.lanes)
    widths += [1 << bit for bit in reversed(range(geometry.lanes.bit_length() - 1)) if n >> bit & 1]
    a, b, c = code.rebased(a), code.rebased(b) if b.across == 1 else _by_rows(code, b, k, widths), code.rebased(c)
    most_rows = max(1, min(8, ROWS * geometry.vectors // len(widths)))
    height = -(-m // -(-m // most_rows))

    def tile(first: Size, rows: int) -> None:
        left, target = code.rebased(a.at(first, 0)), code.rebased(c.at(first, 0))
        for row, sums in enumerate(sum_tile(code, size(k), [left.at(row, 0) for row in range(rows)], b, widths)):
            for at, each in enumerate(sums):
                code.store(target.at(row, sum(widths[:at])), each)

    with code.counting(0, size(m - m % height), height) as first:
        tile(first, height)
    if m % height:
        tile(size(m - m % height), m % height)


def _by_rows(code: MatrixWriter, matrix: Matrix, rows: int, widths: list[int]) -> Matrix:
    """A copy on the stack."""
    columns, step, matrix = sum(widths), segment(code.dtype), code.rebased(matrix)
    copy = Matrix(code.out.stack_slot(f"[{rows * columns * code.dtype.bytes} x i8]", 64), size(columns), ONE)
    in_vectors = matrix.down == 1 and not rows % step and widths[-1] >= step
    with code.counting(0, size(rows), step if in_vectors else 1) as row:
        source, target = code.rebased(matrix.at(row, 0)), code.rebased(copy.at(row, 0))
        for at, width in enumerate(widths if in_vectors else [1] * columns):
            column = sum(widths[:at]) if in_vectors else at
            first = source.at(0, column)
            for below, each in enumerate(load_across(code, first, width) if in_vectors else [code.load(first)]):
                code.store(target.at(below, column), each)
    return copy
