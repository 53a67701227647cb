"""The pool that large results and temporaries come from. `native/memory.ll` says how it works."""

from __future__ import annotations

from fuseir.runtime.core import core


def release() -> None:
    """Give the pool's idle blocks back to the system."""
    core().function("fuseir_empty_pool")()


def pooled_bytes() -> int:
    return core().word("fuseir_pooled_bytes").value
