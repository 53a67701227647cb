"""A report as one HTML page. All that comes from the user's program is escaped on its way in."""

from __future__ import annotations

import base64
import hashlib
import linecache
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources
from itertools import accumulate
from string import Template

from fuseir.errors import Location
from fuseir.report.dataflow import Box, Node, dataflow, hue
from fuseir.report.layout import LONGEST_LABEL, Layout
from fuseir.report.listing import TOKENS, listing
from fuseir.report.records import Break, Findings, Loop, SourceOp, headline, in_bytes, passages, place, traffic
from fuseir.report.segments import Segment

_CONTEXT_LINES = 4
_MOST_LINES = 20_000  # of one listing; a browser slows down past this


def to_html(report: Findings, segments: Sequence[Segment]) -> str:
    page = _Page(report, segments)
    script = _asset("page.js")
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        name=escape(report.name),
        arguments=escape(", ".join(report.arguments)),
        headline=escape(f"{headline(report)}. {traffic(report) if report.kernels else ''}"),
        kernels=page.kernel_table(),
        notes="".join(page.notes()),
        graph=page.graph(),
        source=page.source(),
        stages=page.tabs("fused", "parsed", "loops"),
        machine=page.tabs("asm", "llvm"),
    )


def framed(page: str) -> str:
    """For a notebook, whose styles and scripts have to stay apart from the page's."""
    style = "width: 100%; height: 760px; border: 1px solid #8884"
    return f'<iframe sandbox="allow-scripts" title="fuseir report" style="{style}" srcdoc="{escape(page)}"></iframe>'


def _asset(name: str) -> str:
    return resources.files("fuseir.report").joinpath(name).read_text(encoding="utf-8")


