"""Builds tensor IR from the syntax tree, keeping every op as it is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from lark import Token

from fuseir.errors import DTypeError, FuseIRError, Location, ParseError, ShapeError, VerifyError
from fuseir.ir.attributes import Kind
from fuseir.ir.core import Family, OpDef, Region, Value
from fuseir.ir.printer import Module
from fuseir.ir.types import TensorType
from fuseir.ir.verifier import verify
from fuseir.ops import OPS
from fuseir.ops.graph import Graph
from fuseir.text.literals import Literals, check_limits, unknown
from fuseir.text.source import Source, quote
from fuseir.text.syntax import Node, locate, parse_tree

_LONGEST_MESSAGE = 400


@dataclass(frozen=True, eq=False, repr=False)
class ParsedModule(Module):
    """A module that remembers its text, so that errors and reports can point into it."""

    source: Source
    header: Location
    param_locations: tuple[Location, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (Source(self.source.text, self.source.file),)


def parse(source: Source) -> ParsedModule:
    try:
        return _Parser(source).module(parse_tree(source))
    except FuseIRError as error:
        if len(error.message) > _LONGEST_MESSAGE:
            error.message = error.message[:_LONGEST_MESSAGE] + "..."
        if isinstance(error, VerifyError):
            raise ParseError(error.message, error.location, error.help) from None
        raise


def parse_type(source: Source) -> TensorType:
    """A tensor type on its own."""
    type = Literals(source).type(parse_tree(source, "lone_type").children[0])
    check_limits(type, source.location(1, 1))
    return type


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source, self.literals = source, Literals(source)
        self.graph = Graph(simplify=False)
        self.values: dict[str, Value] = {}  # those in scope, oldest first
        self.expired: set[str] = set()

    def module(self, tree: Node) -> ParsedModule:
        name, params, statements, results = tree.children
        places = tuple(locate(self.source, param) for param in params.children)
        for param, place in zip(params.children, places, strict=True):
            self.define(param.children[0], self.graph.parameter(self.param_type(param, place)), place)
        self.check_dims(places)
        function = self.graph.finish(name[1:], self.body(statements, results))
        header = locate(self.source, name)
        try:
            verify(function)
        except VerifyError as error:
            error.location = error.location or header
            raise
        return ParsedModule(function, self.source, header, places)

    def param_type(self, param: Node, place: Location) -> TensorType:
        name, written = param.children
        if written is None:
            raise ParseError(f"{quote(name)} needs a type", place, "write it like this: %x: f32[N, 128]")
        type = self.literals.type(written)
        check_limits(type, place)
        if any((extent.constant or 0) < 0 for extent in type.shape):
            raise ParseError("an extent cannot be negative", place, "name an extent that varies: f32[N, 128]")
        return type

    def check_dims(self, places: Sequence[Location]) -> None:
        params = self.graph.scopes[0].params
        dims = {extent.name for param in params for extent in param.shape}
        for param, place in zip(params, places, strict=True):
            for name in sorted(param.type.symbols - dims):
                help = "a symbol has to stand alone as an extent of some parameter"
                raise ParseError(f"no argument gives the value of {quote(name)}", place, help)

    # Names

    def define(self, name: str, value: Value, place: Location) -> None:
        if name in self.values:
            raise ParseError(f"{quote(name)} is defined twice", place, "give each value a name of its own")
        value.name = name[1:]
        self.values[str(name)] = value

    def value(self, name: Token) -> Value:
        if name in self.values:
            return self.values[name]
        if name in self.expired:
            raise self.literals.error(name, f"{quote(name)} is used outside its region", "`yield` it from the region")
        raise unknown("value", name, self.values, self.source, "a value is defined before it is used")

    # Ops

    def body(self, statements: Node, results: Node) -> list[Value]:
        for statement in statements.children:
            self.statement(*statement.children)
        return [self.value(name) for name in results.children]

    def statement(self, names: Node, name: Token, operands: Node, attrs: Node, regions: Node, types: Node) -> None:
        definition = self.definition(name)
        place = locate(self.source, name, operands.children[-1] if operands.children else None)
        written = [self.literals.type(each) for each in types.children]
        self.graph.location = place
        values = self.operands(definition, operands.children, regions.children)
        attributes = self.attributes(definition, attrs.children, values, written)
        bodies = self.regions(definition, regions.children, values, place)
        self.graph.location = place
        results = self.graph.emit(definition, values, attributes, bodies)
        for result in results:
            check_limits(result.type, place)
        if written:
            _check_written(definition, [result.type for result in results], written, place)
        targets = [each.strip() for each in names[:-1].split(",")] if names else []
        if len(targets) != len(results):
            message = f"{name} has {len(results)} result{'s' * (len(results) != 1)}, not {len(targets)}"
            raise ParseError(message, place, "name each result before the `=`")
        for target, result in zip(targets, results, strict=True):
            self.define(target, result, locate(self.source, names))

    def definition(self, name: Token) -> OpDef:
        if name in OPS:
            return OPS[name]
        # Many write NumPy's name for an op, or leave out `reduce_`.
        numpys = getattr(np, name, None) if name in np.__all__ else None
        meant = [key for key, op in OPS.items() if (numpys and op.reference is numpys) or key == f"reduce_{name}"]
        if meant:
            raise self.literals.error(name, f"unknown op {quote(name)}", f"did you mean '{meant[0]}'?")
        raise unknown("op", name, OPS, self.source, "docs/ops.md lists the ops")

    def operands(self, definition: OpDef, tokens: Sequence[Token], regions: Sequence[Node]) -> list[Value]:
        written = [self.value(each) if each.type == "VALUE" else self.literals.number(each) for each in tokens]
        if definition.arity not in (None, len(written)):
            count = f"{definition.arity} operand{'s' * (definition.arity != 1)}"
            help = "operands are values such as %x, or numbers, with commas between them"
            raise ParseError(f"{definition.name} takes {count}, not {len(written)}", self.graph.location, help)
        if not written and definition.family is Family.GATHER:
            raise ParseError(f"{definition.name} needs operands", self.graph.location)
        if not regions:
            return self.graph.operands_for(definition, written)
        # The values that a loop carries have nothing to do with each other's types.
        return [self.graph.operands_for(definition, [each])[0] for each in written]

    def attributes(
        self, definition: OpDef, nodes: Sequence[Node], operands: Sequence[Value], written: Sequence[TensorType]
    ) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for node in nodes:
            key = node.children[0]
            if key not in definition.attributes:
                help = f"{definition.name} takes: {', '.join(definition.attributes) or 'no attributes'}"
                raise unknown("attribute", key, definition.attributes, self.source, help)
            if key in attrs:
                raise self.literals.error(key, f"{quote(key)} is given twice")
            kind = definition.attributes[key].kind
            value = self.literals.attribute(node, kind, written[0].dtype if written else None)
            if key in ("axis", "axes") and operands:
                value = _count_from_start(value, operands[0].type.rank)
            elif kind is Kind.ARRAY and written:
                value = _with_hidden_axes(value, written[0])
            attrs[str(key)] = value
        return attrs

    def regions(
        self, definition: OpDef, nodes: Sequence[Node], carried: Sequence[Value], place: Location
    ) -> list[Region]:
        if tuple(node.children[0] for node in nodes) != definition.region_labels:
            expected = " ".join(f"{label} {{ ... }}" for label in definition.region_labels)
            raise ParseError(f"{definition.name} takes {expected or 'no region'}", place)
        return [self.region(node, carried) for node in nodes]

    def region(self, node: Node, carried: Sequence[Value]) -> Region:
        _, params, statements, results = node.children
        outer = len(self.values)
        with self.graph.inside(self.graph.new_scope()) as scope:
            for at, param in enumerate(params.children if params else ()):
                place = locate(self.source, param)
                inferred = param.children[1] is None and at < len(carried)
                type = carried[at].type if inferred else self.param_type(param, place)
                self.define(param.children[0], scope.add_param(type), place)
            region = scope.close(self.body(statements, results))
        while len(self.values) > outer:
            self.expired.add(self.values.popitem()[0])
        return region


def _count_from_start(axes: Any, rank: int) -> Any:
    if isinstance(axes, list):
        return [_count_from_start(axis, rank) for axis in axes]
    return axes + rank if -rank <= axes < 0 else axes


def _with_hidden_axes(table: Any, written: TensorType) -> Any:
    """Nested lists cannot show the axes after an empty one."""
    shape = tuple(extent.constant for extent in written.shape)
    if table.size or shape[: table.ndim] != table.shape:
        return table
    try:
        return table.reshape(shape)
    except (TypeError, ValueError):
        return table


def _check_written(definition: OpDef, found: list[TensorType], written: list[TensorType], place: Location) -> None:
    if found != written:
        same_dtypes = [each.dtype for each in found] == [each.dtype for each in written]
        gives, says = (", ".join(map(str, types)) or "nothing" for types in (found, written))
        raise (ShapeError if same_dtypes else DTypeError)(
            f"{definition.name} gives {gives}, not {says}", place, "correct the written type, or leave it out"
        )
