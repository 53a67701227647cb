"""Brings objects from outside into a trace. Each read becomes a guard, or an input of the compiled code.

A read is recorded as a `Source`, so that the generated entry can repeat it on each call.
"""

from __future__ import annotations

import functools
import gc
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, Trace, is_input
from fuseir.frontend.arrays.parameters import LazyArray
from fuseir.frontend.model import generators, number_lists
from fuseir.frontend.model.budget import STEP, Meter
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.dynamic_items import DynamicItems
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.guards import Argument, Basis, Computed, Guard, Item, Known, Read, Source, Test, Watch
from fuseir.frontend.model.values import (
    HOOK,
    UNBOUND,
    Closure,
    Instance,
    Kind,
    Partial,
    class_attribute,
    is_namedtuple,
    parts,
    rebuilt,
)
from fuseir.ir.convention import is_twin

_LONGEST_LIST_OF_INPUTS = 64
_LONGEST_RECORD = 8  # a tuple in a list; its length is then fixed, so that it can be read
_LONGEST_CONTAINER = 10_000
_LIBRARIES = frozenset({"numpy", "scipy", "dask"})
_CACHED = type(functools.cache(id))
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_READERS = ("__len__", "__getitem__")  # what the guards of a sequence call
_ALL = slice(None)
_referent = operator.attrgetter("__sizeof__.__self__")
_NAMED = (type, ModuleType, FunctionType)
_flags_of, _members_of = vars(type)["__flags__"].__get__, vars(type)["__dict__"].__get__


@dataclass(frozen=True)
class External:
    """A list or dict from outside, and the items that its copy began with."""

    copy: Any
    origin: Source
    original: Any

    def has_changed(self) -> bool:
        now, then = parts(self.copy), parts(self.original)
        return len(now) != len(then) or not all(map(operator.is_, now, then))


def is_foreign(owner: Any) -> bool:
    """Whether a module, function or class is NumPy's, SciPy's, Dask's or Python's. Their insides never change."""
    kind = type(owner)
    if kind is FunctionType:
        name = owner.__code__.co_filename != "<string>" and owner.__globals__.get("__name__")
    else:
        name = owner.__name__ if issubclass(kind, ModuleType) else getattr(owner, "__module__", None)
    package = str(name).partition(".")[0]
    if package not in _LIBRARIES:
        file = getattr(sys.modules.get(package), "__file__", None)
        if package not in sys.stdlib_module_names or not (file is None or file.startswith(sys.base_prefix)):
            return False
    if issubclass(kind, type) and not owner.__flags__ & _IMMUTABLE:
        if package == "scipy" and "array_api" in str(name):  # small helpers, which SciPy's functions construct
            return False
        # A factory such as `make_dataclass` gives its own module's name to the user's class.
        holder = getattr(sys.modules.get(str(name)), "__dict__", {}).get(owner.__qualname__.partition(".")[0])
        return holder is owner or (holder is not None and "." in owner.__qualname__)
    return True


def is_scipys(function: Any) -> bool:
    """Whether it is a Python function of SciPy's, or a cache around any of its functions."""
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__")).startswith("scipy.")
    return type(function) is _CACHED and str(function.__module__).startswith("scipy.")


def is_open(cls: type) -> bool:
    """Whether it is the program's own class. Only those are taken to change."""
    return not (_flags_of(cls) & _IMMUTABLE or is_foreign(cls))


def dict_of(cls: type) -> dict[str, Any]:
    """The dict behind `vars(cls)`. It is quicker to read, and the native shortcut can watch it."""
    return gc.get_referents(_members_of(cls))[0]  # type: ignore[no-any-return]


def hook_of(value: Any) -> Any:
    if type(value) is FunctionType:
        return value.__dict__.get(HOOK)
    return None if class_attribute(type(value), HOOK) is UNBOUND else getattr(value, HOOK)


def _are_distinct(*objects: Any) -> bool:
    return len(set(map(id, objects))) == len(objects)


