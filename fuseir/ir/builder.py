"""Builds functions op by op: infers types, merges duplicates, and tracks what is known about symbols."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fuseir.errors import FuseIRError, Location, VerifyError
from fuseir.ir import attributes
from fuseir.ir.core import Family, Function, Op, OpDef, Region, Value
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Size, SizeLike, size
from fuseir.ir.types import TensorType


@dataclass(eq=False)
class Scope:
    """A region under construction. It may be left and entered again until `close` is called."""

    facts: Facts
    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    known: dict[Hashable, tuple[Value, ...]] = field(default_factory=dict)

    def add_param(self, type: TensorType, name: str | None = None) -> Value:
        self.params.append(Value(type, name))
        return self.params[-1]

    def close(self, results: Sequence[Value]) -> Region:
        return Region(tuple(self.params), tuple(self.ops), tuple(results))


class Builder:
    """With `simplify=False`, every op is kept as it is written."""

    def __init__(self, simplify: bool = True) -> None:
        self.simplify = simplify
        self.location: Location | None = None  # given to each new op
        self.scopes = [Scope(Facts())]
        self.emitted = 0  # counts every op asked for, even one that is folded or dropped
        self.equalities: dict[str, Size] = {}
        self._in_equalities: set[str] = set()
        self._symbols: dict[str, int] = {}

    @property
    def facts(self) -> Facts:
        return self.scopes[-1].facts

    def parameter(self, type: TensorType, name: str | None = None) -> Value:
        """Add a parameter to the function, from any depth."""
        outermost = self.scopes[0]
        for extent in type.shape:
            if extent.name:
                self._symbols.setdefault(extent.name, 0)
                outermost.facts.declare(extent.name)
            if not outermost.facts.proves(extent):
                outermost.facts.assume(extent)
        return outermost.add_param(type, name)

    def fresh_symbol(self, hint: str) -> str:
        name = hint
        while name in self._symbols:
            self._symbols[hint] += 1
            name = f"{hint}_{self._symbols[hint]}"
        self._symbols[name] = 0
        return name

    def equate(self, name: str, value: SizeLike) -> None:
        """Replace a dim from here on. Ops built earlier keep it until the function is copied."""
        replacement = {name: self.normal(size(value))}
        if name in self._in_equalities:
            self.equalities = {key: old.substitute(replacement) for key, old in self.equalities.items()}
        self.equalities |= replacement
        self._in_equalities |= replacement[name].symbols

    def normal(self, expression: Size) -> Size:
        return expression.substitute(self.equalities)

    def type_of(self, value: Value) -> TensorType:
        return value.type.substitute(self.equalities)

    def new_scope(self, definition: OpDef | None = None, **attrs: Any) -> Scope:
        """A scope for a region of an op that is yet to be made, knowing what that op teaches."""
        scope = Scope(self.facts.child())
        if definition and definition.teaches:
            definition.teaches(scope.facts, **self.canonical(definition, attrs))
        return scope

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        """Send new ops to `scope`: a new one, or an enclosing one."""
        before = self.scopes
        self.scopes = before[: before.index(scope) + 1] if scope in before else [*before, scope]
        try:
            yield scope
        finally:
            self.scopes = before

    def emit(
        self,
        definition: OpDef,
        operands: Sequence[Value] = (),
        attrs: Mapping[str, Any] | None = None,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        attrs = self.canonical(definition, attrs or {})
        self.emitted += 1
        key = None
        if self.simplify and not regions and definition.family is not Family.EFFECT:
            key = (definition, *operands, *map(attributes.identity, attrs.values()))
            for scope in self.scopes:
                if key in scope.known:
                    return scope.known[key]
        try:
            types = infer_types(definition, [self.type_of(value) for value in operands], attrs, regions, self)
        except FuseIRError as error:
            error.message, error.location = f"{definition.name} {error.message}", self.location
            raise
        folded = definition.fold(self, *operands, **attrs) if self.simplify and definition.fold else None
        results = (folded,) if folded else self._append(definition, operands, attrs, regions, types)
        if key:
            self.scopes[-1].known[key] = results
        return results

    def _append(
        self,
        definition: OpDef,
        operands: Sequence[Value],
        attrs: Mapping[str, Any],
        regions: Sequence[Region],
        types: Sequence[TensorType],
    ) -> tuple[Value, ...]:
        op = Op(definition, tuple(operands), attrs, tuple(regions), tuple(map(Value, types)), self.location)
        for result in op.results:
            result.op = op
        self.scopes[-1].ops.append(op)
        if not regions:
            op.teach(self.facts)
        return op.results

    def canonical(self, definition: OpDef, attrs: Mapping[str, Any]) -> dict[str, Any]:
        for key in attrs:
            if key not in definition.attributes:
                known = ", ".join(definition.attributes) or "none"
                raise VerifyError(f"{definition.name} has no attribute '{key}'", self.location, f"it takes: {known}")
        canonical = {}
        for key, spec in definition.attributes.items():
            value = attrs.get(key, spec.default)
            try:
                if value is attributes.REQUIRED:
                    raise TypeError
                value = None if value is None is spec.default else attributes.CONVERTERS[spec.kind](value)
            except TypeError:
                raise VerifyError(f"{definition.name} needs '{key}' to be {spec.kind.value}", self.location) from None
            canonical[key] = attributes.substitute(value, self.equalities) if self.equalities else value
        return canonical

    def finish(self, name: str, results: Sequence[Value]) -> Function:
        return Function(name, self.scopes[0].close(results))


@dataclass(frozen=True)
class RegionType:
    """What a type rule sees of a region."""

    params: tuple[TensorType, ...]
    results: tuple[TensorType, ...]


def infer_types(
    definition: OpDef,
    operands: Sequence[TensorType],
    attrs: Mapping[str, Any],
    regions: Sequence[Region],
    builder: Builder,
) -> Sequence[TensorType]:
    if definition.arity is not None and len(operands) != definition.arity:
        raise VerifyError(f"takes {definition.arity} operand{'s' * (definition.arity != 1)}, not {len(operands)}")
    if len(regions) != len(definition.region_labels):
        raise VerifyError(f"takes these regions: {', '.join(definition.region_labels) or 'none'}")
    if regions:
        typed = [RegionType(*(tuple(map(builder.type_of, side)) for side in (r.params, r.results))) for r in regions]
        attrs = {**attrs, "regions": typed}
    types = definition.infer(*operands, **attrs)
    return [types] if isinstance(types, TensorType) else types
