"""Structured arrays and their records. Each field is an array: for an argument, a strided view of it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.adapters.arguments import is_basic
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.adapted import Adapted, Rebuilding, as_data
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import Choice, Instance, Operations, Partial, Span, as_index, kind_of
from fuseir.frontend.python import containers, objects

_NO_MEMORY = b"\0"


def _outline_of(real: Any) -> Any:
    return np.ndarray(real.shape, bool, _NO_MEMORY, strides=(0,) * real.ndim)


@functools.cache
def _as_row(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """A record as a vector, if its fields have one size and lie at multiples of it."""
    fields = [(each, offset) for each, offset, *_ in (dtype.fields or {}).values() if _is_held(each.base)]
    if not fields or dtype.hasobject:
        return None
    size = fields[0][0].base.itemsize
    for each, offset in fields:
        if each.base.kind not in "iufmM" or not each.base.isnative or each.base.itemsize != size or each.ndim > 1:
            return None
        if offset % size or dtype.itemsize % size or size > 8:
            return None
    # Integers keep any bits, where a float might lose those of a NaN.
    is_float = all(each.base.kind == "f" for each, _ in fields)
    return np.dtype((f"{'f' if is_float else 'i'}{size}", (dtype.itemsize // size,)))


def _as_table(real: Any, row: np.dtype[Any]) -> Any:
    return np.asarray(real).view(row)


def _assembled(cls: Any, dtype: np.dtype[Any], shape: tuple[int, ...], fields: dict[str, Any]) -> Any:
    made = np.zeros(shape, dtype)
    for name, contents in fields.items():
        made[name] = contents
    return made if cls is np.ndarray else made.view(cls) if cls is np.recarray else made[()]


def load(ev: Evaluation, real: Any, origin: Source) -> Records:
    for source, expected in ((origin.attribute("dtype"), real.dtype), (origin.attribute("ndim"), real.ndim)):
        ev.outside.guard(source, Test.EQUALS, expected, source.label)
    ev.outside.guard(origin.attribute("dtype").attribute("type"), Test.IS, real.dtype.type, origin.label)
    if isinstance(real, np.void):  # it is a view too
        return Given(ev, type(real), real.dtype, np.asarray(real), Computed(np.asarray, (origin,), label=origin.label))
    return Given(ev, type(real), real.dtype, real, origin)


def make(ev: Evaluation, function: Any, dtype: np.dtype[Any], shape: Any, *rest: Any) -> Records:
    """A call that is given a structured dtype."""
    if function not in (np.zeros, np.empty):
        raise UnsupportedError(f"{function.__name__} with a structured dtype cannot be compiled")
    outline = ev.call(np.empty, shape, bool)
    fields = {
        name: ev.call(function, (*outline.shape, *dtype[name].shape), dtype[name].base) for name in dtype.names or ()
    }
    return Made(ev, np.ndarray, dtype, outline, fields)


@dataclass(eq=False)
class Records(Adapted):
    cls: type
    dtype: np.dtype[Any]

    def outline(self) -> Array:
        """An array of its shape, whose elements mean nothing."""
        raise NotImplementedError

    def field(self, name: str) -> Any:
        """A view. For a single record it has no axes but the field's own."""
        raise NotImplementedError

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    @property
    def is_single(self) -> bool:
        return issubclass(self.cls, np.void)

    def describe(self) -> str:
        return "a record" if self.is_single else "a structured array"

    def python_type(self, ev: Operations) -> Any:
        return self.cls

    def length(self) -> Any:
        return len(self.names) if self.is_single else self.ev.call(len, self.outline())

    def items(self) -> Span | tuple[Any, ...]:
        return tuple(map(self.get_item, self.names)) if self.is_single else super().items()

    def _is_field_attribute(self, name: str) -> bool:
        return self.cls in (np.recarray, np.record) and name in self.names and not hasattr(self.cls, name)

    def attribute(self, ev: Operations, name: str) -> Any:
        if self._is_field_attribute(name):
            return self.get_item(name)
        if name in ("shape", "ndim", "size"):
            return self.outline().attribute(name)
        if name == "copy":
            return Partial(np.ndarray.copy, (self,))
        return self.dtype if name == "dtype" else super().attribute(ev, name)

    def set_attribute(self, name: str, value: Any) -> None:
        (self.set_item if self._is_field_attribute(name) else super().set_attribute)(name, value)

    def take_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and args[0] is self and not kwargs:
            if function is np.asarray and self.cls is np.ndarray:
                return self
            if function in (np.shape, np.ndim, np.size):
                return self.ev.call(function, self.outline())
            # With more axes, the order of the fields' memory would matter.
            is_kept = function is np.ndarray.copy or (function in (np.zeros_like, np.empty_like) and not self.is_single)
            if is_kept and self.outline().rank <= 1:
                method = function.__name__ == "copy" and (lambda x: self.ev.call(self.ev.call(getattr, x, "copy")))
                return self._copy(self.cls, self.outline(), method or self.ev.native(function))
        return super().take_call(function, args, kwargs)

    def _copy(self, cls: type, outline: Array, of_field: Callable[[Any], Any]) -> Made:
        """A field that holds no numbers is left out, and is missed only if it is used."""
        fields = {name: self.field(name) for name in self.names if _is_held(self.dtype[name].base)}
        return Made(self.ev, cls, self.dtype, outline, {name: of_field(each) for name, each in fields.items()})

    def _name(self, key: Any) -> str | None:
        if self.is_single and type(key) is int:
            return in_python(operator.getitem, self.names, key)  # type: ignore[no-any-return]
        if type(key) is str and key in self.names and _is_held(self.dtype[key].base):
            return key
        if self.is_single or isinstance(key, (str, Choice)) or (type(key) is list and str in map(type, key)):
            raise self.refusal("this subscript of")
        return None

    def _within_fields(self, key: Any) -> tuple[Any, ...]:
        """The key for a field, which may have more axes than the array."""
        items = tuple(map(as_index, key if type(key) is tuple else (key,)))
        if not any(item is ... for item in items):
            return (*items, ...)
        if any(self.dtype[name].shape for name in self.names):
            raise self.refusal("`...` in a subscript of")
        return items

    def get_item(self, key: Any) -> Any:
        ev, key = self.ev, as_data(key)
        if name := self._name(key):
            return containers.get_item(ev, self.field(name), () if self.is_single else ...)
        outline, inner = containers.get_item(ev, self.outline(), key), self._within_fields(key)
        if not isinstance(outline, Array):
            return Part(ev, self.dtype.type, self.dtype, self, key, inner, ev.trace.array(outline))
        if is_basic(key):
            return Part(ev, self.cls, self.dtype, self, key, inner, outline)
        if outline.rank > 1:
            raise self.refusal("this subscript of")
        return self._copy(self.cls, outline, lambda field: containers.get_item(ev, field, inner))

    def set_item(self, key: Any, value: Any) -> None:
        ev, key = self.ev, as_data(key)
        if name := self._name(key):
            is_element = self.is_single and not self.dtype[name].shape
            return containers.set_item(ev, self.field(name), () if is_element else ..., value)
        inner = self._within_fields(key)
        has_subarrays = any(self.dtype[name].shape for name in self.names)
        if isinstance(value, Records) and value.dtype == self.dtype and (value.is_single or not has_subarrays):
            values = list(map(value.field, self.names))
        elif type(value) is tuple and len(value) == len(self.names) and is_basic(key):
            # NumPy makes a record of the tuple first. The items of one that is kept here cannot change meanwhile.
            values = list(value)
            if any(isinstance(x, (Array, list, tuple)) for x in value) and not (
                has_subarrays and not isinstance(containers.get_item(ev, self.outline(), key), Array)
            ):
                raise self.refusal("this assignment to")
        else:
            raise self.refusal("this assignment to")
        # An index may be a field itself.
        inner = tuple(each.copied() if isinstance(each, Array) else each for each in inner)
        for name, each in zip(self.names, values, strict=True):
            is_element = bool(kind_of(each)) and not self.dtype[name].shape and not any(x is ... for x in inner[:-1])
            containers.set_item(ev, self.field(name), inner[:-1] if is_element and inner[-1] is ... else inner, each)
        return None


