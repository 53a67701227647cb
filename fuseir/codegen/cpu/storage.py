"""Where buffers live: on the stack, on the heap, or in the object's own data."""

from __future__ import annotations

from fuseir.codegen.cpu.memory import element_type, part_count
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.writer import FunctionWriter, ModuleWriter
from fuseir.ir.cuda_frame import CUDA_FUNCTIONS
from fuseir.ir.frame import RUNTIME_FUNCTIONS
from fuseir.ir.sizes import product
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer


def call_runtime(out: FunctionWriter, name: str, *arguments: str) -> str:
    signature = RUNTIME_FUNCTIONS.get(name) or CUDA_FUNCTIONS[name]
    returns = signature.split()[0]
    out.module.declare(f"declare {signature} nounwind")
    call = f"call {returns} @{name}({', '.join(arguments)})"
    if returns != "void":
        return out.value(call)
    out.do(call)
    return ""


def fits_stack(buffer: Buffer, most_bytes: int) -> bool:
    size = buffer.type.bytes.constant
    return size is not None and size <= most_bytes


def on_stack(out: FunctionWriter, buffer: Buffer) -> str:
    count = max(1, buffer.type.count.constant or 0) * part_count(buffer.dtype)
    return out.stack_slot(f"[{count} x {element_type(buffer.dtype)}]", 8 if count <= 4 else 64)


def table(module: ModuleWriter, buffer: Buffer) -> str:
    data = buffer.data.tobytes()
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return module.define("table", "", f' = internal constant [{len(data)} x i8] c"{escaped}", align 64')


def byte_count(integers: Integers, type: TensorType) -> str:
    """Negative if it overflows, which makes the allocation fail."""
    out = integers.out
    fixed = product(extent for extent in type.shape if extent.constant is not None) * type.dtype.bytes
    total = integers.value(fixed) if (fixed.constant or 0) < 2**63 else "-1"
    for extent in type.shape:
        if extent.constant is None:
            out.module.declare("declare {i64, i1} @llvm.umul.with.overflow.i64(i64, i64)")
            pair = out.pure(f"call {{i64, i1}} @llvm.umul.with.overflow.i64(i64 {total}, i64 {integers.value(extent)})")
            overflowed, low = (out.pure(f"extractvalue {{i64, i1}} {pair}, {at}") for at in (1, 0))
            total = integers.select(overflowed, "-1", low)
    return total
