"""A program's kernels and tables, loaded onto one GPU."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fuseir.errors import FuseIRError
from fuseir.ir.cuda_frame import BLOCK, EXCHANGE_BYTES
from fuseir.runtime.cuda.devices import Stream


@dataclass(frozen=True)
class DeviceImage:
    code: str  # PTX, or LLVM text for the simulator
    kernels: int
    tables: Sequence[str]  # in hexadecimal
    has_products: bool


class Module:
    """It is unloaded when this object dies."""

    def __init__(self, image: DeviceImage, stream: Stream) -> None:
        driver, tables = stream.driver, [np.frombuffer(bytes.fromhex(each), np.uint8) for each in image.tables]
        module = driver.get("cuModuleLoadData", image.code.encode()) if image.kernels else 0
        addresses: list[int] = []
        weakref.finalize(self, _unload, stream.device.stream(0), module, addresses).atexit = False
        for table in tables:
            addresses.append(stream.allocate(table.size))
            stream.upload(addresses[-1], table)
        if tables:  # other streams will read them
            driver.call("cuStreamSynchronize", stream.handle)
        words = addresses[::-1]
        for number in range(image.kernels):
            function = driver.get("cuModuleGetFunction", module, f"kernel{number}".encode())
            query = "cuOccupancyMaxActiveBlocksPerMultiprocessor", function, BLOCK, EXCHANGE_BYTES
            words += [function, driver.get(*query, type=ctypes.c_int) * stream.device.multiprocessors]
        self._words = (ctypes.c_uint64 * len(words))(*words)
        self.handles = ctypes.addressof(self._words) + 8 * len(tables)


def _unload(stream: Stream, module: int, tables: Sequence[int]) -> None:
    with suppress(FuseIRError), stream.device:
        stream.driver.call("cuCtxSynchronize")  # its kernels may still be waiting to run
        for table in tables:
            stream.free(table)
        if module:
            stream.driver.call("cuModuleUnload", module)
