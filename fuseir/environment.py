"""The environment variables that choose how programs run."""

import os
import re

from fuseir.errors import DeviceError


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def simulates_cuda() -> bool:
    return is_set("FUSEIR_CUDA_SIMULATOR")


def default_gpu() -> int | None:
    return gpu_named(os.environ.get("FUSEIR_DEVICE", "").strip().lower() or "cpu", "FUSEIR_DEVICE")


def gpu_named(device: object, setting: str = "device") -> int | None:
    """Its number, or None for the CPU."""
    if not (found := re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", device) if isinstance(device, str) else None):
        raise DeviceError(
            f"{setting} cannot be {device!r}", help="it may be 'cpu', 'cuda', or 'cuda:1' for another GPU"
        )
    return None if device == "cpu" else int(found[1] or 0)
