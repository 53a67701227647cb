"""A program's text at each stage, line by line, with the source line and the kernel that each belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fuseir.errors import Location
from fuseir.ir.printer import Printer
from fuseir.report.segments import Segment

STAGES = ("parsed", "fused", "trees", "loops", "llvm", "asm")

# One set of token kinds serves the IR, LLVM and assembly.
TOKENS = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\.)*")
    |(?P<comment>(?:^[ \t]*//|;|\#[ ]).*)
    |(?P<value>[%@][\w.]+)
    |(?P<type>\b(?:bool|ptr|half|float|double|[iufc]\d+)\b)
    |(?P<keyword>(?:(?<==[ ])|^[ \t]*)[a-z][\w.]*\b(?![:,}\]])|\b(?:do|then|else|test)\b)
    |(?P<number>(?<![\w.])-?\d[\w.]*)""",
    re.VERBOSE | re.MULTILINE,
)
_FUNCTION_START = re.compile(r"define .*?@(\w+)\(|_?([a-z]\w*):$")


class Line(NamedTuple):
    text: str
    location: Location | None = None
    kernels: tuple[int, ...] = ()  # counted from 1 within the segment; equal kernels share their code


def listing(segment: Segment, stage: str) -> list[Line]:
    compilation = segment.compilation
    if stage == "parsed":
        return [Line(text, op.location if op else None) for text, op in Printer().lines(segment.function)]
    if stage == "fused":
        return list(_by_block((text, op.location if op else None) for text, op in Printer().lines(compilation.fused)))
    if stage in ("trees", "loops"):
        return list(_by_block((text, None) for text in getattr(compilation, stage).splitlines()))
    return list(_by_function(getattr(compilation, stage), compilation.code.kernel_functions))


def _by_block(lines: Iterable[tuple[str, Location | None]]) -> Iterator[Line]:
    """A kernel's block ends at the next line that is indented as its first is."""
    opened, depth = 0, None
    for text, location in lines:
        indent = len(text) - len(text.lstrip())
        closes = indent == depth
        if depth is None and re.search(r"\bkernel (do|\d+) \{$", text):
            opened, depth = opened + 1, indent
        yield Line(text, location, () if depth is None else (opened,))
        if closes:
            depth = None


def _by_function(code: str, kernel_functions: Sequence[Sequence[str]]) -> Iterator[Line]:
    users: dict[str, dict[int, None]] = {}
    for number, names in enumerate(kernel_functions, 1):
        for name in names:
            users.setdefault(name.removeprefix("@"), {})[number] = None
    kernels: tuple[int, ...] = ()
    for text in code.splitlines():
        if start := _FUNCTION_START.match(text):
            kernels = tuple(users.get(start[1] or start[2], ()))
        yield Line(text, None, kernels)
        if text == "}" or text.startswith(".Lfunc_end"):
            kernels = ()
