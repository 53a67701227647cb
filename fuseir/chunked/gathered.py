"""Runs a call in NumPy on whole copies of its Dask arguments, and keeps its writes and the views that it gives."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from fuseir.chunked import sharing
from fuseir.chunked.agreeing import leaves, map_leaves
from fuseir.errors import Location, place_of_caller
from fuseir.ir.convention import is_writeable

_warned: dict[Any, Any] = {}


def in_numpy(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], lazy_results: bool = True
) -> Any:
    """A view of a Dask argument is a Dask array. With `lazy_results`, so is each new array or NumPy scalar."""
    operands = (tuple(args), dict(kwargs))
    arrays = {id(each): each for each in leaves(operands) if isinstance(each, da.Array)}
    bases = {id(base): base for base in map(sharing.base_of, arrays.values())}
    if any(base.npartitions > 1 for base in bases.values()):
        message = f"{name} gathers a Dask array into this process: Dask is not known to give NumPy's answer for it"
        place = place_of_caller("numpy", "dask") or Location("<unknown>", 0)
        message += "; to accept Dask's answer, call its function by name"
        warnings.warn_explicit(message, da.PerformanceWarning, place.file, place.line, registry=_warned)
    memory = {key: sharing.memory_of(base) for key, base in bases.items()}
    before = {key: each.tobytes() for key, each in memory.items()}
    real = {key: _within(memory[id(sharing.base_of(each))], each) for key, each in arrays.items()}
    args, kwargs = map_leaves(lambda each: real.get(id(each), each), operands)
    try:
        results = function(*args, **kwargs)
    finally:
        for key, base in bases.items():
            if memory[key].tobytes() != before[key]:
                sharing.overwrite(base, sharing.scatter(memory[key], base))
    originals = {id(real[key]): each for key, each in arrays.items()}
    own = [each for each in leaves(operands) if isinstance(each, np.ndarray)]

    def restore(result: Any) -> Any:
        if id(result) in originals:
            return originals[id(result)]
        if not (type(result) is np.ndarray or isinstance(result, np.number | np.bool)):
            return result
        for key, base in bases.items():
            if isinstance(result, np.ndarray) and np.may_share_memory(result, memory[key]):
                view, offset = sharing.scatter(result, base), result.ctypes.data - memory[key].ctypes.data
                sharing.link(view, sharing.View(base, offset, result.strides, is_writeable(result)))
                return view
        if not lazy_results or any(np.may_share_memory(result, each) for each in own):
            return result
        made = sharing.scatter(result, next(iter(arrays.values()), None))
        sharing.set_order(made, sharing.order_of(result.strides))
        return made

    return map_leaves(restore, results)


def _within(memory: Any, array: Any) -> Any:
    """An array of rank 0 that is no view stands for the scalar that a reduction gives."""
    view = sharing.view_of(array)
    return view.within(memory, array) if view else memory if memory.ndim else memory[()]