class Outside:
    def __init__(self, trace: Trace, meter: Meter, call: Callable[..., Any], earlier_variants: int) -> None:
        self.trace, self.meter, self._call, self._earlier_variants = trace, meter, call, earlier_variants
        self.on_mutable: Callable[[Any], None] = lambda value: None  # told of each list, dict or instance found
        self.adapt: Callable[[Any, Source], Any] = lambda real, origin: None  # see `adapters.load`
        self.adapted: list[Any] = []
        self.steps: list[Read | Guard] = []
        self.leaves: list[tuple[Source, Any]] = []  # the compiled code's inputs, in order
        self.origins: dict[int, Source] = {}  # by the id of a value made here
        self.arrays: list[Array] = []
        self.containers: dict[int, External] = {}
        self.sets: dict[int, list[Any]] = {}  # the items in their order, by the id of a copy
        self.instances: list[Instance] = []
        self.example: Callable[[Any], Any] | None = None
        self.namespaces: dict[int, tuple[dict[str, Any], Source]] = {}  # each `__dict__`, by the id of its owner
        self.entries: dict[tuple[int, str, int], Any] = {}  # what `namespaces.find` has found
        self.indices: set[Source] = set()  # no guard may fix these, since each call has another
        # How many numbers each list had when a variant first met it. If None, only a long, flat one is *packed*.
        self.lengths: dict[Source, int] | None = None
        self.packed_ranks: set[int] = set()  # of the other lists that are passed as arrays
        self._loaded: dict[Source, Any] = {}
        self._seen: dict[int, tuple[Any, Source, Any]] = {}
        self._known: dict[int, Any] = {}
        self._done: set[Hashable] = set()
        self._watched: set[Source] = set()

    def known(self, real: Any) -> Source:
        """The source of an object that every call will find to be this same object."""
        self._known[id(real)] = real
        return Known(real, label=(real if issubclass(type(real), _NAMED) else type(real)).__name__)

    def is_known(self, value: Any) -> bool:
        """Whether it is a real object from outside that stands for itself."""
        return id(value) in self._known and _is_fixed(value)

    def guard(self, source: Source, test: Test, expected: Any, label: str, basis: Basis = None) -> None:
        """`expected` is another source, or the object itself."""
        guard = Guard(source, test, expected if isinstance(expected, Source) else Known(expected), label, basis)
        if self.is_first(guard):
            self.steps.append(guard)

    def is_first(self, step: Hashable) -> bool:
        """Whether this is the first time that the trace asks about `step`."""
        return step not in self._done and not self._done.add(step)  # type: ignore[func-returns-value]

    def fetch(self, source: Source, basis: Basis = None) -> None:
        if not isinstance(source, (Argument, Known)) and self.is_first(read := Read(source, basis)):
            self.steps.append(read)
            self._watched.update([source] if basis is not None else [])

    def pin(self, namespace: dict[str, Any], name: str, label: str) -> Any:
        """The real object that a dict has under the name, or UNBOUND. Every call has to find the same."""
        found = namespace.get(name, UNBOUND)
        if not self.is_first((id(namespace), name)):
            return found
        watch = (namespace, name) if found is UNBOUND else (namespace, name, found)
        basis = (watch,) if type(namespace) is dict else None
        if found is UNBOUND:
            self.steps.append(Guard(Known(namespace), Test.LACKS_KEY, Known(name), label, basis))
        else:
            self._known[id(found)] = found
            self.steps.append(Guard(Item(Known(namespace), name), Test.IS, Known(found), label, basis))
        return found

    def entry(self, namespace: dict[str, Any], name: str, label: str) -> Any:
        """The value for what a known dict has under the name, or UNBOUND."""
        if name not in namespace:
            return self.pin(namespace, name, label)
        found = namespace[name]
        basis = ((namespace, name, found),) if type(namespace) is dict and _is_lasting(found) else None
        return self.load(found, Known(namespace).item(name, label), basis=basis)

    def copy_of(self, real: Any) -> Any:
        """The value that stands for a dict from outside, if the trace has met it."""
        copy = self._seen[id(real)][2] if id(real) in self._seen else None
        return copy if isinstance(copy, dict) else None

    def real_at(self, origin: Source) -> Any:
        """What the source of an adapted object has found in this call."""
        return next(real for real, source, _ in self._seen.values() if source == origin)

    def referent(self, proxy: Instance) -> Any:
        """What a weak proxy stands for."""
        assert proxy.origin
        source = Computed(_referent, (proxy.origin,), label=proxy.origin.label)
        return self.load(in_python(_referent, proxy.real), source)

    def _basis(self, subject: Source, *watches: Watch) -> Basis:
        """For a step that depends on nothing but which object `subject` finds, and on these."""
        return watches if isinstance(subject, Known) or subject in self._watched else None

    def guard_type(self, origin: Source, cls: type) -> None:
        # Other objects may be given another `__class__`.
        if cls is FunctionType and isinstance(origin, Known):
            return
        basis = self._basis(origin) if cls is FunctionType else None
        self.guard(origin, Test.HAS_TYPE, cls, f"the type of {origin.label}", basis)

    def guard_identity(self, one: Source, other: Source, same: bool) -> None:
        self.guard(one, Test.IS if same else Test.IS_NOT, other, f"whether {one.label} is {other.label}")

    def guard_distinct(self, arrays: Sequence[Array]) -> None:
        """Each read of an array gives a stand-in of its own, even if it finds the same object."""
        origins, reals = tuple(self.origins[id(array)] for array in arrays), dict(self.leaves)
        if not _are_distinct(*(reals[origin] for origin in origins)):
            raise UnsupportedError("a deep copy of a container that holds one array twice cannot be compiled")
        if len(origins) > 1:
            self.guard(Computed(_are_distinct, origins), Test.IS, True, "which arrays are one object")

    def adopt(self, real: Any) -> Any:
        return self.load(real, self.known(real))

    def load(self, real: Any, origin: Source, fixed: bool = False, basis: Basis = None) -> Any:
        """The value for `real`, which `origin` finds. With `fixed`, a number is a constant and not an input."""
        if origin not in self._loaded:
            self.meter.spend(STEP)
            self.fetch(origin, basis)
            self._loaded[origin] = self._convert(self.example(real) if self.example else real, origin, fixed)
        return self._loaded[origin]

    def _convert(self, real: Any, origin: Source, fixed: bool) -> Any:
        cls = type(real)
        if real is UNBOUND:
            self.guard(origin, Test.IS, real, origin.label)
            return real
        is_data = cls is not bool and _is_data(real) and not (self.trace.is_exact and is_twin(real))
        if is_data and (cls in (np.ndarray, LazyArray) or not fixed):
            return self._leaf(real, origin)
        if id(real) in self._seen:
            _, first, value = self._seen[id(real)]
            self.guard_identity(origin, first, same=True)
            return value
        if (adapted := self.adapt(real, origin)) is not None:
            self.adapted.append(adapted)
            return self._note(real, origin, adapted)
        if cls in (list, tuple):
            return self._sequence(real, origin, fixed)
        if is_namedtuple(cls):
            return self._named_tuple(real, origin, fixed)
        if cls in (dict, OrderedDict) and len(real) <= _LONGEST_CONTAINER and all(map(is_constant, real)):
            return self._dict(real, origin)
        if cls is set and len(real) <= _LONGEST_LIST_OF_INPUTS and all(map(is_constant, real)):
            return self._set(real, origin)
        if _is_fixed(real) and not (cls is str and origin in self.indices):
            return self._constant(real, origin)
        self.guard_type(origin, cls)
        if cls is FunctionType:
            return self._function(real, origin)
        if cls is MethodType:
            function, receiver = (self.attribute(real, origin, name) for name in ("__func__", "__self__"))
            return self._note(real, origin, Partial(function, (receiver,)))
        if generators.owner_of(real) is not None:
            self.guard(origin.attribute("__name__"), Test.EQUALS, real.__name__, origin.label)
            method = getattr(type(real.__self__), real.__name__)
            return self._note(real, origin, Partial(method, (self.attribute(real, origin, "__self__"),)))
        if cls is functools.partial:
            bound = Partial(*(self.attribute(real, origin, name) for name in ("func", "args", "keywords")))
            return self._note(real, origin, bound)
        self.instances.append(instance := Instance(cls, origin, real))
        self.on_mutable(instance)
        return self._note(real, origin, instance)

    def _note(self, real: Any, origin: Source, value: Any) -> Any:
        self._seen[id(real)] = real, origin, value
        self.origins[id(value)] = origin
        return value

    def _leaf(self, real: Any, origin: Source) -> Any:
        trace = self.trace
        trace.parameters.literal_short_axes = _gains_from_literal_axes(real, self._earlier_variants)
        value = trace.argument(real, origin.label, is_data=origin in self.indices)
        self.leaves.append((origin, real))
        self.origins[id(value)] = origin
        if isinstance(value, Array):
            self.arrays.append(value)
            # However late it is found, an input is older than every region.
            value.buffer.serial = min(value.buffer.serial, -len(self.arrays) if value.buffer.serial >= 0 else 0)
        return value

    def _constant(self, real: Any, origin: Source) -> Any:
        self._known[id(real)] = real
        if origin != Known(real):
            is_unique = issubclass(type(real), (NoneType, bool, Enum, np.ufunc, *_NAMED)) or hook_of(real)
            self.guard(origin, Test.IS if is_unique else Test.EQUALS, real, origin.label, self._basis(origin))
        return real

    def _function(self, real: FunctionType, origin: Source) -> Closure:
        # By its code and not its identity, so that a closure made anew for each call reuses the variant.
        if not isinstance(origin, Known):
            self.guard(origin.attribute("__globals__"), Test.IS, real.__globals__, origin.label, self._basis(origin))
        basis = self._basis(origin, (real, "__code__", real.__code__))
        self.guard(origin.attribute("__code__"), Test.IS, real.__code__, origin.label, basis)
        closure = Closure(self._call, None, real, origin)
        self._note(real, origin, closure)
        return closure

    def _sequence(self, real: Any, origin: Source, fixed: bool) -> Any:
        self.guard_type(origin, type(real))
        copy: list[Any] = []
        if type(real) is list:
            self._note(real, origin, copy)
        if type(real) is list and (listed := self._numbers(real, origin)):
            copy.append(listed)
        elif len(real) <= _LONGEST_LIST_OF_INPUTS:
            copy += self._items(real, origin, fixed)
        elif all(map(is_constant, real)):
            copy += real
            self.guard(origin, Test.HAS_ITEMS, list(real), origin.label)
        elif len(real) <= _LONGEST_CONTAINER:
            copy += self._items(real, origin, fixed)
        else:
            raise UnsupportedError(f"{origin.label} has more than {_LONGEST_CONTAINER} items")
        if type(real) is not list:
            return rebuilt(real, copy)
        return self._external(copy, origin)

    def _named_tuple(self, real: Any, origin: Source, fixed: bool) -> Any:
        """It is copied, and the copy has the items alone."""
        cls = type(real)
        self.guard_type(origin, cls)
        if cls.__dictoffset__:
            own = Computed(object.__getattribute__, (origin, Known("__dict__")))
            if object.__getattribute__(real, "__dict__"):
                self.instances.append(instance := Instance(cls, origin, real))
                return self._note(real, origin, instance)
            self.guard(own, Test.HAS_LENGTH, 0, f"the attributes of {origin.label}")
        items = origin
        members = [dict_of(base) for base in cls.__mro__ if is_open(base)]
        if any(self.pin(each, name, f"{cls.__name__}.{name}") is not UNBOUND for each in members for name in _READERS):
            self.fetch(items := Computed(tuple.__getitem__, (origin, Known(_ALL)), label=origin.label))
        return rebuilt(real, self._items(tuple.__getitem__(real, _ALL), items, fixed))

    def _items(self, real: Sequence[Any], origin: Source, fixed: bool) -> list[Any]:
        self.guard(origin, Test.HAS_LENGTH, len(real), f"the length of {origin.label}")
        return [self.load(x, origin.item(at), fixed) for at, x in enumerate(real)]

    def _numbers(self, real: list[Any], origin: Source) -> DynamicItems | None:
        """Floats, or ints, are passed as one array if there are many, or if an earlier variant had another number."""
        levels = number_lists.levels_of(real)
        table = number_lists.as_array(real, levels) if levels else None
        if table is None:
            return None
        if table.ndim > 1 or len(table) <= _LONGEST_LIST_OF_INPUTS:
            if self.lengths is None:
                return None
            if self.lengths.setdefault(origin, table.size) == table.size <= _LONGEST_LIST_OF_INPUTS:
                return None
            self.packed_ranks.add(table.ndim)
        array = self.load(table, Computed(number_lists.as_array, (origin, Known(levels)), label=origin.label))
        listed = DynamicItems.of(array, has_rows=tuple not in levels)
        if levels[:-1] == (tuple,) and table.shape[1] <= _LONGEST_RECORD:
            listed.fields = (Kind(True, array.element),) * self.trace.fix(array.dims[1])
        return listed

    def _dict(self, real: dict[Any, Any], origin: Source) -> Any:
        self.guard_type(origin, type(real))
        label = f"the keys of {origin.label}"
        if all(type(key) is str for key in real):
            self.guard(origin, Test.HAS_NAMES, list(real), label)
        else:
            self.guard(Computed(list, (origin,)), Test.EQUALS, list(real), label)
        copy = self._note(real, origin, type(real)())
        for key, item in real.items():
            copy[key] = self.load(item, origin.item(key))
        return self._external(copy, origin)

    def _set(self, real: set[Any], origin: Source) -> Any:
        self.guard_type(origin, set)
        self.guard(origin, Test.HAS_LENGTH, len(real), origin.label)
        self.guard(Computed(list, (origin,)), Test.EQUALS, list(real), origin.label)
        self.sets[id(copy := set(real))] = list(real)
        return self._note(real, origin, copy)

    def _external(self, copy: Any, origin: Source) -> Any:
        self.containers[id(copy)] = External(copy, origin, copy.copy())
        self.on_mutable(copy)
        return copy

    def attribute(self, real: Any, origin: Source, name: str) -> Any:
        return self.load(in_python(getattr, real, name), origin.attribute(name))

    def variable(self, function: Closure, name: str) -> Any:
        """A name that a real function takes from its closure, its globals or the builtins."""
        real = function.real
        if name in real.__code__.co_freevars:
            at = real.__code__.co_freevars.index(name)
            cell = (real.__closure__ or ())[at]
            owner = function.origin
            holder = Known(cell) if isinstance(owner, Known) else owner.attribute("__closure__").item(at)
            try:
                contents = cell.cell_contents
            except ValueError:
                raise UnsupportedError(f"the variable {name} is not assigned yet") from None
            basis = self._basis(owner, (cell, "cell_contents", contents)) if _is_lasting(contents) else None
            return self.load(contents, holder.attribute("cell_contents", name), basis=basis)
        return self._global_variable(real, name)

    def _global_variable(self, function: Any, name: str) -> Any:
        if (found := self.entry(function.__globals__, name, name)) is UNBOUND:
            found = self.library_entry(function.__builtins__, name, name)
        if found is UNBOUND:
            raise ProgramError(NameError(f"name {name!r} is not defined"))
        return found

    def library_entry(self, namespace: dict[str, Any], name: str, label: str) -> Any:
        """As `entry`, but a number such as `np.pi` is a constant, and not an input."""
        found = namespace.get(name)
        is_native = callable(found) and type(found) not in (FunctionType, MethodType, functools.partial)
        is_pinned = is_constant(found) or (is_native and not is_open(type(found))) or _is_fixed(found)
        return (self.pin if is_pinned else self.entry)(namespace, name, label)

    def module(self, name: str) -> Any:
        """What `import` finds in `sys.modules`."""
        return self.entry(sys.modules, name, f"the module {name}")

    def default(self, function: Closure, name: str, from_end: int | None) -> Any:
        """A real function's default for a parameter: the keyword-only `name`, or the positional one `from_end`."""
        real, label = function.real, f"the default of {name}"
        if from_end is None:
            found = (real.__kwdefaults__ or {}).get(name, UNBOUND)
            origin = function.origin.attribute("__kwdefaults__").item(name, label)
        else:
            defaults = real.__defaults__ or ()
            found = defaults[-from_end] if from_end <= len(defaults) else UNBOUND
            origin = function.origin.attribute("__defaults__").item(-from_end, label)
        if found is UNBOUND:
            return UNBOUND
        return self.load(found, origin, fixed="<" not in real.__qualname__)


