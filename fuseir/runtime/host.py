"""Which processor to compile for."""

from __future__ import annotations

import os
from functools import cache

from fuseir.errors import FuseIRError
from fuseir.runtime.locking import LLVM_LOCK, llvm
from fuseir.runtime.system import system
from fuseir.target import Target

_V2 = ("cx16", "popcnt", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# By name: the architecture, LLVM's name for the CPU, and the features.
_NAMED = {
    "x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v4": ("x86_64", "x86-64-v4", _V4),
    "aarch64": ("aarch64", "generic", ("neon", "fp-armv8")),
}
TARGET_NAMES = tuple(_NAMED)


def current_target() -> Target:
    """The host, or the narrower CPU that FUSEIR_TARGET names."""
    name = os.environ.get("FUSEIR_TARGET", "").strip()
    if name in ("", "native"):
        return host_target()
    target = named_target(name)
    if not can_run(name):
        usable = ", ".join(filter(can_run, _NAMED)) or "none of the named targets"
        raise FuseIRError(f"FUSEIR_TARGET is {name}, which this CPU cannot run", help=f"unset it; it can run {usable}")
    return target


@cache
def host_target() -> Target:
    with LLVM_LOCK:
        try:
            features = llvm().get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
            features = ""
        return Target(llvm().get_process_triple() + system.TRIPLE_SUFFIX, llvm().get_host_cpu_name(), features)


def named_target(name: str) -> Target:
    """A target to compile for, whether or not this machine can run it."""
    if name not in _NAMED:
        raise FuseIRError(f"unknown target {name!r}", help=f"FUSEIR_TARGET may be one of {', '.join(_NAMED)}")
    architecture, cpu, features = _NAMED[name]
    triple = host_target().triple if architecture == _host_architecture() else f"{architecture}-unknown-linux-gnu"
    return Target(triple, cpu, ",".join(f"+{feature}" for feature in features))


def gpu_target() -> Target:
    """The driver compiles PTX for whichever GPU it has, so the oldest that can run the kernels serves for all."""
    return Target("nvptx64-nvidia-cuda", "sm_70", "+ptx63", host=current_target())


def can_run(name: str) -> bool:
    architecture, _, features = _NAMED[name]
    host = host_target()
    return architecture == _host_architecture() and (not host.is_x86 or all(map(host.has, features)))


def _host_architecture() -> str:
    return host_target().triple.partition("-")[0].replace("arm64", "aarch64")
