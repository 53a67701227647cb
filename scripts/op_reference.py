"""Prints docs/ops.md from the op table. `make docs` runs it."""

import json
from collections.abc import Iterator

from fuseir.ir.attributes import REQUIRED, Attribute
from fuseir.ir.core import Family, OpDef
from fuseir.ops import OPS

INTRODUCTION = """\
# Ops

`make docs` generates this page from the op table in `fuseir/ops/`. [The IR](ir.md) explains the syntax.

An attribute with a value after `=` is optional, and that is its default. An op marked † is not
exact: [Numerics](numerics.md) gives its bound.
"""
TITLES = {
    Family.SOURCE: "Sources",
    Family.ELEMENTWISE: "Elementwise ops",
    Family.VIEW: "Views",
    Family.GATHER: "Gathers",
    Family.REDUCE: "Reductions",
    Family.SCAN: "Scans",
    Family.WRITE: "Writes",
    Family.REGION: "Ops with regions",
    Family.LIBRARY: "Library calls",
    Family.BIND: "Symbols",
    Family.EFFECT: "Effects",
}


def describe_attribute(name: str, attribute: Attribute) -> str:
    if attribute.default is None:
        return f"`{name}`: {attribute.kind.value}, optional"
    default = "" if attribute.default is REQUIRED else f" = {json.dumps(attribute.default, default=str)}"
    return f"`{name}{default}`: {attribute.kind.value}"


def row(op: OpDef) -> str:
    details = [describe_attribute(*item) for item in op.attributes.items()]
    details += [f"region `{label}`" for label in op.region_labels]
    cells = [f"`{op.name}`{' †' * (not op.exact)}", "varies" if op.arity is None else str(op.arity), op.doc]
    return f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in [*cells, '<br>'.join(details)])} |"


def lines() -> Iterator[str]:
    yield INTRODUCTION.rstrip()
    for family in Family:
        if ops := [op for op in OPS.values() if op.family is family]:
            title = TITLES.get(family, family.name.capitalize())
            yield from ("", f"## {title}", "", "| Op | Operands | Gives | Attributes |", "|---|---|---|---|")
            yield from map(row, ops)


if __name__ == "__main__":
    print(*lines(), sep="\n")
