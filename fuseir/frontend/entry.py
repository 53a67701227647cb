"""Generates the Python function that stands before a variant: guards, the native call, and the result.

No other module writes the code of a guard or of a result.
"""

from __future__ import annotations

import inspect
import keyword
import os
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy._core import umath

from fuseir.frontend.capture import Capture
from fuseir.frontend.model.constants import same_constant, same_items
from fuseir.frontend.model.guards import Argument, Attribute, Computed, Guard, Guards, Item, Known, Read, Source, Test
from fuseir.frontend.recipes import Apply, Display, Leaf, Made, Node, Select

PREFIX = "_f_"  # keeps generated names apart from the function's parameters
_RESULTS = f"{PREFIX}results"  # the tuple that the compiled code gives
_OTHERWISE, _TARGET, _WITH_DASK = f"{PREFIX}otherwise", f"{PREFIX}target", f"{PREFIX}with_dask"
_ARGS, _KWARGS = f"{PREFIX}args", f"{PREFIX}kwargs"
_GIVEN = f"*{_ARGS}, **{_KWARGS}"
ERROR_STATE = umath._extobj_contextvar
_errstate = ERROR_STATE.get
QUIET: list[object] = [None]  # the last floating-point error state that was found not to raise


# The code of each test, over that of its source `x`, of what it `expected`, and of the functions in `_HELPERS`.
_TESTS = {
    Test.IS: "{x} is {expected}",
    Test.IS_NOT: "{x} is not {expected}",
    Test.EQUALS: "{x} is {expected} or {same_constant}({x}, {expected})",
    Test.HAS_TYPE: "{type}({x}) is {expected}",
    Test.HAS_LENGTH: "{len}({x}) == {expected}",
    Test.HAS_ITEMS: "{same_items}({x}, {expected})",
    Test.HAS_NAMES: "{list}({x}) == {expected}",
    Test.LACKS_KEY: "{expected} not in {x}",
    Test.IS_BELOW: "{x} < {expected}",
    Test.IS_AT_LEAST: "{x} >= {expected}",
}
_HELPERS: tuple[Any, ...] = (type, len, list, same_constant, same_items, Exception)
_HELPER_NAMES = {helper.__name__: f"{PREFIX}{helper.__name__}" for helper in _HELPERS}


def _numpy_has_to_run() -> bool:
    state = _errstate()
    if any(mode in ("raise", "call", "log") for mode in np.geterr().values()):
        return True
    QUIET[0] = state
    return False


class Targets(NamedTuple):
    """Two forms of the Python that takes a call."""

    usual: Callable[..., Any]
    with_dask: Callable[..., Any]  # once Dask is loaded


