"""Cuts a product into shares for threads. A matrix times its own transpose is computed above the diagonal only."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.products.blocks import BLOCK_BYTES, DEPTH, NO_DIAGONAL, define_blocks
from fuseir.codegen.cpu.products.packing import load_across, segment
from fuseir.codegen.cpu.products.thin import define_by_columns
from fuseir.codegen.cpu.products.tiles import ROWS, Geometry
from fuseir.codegen.cpu.products.writer import Argument, Matrix, Routine, equal
from fuseir.codegen.llvm.writer import HOT, ModuleWriter
from fuseir.ir.frame import Status
from fuseir.ir.sizes import ONE, Size, ceil_div, maximum, minimum
from fuseir.ir.types import DType

_LEAST_WORK = 1 << 17  # multiply-adds of f32 in a share
_PACKING_ROWS = 4  # reading `b` costs as much as multiplying it by this many rows
_SHARES_FOR_THREAD = 4  # if they stay large: then a slow thread holds the others up less
_LONG_SIDE = 256
_LEAST_SYMMETRIC_SIDE = 32
_MIRRORED_ROWS = 16
_LEAST_MIRRORED_FOR_THREADS = 256


def define_product(module: ModuleWriter, dtype: DType, name: str) -> None:
    """`(frame, has threads, all rows, m, n, k, a, b, c) -> status`. The rows of `c` are dense.

    The `m` rows may be a part of `all rows`. Only the latter may decide the order of a sum.
    """
    geometry, code = Geometry.of(dtype, module.target), Routine(module, dtype)
    out, frame, (has_threads, all_rows, m, n, k) = code.out, code.take("ptr"), code.sizes(5)
    a, b, c = code.matrix(), code.matrix(), code.matrix(across=1)
    with code.unless(m - 1, n - 1, k - 1):
        with code.counting(0, minimum(m, m * n)) as row, code.counting(0, n) as column:
            code.store(c.at(row, column), code.zeros(1))
        out.return_if("true", f"i32 {Status.OK}")
    # A column is computed as the row that is its transpose.
    is_column = (1 - n, *equal(c.down, 1))
    a, b = code.choose_matrix(is_column, b.transposed, a), code.choose_matrix(is_column, a.transposed, b)
    m, n, all_rows = code.choose(is_column, 1, m), code.choose(is_column, m, n), code.choose(is_column, 1, all_rows)
    is_dotted = [1 - all_rows, *equal(a.across, 1), *equal(b.down, 1), k - 2 * geometry.lanes]
    routines = define_by_columns(module, geometry), define_blocks(module, geometry)
    routine = code.choose_function(is_dotted, *routines)
    starts = [code.named(out.value(f"ptrtoint ptr {each.pointer} to i64")) for each in (a, b)]
    pairs = (starts[0], starts[1]), (m, n), (a.down, b.across), (a.across, b.down)
    is_symmetric = code.choose([n - _LEAST_SYMMETRIC_SIDE, *(gap for pair in pairs for gap in equal(*pair))], 1, 0)
    diagonal = code.let(NO_DIAGONAL - is_symmetric * NO_DIAGONAL)
    work = code.let(minimum((m + _PACKING_ROWS) * n, 1 << 31) * minimum(k, 1 << 31) * (dtype.bytes // 4))
    is_shared = (has_threads - 1, work - 2 * _LEAST_WORK)
    with code.unless(*is_shared):
        _pass_on(code, code.status_of(routine, frame, m, n, k, a, b, c, diagonal))
    with code.when(*is_shared):
        rows, columns = _share_shape(code, geometry, m, n, work, is_symmetric)
        context: list[Argument] = [frame, routine, m, n, k, a, b, c, diagonal, rows, columns]
        _launch(code, _define_share(module, geometry), context, ceil_div(m, rows) * ceil_div(n, columns))
    with code.when(is_symmetric - 1):
        mirror, strips = _define_mirror(module, geometry), code.let(ceil_div(n, _MIRRORED_ROWS))
        is_shared = (has_threads - 1, n - _LEAST_MIRRORED_FOR_THREADS)
        with code.when(*is_shared):
            _launch(code, mirror, [frame, n, c], strips)
        with code.unless(*is_shared):
            record = _record(code, [frame, n, c])
            with code.counting(0, strips) as strip:
                code.status_of(mirror, record, strip)
    out.do(f"ret i32 {Status.OK}")
    module.declare(f"define i32 @{name}({', '.join(code.params)}) nounwind {HOT} {out.body()}")


def _share_shape(
    code: Routine, geometry: Geometry, m: Size, n: Size, work: Size, is_symmetric: Size
) -> tuple[Size, Size]:
    """Each share packs its part of `b`, and reads its part of `a` once for each block. So wide ones gain nothing."""
    width = geometry.columns
    threads = code.named(storage.call_runtime(code.out, "fuseir_threads"))
    most = code.let(work // _LEAST_WORK)
    fewest = code.let(minimum(most, threads + threads * is_symmetric))
    large = m * n // (_LONG_SIDE * BLOCK_BYTES // (DEPTH * code.dtype.bytes))
    wanted = code.let(maximum(1, minimum(_SHARES_FOR_THREAD, large // fewest)) * fewest)
    out, (across, down) = code.out, (slots := [code.out.stack_slot("i64") for _ in range(2)])
    for slot in slots:
        out.do(f"store i64 1, ptr {slot}")

    def counts() -> list[Size]:
        return [code.named(out.value(f"load i64, ptr {slot}")) for slot in (down, across)]

    with code.counting(0, wanted):
        row_count, column_count = counts()
        with code.when(wanted - 1 - row_count * column_count):
            is_wide = [(2 - is_symmetric) * n * row_count - m * column_count, n - 2 * width * column_count]
            new_rows = code.choose(is_wide, row_count, minimum(2 * row_count, ceil_div(wanted, column_count)))
            new_columns = code.choose(is_wide, 2 * column_count, column_count)
            for slot, count in ((down, new_rows), (across, new_columns)):
                out.do(f"store i64 {code.integers.value(count)}, ptr {slot}")
    row_count, column_count = counts()
    rows, columns = ceil_div(ceil_div(m, row_count), ROWS) * ROWS, ceil_div(ceil_div(n, column_count), width) * width
    return code.let(rows), code.let(columns)


def _pass_on(code: Routine, status: str) -> None:
    code.out.return_if(code.out.value(f"icmp ne i32 {status}, {Status.OK}"), f"i32 {status}")


def _record(code: Routine, fields: Sequence[Argument]) -> str:
    words = code.typed(fields)
    record = code.out.stack_slot(f"[{len(words)} x i64]")
    for slot, word in enumerate(words):
        code.out.do(f"store {word}, ptr {code.out.value(f'getelementptr i64, ptr {record}, i64 {slot}')}")
    return record


def _launch(code: Routine, function: str, context: Sequence[Argument], chunks: Size) -> None:
    """The context starts with the frame."""
    task = _record(code, [function, _record(code, context), chunks])
    _pass_on(code, storage.call_runtime(code.out, "fuseir_launch", *code.typed([context[0], task, 1])))


class _Task(Routine):
    """`i32 (ptr context, i64 chunk)`. What it asks for comes from the context."""

    def __init__(self, module: ModuleWriter, geometry: Geometry) -> None:
        super().__init__(module, geometry.dtype)
        self.params, self.chunk, self._slots = ["ptr %context", "i64 %chunk"], self.named("%chunk"), 0

    def take(self, type: str) -> str:
        place = self.out.value(f"getelementptr i64, ptr %context, i64 {self._slots}")
        self._slots += 1
        return self.out.value(f"load {type}, ptr {place}")


def _define_share(module: ModuleWriter, geometry: Geometry) -> str:
    code = _Task(module, geometry)
    frame, routine, (m, n, k) = code.take("ptr"), code.take("ptr"), code.sizes(3)
    a, b, c = code.matrix(), code.matrix(), code.matrix(across=1)
    diagonal, rows, columns = code.sizes(3)
    across = code.let(ceil_div(n, columns))
    row, column = code.let(code.chunk // across * rows), code.let(code.chunk % across * columns)
    extents = minimum(rows, m - row), minimum(columns, n - column), k
    code.out.return_if(code.integers.holds([diagonal + row - column - extents[1]]), f"i32 {Status.OK}")
    parts = a.at(row, 0), b.at(0, column), c.at(row, column)
    return code.finish("share", code.status_of(routine, frame, *extents, *parts, diagonal + row - column))


def _define_mirror(module: ModuleWriter, geometry: Geometry) -> str:
    """Fills a strip of rows below the diagonal, from the columns above it."""
    code, lanes, step = _Task(module, geometry), geometry.lanes, segment(geometry.dtype)
    _, (n,), c = code.take("ptr"), code.sizes(1), code.matrix(across=1)
    above, first = Matrix(c.pointer, ONE, c.down), code.let(code.chunk * _MIRRORED_ROWS)
    whole = code.choose([n - first - _MIRRORED_ROWS], first, 0)
    with code.counting(0, whole, lanes) as column, code.counting(first, first + _MIRRORED_ROWS, step) as row:
        for at, vector in enumerate(load_across(code, code.rebased(above.at(row, column)), lanes)):
            code.store(code.rebased(c.at(row, column)).at(at, 0), vector)
    with code.counting(first, minimum(n, first + _MIRRORED_ROWS)) as row, code.counting(whole, row) as column:
        code.store(c.at(row, column), code.load(above.at(row, column)))
    return code.finish("mirror", str(Status.OK))
