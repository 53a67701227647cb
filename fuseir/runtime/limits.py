"""How much of the machine this process may use."""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from fuseir.errors import FuseIRError

MOST_THREADS = 256
_MOST_POOLED_BYTES = 1 << 30

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def default_threads() -> int:
    if text := os.environ.get("FUSEIR_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise FuseIRError(f"FUSEIR_NUM_THREADS is {text!r}", help="set it to a whole number, 1 or more")
        return min(int(text), MOST_THREADS)
    return usable_cpus()


def usable_cpus() -> int:
    """As many as affinity and cgroup quotas allow."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, MOST_THREADS, *_cpu_quotas())


def pooled_bytes() -> int:
    """How much freed memory to keep for reuse."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    # `ulimit -v` and `ulimit -d` count a block whether or not it is in use.
    soft = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    limits += [limit for limit in soft if limit != resource.RLIM_INFINITY]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(_MOST_POOLED_BYTES, min(limits) // 8)


def _cpu_quotas() -> Iterator[int]:
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                yield math.ceil(quota / period)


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
