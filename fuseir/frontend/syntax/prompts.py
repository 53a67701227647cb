"""The text of code that was typed in, and so has no file."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

_MAGIC_CALLS = ("get_ipython().run_cell_magic(", "get_ipython().run_line_magic(")


def typed_texts(code: CodeType) -> Iterator[str]:
    """Texts that may hold its source."""
    if not code.co_filename.startswith("<"):
        return
    if lines_of := getattr(linecache, "_getlines_from_code", None):  # the prompt of Python 3.13 and later
        yield "".join(lines_of(code))
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
    yield from _given_to_magics("lambda" if code.co_name == "<lambda>" else code.co_name)


def _given_to_magics(word: str) -> Iterator[str]:
    """IPython keeps the source of an ordinary cell. That of a `%%time` cell is only in its history."""
    ipython = sys.modules.get("IPython")
    history = getattr(shell := ipython and ipython.get_ipython(), "history_manager", None)
    for cell in reversed(history.input_hist_parsed if history else ()):
        for line in cell.splitlines():
            if word in line and line.lstrip().startswith(_MAGIC_CALLS):
                with suppress(SyntaxError, ValueError):
                    arguments = ast.literal_eval(line[line.index("_magic") + len("_magic") :])
                    yield shell.transform_cell(arguments[-1])  # type: ignore[union-attr]
