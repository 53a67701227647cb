"""Brings objects from outside into a trace. Each read becomes a guard, or an input of the compiled code.

A read is recorded as a Python expression over the function's parameters and earlier reads, so that
the generated entry can repeat it on each call.
"""

from __future__ import annotations

import builtins
import functools
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, Trace, is_input
from fuseir.frontend.arrays.parameters import LazyArray
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.guards import PREFIX, Basis, Guard, Origin, Read, Watch
from fuseir.frontend.model.values import (
    HOOK,
    UNBOUND,
    Closure,
    DynamicItems,
    Instance,
    Kind,
    Partial,
    is_constant,
    is_namedtuple,
    rebuilt,
    same_constant,
)

_LONGEST_LIST_OF_INPUTS = 64
_LONGEST_CONTAINER = 10_000
_LIBRARIES = frozenset({"numpy", "scipy", "dask"})


@dataclass(frozen=True)
class External:
    """A list or dict from outside, and the items that its copy began with."""

    copy: Any
    origin: Origin
    original: Any


def is_foreign(owner: Any) -> bool:
    """Whether a module, function or class is NumPy's, SciPy's, Dask's or Python's. Those are taken never to change."""
    name = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
    if isinstance(owner, FunctionType):
        name = owner.__globals__.get("__name__")
    package = str(name).partition(".")[0]
    if package in _LIBRARIES:
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (file is None or file.startswith(sys.base_prefix))


def hook_of(value: Any) -> Any:
    if isinstance(value, FunctionType):
        return value.__dict__.get(HOOK)
    return getattr(value, HOOK) if hasattr(type(value), HOOK) else None


def _holds_the_same(items: Sequence[Any], known: Sequence[Any]) -> bool:
    return len(items) == len(known) and (all(map(operator.is_, items, known)) or same_constant(list(items), known))


def _as_array(items: Sequence[Any], kind: type) -> np.ndarray[Any, Any] | None:
    return np.array(items, kind) if set(map(type, items)) == {kind} else None