class Signature:
    """The parameters of a function's present code, as source text."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.code = code = function.__code__
        names = list(code.co_varnames)
        positional = names[: code.co_argcount]
        keywords = names[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        rest = iter(names[len(positional) + len(keywords) :])
        star = [f"*{next(rest)}"] if code.co_flags & inspect.CO_VARARGS else []
        stars = [f"**{next(rest)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
        slash = code.co_posonlyargcount
        declared = [*positional[:slash], *["/"] * bool(slash), *positional[slash:], *(star or ["*"] * bool(keywords))]
        self.forwarding = ", ".join([*positional, *star, *(f"{name}={name}" for name in keywords), *stars])
        self.names = [*positional, *(each.lstrip("*") for each in star), *keywords, *(each[2:] for each in stars)]
        self.listed = f"({''.join(f'{name}, ' for name in self.names)})"
        self.takes_anything = bool(star and stars) and len(self.names) == 2  # as a decorator's wrapper does
        self.binder = _define(", ".join([*declared, *keywords, *stars]), [f"return {self.listed}"], {})
        self.binder.__qualname__ = function.__qualname__
        self.code_guard = Guard(Known(function).attribute("__code__"), Test.IS, Known(code), function.__name__)

    def values(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """One for each of `names`, with the defaults that the function has now."""
        self.binder.__defaults__, self.binder.__kwdefaults__ = self.function.__defaults__, self.function.__kwdefaults__
        return self.binder(*args, **kwargs)  # type: ignore[no-any-return]

    def bind(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return dict(zip(self.names, self.values(*args, **kwargs), strict=True))


def _define(parameters: str, lines: Sequence[str], namespace: dict[str, Any]) -> FunctionType:
    body, namespace["__name__"] = "\n ".join(lines), __name__
    try:
        exec(compile(f"def {PREFIX}entry({parameters}):\n {body}", "<fuseir entry>", "exec"), namespace)
    except SyntaxError as error:
        raise RecursionError(error.msg) if "too many nested" in error.msg else error from None
    return namespace.pop(f"{PREFIX}entry")  # type: ignore[no-any-return]


class _Writer:
    """Writes records as Python. `namespace` holds the objects that the code names."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = dict(zip(_HELPER_NAMES.values(), _HELPERS, strict=True))
        self.leaves: list[str] = []
        self._names: dict[int, str] = {}
        self._variables: dict[Source, str] = {}

    def name(self, constant: Any) -> str:
        if id(constant) not in self._names:
            self._names[id(constant)] = name = f"{PREFIX}k{len(self._names)}"
            self.namespace[name] = constant
        return self._names[id(constant)]

    def read(self, source: Source) -> str:
        """An assignment. From here on, the code for `source` is its variable."""
        code = self.code(source)
        self._variables[source] = variable = f"{PREFIX}v{len(self._variables)}"
        return f"{variable} = {code}"

    def test(self, guard: Guard) -> str:
        return _TESTS[guard.test].format(x=self.code(guard.source), expected=self.code(guard.expected), **_HELPER_NAMES)

    def listed(self, nodes: Sequence[Node]) -> str:
        return "".join(f"{self.code(each)}, " for each in nodes)

    def code(self, node: Node) -> str:
        match node:
            case Argument(name):
                return name
            case Known(value):
                return self.name(value)
            case Source() if node in self._variables:
                return self._variables[node]
            case Attribute(owner, name):
                is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
                return f"{self.code(owner)}.{name}" if is_plain else self.code(Apply(getattr, [owner, Known(name)]))
            case Item(owner, key):
                return f"{self.code(owner)}[{repr(key) if type(key) in (int, str) else self.name(key)}]"
            case Computed(function, arguments):
                return self.code(Apply(function, arguments))
            case Apply(function, operands):
                return f"{self.name(function)}({self.listed(operands)})"
            case Leaf(number):
                return self.leaves[number]
            case Made(number):
                return f"{PREFIX}m{number}"
            case Display(kind, items) if kind is dict:
                pairs = zip(items[::2], items[1::2], strict=True)
                return f"{{{', '.join(f'{self.code(key)}: {self.code(value)}' for key, value in pairs)}}}"
            case Display(kind, items):
                return f"({self.listed(items)})" if kind is tuple else f"[{self.listed(items)}]"
            case Select(tag, cases, default):
                chosen = "".join(f"{self.code(case)} if {self.code(tag)} == {key} else " for key, case in cases)
                return f"({chosen}{self.code(default)})"
        raise TypeError(f"no code for {node}")

    def guards(self, guards: Guards) -> list[str]:
        """Lines that `break` unless the guards hold."""
        steps = [self.read(x.source) if isinstance(x, Read) else f"if not ({self.test(x)}): break" for x in guards]
        return ["try:", *(f" {step}" for step in steps), f"except {PREFIX}Exception: break"] if steps else []

    def call(self, capture: Capture, call: Callable[..., Any], can_replay: bool, replay: str, leave: str) -> list[str]:
        """Lines that call the compiled code, and make the result. `leave` is the format of a `return`."""
        self.leaves = [
            self.code(capture.origins[each.index]) if each.from_input else f"{_RESULTS}[{each.index}]"
            for each in capture.traced.outputs
        ]
        recovering = capture.holding(capture.recovery.wrap(capture.with_retries(call), can_replay))
        recipe = capture.recipe
        return [
            f"{_RESULTS} = {self.name(recovering)}({self.listed(capture.origins)})",
            f"if {_RESULTS} is None: {leave.format(replay)}",
            f"if {_RESULTS} is {self.name(NotImplemented)}: break",
            *(f"{self.code(Made(at))} = {self.code(each)}" for at, each in enumerate(recipe.objects)),
            *map(self.code, recipe.stores),
            leave.format(self.code(recipe.result)),
        ]

    def binding(self, signature: Signature) -> list[str]:
        """Lines that assign the function's parameters. A call without keywords seldom needs the binder."""
        if signature.takes_anything:
            return [f"{signature.listed} = {_ARGS}, {_KWARGS}"]
        function, binder = self.name(signature.function), self.name(signature.binder)
        fields = ["__defaults__", *["__kwdefaults__"] * bool(signature.code.co_kwonlyargcount)]
        is_current = " and ".join(f"{function}.{each} is {binder}.{each}" for each in fields)
        values = f"({binder} if {is_current} else {self.name(signature.values)})({_GIVEN})"
        if (count := signature.code.co_argcount) == len(signature.names):
            if defaults := signature.function.__defaults__:
                padded = f"{_ARGS} + {self.name(defaults)}[{PREFIX}len({_ARGS}) - {count} :]"
                is_short = f"{count - len(defaults)} <= {PREFIX}len({_ARGS}) < {count}"
                is_usual = f"not {_KWARGS} and {is_short} and {function}.__defaults__ is {self.name(defaults)}"
                values = f"{padded} if {is_usual} else {values}"
            values = f"{_ARGS} if not {_KWARGS} and {PREFIX}len({_ARGS}) == {count} else {values}"
        return [f"{signature.listed} = {values}"]

    def entry(self, signature: Signature, lines: Sequence[str]) -> FunctionType:
        """A function that runs `lines`. They may `break`, to pass the call on.

        It takes any arguments, since the function's code and defaults may be replaced, as autoreload does.
        """
        lines = [*self.binding(signature), *lines]
        is_current = self.test(signature.code_guard)
        body = [f"while {is_current}:", *(f" {line}" for line in lines), f"return {_OTHERWISE}({_GIVEN})"]
        made = _define(_GIVEN, body, {**self.namespace, _OTHERWISE: None})
        made.__qualname__ = signature.function.__qualname__
        return made


