"""What runs on a worker."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir import pipeline
from fuseir.chunked.partials import Merger
from fuseir.errors import DTypeError, Location, ShapeError
from fuseir.ir.convention import Convention, is_native
from fuseir.ir.core import Function
from fuseir.ir.printer import to_text
from fuseir.ir.types import DType
from fuseir.runtime import memory
from fuseir.runtime.threads import single_threaded

Slices = tuple[slice, ...]
_MOST_KERNELS = 512
_SHARE_FOR_THE_POOL = 10

# The native code of this process, by a kernel's digest: a variant for each memory layout that its chunks have had.
_variants: OrderedDict[str, dict[Convention, Callable[..., Any]]] = OrderedDict()
_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_compiling._at_fork_reinit)  # type: ignore[attr-defined]


class Kernel:
    """A stage's function. It travels as IR text, and each process compiles it once, for its own CPU."""

    def __init__(self, function: Function, options: pipeline.Options, on_compile: Callable[[], None]) -> None:
        self.__name__, self.text, self.options = function.name, to_text(function), options
        self.locations = [op.location for op in function.body.walk()]
        checks = [op.location for op in function.body.walk() if op.has_effect]
        self.digest = hashlib.sha256(repr((self.text, options, checks)).encode()).hexdigest()
        self._local: tuple[Function, Callable[[], None]] | None = function, on_compile

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_local": None}

    def __dask_tokenize__(self) -> str:
        return self.digest

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        # An array that came over the network may be misaligned.
        arguments = tuple(x if is_native(x) else x.astype(x.dtype.newbyteorder("=")) for x in arguments)
        # Dask already has a thread on each core that it may use.
        with single_threaded():
            for call in list(_variants.get(self.digest, {}).values()):
                if (results := call(*arguments)) is not NotImplemented:
                    return tuple(results)
            if (results := self._compile(arguments)(*arguments)) is NotImplemented:
                raise ShapeError(f"the chunks of {self.__name__} do not have the shapes that their arrays declare")
            return tuple(results)

    def _compile(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        _respect_memory_limit()
        with _compiling:
            function, on_compile = self._local or (_parse(self.text, self.locations), lambda: None)
            convention, variants = Convention.of(function, arguments), _variants.setdefault(self.digest, {})
            if convention not in variants:
                executable = pipeline.build(function, convention, self.options)
                variants[convention] = executable.call
                if executable.compiled:
                    on_compile()
            if len(_variants) > _MOST_KERNELS:
                _variants.popitem(last=False)
            return variants[convention]


def forget_kernels() -> None:
    _variants.clear()


def _respect_memory_limit() -> None:
    """A worker frees memory by spilling results to disk, which does no good if the pool then keeps their blocks."""
    with contextlib.suppress(KeyError, ValueError):  # this is no worker
        if limit := sys.modules["distributed"].get_worker().memory_manager.memory_limit:
            memory.limit_pool(limit // _SHARE_FOR_THE_POOL)


def _parse(text: str, locations: Sequence[Location | None]) -> Function:
    # Only a process that was sent text needs lark.
    from fuseir.text import parser
    from fuseir.text.source import Source

    function = parser.parse(Source.of(text)).function
    if len(ops := list(function.body.walk())) == len(locations):
        for op, location in zip(ops, locations, strict=True):
            op.location = location
    return function


def cut(block: Any, shape: tuple[int, ...], slices: Slices, copy: bool = False) -> Any:
    """Part of a chunk. A copy lets the rest of the chunk go."""
    if type(block) not in (np.ndarray, np.memmap) and not isinstance(block, np.generic | bool | int | float | complex):
        raise DTypeError(f"a chunk is a {type(block).__name__}, and not a NumPy array")
    array: Any = np.asarray(block)
    if array.shape != shape:
        raise ShapeError(f"a chunk has the shape {array.shape}, and its Dask array declares {shape}")
    array = array[(*slices, ...)]
    return array.copy() if copy else array


def window(dtype: DType, shape: tuple[int, ...], places: Sequence[Slices], *pieces: Any) -> Any:
    """A kernel's argument, from the pieces of chunks that lie in it. Past the ends of its array, it holds zeros."""
    for piece in pieces:
        if piece.dtype.newbyteorder("=") != dtype.numpy:
            raise DTypeError(f"a chunk holds {piece.dtype}, and its Dask array declares {dtype.numpy}")
    if len(pieces) == 1 and pieces[0].shape == shape:
        return pieces[0] if shape else pieces[0][()]
    array = np.zeros(shape, dtype.numpy)
    for place, piece in zip(places, pieces, strict=True):
        array[place] = piece
    return array if shape else array[()]


def pick(results: tuple[Any, ...], positions: Sequence[int]) -> tuple[Any, ...]:
    return tuple(results[at] for at in positions)


def merge(mergers: Sequence[Merger], *states: tuple[Any, ...]) -> tuple[Any, ...]:
    """One node of the tree. Each state has the partial results of all the `mergers`, one after another."""
    merged: list[Any] = []
    with np.errstate(all="ignore"):
        for merger in mergers:
            merged += merger.merge([state[len(merged) : len(merged) + merger.width] for state in states])
    return tuple(merged)


def finish(merger: Merger, state: tuple[Any, ...], first: int) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(merger.finish(state[first : first + merger.width]))[()]
