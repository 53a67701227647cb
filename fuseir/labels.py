"""What a profiler calls the functions of a program's object code."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from fuseir.ir.core import Op
from fuseir.loop_ir.nodes import Kernel, Program, walk_steps
from fuseir.passes.summary import Summary


def labels_of(name: str, program: Program, summary: Summary, symbols: Sequence[Sequence[str]]) -> dict[str, str]:
    """`symbols` are those of each kernel. The kernels have the numbers that `explain` gives them."""
    steps = (step for step in walk_steps(program.steps) if isinstance(step, Kernel))
    listed = (names for step, names in zip(steps, symbols, strict=True) if step.batch)
    labels = {"run": name}
    for number, (kernel, names) in enumerate(zip(summary.kernels, listed, strict=True), 1):
        for symbol in names:
            labels.setdefault(symbol.lstrip("@"), f"{name}: kernel {number} {_lines(kernel.ops)}".rstrip())
    return labels


def _lines(ops: Iterable[Op]) -> str:
    """The first and last in each file."""
    by_file: dict[str, list[int]] = {}
    for op in ops:
        if op.location:
            by_file.setdefault(os.path.basename(op.location.file), []).append(op.location.line)
    spans = {file: sorted({min(lines), max(lines)}) for file, lines in by_file.items()}
    return " ".join(f"{file}:{'-'.join(map(str, span))}" for file, span in spans.items())
