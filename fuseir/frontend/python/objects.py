"""Attributes and special methods, found in CPython's order. `namespaces` guards each place that is consulted."""

from __future__ import annotations

import ast
import collections
import ctypes
import dataclasses
import enum
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from types import (
    ClassMethodDescriptorType,
    DynamicClassAttribute,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Helper, Method, StandIn
from fuseir.frontend.model import generators, namespaces
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.constants import as_constant, is_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.namespaces import Entry, find, is_data_descriptor, is_object, value_of
from fuseir.frontend.model.outside import hook_of, is_foreign, is_open, is_scipys
from fuseir.frontend.model.values import (
    UNBOUND,
    Builtin,
    Closure,
    Instance,
    Missing,
    Opaque,
    Operations,
    Partial,
    WasStored,
    kind_of,
    may_be_unbound,
)
from fuseir.frontend.python import library_calls
from fuseir.frontend.python.loaded_modules import LoadedModules
from fuseir.frontend.regions import branches

_TUPLE_FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_CONVERSIONS = {"__index__": int, "__int__": int, "__float__": float, "__str__": str, "__repr__": str}
_c_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
_C_SLOTS = {"__getattribute__": 58, "__setattr__": 69}  # Py_tp_getattro and Py_tp_setattro


def class_of(value: Any) -> Any:
    if isinstance(value, Instance):
        return value.cls
    if isinstance(value, Closure):
        return FunctionType
    if isinstance(value, (Opaque, Helper)):
        raise UnsupportedError("asking for the type of this value cannot be compiled")
    return value.python_type if isinstance(value, StandIn) else type(value)


def is_programs(entry: Entry) -> bool:
    """Whether a class of the program's has it, and did not copy it from a library."""
    if not is_open(entry.holder) or type(entry.value) in (WrapperDescriptorType, MethodDescriptorType):
        return False
    return not (type(entry.value) is FunctionType and is_foreign(entry.value))


def defines(ev: Evaluation, owner: Any, name: str) -> bool:
    """Whether the program has given the object's class this special method."""
    return is_object(owner) and class_defines(ev, class_of(owner), name)


def class_defines(ev: Evaluation, cls: type, name: str) -> bool:
    return (entry := find(ev.outside, cls, name)) is not None and is_programs(entry)


def _is_generic(entry: Entry) -> bool:
    """Whether a built-in type's `__getattribute__` or `__setattr__` is that of `object`, under another name."""
    if type(entry.value) is not WrapperDescriptorType:
        return False
    slot = _C_SLOTS[entry.name]
    return bool(_c_slot(entry.value.__objclass__, slot) == _c_slot(object, slot))


def _refusal(what: str, owner: Any) -> UnsupportedError:
    whose = owner.describe() if isinstance(owner, Opaque) else f"an object of type {class_of(owner).__name__}"
    return UnsupportedError(f"{what} {whose} cannot be compiled")


def _no_attribute(cls: type, name: str) -> ProgramError:
    return ProgramError(AttributeError(f"'{cls.__name__}' object has no attribute '{name}'"), is_certain=False)


# Reading


def get_attribute(ev: Evaluation, owner: Any, name: str) -> Any:
    if isinstance(owner, (StandIn, Helper)):
        return _of_stand_in(owner, name)
    if isinstance(owner, Opaque):
        return owner.attribute(ev, name)
    cls = type(owner)
    # A plain dict allows more, which matters only where no break is possible.
    if owner is sys and name == "modules" and (ev.meter.budget or is_scipys(ev.frame.function.real)):
        return LoadedModules()
    if cls is ModuleType and is_foreign(owner):
        found = in_python(getattr, owner, name)  # it may load a submodule
        if name in vars(owner):
            return ev.outside.library_entry(vars(owner), name, f"{owner.__name__}.{name}")
        return found if is_constant(found) else ev.outside.adopt(found)
    if cls is ModuleType or is_open(cls) or hook_of(owner) or (issubclass(cls, type) and is_open(owner)):
        return look_up(ev, owner, name)
    if isinstance(owner, np.generic) and name not in ("dtype", "shape", "ndim", "size", "itemsize"):
        return _of_stand_in(ev.trace.lift(owner), name)
    found = in_python(getattr, owner, name)
    is_ours = isinstance(owner, (tuple, list, dict, set, slice))
    return found if is_ours or is_constant(found) or callable(found) else ev.outside.adopt(found)


def _of_stand_in(owner: Any, name: str) -> Any:
    if isinstance(owner, StandIn) and name == "__class__":
        return owner.python_type
    if name.startswith("_") or isinstance(owner, Method):
        raise UnsupportedError(f"the attribute {name} cannot be compiled")
    if not isinstance(owner, StandIn):
        return in_python(getattr, owner, name)
    if not hasattr(owner.python_type, name):
        raise _no_attribute(owner.python_type, name)
    return owner.attribute(name)


def attribute_or(ev: Evaluation, owner: Any, name: str, default: Any) -> Any:
    if isinstance(owner, StandIn) and not hasattr(owner.python_type, name):
        return default
    if isinstance(owner, Helper) or (isinstance(owner, Opaque) and not isinstance(owner, (Instance, Closure))):
        return get_attribute(ev, owner, name)
    found = _unless_absent(ev, lambda: get_attribute(ev, owner, name))
    return default if found is UNBOUND else found


def _unless_absent(ev: Evaluation, read: Callable[[], Any]) -> Any:
    """UNBOUND if it raises AttributeError."""
    try:
        found = read()
    except ProgramError as raised:
        if not isinstance(raised.error, AttributeError):
            raise
        found = UNBOUND
    if may_be_unbound(found) or any(isinstance(each.error, AttributeError) for each in ev.errors.values()):
        raise UnsupportedError("an attribute that exists on some paths only cannot be compiled")
    return found


def look_up(ev: Evaluation, owner: Any, name: str) -> Any:
    """`__getattribute__`, and `__getattr__` if that finds nothing."""
    cls = class_of(owner)
    hook = find(ev.outside, cls, "__getattribute__")
    assert hook
    if cls in weakref.ProxyTypes:
        return get_attribute(ev, ev.outside.referent(owner), name)
    if _is_generic(hook) or hook.value is vars(threading.local)["__getattribute__"]:
        read = functools.partial(object_attribute, ev, owner, name)
    elif hook.value is vars(type)["__getattribute__"]:
        read = functools.partial(class_attribute, ev, owner, name)
    elif hook.value is vars(ModuleType)["__getattribute__"]:
        read = functools.partial(_module_attribute, ev, owner, name)
    else:
        read = functools.partial(call_entry, ev, owner, hook, name)
    if not (fallback := find(ev.outside, cls, "__getattr__")):
        return read()
    if (found := _unless_absent(ev, read)) is not UNBOUND:
        return found
    if fallback.holder is enum.EnumType:
        return in_python(fallback.value, owner, name)
    return call_entry(ev, owner, fallback, name)


def _in_order(ev: Evaluation, owner: Any, name: str, own: Callable[[], Any]) -> Any:
    """A data descriptor of the class comes first, then what the object itself has, then the rest of the class."""
    cls, outside = class_of(owner), ev.outside
    entry = find(outside, cls, name)
    comes_first = entry and is_data_descriptor(outside, entry.value) and find(outside, type(entry.value), "__get__")
    if not comes_first and (found := own()) is not UNBOUND:
        return found
    if not entry:
        raise _no_attribute(cls, name)
    return bind(ev, entry, owner, cls)


def object_attribute(ev: Evaluation, owner: Any, name: str) -> Any:
    """As `object.__getattribute__`."""
    if isinstance(owner, Closure) and owner.frame:
        return _of_new_function(ev, owner, name)
    return _in_order(ev, owner, name, lambda: own_attribute(ev, owner, name))


def class_attribute(ev: Evaluation, cls: type, name: str) -> Any:
    """As `type.__getattribute__`."""

    def own() -> Any:
        entry = find(ev.outside, cls, name)
        return bind(ev, entry, None, cls) if entry else UNBOUND

    return _in_order(ev, cls, name, own)


def _module_attribute(ev: Evaluation, module: Any, name: str) -> Any:
    if (found := _unless_absent(ev, lambda: object_attribute(ev, module, name))) is not UNBOUND:
        return found
    if (fallback := own_attribute(ev, module, "__getattr__")) is UNBOUND:
        raise _no_attribute(ModuleType, name)
    return ev.call(fallback, name)


def own_attribute(ev: Evaluation, owner: Any, name: str) -> Any:
    """What the object's `__dict__` has under the name, or UNBOUND."""
    return _checked(name, namespaces.own(ev.outside, _storage(ev, owner), name))


def _checked(name: str, value: Any) -> Any:
    if isinstance(value, Missing) and value is not UNBOUND:
        raise branches.missing_error(f"the attribute {name}", value)
    return value


def _storage(ev: Evaluation, owner: Any) -> Instance:
    """Any object, as the holder of a dict and of fields."""
    if isinstance(owner, Instance):
        return owner
    if isinstance(owner, Closure):
        return Instance(FunctionType, owner.origin, owner.real)
    return Instance(type(owner), ev.outside.known(owner) if is_constant(owner) or hook_of(owner) else None, owner)


def _of_new_function(ev: Evaluation, function: Closure, name: str) -> Any:
    """Of one that was defined during the trace."""
    if "__wrapped__" in function.attributes:
        wrapped = function.attributes["__wrapped__"]
        if name == "__wrapped__":
            return wrapped
        if name in functools.WRAPPER_ASSIGNMENTS and (found := attribute_or(ev, wrapped, name, UNBOUND)) is not UNBOUND:
            return found
        if isinstance(wrapped, Closure) and not hasattr(FunctionType, name):
            return object_attribute(ev, wrapped, name)
    elif not hasattr(FunctionType, name):
        raise _no_attribute(FunctionType, name)
    node = function.syntax().node
    if name == "__doc__":
        return ast.get_docstring(node, clean=False) if isinstance(node, ast.FunctionDef) else None
    if name == "__name__":
        return function.syntax().name
    raise _refusal(f"the attribute {name} of", function)


# Descriptors


def bind(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    """What an entry of `cls` gives for `receiver`. That is None for the class itself, as in `__get__`."""
    getter = find(ev.outside, type(entry.value), "__get__")
    if not getter:
        return value_of(ev.outside, entry)
    if hook_of(entry.value):
        return _bind_function(ev, entry, receiver, cls)
    if is_programs(getter):
        return ev.call(value_of(ev.outside, getter), value_of(ev.outside, entry), receiver, cls)
    return _BINDERS.get(getter.holder, _bind_unknown)(ev, entry, receiver, cls)


def _bind_unknown(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    if generators.is_random(entry.value):
        return entry.value if receiver is None else Partial(entry.value, (receiver,))
    what = "a call of" if callable(entry.value) else "the attribute"
    raise UnsupportedError(f"{what} {cls.__name__}.{entry.name} cannot be compiled")


def _bind_function(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    if isinstance(receiver, tuple) and entry.name in ("_replace", "_asdict") and not is_programs(entry):
        return Partial(Builtin(lambda _, fields, /, **changes: in_python(entry.value, fields, **changes)), (receiver,))
    function = value_of(ev.outside, entry)
    return function if receiver is None else Partial(function, (receiver,))


def _bind_class_method(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    function = entry.value.__func__
    if not (type(function) is FunctionType or hook_of(function)):
        return _bind_unknown(ev, entry, receiver, cls)
    return Partial(ev.outside.adopt(function), (cls,))


def _bind_property(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    if receiver is None:
        return value_of(ev.outside, entry)
    if entry.value.fget is None:
        raise _no_attribute(cls, entry.name)
    return ev.call(ev.outside.adopt(entry.value.fget), receiver)


def _bind_enum_property(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    if receiver is None or entry.value.fget is None:  # another member
        return in_python(entry.value.__get__, receiver, cls)
    if entry.holder is enum.Enum:
        return get_attribute(ev, receiver, f"_{entry.name}_")
    return _bind_property(ev, entry, receiver, cls)


def _bind_field(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    if receiver is None:
        return value_of(ev.outside, entry)
    if entry.name == "__class__":
        return cls
    if entry.name == "__dict__" and isinstance(receiver, Instance):
        return namespaces.as_dict(ev.outside, receiver)
    if not (namespaces.is_field(entry.value) or entry.holder in (type, FunctionType)):
        return _bind_built_in(ev, entry, receiver, cls)
    found = _checked(entry.name, namespaces.field(ev.outside, _storage(ev, receiver), entry.value))
    if found is UNBOUND:
        raise _no_attribute(cls, entry.name)
    return found


def _bind_built_in(ev: Evaluation, entry: Entry, receiver: Any, cls: type) -> Any:
    if receiver is None and type(entry.value) is _TUPLE_FIELD:
        return value_of(ev.outside, entry)
    if receiver is None or not (isinstance(receiver, Opaque) or entry.holder in (object, type)):
        return in_python(entry.value.__get__, receiver, cls)
    if entry.holder in (object, type) and callable(entry.value):
        return Partial(entry.value, (receiver,))
    return _bind_unknown(ev, entry, receiver, cls)


# What each built-in `__get__` does, by the class that has it.
_BINDERS: dict[type, Callable[[Evaluation, Entry, Any, type], Any]] = {
    FunctionType: _bind_function,
    classmethod: _bind_class_method,
    staticmethod: lambda ev, entry, receiver, cls: ev.outside.adopt(entry.value.__func__),
    property: _bind_property,
    **dict.fromkeys((enum.property, DynamicClassAttribute), _bind_enum_property),
    **dict.fromkeys((MemberDescriptorType, GetSetDescriptorType), _bind_field),
    **dict.fromkeys(
        (_TUPLE_FIELD, WrapperDescriptorType, MethodDescriptorType, ClassMethodDescriptorType), _bind_built_in
    ),
}


@dataclasses.dataclass(eq=False)
class Super(Opaque):
    receiver: Any  # None in a class method
    cls: type
    after: type

    def describe(self) -> str:
        return "super()"

    def attribute(self, ev: Operations, name: str) -> Any:
        assert isinstance(ev, Evaluation)
        entry = find(ev.outside, self.cls, name, self.after)
        if not entry or name == "__class__":
            raise _refusal(f"the attribute {name} of", self)
        if self.receiver is not None and name in _C_SLOTS and _is_generic(entry):
            return Partial(getattr(object, name), (self.receiver,))
        return bind(ev, entry, self.receiver, self.cls)

    def references(self) -> tuple[Any]:
        return (self.receiver,)


# Special methods, which Python looks up on the class alone


def call_entry(ev: Evaluation, owner: Any, entry: Entry, /, *args: Any, **kwargs: Any) -> Any:
    if entry.value is None or not (is_programs(entry) or is_scipys(entry.value)):
        raise _refusal("this use of", owner)
    return ev.call(bind(ev, entry, owner, class_of(owner)), *args, **kwargs)


def call_method(ev: Evaluation, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not (entry := find(ev.outside, class_of(owner), name)):
        raise _refusal("this use of", owner)
    return call_entry(ev, owner, entry, *args, **kwargs)


def converted(ev: Evaluation, value: Any, name: str) -> Any:
    """What the program's own `__index__`, `__float__`, `__str__` or the like gives. Without one, the value itself."""
    entry = find(ev.outside, class_of(value), name) if is_object(value) else None
    if entry and entry.holder is object and name == "__str__":
        return converted(ev, value, "__repr__")
    if not (entry and is_programs(entry)) or (name == "__index__" and issubclass(class_of(value), int)):
        return value
    if ev.call(type, result := call_entry(ev, value, entry)) is not _CONVERSIONS[name]:
        raise _refusal(f"this result of {name} for", value)
    return result


def formatted(ev: Evaluation, value: Any, spec: str) -> Any:
    """As `format`."""
    if defines(ev, value, "__format__"):
        value, spec = call_method(ev, value, "__format__", spec), ""
    elif is_object(value) and not spec:
        value = converted(ev, value, "__str__")
    return in_python(format, as_constant(value, fix_floats=False), spec)


def length_of(ev: Evaluation, owner: Any) -> Any:
    def fail() -> None:
        raise ProgramError(ValueError("__len__() should return >= 0"))

    length = call_method(ev, owner, "__len__")
    if not ((kind := kind_of(length)) and kind.dtype.kind in ("bi" if kind.weak else "iu")):
        raise _refusal("the length of", owner)
    length = ev.call(int, length)
    branches.branch(ev, length < 0, fail, lambda: None)
    return length


def truth_of(ev: Evaluation, owner: Any) -> Any:
    cls = class_of(owner)
    entry = find(ev.outside, cls, "__bool__") or find(ev.outside, cls, "__len__")
    if not entry:
        return True
    if not (isinstance(owner, Instance) or is_programs(entry)):
        return in_python(bool, owner)
    if entry.name == "__len__":
        return length_of(ev, owner) > 0
    if ev.call(type, truth := call_entry(ev, owner, entry)) is not bool:
        raise _refusal("a __bool__ that gives no bool, in", owner)
    return truth


# Writing


def set_attribute(ev: Evaluation, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Adapted):
        return owner.set_attribute(name, value)
    if type(owner) is Array and name == "shape":
        return _set_shape(ev, owner, value)
    if isinstance(owner, Array) and name in ("real", "imag", "flat"):
        return library_calls.apply(ev, setattr, (owner, name, value), {})  # type: ignore[no-any-return]
    hook = find(ev.outside, owner.cls, "__setattr__") if isinstance(owner, Instance) else None
    if hook and not _is_generic(hook):
        call_entry(ev, owner, hook, name, value)
    else:
        store_attribute(ev, owner, name, value)


def _set_shape(ev: Evaluation, array: Array, shape: Any) -> None:
    """The object itself changes, which no region can undo, and which the caller must not see."""
    view = ev.call(np.reshape, array, shape)
    is_ours = id(array) not in ev.outside.origins and not any(each.is_old(array) for each in ev.state.open)
    if not is_ours or view.buffer is not array.buffer or ev.identities.overlaps(array.buffer):
        raise UnsupportedError("this assignment to `shape` cannot be compiled", help="use `reshape`")
    vars(array).update(vars(view))


def store_attribute(ev: Evaluation, owner: Any, name: str, value: Any) -> None:
    """As `object.__setattr__`."""
    if not isinstance(owner, Instance):
        raise UnsupportedError(f"assigning to the attribute {name} here cannot be compiled")
    outside, refusal = ev.outside, _refusal(f"assigning to the attribute {name} of", owner)
    entry = find(outside, owner.cls, name)
    if not (is_open(owner.cls) or owner.cls is SimpleNamespace):
        raise refusal
    if not (entry and is_data_descriptor(outside, entry.value)):
        if not owner.cls.__dictoffset__:
            raise refusal
        _store(ev, owner, namespaces.store_of(outside, owner), name, value)
    elif namespaces.is_field(entry.value) and is_open(entry.holder):
        _store(ev, owner, owner, name, value)
    elif (setter := find(outside, type(entry.value), "__set__")) and is_programs(setter):
        call_entry(ev, value_of(outside, entry), setter, owner, value)
    elif setter and setter.holder is property and entry.value.fset:
        ev.call(outside.adopt(entry.value.fset), owner, value)
    else:
        raise refusal


def _store(ev: Evaluation, owner: Instance, store: Any, name: str, value: Any) -> None:
    # `self.w += 1` assigns the array that was there already.
    may_be_there = owner.origin and name not in owner.stored and id(value) in ev.outside.origins
    if not (store is owner and may_be_there and namespaces.was_read(ev.outside, owner, name, value)):
        ev.state.before_change(store)
        (owner.stored if store is owner else store)[name] = value
        if store is owner and namespaces.is_inherited(ev.outside, owner, name):
            owner.stored[WasStored(name)] = True
