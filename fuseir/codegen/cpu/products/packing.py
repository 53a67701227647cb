"""Copies a block of an operand into panels, which a tile reads from end to end."""

from __future__ import annotations

from fuseir.codegen.cpu.products.writer import Matrix, MatrixWriter, Routine, equal
from fuseir.codegen.llvm.vectors import Vec
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.sizes import ONE, Size, minimum, size
from fuseir.ir.types import DType

_ROWS_AT_ONCE = 8
_SEGMENT_BYTES = 16  # the quick shuffles of x86 stay within one


def segment(dtype: DType) -> int:
    return _SEGMENT_BYTES // dtype.bytes


def load_across(code: MatrixWriter, matrix: Matrix, lanes: int) -> list[Vec]:
    """The first `segment` rows of a matrix that is stored by columns, each as a vector."""
    count = segment(code.dtype)
    vectors = []
    for first in range(count):
        parts = [code.load(matrix.at(0, column), count) for column in range(first, lanes, count)]
        while len(parts) > 1:
            parts = [code.shuffle(x, y, range(2 * x.lanes)) for x, y in zip(parts[::2], parts[1::2], strict=True)]
        vectors += parts
    half = count // 2
    zips = [[at - at % count + at % count // 2 + at % 2 * lanes + side for at in range(lanes)] for side in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [
            code.shuffle(x, y, each) for x, y in zip(vectors[:half], vectors[half:], strict=True) for each in zips
        ]
    return vectors


def define_packer(module: ModuleWriter, dtype: DType, width: int, lanes: int | None) -> str:
    """`(depth, columns, source, panels)`. A panel has `width` columns, and the last is filled up with zeros.

    With `lanes`, a source that is stored by columns is transposed in vectors.
    """
    code = Routine(module, dtype)
    (depth, columns), source, pointer = code.sizes(2), code.matrix(), code.take("ptr")
    whole = code.let(columns // width * width)

    def panel(first: Size) -> Matrix:
        return Matrix(pointer, size(width), ONE, first * depth)

    has_rows = equal(source.across, 1)
    # A few rows at a time: panels lie a power of two apart, so one row of each would fall in a single cache set.
    with code.when(*has_rows), code.counting(0, depth, _ROWS_AT_ONCE) as top, code.counting(0, whole, width) as first:
        origin, target = code.rebased(Matrix(source.pointer, source.down, ONE).at(0, first)), code.rebased(panel(first))
        with code.counting(top, minimum(depth, top + _ROWS_AT_ONCE), may_be_empty=False) as row:
            code.store(target.at(row, 0), code.load(origin.at(row, 0), width))
    done = code.choose(has_rows, depth, 0)
    if lanes:
        has_columns, step = (*equal(source.down, 1), -done), segment(dtype)
        done = code.choose(has_columns, depth // step * step, done)
        with (
            code.when(*has_columns),
            code.counting(0, whole, lanes) as column,
        ):
            target = code.rebased(panel(column // width * width).at(0, column % width))
            columns_here = code.rebased(Matrix(source.pointer, ONE, source.across).at(0, column))
            with code.counting(0, done, step) as row:
                for at, vector in enumerate(load_across(code, code.rebased(columns_here.at(row, 0)), lanes)):
                    code.store(code.rebased(target.at(row, 0)).at(at, 0), vector)
    with code.counting(code.choose([done - depth], whole, 0), columns, width) as first:
        count = code.let(minimum(width, columns - first))
        with code.counting(code.choose([count - width], done, 0), depth) as row:
            target, line = code.rebased(panel(first).at(row, 0)), code.rebased(source.at(row, first))
            code.store(target, code.zeros(width))
            with code.counting(0, count, may_be_empty=False) as column:
                code.store(target.at(0, column), code.load(line.at(0, column)))
    return code.finish("pack")
