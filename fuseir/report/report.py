"""What `explain` returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from fuseir.report.records import Findings, headline
from fuseir.report.segments import Segment


@dataclass(frozen=True, repr=False)
class Report(Findings):
    """What `explain` found. `str(report)` is for people, and a notebook shows it as a page."""

    _segments: tuple[Segment, ...] = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The fields, as plain values that `json.dumps` takes."""
        return {each.name: _plain(getattr(self, each.name)) for each in fields(self) if not each.name.startswith("_")}

    # The renderers load libraries that few programs need.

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