def _is_held(dtype: np.dtype[Any]) -> bool:
    return bool(dtype.names) or dtype.kind in "biufcmM"


@dataclass(eq=False)
class Given(Records):
    """One from outside. A field becomes an input when it is first used."""

    real: Any
    origin: Source

    def outline(self) -> Array:
        source = Computed(_outline_of, (self.origin,), label=f"{self.origin.label}.shape")
        return self.ev.outside.load(_outline_of(self.real), source)  # type: ignore[no-any-return]

    def field(self, name: str) -> Any:
        if (row := _as_row(self.dtype)) is not None:
            return self._column(row, name)
        found = self.ev.outside.load(self.real[name], self.origin.item(name))
        if isinstance(found, Instance):
            raise UnsupportedError(f"a field of {self.dtype[name]} cannot be compiled")
        return found

    def _column(self, row: np.dtype[Any], name: str) -> Any:
        """Arguments that are interleaved are copied if one is written. The columns of one argument are not."""
        ev, label = self.ev, self.origin.label
        source = Computed(_as_table, (self.origin, ev.outside.known(row)), label=label)
        table = ev.outside.load(_as_table(self.real, row), source)
        ev.trace.fix(table.dims[-1])
        dtype, offset = self.dtype.fields[name][:2]  # type: ignore[index]
        if not _is_held(dtype.base):
            raise UnsupportedError(f"a field of {dtype} cannot be compiled")
        at = offset // row.base.itemsize
        column = table[..., slice(at, at + dtype.shape[0]) if dtype.shape else at]
        return column if dtype.base == row.base else ev.call(column.attribute("view"), dtype.base)


@dataclass(eq=False)
class Part(Records):
    """A view of another."""

    whole: Records
    key: Any
    key_of_fields: tuple[Any, ...]
    _outline: Array

    def outline(self) -> Array:
        return self._outline

    def field(self, name: str) -> Any:
        return containers.get_item(self.ev, self.whole.field(name), self.key_of_fields)

    def references(self) -> Iterable[Any]:
        return (self.whole,)

    def rebuilding(self) -> Rebuilding:
        return operator.getitem, [self.whole, self.key]


@dataclass(eq=False)
class Made(Records):
    """One that the trace has made. Its fields lie apart until it is returned."""

    _outline: Array
    fields: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        for array in self.absorbed():
            array.buffer.has_one_layout = False  # NumPy's has gaps

    def outline(self) -> Array:
        return self._outline

    def field(self, name: str) -> Any:
        if name not in self.fields:
            raise UnsupportedError(f"a field of {self.dtype[name]} cannot be compiled")
        return self.fields[name]

    def references(self) -> Iterable[Any]:
        return self.fields.values()

    def absorbed(self) -> Iterator[Array]:
        pending = list(self.fields.values())
        while pending:
            if isinstance(each := pending.pop(), Array):
                yield each
            else:
                pending += each.references()

    def rebuilding(self) -> Rebuilding:
        ev = self.ev
        fields = {name: ev.call(objects.get_attribute(ev, self.field(name), "copy")) for name in self.names}
        if any(isinstance(each, Records) for each in fields.values()):
            return super().rebuilding()
        return _assembled, [self.cls, self.dtype, self._outline.shape, fields]
