"""Finds the way to hold NumPy's BLAS to one thread, for `native/blas_threads.ll`."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from ctypes import c_int, c_void_p

from fuseir.runtime import limits, threadpoolctl_hook
from fuseir.runtime.native import NativePart
from fuseir.runtime.system import system

Find = Callable[[str], int]  # the address of a function, or 0

_PTHREADS, _OPENMP = 1, 2  # from `openblas_get_parallel`
_MOST_CALLERS = 64  # as in `native/matmul.ll`
_PREFETCHED_BYTES = 2 << 20


def share_threads(part: NativePart, find: Find, find_as_spelt: Find) -> None:
    """Any other BLAS gets each product whole. OpenBLAS built without threads must not be called from two."""
    get_kind = find_as_spelt("openblas_get_parallel")
    kind = get_kind and ctypes.CFUNCTYPE(c_int)(get_kind)()
    if kind == _PTHREADS:
        is_held = _hold_for_process(part, *(find_as_spelt(f"openblas_{x}_num_threads") for x in ("get", "set")))
    elif kind == _OPENMP and system.OPENMP_COUNTS_BY_THREAD:
        is_held = _hold_for_thread(part, find("omp_get_max_threads"), find("omp_set_num_threads"))
    else:
        is_held = not get_kind and _hold_for_thread(part, 0, find("MKL_Set_Num_Threads_Local"))
    if is_held:
        # Tiles come in powers of two, so other numbers of cores need smaller ones to stay evenly busy.
        cpus = limits.usable_cpus()
        part.word("fuseir_blas_tiles").value = cpus if cpus.bit_count() == 1 else 2 * cpus
        _map_work_buffers(find, min(cpus, _MOST_CALLERS))


def _hold_for_thread(part: NativePart, get: int, put: int) -> bool:
    part.word("fuseir_blas_get_own_threads").value = put and get
    part.word("fuseir_blas_set_own_threads").value = put
    return bool(put)


def _hold_for_process(part: NativePart, get: int, put: int) -> bool:
    if not (get and put):
        return False
    part.word("fuseir_blas_get_threads").value = get
    part.word("fuseir_blas_set_threads").value = put

    def end_other_threads_holds() -> None:
        if former := part.word("fuseir_blas_former_threads").value:
            ctypes.CFUNCTYPE(None, c_int)(put)(former)
        for name in ("lock", "holders", "former_threads"):
            part.word(f"fuseir_blas_{name}").value = 0

    system.at_fork(after_in_child=end_other_threads_holds)
    swap = part.function("fuseir_blas_swap_lasting_threads", c_int, c_int)
    threadpoolctl_hook.redirect({get: lambda: swap(0), put: lambda count: swap(count or -1)})
    return True


def _map_work_buffers(find: Find, count: int) -> None:
    """OpenBLAS's kernels prefetch past the part of their buffer that they have filled. While those pages are
    unmapped, each prefetch walks the page table, and a mid-sized product runs at a third of its speed.
    Reading a byte of each maps the shared zero page, which takes no memory.
    """
    alloc, free = find("blas_memory_alloc"), find("blas_memory_free")
    if alloc and free:
        buffers = [ctypes.CFUNCTYPE(c_void_p, c_int)(alloc)(0) for _ in range(count)]
        for buffer in filter(None, buffers):
            bytes(memoryview((ctypes.c_char * _PREFETCHED_BYTES).from_address(buffer)).cast("B")[:: mmap.PAGESIZE])
            ctypes.CFUNCTYPE(None, c_void_p)(free)(buffer)
