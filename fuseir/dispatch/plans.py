"""What `jit` would do with a call, for people and tools to look at."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fuseir.dispatch import devices, gains, lazy
from fuseir.dispatch.jitted import Jit, as_function, copied, unwrapped
from fuseir.dispatch.shared import SharedState
from fuseir.dispatch.variants import Variants
from fuseir.errors import Location, UnsupportedError
from fuseir.frontend.capture import Capture, Failure
from fuseir.frontend.entry import Signature
from fuseir.frontend.model.budget import Budget
from fuseir.frontend.model.precautions import Precautions
from fuseir.frontend.syntax.source import place_of
from fuseir.ir.convention import Convention
from fuseir.ir.core import Function
from fuseir.ir.printer import Module
from fuseir.ops.marks import without_custom_rules
from fuseir.passes.dead_code import remove_dead_code
from fuseir.pipeline import Options


@dataclass(frozen=True)
class CompiledPart:
    function: Function
    convention: Convention
    options: Options
    arguments: list[Any]  # what `function` is called with


@dataclass(frozen=True)
class Plan:
    name: str
    parts: list[CompiledPart]  # in the order in which they first run
    breaks: list[tuple[Location | None, str]]
    recompilations: list[str]  # why a jitted function has needed each variant after its first
    left_alone: list[tuple[Location, str]]  # what could be compiled, and would gain nothing


def plan(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Plan:
    """A function that compiles whole is not run. One with breaks has to be: as Python, on copies of its arguments."""
    target, options = unwrapped(fn)
    function = as_function(target)
    parts: list[CompiledPart] = []
    written: list[tuple[Any, Any]] = []

    def record(found: Capture) -> None:
        traced = found.traced
        if lazy.is_lazy(found):
            stages = lazy.chunked_call(found, options).first_tasks(traced.prepare(found.inputs) or [])
            parts.extend(CompiledPart(each, Convention.of(each), options, arguments) for each, arguments in stages)
            return
        arguments = traced.prepare(devices.as_numpy(found)) or []
        parts.append(CompiledPart(traced.function, traced.convention, devices.options_for(found, options), arguments))

    def record_and_protect(found: Capture) -> None:
        record(found)
        arguments = found.inputs if devices.is_resident(found) else found.traced.prepare(found.inputs)
        pairs = zip(arguments or [], found.traced.convention.params, strict=False)
        written.extend((array, copy.deepcopy(array)) for array, passing in pairs if passing.written)

    shared = SharedState(options, on_capture=record_and_protect)
    is_strict = isinstance(owner := getattr(fn, "__func__", fn), Jit) and owner.shared.strict
    arguments = Signature(function).bind(*args, **kwargs)
    outcome = lazy.capture_call(function, arguments, budget=None if is_strict else Budget())
    is_whole = isinstance(outcome, Capture) and not outcome.refusal and (is_strict or not outcome.objection)
    if isinstance(outcome, Capture) and is_whole and lazy.compiles_whole(outcome, options):
        if is_strict or shared.is_worth_compiling(outcome, 0):
            record(outcome)
        else:
            shared.left_alone[place_of(function), gains.TOO_LITTLE] = None
    else:
        args, kwargs = copied((tuple(args), dict(kwargs)))
        try:
            Variants(function, shared)(*args, **kwargs)
        finally:
            for array, contents in reversed(written):
                array[...] = contents
    causes = list(owner.shared.causes) if isinstance(owner, Jit) else []
    return Plan(function.__name__, parts, list(shared.breaks), causes, list(shared.left_alone))


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Module:
    """The IR that `jit` makes of a function, for such arguments. It has to compile whole, and is not run."""
    function = as_function(unwrapped(fn)[0])
    # The module is all that is kept, so its types must not depend on the data.
    plain = Precautions(copies_views=True, itemises_lists=True)
    outcome = lazy.capture_call(function, Signature(function).bind(*args, **kwargs), precautions=plain)
    if isinstance(outcome, Failure):
        raise outcome.error
    if outcome.first_draw:
        raise UnsupportedError("a module cannot hold a random draw", outcome.first_draw, "pass the numbers in")
    if refusal := outcome.away_from_python():
        raise refusal
    return Module(remove_dead_code(without_custom_rules(outcome.standalone())))
