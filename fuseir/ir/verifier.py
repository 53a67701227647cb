"""Checks the rules that a type rule alone cannot see: scope of values and symbols, and stale types."""

from __future__ import annotations

from collections.abc import Iterable

from fuseir.errors import Location, VerifyError
from fuseir.ir.builder import Builder, infer_types
from fuseir.ir.core import Function, Op, Region, Value


def verify(function: Function) -> None:
    verifier = _Verifier(function)
    for param in function.params:
        verifier.check_symbols(param.type.symbols, f"the type of %{param.name}", None)
    verifier.region(function.body)


class _Verifier:
    def __init__(self, function: Function) -> None:
        self.arguments = set(function.params)
        self.visible: set[Value | str] = set(function.dims)
        self.bound = set(function.dims)
        self.builder = Builder()

    def check_symbols(self, names: Iterable[str], user: str, location: Location | None) -> None:
        for name in sorted(names):
            if name not in self.visible:
                help = "a symbol is bound by standing alone in a parameter's shape, by `bind` or by `for`"
                raise VerifyError(f"{user} uses the symbol {name}, which is not bound here", location, help)

    def check_values(self, values: Iterable[Value], location: Location | None) -> None:
        for value in values:
            if value not in self.visible:
                raise VerifyError(f"{value} is used outside its scope", location)

    def region(self, region: Region, owner: Op | None = None) -> None:
        defined: list[Value | str] = [*region.params, *(owner.bound_symbols if owner else ())]
        self.visible.update(defined)
        for op in region.ops:
            self.op(op)
            new = [*op.results, *(() if op.regions else op.bound_symbols)]
            self.visible.update(new)
            defined += new
        self.check_values(region.results, owner.location if owner else None)
        self.visible.difference_update(defined)

    def op(self, op: Op) -> None:
        self.check_values(op.operands, op.location)
        for name in op.bound_symbols:
            if name in self.bound:
                raise VerifyError(f"the symbol {name} is bound twice", op.location, "give each its own name")
            self.bound.add(name)
        for region in op.regions:
            self.region(region, op)
        self.check_symbols(op.symbols.union(*(result.type.symbols for result in op.results)), op.name, op.location)
        types = infer_types(op.definition, [value.type for value in op.operands], op.attrs, op.regions, self.builder)
        if list(types) != [result.type for result in op.results]:
            raise VerifyError(f"{op.name} has results {op.results}, but its type rule gives {types}", op.location)
        if op.is_commit and op.operands[0] not in self.arguments:
            raise VerifyError(f"{op.name} needs a parameter of the function as its first operand", op.location)
