"""Views of Dask arrays. A collection shares no memory, so a write has to be passed on to each alias."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuseir.ir.convention import Packing, Passing

# What is known of an array stands in its own `__dict__`, under these keys.
_VIEW, _VIEWS, _ORDER, _CONVERSION = (f"_fuseir_{key}" for key in ("view", "views", "order", "conversion"))


@dataclass(frozen=True)
class Lens:
    """How Dask reads a view from its parent, and gives the parent with new contents in that view."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]

    def then(self, inner: Lens) -> Lens:
        return Lens(
            lambda parent: inner.read(self.read(parent)),
            lambda parent, part: self.write(parent, inner.write(self.read(parent), part)),
        )


WHOLE = Lens(lambda parent: parent, lambda parent, part: part)


@dataclass(frozen=True)
class View:
    """Where an array would lie in its base, if that were a NumPy array."""

    base: Any
    offset: int
    strides: tuple[int, ...]
    writeable: bool = True
    lens: Lens | None = None  # without one, only NumPy can follow the view

    def within(self, memory: Any, array: Any) -> Any:
        found = np.ndarray(array.shape, array.dtype, memory.ravel("K"), self.offset, self.strides)
        found.flags.writeable = self.writeable
        return found


def view_of(array: Any) -> View | None:
    view: View | None = vars(array).get(_VIEW)
    return view


def base_of(array: Any) -> Any:
    return view.base if (view := view_of(array)) else array


def link(array: Any, view: View) -> None:
    vars(array)[_VIEW] = view
    vars(view.base).setdefault(_VIEWS, weakref.WeakValueDictionary())[id(array)] = array


def unlink(array: Any) -> None:
    for key in (_VIEW, _VIEWS, _ORDER, _CONVERSION):
        vars(array).pop(key, None)


# Memory order, which decides whether a reshape is a view


def set_order(array: Any, order: Sequence[int]) -> None:
    """The axes of a new array, from the largest stride to the smallest, as NumPy would have laid it out."""
    vars(array)[_ORDER] = tuple(order)


def order_of(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def _order(base: Any) -> Sequence[int]:
    return vars(base).get(_ORDER) or range(base.ndim)


def place_of(array: Any) -> View:
    if view := view_of(array):
        return view
    strides, stride = [0] * array.ndim, array.itemsize
    for axis in reversed(_order(array)):
        strides[axis], stride = stride, stride * array.shape[axis]
    return View(array, 0, tuple(strides), lens=WHOLE)


def strided(array: Any) -> Any:
    """A NumPy array with the layout of this one, but no elements. Nothing may read it."""
    return as_strided(np.empty(1, array.dtype), array.shape, place_of(array).strides)


def passing_of(array: Any) -> Passing:
    return Passing.of(strided(array))


def has_gaps(array: Any) -> bool:
    return passing_of(array).packing is not Packing.DENSE


# Conversions to NumPy, which code that knows nothing of Dask may write to


@dataclass
class _Conversion:
    storage: bytearray
    agreed: bytes  # what it held when it last matched the collection
    user: weakref.ref[Any]  # the array over `storage` that all its views keep alive


def convert(array: Any) -> Any:
    """As `np.asarray`: the result shares its elements with the collection, until the call ends."""
    base = base_of(array)
    if (user := _converted(base)) is None:
        storage = bytearray(gather(base).ravel("K").tobytes())
        user = np.frombuffer(storage, np.uint8)
        vars(base)[_CONVERSION] = _Conversion(storage, bytes(storage), weakref.ref(user))
    return place_of(array).within(user, array)


def memory_of(base: Any) -> Any:
    """The elements of an array that is no view: its conversion if one is in use, or else a copy."""
    return gather(base) if _converted(base) is None else convert(base)


def _converted(base: Any) -> Any:
    conversion: _Conversion | None = vars(base).get(_CONVERSION)
    return conversion.user() if conversion else None


def take_writes(array: Any) -> None:
    """Bring the collection up to date with what was written to its conversion."""
    base = base_of(array)
    if conversion := vars(base).pop(_CONVERSION, None):
        if conversion.storage != conversion.agreed:
            conversion.agreed = bytes(conversion.storage)
            overwrite(base, scatter(place_of(base).within(np.frombuffer(conversion.storage, np.uint8), base), base))
        if conversion.user() is not None:
            vars(base)[_CONVERSION] = conversion


def overlap(a: Any, b: Any) -> bool:
    """Whether two arguments of any kind may share elements."""
    if isinstance(a, da.Array) and isinstance(b, da.Array):
        return base_of(a) is base_of(b)
    a, b = (_converted(base_of(each)) if isinstance(each, da.Array) else each for each in (a, b))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and (a is b or np.may_share_memory(a, b))


# Reading and writing


def snapshot(array: Any) -> Any:
    """A plain collection with the present contents."""
    take_writes(array)
    return da.Array(array.dask, array.name, array.chunks, meta=array._meta)  # type: ignore[no-untyped-call]


def gather(array: Any) -> Any:
    """Its elements, in memory that no graph holds."""
    order = _order(array)
    return np.array(np.transpose(snapshot(array).compute(), order), order="C").transpose(np.argsort(order))


def scatter(values: Any, like: Any = None) -> Any:
    """A collection of a copy of `values`, chunked as `like` is if it has their shape."""
    fits = like is not None and like.shape == values.shape
    chunks = like.chunks if fits else -1 if values.dtype.hasobject or not values.size else "auto"
    return da.from_array(np.array(values), chunks, name=False)  # type: ignore[no-untyped-call]


def overwrite(array: Any, contents: Any) -> None:
    """As `array[...] = contents`, for a collection of its shape and type. The old chunks do not change."""
    take_writes(array)
    view = view_of(array)
    if view and not view.writeable:
        raise ValueError("assignment destination is read-only")
    if view and view.lens:
        contents = view.lens.write(snapshot(view.base), snapshot(contents))
    elif view:
        memory = gather(view.base)
        view.within(memory, array)[...] = gather(contents)
        contents = scatter(memory, view.base)
    base, memory = base_of(array), None
    _replace(base, contents)
    if conversion := vars(base).pop(_CONVERSION, None):
        conversion.storage[:] = conversion.agreed = (memory := gather(base)).ravel("K").tobytes()
        vars(base)[_CONVERSION] = conversion
    for alias in list(vars(base).get(_VIEWS, {}).values()):
        place: View = vars(alias)[_VIEW]
        if place.lens:
            _replace(alias, place.lens.read(snapshot(base)))
        else:
            memory = gather(base) if memory is None else memory
            _replace(alias, scatter(place.within(memory, alias), alias))


def _replace(array: Any, contents: Any) -> None:
    """As Dask's `out=` does, but for chunks of unknown size too."""
    array._chunks, array.dask, array._meta, array._name = contents.chunks, contents.dask, contents._meta, contents.name
