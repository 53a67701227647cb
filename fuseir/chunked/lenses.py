"""The indices and views that Dask can follow without computing anything."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from fuseir.chunked.agreeing import has_empty_chunks
from fuseir.chunked.sharing import WHOLE, Lens, View, place_of, snapshot, strided

PERMUTATIONS = frozenset(["T", "mT", "transpose", "swapaxes", "moveaxis", "matrix_transpose"])
RESHAPES = frozenset(["reshape", "ravel", "squeeze", "expand_dims"])


def is_basic(key: tuple[Any, ...]) -> bool:
    def is_integer(each: Any) -> bool:
        return type(each) is int or isinstance(each, np.integer)

    bounds = (bound for each in key if isinstance(each, slice) for bound in (each.start, each.stop, each.step))
    items = (each is None or each is ... or isinstance(each, slice) or is_integer(each) for each in key)
    return all(items) and all(bound is None or is_integer(bound) for bound in bounds)


def picks_along_one_axis(array: Any, key: tuple[Any, ...]) -> bool:
    """Whether the key is a mask of the array's shape, or one vector among whole slices."""
    picks = [each for each in key if not (each is ... or (isinstance(each, slice) and each == slice(None)))]
    if len(picks) != 1 or not isinstance(pick := picks[0], da.Array | np.ndarray) or has_empty_chunks(array):
        return False
    if pick.dtype.kind == "b" and len(key) == 1 and pick.ndim:
        return pick.shape in (array.shape, array.shape[:1])
    # Dask does not check the bounds of an index that is itself lazy.
    return isinstance(pick, np.ndarray) and pick.dtype.kind == "i" and pick.ndim == 1 and pick.size > 0


def _placed(array: Any, make: Callable[[Any], Any], lens: Lens) -> tuple[Any, View]:
    """`make` takes the same view in NumPy as `lens` does in Dask."""
    outer, parent = place_of(array), strided(array)
    inner = make(parent)
    offset = outer.offset + inner.ctypes.data - parent.ctypes.data
    view = View(outer.base, offset, inner.strides, outer.writeable, outer.lens.then(lens) if outer.lens else None)
    return snapshot(lens.read(snapshot(array))), view


def _shaped(array: Any) -> Any:
    """For asking NumPy about shapes and errors."""
    return np.broadcast_to(False, array.shape)


def whole(array: Any) -> tuple[Any, View]:
    return _placed(array, lambda x: x, WHOLE)


def indexed(array: Any, key: tuple[Any, ...]) -> tuple[Any, View]:
    """For a basic key. Dask sees only slices that go forwards within their axes, then flips and reshapes."""
    key = key if any(each is ... for each in key) else (*key, ...)
    shape = _shaped(array)[key].shape
    items = [each for each in key if each is not None]
    at = next(at for at, each in enumerate(items) if each is ...)
    items[at : at + 1] = [slice(None)] * (array.ndim - len(items) + 1)
    picks = [range(extent)[each] for each, extent in zip(items, array.shape, strict=True)]
    spans = [range(each, each + 1) if isinstance(each, int) else each for each in picks]
    window = tuple(slice(min(s[0], s[-1]), max(s[0], s[-1]) + 1, abs(s.step)) if s else slice(0, 0) for s in spans)
    flips = tuple(slice(None, None, -1 if span.step < 0 else 1) for span in spans)

    def read(parent: Any) -> Any:
        return _reshaped(parent[window][flips], shape)

    def write(parent: Any, part: Any) -> Any:
        parent = snapshot(parent)
        if all(spans):
            parent[window] = _reshaped(part, tuple(map(len, spans)))[flips]
        return parent

    return _placed(array, operator.itemgetter(key), Lens(read, write))


def permuted(array: Any, make: Callable[[Any], Any]) -> tuple[Any, View]:
    axes = make(np.empty(range(array.ndim))).shape
    back = np.argsort(axes).tolist()
    return _placed(array, make, Lens(lambda parent: parent.transpose(axes), lambda parent, part: part.transpose(back)))


def reshaped(array: Any, name: str, make: Callable[[Any], Any]) -> tuple[Any, View | None]:
    """No view where NumPy would copy."""
    before, after = array.shape, _shape_after(array, name, make)
    lens = Lens(lambda parent: _reshaped(parent, after), lambda parent, part: _reshaped(part, before))
    if name != "ravel" or strided(array).flags.c_contiguous:
        try:
            return _placed(array, lambda x: x.reshape(after, copy=False), lens)
        except ValueError:
            pass
    return snapshot(lens.read(snapshot(array))), None


def _shape_after(array: Any, name: str, make: Callable[[Any], Any]) -> tuple[int, ...]:
    # `ravel` would fill a real array.
    return (array.size,) if name == "ravel" else make(_shaped(array)).shape


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    """Dask's own `reshape` takes only some shapes, but it takes any to and from a vector."""
    if array.shape == shape:
        return array
    if not array.size:
        return da.empty(shape, dtype=array.dtype, chunks=-1)
    if [n for n in array.shape if n != 1] == [n for n in shape if n != 1]:
        squeezed = array[tuple(0 if extent == 1 else slice(None) for extent in array.shape)]
        return squeezed[tuple(None if extent == 1 else slice(None) for extent in shape)]
    try:
        return array.reshape(shape)
    except NotImplementedError:
        return array.ravel().reshape(shape)
