"""The report's records. Their fields are the keys of the JSON form."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from fuseir.report.segments import Segment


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
    threads: int  # that it may use on large inputs
    in_loop: bool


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
class Report:
    """What `explain` found. `str(report)` is for people, and a notebook shows it as a page."""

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
    _segments: tuple[Segment, ...] = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The fields, as plain values that `json.dumps` takes."""
        return {each.name: _plain(getattr(self, each.name)) for each in fields(self) if not each.name.startswith("_")}

    # The renderers import this module, and load libraries that few programs need.

    def to_dot(self) -> str:
        """The dataflow graph, for Graphviz."""
        from fuseir.report.dataflow import dataflow
        from fuseir.report.dot import to_dot

        return to_dot(self.name, dataflow(self._segments))

    def to_html(self) -> str:
        """One page that needs no network."""
        from fuseir.report.page import to_html

        return to_html(self, self._segments)

    def __str__(self) -> str:
        from fuseir.report.terminal import plain_text, renderable

        return plain_text(renderable(self))

    def __repr__(self) -> str:
        return f"<fuseir.Report of {self.name}: {headline(self)}>"

    def _repr_html_(self) -> str:
        from fuseir.report.page import framed

        return framed(self.to_html())


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if hasattr(value, "__dataclass_fields__"):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    return value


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


def headline(report: Report) -> str:
    temporaries = f"{in_bytes(report.temporary_bytes)} of temporaries" if report.temporary_bytes else "no temporaries"
    parts = [counted(report.kernels, "kernel"), counted(report.library_calls, "library call"), temporaries]
    return ", ".join([*parts, counted(len(report.breaks), "break")] if report.breaks else parts)


def traffic(report: Report) -> str:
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
