"""Tells Linux's `perf` the names of loaded code, through the file that it reads for a just-in-time compiler."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from fuseir import environment
from fuseir.runtime.system import system

_SYMBOL_TABLE, _FUNCTION = 2, 2  # ELF's SHT_SYMTAB and STT_FUNC
_lines: list[str] = []


def is_wanted() -> bool:
    return sys.platform == "linux" and environment.is_set("FUSEIR_PERF_MAP")


def add(object_code: bytes, addresses: Mapping[str, int], labels: Mapping[str, str]) -> None:
    """The linker gives only the `addresses` of exports. Other functions lie at fixed distances from those.

    The label of `run` also stands before the name of each function that has none.
    """
    functions = list(_functions(object_code))
    starts = {section: addresses[name] - offset for name, section, offset, _ in functions if name in addresses}
    program = labels.get("run", "fuseir")
    lines = [
        f"{starts[section] + offset:x} {size:x} {labels.get(name, f'{program}: {name}')}\n"
        for name, section, offset, size in functions
        if section in starts
    ]
    if not _lines:
        system.at_fork(after_in_child=lambda: _write(_lines))
    _lines.extend(lines)
    _write(lines)


def _write(lines: list[str]) -> None:
    """`python -X perf` appends to the same file."""

    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW, 0o600)

    with suppress(OSError), open(f"/tmp/perf-{os.getpid()}.map", "ab", buffering=0, opener=opener) as file:
        file.write("".join(lines).encode(errors="replace"))


def _functions(elf: bytes) -> Iterator[tuple[str, int, int, int]]:
    """Each one's name, section, offset and size. llvmlite can list only sections."""
    table, count = struct.unpack_from("<40xQ12xH", elf)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", elf[table : table + 64 * count]))
    _, start, length, strings = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    for name, kind, section, offset, size in struct.iter_unpack("<IBxHQQ", elf[start : start + length]):
        if kind & 0xF == _FUNCTION:
            first = sections[strings][1] + name
            yield elf[first : elf.index(0, first)].decode(), section, offset, size
