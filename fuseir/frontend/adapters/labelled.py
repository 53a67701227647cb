"""What the arrays of pandas and xarray share: values with labels, which have to agree and are never aligned.

The library itself says what each operation does to names, attributes and types, on samples of one element.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.adapters.arguments import rehearsed, replaced
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.adapted import Adapted, adapted_in
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import Builtin, Choice, Mixed, Operations, Partial, kind_of
from fuseir.frontend.python import objects

# NumPy's functions that see the values alone.
OF_THE_VALUES = (np.asarray, np.array, np.where, np.select, np.dot, np.shape, np.ndim, np.size)
# And those that call the method of the same name.
REDUCTIONS = {np.sum: "sum", np.mean: "mean", np.min: "min", np.max: "max", np.std: "std", np.var: "var"}


class Coordinate(NamedTuple):
    name: Hashable
    dims: tuple[Hashable, ...]
    is_index: bool
    owner: Source  # the object from outside that has it


@dataclass(frozen=True)
class Labels:
    dims: tuple[Hashable, ...]
    coordinates: tuple[Coordinate, ...]
    names: frozenset[Source]  # it has their name if they all agree, and else none
    attrs: dict[Any, Any] = field(compare=False)
    attrs_key: Hashable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "attrs_key", fingerprint(self.attrs))

    @property
    def name_sources(self) -> list[Source]:
        return sorted(self.names, key=lambda each: each.label)


def fingerprint(value: Any) -> Any:
    """Equal for attributes that are alike. None if there is no telling."""
    if type(value) in (dict, list, tuple):
        items = tuple(map(fingerprint, value.items() if type(value) is dict else value)) if value else ()
        return None if None in items else (type(value), items)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return None if value.dtype.hasobject else (type(value), value.dtype.str, value.shape, value.tobytes())
    return value if type(value) is str else (type(value), repr(value)) if is_constant(value) else None


def common_name(names: Sequence[Hashable]) -> Hashable:
    return names[0] if len(set(names)) == 1 else None


@dataclass(eq=False)
class Labelled(Adapted):
    labels: Labels
    state: dict[str, Any]  # holds the values, for regions to carry

    @property
    def values(self) -> Any:
        return self.state["values"]

    def sample(self, name: str) -> Any:
        raise NotImplementedError

    def labels_of(self, sample: Any) -> tuple[tuple[Hashable, ...], Iterable[Hashable]]:
        """The names of a real one's axes, and of its coordinates."""
        raise NotImplementedError

    @staticmethod
    def have_alike(one: Any, other: Any, coordinate: Hashable) -> bool:
        raise NotImplementedError

    def method(self, name: str) -> Callable[..., Any] | None:
        raise NotImplementedError

    @staticmethod
    def holds(dtype: Any) -> bool:
        """Whether the adapter follows the library's rules for it."""
        return isinstance(dtype, np.dtype) and dtype.kind in "biufc"

    def length(self) -> Any:
        return self.ev.call(len, self.values)

    def as_data(self) -> Any:
        return self.values

    def attribute(self, ev: Operations, name: str) -> Any:
        if name in ("values", "to_numpy"):
            return self.as_data() if name == "values" else Partial(Builtin(_to_numpy), (self,))
        if name in ("shape", "ndim", "size", "dtype"):
            return objects.get_attribute(self.ev, self.values, name)
        if isinstance(self.values, Array) and (method := self.method(name)):
            return Partial(Builtin(_call_method), (self, name, method))
        return super().attribute(ev, name)

    def call_on_values(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.ev.call(function, *replaced(args, Labelled, lambda each: each.as_data()), **kwargs)

    def agreed(self, coordinates: Iterable[Coordinate]) -> dict[Hashable, Coordinate]:
        """The first of each name. A guard makes sure that the others are like it."""
        found: dict[Hashable, Coordinate] = {}
        outside = self.ev.outside
        for each in coordinates:
            if (first := found.setdefault(each.name, each)).owner != each.owner:
                owners = first.owner, each.owner
                one, other = (outside.real_at(owner) for owner in owners)
                label = f"the labels of {first.owner.label} and {each.owner.label}"
                if not self.have_alike(one, other, each.name):
                    raise UnsupportedError(f"{label} differ, and aligning them cannot be compiled")
                outside.guard(Computed(self.have_alike, (*owners, outside.known(each.name))), Test.IS, True, label)
        return found

    def follow(
        self, function: Callable[..., Any], compute: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Do as the library's elementwise `function`. `compute` gives the values, from operands with all the axes."""
        for at, each in enumerate(args):
            if isinstance(each, Mixed) and _is_any_real(each) and self.values.dtype == np.float64:
                args = [*args[:at], self.ev.call(float, each), *args[at + 1 :]]
            elif isinstance(each, Choice):
                rest = args
                return self.ev.split(
                    each,
                    lambda x: self.follow(function, compute, [*rest[:at], x, *rest[at + 1 :]], kwargs),  # noqa: B023
                    *args,
                )
        shown, labels = self.rehearse(function, args, kwargs)
        trace, extents = self.ev.trace, dict[Hashable, Any]()

        def aligned(operand: Labelled) -> Array:
            own = operand.labels.dims
            for dim, extent in zip(own, operand.values.dims, strict=True):
                if not trace.same_dims([extents.setdefault(dim, extent)], [extent]):
                    raise self.refusal("an operand of another length than")
            axes = [own.index(dim) if dim in own else None for dim in labels.dims]
            return operand.values if own == labels.dims else operand.values.permuted(axes)  # type: ignore[no-any-return]

        plain, options = replaced((tuple(args), kwargs), Labelled, aligned)
        dims = [extents[dim] for dim in labels.dims]
        for each in (*args, *kwargs.values()):
            if isinstance(each, Array) and not trace.same_dims(each.dims, dims[len(dims) - each.rank :]):
                raise self.refusal("an operand of another shape than")
        return self.result(shown, labels, compute(*plain, **options))

    def rehearse(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Labels]:
        operands: list[Any] = adapted_in((tuple(args), kwargs))
        are_numbers = all(type(each) is type(self) and isinstance(each.values, Array) for each in operands)
        if not are_numbers or any(type(each) is list and all(map(kind_of, each)) for each in (*args, *kwargs.values())):
            raise self.refusal("this operand of")
        coordinates = self.agreed(each for operand in operands for each in operand.labels.coordinates)
        probes = {str(at): each for at, each in enumerate(operands)}
        names = {id(each): name for name, each in probes.items()}
        shown = rehearsed(function, args, kwargs, Labelled, lambda each: each.sample(names[id(each)]))
        if type(shown) is not self.python_type(self.ev) or not self.holds(shown.dtype):
            raise self.refusal("this use of")
        self.ev.labelled_operations += 1
        named = [probes[shown.name]] if shown.name is not None else operands if len(names) > 1 else []
        sources = [each.labels.names for each in named]
        dims, kept = self.labels_of(shown)
        name = frozenset[Source]().union(*sources) if all(sources) else frozenset()
        return shown, Labels(dims, tuple(coordinates[each] for each in kept), name, copy.deepcopy(dict(shown.attrs)))

    def result(self, shown: Any, labels: Labels, values: Any) -> Self:
        array = self.ev.trace.array(values)
        if array.dtype != shown.dtype:
            raise self.refusal("a change of type in")
        return replace(self, labels=labels, state={"values": array})

    def references(self) -> Iterable[Any]:
        return (self.state,)

    def structure(self) -> Hashable:
        return type(self).__name__, self.labels

    def members(self) -> list[Any]:
        return [self.values]

    def with_members(self, structure: Any, members: Sequence[Any]) -> Self:
        return replace(self, state={"values": members[0]})


def _is_any_real(number: Mixed) -> bool:
    """Whether it acts alike beside doubles, whichever type it has."""
    return all(kind.dtype.kind in "if" for kind in number.kinds)


def _to_numpy(ev: Operations, value: Labelled, /, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs:
        raise value.refusal("to_numpy with options, of")
    return value.as_data()


def _call_method(
    ev: Operations, value: Labelled, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    try:
        inspect.signature(method).bind(value, *args, **kwargs)
    except TypeError:
        raise value.refusal(f"{name} with these arguments, of") from None
    return method(value, *args, **kwargs)


def elementwise(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    """The library's method of this name. It takes the arguments that `compute` does."""

    @functools.wraps(compute)
    def method(value: Labelled, /, *args: Any, **kwargs: Any) -> Any:
        return value.follow(lambda x, *a, **k: getattr(x, name)(*a, **k), compute, (value, *args), kwargs)

    return method


METHODS: dict[str, Callable[..., Any]] = {
    "isnull": lambda x: x != x,
    "notnull": lambda x: x == x,
    "fillna": lambda x, value: np.where(x != x, value, x),
    "where": lambda x, cond, other=np.nan: np.where(cond, x, other),
    "astype": lambda x, dtype: x.astype(dtype),
    "round": lambda x, decimals=0: np.round(x, decimals).copy("K"),
}
