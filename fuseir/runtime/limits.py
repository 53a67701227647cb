"""How much of the machine this process may use."""

from __future__ import annotations

import os

from fuseir.errors import FuseIRError
from fuseir.runtime.system import system

MOST_THREADS = 256
_MOST_POOLED_BYTES = 1 << 30


def default_threads() -> int:
    if text := os.environ.get("FUSEIR_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise FuseIRError(f"FUSEIR_NUM_THREADS is {text!r}", help="set it to a whole number, 1 or more")
        return min(int(text), MOST_THREADS)
    return usable_cpus()


def usable_cpus() -> int:
    """As many as affinity and quotas allow."""
    return min(MOST_THREADS, *system.cpu_limits())


def pooled_bytes() -> int:
    """How much freed memory to keep for reuse."""
    return min(_MOST_POOLED_BYTES, min(system.memory_limits()) // 8)
