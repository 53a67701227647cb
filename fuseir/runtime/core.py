"""Starts the native core: memory, threads, and the way back into Python."""

from __future__ import annotations

import threading

from fuseir.runtime import limits
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart
from fuseir.runtime.system import system

CORE_FILES = ("memory", "calls", "workers", "launch", "divide")


@once
def core() -> NativePart:
    thread_count = limits.default_threads()
    part = NativePart(CORE_FILES, {})
    part.function("fuseir_prepare_threads")()
    part.word("fuseir_thread_count").value = thread_count
    part.word("fuseir_pool_limit").value = limits.pooled_bytes()
    main_thread = part.word("fuseir_main_thread")
    main_thread.value = threading.main_thread().ident or 0
    forget_workers = part.function("fuseir_forget_workers")

    def restart_in_child() -> None:
        forget_workers()
        main_thread.value = threading.get_ident()

    # Idle workers are ended first, because Python warns of a fork from a process with threads.
    system.at_fork(before=part.function("fuseir_stop_workers"), after_in_child=restart_in_child)
    return part
