"""Matrix products on the device: cuBLAS where it is loaded and takes the strides, and a tiled kernel otherwise."""

from __future__ import annotations

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.products.stacks import for_each_product
from fuseir.codegen.cuda.function import DeviceFunction, Variable
from fuseir.codegen.cuda.host import DeviceHost
from fuseir.codegen.cuda.statements import DeviceMemory
from fuseir.codegen.llvm.primitives import VectorEmitter
from fuseir.codegen.llvm.primitives_table import PRIMITIVES
from fuseir.codegen.llvm.vectors import Vec
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.cuda_frame import BLOCK, PRODUCT_DTYPES, ParameterSlot, StreamSlot
from fuseir.ir.sizes import ONE, ZERO, Size, ceil_div
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.ops import elementwise

# A block makes a square of the result, from slices of this depth. Each thread makes a smaller square.
_SIDE, _DEPTH, _OWN = 64, 16, 4
_FIELDS = "m n k a a_batch a_row a_column b b_batch b_row b_column c".split()  # noqa: SIM905
_LARGEST_INT = 2**31 - 1


def emit_matmul(host: DeviceHost, a: View, b: View, c: View) -> None:
    for_each_product(host.integers, a, b, c, 3, lambda *views: _emit_stack(host, *map(_as_stack, views)))


def _as_stack(view: View) -> View:
    return view if len(view.shape) == 3 else View(view.buffer, view.offset, (ONE, *view.shape), (ZERO, *view.strides))


def _emit_stack(host: DeviceHost, a: View, b: View, c: View) -> None:
    out, dtype, (count, m, n), k = host.out, c.buffer.dtype, c.shape, a.shape[2]
    is_left = Variable(out, Vec(DType.BOOL, 1, ("true",)))
    _try_cublas(host, a, b, c, is_left)
    with out.when(is_left.get().parts[0]):
        words = [f"i64 {host.value(size)}" for size in (m, n, k)]
        for view in (a, b):
            words += [f"ptr {host.start_of(view)}", *(f"i64 {host.value(stride)}" for stride in view.strides)]
        slots = len(ParameterSlot) + len(_FIELDS)
        parameter = out.stack_slot(f"[{slots} x i64]")
        for slot, word in enumerate([*words, f"ptr {host.start_of(c)}"], len(ParameterSlot)):
            host.write(parameter, slot, word)
        blocks = host.value(count * ceil_div(m, _SIDE) * ceil_div(n, _SIDE))
        record = host.launch_record(blocks=blocks, threads=BLOCK, shared=2 * _SIDE * _DEPTH * dtype.bytes)
        host.launch(host.kernel(slots, _tiled_product(host.device, dtype)), record, parameter)


def _try_cublas(host: DeviceHost, a: View, b: View, c: View, is_left: Variable) -> None:
    """cuBLAS reads columns where NumPy has rows, so it is asked for the transpose: `b.T @ a.T`."""
    out, integers, dtype = host.out, host.integers, c.buffer.dtype
    (count, m, n), k = c.shape, a.shape[2]

    def narrow(value: str) -> str:
        return f"i32 {out.pure(f'trunc i64 {value} to i32')}"

    def in_range(size: Size, least: Size) -> list[Size]:
        return [size - least, _LARGEST_INT - size]

    handle = host.read(host.stream, StreamSlot.BLAS, "ptr")
    fits = integers.holds(
        [*(bound for size in (count, m, n, k) for bound in in_range(size, ONE)), a.strides[0], b.strides[0]]
    )
    fits = out.value(f"and i1 {fits}, {out.value(f'icmp ne ptr {handle}, null')}")
    flags, operands = [], []
    for view in (b, a):
        (batch, row, column), (_, rows, columns) = view.strides, view.shape
        is_plain = integers.holds([column - 1, 1 - column, *in_range(row, columns)])
        is_transposed = integers.holds([row - 1, 1 - row, *in_range(column, rows)])
        fits = out.value(f"and i1 {fits}, {out.value(f'or i1 {is_plain}, {is_transposed}')}")
        flags.append(narrow(integers.select(is_plain, "0", "1")))
        leading = integers.select(is_plain, host.value(row), host.value(column))
        operands += [f"ptr {host.start_of(view)}", narrow(leading), f"i64 {host.value(batch)}"]
    with out.when(fits):
        one, zero = (f"ptr {storage.table(host.module, Buffer.holding(dtype.numpy.type(each)))}" for each in (1, 0))
        result = [f"ptr {host.start_of(c)}", narrow(host.value(n)), f"i64 {host.value(m * n)}"]
        extents = [narrow(host.value(size)) for size in (n, m, k)]
        arguments = [f"ptr {handle}", *flags, *extents, one, *operands, zero, *result, narrow(host.value(count))]
        function = host.read(host.stream, StreamSlot.PRODUCTS + PRODUCT_DTYPES.index(dtype), "ptr")
        status = out.value(f"call i32 {function}({', '.join(arguments)})")
        is_left.set(Vec(DType.BOOL, 1, (out.value(f"icmp ne i32 {status}, 0"),)))


