"""The contract between generated code and the runtime.

A program is one function, `i32 @run(ptr frame)`, which returns a `Status` or, above zero, the number
of a failed check. The frame is an array of i64:

- `RUNTIME_SLOTS` that only the runtime reads;
- `SHOWN_SLOTS` where a failed check leaves the sizes for its message;
- for each parameter: the address of its data, its extents, and its strides in elements;
- for each result: the address of its data, and its extents.

The runtime checks each argument against its `Passing` and fills in its slots; a scalar gets an
address too. `run` checks the sizes. It allocates each `Holder.ARRAY` result with `fuseir_alloc` and,
if it returns `OK`, gives that memory to the caller. For any other result, the runtime has already put the
address of 16 bytes in the slot. `run` is entered with the GIL held; the runtime lets go of it when
the work proves long, and takes it back after `run` returns.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate

from fuseir.ir.convention import Convention
from fuseir.ir.types import DType

RUNTIME_SLOTS = 8
SHOWN_SLOTS = 4
FRESH_ZERO_BYTES = 32 << 20  # smaller zeros are written, as the C library writes NumPy's
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DType)}


class Status(IntEnum):
    OK = 0
    REFUSED = -1  # the sizes are not this program's; nothing has been written
    NO_MEMORY = -2
    RAISED = -3  # a Python exception is set


class ContextSlot(IntEnum):
    """The first slots of a nest's context. The sizes and buffers that it takes from the host follow."""

    TRIPS = 0  # of the divided loop, in each chunk
    CHUNKS = 1
    PARTS = 2  # the log2 of the number of parts of a subdivided loop
    WORK = 3  # in additions
    GRANULE = 4  # a power of two that divides TRIPS
    STREAM = 5  # the address bits that forbid a streaming store
    FRAME = 6
    STOPPED = 7  # a chunk that has stopped early, or -1


# What the runtime offers to generated code. Each function that returns i32 returns a Status.
RUNTIME_FUNCTIONS = {
    # (bytes) -> memory aligned to 64 bytes, or null. Any thread may call it; a negative size gives null.
    "fuseir_alloc": "ptr @fuseir_alloc(i64)",
    # (bytes, where to store 0 or 1). As `fuseir_alloc`. It stores 0 if the memory is fresh, and so holds zeros.
    "fuseir_alloc_zeros": "ptr @fuseir_alloc_zeros(i64, ptr)",
    # (memory or null)
    "fuseir_free": "void @fuseir_free(ptr)",
    # () -> how many threads a launch may use
    "fuseir_threads": "i64 @fuseir_threads()",
    # (frame, tasks, task count). A task is {ptr function, ptr context, i64 chunks}. Calls each
    # `i32 function(ptr context, i64 chunk)` once for each chunk, on any thread, and without the GIL.
    "fuseir_launch": "i32 @fuseir_launch(ptr, ptr, i64)",
    # (frame, tasks, task count, the least work for threads, log2 of the least for a chunk). Decides the chunks of
    # one nest or more, and runs them. It finds the whole extent in TRIPS, and the log2 of a bound in CHUNKS and PARTS.
    "fuseir_run_nests": "i32 @fuseir_run_nests(ptr, ptr, i64, i64, i64)",
    # The same for one nest that may stop early. It tries the first trips on this thread, before it wakes others.
    "fuseir_run_until_settled": "i32 @fuseir_run_until_settled(ptr, ptr, i64, i64, i64)",
    # (frame). Called now and then in long work: lets go of the GIL, and runs pending signal handlers.
    "fuseir_poll": "i32 @fuseir_poll(ptr)",
    # (frame). Either does nothing if the GIL is so already.
    "fuseir_take_gil": "void @fuseir_take_gil(ptr)",
    "fuseir_drop_gil": "void @fuseir_drop_gil(ptr)",
    # (frame, dtype code, m, n, k, a, a's row and column strides, b, b's row and column strides, c).
    # c = a @ b for f32, f64, c64 or c128, with any strides and sizes; c is dense and row-major.
    "fuseir_matmul": "i32 @fuseir_matmul(ptr, i64, i64, i64, i64, ptr, i64, i64, ptr, i64, i64, ptr)",
    # (order, columns of b, a, pivots, b) and (order, a, pivots) -> 0 on success. LAPACK's `dgesv` and `dgetrf`,
    # for dense matrices stored by columns.
    "fuseir_solve": "i64 @fuseir_solve(i64, i64, ptr, ptr, ptr)",
    "fuseir_factorize": "i64 @fuseir_factorize(i64, ptr, ptr)",
    # (frame, routine number, descriptors). The descriptors are i64: the counts of inputs and of outputs,
    # then for each array its dtype code, rank, address, extents, and strides in elements.
    "fuseir_library": "i32 @fuseir_library(ptr, i64, ptr)",
}


def inner_loop_symbol(name: str, loop: str) -> str:
    """What a program imports for a `ufunc` op: two words, which hold the loop's function and its data."""
    return f"{name}:{loop}"


@dataclass(frozen=True)
class FrameLayout:
    """The first slot of each parameter and result."""

    params: tuple[int, ...]
    results: tuple[int, ...]
    slots: int

    @staticmethod
    def of(convention: Convention) -> FrameLayout:
        widths = [*(1 + 2 * each.rank for each in convention.params), *(1 + each.rank for each in convention.results)]
        *starts, end = accumulate(widths, initial=RUNTIME_SLOTS + SHOWN_SLOTS)
        return FrameLayout(tuple(starts[: len(convention.params)]), tuple(starts[len(convention.params) :]), end)
