"""Calls with Dask arrays: how they are traced, and where they break if they cannot be partitioned."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from fuseir.chunked import ChunkedCall, is_dask_array, memory_order, unfit
from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays.parameters import LazyArray
from fuseir.frontend.capture import Capture, Failure, capture
from fuseir.frontend.model.guards import Argument, Computed, Guard, Guards, Known, Source, Test
from fuseir.pipeline import Options


def capture_call(
    function: FunctionType, arguments: dict[str, Any], earlier_variants: int = 0, is_part: bool = False
) -> Capture | Failure:
    """As `capture`, with a Dask array traced as the NumPy array that it stands for."""
    outcome = capture(
        function, arguments, earlier_variants, functools.partial(_example, is_part=is_part), is_part=is_part
    )
    if isinstance(outcome, Failure):
        given = ((Argument(name), value) for name, value in arguments.items())
        return dataclasses.replace(outcome, guards=_chunked_alike(outcome.guards, given))
    return dataclasses.replace(outcome, inputs=[x.source if type(x) is LazyArray else x for x in outcome.inputs])


def _example(value: Any, is_part: bool = False) -> Any:
    if not is_dask_array(value):
        return value
    if reason := unfit(value):
        raise UnsupportedError(f"cannot partition a Dask array that {reason}")
    chunked = tuple(count > 1 for count in value.numblocks)
    return LazyArray(value.shape, value.dtype, memory_order(value), chunked, value, keeps_views=is_part)


def is_lazy(found: Capture) -> bool:
    return any(map(is_dask_array, found.inputs))


def chunked_call(
    found: Capture, options: Options, on_compile: Callable[[], None] = lambda: None, is_part: bool = False
) -> ChunkedCall:
    """Raises `UnsupportedError` if this call cannot be partitioned."""
    traced = found.traced
    if (arguments := traced.prepare(found.inputs)) is None:
        raise UnsupportedError("cannot partition a write beside arguments that overlap or are misaligned")
    remote = [at for at, argument in enumerate(arguments) if is_dask_array(argument)]
    call = ChunkedCall(traced.function, traced.convention, remote, options, on_compile, all_lazy=not is_part)
    call.partition(arguments)
    return call


def compiles_whole(found: Capture) -> bool:
    try:
        return not is_lazy(found) or bool(chunked_call(found, Options()))
    except UnsupportedError:
        return False


def failure(function: FunctionType, arguments: dict[str, Any], found: Capture, error: UnsupportedError) -> Failure:
    """A break at the expression that cannot be partitioned, for calls that are chunked as this one is."""
    inputs = zip(found.origins, found.inputs, strict=True)
    guards = _chunked_alike(found.guards, inputs)
    again = capture(function, arguments, example=_example, refusal=error)
    return (
        dataclasses.replace(again, error=error, guards=guards) if isinstance(again, Failure) else Failure(error, guards)
    )


def _chunking(value: Any) -> Any:
    return (unfit(value) or tuple(count > 1 for count in value.numblocks)) if is_dask_array(value) else None


def _chunked_alike(guards: Guards, found: Iterable[tuple[Source, Any]]) -> Guards:
    """Without these, a break for Dask's sake would also take the calls with NumPy arrays."""
    tests = [
        Guard(Computed(_chunking, (source,)), Test.EQUALS, Known(_chunking(value)), "which axes are chunked")
        for source, value in found
        if is_dask_array(value)
    ]
    return [*guards, *tests]
