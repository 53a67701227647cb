"""The CUDA driver, or the simulator in its place."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from fuseir import environment
from fuseir.errors import AllocationError, DeviceError
from fuseir.runtime.core import core
from fuseir.runtime.cuda.interface import FUNCTIONS, OUT_OF_MEMORY
from fuseir.runtime.cuda.simulator import Simulator
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart

_HELP = 'it needs an NVIDIA GPU and a driver for CUDA 11.2 or later; without them, use device="cpu"'


class Driver:
    def __init__(self, functions: Mapping[str, Any], simulator: Simulator | None = None) -> None:
        self.functions, self.simulator = functions, simulator
        if code := functions["cuInit"](0):
            raise DeviceError(f"CUDA cannot start: {self._describe(code)}", help=_HELP)
        addresses = {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in functions.items()}
        self.addresses = NativePart(["cuda"], core().addresses | addresses).addresses  # what host programs call

    def call(self, name: str, *arguments: Any) -> None:
        if code := self.functions[name](*arguments):
            self.fail(code)

    def get(self, name: str, *arguments: Any, type: Callable[[], Any] = ctypes.c_uint64) -> int:
        """For a function whose first argument is where it puts its answer."""
        answer = type()
        self.call(name, ctypes.byref(answer), *arguments)
        return int(answer.value)

    def fail(self, code: int) -> NoReturn:
        if self.simulator and (error := self.simulator.take_error()):
            raise error
        if code == OUT_OF_MEMORY:
            raise AllocationError("not enough memory on the GPU for the program's results and temporaries")
        raise DeviceError(f"CUDA failed: {self._describe(code)}")

    def _describe(self, code: int) -> str:
        text = ctypes.c_char_p()
        self.functions["cuGetErrorString"](code, ctypes.byref(text))
        return f"{(text.value or b'an unknown error').decode()} (code {code})"


def current_driver() -> Driver:
    return _simulated() if environment.simulates_cuda() else _real()


@once
def _simulated() -> Driver:
    simulator = Simulator()
    return Driver(simulator.functions, simulator)


@once
def _real() -> Driver:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        functions = {
            name: ctypes.CFUNCTYPE(ctypes.c_int, *params)((name, library)) for name, params in FUNCTIONS.items()
        }
    except (OSError, AttributeError) as error:
        raise DeviceError(f"cannot load the CUDA driver: {error}", help=_HELP) from None
    return Driver(functions)
