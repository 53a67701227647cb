"""The fused program as nodes in nested boxes, ready to be drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from fuseir.errors import Location
from fuseir.ir.core import Family, Op, Region, Trait, Value
from fuseir.ir.printer import literal
from fuseir.ir.sizes import Size
from fuseir.report.segments import Segment

# Hues far enough apart that neighbouring kernels never look alike.
_HUES = (212, 28, 142, 280, 350, 182, 52, 318)


@dataclass(eq=False)
class Node:
    label: str
    detail: str
    kind: str  # "value", "op" or "library"
    inputs: list[Node] = field(default_factory=list)
    location: Location | None = None


@dataclass(eq=False)
class Box:
    label: str
    items: list[Node | Box] = field(default_factory=list)
    kernel: int | None = None

    def nodes(self) -> list[Node]:
        return [node for item in self.items for node in (item.nodes() if isinstance(item, Box) else [item])]


def hue(kernel: int) -> int:
    return _HUES[(kernel - 1) % len(_HUES)]


def dataflow(segments: Sequence[Segment]) -> Box:
    kernel_numbers = count(1)
    boxes = [_Walk(segment, kernel_numbers).function(f"part {at}") for at, segment in enumerate(segments, 1)]
    return boxes[0] if len(boxes) == 1 else Box("", list(boxes))


class _Walk:
    """Constants and broadcasts get no nodes: they would outnumber the ops that matter."""

    def __init__(self, segment: Segment, kernel_numbers: count[int]) -> None:
        self.segment, self.kernel_numbers = segment, kernel_numbers
        self.makers: dict[Value, list[Node]] = {}
        self.literals: dict[Value, str] = {}

    def function(self, label: str) -> Box:
        box, function = Box(label), self.segment.compilation.fused
        for at, param in enumerate(function.params):
            self.makers[param] = [self.add(box, param.name or f"argument {at}", param, "value", [])]
        self.region(box, function.body)
        for result in function.results:
            self.add(box, "return", result, "value", [result])
        return box

    def add(self, box: Box, label: str, value: Value, kind: str, inputs: Sequence[Value], op: Op | None = None) -> Node:
        makers = dict.fromkeys(node for each in inputs for node in self.makers.get(each, ()))
        node = Node(label, self.segment.describe(value.type), kind, list(makers), op.location if op else None)
        box.items.append(node)
        return node

    def region(self, box: Box, region: Region) -> None:
        for op in region.ops:
            if op.regions:
                self.nest(box, op)
            elif op.family is Family.SOURCE and "value" in op.attrs and not op.result.shape:
                value = op.attrs["value"]
                self.literals[op.result] = str(value) if isinstance(value, Size) else literal(value)
            elif op.has(Trait.STRETCHES):
                self.forward(op.result, [op.operands[0]])
            elif op.results:
                label = " ".join([op.name, *(self.literals[each] for each in op.operands if each in self.literals)])
                kind = "library" if op.family is Family.LIBRARY else "op"
                node = self.add(box, label, op.results[0], kind, op.operands, op)
                self.makers.update({result: [node] for result in op.results})

    def forward(self, value: Value, origins: Sequence[Value]) -> None:
        self.makers[value] = [node for origin in origins for node in self.makers.get(origin, ())]
        if len(origins) == 1 and origins[0] in self.literals:
            self.literals[value] = self.literals[origins[0]]

    def nest(self, outer: Box, op: Op) -> None:
        kernel = None if op.is_control_flow else next(self.kernel_numbers)
        for label, region in zip(op.definition.region_labels, op.regions, strict=True):
            title = f"{op.name}: {label}" if len(op.regions) > 1 else " ".join([op.name, *op.bound_symbols])
            box = Box(title if kernel is None else f"kernel {kernel}", kernel=kernel)
            outer.items.append(box)
            if op.has(Trait.BRANCH):
                self.add(box, label, op.operands[0], "value", op.operands, op)
            for param, initial in zip(region.params, op.operands, strict=False):
                self.makers[param] = [self.add(box, param.name or "carried", param, "value", [initial], op)]
            self.region(box, region)
        yielding = op.regions if op.has(Trait.BRANCH) else op.regions[-1:]
        for at, result in enumerate(op.results):
            self.forward(result, [region.results[at] for region in yielding])
