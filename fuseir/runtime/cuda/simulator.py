"""A CUDA driver whose GPU is this CPU, for tests. It is stricter than the real one.

The host cannot read its memory, which starts out as garbage and ends at a fence. Work runs only when something
waits for its stream. Threads and blocks run one after another: backwards, if FUSEIR_CUDA_SIMULATOR says so.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from fuseir.errors import DeviceError
from fuseir.ir.cuda_frame import BLOCK
from fuseir.runtime.cuda import fibers
from fuseir.runtime.cuda.fibers import DEVICE_OFFSET, FencedMemory, Fibers, Kernel
from fuseir.runtime.cuda.interface import FUNCTIONS, INVALID_DEVICE, LAUNCH_FAILED, OUT_OF_MEMORY, Attribute

_DEVICES, _MEMORY_BYTES = 2, 4 << 30
_LONGEST_QUEUE = 256
_MOST_BLOCKS, _MOST_PARAMETER_BYTES = 2**31 - 1, 4096
_POISON = 0xA5
_ERROR_TEXT = ctypes.create_string_buffer(b"an error in the simulator")
_ATTRIBUTES = {
    Attribute.MULTIPROCESSOR_COUNT: 1,
    Attribute.COMPUTE_CAPABILITY_MAJOR: 9,
    Attribute.MEMORY_POOLS_SUPPORTED: 1,
}


def _give(place: int, value: int, type: Any = ctypes.c_int64) -> None:
    type.from_address(place).value = value


def _require(condition: object, what: str) -> None:
    if not condition:
        raise DeviceError(f"the simulator refuses {what}")


class Simulator:
    """The methods that are named as the driver's take its arguments, with each pointer as an int."""

    def __init__(self) -> None:
        self.functions = {
            name: ctypes.CFUNCTYPE(ctypes.c_int, *params)(partial(self._call, getattr(self, name)))
            for name, params in FUNCTIONS.items()
        }
        self.allocations: dict[int, tuple[FencedMemory, int]] = {}  # with their sizes, by the device's address
        self.launches = self.waits = 0
        self._lock, self._thread = threading.RLock(), threading.local()
        self._queues: dict[int | None, list[Callable[[], object]]] = defaultdict(list)
        self._objects: dict[int, Any] = {}
        self._handles = itertools.count(1)
        self._fibers, self._is_draining = Fibers(), False

    def take_error(self) -> BaseException | None:
        """What made this thread's last call fail, which says more than its code."""
        error: BaseException | None = vars(self._thread).pop("error", None)
        return error

    def _call(self, method: Callable[..., int | None], *arguments: Any) -> int:
        try:
            with self._lock:
                return method(*arguments) or 0
        except BaseException as error:
            self._thread.error = error
            return LAUNCH_FAILED

    def _contexts(self) -> list[int]:
        stack: list[int] = vars(self._thread).setdefault("contexts", [])
        return stack

    def _enqueue(self, stream: int | None, work: Callable[[], object]) -> None:
        _require(self._contexts(), "work with no current context")
        self._queues[stream].append(work)
        if len(self._queues[stream]) > _LONGEST_QUEUE:
            self._drain(stream)

    def _drain(self, stream: int | None) -> None:
        # The collector may unload a module in the middle of a piece of work. What is queued must not overtake that.
        if self._is_draining:
            return
        queue, self._is_draining = self._queues[stream], True
        try:
            while queue:
                queue.pop(0)()
        finally:
            self._is_draining = False

    def _real(self, address: int, count: int) -> int:
        """Where the host finds these bytes of the device."""
        spans = ((start, size) for start, (_, size) in reversed([*self.allocations.items()]))
        _require(any(start <= address <= start + size - count for start, size in spans), "a copy outside its memory")
        return address - DEVICE_OFFSET

    def _keep(self, place: int, thing: Any) -> None:
        self._objects[handle := next(self._handles)] = thing
        _give(place, handle)

    # Devices

    def cuInit(self, flags: int) -> None:
        _require(flags == 0, "flags")

    def cuGetErrorString(self, code: int, place: int) -> None:
        _give(place, ctypes.addressof(_ERROR_TEXT))

    def cuDeviceGet(self, place: int, ordinal: int) -> int:
        _give(place, ordinal, ctypes.c_int)
        return 0 if 0 <= ordinal < _DEVICES else INVALID_DEVICE

    def cuDeviceGetAttribute(self, place: int, attribute: int, device: int) -> None:
        _give(place, _ATTRIBUTES[Attribute(attribute)], ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, place: int, device: int) -> None:
        _give(place, 1 + device)

    def cuCtxPushCurrent_v2(self, context: int) -> None:
        self._contexts().append(context)

    def cuCtxPopCurrent_v2(self, place: int | None) -> None:
        self._contexts().pop()

    def cuCtxSynchronize(self) -> None:
        for stream in list(self._queues):
            self._drain(stream)

    def cuStreamSynchronize(self, stream: int | None) -> None:
        self.waits += 1
        self._drain(stream)

    # Kernels

    def cuModuleLoadData(self, place: int, llvm: bytes) -> None:
        self._keep(place, (self._contexts()[-1], fibers.compile_kernels(llvm.decode()), []))

    def cuModuleUnload(self, module: int) -> None:
        for handle in self._objects.pop(module)[2]:
            del self._objects[handle]

    def cuModuleGetFunction(self, place: int, module: int, name: bytes) -> None:
        context, kernels, handles = self._objects[module]
        self._keep(place, (context, kernels[name.decode()]))
        handles.append(ctypes.c_int64.from_address(place).value)

    def cuLaunchKernel(self, function: int, *arguments: Any) -> None:
        self._launch(function, *arguments[:-1], together=1)

    def cuLaunchCooperativeKernel(self, function: int, *arguments: Any) -> None:
        self._launch(function, *arguments, together=arguments[0])

    def _launch(self, function: int, *arguments: Any, together: int) -> None:
        blocks, _, _, threads, _, _, shared, stream, parameters = arguments
        context, kernel = self._objects[function]
        assert isinstance(kernel, Kernel)
        _require(self._contexts()[-1:] == [context], "a kernel of another device")
        _require(0 < blocks <= _MOST_BLOCKS and 0 < threads <= BLOCK, f"{blocks} blocks of {threads} threads")
        _require(shared <= fibers.MOST_SHARED_BYTES, f"{shared} bytes of shared memory")
        _require(together == 1 or kernel.is_bounded, "a cooperative launch of a kernel that may not fit")
        _require(together <= fibers.RESIDENT_BLOCKS, f"{together} blocks at once")
        _require(kernel.parameter_bytes <= _MOST_PARAMETER_BYTES, f"a parameter of {kernel.parameter_bytes} bytes")
        parameter = ctypes.string_at(ctypes.c_int64.from_address(parameters).value, kernel.parameter_bytes)
        backwards = os.environ.get("FUSEIR_CUDA_SIMULATOR") == "backwards"
        self.launches += 1
        self._enqueue(
            stream, partial(self._fibers.run, kernel, parameter, blocks, threads, shared, together, backwards)
        )

    # Memory

    def cuMemPoolCreate(self, place: int, properties: int) -> None:
        self._keep(place, "pool")

    def cuMemPoolSetAttribute(self, pool: int, attribute: int, value: int) -> None:
        _require(self._objects[pool] == "pool", "a handle that is no pool")

    def cuMemPoolTrimTo(self, pool: int, kept: int) -> None:
        _require(self._objects[pool] == "pool", "a handle that is no pool")

    def cuMemAllocFromPoolAsync(self, place: int, count: int, pool: int, stream: int | None) -> int:
        _require(count and self._contexts(), "an empty allocation, or one with no current context")
        if count > 1 << 20:  # what waits to be freed may be as large
            self._drain(stream)
            if count + sum(size for _, size in [*self.allocations.values()]) > _MEMORY_BYTES:
                return OUT_OF_MEMORY
        memory = FencedMemory(count + 15)
        ctypes.memset(memory.last(count), _POISON, count)
        self.allocations[memory.last(count) + DEVICE_OFFSET] = memory, count
        _give(place, memory.last(count) + DEVICE_OFFSET)
        return 0

    def cuMemFreeAsync(self, address: int, stream: int | None) -> None:
        self._enqueue(stream, partial(self.allocations.pop, address))

    def cuMemsetD8Async(self, target: int, value: int, count: int, stream: int | None) -> None:
        self._enqueue(stream, partial(ctypes.memset, self._real(target, count), value, count))

    def cuMemcpyHtoDAsync_v2(self, target: int, source: int, count: int, stream: int | None) -> None:
        self._enqueue(
            stream, partial(ctypes.memmove, self._real(target, count), ctypes.string_at(source, count), count)
        )

    def cuMemcpyDtoHAsync_v2(self, target: int, source: int, count: int, stream: int | None) -> None:
        self._enqueue(stream, partial(ctypes.memmove, target, self._real(source, count), count))

    def cuMemcpyDtoDAsync_v2(self, target: int, source: int, count: int, stream: int | None) -> None:
        self._enqueue(stream, partial(ctypes.memmove, self._real(target, count), self._real(source, count), count))
