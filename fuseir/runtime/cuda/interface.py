"""What is used of the CUDA driver's interface, as `cuda.h` declares it. Each function gives an error code."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from enum import IntEnum

_P = c_void_p  # a pointer, a handle, or an address on the device
_GEOMETRY = (c_uint,) * 7  # the grid's three extents, a block's three, and its bytes of shared memory

FUNCTIONS: dict[str, tuple[type, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, _P),
    "cuDeviceGet": (_P, c_int),
    "cuDeviceGetAttribute": (_P, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_P, c_int),
    "cuCtxPushCurrent_v2": (_P,),
    "cuCtxPopCurrent_v2": (_P,),
    "cuCtxSynchronize": (),
    "cuStreamSynchronize": (_P,),
    "cuModuleLoadData": (_P, c_char_p),
    "cuModuleUnload": (_P,),
    "cuModuleGetFunction": (_P, _P, c_char_p),
    "cuMemPoolCreate": (_P, _P),
    "cuMemPoolSetAttribute": (_P, c_int, _P),
    "cuMemPoolTrimTo": (_P, c_size_t),
    "cuMemAllocFromPoolAsync": (_P, c_size_t, _P, _P),
    "cuMemFreeAsync": (_P, _P),
    "cuMemsetD8Async": (_P, c_ubyte, c_size_t, _P),
    "cuMemcpyHtoDAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemcpyDtoHAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemcpyDtoDAsync_v2": (_P, _P, c_size_t, _P),
    "cuLaunchKernel": (_P, *_GEOMETRY, _P, _P, _P),
    "cuLaunchCooperativeKernel": (_P, *_GEOMETRY, _P, _P),
}

OUT_OF_MEMORY, INVALID_DEVICE, LAUNCH_FAILED = 2, 101, 719
RELEASE_THRESHOLD = 4  # of a memory pool
PER_THREAD_STREAM = 2  # a handle that means another stream on each thread


class Attribute(IntEnum):
    MULTIPROCESSOR_COUNT = 16
    COMPUTE_CAPABILITY_MAJOR = 75
    MEMORY_POOLS_SUPPORTED = 115


class PoolProperties(ctypes.Structure):
    _fields_ = (
        ("allocation_type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("reserved", c_ubyte * 72),
    )

    @staticmethod
    def on(ordinal: int) -> PoolProperties:
        pinned = on_a_device = 1
        return PoolProperties(pinned, 0, on_a_device, ordinal)
