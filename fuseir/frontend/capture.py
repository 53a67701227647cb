"""Traces one call of a function, to IR and to the Python that has to stand around it."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np

from fuseir.errors import FuseIRError, Location, UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import DynamicValueError, Retrace, Trace, Traced
from fuseir.frontend.arrays.parameters import LazyArray
from fuseir.frontend.evaluator.evaluator import Evaluator
from fuseir.frontend.evaluator.waiting import waiting_loop
from fuseir.frontend.model import namespaces
from fuseir.frontend.model.budget import Budget
from fuseir.frontend.model.failures import (
    BudgetError,
    IrregularError,
    LostViewError,
    ProgramError,
    SpentIteratorError,
    ZeroTripError,
    is_fault,
)
from fuseir.frontend.model.guards import Argument, Attribute, Guard, Guards, Known, Read, Source, Test
from fuseir.frontend.model.precautions import NO_PRECAUTIONS, Precautions
from fuseir.frontend.python import output
from fuseir.frontend.recipes import Recipe
from fuseir.frontend.recovery import Recovery, plan_recovery, repeated_output
from fuseir.frontend.results import Results, plain_results
from fuseir.frontend.syntax import source
from fuseir.ir.core import Function

_ASK_FOR_A_RETRACE = (ZeroTripError, LostViewError, SpentIteratorError)


@dataclass(frozen=True)
class Capture:
    traced: Traced
    guards: Guards
    on_arguments: Guards
    origins: list[Source]  # of the inputs of `traced`
    inputs: list[Any]  # as they were in this call
    recipe: Recipe
    stores_to: list[Source]  # the objects from outside that the recipe assigns to
    recovery: Recovery
    objection: UnsupportedError | None  # why a part is better left to Python, where `strict` allows that
    refusal: UnsupportedError | None  # likewise, whatever `strict` says
    output: Location | None  # where it prints, warns or logs
    catching: Location | None  # where it has a `try` that only a replay can follow
    effort: int  # of building it; see `budget`
    with_retries: Callable[[Callable[..., Any]], Callable[..., Any]]  # wraps the compiled call; see `capacities`
    holding: Callable[[Callable[..., Any]], Callable[..., Any]]  # wraps it and its recovery; see `generators`
    first_draw: Location | None  # of a random number
    standalone: Callable[[], Function]  # a program that returns just what the function does
    hints: dict[str, int]  # the sizes of this call
    statements: int  # how many were evaluated
    labelled_operations: int  # how many were those of pandas or xarray
    has_derivatives: bool  # if so, Python has nothing quicker than the interpreter to run in its place

    def away_from_python(self) -> UnsupportedError | None:
        """Why it cannot run where no replay or output is possible: in a task, on a GPU, or as a module."""
        if not (place := self.output or self.catching):
            return None
        return UnsupportedError(f"{'output' if self.output else '`try`'} cannot be compiled here", place)


@dataclass(frozen=True)
class Failure:
    """A trace that did not reach the end. Unless `error` is an `UnsupportedError`, the function may really raise it."""

    error: BaseException
    guards: Guards  # on the arguments alone
    trail: list[ast.AST] = field(default_factory=list)  # the function's nodes around the place, innermost first
    in_callee: bool = False
    is_fault: bool = False  # of the compiler


def capture(
    function: FunctionType,
    arguments: dict[str, Any],
    earlier_variants: int = 0,
    example: Callable[[Any], Any] | None = None,
    refusal: UnsupportedError | None = None,
    is_part: bool = False,
    budget: Budget | None = None,
    lengths: dict[Source, int] | None = None,
    precautions: Precautions = NO_PRECAUTIONS,
) -> Capture | Failure:
    """`arguments` has a value for each of the function's parameters. Nothing is run, and nothing is changed.

    `example` may replace each object that is read with another, such as a NumPy array for a lazy one.
    `refusal` is raised when the evaluation reaches its place.
    `is_part` says that Python code goes on with the results, and may write through one what it reads through another.
    `lengths` is kept from one variant to the next, to learn which lists of numbers vary in length.
    `precautions` are those of the first trace.
    """
    lengths = {} if lengths is None else lengths
    shared: Any = ()
    tried, failures = [], []
    inexact: Capture | None = None  # its results may have another memory order than NumPy's
    with np.errstate(all="ignore"):
        while True:
            ev, on_arguments = Evaluator(Trace(library, shared=shared), earlier_variants, precautions, budget), []
            ev.outside.example, ev.refusal = example, refusal
            ev.outside.indices = _indices(arguments, budget, earlier_variants) if budget and is_part else set()
            ev.outside.lengths = None if precautions.itemises_lists else lengths
            try:
                values = {each.name: ev.outside.load(value, each) for each, value in sources_of(function, arguments)}
                if function.__code__.co_flags & inspect.CO_VARKEYWORDS:  # each call has a dict of its own
                    keywords = list(values)[-1]
                    values[keywords] = dict(values[keywords])
                on_arguments = [step for step in ev.outside.steps if _is_on_an_argument(step)]
                found = _finish(ev, function, ev.run(ev.outside.adopt(function), values), on_arguments, is_part)
                if ev.trace.has_approximated and ev.meter.budget:
                    precautions = replace(precautions, is_exact=True)
                    continue
                if ev.capacities.has_grown_wrongly:
                    precautions = replace(precautions, fixes_capacities=True)
                    continue
                if precautions.keeps_orders or not (ev.trace.has_merged_orders and _returns_a_matrix(found)):
                    return found
                inexact, precautions = found, replace(precautions, keeps_orders=True)
            except Retrace as retrace:
                shared = retrace.shared
            except Exception as error:
                failures.append(_failure(ev, function, error, on_arguments))
                if failures[-1].is_fault or isinstance(error, BudgetError):
                    return failures[-1]
                tried.append(precautions)
                untried = [each for each in _remedies(ev, error) if each not in tried]
                if not (untried and isinstance(error, _ASK_FOR_A_RETRACE)) and (plainer := _plainer(ev)):
                    precautions, tried, failures = plainer, [], []
                    continue
                if not untried and ev.has_adapted and not ev.meter.budget:  # where there can be no break
                    untried = [each for each in [replace(precautions, adapts=False)] if each not in tried]
                if not untried and inexact:
                    return replace(inexact, objection=as_unsupported(failures[-1].error))
                if not untried:
                    real = (each for each in failures if not isinstance(each.error, _ASK_FOR_A_RETRACE))
                    return next(real, failures[-1])
                precautions = untried[0]


def sources_of(function: FunctionType, arguments: dict[str, Any]) -> list[tuple[Argument, Any]]:
    labels = source.labels_of(function)
    return [(Argument(name, label=labels.get(name, name)), value) for name, value in arguments.items()]


def _indices(arguments: dict[str, Any], budget: Budget, earlier_variants: int) -> set[Source]:
    """Those that differ on each trip of a loop that was too long to unroll. A key may be made from its variable."""
    has_keys = bool(budget.indices and earlier_variants)
    return {Argument(name) for name, x in arguments.items() if name in budget.indices or (has_keys and type(x) is str)}


def _returns_a_matrix(found: Capture) -> bool:
    return any(result.type.rank > 1 for result in found.traced.function.results)


def _remedies(ev: Evaluator, error: Exception) -> Iterator[Precautions]:
    taken = ev.precautions
    if taken.splits_empty_lists:
        yield replace(taken, splits_empty_lists=False)
    if isinstance(error, SpentIteratorError):
        yield replace(taken, tracked_iterators=taken.tracked_iterators | {error.location})
    if isinstance(error, (ZeroTripError, LostViewError, IrregularError)) and ev.identities.depends_on_zero_trips:
        yield replace(taken, assumes_trips=True)
    if isinstance(error, UnsupportedError) and ev.trace.has_merged_orders:
        yield replace(taken, keeps_orders=True)
    if isinstance(error, LostViewError) and not taken.carries_bases:
        yield replace(taken, keeps_views=True)
        yield replace(taken, keeps_views=True, keeps_all_views=True)
    if isinstance(error, UnsupportedError) and taken.keeps_views:
        yield replace(taken, keeps_views=False, keeps_all_views=False, carries_bases=True)
    if isinstance(error, UnsupportedError) and ev.state.has_dynamic_lists:
        yield replace(taken, unrolls_lists=True, prefers_regions=False)
    if isinstance(error, DynamicValueError) or (isinstance(error, IrregularError) and ev.state.has_unrolled):
        yield replace(taken, unrolls_lists=False, prefers_regions=True)


def _plainer(ev: Evaluator) -> Precautions | None:
    """Some values were held in a way that is cheaper but allows less. That may be the cause of any failure."""
    if ev.outside.packed_ranks:
        return replace(ev.precautions, itemises_lists=True)
    return replace(ev.precautions, copies_views=True) if ev.state.has_carried_views else None


def _failure(ev: Evaluator, function: FunctionType, error: Exception, on_arguments: Guards) -> Failure:
    if isinstance(error, FuseIRError) and not error.location:
        error.location = source.place_of(function)
    cause = error.error if isinstance(error, ProgramError) else error
    return Failure(cause, on_arguments, error.__dict__.pop("_trail", []), ev.failed_in_callee, is_fault(error))


def _is_on_an_argument(step: Read | Guard) -> bool:
    """Whether it tests an argument's type or flag: what decides, more often than not, whether a break is reached."""
    match step:
        case Guard(Argument(), Test.HAS_TYPE | Test.IS | Test.HAS_ITEMS, Known()):
            return True
        case Guard(Attribute(Argument(), "__code__")):  # another callback may read its caller's variables
            return True
    return False


