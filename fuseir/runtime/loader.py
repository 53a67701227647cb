"""Object code into this process, and out again."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from llvmlite import binding as llvm

from fuseir.runtime.host import host_target
from fuseir.runtime.locking import LLVM_LOCK, once
from fuseir.runtime.objects import target_machine

_serial_numbers = itertools.count()


class LoadedCode:
    """The code stays in memory for as long as this object lives. Symbols not in `imports` come from the process."""

    def __init__(self, object_code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> None:
        exports = list(exports)
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with LLVM_LOCK:
            tracker = builder.link(_linker(), f"fuseir{next(_serial_numbers)}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        self._unload = weakref.finalize(self, _unload, tracker)
        self._unload.atexit = False  # a daemon thread may still be running it

    def keep_forever(self) -> None:
        found = self._unload.detach()
        assert found
        _, _, (tracker,), _ = found
        tracker.detach()


def _unload(tracker: Any) -> None:
    with LLVM_LOCK:
        tracker.close()


@once
def _linker() -> Any:
    # Of ORC's two linkers, only JITLink gives memory back.
    return llvm.create_lljit_compiler(target_machine(host_target()), use_jit_link=True)
