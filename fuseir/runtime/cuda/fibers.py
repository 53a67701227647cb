"""Compiles kernels for this CPU, and runs their threads as fibers. `native/fibers.ll` does the running."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from array import array

from fuseir.errors import DeviceError
from fuseir.ir.cuda_frame import BLOCK, BLOCKS_PER_MULTIPROCESSOR
from fuseir.runtime.host import host_target
from fuseir.runtime.loader import LoadedCode
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart, compile_text
from fuseir.runtime.records import SIMULATION

# What is added to an address to make it the device's. Host code faults on the sum, and a kernel on a host's address.
DEVICE_OFFSET = 1 << 52
RESIDENT_BLOCKS, MOST_SHARED_BYTES = BLOCKS_PER_MULTIPROCESSOR, 48 << 10
_FIBER_BYTES = (64 << 10) + 64 * 5  # an odd number of cache lines, so that the fibers fall in different sets

_GPU_ONLY = re.compile(r"^; ----$.*^; ----$|^target triple = [^\n]*|ptx_kernel |byval\(\[\d+ x i64\]\) ", re.M | re.S)
_KERNEL = re.compile(r"@(kernel\d+)\(ptr byval\(\[(\d+) x i64\]\)")
_PRIMITIVES = f"""
declare i64 @fuseir_gpu_thread()
declare i64 @fuseir_gpu_block()
declare ptr @fuseir_gpu_shared()
declare void @fuseir_gpu_barrier()
declare void @fuseir_gpu_pause()
declare i32 @fuseir_gpu_shuffle(i32, i32)
declare i32 @fuseir_gpu_ballot(i32)

define internal ptr @gpu.global(i64 %address) alwaysinline {{
  %real = sub i64 %address, {DEVICE_OFFSET}
  %pointer = inttoptr i64 %real to ptr
  ret ptr %pointer
}}

define internal i32 @gpu.ballot(i1 %vote) alwaysinline {{
  %wide = zext i1 %vote to i32
  %votes = call i32 @fuseir_gpu_ballot(i32 %wide)
  ret i32 %votes
}}

define internal void @gpu.fence() alwaysinline {{
  ret void
}}
"""


class FencedMemory:
    """Bytes that end just before a page which cannot be touched."""

    def __init__(self, count: int, copies: int = 1) -> None:
        usable = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
        self.step = usable + mmap.PAGESIZE
        self._pages = mmap.mmap(-1, self.step * copies, mmap.MAP_PRIVATE | mmap.MAP_ANON)
        self.end = ctypes.addressof(ctypes.c_char.from_buffer(self._pages)) + usable  # of the first copy
        for copy in range(copies):
            _libc().mprotect(ctypes.c_void_p(self.end + copy * self.step), ctypes.c_size_t(mmap.PAGESIZE), 0)

    def last(self, count: int) -> int:
        """The address of so many bytes, aligned to 16 and as near to the fence as that allows."""
        return (self.end - count) & -16


@once
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@once
def _native() -> NativePart:
    return NativePart(["fibers"], {})


class Kernel:
    def __init__(self, code: LoadedCode, name: str, slots: int, is_bounded: bool) -> None:
        self.is_bounded = is_bounded  # in its registers
        self.code, self.address, self.parameter_bytes = code, code.addresses[name], 8 * slots


def compile_kernels(llvm: str) -> dict[str, Kernel]:
    slots = {name: int(count) for name, count in _KERNEL.findall(llvm)}
    text = re.sub(r"@gpu\.(?=thread|block|shared|barrier|pause|shuffle)", "@fuseir_gpu_", _GPU_ONLY.sub("", llvm))
    code = LoadedCode(compile_text(text + _PRIMITIVES, host_target()), _native().addresses, slots)
    return {name: Kernel(code, name, count, "nvvm.minctasm" in llvm) for name, count in slots.items()}


class Fibers:
    """Only one thread may use these at a time."""

    def __init__(self) -> None:
        if os.name == "nt":
            raise DeviceError("the GPU simulator does not run on Windows", help="unset FUSEIR_CUDA_SIMULATOR")
        self._shared = FencedMemory(MOST_SHARED_BYTES, RESIDENT_BLOCKS)
        self._renew()

    def _renew(self) -> None:
        self._stacks = FencedMemory(_FIBER_BYTES * BLOCK * RESIDENT_BLOCKS)

    def run(
        self, kernel: Kernel, parameter: bytes, blocks: int, threads: int, shared: int, together: int, backwards: bool
    ) -> None:
        words = array("q", parameter)
        record = SIMULATION.pack(
            kernel=kernel.address,
            parameter=words.buffer_info()[0],
            blocks=blocks,
            threads=threads,
            together=together,
            backwards=backwards,
            fibers=self._stacks.last(_FIBER_BYTES * BLOCK * RESIDENT_BLOCKS),
            fiber_bytes=_FIBER_BYTES,
            shared=self._shared.last(shared),
            shared_bytes=shared,
            shared_step=self._shared.step,
        )
        if not _native().function("fuseir_simulate", ctypes.c_int32, ctypes.c_char_p)(array("q", record).tobytes()):
            self._renew()
            raise DeviceError("in the simulator, a kernel's thread waits for one that never comes")
