"""The dataflow graph in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from fuseir.report.dataflow import Box, Node, hue
from fuseir.report.records import place

_STYLES = {"value": "shape=ellipse", "op": "shape=box", "library": "shape=box, peripheries=2"}


def to_dot(name: str, graph: Box) -> str:
    numbers, clusters = {node: at for at, node in enumerate(graph.nodes())}, count()

    def contents(box: Box, indent: str) -> Iterator[str]:
        for item in box.items:
            if isinstance(item, Node):
                where = [place(item.location.file, item.location.line)] if item.location else []
                label = _string(item.label, item.detail, *where)
                yield f"{indent}n{numbers[item]} [label={label}, {_STYLES[item.kind]}]"
                continue
            style = 'style="dashed"'
            if item.kernel is not None:
                style = f'style="filled"; fillcolor="{hue(item.kernel) / 360:.3f} 0.2 1"'
            yield f"{indent}subgraph cluster_{next(clusters)} {{"
            yield f"{indent}  label={_string(item.label)}; {style}"
            yield from contents(item, indent + "  ")
            yield f"{indent}}}"

    lines = [
        f"digraph {_string(name)} {{",
        '  graph [fontname="sans-serif"]',
        '  node [fontname="sans-serif", style=filled, fillcolor=white]',
        *contents(graph, "  "),
        *(f"  n{numbers[source]} -> n{at}" for node, at in numbers.items() for source in node.inputs),
    ]
    return "\n".join([*lines, "}", ""])


def _string(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
