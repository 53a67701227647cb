"""Windows on x86-64. `posix.py` has the same names, and says what they are."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

assert sys.platform == "win32"

NATIVE_FILE = "windows"
NATIVE_CONSTANTS: dict[str, int] = {}

# llvmlite has no JITLink here, and its other linker is reliable only with ELF objects.
TRIPLE_SUFFIX = "-elf"
USES_JITLINK = False
OPENMP_COUNTS_BY_THREAD = False

_C_FUNCTIONS = ("malloc", "free", "_aligned_malloc", "_aligned_free", "memcpy", "memmove", "memset", "exp", "log")
_MOST_MODULES = 4096
_THIS_PROCESS = c_void_p(-1)

_kernel = ctypes.WinDLL("kernel32")
_find_in = ctypes.WINFUNCTYPE(c_void_p, c_void_p, c_char_p)(("GetProcAddress", _kernel))


def at_fork(**handlers: Callable[[], object]) -> None:
    """There are no forks."""


def c_library() -> dict[str, int]:
    """A process holds several, each with its own heap and its own rounding. This is Python's and NumPy's."""
    library = ctypes.CDLL("ucrtbase")
    return {name: _find_in(library._handle, name.encode()) for name in _C_FUNCTIONS}


def find_function(name: str, extension: str) -> int:
    """Windows does not search the libraries that a module needs, so this tries all, in the order of their loading."""
    modules, used = (c_void_p * _MOST_MODULES)(), c_uint32()
    _kernel.K32EnumProcessModules(_THIS_PROCESS, modules, ctypes.sizeof(modules), byref(used))
    found = (_find_in(module, name.encode()) for module in modules[: used.value // ctypes.sizeof(c_void_p)])
    return next(filter(None, found), 0)


def is_private(status: os.stat_result) -> bool:
    """A status shows no owner here. The access list of the user's own folder keeps others out."""
    return True


def cpu_limits() -> Iterator[int]:
    yield os.cpu_count() or 1
    allowed, present = c_size_t(), c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(allowed), byref(present))
    if allowed.value != present.value:  # they show only one group of 64
        yield allowed.value.bit_count()


def memory_limits() -> Iterator[int]:
    status = (c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own length, and then the physical memory
    _kernel.GlobalMemoryStatusEx(status)
    yield status[1]
