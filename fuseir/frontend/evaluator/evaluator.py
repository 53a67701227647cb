"""Runs Python functions over stand-in arrays, by walking their syntax trees.

The evaluator performs no side effect and takes no unknown call as pure. What it cannot follow raises
`UnsupportedError`, and `breaks` then leaves that statement to Python.

A callable decides how it is traced by defining `__fuseir_stage__(trace, call, *args, **kwargs)`: as a
method, or as an attribute of a plain function. `call` is `Evaluator.call`.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend import adapters, library
from fuseir.frontend.arrays import Helper, StandIn, Trace
from fuseir.frontend.evaluator import expressions, handling, loops, statements
from fuseir.frontend.model import generators
from fuseir.frontend.model.budget import STEP, Budget
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.namespaces import is_object
from fuseir.frontend.model.outside import hook_of, is_foreign, is_open, is_scipys
from fuseir.frontend.model.precautions import Precautions
from fuseir.frontend.model.values import (
    DONE,
    RESULT,
    RUNNING,
    UNBOUND,
    Choice,
    Closure,
    Frame,
    Missing,
    Opaque,
    class_attribute,
    may_be_unbound,
)
from fuseir.frontend.python import (
    builtin,
    construction,
    containers,
    decorators,
    iteration,
    library_calls,
    list_methods,
    objects,
    scipy_code,
    substitutes,
)
from fuseir.frontend.regions import branches
from fuseir.frontend.syntax.source import Definition

_DEEPEST_CALL = 40
_CONVERTS_BY = {id(int): "__int__", id(float): "__float__", id(str): "__str__", id(range): "__index__"}
_MOST_STATEMENTS = 100_000


_STATEMENTS: dict[type, Callable[[Evaluation, Any], object]] = {
    **statements.HANDLERS,
    ast.Try: handling.try_,
    ast.For: loops.for_,
    ast.While: loops.while_,
}


class Evaluator(Evaluation):
    def __init__(self, trace: Trace, earlier_variants: int, precautions: Precautions, budget: Budget | None) -> None:
        super().__init__(trace, earlier_variants, precautions, budget)
        self.failed_in_callee = False
        self.refusal: UnsupportedError | None = None  # of a later pass; raised here, it becomes a break like any other
        self.statements = 0
        if precautions.adapts:
            self.outside.adapt = functools.partial(adapters.load, self)

    def evaluate(self, node: ast.expr) -> Any:
        try:
            handler: Callable[[Evaluation, Any], Any] = expressions.HANDLERS.get(type(node), expressions.unknown)
            value = handler(self, node)
            if self.refusal:
                self._refuse(self.refusal, [node])
            return value
        except Exception as error:
            self._note(error, node)
            raise

    def execute(self, node: ast.stmt, rest: Sequence[ast.stmt] = ()) -> None:
        """Run a statement. An `if` may be given the rest of its block, to run in the arm that goes on."""
        self.locate(node)
        self.statements += 1
        try:
            if self.statements > _MOST_STATEMENTS:
                raise UnsupportedError(f"the function unrolls to more than {_MOST_STATEMENTS} statements")
            self.meter.spend(STEP * _size(node))
            if isinstance(node, ast.If):
                statements.if_(self, node, rest)
            else:
                _STATEMENTS.get(type(node), statements.unknown)(self, node)
            if self.refusal:
                self._refuse(self.refusal, ast.walk(node))
        except Exception as error:
            self._note(error, node)
            raise

    def _refuse(self, refusal: UnsupportedError, nodes: Iterable[ast.AST]) -> None:
        # A constant makes no op, and one that a split has added has the place of its statement.
        acting = (each for each in nodes if isinstance(each, ast.expr | ast.stmt) and type(each) is not ast.Constant)
        places = map(self.frame.definition.location, acting)
        if any(place == refusal.location for place in places):
            raise UnsupportedError(refusal.message, refusal.location, refusal.help)

    def _note(self, error: Exception, node: ast.expr | ast.stmt) -> None:
        """Keep on the error the outermost function's nodes that it passes through."""
        if "_trail" not in error.__dict__:
            error.__dict__["_trail"] = []
            self.failed_in_callee = len(self.frames) > 1
            if isinstance(error, UnsupportedError) and not error.location:
                error.location = self.frame.definition.location(node)
        if len(self.frames) == 1:
            error.__dict__["_trail"].append(node)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a value of the trace, or a real function or object."""
        kind = type(function)
        if wrapper := decorators.lookup(function):
            return in_python(wrapper, self, function, *args, **kwargs)
        if isinstance(function, Opaque):
            return function.call(self, args, kwargs)
        if self.precautions.adapts and (result := adapters.call(self, function, args, kwargs)) is not UNBOUND:
            return result
        if isinstance(function, Helper) and callable(function):
            return library_calls.apply(self, function, args, kwargs)
        if hook := hook_of(function):
            return in_python(hook, self.trace, self.call, *args, **kwargs)
        if is_open(kind) and not is_constant(function) and not isinstance(function, (tuple, StandIn, Helper)):
            return self.call(self.outside.adopt(function), *args, **kwargs)
        if len(args) == 1 and is_object(args[0]) and (method := _CONVERTS_BY.get(id(function))):
            args = (objects.converted(self, args[0], method),)
        if special := builtin.lookup(function):
            return in_python(special, self, *args, **kwargs)
        if implementation := library.lookup(function):
            return library_calls.apply_library(self, function, implementation, args, kwargs)
        if kind is BuiltinFunctionType and containers.owns(function):
            if not kwargs and (substitute := list_methods.lookup(function, len(args))):
                return substitutes.call(self, substitute, function.__self__, *args)
            return containers.call_method(self, function, args, kwargs)
        if self.defines(function, "__call__"):
            return self.call_method(function, "__call__", *args, **kwargs)
        if generators.is_random(function):
            from fuseir.frontend.random import calls  # few functions need it

            return calls.call(self, function, args, kwargs)
        if isinstance(function, type):
            return construction.construct(self, function, *args, **kwargs)
        if kind in (MethodType, functools.partial) or (kind is FunctionType and not is_foreign(function)):
            return self.call(self.outside.adopt(function), *args, **kwargs)
        if is_scipys(function):
            return scipy_code.call(self, function, args, kwargs)
        if is_scipys(class_attribute(kind, "__call__")):
            return self.call_method(self.outside.adopt(function), "__call__", *args, **kwargs)
        name = "an array or a number" if isinstance(function, StandIn) else getattr(function, "__name__", kind.__name__)
        raise UnsupportedError(f"a call of {name} cannot be compiled")

    def call_method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return objects.call_method(self, owner, name, *args, **kwargs)

    def look_up(self, owner: Any, name: str) -> Any:
        return objects.look_up(self, owner, name)

    def defines(self, owner: Any, name: str) -> bool:
        return objects.defines(self, owner, name)

    def truth_of(self, owner: Any) -> Any:
        return objects.truth_of(self, owner)

    def split(self, choice: Choice, action: Callable[[Any], Any], *given: Any) -> Any:
        return branches.split(self, choice, action, *given)

    def call_closure(self, function: Closure, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_real = self.has_adapted and not function.frame
        if is_real and (result := adapters.call(self, function.real, args, kwargs)) is not UNBOUND:
            return result
        return self.run(function, self._bind(function, function.syntax(), args, kwargs))

    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        definition = function.syntax()
        if definition.is_generator:
            return iteration.generator(self, function, arguments)
        return self.run_frame(Frame(function, definition, arguments | RUNNING))

    def run_frame(self, frame: Frame) -> Any:
        if len(self.frames) >= _DEEPEST_CALL:
            raise UnsupportedError(f"calls are nested more than {_DEEPEST_CALL} deep")
        location = frame.called_at = self.graph.location
        self.frames.append(frame)
        try:
            statements.block(self, frame.definition.body)
            result = branches.branch(self, frame.variables[DONE], lambda: self._returned(frame), lambda: None)
        finally:
            self.frames.pop()
        self.graph.location = location or self.graph.location
        return result

    def _returned(self, frame: Frame) -> Any:
        if isinstance(result := frame.variables[RESULT], Missing) and result is not UNBOUND:
            raise branches.missing_error("the result", result)
        return result

    def _bind(
        self, function: Closure, definition: Definition, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        spec = definition.node.args
        positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        keywords = [each.arg for each in (*spec.args, *spec.kwonlyargs)]
        bound = dict(zip(positional, args, strict=False))
        extra = {name: value for name, value in kwargs.items() if name not in keywords}
        if (len(args) > len(positional) and not spec.vararg) or (extra and not spec.kwarg):
            raise ProgramError(TypeError(f"{definition.name}() does not take these arguments"), is_certain=False)
        for name in kwargs.keys() - extra.keys():
            if name in bound:
                raise ProgramError(
                    TypeError(f"{definition.name}() got multiple values for argument {name!r}"), is_certain=False
                )
            bound[name] = kwargs[name]
        for at, name in enumerate([*positional, *(each.arg for each in spec.kwonlyargs)]):
            if name not in bound:
                if function.frame:
                    bound[name] = function.defaults.get(name, UNBOUND)
                else:
                    from_end = len(positional) - at if at < len(positional) else None
                    bound[name] = self.outside.default(function, name, from_end)
                if bound[name] is UNBOUND:
                    raise ProgramError(
                        TypeError(f"{definition.name}() is missing the argument {name!r}"), is_certain=False
                    )
        if spec.vararg:
            bound[spec.vararg.arg] = tuple(args[len(positional) :])
        if spec.kwarg:
            bound[spec.kwarg.arg] = extra
        return bound

    def load(self, name: str) -> Any:
        frame = self.frame_of(name)
        if frame is None:
            return self.outside.variable(self.frame.function, self.frame.definition.mangled(name))
        value = frame.variables.get(name, UNBOUND)
        if may_be_unbound(value):
            value = branches.exclude(self, value, UNBOUND, _unbound(name))
        if isinstance(value, Missing):
            if value is UNBOUND:
                raise ProgramError(_unbound(name))
            raise branches.missing_error(frame.definition.labels.get(name, name), value)
        return value


@functools.lru_cache(maxsize=4096)
def _size(node: ast.stmt) -> int:
    """The steps that it takes, without those of the statements inside it."""
    own = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
    return 1 + sum(isinstance(each, ast.expr) for root in own for each in ast.walk(root))


def _unbound(name: str) -> UnboundLocalError:
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")
