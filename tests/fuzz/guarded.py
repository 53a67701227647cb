"""Memory that shows misuse: arrays against unreadable pages, and a heap that checks its blocks."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from fuseir.ir.convention import Packing
from fuseir.runtime.core import core
from tests.systems import protect_page

_POISON = 0xA5
_CANARY = bytes([_POISON]) * 64


def fenced_bytes(count, at_end):
    """Bytes between two unreadable pages, touching the one after them or the one before."""
    page = mmap.PAGESIZE
    room = -(-count // page) * page
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * page, access=mmap.ACCESS_COPY), np.uint8)
    for fence in (0, page + room):
        protect_page(whole.ctypes.data + fence)
    start = page + room - count if at_end else page
    return whole[start : start + count]


def place(array, passing, random, at_end):
    """A copy that `passing` takes, with its first or last byte against a fence; and all the bytes that it spans."""
    strides, step = [0] * array.ndim, array.itemsize
    for axis in reversed(passing.order):
        is_free = passing.packing is Packing.STRIDED or (passing.packing is Packing.ROWS and axis != passing.order[-1])
        if is_free:
            step = step * random.choice([1, 1, 2]) + array.itemsize * random.choice([0, 0, 1])
        strides[axis] = -step if is_free and random.random() < 0.3 else step
        step *= max(array.shape[axis], 1)
    travels = [stride * (extent - 1) for stride, extent in zip(strides, array.shape, strict=True)] if array.size else []
    spanned = fenced_bytes(sum(map(abs, travels)) + array.itemsize * bool(array.size), at_end)
    spanned[:] = _POISON
    copy = np.ndarray(array.shape, array.dtype, spanned, -sum(min(travel, 0) for travel in travels), strides)
    copy[...] = array
    return copy, spanned


class CheckedHeap:
    """Stands between programs and the allocator. New blocks are poisoned, and followed by a canary."""

    def __init__(self):
        self.live, self.faults = {}, []
        self._alloc = core().function("fuseir_alloc", ctypes.c_void_p, ctypes.c_int64)
        self._free = core().function("fuseir_free", None, ctypes.c_void_p)
        self._callbacks = {
            "fuseir_alloc": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)(self.alloc),
            "fuseir_alloc_zeros": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)(self.alloc_zeros),
            "fuseir_free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.free),
        }

    @contextmanager
    def linked(self):
        """Programs that are loaded meanwhile use this heap."""
        addresses = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in self._callbacks.items()}
        stand_in = mock.Mock(addresses=core().addresses | addresses)
        with mock.patch("fuseir.runtime.program.core", lambda: stand_in):
            yield

    def alloc(self, count):
        address = self._alloc(count + len(_CANARY)) if 0 <= count < 1 << 30 else None
        if address:
            ctypes.memset(address, _POISON, count + len(_CANARY))
            self.live[address] = count
        return address

    def alloc_zeros(self, count, is_dirty):
        """Some sizes get fresh zeros, and the others a used block."""
        address, is_fresh = self.alloc(count), count % 3 == 0
        if address and is_fresh:
            ctypes.memset(address, 0, count)
        ctypes.c_int64.from_address(is_dirty).value = not is_fresh
        return address

    def free(self, address):
        if address and self._check(address):
            ctypes.memset(address, _POISON, self.live.pop(address))
            self._free(address)

    def settle(self, results):
        """What went wrong during a call that gave these results."""
        for result in results:
            if isinstance(result, np.ndarray) and self._check(result.ctypes.data):
                del self.live[result.ctypes.data]
        faults = [*self.faults, *(f"leaked {count} bytes" for count in self.live.values())]
        self.live, self.faults = {}, []
        return faults

    def _check(self, address):
        if address not in self.live:
            self.faults.append("freed or returned memory that it does not own")
            return False
        if ctypes.string_at(address + self.live[address], len(_CANARY)) != _CANARY:
            self.faults.append(f"wrote past the end of a block of {self.live[address]} bytes")
        return True
