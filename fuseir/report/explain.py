"""Reports on programs and on Python functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir.chunked import is_dask_array
from fuseir.dispatch import plan
from fuseir.ir.convention import Convention
from fuseir.ir.core import Function
from fuseir.ir.printer import Module
from fuseir.ir.types import DType
from fuseir.pipeline import Options
from fuseir.program import as_on_the_host, checked_arguments, readable
from fuseir.report.records import Break, counted
from fuseir.report.report import Report
from fuseir.report.segments import Segment, with_default_dims
from fuseir.report.survey import survey
from fuseir.runtime.cuda.libraries import library_of, without_device_values


def explain_module(module: Module, options: Options, arguments: Sequence[Any]) -> Report:
    """Without arguments, it is for C-ordered arrays of default sizes."""
    function = module.function
    if not arguments:
        return explain_at_sizes(function, options, {})
    if any(map(library_of, arguments)):
        shown = as_on_the_host(module, arguments)
        convention, options = Convention.of(function, shown), replace(options, device="cuda")
        return _of_segment(Segment.called(function, convention, options, without_device_values(shown)))
    arrays = [readable(each) for each in checked_arguments(module, arguments)]
    return _of_segment(Segment.called(function, Convention.of(function, arrays), options, arrays))


def explain_at_sizes(function: Function, options: Options, dims: Mapping[str, int]) -> Report:
    dims = with_default_dims([param.type for param in function.params], dims)
    return _of_segment(Segment(function, Convention.of(function), options, dims, {}))


def _of_segment(segment: Segment) -> Report:
    function = segment.function
    return survey(function.name, [segment.describe(param.type) for param in function.params], [segment])


def explain_function(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
    found = plan(function, args, kwargs)
    segments = [Segment.called(part.function, part.convention, part.options, part.arguments) for part in found.parts]
    breaks = [Break(at.file, at.line, why) if at else Break(None, None, why) for at, why in found.breaks]
    arguments = [*map(describe_value, args), *(f"{key}={describe_value(value)}" for key, value in kwargs.items())]
    left_alone = [Break(at.file, at.line, why) for at, why in found.left_alone]
    return survey(found.name, arguments, segments, breaks, found.recompilations, left_alone)


def describe_value(value: Any) -> str:
    """An argument or a result, in a few characters."""
    if library := library_of(value):
        return f"{describe_value(library.proxy(value))} on GPU {library.ordinal(value)}"
    if is_dask_array(value):
        element = describe_value(np.empty((), value.dtype)).removesuffix("[]")
        return f"{element}{list(value.shape)} in {counted(value.npartitions, 'chunk')}"
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        return f"{DType.of(value.dtype)}{list(value.shape)}"
    return repr(value) if isinstance(value, bool | int | float | complex | None) else type(value).__name__
