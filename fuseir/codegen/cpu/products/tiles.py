"""The innermost work of a product: a tile of the result, summed in registers.

Each element is one chain of multiply-adds in the order of its terms. So its bits depend neither on the tile that it
falls in, nor on which operand stands on the left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.codegen.cpu.products.writer import Matrix, MatrixWriter, Routine
from fuseir.codegen.llvm.vectors import Vec
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.sizes import ONE, Size, minimum, size
from fuseir.ir.types import DType
from fuseir.target import Target

ROWS = 6  # of a whole tile


@dataclass(frozen=True)
class Geometry:
    dtype: DType
    lanes: int
    vectors: int  # across a whole tile

    @staticmethod
    def of(dtype: DType, target: Target) -> Geometry:
        """Three quarters of the vector registers hold sums. AVX-512 and NEON have 32, and the others 16."""
        has_many = target.vector_bytes == 64 or not target.is_x86
        return Geometry(dtype, target.vector_bytes // dtype.bytes, 4 if has_many else 2)

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors


def sum_tile(
    code: MatrixWriter, depth: Size, rows: Sequence[Matrix], b: Matrix, widths: Sequence[int]
) -> list[list[Vec]]:
    """The product of these rows with the first columns of `b`, in vectors of these widths. `depth` is not 0."""
    out, slots = code.out, [[code.variable(code.zeros(width)) for width in widths] for _ in rows]
    rows, b = [code.rebased(row) for row in rows], code.rebased(b)
    places = [out.stack_slot("i64") for _ in range(2)]
    for place in places:
        out.do(f"store i64 0, ptr {place}")
    steps = [code.integers.value(stride * code.dtype.bytes) for stride in (rows[0].across, b.down)]
    with code.counting(0, depth, may_be_empty=False):
        moved = [out.value(f"load i64, ptr {place}") for place in places]

        def ahead(matrix: Matrix, distance: str) -> Matrix:
            return Matrix(code.memory.advance(matrix.pointer, DType.U8, distance), ONE, ONE)

        right = [code.load(ahead(b, moved[1]).at(0, sum(widths[:at])), width) for at, width in enumerate(widths)]
        for row, row_slots in zip(rows, slots, strict=True):
            left = code.load(ahead(row, moved[0]))
            for slot, y in zip(row_slots, right, strict=True):
                code.store(slot, code.multiply_add(code.splat(left, y.lanes), y, code.load(slot, y.lanes)))
        for place, distance, step in zip(places, moved, steps, strict=True):
            # Frozen, it stays one index for all the rows. LLVM would give each a pointer of its own to advance.
            stepped = out.value(f"add i64 {distance}, {step}")
            out.do(f"store i64 {out.value(f'freeze i64 {stepped}')}, ptr {place}")
    return [[code.load(slot, width) for slot, width in zip(row, widths, strict=True)] for row in slots]


def define_strip(module: ModuleWriter, geometry: Geometry, rows: int, vectors: int) -> str:
    """`(height, panels, depth, a, b, panel stride, c, adds)`: a row of tiles, one for each panel of `b`.

    If `adds` is above 0, it adds them to what `c` holds. Rows past `height` repeat the last one.
    """
    code, lanes = Routine(module, geometry.dtype), geometry.lanes
    (height, panels, depth), a, b = code.sizes(3), code.matrix(), code.matrix(across=1)
    (panel_stride,), c, (adds,) = code.sizes(1), code.matrix(across=1), code.sizes(1)
    numbers = [code.let(minimum(row, height - 1)) if row else size(0) for row in range(rows)]
    left, targets = ([code.rebased(matrix.at(row, 0)) for row in numbers] for matrix in (a, c))
    with code.counting(0, panels, may_be_empty=False) as panel:
        starts = [code.rebased(target.at(0, panel * lanes * vectors)) for target in targets]
        for start, row in zip(starts, left, strict=True):
            code.prefetch(start.at(0, lanes * vectors - 1))
            code.prefetch(row.at(ROWS, panel * lanes * vectors))  # for the next strip
        sums = sum_tile(code, depth, left, b.at(0, panel * panel_stride), [lanes] * vectors)
        places = {
            start.at(0, at * lanes): x for start, row in zip(starts, sums, strict=True) for at, x in enumerate(row)
        }
        slots = {place: code.variable(x) for place, x in places.items()}
        with code.when(adds - 1):
            for place, x in places.items():
                code.store(slots[place], code.add(code.load(place, lanes), x))
        for place, slot in slots.items():
            code.store(place, code.load(slot, lanes))
    return code.finish("strip")


def define_edge(module: ModuleWriter, geometry: Geometry) -> str:
    """`(height, width, tile, c, adds)`: moves a tile that is narrower than a whole one to its place."""
    code = Routine(module, geometry.dtype)
    (height, width), tile, c, (adds,) = code.sizes(2), code.matrix(across=1), code.matrix(across=1), code.sizes(1)
    piece = geometry.columns
    while piece := piece // 2:
        first = code.let(width // (2 * piece) * (2 * piece))
        with code.when(width - first - piece), code.counting(0, height, may_be_empty=False) as row:
            code.deliver(tile.at(row, first), c.at(row, first), piece, adds)
    return code.finish("edge")