class Outside:
    def __init__(self, trace: Trace, call: Callable[..., Any], earlier_variants: int) -> None:
        self.trace, self._call, self._earlier_variants = trace, call, earlier_variants
        self.on_mutable: Callable[[Any], None] = lambda value: None  # told of each list, dict or instance found
        self.steps: list[Read | Guard] = []
        self.constants: dict[str, Any] = {}
        self.leaves: list[tuple[Origin, Any]] = []  # the compiled code's inputs, in order
        self.origins: dict[int, Origin] = {}  # by the id of a value made here
        self.arrays: list[Array] = []
        self.containers: dict[int, External] = {}
        self.instances: list[Instance] = []
        self.example: Callable[[Any], Any] | None = None
        self._loaded: dict[str, Any] = {}
        self._seen: dict[int, tuple[Any, Origin, Any]] = {}
        self._names: dict[int, str] = {}
        self._guarded: set[str] = set()
        self._watched: set[str] = set()

    def name_of(self, constant: Any) -> str:
        """What generated code calls this object."""
        if id(constant) not in self._names:
            self._names[id(constant)] = name = f"{PREFIX}k{len(self.constants)}"
            self.constants[name] = constant
        return self._names[id(constant)]

    def is_known(self, value: Any) -> bool:
        """Whether it is a real object from outside that stands for itself."""
        return id(value) in self._names and _is_fixed(value)

    def guard(self, code: str, label: str, basis: Basis = None) -> None:
        if code not in self._guarded:
            self._guarded.add(code)
            self.steps.append(Guard(code, label, basis))

    def _basis(self, subject: str, *watches: Watch) -> Basis:
        """For a step that depends on nothing but which object `subject` names, and on these."""
        return watches if subject in self.constants or subject in self._watched else None

    def guard_type(self, origin: Origin, cls: type) -> None:
        test = f"{self.name_of(type)}({origin.code}) is {self.name_of(cls)}"
        # Other objects may be given another `__class__`.
        self.guard(test, f"the type of {origin.label}", self._basis(origin.code) if cls is FunctionType else None)

    def guard_distinct(self, arrays: Sequence[Array]) -> None:
        """Each read of an array gives a stand-in of its own, even if it finds the same object."""
        origins, reals = [self.origins[id(array)] for array in arrays], dict(self.leaves)
        if len({id(reals[origin]) for origin in origins}) < len(origins):
            raise UnsupportedError("a deep copy of a container that holds one array twice cannot be compiled")
        if len(origins) > 1:
            identities = ", ".join(f"{self.name_of(id)}({origin.code})" for origin in origins)
            self.guard(f"{self.name_of(len)}({{{identities}}}) == {len(origins)}", "which arrays are one object")

    def adopt(self, real: Any) -> Any:
        """The value for an object that every call will find to be this same object."""
        return self.load(real, self.name_of(real), getattr(real, "__name__", type(real).__name__))

    def load(self, real: Any, code: str, label: str, fixed: bool = False, basis: Basis = None) -> Any:
        """The value for `real`, which `code` finds. With `fixed`, a number is a constant and not an input."""
        if code not in self._loaded:
            origin = Origin(code, label)
            if not code.isidentifier():
                origin = Origin(f"{PREFIX}v{len(self.steps)}", label)
                self.steps.append(Read(origin.code, code, label, basis))
                self._watched.update([origin.code] if basis is not None else [])
            self._loaded[code] = self._convert(self.example(real) if self.example else real, origin, fixed)
        return self._loaded[code]

    def _convert(self, real: Any, origin: Origin, fixed: bool) -> Any:
        cls = type(real)
        if real is UNBOUND:
            self.guard(f"{origin.code} is {self.name_of(real)}", origin.label)
            return real
        if cls is not bool and is_input(real) and (cls in (np.ndarray, LazyArray) or not fixed):
            return self._leaf(real, origin)
        if id(real) in self._seen:
            _, first, value = self._seen[id(real)]
            self.guard(f"{origin.code} is {first.code}", f"whether {origin.label} is {first.label}")
            return value
        if cls in (list, tuple) or is_namedtuple(cls):
            return self._sequence(real, origin, fixed)
        if cls in (dict, OrderedDict) and len(real) <= _LONGEST_CONTAINER and all(map(is_constant, real)):
            return self._dict(real, origin)
        if _is_fixed(real):
            return self._constant(real, origin)
        self.guard_type(origin, cls)
        if cls is FunctionType:
            return self._function(real, origin)
        if cls is MethodType:
            function, receiver = (self.attribute(real, origin, name) for name in ("__func__", "__self__"))
            return self._note(real, origin, Partial(function, (receiver,)))
        if cls is functools.partial:
            bound = Partial(*(self.attribute(real, origin, name) for name in ("func", "args", "keywords")))
            return self._note(real, origin, bound)
        self.instances.append(instance := Instance(cls, origin, real))
        self.on_mutable(instance)
        return self._note(real, origin, instance)

    def _note(self, real: Any, origin: Origin, value: Any) -> Any:
        self._seen[id(real)] = real, origin, value
        self.origins[id(value)] = origin
        return value

    def _leaf(self, real: Any, origin: Origin) -> Any:
        trace = self.trace
        trace.parameters.literal_short_axes = _gains_from_literal_axes(real, self._earlier_variants)
        value = trace.argument(real, origin.label)
        self.leaves.append((origin, real))
        self.origins[id(value)] = origin
        if isinstance(value, Array):
            self.arrays.append(value)
            # However late it is found, an input is older than every region.
            value.buffer.serial = min(value.buffer.serial, -len(self.arrays) if value.buffer.serial >= 0 else 0)
        return value

    def _constant(self, real: Any, origin: Origin) -> Any:
        known = self.name_of(real)
        if known != origin.code:
            test = f"{origin.code} is {known}"
            if not (real is None or isinstance(real, (bool, type, ModuleType, np.ufunc)) or hook_of(real)):
                test = f"{test} or {self.name_of(same_constant)}({origin.code}, {known})"
            self.guard(test, origin.label, self._basis(origin.code))
        return real

    def _function(self, real: FunctionType, origin: Origin) -> Closure:
        # By its code and not its identity, so that a closure made anew for each call reuses the variant.
        if origin.code not in self.constants:
            self.guard(
                f"{origin.code}.__globals__ is {self.name_of(real.__globals__)}", origin.label, self._basis(origin.code)
            )
        basis = self._basis(origin.code, (real, "__code__", real.__code__))
        self.guard(f"{origin.code}.__code__ is {self.name_of(real.__code__)}", origin.label, basis)
        closure = Closure(self._call, None, real, origin)
        self._note(real, origin, closure)
        return closure

    def _sequence(self, real: Any, origin: Origin, fixed: bool) -> Any:
        self.guard_type(origin, type(real))
        copy: list[Any] = []
        if type(real) is list:
            self._note(real, origin, copy)
        if len(real) <= _LONGEST_LIST_OF_INPUTS:
            copy += self._items(real, origin, fixed)
        elif type(real) is list and (listed := self._numbers(real, origin)):
            copy.append(listed)
        elif all(map(is_constant, real)):
            copy += real
            self.guard(f"{self.name_of(_holds_the_same)}({origin.code}, {self.name_of(list(real))})", origin.label)
        elif len(real) <= _LONGEST_CONTAINER:
            copy += self._items(real, origin, fixed)
        else:
            raise UnsupportedError(f"{origin.label} has more than {_LONGEST_CONTAINER} items")
        if type(real) is not list:
            return rebuilt(real, copy)
        return self._external(copy, origin)

    def _items(self, real: Sequence[Any], origin: Origin, fixed: bool) -> list[Any]:
        self.guard(f"{self.name_of(len)}({origin.code}) == {len(real)}", f"the length of {origin.label}")
        return [self.load(x, f"{origin.code}[{at}]", f"{origin.label}[{at}]", fixed) for at, x in enumerate(real)]

    def _numbers(self, real: list[Any], origin: Origin) -> DynamicItems | None:
        """A long list of floats, or of ints, is passed as one array."""
        kind = type(real[0])
        if kind not in (int, float) or not all(type(each) is kind and is_input(each) for each in real):
            return None
        code = f"{self.name_of(_as_array)}({origin.code}, {self.name_of(kind)})"
        array = self.load(_as_array(real, kind), code, origin.label)
        return DynamicItems(array, (Kind(True, array.element),), None, False, {"count": array.shape[0]})

    def _dict(self, real: dict[Any, Any], origin: Origin) -> Any:
        self.guard_type(origin, type(real))
        keys = f"{self.name_of(list)}({origin.code})"
        known = self.name_of(list(real))
        only_text = all(type(key) is str for key in real)
        test = f"{keys} == {known}" if only_text else f"{self.name_of(same_constant)}({keys}, {known})"
        self.guard(test, f"the keys of {origin.label}")
        copy = self._note(real, origin, type(real)())
        for key, item in real.items():
            copy[key] = self.load(item, f"{origin.code}[{self.name_of(key)}]", f"{origin.label}[{key!r}]")
        return self._external(copy, origin)

    def _external(self, copy: Any, origin: Origin) -> Any:
        self.containers[id(copy)] = External(copy, origin, copy.copy())
        self.on_mutable(copy)
        return copy

    def attribute(self, real: Any, origin: Origin, name: str) -> Any:
        return self.load(in_python(getattr, real, name), f"{origin.code}.{name}", f"{origin.label}.{name}")

    def was_read(self, origin: Origin, name: str, value: Any) -> bool:
        return self._loaded.get(f"{origin.code}.{name}", UNBOUND) is value

    def variable(self, function: Closure, name: str) -> Any:
        """A name that a real function takes from its closure, its globals or the builtins."""
        real = function.real
        if name in real.__code__.co_freevars:
            at = real.__code__.co_freevars.index(name)
            cell = (real.__closure__ or ())[at]
            owner = function.origin.code
            holder = self.name_of(cell) if owner in self.constants else f"{owner}.__closure__[{at}]"
            try:
                contents = cell.cell_contents
            except ValueError:
                raise UnsupportedError(f"the variable {name} is not assigned yet") from None
            basis = self._basis(owner, (cell, "cell_contents", contents)) if _is_lasting(contents) else None
            return self.load(contents, f"{holder}.cell_contents", name, basis=basis)
        return self.global_variable(real.__globals__, name)

    def global_variable(self, namespace: dict[str, Any], name: str) -> Any:
        holder = self.name_of(namespace)
        is_plain = type(namespace) is dict
        if name in namespace:
            found = namespace[name]
            basis = ((namespace, name, found),) if is_plain and _is_lasting(found) else None
            return self.load(found, f"{holder}[{name!r}]", name, basis=basis)
        self.guard(f"{name!r} not in {holder}", name, ((namespace, name),) if is_plain else None)
        if not hasattr(builtins, name):
            raise ProgramError(NameError(f"name {name!r} is not defined"))
        return getattr(builtins, name)

    def default(self, function: Closure, name: str, from_end: int | None) -> Any:
        """A real function's default for a parameter: the keyword-only `name`, or the positional one `from_end`."""
        real, origin = function.real, function.origin
        if from_end is None:
            found, code = (real.__kwdefaults__ or {}).get(name, UNBOUND), f"__kwdefaults__[{name!r}]"
        else:
            defaults = real.__defaults__ or ()
            found, code = defaults[-from_end] if from_end <= len(defaults) else UNBOUND, f"__defaults__[-{from_end}]"
        if found is UNBOUND:
            return UNBOUND
        return self.load(found, f"{origin.code}.{code}", f"the default of {name}", "<" not in real.__qualname__)


def _gains_from_literal_axes(real: Any, earlier_variants: int) -> bool:
    """Short inner axes make better code as literals, but each new length then needs a variant of its own."""
    if type(real) is not np.ndarray or real.ndim < 2:
        return False
    if earlier_variants:
        return earlier_variants == 1 and real.size >= 1 << 16
    return real.size >= 1 << 10 or (len(real) > 16 and max(real.shape[1:]) <= 4)


def _is_fixed(real: Any) -> bool:
    if isinstance(real, BuiltinFunctionType):
        return isinstance(real.__self__, (type(None), ModuleType, np.ufunc, type))
    if is_constant(real) or hook_of(real) or library.lookup_subscript(real):
        return True
    return callable(real) and not isinstance(real, (MethodType, functools.partial)) and _is_library(real)


def _is_lasting(real: Any) -> bool:
    """A watch keeps its object alive, so data gets none."""
    return type(real) is FunctionType or (not is_input(real) and _is_fixed(real))


def _is_library(real: Any) -> bool:
    return library.lookup(real) is not None or (hasattr(real, "__name__") and is_foreign(real))
