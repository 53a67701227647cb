"""Answers questions about sizes and scalar inputs: by proof if it can, else from the first call, with a guard.

Three kinds of symbol occur. A dim is an extent of an input. An entry symbol names an integer that
follows from dims and scalar inputs. Both have hints, and so can be guarded. Any other symbol is a
loop index or depends on data, and what cannot be proved of it is checked at run time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fuseir.errors import RUN_TIME_ERRORS, FuseIRError, UnsupportedError
from fuseir.interpreter import call_reference
from fuseir.ir.builder import Scope
from fuseir.ir.core import Function, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Size, SizeLike, maximum, minimum, size, symbol
from fuseir.ir.types import DType
from fuseir.ops import control, elementwise, sources
from fuseir.ops.callbacks import CALLBACK
from fuseir.ops.graph import Graph

_LARGEST_STATIC_TABLE = 4096
_MANY_SYMBOLS = 16
_HEAVIEST_EXTENT = 8


class DynamicValueError(UnsupportedError):
    """Python needs a value that is known only once the program runs."""


class Static(NamedTuple):
    """What a value was in the first call."""

    hint: np.ndarray[Any, Any]
    varies: bool  # it depends on an input
    on_entry: bool  # scalar ops give it, so the program can test it before it starts
    exact: bool = True  # the program will find the same bits


class SizeGuards:
    def __init__(self) -> None:
        self.graph = Graph()
        self.is_exact = self.has_approximated = False  # see `approximate`
        self.hints: dict[str, int] = {}
        self.loops: dict[str, tuple[Size, Size]] = {}  # the least and greatest value of each index
        self.entry_symbols: dict[str, Value] = {}
        self._conditions: dict[Size, int] = {}  # `key + value >= 0`
        self._conditions_on: dict[str, dict[Size, None]] = {}  # the keys that hold each symbol
        self._replaces: Counter[str] = Counter()  # how many others each symbol stands for
        self._ages: dict[str, int] = {}  # the place of each name in `hints`
        self._statics: dict[Value, Static | None] = {}
        self._named: dict[tuple[Scope, Value], Size] = {}
        self._bound: dict[str, Value] = {}

    # Symbols

    def new_dim(self, name: str, hint: int) -> Size:
        name = self.graph.fresh_symbol(name)
        self.hints[name], self._ages[name] = hint, len(self._ages)
        return symbol(name)

    def scalar_input(self, param: Value, hint: Any) -> None:
        self._statics[param] = Static(np.asarray(hint, param.type.dtype.numpy), varies=True, on_entry=True)

    def symbol_for(self, value: Value, name: str = "k") -> Size:
        """An `i64[]` as a size. Sums are seen through, so that `a[i : i + 3]` has length 3."""
        offset = 0
        while (op := value.op) and op.definition in (elementwise.add, elementwise.sub):
            left, right = op.operands
            if (step := self.graph.scalar_constant(right)) is not None:
                value, offset = left, offset + int(step) * (1 if op.definition is elementwise.add else -1)
            elif op.definition is elementwise.add and (step := self.graph.scalar_constant(left)) is not None:
                value, offset = right, offset + int(step)
            else:
                break
        return self._name(value, name) + offset

    def _name(self, value: Value, name: str) -> Size:
        for scope in self.graph.scopes:
            if (scope, value) in self._named:
                return self.graph.normal(self._named[scope, value])
        op, static = value.op, self.static(value)
        if op and op.definition is sources.size:
            return self.graph.normal(op.attrs["value"])
        if static and not static.varies:
            return size(int(static.hint))
        if static and static.on_entry and static.exact:
            return self._entry_symbol(value, int(static.hint), name)
        return self._bind(value, name)

    def _bind(self, value: Value, name: str) -> Size:
        name = self.graph.fresh_symbol(name)
        self.graph.emit(control.bind, [value], {"name": name})
        self._bound[name] = value
        return self._named.setdefault((self.graph.scopes[-1], value), symbol(name))

    def _entry_symbol(self, value: Value, hint: int, name: str) -> Size:
        key = (self.graph.scopes[0], value)
        if key not in self._named:
            self._named[key] = self.new_dim(name, hint)
            name = str(self._named[key])
            self.entry_symbols[name] = value
            self.graph.facts.declare(name)
        return self._named[key]

    def abbreviated(self, extent: Size) -> Size:
        """A new symbol, if it is long. Each join of strided halves would otherwise double its length."""
        if extent.weight <= _HEAVIEST_EXTENT:
            return extent
        value, hint = self.graph.size(extent), self.hint(extent)
        name = self._bind(value, "Length") if hint is None else self._entry_symbol(value, hint, "Length")
        self.ensure([name, extent - name], "ValueError", "an array is too long")
        return name

    def _oldest_first(self, names: Iterable[str]) -> list[str]:
        return sorted(filter(self.hints.__contains__, names), key=self._ages.__getitem__)

    def hint(self, expression: SizeLike) -> int | None:
        expression = size(expression)
        return expression.evaluate(self.hints) if expression.symbols <= self.hints.keys() else None

    # Questions

    def decide(self, nonnegative: SizeLike) -> bool | None:
        """Whether it is at least 0 whenever this point is reached. None if only the run can tell."""
        condition = self.graph.normal(size(nonnegative))
        if condition.constant is not None:
            return condition.constant >= 0
        if (proved := self.graph.facts.decide(condition)) is not None:
            return proved
        for outcome, claim in ((True, condition), (False, -1 - condition)):
            worst = self._worst_trip(claim)
            if (hint := self.hint(worst)) is not None and hint >= 0:
                self._record(worst)
                return outcome
        return None

    def holds(self, nonnegative: SizeLike) -> bool:
        outcome = self.decide(nonnegative)
        return self.fix(nonnegative) >= 0 if outcome is None else outcome

    def equal(self, a: SizeLike, b: SizeLike) -> bool | None:
        gap = self.graph.normal(size(a) - b)
        if gap.constant is not None:
            return gap.constant == 0
        if self.hint(gap) == 0:
            self._equate(gap)
            return True
        if self.graph.facts.proves_equal(gap, 0):
            return True
        return False if self.decide(gap - 1) or self.decide(-1 - gap) else None

    def unify(self, a: SizeLike, b: SizeLike) -> bool | None:
        """As `equal`, for sizes that the program needs to be equal: it also tries dims that look alike."""
        gap = self.graph.normal(size(a) - b)
        if self.hint(gap) is None:
            first: dict[int, Size] = {}
            hinted = self._oldest_first(gap.symbols)
            alike = {name: first.setdefault(self.hints[name], symbol(name)) for name in hinted}
            if gap.substitute(alike) == 0:
                return all(self.equal(symbol(name), other) for name, other in alike.items())
        return self.equal(a, b)

    def least(self, a: SizeLike, b: SizeLike) -> Size:
        return self._extreme(size(a), size(b), larger=False)

    def greatest(self, a: SizeLike, b: SizeLike) -> Size:
        return self._extreme(size(a), size(b), larger=True)

    def _extreme(self, a: Size, b: Size, larger: bool) -> Size:
        """Where the first call has a tie, the answer is `a`."""
        gap = a - b if larger else b - a
        if self.decide(gap):
            return self.graph.normal(a)
        if self.decide(-gap):
            return self.graph.normal(b)
        return self.graph.normal(maximum(a, b) if larger else minimum(a, b))

    def fix(self, expression: SizeLike) -> int:
        expression = self.graph.normal(size(expression))
        for name in sorted(name for name in expression.symbols if name not in self.hints):
            if name not in self._bound:
                self.needs_run_time_value()
            expression = expression.substitute({name: int(self.fix_value(self._bound[name]))})
        hint = expression.evaluate(self.hints)
        self.equal(expression, hint)
        return hint

    def needs_run_time_value(self) -> NoReturn:
        raise DynamicValueError("Python needs a value that is known only at run time", self.graph.location)

    # Errors

    def ensure(self, nonnegative: Iterable[SizeLike], error: str, message: str, shown: Sequence[SizeLike] = ()) -> None:
        """Raise now, or at run time, unless the conditions hold. `error` and the rest are as for `check`."""
        open_conditions = []
        for condition in nonnegative:
            if (outcome := self.decide(condition)) is False:
                raise self.error(error, message, shown)
            if outcome is None:
                open_conditions.append(condition)
        self.graph.require(open_conditions, error, message, shown)

    def ensure_equal(self, a: Size, b: SizeLike, message: str, error: str = "ValueError") -> None:
        if (outcome := self.unify(a, b)) is False:
            raise self.error(error, message, (a, b))
        if outcome is None:
            self.graph.require([a - b, b - a], error, message, (a, b))

    def check(self, condition: Value, error: str, message: str, shown: Sequence[SizeLike] = ()) -> None:
        """Raise unless every element of `condition` is true."""
        if condition.shape:
            condition = self.graph.apply("reduce_all", condition)
        if not self.suppose(condition):
            self.graph.emit(control.check, [condition], {"error": error, "message": message, "shown": shown})

    def suppose(self, condition: Value) -> bool:
        """Guard on a `bool[]` if it held in the first call and can be tested on entry."""
        static = self.static(condition)
        if not static or not static.hint or (static.varies and not static.on_entry):
            return False
        if static.varies:
            self._record(self._entry_symbol(self.graph.cast(condition, DType.I64), 1, "holds") - 1)
        return True

    def error(self, kind: str, message: str, shown: Sequence[SizeLike] = ()) -> FuseIRError:
        for each in shown:
            message = message.replace("{}", self.describe(each), 1)
        return RUN_TIME_ERRORS[kind](message, self.graph.location)

    def describe(self, expression: SizeLike) -> str:
        hint = self.hint(expression)
        return str(expression if hint is None else hint)

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedError(f"cannot compile {what}", self.graph.location)

    def approximate(self, what: str) -> None:
        """For what compiles with a known difference from NumPy. Where Python could run it, another trace refuses."""
        if self.is_exact:
            self.unsupported(what)
        self.has_approximated = True

    def fail(self, error: FuseIRError) -> None:
        """Raise `error` if this point is reached."""
        kind = next((name for name, kind in RUN_TIME_ERRORS.items() if isinstance(error, kind)), "ValueError")
        self.graph.emit(control.check, (), {"nonnegative": [-1], "error": kind, "message": error.message})

    # Values that follow from sizes and scalar inputs

    def static(self, root: Value) -> Static | None:
        pending = [root]
        while pending:
            value = pending[-1]
            op, count = value.op, value.type.count.constant
            is_small = count is not None and count <= _LARGEST_STATIC_TABLE
            if value in self._statics:
                pending.pop()
            elif not (
                op and op.definition.reference and is_small and all(self._statics.get(x, 1) for x in op.operands)
            ):
                self._statics[value] = None
            elif missing := [operand for operand in op.operands if operand not in self._statics]:
                pending.append(missing[0])
            else:
                self._statics[value] = self._evaluate(value)
        return self._statics[root]

    def constant_of(self, value: Value) -> np.ndarray[Any, Any] | None:
        static = self.static(value)
        return static.hint if static and not static.varies else None

    def _evaluate(self, value: Value) -> Static | None:
        op = value.op
        assert op
        if (
            op.definition is sources.empty
            or op.name == CALLBACK
            or len(op.results) > 1
            or not op.symbols <= self.hints.keys()
        ):
            return None
        operands = [static for operand in op.operands if (static := self._statics[operand])]
        try:
            with np.errstate(all="ignore"):
                (hint,) = call_reference(op, [operand.hint for operand in operands], self.hints)
        except (ValueError, IndexError):  # an op that a failing check keeps the program from reaching
            return None
        on_entry = not value.shape and all(operand.on_entry for operand in operands)
        # A complex product may round differently from NumPy's, unless it lies on an axis, as `n * 1j` does.
        is_complex = any(
            np.any((x.real != 0) & (x.imag != 0))
            for x in (hint, *(each.hint for each in operands))
            if x.dtype.kind == "c"
        )
        exact = op.definition.exact and not is_complex and all(operand.exact for operand in operands)
        varies = bool(op.symbols) or any(operand.varies for operand in operands)
        return Static(hint, varies, on_entry, exact)

    def fix_value(self, root: Value) -> np.ndarray[Any, Any]:
        """What the value is, in every call that this program takes."""
        if not (known := self.static(root)):
            self.needs_run_time_value()
        pending, seen = [root], {root}
        while pending:
            value = pending.pop()
            static = self._statics[value]
            assert static
            if static.varies and static.on_entry and static.exact:
                self._fix_bits(value)
            elif static.varies and value.op:
                for name in sorted(value.op.symbols):
                    self.fix(symbol(name))
                pending += [operand for operand in value.op.operands if operand not in seen]
                seen.update(value.op.operands)
        return known.hint

    def _fix_bits(self, value: Value) -> None:
        graph, dtype = self.graph, value.type.dtype
        if dtype.kind == "c":
            for part in (graph.apply("real", value), graph.apply("imag", value)):
                self.fix_value(part)
            return
        if dtype.kind == "f":
            value = graph.apply("bitcast", value, dtype=DType.of(f"i{dtype.bytes}"))
        self.fix(self.symbol_for(graph.cast(value, DType.I64), "fixed"))

    # Recording

    def _worst_trip(self, condition: Size) -> Size:
        """A lower bound on `condition` over all trips of the loops whose indices it holds."""
        for name in reversed(self.loops):
            if name in condition.symbols and (slope := condition.coefficient(name)) is not None:
                low, high = self.loops[name]
                if self.hint(slope) is not None:
                    condition = condition.substitute({name: low if self.decide(slope) else high})
        return self.graph.normal(condition)

    def _record(self, condition: Size) -> None:
        if condition.constant is None:
            offset = condition.terms.get((), 0)
            varying = condition - offset
            if offset < 2**63:  # else it holds of any size, and testing it would overflow
                self._conditions[varying] = min(offset, self._conditions.get(varying, offset))
                for name in varying.symbols:
                    self._conditions_on.setdefault(name, {})[varying] = None
            self._teach(condition)

    def _teach(self, condition: Size) -> None:
        for scope in self.graph.scopes:
            scope.facts.assume(condition)

    def _equate(self, zero: Size) -> None:
        self._record(zero)
        self._record(-zero)
        entry = [name for name in zero.symbols if name in self.entry_symbols]
        # A parameter's shape may hold only dims, so an entry symbol never replaces one.
        names = reversed(self._oldest_first(entry or zero.symbols))
        # Replacing a symbol restates all that is known of it, so one that many others equal is spared.
        for name in sorted(names, key=lambda name: self._replaces[name] > _MANY_SYMBOLS):
            slope = zero.coefficient(name)
            if slope is not None and slope.constant:
                solution = (symbol(name) * slope - zero) // slope
                if zero.substitute({name: solution}) == 0:
                    self.graph.equate(name, solution)
                    self._replaces.update(dict.fromkeys(solution.symbols, self._replaces[name] + 1))
                    for varying in self._conditions_on[name]:
                        self._teach(self.graph.normal(varying + self._conditions[varying]))
                    if not entry:
                        self._teach(solution)
                    return

    # The finished function

    def guarded(self, function: Function) -> Function:
        """A copy with equal dims merged, which tests the guards before it does anything else."""
        equalities = self.graph.equalities
        of_dims = {name: value for name, value in equalities.items() if name not in self.entry_symbols}
        graph = Graph()
        params = [graph.parameter(param.type.substitute(of_dims), param.name) for param in function.params]
        prologue = Rewriter(graph, of_dims)
        prologue.values.update(zip(function.params, params, strict=True))
        for name, value in self.entry_symbols.items():
            _copy_with_sources(prologue, value)
            graph.emit(control.bind, [prologue[value]], {"name": graph.fresh_symbol(name)})
        conditions = [varying + offset for varying, offset in self._conditions.items()]
        needed = dict.fromkeys(each.substitute(sizes) for sizes in (of_dims, equalities) for each in conditions)
        if unproved := [condition for condition in needed if not graph.facts.proves(condition)]:
            graph.location = None
            graph.emit(control.assume, (), {"nonnegative": unproved})
        return graph.finish(function.name, Rewriter(graph, equalities).inline(function.body, params))


def _copy_with_sources(rewriter: Rewriter[Graph], root: Value) -> None:
    pending = [root]
    while pending:
        op = pending[-1].op
        if pending[-1] in rewriter.values or not op:
            pending.pop()
        elif missing := [operand for operand in op.operands if operand not in rewriter.values]:
            pending += missing
        else:
            rewriter.visit(op)
