"""Attributes, methods and construction of objects, by Python's rules of lookup."""

from __future__ import annotations

import abc
import dataclasses
import inspect
from collections.abc import Sequence
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, Helper, Method, StandIn
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.guards import Test
from fuseir.frontend.model.outside import hook_of, is_foreign
from fuseir.frontend.model.values import (
    UNBOUND,
    Builtin,
    Instance,
    Missing,
    Opaque,
    Operations,
    Partial,
    as_constant,
    class_attribute,
    is_constant,
    is_namedtuple,
    overrides,
    rebuilt,
)
from fuseir.frontend.python import library_calls
from fuseir.frontend.regions import branches

_PURE_CLASSES = (np.dtype, np.finfo, np.iinfo, str, frozenset)


def has_builtin_constructor(cls: type) -> bool:
    return not any(
        isinstance(class_attribute(cls, name), (FunctionType, staticmethod)) for name in ("__new__", "__init__")
    )


def get_attribute(ev: Evaluation, owner: Any, name: str) -> Any:
    if isinstance(owner, (StandIn, Helper)):
        return _of_stand_in(owner, name)
    if isinstance(owner, ModuleType):
        if not is_foreign(owner):
            return ev.outside.attribute(owner, ev.outside.known(owner), name)
        found = in_python(getattr, owner, name)
        is_known = is_constant(found) or (callable(found) and hasattr(found, "__name__"))
        return (
            found
            if is_known or library.lookup_subscript(found)
            else ev.outside.attribute(owner, ev.outside.known(owner), name)
        )
    if isinstance(owner, Opaque):
        return owner.attribute(ev, name)
    if is_namedtuple(cls := type(owner)) and name not in cls._fields:
        return _of_namedtuple(ev, owner, name)
    if isinstance(owner, (tuple, list, dict, set, slice)):
        return in_python(getattr, owner, name)
    if isinstance(owner, np.generic) and name not in ("dtype", "shape", "ndim", "size", "itemsize"):
        return _of_stand_in(ev.trace.lift(owner), name)
    if is_foreign(owner if isinstance(owner, type) else cls) and not hook_of(owner):
        found = in_python(getattr, owner, name)
        return found if is_constant(found) or callable(found) else ev.outside.adopt(found)
    return ev.outside.attribute(owner, ev.outside.known(owner), name)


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


def _no_attribute(cls: type, name: str) -> ProgramError:
    return ProgramError(AttributeError(f"'{cls.__name__}' object has no attribute '{name}'"), is_certain=False)


def _of_namedtuple(ev: Evaluation, owner: Any, name: str) -> Any:
    if name in ("_fields", "count", "index"):
        return in_python(getattr, owner, name)
    if name in ("_replace", "_asdict"):
        return Partial(Builtin(lambda _, fields, /, **changes: in_python(getattr(fields, name), **changes)), (owner,))
    return bind(ev, owner, type(owner), name, class_attribute(type(owner), name))


def look_up(ev: Evaluation, owner: Instance, name: str) -> Any:
    """As `object.__getattribute__`."""
    cls, found = owner.cls, class_attribute(owner.cls, name)
    if name == "__class__":
        return cls
    if isinstance(class_attribute(cls, "__getattribute__"), FunctionType):
        raise UnsupportedError(f"an attribute of {owner.describe()} cannot be compiled")
    if isinstance(found, property):
        return bind(ev, owner, cls, name, found)
    if name in owner.stored:
        if isinstance(value := owner.stored[name], Missing):
            raise branches.missing_error(f"the attribute {name}", value)
        return value
    if owner.origin:
        is_own = name in getattr(owner.real, "__dict__", ()) and not hasattr(type(found), "__set__")
        is_simple = isinstance(found, (FunctionType, classmethod, staticmethod, MemberDescriptorType))
        if is_own or (found is not UNBOUND and (is_simple or hook_of(found) or not hasattr(type(found), "__get__"))):
            return ev.outside.attribute(owner.real, owner.origin, name)
    if found is not UNBOUND:
        return bind(ev, owner, cls, name, found)
    if overrides(cls, "__getattr__"):
        raise UnsupportedError(f"the attribute {name} of {owner.describe()} cannot be compiled")
    if owner.origin:
        ev.outside.guard(owner.origin, Test.LACKS_ATTRIBUTE, name, f"whether {owner.origin.label}.{name} exists")
    raise _no_attribute(cls, name)


def bind(ev: Evaluation, receiver: Any, cls: type, name: str, found: Any) -> Any:
    """What the descriptor `found`, which is `cls.name`, gives for `receiver`."""
    if found is UNBOUND or isinstance(found, MemberDescriptorType):
        raise _no_attribute(cls, name)
    origin = ev.outside.known(cls)
    if isinstance(found, property):
        getter = ev.outside.load(found.fget, origin.attribute(name).attribute("fget", f"{origin.label}.{name}"))
        return ev.call(getter, receiver)
    if isinstance(found, FunctionType) or (hook_of(found) and hasattr(type(found), "__get__")):
        return Partial(ev.outside.attribute(cls, origin, name), (receiver,))
    if isinstance(found, (classmethod, staticmethod)) or not hasattr(type(found), "__get__"):
        return ev.outside.attribute(cls, origin, name)
    what = f"a call of {cls.__name__}.{name}" if callable(found) else f"the attribute {cls.__name__}.{name}"
    raise UnsupportedError(f"{what} cannot be compiled")


