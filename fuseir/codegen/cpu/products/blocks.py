"""One thread's product, in blocks that suit the caches.

A block of `b` is packed, and stays in the second-level cache. A few rows of `a` stay in the first while they meet all
of it. The depth of a block follows from the number of terms alone, so no other cut changes a bit of the result.
"""

from __future__ import annotations

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.products.packing import define_packer
from fuseir.codegen.cpu.products.thin import MOST_ROWS, define_by_rows
from fuseir.codegen.cpu.products.tiles import ROWS, Geometry, define_edge, define_strip
from fuseir.codegen.cpu.products.writer import Matrix, Routine, equal
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.frame import Status
from fuseir.ir.sizes import ONE, Size, ceil_div, maximum, minimum, size

DEPTH = 256  # the most terms in a block
BLOCK_BYTES = 256 << 10
_STACK_BYTES = 32 << 10
_PACKED_ROWS = 8 * ROWS  # of an `a` that is stored by columns
_FEW_ROWS = 2 * ROWS  # too few to pay for packing a `b` that is in the cache
_ROWS_IN_CACHE = 160
_CACHED_BYTES = 1 << 20
_SHORT_TILE = 4
_WORK_BETWEEN_POLLS = 1 << 22
NO_DIAGONAL = -(1 << 60)


