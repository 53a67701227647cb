"""Where each parameter's argument comes from, and how inputs share memory."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fuseir.frontend.arrays import layout
from fuseir.frontend.arrays.views import RealArray
from fuseir.ir.convention import Passing, is_native

_MOST_WORK: Any = 10_000  # past it, NumPy answers that they may overlap


class Sharing(Enum):
    IDENTICAL = auto()  # all are the same view, so one parameter serves
    INTERLEAVED = auto()  # no element is shared, so those that are written can be copied in and out
    PARTIAL = auto()  # each is a strided view of one flat parameter


@dataclass(frozen=True)
class Group:
    """Inputs whose bounds overlap."""

    positions: tuple[int, ...]
    sharing: Sharing

    def is_supported(self, inputs: Sequence[Any]) -> bool:
        """A flat parameter can hold only whole elements of one type."""
        arrays = [inputs[position] for position in self.positions]
        kinds = {(array.dtype, array.ctypes.data % array.itemsize) for array in arrays}
        return self.sharing is not Sharing.PARTIAL or (len(kinds) == 1 and all(map(is_native, arrays)))


class Retrace(Exception):
    """The function has to be traced again, knowing that these inputs share memory."""

    def __init__(self, shared: tuple[Group, ...]) -> None:
        super().__init__("inputs overlap")
        self.shared = shared


# Each of these fetches one argument. It gives None if the inputs are not of the traced kind.


@dataclass(frozen=True)
class Direct:
    position: int

    def fetch(self, inputs: Sequence[Any]) -> Any:
        return inputs[self.position]


@dataclass(frozen=True)
class Copy:
    """An array that native code cannot use in place: misaligned, byte-swapped or interleaved with another."""

    position: int
    dtype: np.dtype[Any]
    passing: Passing

    def fetch(self, inputs: Sequence[Any]) -> Any:
        array = inputs[self.position]
        if type(array) is not np.ndarray or array.dtype != self.dtype or Passing.of(array) != self.passing:
            return None
        order = self.passing.order
        return array.transpose(order).astype(self.passing.dtype.numpy, order="C").transpose(layout.inverse(order))


@dataclass(frozen=True)
class GroupMemory:
    """All the memory of a group, as one flat array."""

    group: Group

    def fetch(self, inputs: Sequence[Any]) -> Any:
        return np.asarray(_Memory([inputs[position] for position in self.group.positions]))


@dataclass(frozen=True)
class Placement:
    """An input's offset in its group's span or, given an axis, its stride; both in elements."""

    position: int
    axis: int | None
    group: Group | None = None

    def fetch(self, inputs: Sequence[Any]) -> Any:
        array = inputs[self.position]
        if self.axis is not None:
            return array.strides[self.axis] // array.itemsize if getattr(array, "ndim", 0) > self.axis else None
        assert self.group
        start = min(byte_bounds(inputs[position])[0] for position in self.group.positions)
        return (array.ctypes.data - start) // array.itemsize


@dataclass(frozen=True)
class Extent:
    position: int
    axis: int

    def fetch(self, inputs: Sequence[Any]) -> Any:
        return inputs[self.position].shape[self.axis]


Fetcher = Direct | Copy | GroupMemory | Placement | Extent


class _Memory:
    def __init__(self, arrays: Sequence[RealArray]) -> None:
        lows, highs = zip(*map(byte_bounds, arrays), strict=True)
        self.owners = arrays
        self.__array_interface__ = {
            "version": 3,
            "data": (min(lows), False),
            "shape": ((max(highs) - min(lows)) // arrays[0].itemsize,),
            "typestr": arrays[0].dtype.str,
        }


def overlapping(inputs: Sequence[Any], written: Sequence[int]) -> set[Group]:
    """The runs of two or more arrays whose bounds overlap, and one of which is written."""
    arrays = [at for at, each in enumerate(inputs) if written and isinstance(each, np.ndarray) and each.size]
    runs: list[list[int]] = []
    end = 0
    for (low, high), at in sorted((byte_bounds(inputs[at]), at) for at in arrays):
        if low >= end:
            runs.append([])
        runs[-1].append(at)
        end = max(end, high)
    runs = [sorted(run) for run in runs if len(run) > 1 and not set(run).isdisjoint(written)]
    return {Group(tuple(run), _sharing([inputs[at] for at in run])) for run in runs}


def _sharing(arrays: Sequence[RealArray]) -> Sharing:
    if len(set(map(_identity, arrays))) == 1:
        return Sharing.IDENTICAL
    shares = any(np.may_share_memory(a, b, max_work=_MOST_WORK) for a, b in combinations(arrays, 2))
    return Sharing.PARTIAL if shares else Sharing.INTERLEAVED


def _identity(array: RealArray) -> tuple[Any, ...]:
    return array.__array_interface__["data"], array.shape, array.strides, array.dtype


def overlaps_itself(array: RealArray) -> bool:
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (extent - 1)
    return False


def saved_contents(inputs: Sequence[Any], positions: Iterable[int]) -> list[tuple[Any, Any]]:
    """Each of these arrays, here or on a GPU, with a copy to restore it from. A failed call leaves a lazy one alone."""
    return [(inputs[at], copy.deepcopy(inputs[at])) for at in positions if not hasattr(inputs[at], "__dask_graph__")]
