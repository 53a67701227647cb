"""A program's kernels and tables on one GPU. Each variant of a kernel is compiled and loaded when it is first run."""

from __future__ import annotations

import ctypes
import re
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fuseir.errors import FuseIRError
from fuseir.ir.cuda_frame import VARIANTS, specialised
from fuseir.runtime import cache, objects
from fuseir.runtime.cuda.devices import Stream
from fuseir.runtime.host import gpu_target


@dataclass(frozen=True)
class DeviceImage:
    kernels: Sequence[str]  # a module of LLVM text for each
    tables: Sequence[str]  # in hexadecimal
    has_products: bool


def _cached_ptx(llvm: str) -> bytes:
    key = ("ptx", llvm)
    if (ptx := cache.load(key)) is None:
        cache.store(key, ptx := objects.ptx(llvm, gpu_target()).encode())
    return ptx


class Module:
    """All is unloaded when this object dies."""

    def __init__(self, image: DeviceImage, stream: Stream) -> None:
        self._driver, self._kernels = stream.driver, image.kernels
        self._loaded: list[int] = []
        tables: list[int] = []
        weakref.finalize(self, _unload, stream.device.stream(0), self._loaded, tables).atexit = False
        for table in (np.frombuffer(bytes.fromhex(each), np.uint8) for each in image.tables):
            tables.append(stream.allocate(table.size))
            stream.upload(tables[-1], table)
        if tables:  # other streams will read them
            stream.wait()
        self._words = (ctypes.c_uint64 * (len(tables) + VARIANTS * len(image.kernels)))(*reversed(tables))
        self.handles = ctypes.addressof(self._words) + 8 * len(tables)

    def fill(self, handle: int) -> None:
        """Load the variant whose function belongs at this address, if that is among this module's handles."""
        kernel, variant = divmod((handle - self.handles) // 8, VARIANTS)
        if 0 <= kernel < len(self._kernels):
            driver, llvm = self._driver, specialised(self._kernels[kernel], variant)
            module = driver.get("cuModuleLoadData", llvm.encode() if driver.simulator else _cached_ptx(llvm))
            self._loaded.append(module)
            (name,) = re.findall(r"ptx_kernel void @(\w+)", llvm)
            ctypes.c_uint64.from_address(handle).value = driver.get("cuModuleGetFunction", module, name.encode())


def _unload(stream: Stream, modules: Sequence[int], tables: Sequence[int]) -> None:
    with suppress(FuseIRError), stream.device:
        stream.driver.call("cuCtxSynchronize")  # its kernels may still be waiting to run
        for table in tables:
            stream.free(table)
        for module in modules:
            stream.driver.call("cuModuleUnload", module)
