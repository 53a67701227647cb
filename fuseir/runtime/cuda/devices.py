"""A GPU, with its memory pool, and the streams that work is put on."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import numpy as np

from fuseir.errors import DeviceError
from fuseir.ir.cuda_frame import BLOCKS_PER_MULTIPROCESSOR, COUNTERS, PRODUCT_DTYPES, StreamSlot
from fuseir.runtime.cuda import blas
from fuseir.runtime.cuda.driver import Driver
from fuseir.runtime.cuda.interface import (
    INVALID_DEVICE,
    PER_THREAD_STREAM,
    RELEASE_THRESHOLD,
    Attribute,
    PoolProperties,
)

Array = np.ndarray[Any, Any]

_OLDEST_CAPABILITY = 7
_WORKSPACE_BYTES = 2 << 20

_devices: dict[tuple[Driver, int], Device] = {}


def device_of(driver: Driver, ordinal: int) -> Device:
    return _devices.get((driver, ordinal)) or _devices.setdefault((driver, ordinal), Device(driver, ordinal))


def release_memory() -> None:
    """Give each pool's idle memory back to its GPU."""
    for device in list(_devices.values()):
        with device:
            device.driver.call("cuCtxSynchronize")
            device.driver.call("cuMemPoolTrimTo", device.pool, 0)


class Device:
    """`with` makes its context current. That is the primary one, which CuPy and torch use too."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.ordinal, found = driver, ordinal, ctypes.c_int()
        if (code := driver.functions["cuDeviceGet"](ctypes.byref(found), ordinal)) == INVALID_DEVICE:
            raise DeviceError(f"there is no GPU number {ordinal}")
        if code:
            driver.fail(code)
        has = {each: driver.get("cuDeviceGetAttribute", each, found, type=ctypes.c_int) for each in Attribute}
        if has[Attribute.COMPUTE_CAPABILITY_MAJOR] < _OLDEST_CAPABILITY or not has[Attribute.MEMORY_POOLS_SUPPORTED]:
            raise DeviceError(f"GPU {ordinal} needs compute capability {_OLDEST_CAPABILITY}.0, and memory pools")
        self.multiprocessors = has[Attribute.MULTIPROCESSOR_COUNT]
        self._context = driver.get("cuDevicePrimaryCtxRetain", found)
        self._push, self._pop = (driver.functions[f"cuCtx{verb}Current_v2"] for verb in ("Push", "Pop"))
        self._streams: dict[object, Stream] = {}
        with self:
            self.pool = driver.get("cuMemPoolCreate", ctypes.byref(PoolProperties.on(ordinal)))
            # Otherwise the pool would give its memory back at each wait, and take it again in the next call.
            driver.call("cuMemPoolSetAttribute", self.pool, RELEASE_THRESHOLD, ctypes.byref(ctypes.c_int64(-1)))

    def __enter__(self) -> None:
        if code := self._push(self._context):
            self.driver.fail(code)

    def __exit__(self, *_: object) -> None:
        self._pop(None)

    def stream(self, handle: int) -> Stream:
        key = (handle, threading.get_ident()) if handle == PER_THREAD_STREAM else handle
        return self._streams.get(key) or self._streams.setdefault(key, Stream(self, handle))


class Stream:
    """Its methods need the device's context."""

    def __init__(self, device: Device, handle: int) -> None:
        self.device, self.driver, self.handle = device, device.driver, handle
        self._record = (ctypes.c_uint64 * (StreamSlot.PRODUCTS + len(PRODUCT_DTYPES)))()
        self._has_looked_for_blas = bool(self.driver.simulator)
        self.record = ctypes.addressof(self._record)
        counters = self.allocate(4 * COUNTERS + _WORKSPACE_BYTES)
        self.driver.call("cuMemsetD8Async", counters, 0, 4 * COUNTERS, handle)
        workspace, resident = counters + 4 * COUNTERS, BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors
        self._record[: StreamSlot.BLAS] = [handle, device.pool, counters, workspace, _WORKSPACE_BYTES, resident]

    def open_blas(self) -> None:
        if not self._has_looked_for_blas:
            if found := blas.open_on(self.handle):
                self._record[StreamSlot.BLAS :] = [*found]
            self._has_looked_for_blas = True

    def allocate(self, count: int) -> int:
        return self.driver.get("cuMemAllocFromPoolAsync", max(count, 1), self.device.pool, self.handle)

    def free(self, address: int) -> None:
        self.driver.call("cuMemFreeAsync", address, self.handle)

    def upload(self, target: int, dense: Array) -> None:
        """The driver has taken the bytes of ordinary memory when this returns."""
        if dense.size:
            self.driver.call("cuMemcpyHtoDAsync_v2", target, dense.ctypes.data, dense.nbytes, self.handle)

    def download(self, dense: Array, source: int) -> None:
        if dense.size:
            self.driver.call("cuMemcpyDtoHAsync_v2", dense.ctypes.data, source, dense.nbytes, self.handle)
            self.wait()

    def wait(self) -> None:
        self.driver.call("cuStreamSynchronize", self.handle)

    def copy(self, target: int, source: int, count: int) -> None:
        if count:
            self.driver.call("cuMemcpyDtoDAsync_v2", target, source, count, self.handle)
