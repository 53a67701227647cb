"""A traced function, called with Dask arrays among its arguments."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fuseir import interpreter
from fuseir.chunked.blocks import Layout, Split
from fuseir.chunked.host import divide
from fuseir.chunked.partition import Partition, partition
from fuseir.chunked.tasks import Kernel
from fuseir.errors import DTypeError, ShapeError, UnsupportedError
from fuseir.ir.convention import Convention, Holder
from fuseir.ir.core import Function
from fuseir.pipeline import Options

Chunks = tuple[tuple[int, ...], ...]
_MOST_PARTITIONS = 16


def is_dask_array(value: Any) -> bool:
    """Whoever holds one has imported Dask, so this need not."""
    return issubclass(type(value), getattr(sys.modules.get("dask.array"), "Array", ()))


def unfit(array: Any) -> str | None:
    """Why a Dask array cannot be compiled for, if it cannot."""
    if any(math.isnan(extent) for extent in array.shape):
        return "has chunks of unknown size (its compute_chunk_sizes() finds them)"
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        return f"holds {array.dtype}"
    return None if type(array._meta) is np.ndarray else f"has chunks of type {type(array._meta).__name__}"


def memory_order(array: Any) -> tuple[int, ...]:
    """That of the NumPy array which a Dask array stands for."""
    from fuseir.chunked.sharing import passing_of

    return passing_of(array).order


def _unfit_for_writes(arguments: Sequence[Any], written: Collection[int]) -> str | None:
    """Each argument was traced as a dense array of its own."""
    from fuseir.chunked.sharing import has_gaps, overlap

    for at in written:
        if any(overlap(arguments[at], other) for position, other in enumerate(arguments) if position != at):
            return "shares memory with another argument"
        if is_dask_array(arguments[at]) and has_gaps(arguments[at]):
            return "is a view with gaps"
    return None


def layout_of(chunks: Chunks) -> Layout:
    is_empty = not all(map(sum, chunks))
    return tuple(None if is_empty else Split.at(itertools.accumulate(each), sum(each)) for each in chunks)


def _placeholder(dtype: np.dtype[Any], shape: Sequence[int]) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _held(array: Any, holder: Holder) -> Any:
    return array.item() if holder is Holder.PYTHON else array[()] if holder is Holder.SCALAR else array


class ChunkedCall:
    """Takes and gives what `Executable.call` does, but array results are lazy."""

    def __init__(
        self,
        function: Function,
        convention: Convention,
        remote: Collection[int],
        options: Options,
        on_compile: Callable[[], None] = lambda: None,
        all_lazy: bool = True,
    ) -> None:
        """Without `all_lazy`, a result is a NumPy array unless its elements or shape depend on Dask."""
        self.convention, self.remote, self.options, self._on_compile = convention, sorted(remote), options, on_compile
        dims = {name for at in remote for name in function.params[at].type.symbols}
        eager = [
            at
            for at, (value, passing) in enumerate(zip(function.results, convention.results, strict=True))
            if passing.holder is Holder.PYTHON or (not all_lazy and dims.isdisjoint(value.type.symbols))
        ]
        self.division = divide(function, remote, eager)
        self._planned = functools.lru_cache(_MOST_PARTITIONS)(self._plan)

    def _plan(
        self, chunks: tuple[Chunks, ...], sizes: tuple[tuple[str, int], ...]
    ) -> tuple[Partition, list[Kernel]] | UnsupportedError:
        try:
            found = partition(
                self.division.in_tasks, dict(zip(self.remote, map(layout_of, chunks), strict=True)), dict(sizes)
            )
        except UnsupportedError as error:
            return error
        return found, [Kernel(stage.function, self.options, self._on_compile) for stage in found.stages]

    def _takes(self, arguments: Sequence[Any]) -> bool:
        return all(
            is_dask_array(argument) and not unfit(argument) and memory_order(argument) == passing.order
            if at in self.remote
            else passing.takes(argument)
            for at, (passing, argument) in enumerate(zip(self.convention.params, arguments, strict=True))
        )

    def _on_host(self, arguments: Sequence[Any]) -> tuple[Any, list[Any]] | None:
        """The plan, and the results that need no task. None if the arguments are not of the traced kind."""
        if not self._takes(arguments):
            return None
        division = self.division
        arrays = [
            _placeholder(each.dtype.newbyteorder("="), each.shape) if at in self.remote else np.asarray(each)
            for at, each in enumerate(arguments)
        ]
        try:
            sizes = interpreter.bind_dims(division.on_host, arrays)
        except (DTypeError, ShapeError):
            return None
        try:
            values = interpreter.evaluate(division.on_host, arrays)
        except interpreter.AssumptionError:
            return None
        sizes.update(zip(division.symbols, map(int, values), strict=False))
        if reason := _unfit_for_writes(arguments, division.written):
            return UnsupportedError(f"cannot partition a write to an array that {reason}"), []
        chunks = tuple(arguments[at].chunks for at in self.remote)
        return self._planned(chunks, tuple(sizes.items())), values[len(division.symbols) :]

    def partition(self, arguments: Sequence[Any]) -> Partition:
        """For the arguments that were traced. Raises `UnsupportedError` if it cannot be partitioned for them."""
        found = self._on_host(arguments)
        assert found
        if isinstance(found[0], UnsupportedError):
            raise found[0]
        return found[0][0]  # type: ignore[no-any-return]

    def first_tasks(self, arguments: Sequence[Any]) -> Iterator[tuple[Function, list[Any]]]:
        """Each stage's function, with arguments of the sizes that its first task has."""
        found = self.partition(arguments)
        for stage in found.stages:
            sizes = stage.sizes_at([0] * len(stage.grid), found.sizes)
            windows = [
                _placeholder(value.type.dtype.numpy, [each.length.evaluate(sizes) for each in window])
                for value, window in stage.reads
            ]
            yield stage.function, [*windows, *(np.int64(sizes[name]) for name in stage.symbols)]

    def __call__(self, *arguments: Any) -> Any:
        found = self._on_host(arguments)
        if not found or isinstance(found[0], UnsupportedError):
            return NotImplemented
        from fuseir.chunked import graph, sharing, tracked

        division, ((plan, kernels), early) = self.division, found
        for at in self.remote:
            sharing.take_writes(arguments[at])
        results = graph.lazy_results(plan, kernels, arguments)
        passings, count = self.convention.results, len(self.convention.results)
        for at, value in zip(division.early, early, strict=True):
            results.insert(at, _held(value, passings[at].holder))

        # Neither a Python number nor a write to a NumPy array can be lazy.
        now = [at for at in range(count) if passings[at].holder is Holder.PYTHON and at not in division.early]
        now += [at for at, param in enumerate(division.written, count) if param not in self.remote]
        for at, value in zip(now, graph.compute([results[at] for at in now]) if now else (), strict=True):
            results[at] = value.item() if at < count else value
        for param, contents in zip(division.written, results[count:], strict=True):
            (sharing.overwrite if param in self.remote else np.copyto)(arguments[param], contents)
        tracked.track(list(arguments))
        for result, passing in zip(tracked.track(results[:count]), passings, strict=True):
            if isinstance(result, tracked.Tracked):
                sharing.set_order(result, passing.order)
        return tuple(results[:count])
