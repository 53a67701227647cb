"""Standard output: coloured on a terminal, and plain in a pipe."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from fuseir.report.listing import TOKENS
from fuseir.report.terminal import plain_text

_STYLES = {
    "string": "yellow",
    "comment": "dim",
    "value": "cyan",
    "type": "green",
    "keyword": "bold",
    "number": "yellow",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def print_table(table: RenderableType) -> None:
    if sys.stdout.isatty():
        console().print(table)
    else:
        print(plain_text(table))


def print_code(code: str) -> None:
    _print_styled(code, TOKENS, lambda token: _STYLES[token.lastgroup or ""])


def print_diffs(first: str, steps: Iterable[tuple[str, str]]) -> None:
    """Each step is a pass's name and the text that it left."""
    before = first
    for name, after in steps:
        lines = difflib.unified_diff(
            before.splitlines(), after.splitlines(), f"before {name}", f"after {name}", lineterm=""
        )
        diff = "\n".join(lines) or f"=== {name} changed nothing"
        _print_styled(diff, re.compile(r"^[-+@].*", re.MULTILINE), lambda line: _DIFF_STYLES[line[0][0]])
        before = after


def _print_styled(code: str, pattern: re.Pattern[str], style: Callable[[re.Match[str]], str]) -> None:
    code, out = code.removesuffix("\n"), console()
    if not out.color_system:
        print(code)
        return
    text = Text(code)
    for match in pattern.finditer(code):
        text.stylize(style(match), *match.span())
    out.print(text, soft_wrap=True)


def write_file(path: str, text: str) -> None:
    if path == "-":
        sys.stdout.write(text)
    else:
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")


def in_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"
