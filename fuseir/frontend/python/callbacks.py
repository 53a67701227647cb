"""Calls Python from compiled code. The traced function and arguments are rebuilt as real objects for each call."""

from __future__ import annotations

import ast
import copy
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Number, StandIn
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Known, Test
from fuseir.frontend.model.real import real_instance
from fuseir.frontend.model.values import Choice, Closure, Instance, Opaque, Partial, rebuilt
from fuseir.ir.core import Value
from fuseir.ir.types import TensorType
from fuseir.ops.callbacks import callback

# Makes a real object from the operands of one call.
Builder = Callable[[Sequence[Any]], Any]


def call_back(
    ev: Evaluation, call: Partial, results: Sequence[TensorType], convert: Callable[[Any], Any]
) -> tuple[Value, ...]:
    """Emit an op that makes the call. `convert` gives its results the types in `results`. A lone one needs no tuple."""
    operands = _Operands(ev)
    build = operands.builder(Deferred(call))
    attrs = {"name": ev.graph.fresh_symbol("callback"), "results": results}
    return ev.graph.emit(callback(lambda *arrays: convert(build(arrays))), operands.values, attrs)


@dataclass(eq=False)
class Deferred(Opaque):
    """An argument of a callback that Python computes just before it."""

    making: Partial

    def describe(self) -> str:
        return "a string that shows values of the run"


class _Operands:
    def __init__(self, ev: Evaluation) -> None:
        self.ev = ev
        self.values: list[Value] = []
        self._under_way: list[Closure] = []

    def builder(self, value: Any) -> Builder:
        match value:
            case StandIn():
                return self._operand(value)
            case Choice():
                tag = self._operand(Number(self.ev.trace, value.tag))
                options = {key: self.builder(option) for key, option in value.options.items()}
                return lambda arrays: options[tag(arrays)](arrays)
            case Adapted(has_identity=False):
                make, arguments = value.rebuilding()
                return self.builder(Deferred(Partial(make, tuple(arguments))))
            case Deferred():
                return self._call(value.making)
            case Partial():
                function, args, keywords = map(self.builder, (value.function, value.args, value.keywords))
                return lambda arrays: functools.partial(function(arrays), *args(arrays), **keywords(arrays))
            case Closure(frame=None) | Instance() if value.origin and not getattr(value, "stored", None):
                if not isinstance(value.origin, Known):
                    self.ev.outside.guard(value.origin, Test.IS, value.real, value.origin.label)
                return functools.partial(_always, value.real)
            case Closure() if value not in self._under_way:
                return self._new_function(value)
            case Instance(origin=None) if value.cls.__module__ != "numpy":
                cls, stored = value.cls, self.builder(value.stored)
                return lambda arrays: real_instance(cls, stored(arrays))
            case tuple() | list() if not dynamic_items(value):
                empty, items = rebuilt(value, ()), [self.builder(item) for item in value]
                return lambda arrays: rebuilt(empty, [item(arrays) for item in items])
            case dict():
                kind, entries = type(value), {key: self.builder(item) for key, item in value.items()}
                return lambda arrays: kind({key: item(arrays) for key, item in entries.items()})
            case Opaque() | list():
                what = value.describe() if isinstance(value, Opaque) else "a list of run-time length"
                raise UnsupportedError(f"{what} cannot be passed from compiled code to Python")
        return functools.partial(_always, value)

    def _call(self, call: Partial) -> Builder:
        """A loop may make it on every trip."""
        function, args = self.builder(call.function), [self.builder(each) for each in call.args]
        if not call.keywords:
            return lambda arrays: function(arrays)(*[each(arrays) for each in args])
        keywords = self.builder(call.keywords)
        return lambda arrays: function(arrays)(*[each(arrays) for each in args], **keywords(arrays))

    def _operand(self, value: StandIn) -> Builder:
        if isinstance(value, Number) and value.literal is not None:
            return functools.partial(_always, value.literal)
        at = len(self.values)
        self.values.append(value.value)
        # An operand's memory is the program's, and the function may keep its argument or write to it.
        own = np.array if isinstance(value, Array) else np.ndarray.item if isinstance(value, Number) else _scalar
        return lambda arrays: own(np.asarray(arrays[at]))

    def _new_function(self, function: Closure) -> Builder:
        """One that the trace has made. It is compiled anew, inside a function that takes what it closes over."""
        node = copy.copy(function.syntax().node)
        node.args = _without_defaults(node.args)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list, node.returns = [], None
        used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - function.syntax().locals
        closed_over = self._closed_over(function, sorted(used - {getattr(node, "name", None)}))
        maker = ast.parse(f"def make({', '.join(closed_over)}): return {getattr(node, 'name', None)}")
        (outer,) = maker.body
        assert isinstance(outer, ast.FunctionDef)
        outer.body = [ast.Return(node)] if isinstance(node, ast.Lambda) else [node, *outer.body]
        made: dict[str, Any] = {}
        exec(compile(ast.fix_missing_locations(maker), function.syntax().file, "exec"), function.real.__globals__, made)
        self._under_way.append(function)
        variables, defaults = self.builder(closed_over), self.builder(function.defaults)
        self._under_way.pop()
        positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args) if each.arg in function.defaults]

        def build(arrays: Sequence[Any]) -> Any:
            real, given = made["make"](**variables(arrays)), defaults(arrays)
            real.__defaults__, real.__kwdefaults__ = tuple(given[name] for name in positional), given
            return real

        return build

    def _closed_over(self, function: Closure, names: Sequence[str]) -> dict[str, Any]:
        found = {}
        for name in names:
            around = function
            while around.frame and name not in around.frame.definition.locals:
                around = around.frame.function
            if around.frame and name in around.frame.variables:
                found[name] = around.frame.variables[name]
            elif not around.frame and name in around.real.__code__.co_freevars:
                found[name] = self.ev.outside.variable(around, name)
        return found


_scalar = operator.itemgetter(())


def _always(value: Any, arrays: Sequence[Any]) -> Any:
    return value


def _without_defaults(parameters: ast.arguments) -> ast.arguments:
    """Or annotations: the trace has evaluated both."""
    bare = copy.deepcopy(parameters)
    bare.defaults, bare.kw_defaults = [], [None] * len(bare.kwonlyargs)
    for each in ast.walk(bare):
        if isinstance(each, ast.arg):
            each.annotation = None
    return bare
