"""Calls with arrays that are not in this process's memory: how they are traced, and where they break."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from fuseir.chunked import ChunkedCall, is_dask_array, memory_order, unfit
from fuseir.dispatch import devices
from fuseir.dispatch.devices import Proxies
from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays.parameters import LazyArray
from fuseir.frontend.capture import Capture, Failure, capture
from fuseir.frontend.model.budget import Budget
from fuseir.frontend.model.failures import BudgetError
from fuseir.frontend.model.guards import Argument, Computed, Guard, Guards, Known, Source, Test
from fuseir.frontend.model.precautions import NO_PRECAUTIONS, Precautions
from fuseir.pipeline import Options
from fuseir.runtime.cuda.libraries import library_of


def capture_call(
    function: FunctionType,
    arguments: dict[str, Any],
    earlier_variants: int = 0,
    is_part: bool = False,
    budget: Budget | None = None,
    lengths: dict[Source, int] | None = None,
    precautions: Precautions = NO_PRECAUTIONS,
) -> Capture | Failure:
    """As `capture`, with an array of Dask's or on a GPU traced as the NumPy array that it stands for."""
    proxies = Proxies()
    outcome = capture(
        function,
        arguments,
        earlier_variants,
        lambda x: _example(proxies.of(x), is_part),
        is_part=is_part,
        budget=budget,
        lengths=lengths,
        precautions=precautions,
    )
    if isinstance(outcome, Failure):
        if isinstance(outcome.error, BudgetError) and not proxies.suit_python():
            return capture_call(function, arguments, earlier_variants, is_part, None, lengths, precautions)
        proxies.require_python_for(outcome.error)
        given = ((Argument(name), value) for name, value in arguments.items())
        return dataclasses.replace(outcome, guards=_placed_alike(outcome.guards, given))
    inputs = [x.source if type(x) is LazyArray else proxies.original(x) for x in outcome.inputs]
    found = dataclasses.replace(outcome, inputs=inputs)
    if found.objection and is_lazy(found) and not precautions.splits_empty_lists:
        # A task cannot be replayed if a list turns out empty, but it may be able to take both cases.
        splitting = dataclasses.replace(precautions, splits_empty_lists=True)
        other = capture_call(function, arguments, earlier_variants, is_part, budget, lengths, splitting)
        if isinstance(other, Capture) and not other.objection and compiles_whole(other, Options()):
            return other
    return found


def _example(value: Any, is_part: bool = False) -> Any:
    if not is_dask_array(value):
        return value
    if reason := unfit(value):
        raise UnsupportedError(f"cannot partition a Dask array that {reason}")
    chunked = tuple(count > 1 for count in value.numblocks)
    return LazyArray(value.shape, value.dtype, memory_order(value), chunked, value, keeps_views=is_part)


def has_remote_array(arguments: dict[str, Any]) -> bool:
    return any(is_dask_array(each) or library_of(each) for each in arguments.values())


def is_lazy(found: Capture) -> bool:
    return any(map(is_dask_array, found.inputs))


def chunked_call(
    found: Capture, options: Options, on_compile: Callable[[], None] = lambda: None, is_part: bool = False
) -> ChunkedCall:
    """Raises `UnsupportedError` if this call cannot be partitioned."""
    traced = found.traced
    if found.first_draw:
        raise UnsupportedError("cannot partition a random draw, which has to be made at once", found.first_draw)
    if (arguments := traced.prepare(found.inputs)) is None:
        raise UnsupportedError("cannot partition a write beside arguments that overlap or are misaligned")
    remote = [at for at, argument in enumerate(arguments) if is_dask_array(argument)]
    call = ChunkedCall(traced.function, traced.convention, remote, options, on_compile, all_lazy=not is_part)
    call.partition(arguments)
    return call


def compiles_whole(found: Capture, options: Options) -> bool:
    try:
        return bool(devices.options_for(found, options) and (not is_lazy(found) or chunked_call(found, options)))
    except UnsupportedError:
        return False


def failure(function: FunctionType, arguments: dict[str, Any], found: Capture, error: UnsupportedError) -> Failure:
    """A break at the expression that cannot be partitioned or run on a GPU, for calls whose arrays are as here."""
    inputs = zip(found.origins, found.inputs, strict=True)
    guards = _placed_alike(found.guards, inputs)
    proxies = Proxies()
    again = capture(function, arguments, example=lambda x: _example(proxies.of(x)), refusal=error)
    proxies.require_python_for(error)
    return (
        dataclasses.replace(again, error=error, guards=guards) if isinstance(again, Failure) else Failure(error, guards)
    )


def _chunking(value: Any) -> Any:
    return (unfit(value) or tuple(count > 1 for count in value.numblocks)) if is_dask_array(value) else None


def _placed_alike(guards: Guards, found: Iterable[tuple[Source, Any]]) -> Guards:
    """Without these, a break for the sake of Dask or a GPU would also take the calls with NumPy arrays."""
    found = list(found)
    tests = [
        Guard(Computed(_chunking, (source,)), Test.EQUALS, Known(_chunking(value)), "which axes are chunked")
        for source, value in found
        if is_dask_array(value)
    ]
    tests += [
        Guard(source, Test.HAS_TYPE, Known(type(value)), "which arrays are on a GPU")
        for source, value in found
        if library_of(value)
    ]
    return [*guards, *tests]
