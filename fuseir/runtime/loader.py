"""Object code into this process, and out again."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from fuseir.runtime import perf_map
from fuseir.runtime.capi import python_function
from fuseir.runtime.host import host_target
from fuseir.runtime.locking import LLVM_LOCK, llvm
from fuseir.runtime.objects import target_machine
from fuseir.runtime.system import system

# A linker takes 160 kB, and keeps 9 kB of each program that it has unloaded. So each serves only a few.
_LOADS_PER_LINKER = 16
_serial_numbers = itertools.count()


class LoadedCode:
    """The code stays in memory for as long as this object lives. Symbols not in `imports` come from the process.

    `labels` are what `perf` calls its functions.
    """

    def __init__(
        self,
        object_code: bytes,
        imports: Mapping[str, int],
        exports: Iterable[str],
        labels: Mapping[str, str] | None = None,
    ) -> None:
        exports = list(exports)
        builder = llvm().JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in {**system.c_library(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with LLVM_LOCK:
            serial = next(_serial_numbers)
            linker = _linker(serial // _LOADS_PER_LINKER)
            tracker = builder.link(linker, f"fuseir{serial}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        self._handles = [tracker, linker]
        self._unload = weakref.finalize(self, _unload, self._handles)
        self._unload.atexit = False  # a daemon thread may still be running it
        if perf_map.is_wanted():
            perf_map.add(object_code, self.addresses, labels or {})
            self.keep_forever()  # the map cannot say that an address has changed hands

    def keep_forever(self) -> None:
        self._unload.detach()
        # A reference that is never given back outlasts even the interpreter's shutdown.
        python_function("Py_IncRef", None, ctypes.py_object)(self._handles)


def _unload(handles: list[Any]) -> None:
    with LLVM_LOCK:
        handles[0].close()
        handles.clear()  # the linker closes with its last reference


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    return llvm().create_lljit_compiler(target_machine(host_target()), use_jit_link=system.USES_JITLINK)