class _Page:
    """An element's `data-line` and `data-kernel` say what it stands for; the script links equal ones."""

    def __init__(self, report: Findings, segments: Sequence[Segment]) -> None:
        self.report, self.segments = report, segments
        self.texts: dict[str, dict[int, str]] = defaultdict(dict)  # the source lines that matter, by file
        self.kernels_at: dict[tuple[str | None, int | None], list[int]] = defaultdict(list)
        for number, kernel in enumerate(report.kernel_details, 1):
            for line in {(op.file, op.line) for op in kernel.ops}:
                self.kernels_at[line].append(number)
        places = [op.location for segment in segments for op in segment.function.body.walk()]
        in_python = (*report.breaks, *report.left_alone)
        places += [Location(each.file, each.line) for each in in_python if each.file and each.line]
        for location in filter(None, places):
            self.texts[location.file][location.line] = location.source_line()
        self.files = {file: at for at, file in enumerate(self.texts)}

    def link(self, file: str | None, line: int | None, kernels: Iterable[int | None] = ()) -> str:
        numbers = [number for number in kernels if number is not None]
        attributes = f' data-line="{self.files[file]}:{line}"' if file in self.files else ""
        if numbers:
            attributes += f' data-kernel="{" ".join(map(str, numbers))}" style="--hue:{hue(numbers[0])}"'
        return attributes

    def link_at(self, location: Location | None, kernels: Iterable[int | None]) -> str:
        return self.link(location.file, location.line, kernels) if location else self.link(None, None, kernels)

    # The summary

    def mention(self, op: SourceOp) -> str:
        return f'<a{self.link(op.file, op.line)} tabindex="0">{escape(str(op))}</a>'

    def kernel_table(self) -> str:
        rows = []
        for at, kernel in enumerate(self.report.kernel_details, 1):
            ops = "; ".join(
                f'<a{self.link(op.file, op.line)} tabindex="0">{escape(where)}</a> {names}'
                for op, where, names in passages(kernel.ops)
            )
            moved = in_bytes(kernel.bytes_read + kernel.bytes_written)
            figures = (moved, in_bytes(kernel.unfused_bytes), kernel.vector_width, kernel.threads or "GPU")
            rows.append(
                f'<tr><th{self.link(None, None, [at])} tabindex="0">{at}{" (loop)" * kernel.in_loop}</th>'
                f"<td>{ops}</td>{''.join(f'<td>{figure}</td>' for figure in figures)}</tr>"
            )
        headings = ("kernel", "source and ops", "moves", "unfused", "lanes", "max threads")
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>" if rows else ""

    def at_line(self, part: Break | Loop) -> str:
        return f"<a{self.link(part.file, part.line)}>{escape(str(part))}</a>"

    def notes(self) -> Iterator[str]:
        report = self.report
        sections = {
            "Runs in Python": [self.at_line(each) for each in report.breaks],
            "Left in Python, which is quicker": [self.at_line(each) for each in report.left_alone],
            "Compiled again because": [escape(cause) for cause in report.recompilations],
            "Loops": [self.at_line(each) for each in report.loops],
            "Not fused": [
                f"{self.mention(each.producer)} &rarr; {self.mention(each.consumer)}: {escape(each.reason)}"
                for each in report.refusals
            ],
            "Library calls": [self.mention(op) for op in report.library_details],
            "Temporaries": [f"{each.type}, {in_bytes(each.bytes)}" for each in report.temporaries],
        }
        for title, entries in sections.items():
            if entries:
                yield f"<h3>{title}</h3><ul>{''.join(f'<li>{entry}</li>' for entry in entries)}</ul>"

    # The graph

    def graph(self) -> str:
        root = dataflow(self.segments)
        layout = Layout(root)
        boxes, nodes = list[str](), list[str]()
        self.draw(root, layout, None, boxes, nodes)
        edges = "".join(_edge(layout, source, node) for node in root.nodes() for source in node.inputs)
        width, height = layout.rects[root].width, layout.rects[root].height
        return (
            f'<svg role="img" aria-label="dataflow graph" viewBox="0 0 {width:.0f} {height:.0f}" '
            f'style="--width:{width:.0f}px">{"".join(boxes)}<g class="edges">{edges}</g>{"".join(nodes)}</svg>'
        )

    def draw(self, box: Box, layout: Layout, kernel: int | None, boxes: list[str], nodes: list[str]) -> None:
        for item in box.items:
            rect = layout.rects[item]
            left = rect.x - rect.width / 2
            frame = f'<rect x="{left:.0f}" y="{rect.y:.0f}" width="{rect.width:.0f}" height="{rect.height:.0f}"/>'
            if isinstance(item, Box):
                title = f'<text x="{left + 8:.0f}" y="{rect.y + 16:.0f}">{escape(item.label)}</text>'
                boxes.append(f'<g class="box"{self.link(None, None, [item.kernel])}>{frame}{title}</g>')
                self.draw(item, layout, kernel if item.kernel is None else item.kernel, boxes, nodes)
                continue
            label = item.label if len(item.label) <= LONGEST_LABEL else item.label[: LONGEST_LABEL - 1] + "…"
            where = f" at {place(item.location.file, item.location.line)}" if item.location else ""
            nodes.append(
                f'<g class="node {item.kind}"{self.link_at(item.location, [kernel])}>'
                f"<title>{escape(item.label + where)}</title>{frame}"
                f'<text x="{rect.x:.0f}" y="{rect.y + 14:.0f}">{escape(label)}</text>'
                f'<text class="detail" x="{rect.x:.0f}" y="{rect.y + 28:.0f}">{item.detail}</text></g>'
            )

    # The panes

    def source(self) -> str:
        parts = []
        for file, used in self.texts.items():
            whole = linecache.getlines(file)
            # The file may be gone, or changed, or in an encoding that only the parser reads.
            if any(line > len(whole) or whole[line - 1].rstrip() != text for line, text in used.items()):
                whole = []
            near = {line + step for line in used for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
            shown = {line: whole[line - 1].rstrip() for line in near if 0 < line <= len(whole)} | used
            parts.append(f'<div class="file">{escape(os.path.basename(file))}</div>')
            for line in sorted(shown):
                link = self.link(file, line, self.kernels_at[file, line]) if line in used else ""
                gap = ' class="gap"' * (line - 1 not in shown and line > min(shown))
                parts.append(f"<div{gap}{link}><i>{line}</i>{escape(shown[line])}</div>")
        return "".join(parts) or "<div>This program has no source locations.</div>"

    def tabs(self, *stages: str) -> str:
        buttons = "".join(
            f'<button data-stage="{stage}" aria-pressed="{str(not at).lower()}">{stage}</button>'
            for at, stage in enumerate(stages)
        )
        panes = "".join(
            f'<div class="scroll code" id="{stage}"{" hidden" * bool(at)}>{"".join(self.lines(stage))}</div>'
            for at, stage in enumerate(stages)
        )
        return f"<nav>{buttons}</nav>{panes}"

    def lines(self, stage: str) -> Iterator[str]:
        firsts = accumulate((len(segment.kernels) for segment in self.segments), initial=0)
        for segment, first in zip(self.segments, firsts, strict=False):
            lines = listing(segment, stage)
            for text, location, kernels in lines[:_MOST_LINES]:
                link = self.link_at(location, [first + kernel for kernel in kernels])
                yield f"<div{link}>{_highlighted(text) or ' '}</div>"
            if len(lines) > _MOST_LINES:
                yield f"<div>... {len(lines) - _MOST_LINES} more lines: see fuseir dump --stage {stage}</div>"


def _edge(layout: Layout, source: Node, reader: Node) -> str:
    ((_, start), (x, y)), *runs = layout.route(source, reader)
    path = f"M{x:.0f} {start:.0f}V{y:.0f}"
    for (next_x, top), (_, bottom) in runs:
        middle = (y + top) / 2
        path += f"C{x:.0f} {middle:.0f} {next_x:.0f} {middle:.0f} {next_x:.0f} {top:.0f}V{bottom:.0f}"
        x, y = next_x, bottom
    return f'<path d="{path}m-3-4l3 4l3-4"/>'


def _highlighted(text: str) -> str:
    parts, end = [], 0
    for token in TOKENS.finditer(text):
        parts += [escape(text[end : token.start()]), f'<b class="{token.lastgroup}">{escape(token[0])}</b>']
        end = token.end()
    return "".join([*parts, escape(text[end:])])
