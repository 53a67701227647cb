"""The text form of a function, and `Module`, which is how users hold one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fuseir.ir.attributes import REQUIRED, Kind
from fuseir.ir.core import Function, Op, Region, Value


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    """A program. `str(module)` parses back to an equal module."""

    function: Function

    @cached_property
    def _text(self) -> str:
        return to_text(self.function)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<fuseir.Module @{self.function.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Module) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def to_text(function: Function) -> str:
    return "".join(f"{line}\n" for line, _ in Printer().lines(function))


def identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII) or "_"


class Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._suffixes: dict[str, int] = {}

    def lines(self, function: Function) -> Iterator[tuple[str, Op | None]]:
        """Each line of the text, with the op that it shows."""
        yield f"func @{identifier(function.name)}({self._params(function.params)}) {{", None
        yield from self._body(function.body, "return", "  ")
        yield "}", None

    def name(self, value: Value) -> str:
        if value not in self._names:
            stem = identifier(value.name) if value.name else ""
            name = stem
            while not name or name in self._taken:
                count = self._suffixes.get(stem, 1 if stem else 0)
                name, self._suffixes[stem] = f"{stem}_{count}" if stem else str(count), count + 1
            self._taken.add(name)
            self._names[value] = f"%{name}"
        return self._names[value]

    def _list(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.name, values))

    def _params(self, params: Sequence[Value]) -> str:
        return ", ".join(f"{self.name(param)}: {param.type}" for param in params)

    def _body(self, region: Region, terminator: str, indent: str) -> Iterator[tuple[str, Op | None]]:
        for op in region.ops:
            words = [f"{self._list(op.results)} =" * bool(op.results), op.name, self._list(op.operands), _attrs(op)]
            line = " ".join(filter(None, words))
            for label, inner in zip(op.definition.region_labels, op.regions, strict=True):
                params = f" ({self._params(inner.params)})" if inner.params else ""
                yield f"{indent}{line} {label}{params} {{", op
                yield from self._body(inner, "yield", indent + "  ")
                line = "}"
            types = ", ".join(str(result.type) for result in op.results)
            yield f"{indent}{line} : {types}" if types else indent + line, op
        yield f"{indent}{terminator} {self._list(region.results)}".rstrip(), None


def _attrs(op: Op) -> str:
    shown = [
        f"{key} = {_attribute(spec.kind, op.attrs[key])}"
        for key, spec in op.definition.attributes.items()
        if spec.default is REQUIRED or op.attrs[key] != spec.default
    ]
    return f"{{{', '.join(shown)}}}" if shown else ""


def _attribute(kind: Kind, value: Any) -> str:
    if kind is Kind.ARRAY:
        return literal(value)
    if kind in (Kind.STRING, Kind.BOOL):
        return json.dumps(value)
    return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)


def literal(value: Any) -> str:
    """A NumPy scalar or array, in text that gives the same bits when it is read as the same type."""
    if value.ndim:
        return f"[{', '.join(map(literal, value))}]"
    value = value[()]
    if value.dtype.kind == "c":
        return f"({literal(value.real)}, {literal(value.imag)})"
    if value.dtype.kind != "f":
        return json.dumps(value.item())
    if np.isnan(value):
        plain = value.tobytes() == value.dtype.type("nan").tobytes()
        return "nan" if plain else f"nan(0x{int(value.view(f'u{value.itemsize}')):x})"
    short = float(np.format_float_scientific(value, unique=True))
    # Text is read as f64 and then narrowed, and rounding twice can move the shortest form.
    return repr(short if value.dtype.type(short) == value else float(value))
