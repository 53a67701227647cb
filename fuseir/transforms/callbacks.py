"""`pure_callback`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import DTypeError, ShapeError
from fuseir.frontend.arrays import Array, Scalar, StandIn, Trace
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import Instance, Partial
from fuseir.frontend.python.callbacks import call_back
from fuseir.frontend.transforms.leaves import lifted, stand_in
from fuseir.frontend.transforms.trees import leaves, map_leaves, matched_leaves, with_leaves
from fuseir.ir.types import TensorType
from fuseir.transforms.derived import Call, check_callable, evaluation_of, traced_as


def _as_arrays(dtypes: Any, returned: Any) -> tuple[Any, ...]:
    """`dtypes` is a tree like the result."""
    arrays = []
    for dtype, given in matched_leaves(dtypes, returned, "what the callback returns"):
        arrays.append(np.asarray(given))
        if not np.can_cast(arrays[-1].dtype, dtype, "same_kind"):
            raise DTypeError(f"the callback gave {'None' if given is None else arrays[-1].dtype}, not {dtype}")
    return tuple(array.astype(dtype, copy=False) for array, dtype in zip(arrays, leaves(dtypes), strict=True))


def _traced_callback(
    trace: Trace, call: Call, fn: Any, like: Any, /, *args: Any, vmap_method: Any = None, **kwargs: Any
) -> Any:
    check_callable(fn)
    ev = evaluation_of(call)
    like = map_leaves(lambda leaf: _example(ev, leaf), like)
    types = [TensorType(each.element, each.dims) for each in leaves(like)]
    dtypes = with_leaves(like, [each.dtype.numpy for each in types])
    found = call_back(ev, Partial(fn, args, kwargs), types, lambda returned: _as_arrays(dtypes, returned))
    pairs = zip(leaves(like), found, strict=True)
    return with_leaves(
        like, [trace.new_array(x) if isinstance(model, Array) else Scalar(trace, x) for model, x in pairs]
    )


def _example(ev: Evaluation, leaf: Any) -> StandIn:
    if isinstance(leaf, Instance):
        leaf = ev.call(np.empty, ev.look_up(leaf, "shape"), ev.look_up(leaf, "dtype"))
    found: StandIn = stand_in(lifted(ev, leaf, "`like`"))
    return found


@traced_as(_traced_callback)
def pure_callback(
    fn: Callable[..., Any], like: Any, /, *args: Any, vmap_method: str | None = None, **kwargs: Any
) -> Any:
    """`fn(*args, **kwargs)`, which compiled code calls too. `like` has the structure, shapes and dtypes of its result.

    `fn` must do nothing but compute. Under `vmap` it is called once for each entry, whatever `vmap_method` is.
    """
    check_callable(fn)
    models: Sequence[Any] = [each if hasattr(each, "dtype") else np.array(each)[()] for each in leaves(like)]
    found = _as_arrays(with_leaves(like, [np.dtype(each.dtype) for each in models]), fn(*args, **kwargs))
    for model, array in zip(models, found, strict=True):
        if array.shape != tuple(model.shape):
            raise ShapeError(f"the callback gave the shape {array.shape}, not {model.shape}")
    pairs = zip(models, found, strict=True)
    return with_leaves(like, [x[()] if isinstance(model, np.generic) else x.copy() for model, x in pairs])
