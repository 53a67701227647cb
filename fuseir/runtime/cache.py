"""The disk cache. It is disposable: any fault in it costs a compilation and nothing else.

Entries are run as machine code, so only private ones are loaded.
"""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np

from fuseir.runtime.locking import llvm
from fuseir.runtime.system import system
from fuseir.version import VERSION

MOST_BYTES = 256 << 20

# Entries are spread over 16 folders, each bounded alone, so that a store lists only a few files.
_SHARDS = "0123456789abcdef"
_SUFFIX, _UNFINISHED = ".fuseir-code", ".fuseir-part"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DISK_BLOCK = 4096


def folder() -> Path:
    if chosen := os.environ.get("FUSEIR_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("fuseir")


def load(key_parts: Sequence[str]) -> bytes | None:
    key = _key(key_parts)
    try:
        path = _path(key)
        if not system.is_private(path.parent.lstat()):
            return None
        with path.open("rb") as file:
            if not system.is_private(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except (OSError, RuntimeError):  # RuntimeError: there is no home folder
        return None
    if checksum != _checksum(key, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return payload


def store(key_parts: Sequence[str], payload: bytes) -> None:
    key = _key(key_parts)
    with suppress(OSError, RuntimeError):
        path = _path(key)
        shard = path.parent
        shard.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shard.mkdir(mode=0o700, exist_ok=True)
        if not system.is_private(shard.lstat()):
            return
        descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=shard)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(unfinished, path)
        except BaseException:
            os.unlink(unfinished)
            raise
        _trim(shard, MOST_BYTES // len(_SHARDS))


def clear() -> None:
    """Remove the entries, and nothing else that the folder holds."""
    for shard in _SHARDS:
        with suppress(OSError, RuntimeError):
            _trim(folder() / shard, 0)


def _trim(shard: Path, most_bytes: int) -> None:
    files = []
    for entry in list(os.scandir(shard)):
        if entry.name.endswith((_SUFFIX, _UNFINISHED)):
            with suppress(OSError):
                status = entry.stat()
                files.append((status.st_mtime_ns, max(status.st_size, _DISK_BLOCK), entry.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > most_bytes:
            with suppress(OSError):
                os.unlink(path)


def _path(key: str) -> Path:
    return folder() / key[0] / f"{key}{_SUFFIX}"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _key(parts: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for part in (_versions(), *parts):
        encoded = part.encode(errors="surrogatepass")
        digest.update(len(encoded).to_bytes(8) + encoded)
    return digest.hexdigest()[:40]


@cache
def _versions() -> str:
    """llvmlite's version fixes LLVM's, but for builds against another LLVM; so both count."""
    sources = sorted(_source_stamps(str(Path(__file__).parents[1])))
    versions = VERSION, sources, llvmlite.__version__, llvm().llvm_version_info, np.__version__, sys.version
    return hashlib.sha256(repr(versions).encode()).hexdigest()


def _source_stamps(directory: str) -> Iterator[tuple[str, int, int]]:
    """An edited checkout keeps its version number, and must not run the code of its former self."""
    with suppress(OSError):
        for entry in list(os.scandir(directory)):
            if entry.name.endswith((".py", ".ll")):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _source_stamps(entry.path)
