"""Dask arrays that act as NumPy's do, for the Python code at a break.

While a call with a break runs, its Dask arrays have the class `Tracked`. Changing the class in place, and back
afterwards, keeps each object's identity and leaves the lists and objects that hold it untouched.
"""

from __future__ import annotations

import dataclasses
import dis
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dask.array as da
import numpy as np

from fuseir.chunked import agreeing, lenses, sharing
from fuseir.chunked.agreeing import has_empty_chunks, has_known_shape, in_dask, leaves, map_leaves
from fuseir.chunked.gathered import in_numpy
from fuseir.chunked.running import of_this_call

_lock = threading.Lock()
_CALLS = "_fuseir_calls"  # how many running calls track an array


@contextmanager
def tracking(arrays: Iterable[Any]) -> Iterator[None]:
    tables: list[Any] = []
    token = of_this_call.set(tables) if of_this_call.get() is None else None
    try:
        track(list(arrays))
        yield
    finally:
        if token:
            of_this_call.reset(token)
            release(*tables)


def release(*tables: Mapping[int, Any]) -> None:
    """A call has ended. Its arrays become Dask's own again, unless another call tracks them too."""
    arrays = [array for table in tables for array in table.values()]
    for array in arrays:
        sharing.take_writes(array)
    with _lock:
        for array in arrays:
            vars(array)[_CALLS] -= 1
            if not vars(array)[_CALLS]:
                del vars(array)[_CALLS]
                array.__class__ = da.Array
                sharing.unlink(array)


def track(tree: Any) -> Any:
    """Track the Dask arrays in it until the running call ends, if there is one."""
    if (tables := of_this_call.get()) is not None:
        if not tables:
            tables.append(weakref.WeakValueDictionary())
        for array in leaves(tree):
            if type(array) in (da.Array, Tracked) and type(array._meta) is np.ndarray and id(array) not in tables[0]:
                with _lock:
                    tables[0][id(array)], array.__class__ = array, Tracked
                    vars(array)[_CALLS] = vars(array).get(_CALLS, 0) + 1
    return tree


def _linked(array: Any, view: sharing.View | None) -> Any:
    if view:
        sharing.link(array, view)
    return track(array)


def _is_regular(array: Any) -> bool:
    """Whether Dask can be trusted to index and reshape it."""
    return bool(array.ndim) and not has_empty_chunks(array) and not array.dtype.hasobject


def _call(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], lazy_results: bool = True
) -> Any:
    """A function of NumPy's, or a method with its array as the first argument."""
    if args and isinstance(first := args[0], da.Array) and _is_regular(first):

        def make(array: Any) -> Any:
            return function(array, *args[1:], **kwargs)

        is_plain = kwargs.keys() <= {"axis", "axes", "shape"} and not any(
            isinstance(x, str | da.Array) for x in args[1:]
        )
        if is_plain and name in lenses.PERMUTATIONS:
            return _linked(*lenses.permuted(first, make))
        if is_plain and name in lenses.RESHAPES:
            return _linked(*lenses.reshaped(first, name, make))
        if name == "view" and len(args) == 1 and not kwargs:
            return _linked(*lenses.whole(first))
        if name == "take" and (key := _key_for_take(*args, **kwargs)):
            return first[key]
    is_listed = lazy_results and agreeing.is_listed(name, args, kwargs)
    if is_listed and (found := in_dask(function, args, kwargs)) is not NotImplemented:
        if agreeing.RULES[name].is_elementwise:
            _order_like(found, [*args, *kwargs.values()])
        return track(found)
    return track(in_numpy(name, function, args, kwargs, lazy_results))


def _key_for_take(array: Any, /, indices: Any = None, axis: Any = None, *rest: Any, **options: Any) -> Any:
    """The subscript that takes the same elements, if there is one."""
    axis = 0 if axis is None and array.ndim == 1 else axis
    if rest or options or type(axis) is not int or not -array.ndim <= axis < array.ndim:
        return None
    is_listed = type(indices) is list and all(type(each) is int for each in indices)
    indices = np.array(indices) if is_listed else indices
    is_vector = type(indices) is np.ndarray and indices.ndim == 1 and indices.dtype.kind == "i"
    return (*[slice(None)] * (axis % array.ndim), indices) if is_vector else None


