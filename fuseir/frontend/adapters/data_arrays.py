"""xarray's `DataArray`, where it holds a NumPy array in memory, and the variables of a `Dataset`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fuseir.errors import UnsupportedError
from fuseir.frontend.adapters import labelled
from fuseir.frontend.adapters.arguments import operator_named
from fuseir.frontend.adapters.labelled import Coordinate, Labelled, Labels, common_name, fingerprint
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.adapted import Adapted, Rebuilding
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import Operations, Span
from fuseir.frontend.python import operators

_METHODS: dict[str, Callable[..., Any]] = {
    **labelled.METHODS,
    "clip": lambda x, min=None, max=None: np.clip(x, min, max),
}
_PROBE = {"kept": True}


def _values(real: Any) -> Any:
    """`real.data` would load an array that is still in its file."""
    data = real.variable._data
    return np.asarray(data) if type(data) is xr.core.indexing.PandasIndexingAdapter else data


def _kind(real: Any) -> Any:
    """All that decides what an operation does to its labels. None if that is not the usual."""
    options, indexes = xr.core.options.OPTIONS, real._indexes
    is_usual = options["keep_attrs"] == "default" and options["arithmetic_broadcast"]
    if not is_usual or any(type(each) is not xr.indexes.PandasIndex for each in indexes.values()):
        return None
    coordinates = tuple((name, each.dims, name in indexes) for name, each in real._coords.items())
    return (attrs := fingerprint(real.attrs)) and (type(_values(real)), real.dims, coordinates, attrs)


def load(ev: Evaluation, real: Any, origin: Source) -> Adapted | None:
    if type(real) is xr.Dataset:
        return Dataset(ev, origin)
    if not (kind := _kind(real)) or kind[0] is not np.ndarray:
        return None
    ev.outside.guard(Computed(_kind, (origin,)), Test.EQUALS, kind, f"the dims, coordinates or attrs of {origin.label}")
    values = ev.outside.load(_values(real), Computed(_values, (origin,), label=origin.label))
    coordinates = tuple(Coordinate(name, dims, is_index, origin) for name, dims, is_index in kind[2])
    labels = Labels(real.dims, coordinates, frozenset([origin.attribute("name")]), copy.deepcopy(real.attrs))
    return DataArray(ev, labels, {"values": values})


def construct(ev: Evaluation, *args: Any, **kwargs: Any) -> Adapted:
    raise UnsupportedError("making an object of xarray's cannot be compiled")


def _rebuilt(labels: Labels, values: Any, owners: Sequence[Any], names: Sequence[Hashable]) -> Any:
    pairs = list(zip(labels.coordinates, owners, strict=True))
    coordinates = {each.name: owner._coords[each.name].copy(deep=False) for each, owner in pairs}
    indexes = {each.name: owner._indexes[each.name] for each, owner in pairs if each.is_index}
    variable = xr.Variable(labels.dims, values, copy.deepcopy(labels.attrs), fastpath=True)
    return xr.DataArray(variable, coordinates, name=common_name(names), indexes=indexes, fastpath=True)


@dataclass(eq=False)
class DataArray(Labelled):
    def describe(self) -> str:
        return "a DataArray"

    def python_type(self, ev: Operations) -> Any:
        return xr.DataArray

    def truth(self, ev: Operations) -> Any:
        return self.values

    def items(self) -> Span | tuple[Any, ...]:
        raise self.refusal("a loop over")

    def sample(self, name: str) -> Any:
        labels = self.labels
        coordinates = {each.name: (each.dims, np.zeros((1,) * len(each.dims)), _PROBE) for each in labels.coordinates}
        values = np.ones((1,) * len(labels.dims), self.values.dtype)
        return xr.DataArray(values, coordinates, labels.dims, name, labels.attrs)

    def labels_of(self, sample: Any) -> tuple[tuple[Hashable, ...], Iterable[Hashable]]:
        if any(each.attrs != _PROBE for each in sample.coords.variables.values()):
            raise self.refusal("dropping the attrs of a coordinate of")
        return sample.dims, sample.coords

    @staticmethod
    def have_alike(one: Any, other: Any, coordinate: Hashable) -> bool:
        a, b = one._coords[coordinate], other._coords[coordinate]
        indexes = [each._indexes[coordinate].index for each in (one, other) if coordinate in each._indexes]
        if len(indexes) == 1 or (a.dims, a.dtype) != (b.dims, b.dtype):
            return False
        if not xr.core.utils.dict_equiv(a.attrs, b.attrs):
            return False
        return bool(indexes[0].equals(indexes[1]) if indexes else a.equals(b))

    def attribute(self, ev: Operations, name: str) -> Any:
        if not hasattr(xr.DataArray, name):
            return self.get_item(name)
        if name == "item":
            return self.ev.call(getattr, self.values, name)
        return self.labels.dims if name == "dims" else super().attribute(ev, "values" if name == "data" else name)

    def get_item(self, key: Any) -> Any:
        """A coordinate of one from outside."""
        origin = self.ev.outside.origins.get(id(self))
        if not (origin and type(key) is str and any(each.name == key for each in self.labels.coordinates)):
            return super().get_item(key)
        return _member(self, origin, key)

    def method(self, name: str) -> Callable[..., Any] | None:
        if name in labelled.REDUCTIONS.values():
            return functools.partial(_reduce, name)
        return labelled.elementwise(name, _METHODS[name]) if name in _METHODS else None

    def operate(self, name: str, operands: Sequence[Any], in_place: bool = False) -> Any:
        ev, target = self.ev, operands[0]
        in_place &= isinstance(target, (DataArray, Array))
        if name == "matmul" or not isinstance(self.values, Array) or (in_place and target is not self):
            return super().operate(name, operands)

        def compute(*values: Any) -> Any:
            if len(values) == 1:
                return operators.unary(ev, name, *values)
            return operators.binary(ev, name, values[0], values[1], in_place)

        result = self.follow(operator_named("i" * in_place + name), compute, operands, {})
        if in_place and not (isinstance(result, DataArray) and result.labels.coordinates == self.labels.coordinates):
            raise self.refusal("adding coordinates to")
        return self if in_place else result

    def take_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function in labelled.OF_THE_VALUES or function in (float, int):
            return self.call_on_values(function, args, kwargs)
        if type(function) is np.ufunc and len(args) == function.nin and not kwargs:
            return self.follow(function, self.ev.native(function), args, {})
        if function is xr.where and len(args) == 3 and not kwargs:
            return self.follow(function, self.ev.native(np.where), args, {})
        if (name := labelled.REDUCTIONS.get(function)) and len(args) == 1 and args[0] is self and not kwargs:
            return self.ev.call(self.attribute(self.ev, name))
        return super().take_call(function, args, kwargs)

    def rebuilding(self) -> Rebuilding:
        labels = self.labels
        owners = tuple(each.owner for each in labels.coordinates)
        return _rebuilt, [self.ev.outside.known(labels), self.values, owners, tuple(labels.name_sources)]


def _member(holder: Adapted, origin: Source, key: str) -> DataArray:
    outside = holder.ev.outside
    if not isinstance(found := outside.load(outside.real_at(origin)[key], origin.item(key)), DataArray):
        raise holder.refusal(f"{key!r} of")
    return found


def _reduce(name: str, array: DataArray, dim: Any = None) -> Any:
    """It skips NaN."""
    dims = None if dim is None else [dim] if type(dim) is str else dim
    shown, labels = array.rehearse(lambda x: getattr(x, name)(dims), [array], {})
    axes = tuple(at for at, each in enumerate(array.labels.dims) if each not in labels.dims)
    if not axes:
        raise array.refusal("a reduction over no axis of")
    function = getattr(np, f"nan{name}" if array.values.dtype.kind in "fc" else name)
    return array.result(shown, labels, array.ev.call(function, array.values, axis=axes))


@dataclass(eq=False)
class Dataset(Adapted):
    origin: Source

    def describe(self) -> str:
        return "a Dataset"

    def python_type(self, ev: Operations) -> Any:
        return xr.Dataset

    def get_item(self, key: Any) -> DataArray:
        if type(key) is not str or key not in self.ev.outside.real_at(self.origin).variables:
            raise self.refusal("this subscript of")
        return _member(self, self.origin, key)

    def attribute(self, ev: Operations, name: str) -> Any:
        return super().attribute(ev, name) if hasattr(xr.Dataset, name) else self.get_item(name)
