"""A report as text. The user's own words always go in as `Text`, never as markup."""

from __future__ import annotations

import io
from collections.abc import Iterator

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fuseir.report.records import Findings, Kernel, headline, in_bytes, passages, traffic

_WIDTH = 100


def plain_text(content: RenderableType) -> str:
    stream = io.StringIO()
    Console(file=stream, width=_WIDTH, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def renderable(report: Findings) -> RenderableType:
    return Group(*_parts(report))


def table(*headings: str, left: int = 1) -> Table:
    """Columns after the first `left` hold numbers."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(headings):
        result.add_column(heading, justify="left" if at < left else "right", no_wrap=not 0 < at < left, overflow="fold")
    return result


def _parts(report: Findings) -> Iterator[RenderableType]:
    yield Text(f"{report.name}({', '.join(report.arguments)})", "bold")
    yield Text(headline(report))
    if report.kernels:
        yield Text(traffic(report))
        kernels = table("kernel", "source and ops", "moves", "unfused", "lanes", "max threads", left=2)
        for at, kernel in enumerate(report.kernel_details, 1):
            moved, unfused = in_bytes(kernel.bytes_read + kernel.bytes_written), in_bytes(kernel.unfused_bytes)
            number = f"{at} (loop)" if kernel.in_loop else str(at)
            kernels.add_row(
                number, _ops(kernel), moved, unfused, str(kernel.vector_width), str(kernel.threads or "GPU")
            )
        yield from ("", kernels)
    sections = {
        "Runs in Python": report.breaks,
        "Left in Python, which is quicker": report.left_alone,
        "Compiled again because": report.recompilations,
        "Loops": report.loops,
        "Not fused": [f"{each.producer} -> {each.consumer}\n  {each.reason}" for each in report.refusals],
        "Library calls": report.library_details,
        "Temporaries": [f"{each.type}, {in_bytes(each.bytes)}" for each in report.temporaries],
    }
    for title, entries in sections.items():
        if entries:
            yield from ("", Text(title, "bold"))
            yield from (Padding(Text(str(entry)), (0, 0, 0, 2), expand=False) for entry in entries)


def _ops(kernel: Kernel) -> Text:
    return Text("\n").join(Text.assemble((each.place, "cyan"), f" {each.names}") for each in passages(kernel.ops))
