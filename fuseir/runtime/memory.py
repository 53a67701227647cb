"""The pool that large results and temporaries come from. `native/memory.ll` says how it works."""

from __future__ import annotations

from fuseir.runtime.core import core


def release() -> None:
    """Give the pool's idle blocks back to the system."""
    core().function("fuseir_empty_pool")()


def limit_pool(most_bytes: int) -> None:
    """Lower how much idle memory the pool may keep."""
    limit = core().word("fuseir_pool_limit")
    if most_bytes < limit.value:
        limit.value = most_bytes
        release()


def pooled_bytes() -> int:
    return core().word("fuseir_pooled_bytes").value