def _tiled_product(module: ModuleWriter, dtype: DType) -> str:
    out = DeviceFunction(module)
    op, memory, vectors = out.op, DeviceMemory(out), VectorEmitter(out)
    given = {name: out.word("%parameter", slot) for slot, name in enumerate(_FIELDS, len(ParameterSlot))}

    def divide(number: str, by: str | int) -> tuple[str, str]:
        return op("udiv", number, str(by)), op("urem", number, str(by))

    def affine(*terms: tuple[str, str | int]) -> str:
        total = "0"
        for index, step in terms:
            total = op("add", total, op("mul", index, str(step)))
        return total

    def element(start: str, *terms: tuple[str, str | int]) -> str:
        return memory.advance(start, dtype, affine(*terms))

    def tiles(extent: str) -> str:
        return op("udiv", op("add", given[extent], str(_SIDE - 1)), str(_SIDE))

    rest, tile_column = divide(out.value("call i64 @gpu.block()"), tiles("n"))
    batch, tile_row = divide(rest, tiles("m"))
    own_row, own_column = divide(out.thread, _SIDE // _OWN)
    slices = {"a": out.shared, "b": memory.advance(out.shared, dtype, _SIDE * _DEPTH)}  # each is depth by side

    def stage(name: str, tile: str, extent: str, along: str, down: str, first: str) -> None:
        """Past either end stand zeros."""
        for turn in range(_SIDE * _DEPTH // BLOCK):
            number = op("add", out.thread, str(turn * BLOCK))
            # Adjacent threads read along a row, which is most often contiguous.
            side, depth = divide(number, _DEPTH) if name == "a" else divide(number, _SIDE)[::-1]
            across, deep = op("add", op("mul", tile, str(_SIDE)), side), op("add", first, depth)
            found = Variable(out, vectors.constant(0, dtype, 1))
            with out.when(out.both(op("icmp slt", across, given[extent]), op("icmp slt", deep, given["k"]))):
                terms = (batch, given[f"{name}_batch"]), (across, given[along]), (deep, given[down])
                found.set(memory.load_each(dtype, [element(out.in_global_memory(given[name]), *terms)], True))
            memory.store_each(found.get(), [element(slices[name], (depth, _SIDE), (side, 1))])

    def multiply_add(x: Vec, y: Vec, total: Vec) -> Vec:
        fused = PRIMITIVES["fma", "f"](out, x, y, total) if dtype.kind == "f" else None
        return fused or vectors.apply(elementwise.add, [total, vectors.apply(elementwise.mul, [x, y], {})], {})

    totals = [Variable(out, vectors.constant(0, dtype, _OWN)) for _ in range(_OWN)]
    with out.loop("0", given["k"], str(_DEPTH)) as first:
        stage("a", tile_row, "m", "a_row", "a_column", first)
        stage("b", tile_column, "n", "b_column", "b_row", first)
        out.barrier()
        with out.loop("0", str(_DEPTH)) as depth:
            left = element(slices["a"], (depth, _SIDE), (own_row, _OWN))
            right = element(slices["b"], (depth, _SIDE), (own_column, _OWN))
            x, y = (memory.load_wide(dtype, each, _OWN, False) for each in (left, right))
            for lane, total in enumerate(totals):
                total.set(multiply_add(vectors.splat(memory.lane(x, lane), _OWN), y, total.get()))
        out.barrier()
    for lane, total in enumerate(totals):
        row = op("add", affine((tile_row, _SIDE), (own_row, _OWN)), str(lane))
        for at in range(_OWN):
            column = op("add", affine((tile_column, _SIDE), (own_column, _OWN)), str(at))
            with out.when(out.both(op("icmp slt", row, given["m"]), op("icmp slt", column, given["n"]))):
                terms = (op("add", op("mul", batch, given["m"]), row), given["n"]), (column, 1)
                memory.store_each(memory.lane(total.get(), at), [element(out.in_global_memory(given["c"]), *terms)])
    out.do("ret void")
    return out.body()
