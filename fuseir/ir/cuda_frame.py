"""The contract between a program for a GPU and the runtime. It extends `fuseir.ir.frame`.

The host program is a `run` function like any other, whose arrays hold addresses on the device. Three kinds of
Python ints follow its parameters: the address of a stream's record; the address of its *handles*; and, for each
result on the device, the address of memory to put it in, or 0. In place of such a result it returns where it
is, and then its extents. Memory at any other address than the one offered is the caller's to free.

The handles are i64: for each kernel, the driver's function for each of its variants, or 0 until that is loaded.
Before them, counting down, stands the address of each constant table.

A kernel has one parameter, an array of i64 that starts with `ParameterSlot`.
"""

from __future__ import annotations

from enum import IntEnum, IntFlag

from fuseir.ir.convention import Convention, Holder, Passing
from fuseir.ir.types import DType

BLOCK, WARP = 256, 32  # threads
BLOCKS_PER_MULTIPROCESSOR = 3  # of a kernel whose blocks wait for each other: so many are sure to fit
# The start of a block's shared memory: 16 bytes for each thread to show to others, and a flag.
FLAG_OFFSET = 16 * BLOCK
EXCHANGE_BYTES = FLAG_OFFSET + 16
COUNTERS = 1 << 16  # i32, for blocks to count their arrivals in. Only the top bit of each may be set at rest


class Need(IntFlag):
    """What a launch needs beyond the usual. Code for the rest would cost registers, and the driver's time."""

    MISALIGNED = 1  # some piece of an array is not aligned for one wide access
    RAGGED = 2  # some loop is no whole number of pieces
    SPANNING = 4  # some team spans blocks
    FAR_SCRATCH = 8  # some team's scratch is not in shared memory
    TURNS = 16  # some team takes several rows


# A variant's number is its needs, plus this times the bit length of its teams' size, if they have only one.
MEMBERS_UNIT = 32
VARIANTS = MEMBERS_UNIT * (BLOCK.bit_length() + 1)


def specialised(kernels: str, variant: int) -> str:
    """Their LLVM text says `$RAGGED` and so on for an i1, and `$MEMBERS` for the size of a team or 0."""
    for need in Need:
        kernels = kernels.replace(f"${need.name}", str(bool(variant & need)).lower())
    return kernels.replace("$MEMBERS", str(1 << variant // MEMBERS_UNIT >> 1))


class ParameterSlot(IntEnum):
    WORKSPACE = 0  # the runtime fills in these two
    COUNTERS = 1


class LaunchSlot(IntEnum):
    BLOCKS = 0  # if there are none, nothing is launched
    THREADS = 1
    SHARED = 2  # bytes for each block
    WORKSPACE = 3  # bytes, which last for this launch
    COOPERATIVE = 4  # the blocks wait for each other, so all must run at once
    VARIANT = 5


class StreamSlot(IntEnum):
    HANDLE = 0
    POOL = 1
    COUNTERS = 2
    WORKSPACE = 3
    WORKSPACE_BYTES = 4
    RESIDENT = 5  # the most blocks in a cooperative launch
    BLAS = 6  # cuBLAS's handle, or null
    PRODUCTS = 7  # from here on, its `gemmStridedBatched` for each of `PRODUCT_DTYPES`


PRODUCT_DTYPES = (DType.F32, DType.F64, DType.C64, DType.C128)

# Each function that returns i32 returns a Status. The first two arguments are the frame and the stream's record.
# When the driver fails, they call `fuseir_library` with its error code, to raise the exception.
# They call it with minus the address of a handle, to have that loaded.
CUDA_FUNCTIONS = {
    # (.., bytes) -> memory on the device, or null. A negative size gives null.
    "fuseir_cuda_alloc": "ptr @fuseir_cuda_alloc(ptr, ptr, i64)",
    # (.., memory or null)
    "fuseir_cuda_free": "void @fuseir_cuda_free(ptr, ptr, ptr)",
    # (.., target, source, bytes), both on the device
    "fuseir_cuda_copy": "void @fuseir_cuda_copy(ptr, ptr, ptr, ptr, i64)",
    # (.., the kernel's handles, launch record, the kernel's parameter)
    "fuseir_cuda_launch": "i32 @fuseir_cuda_launch(ptr, ptr, ptr, ptr, ptr)",
    # (.., target on the host, source on the device, bytes). Waits for the stream, without the GIL.
    "fuseir_cuda_fetch": "i32 @fuseir_cuda_fetch(ptr, ptr, ptr, ptr, i64)",
}


def is_on_device(result: Passing) -> bool:
    return result.holder is not Holder.PYTHON


def host_convention(convention: Convention) -> Convention:
    """How the host program is called, for a function that is called like this."""
    number = Passing(DType.I64, holder=Holder.PYTHON)
    offered = [number for each in convention.results if is_on_device(each)]
    results = [[number] * (1 + each.rank) if is_on_device(each) else [each] for each in convention.results]
    return Convention(
        (*convention.params, number, number, *offered), tuple(each for group in results for each in group)
    )