def _gains_from_literal_axes(real: Any, earlier_variants: int) -> bool:
    """Short inner axes make better code as literals, but each new length then needs a variant of its own."""
    if type(real) is not np.ndarray or real.ndim < 2:
        return False
    if earlier_variants:
        return earlier_variants == 1 and real.size >= 1 << 16
    return real.size >= 1 << 10 or (len(real) > 16 and max(real.shape[1:]) <= 4)


def _is_fixed(real: Any) -> bool:
    if is_open(cls := type(real)):  # even `isinstance` may run its code
        return is_constant(real) or bool(hook_of(real))
    if cls is FunctionType:
        return bool(hook_of(real)) or is_foreign(real)
    if generators.is_global_method(real):
        return True
    if isinstance(real, BuiltinFunctionType):
        return isinstance(real.__self__, (type(None), ModuleType, np.ufunc, type))
    if is_constant(real) or hook_of(real) or library.lookup_subscript(real):
        return True
    return callable(real) and not isinstance(real, (MethodType, functools.partial)) and _is_library(real)


def _is_data(real: Any) -> bool:
    """As `is_input`, but it asks nothing of an object of the program's, which may have hooks."""
    return (type(real) is LazyArray or not is_open(type(real)) or is_constant(real)) and is_input(real)


def _is_lasting(real: Any) -> bool:
    """A watch keeps its object alive, so data gets none."""
    return type(real) is FunctionType or (not _is_data(real) and _is_fixed(real))


def _is_library(real: Any) -> bool:
    return library.lookup(real) is not None or (hasattr(real, "__name__") and is_foreign(real))
