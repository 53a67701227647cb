"""Copies ops into a builder. A pass subclasses it and overrides `rewrite` for the ops it changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from fuseir.ir import attributes
from fuseir.ir.builder import Builder
from fuseir.ir.core import Function, Op, Region, Value
from fuseir.ir.sizes import Size, symbol

B = TypeVar("B", bound=Builder)


class Rewriter(Generic[B]):
    """Values that it has not seen are used as they are, so a region can be copied beside its original."""

    def __init__(self, builder: B, sizes: Mapping[str, Size] | None = None) -> None:
        self.builder = builder
        self.values: dict[Value, Value] = {}
        self.sizes: dict[str, Size] = dict(sizes or {})

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)

    def function(self, function: Function) -> Function:
        params = [self.builder.parameter(param.type.substitute(self.sizes), param.name) for param in function.params]
        return self.builder.finish(function.name, self.inline(function.body, params))

    def inline(self, region: Region, args: Sequence[Value]) -> list[Value]:
        """Copy the region's ops to where the builder stands, and return its results."""
        self.values.update(zip(region.params, args, strict=True))
        for op in region.ops:
            self.visit(op)
        return [self[result] for result in region.results]

    def visit(self, op: Op) -> None:
        self.builder.location = op.location
        results = self.rewrite(op, [self[operand] for operand in op.operands], self.attrs(op))
        for old, new in zip(op.results, results, strict=True):
            self.values[old] = new
            if new.op and not new.name:
                new.name = old.name

    def attrs(self, op: Op) -> dict[str, Any]:
        """The op's attributes in the copy's symbols. Each symbol that it binds gets a name of its own."""
        attrs = dict(op.attrs)
        for key, spec in op.definition.attributes.items():
            if spec.kind is attributes.Kind.SYMBOL:
                attrs[key] = self.builder.fresh_symbol(op.attrs[key])
                if attrs[key] != op.attrs[key] or op.attrs[key] in self.sizes:
                    self.sizes[op.attrs[key]] = symbol(attrs[key])
            elif self.sizes:
                attrs[key] = attributes.substitute(attrs[key], self.sizes)
        return attrs

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        regions = [self.region(op, region, attrs) for region in op.regions]
        self.builder.location = op.location
        return self.builder.emit(op.definition, operands, attrs, regions)

    def region(self, op: Op, region: Region, attrs: Mapping[str, Any]) -> Region:
        with self.builder.inside(self.builder.new_scope(op.definition, **attrs)) as scope:
            params = [scope.add_param(param.type.substitute(self.sizes), param.name) for param in region.params]
            return scope.close(self.inline(region, params))