def call_method(ev: Evaluation, owner: Instance, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a special method, which Python looks up on the class alone."""
    found = class_attribute(owner.cls, name)
    if not (isinstance(found, FunctionType) or hook_of(found)) or is_foreign(found):
        raise UnsupportedError(f"this use of {owner.describe()} cannot be compiled")
    return ev.call(bind(ev, owner, owner.cls, name, found), *args, **kwargs)


def set_attribute(ev: Evaluation, owner: Any, name: str, value: Any) -> None:
    if type(owner) is Array and name == "shape":
        return _set_shape(ev, owner, value)
    if isinstance(owner, Array) and name in ("real", "imag", "flat"):
        return library_calls.apply(ev, setattr, (owner, name, value), {})  # type: ignore[no-any-return]
    if not isinstance(owner, Instance):
        raise UnsupportedError(f"assigning to the attribute {name} here cannot be compiled")
    found = class_attribute(owner.cls, name)
    if class_attribute(owner.cls, "__setattr__") not in (object.__setattr__, SimpleNamespace.__setattr__):
        call_method(ev, owner, "__setattr__", name, value)
    elif isinstance(found, property):
        ev.call(found.fset, owner, value)
    else:
        store_attribute(ev, owner, name, value)


def _set_shape(ev: Evaluation, array: Array, shape: Any) -> None:
    """The object itself changes, which no region can undo, and which the caller must not see."""
    view = ev.call(np.reshape, array, shape)
    is_ours = id(array) not in ev.outside.origins and not any(each.is_old(array) for each in ev.state.open)
    if not is_ours or view.buffer is not array.buffer or ev.aliases.may_be.get(array.buffer):
        raise UnsupportedError("this assignment to `shape` cannot be compiled", help="use `reshape`")
    vars(array).update(vars(view))


def store_attribute(ev: Evaluation, owner: Any, name: str, value: Any) -> None:
    """As `object.__setattr__`."""
    if not isinstance(owner, Instance):
        raise UnsupportedError(f"assigning to the attribute {name} here cannot be compiled")
    found = class_attribute(owner.cls, name)
    has_dict = overrides(owner.cls, "__dict__") and not hasattr(type(found), "__set__")
    if not (has_dict or isinstance(found, MemberDescriptorType)) or (
        is_foreign(owner.cls) and owner.cls is not SimpleNamespace
    ):
        raise UnsupportedError(f"assigning to the attribute {name} of {owner.describe()} cannot be compiled")
    if not (owner.origin and name not in owner.stored and ev.outside.was_read(owner.origin, name, value)):
        ev.state.before_change(owner)
        owner.stored[name] = value


def construct(ev: Evaluation, cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if cls in _PURE_CLASSES:
        return in_python(cls, *as_constant(list(args), fix_floats=False), **kwargs)
    if cls is np.errstate and all(mode in ("ignore", "warn", None) for mode in kwargs.values()):
        return Instance(cls)
    if cls is SimpleNamespace and not args:
        return Instance(cls, stored=dict(kwargs))
    if is_namedtuple(cls) and all("_fields" in vars(c) or "__new__" not in vars(c) for c in cls.__mro__[:-2]):
        made = in_python(cls, *args, **kwargs)
        return rebuilt(made, [x if any(x is y for y in (*args, *kwargs.values())) else _default(ev, x) for x in made])
    is_plain = type(cls) in (type, abc.ABCMeta) and class_attribute(cls, "__new__") is object.__new__
    if not is_plain or is_foreign(cls) or inspect.isabstract(cls) or overrides(cls, "__del__"):
        raise UnsupportedError(f"a call of {cls.__name__} cannot be compiled")
    instance, init = Instance(cls), class_attribute(cls, "__init__")
    if dataclasses.is_dataclass(cls) and isinstance(init, FunctionType) and init.__code__.co_filename == "<string>":
        _fill_dataclass(ev, instance, init, args, kwargs)
    elif init is not object.__init__ or args or kwargs:
        call_method(ev, instance, "__init__", *args, **kwargs)
    return instance


def _default(ev: Evaluation, real: Any) -> Any:
    return real if is_constant(real) else ev.outside.adopt(real)


def _fill_dataclass(ev: Evaluation, instance: Instance, init: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """What the generated `__init__` does; it has no source."""
    given = in_python(inspect.signature(init).bind, None, *args, **kwargs).arguments
    fields = dataclasses.fields(instance.cls)
    if len(fields) != len(instance.cls.__dataclass_fields__) and overrides(instance.cls, "__post_init__"):  # type: ignore[attr-defined]
        raise UnsupportedError(f"a call of {instance.cls.__name__} cannot be compiled")
    for field in fields:
        if field.name in given:
            instance.stored[field.name] = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            instance.stored[field.name] = ev.call(field.default_factory)
        elif field.default is not dataclasses.MISSING:
            instance.stored[field.name] = _default(ev, field.default)
    if overrides(instance.cls, "__post_init__"):
        call_method(ev, instance, "__post_init__")


@dataclasses.dataclass(eq=False)
class Super(Opaque):
    receiver: Instance
    bases: Sequence[type]

    def describe(self) -> str:
        return "super()"

    def attribute(self, ev: Operations, name: str) -> Any:
        assert isinstance(ev, Evaluation)
        base = next((base for base in self.bases if name in vars(base)), object)
        if base is object and name in ("__init__", "__setattr__"):
            return Partial(getattr(object, name), (self.receiver,))
        return bind(ev, self.receiver, base, name, vars(base).get(name, UNBOUND))
