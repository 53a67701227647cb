"""The report's records. Their fields are the keys of the JSON form."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class SourceOp:
    op: str
    file: str | None
    line: int | None

    def __str__(self) -> str:
        return f"{self.op} at {place(self.file, self.line)}" if self.file else self.op


@dataclass(frozen=True)
class Kernel:
    """One launch. Byte counts are for one run of it, at the call's sizes."""

    ops: tuple[SourceOp, ...]
    bytes_read: int
    bytes_written: int
    unfused_bytes: int  # what NumPy reads and writes for the same ops
    vector_width: int  # in elements
    threads: int  # that it may use on large inputs; 0 on a GPU
    in_loop: bool


@dataclass(frozen=True)
class Loop:
    """A `for` or `while` that is compiled as a loop."""

    file: str | None
    line: int | None
    vector_width: int  # the trips that run at once in vectors; 1 if none do
    threads: int  # that may share its trips on large inputs; 0 on a GPU
    reasons: tuple[str, ...]  # why it has no vectors, or no threads

    def __str__(self) -> str:
        ways = [f"in vectors of {self.vector_width}"] * (self.vector_width > 1)
        ways += [f"on up to {self.threads} threads" if self.threads else "as one kernel"] * (self.threads != 1)
        text = ": ".join(filter(None, [" and ".join(ways) or "one trip after another", "; ".join(self.reasons)]))
        return f"{place(self.file, self.line)}: {text}" if self.file else text


@dataclass(frozen=True)
class Temporary:
    type: str
    bytes: int


@dataclass(frozen=True)
class Refusal:
    """Why `consumer` is not in the same kernel as `producer`."""

    producer: SourceOp
    consumer: SourceOp
    reason: str

    def __str__(self) -> str:
        return f"{self.producer} -> {self.consumer}: {self.reason}"


@dataclass(frozen=True)
class Break:
    """Something that runs in Python."""

    file: str | None
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{place(self.file, self.line)}: {self.reason}" if self.file else self.reason


@dataclass(frozen=True, repr=False)
class Findings:
    """The fields of a report, which the renderers read."""

    name: str
    arguments: tuple[str, ...]
    kernels: int
    library_calls: int
    temporary_bytes: int
    bytes_moved: int
    unfused_bytes: int
    kernel_details: tuple[Kernel, ...]
    library_details: tuple[SourceOp, ...]
    temporaries: tuple[Temporary, ...]
    refusals: tuple[Refusal, ...]
    breaks: tuple[Break, ...]
    recompilations: tuple[str, ...]
    left_alone: tuple[Break, ...] = field(default=(), kw_only=True)  # what could be compiled, and would gain nothing
    loops: tuple[Loop, ...] = field(default=(), kw_only=True)


def place(file: str | None, line: int | str | None) -> str:
    return f"{os.path.basename(file or '')}:{line}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"


def headline(report: Findings) -> str:
    temporaries = f"{in_bytes(report.temporary_bytes)} of temporaries" if report.temporary_bytes else "no temporaries"
    parts = [counted(report.kernels, "kernel"), counted(report.library_calls, "library call"), temporaries]
    return ", ".join([*parts, counted(len(report.breaks), "break")] if report.breaks else parts)


def traffic(report: Findings) -> str:
    text = f"Moves {in_bytes(report.bytes_moved)}, where NumPy moves {in_bytes(report.unfused_bytes)}"
    looped = any(kernel.in_loop for kernel in report.kernel_details)
    return f"{text}, counting one trip of each loop." if looped else f"{text}."


class Passage(NamedTuple):
    """The ops that one stretch of source gave."""

    first: SourceOp
    place: str
    names: str


def passages(ops: Sequence[SourceOp], most_lines: int = 10) -> list[Passage]:
    """One for each source line or, if there are too many, for each file."""
    by_line = len({(op.file, op.line) for op in ops}) <= most_lines
    groups: dict[tuple[str | None, int | None], list[SourceOp]] = {}
    for op in sorted(ops, key=lambda op: (op.file or "", op.line or 0)):
        groups.setdefault((op.file, op.line if by_line else None), []).append(op)
    return [_passage(group) for group in groups.values()]


def _passage(ops: Sequence[SourceOp]) -> Passage:
    first, last = ops[0], ops[-1]
    where = place(first.file, first.line if first.line == last.line else f"{first.line}-{last.line}")
    names = (name if count == 1 else f"{name} x{count}" for name, count in Counter(op.op for op in ops).items())
    return Passage(first, where if first.file else "", ", ".join(names))
