"""Linux and macOS. `windows.py` has the same names."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import resource
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

NATIVE_FILE = "posix"
NATIVE_CONSTANTS = {
    # On macOS the monotonic clock counts whole microseconds.
    "CLOCK": getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC),
    "PROT_READ_WRITE": mmap.PROT_READ | mmap.PROT_WRITE,
    "MAP_PRIVATE_ANONYMOUS": mmap.MAP_PRIVATE | mmap.MAP_ANON,
    "MADV_HUGEPAGE": getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
    "MADV_DONTNEED": mmap.MADV_DONTNEED,
    "DROPPED_PAGES_ARE_ZEROS": int(sys.platform == "linux"),
}

TRIPLE_SUFFIX = ""
USES_JITLINK = True  # of ORC's two linkers, only this one gives memory back at once
OPENMP_COUNTS_BY_THREAD = True

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

at_fork = os.register_at_fork


def c_library() -> dict[str, int]:
    """The functions that the linker might otherwise take from the wrong library."""
    return {}


def find_function(name: str, extension: str) -> int:
    """Its address, or 0. The search goes on to the libraries that the extension module needs."""
    try:
        return ctypes.cast(ctypes.CDLL(extension)[name], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


def is_private(status: os.stat_result) -> bool:
    """Whether nobody else may have been able to write the file."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def cpu_limits() -> Iterator[int]:
    yield len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                yield math.ceil(quota / period)


def memory_limits() -> Iterator[int]:
    yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # `ulimit -v` and `ulimit -d` count a block whether or not it is in use.
    soft = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    yield from (limit for limit in soft if limit != resource.RLIM_INFINITY)
    for group in _groups("memory"):
        yield from _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, whose limits bind it too."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """No limit is written as "max" or -1."""
    return [int(word) for word in _read(path).split() if word.isdecimal() and int(word) > 0]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
