"""Views of Dask arrays. A collection shares no memory, so a write has to be passed on to each alias."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

_VIEW, _VIEWS = "_fuseir_view", "_fuseir_views"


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
    """Where an array would lie in its base, if that were a NumPy array in C order."""

    base: Any
    offset: int
    strides: tuple[int, ...]
    writeable: bool = True
    lens: Lens | None = None  # without one, only NumPy can follow the view

    def within(self, memory: Any, array: Any) -> Any:
        found = np.ndarray(array.shape, array.dtype, memory, self.offset, self.strides)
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
    vars(array).pop(_VIEW, None)
    vars(array).pop(_VIEWS, None)


def snapshot(array: Any) -> Any:
    """A plain collection with the present contents."""
    return da.Array(array.dask, array.name, array.chunks, meta=array._meta)  # type: ignore[no-untyped-call]


def gather(array: Any) -> Any:
    """Its elements, in memory that no graph holds."""
    return np.array(snapshot(array).compute(), order="C")


def scatter(values: Any, like: Any = None) -> Any:
    """A collection of a copy of `values`, chunked as `like` is if it has their shape."""
    fits = like is not None and like.shape == values.shape
    chunks = like.chunks if fits else -1 if values.dtype.hasobject or not values.size else "auto"
    return da.from_array(np.array(values), chunks, name=False)  # type: ignore[no-untyped-call]


def overwrite(array: Any, contents: Any) -> None:
    """As `array[...] = contents`, for a collection of its shape and type. The old chunks do not change."""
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
