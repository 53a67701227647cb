"""LLVM, loaded on first use, and one lock around all use of it and around the runtime's start-up."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

from fuseir.runtime.system import system

T = TypeVar("T")

LLVM_LOCK = threading.RLock()

# A child forked in the middle of another thread's compilation would inherit LLVM half way through it.
system.at_fork(before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that race do not each make their own."""
    make_once = cache(make)

    @cache
    @wraps(make)
    def get() -> T:
        with LLVM_LOCK:
            return make_once()

    return get


@once
def llvm() -> Any:
    return importlib.import_module("llvmlite.binding")