def name_for_profilers(entry: FunctionType, function: FunctionType, number: int) -> None:
    """cProfile would keep only one of the variants that had the same file, line and name."""
    code = function.__code__
    file = f"<jit of {os.path.basename(code.co_filename)}:{code.co_firstlineno}, variant {number}>"
    entry.__code__ = entry.__code__.replace(
        co_name=function.__name__, co_qualname=function.__qualname__, co_filename=file
    )


def set_otherwise(entry: FunctionType, otherwise: Callable[..., Any]) -> None:
    """Say what takes the calls that `entry` does not."""
    entry.__globals__[_OTHERWISE] = otherwise


def place_of_otherwise(entry: FunctionType) -> tuple[dict[str, Any], str]:
    return entry.__globals__, _OTHERWISE


def python_entry(signature: Signature, guards: Guards, targets: Targets) -> FunctionType:
    writer = _Writer()
    target = f"({_WITH_DASK} if 'dask.array' in {writer.name(sys.modules)} else {_TARGET})"
    lines = [*writer.guards(list(dict.fromkeys(guards))), f"return {target}({signature.forwarding})"]
    made = writer.entry(signature, lines)
    set_targets(made, targets)
    return made


def set_targets(entry: FunctionType, targets: Targets) -> None:
    """Say what takes the calls that a `python_entry` accepts."""
    entry.__globals__[_TARGET], entry.__globals__[_WITH_DASK] = targets


def reader(signature: Signature, guards: Guards, sources: Sequence[Source]) -> FunctionType:
    """Gives what the sources find for a call."""
    writer = _Writer()
    return writer.entry(signature, [*writer.guards(guards), f"return [{writer.listed(sources)}]"])


def compiled_entry(
    signature: Signature, capture: Capture, call: Callable[..., Any], can_replay: bool = True
) -> FunctionType:
    """`call` takes the capture's inputs, and gives a tuple of its outputs or NotImplemented."""
    writer = _Writer()
    name, guards = writer.name, writer.guards([each for each in capture.guards if each != signature.code_guard])
    in_python = f"{name(signature.function)}({signature.forwarding})"
    lines = [
        *guards,
        f"if {name(_errstate)}() is not {name(QUIET)}[0] and {name(_numpy_has_to_run)}(): return {in_python}",
        *writer.call(capture, call, can_replay, in_python, "return {}"),
    ]
    return writer.entry(signature, lines)


def entry_after_watches(
    signature: Signature, capture: Capture, call: Callable[..., Any], can_replay: bool, full_entry: FunctionType
) -> FunctionType:
    """What is left of `full_entry` once the native shortcut has bound the parameters and checked every basis.

    It gives its result in a tuple, which the shortcut cannot take for a refusal.
    """
    writer = _Writer()
    # The result may hold what a read found before a store replaced it.
    reads = Read if capture.recipe.stores else ()
    guards = writer.guards([each for each in capture.guards if each.basis is None or isinstance(each, reads)])
    in_python = f"{writer.name(signature.function)}({signature.forwarding})"
    lines = [*guards, *writer.call(capture, call, can_replay, in_python, "return ({},)")]
    otherwise = f"return ({writer.name(full_entry.__globals__)}[{_OTHERWISE!r}]({signature.forwarding}),)"
    body = ["while True:", *(f" {line}" for line in lines), otherwise]
    return _define(", ".join(signature.names), body, writer.namespace)


def try_guards(guards: Guards, arguments: dict[str, Any], sources: Sequence[Source]) -> str | list[Any]:
    """What has changed, if a guard fails; else what the sources find."""
    writer = _Writer()
    namespace = writer.namespace
    namespace.update(arguments)
    for step in guards:
        code = writer.read(step.source) if isinstance(step, Read) else writer.test(step)
        try:
            if isinstance(step, Read):
                exec(code, namespace)
            elif not eval(code, namespace):
                return step.label
        except Exception:
            return step.label
    return list(eval(f"[{writer.listed(sources)}]", namespace))