def _finish(ev: Evaluator, function: FunctionType, result: Any, on_arguments: Guards, is_part: bool) -> Capture:
    results, outside = Results(ev, result), ev.outside
    namespaces.guard_apart(outside)
    if ev.state.has_changed_outside_list and outside.packed_ranks - {1}:
        raise UnsupportedError("a list that changes may be a row of a nested one")
    if is_part:
        results.require_exact()
    ev.identities.commit(ev.identities.writes.pending)
    ev.meter.require_affordable()
    name = "".join(each for each in function.__name__ if each.isascii() and (each.isalnum() or each == "_"))
    traced = ev.trace.finish(name if name.isidentifier() else "f", results.leaves, keeps_bases=is_part)
    recovery = plan_recovery(ev)
    retrying, outputs = ev.capacities.retrier(), sorted(filter(None, (op.location for op in ev.outputs)), key=str)
    refusal = repeated_output(ev, recovery, at_limits=False)
    if outputs and retrying(len) is not len:
        refusal = UnsupportedError("output cannot be compiled in a call that may start again", outputs[0])
    objection = waiting_loop(ev) or recovery.objection or results.copied_items() or _replay_in_a_task(ev)
    return Capture(
        traced,
        outside.steps,
        on_arguments,
        [origin for origin, _ in outside.leaves],
        [real for _, real in outside.leaves],
        results.recipe,
        [*results.stores_to, *ev.generators.changed_in_python()],
        recovery,
        objection or repeated_output(ev, recovery, at_limits=True),
        refusal,
        outputs[0] if outputs else None,
        ev.catching,
        ev.meter.building,
        output.noting_context if outputs else retrying,
        ev.generators.holder(),
        ev.generators.first_draw,
        lambda: ev.trace.guarded(ev.graph.finish(traced.function.name, [x.value for x in plain_results(ev, result)])),
        ev.trace.hints,
        ev.statements,
        ev.labelled_operations,
        ev.trace.has_derivatives,
    )


def _replay_in_a_task(ev: Evaluator) -> UnsupportedError | None:
    """Dask runs the code after the call has returned, when it is too late for a replay."""
    if ev.state.needs_an_item and any(type(real) is LazyArray for _, real in ev.outside.leaves):
        return UnsupportedError("cannot partition an array of a list that may be empty", ev.state.needs_an_item)
    return None


def as_unsupported(error: BaseException) -> UnsupportedError:
    """For an error that the evaluator met and Python did not."""
    if isinstance(error, UnsupportedError):
        return error
    message = error.message if isinstance(error, FuseIRError) else f"{type(error).__name__}: {error}"
    unsupported = UnsupportedError(f"this cannot be compiled ({message})", getattr(error, "location", None))
    unsupported.__cause__ = error
    return unsupported