def _elementwise(name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    found = in_dask(function, operands, {}) if all(map(_is_operand, operands)) else NotImplemented
    if found is NotImplemented:
        # Shapes that do not fit are an error without gathering anything.
        np.broadcast_shapes(*(x.shape for x in operands if isinstance(x, da.Array | np.ndarray) and has_known_shape(x)))
        return track(in_numpy(name, function, operands, {}))
    for result in leaves(found):
        _order_like(result, operands)
    return track(found)


def _order_like(result: Any, operands: Sequence[Any]) -> None:
    """NumPy gives a result the memory order of its operands, if they have one."""
    whole = [x for x in operands if isinstance(x, da.Array | np.ndarray) and x.shape == result.shape]
    if result.ndim > 1 and has_known_shape(result):
        strides = ((sharing.place_of(x) if isinstance(x, da.Array) else x).strides for x in whole)
        if len(orders := {sharing.order_of(each) for each in strides}) == 1:
            sharing.set_order(result, *orders)


def _is_operand(value: Any) -> bool:
    return isinstance(value, da.Array | np.generic) or type(value) in (np.ndarray, bool, int, float, complex)


def _is_called_from_c() -> bool:
    """Whether a compiled library indexes, and not a subscript in Python. It takes the array for a plain sequence:
    `rng.shuffle` swaps two items, and would duplicate one if they were views.
    """
    frame = sys._getframe(2)
    return "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _is_in_dask(name: str) -> bool:
    try:
        return bool(operator.attrgetter(name)(da))
    except AttributeError:
        return False


def _is_foreign(cls: type) -> bool:
    """Whether it is another library's array, such as xarray's, whose own operation goes first."""
    return hasattr(cls, "__array_ufunc__") and not issubclass(cls, da.Array | np.ndarray)


def _stored(target: Any, result: Any) -> bool:
    """Write a ufunc's result to its `out`, unless that takes broadcasting or a cast that NumPy refuses."""
    if result is NotImplemented or not isinstance(target, da.Array) or not has_known_shape(target):
        return False
    if result.shape != target.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        return False
    sharing.overwrite(target, result.astype(target.dtype))
    return True


def _assigned_slice(array: Any, key: Any, value: Any) -> bool:
    items, is_lazy = key if type(key) is tuple else (key,), isinstance(value, da.Array)
    if not lenses.is_basic(items) or (is_lazy and not has_known_shape(value)):
        return False
    target = _linked(*lenses.indexed(array, items))
    if np.ndim(value) > target.ndim:
        return False
    value = sharing.snapshot(value).astype(array.dtype) if is_lazy else _as_stored(value, array.dtype)
    chunks = None if value.ndim else target.chunks
    sharing.overwrite(target, da.broadcast_to(value, target.shape, chunks))  # type: ignore[no-untyped-call]
    return True


def _assigned_mask(array: Any, key: Any, value: Any) -> bool:
    is_mask = isinstance(key, da.Array | np.ndarray) and key.dtype.kind == "b" and key.shape == array.shape
    if not (is_mask and np.isscalar(value)):
        return False
    sharing.overwrite(array, da.where(agreeing.frozen(key), _as_stored(value, array.dtype), sharing.snapshot(array)))
    return True


@dataclasses.dataclass
class _Flags:
    """The one flag that a lazy array has."""

    array: Any

    @property
    def writeable(self) -> bool:
        view = sharing.view_of(self.array)
        return view.writeable if view else True

    @writeable.setter
    def writeable(self, writeable: bool) -> None:
        if view := sharing.view_of(self.array):
            sharing.link(self.array, dataclasses.replace(view, writeable=writeable))
        elif not writeable:
            raise ValueError("a Dask array cannot be made read-only")


class Tracked(da.Array):
    """Its operators and methods are added below."""

    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:  # type: ignore[override]
        if copy or not _is_regular(self) or (dtype is not None and dtype != self.dtype):
            return np.asarray(sharing.snapshot(self), dtype)
        return sharing.convert(self)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(map(_is_foreign, types)):
            return NotImplemented
        if func in (np.shape, np.ndim, np.result_type, np.iscomplexobj, np.isrealobj) and has_known_shape(self):
            return func(*map_leaves(_without_elements, args), **kwargs)
        name = f"{func.__module__}.{func.__name__}".removeprefix("numpy.")
        # Callers expect what Dask would give: a lazy result, unless it lacks the function.
        return _call(name, func, args, kwargs, lazy_results=_is_in_dask(name))

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if any(_is_foreign(type(each)) for each in inputs):
            return NotImplemented
        if method == "__call__" and not ufunc.signature:
            if not kwargs:
                return _elementwise(ufunc.__name__, ufunc, inputs)
            is_plain = kwargs.keys() == {"out"} and ufunc.nout == 1 and all(map(_is_operand, inputs))
            if is_plain and _stored(kwargs["out"][0], in_dask(ufunc, inputs, {})):
                return kwargs["out"][0]
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call(name, getattr(ufunc, method), inputs, kwargs)

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if _is_regular(self) and lenses.is_basic(items):
            part, view = lenses.indexed(self, items)
            is_copy = (not part.ndim and ... not in items) or (type(key) is int and _is_called_from_c())
            return _linked(part, None if is_copy else view)
        if lenses.picks_along_one_axis(self, items):
            return track(sharing.snapshot(sharing.snapshot(self)[map_leaves(agreeing.frozen, items)]))
        return track(in_numpy("indexing", operator.getitem, (self, key), {}))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (_is_regular(self) and (_assigned_slice(self, key, value) or _assigned_mask(self, key, value))):
            in_numpy("assignment", operator.setitem, (self, key, value), {})

    @property
    def flat(self) -> Any:
        return np.asarray(self).flat

    @property
    def flags(self) -> _Flags:
        return _Flags(self)


def _without_elements(value: Any) -> Any:
    return np.broadcast_to(np.empty((), value.dtype), value.shape) if isinstance(value, da.Array) else value


def _as_stored(value: Any, dtype: Any) -> Any:
    """With the conversions and errors of an assignment."""
    converted = np.empty(np.shape(value), dtype)
    converted[...] = value
    return sharing.scatter(converted)


def _method(name: str) -> Callable[..., Any]:
    def call(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    return lambda *args, **kwargs: _call(name, call, args, kwargs)


def _attribute(name: str) -> property:
    return property(lambda self: _call(name, operator.attrgetter(name), (self,), {}))


def _dasks_own(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: track(getattr(sharing.snapshot(self), name)(*args, **kwargs))


def _operator(name: str, function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if any(_is_foreign(type(each)) for each in operands):
            return NotImplemented
        operands = operands[::-1] if reflected else operands
        return _call(name, function, operands, {}) if name == "matmul" else _elementwise(name, function, operands)

    return apply


def _in_place(name: str) -> Callable[..., Any]:
    function, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")

    def apply(self: Any, other: Any) -> Any:
        if not self.ndim and not sharing.view_of(self):  # it stands for a scalar, which is never written
            return NotImplemented
        if name != "matmul" and _is_operand(other) and _stored(self, in_dask(function, (self, other), {})):
            return self
        return in_numpy(f"in-place {name}", in_place, (self, other), {})

    return apply


def _members() -> Iterator[tuple[str, Any]]:
    for name in dir(np.ndarray):
        if not name.startswith("_") and callable(getattr(np.ndarray, name)):
            yield name, _method(name)
    yield from ((name, _attribute(name)) for name in ("T", "mT", "real", "imag"))
    yield from (
        (name, _dasks_own(name)) for name in ("rechunk", "compute", "persist", "map_blocks", "map_overlap", "topk")
    )
    for name in ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
        yield f"__{name}__", _operator(name, getattr(operator, name))
    for name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split():  # noqa: SIM905
        function = getattr(operator, f"__{name}__")
        yield f"__{name}__", _operator(name, function)
        yield f"__r{name}__", _operator(name, function, reflected=True)
        yield f"__i{name}__", _in_place(name)
    yield "__divmod__", _operator("divmod", divmod)
    yield "__rdivmod__", _operator("divmod", divmod, reflected=True)


for _name, _member in _members():
    setattr(Tracked, _name, _member)
