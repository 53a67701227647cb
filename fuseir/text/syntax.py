"""From text to a syntax tree, with errors in the user's terms."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from fuseir.errors import Location, ParseError
from fuseir.text.source import MAX_NESTING, Source, quote

Node = Any  # a Tree or a Token; the grammar says which

_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_DESCRIPTIONS = {
    "FUNCTION": "a function's name such as @main",
    "VALUE": "a value such as %x",
    "RESULTS": "'%name ='",
    "LABEL": "a region",
    "LITERAL": "a number",
    "NUMBER": "a number",
    "NAME": "a name",
    "STRING": "a string",
    "$END": "the end of the text",
}
_OPERATORS = {"PLUS", "MINUS", "TIMES", "DIVIDE"}


@cache
def _parser() -> Lark:
    grammar = resources.files("fuseir.text").joinpath("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["start", "lone_type"])


def parse_tree(source: Source, start: str = "start") -> Node:
    run: Any = _parser().parse_interactive(source.text, start)
    depth, last = 0, None
    try:
        for last in run.iter_parse():
            depth += _DEPTH.get(last, 0)
            if depth > MAX_NESTING:
                raise ParseError(f"brackets nest deeper than the limit of {MAX_NESTING}", locate(source, last))
        return run.feed_eof(last)
    except UnexpectedCharacters as error:
        found, place = quote(error.char), source.location(error.line, error.column)
    except UnexpectedToken as error:
        at_end = error.token.type == "$END"
        found = "end of text" if at_end else quote(error.token)
        place = _end_of(source, last) if at_end else locate(source, error.token)
    expected = run.accepts()
    raise ParseError(f"unexpected {found}", place, _advice(source, found, expected))


def locate(source: Source, first: Node, last: Node = None) -> Location:
    """The place of a node, or of a run of them, as far as it stays on one line."""
    start, end = _edge(first, 0), _edge(last or first, -1)
    stop = end.end_column if end.end_line == start.line else len(source.lines[start.line - 1]) + 1
    return source.location(start.line, start.column, stop - start.column)


def _edge(node: Node, side: int) -> Any:
    """The first or last token under a node. Callers ask only about nodes that have one."""
    if isinstance(node, Token):
        return node
    tokens = list(node.scan_values(lambda child: isinstance(child, Token)))
    return tokens[side]


def is_tree(node: Node, rule: str) -> bool:
    return isinstance(node, Tree) and node.data == rule


def _end_of(source: Source, last: Any) -> Location:
    return source.location(last.end_line, last.end_column) if last else source.location(1, 1)


def _advice(source: Source, found: str, expected: set[str]) -> str:
    if "FUNC" in expected:
        if len(source.lines) == 1 and source.text.endswith(".fuse"):
            return "a string is read as a program; give a file as a pathlib.Path"
        return "a program starts like this: func @name(%x: f32[N]) {"
    terminator = next((word for word in ("return", "yield") if word.upper() in expected), None)
    if terminator and found in ("'}'", "'return'", "'yield'"):
        return f"this body has to end with `{terminator}` and its results"
    if found in ("'#'", "'/'"):
        return "a comment starts with //"
    return f"expected {_alternatives(expected - _OPERATORS)}"


def _alternatives(terminals: Iterable[str]) -> str:
    patterns = {terminal.name: terminal.pattern.value for terminal in _parser().terminals}
    *others, final = sorted({_DESCRIPTIONS.get(name) or repr(patterns[name]) for name in terminals})
    return f"{', '.join(others)} or {final}" if others else final
