"""Cuts a product into shares for threads. A matrix times its own transpose is computed above the diagonal only."""

from __future__ import annotations

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.products.blocks import BLOCK_BYTES, DEPTH, NO_DIAGONAL, define_blocks
from fuseir.codegen.cpu.products.mirror import mirror
from fuseir.codegen.cpu.products.tasks import Task, launch, pass_on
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
_TERMS_FOR_EACH_LINE = 128  # of the result's longer side, at least, before the terms are cut into runs
_FEWEST_TERMS, _MOST_RUNS = 1024, 64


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
    # A small result of very many terms is shared by its terms, so that each operand is read once.
    side = code.let(maximum(all_rows, n))
    is_deep = [_LONG_SIDE - side, k - _TERMS_FOR_EACH_LINE * side, minimum(k, 1 << 31) * all_rows * n - 8 * _LEAST_WORK]
    terms = code.choose(is_deep, maximum(_FEWEST_TERMS, ceil_div(k, _MOST_RUNS)), k)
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
    share, operands = _define_share(module, dtype), list[Argument]([frame, routine, m, n, k, a, b])
    with code.when(k - 1 - terms):
        runs = code.let(ceil_div(k, terms))
        block = storage.call_runtime(out, "fuseir_alloc", *code.typed([runs * m * n * dtype.bytes]))
        out.return_if(out.value(f"icmp eq ptr {block}, null"), f"i32 {Status.NO_MEMORY}")
        status = launch(code, share, [*operands, sums := Matrix(block, n, ONE), diagonal, m, n, terms], runs)
        _add_runs(code, runs, m, n, sums, c)
        storage.call_runtime(out, "fuseir_free", f"ptr {block}")
        pass_on(code, status)
    with code.when(terms - k):
        is_shared = (has_threads - 1, work - 2 * _LEAST_WORK)
        with code.unless(*is_shared):
            pass_on(code, code.status_of(routine, frame, m, n, k, a, b, c, diagonal))
        with code.when(*is_shared):
            rows, columns = _share_shape(code, geometry, m, n, work, is_symmetric)
            shares = ceil_div(m, rows) * ceil_div(n, columns)
            pass_on(code, launch(code, share, [*operands, c, diagonal, rows, columns, k], shares))
    with code.when(is_symmetric - 1):
        mirror(code, geometry, frame, has_threads, n, c)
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


def _define_share(module: ModuleWriter, dtype: DType) -> str:
    """Each run of `terms` terms has a matrix of its own for its sums, and those follow each other."""
    code = Task(module, dtype)
    frame, routine, (m, n, k) = code.take("ptr"), code.take("ptr"), code.sizes(3)
    a, b, c = code.matrix(), code.matrix(), code.matrix(across=1)
    diagonal, rows, columns, terms = code.sizes(4)
    across, down = code.let(ceil_div(n, columns)), code.let(ceil_div(m, rows))
    line = code.let(code.chunk // across)
    run, row, column = code.let(line // down), code.let(line % down * rows), code.let(code.chunk % across * columns)
    extents = minimum(rows, m - row), minimum(columns, n - column), minimum(terms, k - run * terms)
    code.out.return_if(code.integers.holds([diagonal + row - column - extents[1]]), f"i32 {Status.OK}")
    parts = a.at(row, run * terms), b.at(run * terms, column), c.at(run * m + row, column)
    return code.finish("share", code.status_of(routine, frame, *extents, *parts, diagonal + row - column))


def _add_runs(code: Routine, runs: Size, m: Size, n: Size, sums: Matrix, c: Matrix) -> None:
    with code.counting(0, runs, 1, False) as run, code.counting(0, m, 1, False) as row:
        source, target = code.rebased(sums.at(run * m + row, 0)), code.rebased(c.at(row, 0))
        with code.counting(0, n, may_be_empty=False) as column:
            code.deliver(source.at(0, column), target.at(0, column), 1, run)