def define_blocks(module: ModuleWriter, geometry: Geometry) -> str:
    """`(frame, m, n, k, a, b, c, diagonal) -> status`, for sizes above 0.

    It may leave out the elements of row `i` before column `i + diagonal`.
    """
    dtype, width = geometry.dtype, geometry.columns
    code = Routine(module, dtype)
    out, frame, (m, n, k) = code.out, code.take("ptr"), code.sizes(3)
    a, b, c, (diagonal,) = code.matrix(), code.matrix(), code.matrix(across=1), code.sizes(1)
    pack_a, pack_b = define_packer(module, dtype, ROWS, None), define_packer(module, dtype, width, geometry.lanes)
    multiply_rows = _define_rows(module, geometry)

    most_depth = code.let(ceil_div(k, ceil_div(k, DEPTH)))
    is_b_cached = code.let(_CACHED_BYTES // dtype.bytes - n * k)
    most_rows, by_rows = code.choose([is_b_cached], _SHORT_TILE - 1, MOST_ROWS), define_by_rows(module, geometry)
    streamed = code.choose([most_rows - m, *equal(b.across, 1)], n // width * width, 0)
    with code.when(streamed - 1), code.pieces(k, most_depth) as (term, depth):
        code.call(by_rows, m, streamed, depth, a.at(0, term), b.at(term, 0), c, term)
    out.return_if(code.integers.holds([streamed - n]), f"i32 {Status.OK}")
    n, diagonal = code.let(n - streamed), code.let(diagonal - streamed)
    b, c = code.rebased(b.at(0, streamed)), code.rebased(c.at(0, streamed))
    panels = code.let(ceil_div(n, width))
    is_a_packed = (*equal(a.down, 1), a.across - 4 * ROWS, panels - 3)
    packs_a = code.choose(is_a_packed, 1, 0)
    # While both operands stay in the second-level cache, the block of `b` is better kept in the first.
    room = code.choose([is_b_cached, _ROWS_IN_CACHE - m, -packs_a], _STACK_BYTES, BLOCK_BYTES)
    panel_bytes = width * dtype.bytes * maximum(most_depth, DEPTH // 4)
    most_panels = code.let(minimum(panels, maximum(1, room // panel_bytes)))
    most_columns = code.let(ceil_div(panels, ceil_div(panels, most_panels)) * width)
    is_in_place = (
        *equal(b.across, 1),
        n - panels * width,
        code.choose([b.down, width - b.down], 0, _FEW_ROWS - m),
        is_b_cached,
    )
    b_count = code.choose(is_in_place, 0, most_columns * most_depth)
    count = code.let(b_count + code.choose(is_a_packed, most_depth * _PACKED_ROWS, 0))
    too_many = count - 1 - _STACK_BYTES // dtype.bytes
    heap_slot, status = out.stack_slot("ptr"), out.stack_slot("i32")
    out.do(f"store ptr null, ptr {heap_slot}")
    out.do(f"store i32 {Status.OK}, ptr {status}")
    with code.when(too_many):
        block = storage.call_runtime(out, "fuseir_alloc", *code.typed([count * dtype.bytes]))
        out.return_if(out.value(f"icmp eq ptr {block}, null"), f"i32 {Status.NO_MEMORY}")
        out.do(f"store ptr {block}, ptr {heap_slot}")
    heap = out.value(f"load ptr, ptr {heap_slot}")
    places = (Matrix(each, size(width), ONE) for each in (heap, out.stack_slot(f"[{_STACK_BYTES} x i8]", 64)))
    packed_b = code.choose_matrix([too_many], *places)
    packed_a = Matrix(code.address(packed_b.at(0, b_count)), ONE, size(ROWS))

    with code.pieces(n, most_columns) as (column, columns), code.pieces(k, most_depth) as (term, depth):
        with code.unless(*is_in_place):
            code.call(pack_b, depth, columns, b.at(term, column), packed_b.pointer)
        right = code.choose_matrix(is_in_place, b.at(term, column), packed_b)
        panel_stride = code.choose(is_in_place, width, width * depth)
        needed = code.let(minimum(m, column + columns - diagonal))
        with code.counting(0, needed, _PACKED_ROWS) as first:
            rows = code.let(minimum(_PACKED_ROWS, needed - first))
            with code.when(*is_a_packed):
                code.call(pack_a, depth, rows, a.at(first, term).transposed, packed_a.pointer)
            # Two short tiles are quicker than a whole one and a short one that is half empty.
            seam = code.let(rows // ROWS * ROWS)
            shift = code.choose([seam - 1, rows - seam - 1, seam + 2 - rows, -packs_a], ROWS - _SHORT_TILE, 0)
            with code.counting(0, rows, ROWS, may_be_empty=False) as start:
                row, end = (code.let(at - code.choose(equal(at, seam), shift, 0)) for at in (start, start + ROWS))
                left = code.choose_matrix(is_a_packed, packed_a.at(row * depth, 0), a.at(first + row, term))
                with code.when(*is_a_packed):
                    _prefetch_share(code, a.at(first + _PACKED_ROWS, term), depth, start // ROWS)
                skipped = code.let(maximum(0, first + row + diagonal - column) // width)
                extents = minimum(end, rows) - row, columns - skipped * width, depth
                target = c.at(first + row, column + skipped * width)
                operands = left, right.at(0, skipped * panel_stride), panel_stride
                code.call(multiply_rows, *extents, *operands, target, term, m - first - end)
        with code.when(m * n * k - _WORK_BETWEEN_POLLS):
            polled = storage.call_runtime(out, "fuseir_poll", f"ptr {frame}")
            out.do(f"store i32 {polled}, ptr {status}")
            out.jump_if(out.value(f"icmp ne i32 {polled}, {Status.OK}"), "leave")
    out.do("br label %leave")
    out.start_block("leave")
    with out.when(out.value(f"icmp ne ptr {heap}, null")):
        storage.call_runtime(out, "fuseir_free", f"ptr {heap}")
    return code.finish("blocks", out.value(f"load i32, ptr {status}"))


def _prefetch_share(code: Routine, following: Matrix, depth: Size, strip: Size) -> None:
    """Each strip asks for a part of the rows that are packed next. The hardware does not foresee such short columns."""
    count = code.let(ceil_div(depth, _PACKED_ROWS // ROWS))
    with code.counting(strip * count, (strip + 1) * count, may_be_empty=False) as term:
        code.memory.prefetch(code.address(following.at(0, term)), _PACKED_ROWS * code.dtype.bytes + 63)


def _define_rows(module: ModuleWriter, geometry: Geometry) -> str:
    """As a strip, but it takes a number of columns in place of panels, and picks the smallest tiles that will do.

    Its last parameter is the number of rows that this thread computes next.
    """
    code, width = Routine(module, geometry.dtype), geometry.columns
    (height, columns, depth), a, b = code.sizes(3), code.matrix(), code.matrix(across=1)
    (panel_stride,), c, (adds, later_rows) = code.sizes(1), code.matrix(across=1), code.sizes(2)

    short, tall = (define_strip(module, geometry, rows, geometry.vectors) for rows in (_SHORT_TILE, ROWS))
    strip, whole = code.choose_function([_SHORT_TILE - height], short, tall), code.let(columns // width)
    with code.when(whole - 1):
        code.call(strip, height, whole, depth, a, b, panel_stride, c, adds)
    rest = code.let(columns - whole * width)
    with code.when(rest - 1):
        vectors, reach = geometry.vectors, size(width)
        while vectors := vectors // 2:
            room = vectors * geometry.lanes - rest
            strip = code.choose_function([room], define_strip(module, geometry, ROWS, vectors), strip)
            reach = code.choose([room], vectors * geometry.lanes, reach)
        tile = Matrix(code.out.stack_slot(f"[{ROWS * width * geometry.dtype.bytes} x i8]", 64), size(width), ONE)
        # Rows that are narrower than a tile, and have no gaps, may spill into those that are stored after them.
        spare = code.choose([*equal(c.down, rest), -adds], maximum(0, later_rows) * rest, 0)
        last, fills = c.at(0, whole * width), [rest + spare - reach]
        target, adds_now = code.choose_matrix(fills, last, tile), code.choose(fills, adds, 0)
        code.call(strip, height, 1, depth, a, b.at(0, whole * panel_stride), 0, target, adds_now)
        with code.unless(*fills):
            code.call(define_edge(module, geometry), height, rest, tile, last, adds)
    return code.finish("rows")
