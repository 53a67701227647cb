"""Emits a call of one of SciPy's routines. A call on small samples tells the results' types and memory orders."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Trace, layout
from fuseir.frontend.library.routines import literal_option
from fuseir.ir.sizes import Shape
from fuseir.ir.types import TensorType
from fuseir.ops import library, scipy_routines


def sample_of(x: Array, values: Any = None) -> Any:
    """In the type and the memory order of `x`. By default each axis has two elements, and a matrix is the identity."""
    values = np.broadcast_to(np.eye(2) if x.rank > 1 else 1, (2,) * x.rank) if values is None else np.asarray(values)
    return values.transpose(x.order).astype(x.element.numpy, "C").transpose(layout.inverse(x.order))


def scipy_routine(
    trace: Trace,
    name: str,
    arrays: Sequence[Array],
    shapes: Sequence[Shape],
    options: dict[str, Any],
    samples: Sequence[Any] = (),
    sample_options: dict[str, Any] | None = None,
) -> Any:
    """What SciPy refuses or warns of for the samples is left to Python. So is a call that may overwrite an array."""
    options = {key: literal_option(trace, value) for key, value in options.items()}
    if any([options.pop(key) for key in list(options) if key.startswith("overwrite")]):  # noqa: C419
        trace.unsupported(f"{name} that may overwrite its argument")
    if any(trace.decide(extent - 1) is False for x in arrays for extent in x.dims):
        trace.unsupported(f"{name} of an empty array")
    with warnings.catch_warnings(action="error"):
        try:
            model = scipy_routines.bound(name, options | (sample_options or {}))(*(samples or map(sample_of, arrays)))
        except Exception as error:
            trace.unsupported(f"{name} with these arguments ({error})")
    models = model if isinstance(model, tuple) else (model,)
    if [np.ndim(each) for each in models] != list(map(len, shapes)):
        trace.unsupported(f"{name} with these arguments")
    types = [TensorType(trace.element_type(each.dtype), shape) for each, shape in zip(models, shapes, strict=True)]
    attrs = {"name": name, "results": types, "options": repr(options)}
    values = trace.graph.emit(library.routine, [x.value for x in arrays], attrs)
    results = [trace.result(x, layout.sorted_order(each.strides)) for x, each in zip(values, models, strict=True)]
    return tuple(results) if isinstance(model, tuple) else results[0]
