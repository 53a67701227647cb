"""What can be asked about an array without computing on it, and the objects that it gives out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Helper, Number, Scalar, StandIn, Trace, layout
from fuseir.frontend.arrays.views import Reinterpret
from fuseir.frontend.library.numbers import to_python
from fuseir.frontend.library.rehearsal import warn_like
from fuseir.frontend.library.shapes import cycled
from fuseir.frontend.library.table import Table, axes_of
from fuseir.ir.sizes import product

table = Table("Attributes and types")


@table("shape")
def _shape(trace: Trace, a: Any) -> tuple[Any, ...]:
    return trace.array(a).shape


@table("ndim")
def _ndim(trace: Trace, a: Any) -> int:
    return trace.lift(a).rank


@table("size")
def _size(trace: Trace, a: Any, axis: Any = None) -> Any:
    array = trace.array(a)
    if isinstance(axis, tuple):
        warn_like(trace, np.size, np.ones(1), (0,))
    return trace.number(product(array.dims[each] for each in axes_of(trace, axis, array.rank)))


@table(".itemsize", is_property=True)
def _itemsize(trace: Trace, a: StandIn) -> int:
    return a.element.bytes


@table(".nbytes", is_property=True)
def _nbytes(trace: Trace, a: StandIn) -> Any:
    return trace.number(product(a.dims) * a.element.bytes)


@table("isscalar")
def _isscalar(trace: Trace, element: Any) -> bool:
    return not isinstance(element, Array) if isinstance(element, StandIn) else np.isscalar(element)


@table("iterable")
def _iterable(trace: Trace, y: Any) -> bool:
    if isinstance(y, Helper) or callable(y):
        trace.unsupported("iterable of this value")
    return y.rank > 0 if isinstance(y, StandIn) else np.iterable(y)


@table("iscomplexobj")
def _iscomplexobj(trace: Trace, x: Any) -> bool:
    return trace.lift(x).element.kind == "c"


@table("isrealobj")
def _isrealobj(trace: Trace, x: Any) -> bool:
    return not _iscomplexobj(trace, x)


def _about_types(function: Callable[..., Any], trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    """Only an operand's type matters, so any value of that type will do."""

    def sample(x: Any) -> Any:
        if isinstance(x, Number | Scalar):
            return x.python_type()
        return np.zeros((1,) * x.rank, x.dtype) if isinstance(x, Array) else x

    with trace.asking_numpy():
        return function(*map(sample, args), **kwargs)


for _name in ("can_cast", "dtype", "finfo", "iinfo", "isdtype", "issubdtype", "promote_types", "result_type"):
    table(_name)(partial(_about_types, getattr(np, _name)))


@table(".item")
def _item(trace: Trace, a: Any, *index: Any) -> Any:
    array = trace.array(a)
    if not index:
        trace.ensure_equal(product(array.dims), 1, "can only convert an array of size 1 to a Python scalar")
        return to_python(trace, trace.graph.reshape(array.value, ()))
    key = index[0] if len(index) == 1 else index
    if isinstance(key, tuple) and len(key) != array.rank:
        raise trace.error("ValueError", "incorrect number of indices for array")
    return to_python(trace, (array if isinstance(key, tuple) else array.flattened())[key].value)


_LONGEST_LIST = 256


@table(".tolist")
def _tolist(trace: Trace, a: Any) -> Any:
    if not a.rank:
        return to_python(trace, a.value)
    if (count := trace.hint(product(a.dims))) is None or count > _LONGEST_LIST:
        trace.unsupported("tolist of a long array")
    return [_tolist(trace, row) for row in a]


@table(".view")
def _view(trace: Trace, a: Any, dtype: Any = None) -> Any:
    array = trace.array(a)
    element = array.element if dtype is None or dtype is np.ndarray else trace.element_type(dtype)
    if dtype not in (None, np.ndarray) and not (array.dtype.isnative and np.dtype(dtype).isnative):
        trace.unsupported("a view in another byte order")
    if element is array.element:
        view = array[...]
    elif element.bytes == array.element.bytes and element.kind in "iuf" and array.element.kind != "c":
        view = array.through(Reinterpret(element), array.dims, array.weights, element)
    else:
        trace.unsupported(f"a view of {array.dtype} as {element.numpy}")
    return view if isinstance(a, Array) else view[()]


class Flags(Helper):
    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return self._array.is_dense(layout.c_order(self._array.rank))

    @property
    def f_contiguous(self) -> bool:
        return self._array.is_dense(layout.c_order(self._array.rank)[::-1])

    @property
    def writeable(self) -> bool:
        """Only for a new array. What a region hands back may be an argument."""
        maker = self._array.buffer.value.op
        if self._array.input or not maker or maker.regions:
            self._array.trace.unsupported("the flag writeable")
        return self._array.writeable

    contiguous, fortran = c_contiguous, f_contiguous

    def __getitem__(self, name: str) -> Any:
        if type(name) is not str or not name.isupper():
            self._array.trace.unsupported(f"the flag {name!r}")
        return getattr(self, {"C": "contiguous", "F": "fortran"}.get(name, name.lower()))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._array.trace.unsupported(f"the flag {name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_array":
            self._array.trace.unsupported("setting an array's flags")
        super().__setattr__(name, value)


class Flat(Helper):
    def __init__(self, array: Array) -> None:
        self._array = array

    def as_array(self) -> Array:
        return self._array.flattened()

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(self._array.size))

    def __getitem__(self, key: Any) -> Any:
        picked = self.as_array()[key]
        return picked.copied() if type(picked) is Array else picked

    def __setitem__(self, key: Any, value: Any) -> None:
        array, trace = self._array, Trace.of(self._array)
        flat = array.reshaped((product(array.dims),))
        flat[key] = cycled(trace.lift(value), flat[key]) if trace.lift(value).rank else value
        if flat.buffer is not array.buffer:
            array.write(trace.graph.reshape(flat.value, array.dims))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._array.trace.unsupported(f"the attribute {name} of a flat iterator")


table(".flags", is_property=True)(lambda trace, a: Flags(trace.array(a)))
table(".flat", is_property=True)(lambda trace, a: Flat(trace.array(a)))
