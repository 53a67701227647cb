"""Python's functions that ask about an object's type and attributes, or reach into `object` and `type`."""

from __future__ import annotations

import abc
import dataclasses
import functools
import typing
from collections.abc import Callable
from types import UnionType
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import StandIn
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.guards import Computed, Test
from fuseir.frontend.model.namespaces import ancestors, find
from fuseir.frontend.model.outside import is_open
from fuseir.frontend.model.values import UNBOUND, Builtin, Choice, Closure, Instance, Opaque, Partial
from fuseir.frontend.python import construction, objects
from fuseir.frontend.regions import branches


def _type(ev: Evaluation, value: Any) -> Any:
    return value.python_type(ev) if isinstance(value, Opaque) else objects.class_of(value)


def _any_of(ev: Evaluation, classes: Any, test: Callable[[type], Any]) -> Any:
    """Whether `test` holds for a class, or for one of a tuple or union of them."""
    if isinstance(classes, Instance) and classes.origin and not is_open(classes.cls):  # an alias from `typing`
        ev.outside.guard(classes.origin, Test.IS, classes.real, classes.origin.label)
        classes = classes.real
    if (origin := typing.get_origin(classes)) in (UnionType, typing.Union):
        classes = typing.get_args(classes)
    elif origin and not typing.get_args(classes):
        classes = origin
    if type(classes) is tuple:
        tests = [functools.partial(_any_of, ev, each, test) for each in classes]
        return branches.connect(ev, False, tests) if tests else False
    if not issubclass(type(classes), type):
        raise UnsupportedError("a test for this kind of type cannot be compiled")
    return test(classes)


def _isinstance(ev: Evaluation, value: Any, classes: Any) -> Any:
    if isinstance(value, Choice):
        return branches.split(ev, value, lambda option: _isinstance(ev, option, classes))
    actual = _type(ev, value)

    def test(cls: type) -> Any:
        if actual is cls:
            return True
        if ev.defines(cls, "__instancecheck__"):
            return ev.call(bool, ev.call_method(cls, "__instancecheck__", value))
        if vars(cls).get("_is_protocol"):
            return _follows_protocol(ev, value, cls)
        is_derived = _issubclass if issubclass(type(cls), abc.ABCMeta) else _inherits
        claimed = objects.get_attribute(ev, value, "__class__") if ev.defines(value, "__class__") else actual
        tests = [functools.partial(is_derived, ev, each, cls) for each in dict.fromkeys((actual, claimed))]
        return branches.connect(ev, False, tests)

    return _any_of(ev, classes, test)


def _inherits(ev: Evaluation, derived: type, cls: type) -> bool:
    return any(base is cls for base in ancestors(ev.outside, derived))


def _issubclass(ev: Evaluation, derived: Any, classes: Any) -> Any:
    def test(cls: type) -> Any:
        if ev.defines(cls, "__subclasscheck__"):
            return ev.call(bool, ev.call_method(cls, "__subclasscheck__", derived))
        holds = in_python(issubclass, as_constant(derived), cls)
        ancestors(ev.outside, derived)
        if not holds and issubclass(type(cls), abc.ABCMeta) and (is_open(derived) or is_open(cls)):
            # An abstract class keeps its answers, but forgets each "no" when any class is registered.
            token = Computed(abc.get_cache_token, ())
            ev.outside.guard(token, Test.EQUALS, abc.get_cache_token(), f"what is registered with {cls.__name__}")
        return holds

    return _any_of(ev, classes, test)


def _follows_protocol(ev: Evaluation, value: Any, protocol: Any) -> Any:
    """Versions of Python differ on hooks, descriptors and members that are None, so those are left to it."""
    cls = _type(ev, value)
    if _inherits(ev, cls, protocol) and protocol._is_runtime_protocol:
        return True
    names = getattr(protocol, "__protocol_attrs__", None) or typing._get_protocol_attrs(protocol)  # type: ignore[attr-defined]
    is_hooked = any(ev.defines(value, name) for name in ("__getattr__", "__getattribute__"))
    if protocol._is_runtime_protocol and not is_hooked:
        members = [_member(ev, value, name) for name in sorted(names)]
        if any(each is UNBOUND for each in members):
            is_for_methods = all(callable(getattr(protocol, name, None)) for name in names)
            return is_for_methods and _issubclass(ev, cls, protocol)
        if not any(each is None for each in members):
            return True
    raise UnsupportedError(f"this test for {protocol.__name__} cannot be compiled")


def _member(ev: Evaluation, value: Any, name: str) -> Any:
    """UNBOUND or None if the attribute is, and otherwise anything."""
    entry = find(ev.outside, _type(ev, value), name)
    if isinstance(value, StandIn) or (entry and not is_open(entry.holder) and callable(entry.value)):
        return entry.value if entry else UNBOUND
    return objects.attribute_or(ev, value, name, UNBOUND)


def _callable(ev: Evaluation, value: Any) -> Any:
    if isinstance(value, Choice):
        return branches.split(ev, value, lambda option: _callable(ev, option))
    return isinstance(value, (Closure, Partial, Builtin)) or bool(find(ev.outside, _type(ev, value), "__call__"))


def _name(name: Any) -> str:
    if type(name) is not str:
        raise UnsupportedError("the name of an attribute has to be a constant string")
    return name


def _getattr(ev: Evaluation, owner: Any, name: str, default: Any = UNBOUND, /) -> Any:
    if default is UNBOUND:
        return objects.get_attribute(ev, owner, _name(name))
    return objects.attribute_or(ev, owner, _name(name), default)


def _hasattr(ev: Evaluation, owner: Any, name: str, /) -> Any:
    if isinstance(owner, Choice):
        return branches.split(ev, owner, lambda option: _hasattr(ev, option, name))
    if isinstance(owner, StandIn):
        return hasattr(owner.python_type, _name(name))
    return objects.attribute_or(ev, owner, _name(name), UNBOUND) is not UNBOUND


def _super(ev: Evaluation, *args: Any) -> objects.Super:
    after, receiver = args or (ev.load("__class__"), ev.load(ev.frame.definition.parameters[0]))
    if issubclass(type(receiver), type) and _inherits(ev, receiver, after):
        return objects.Super(None, receiver, after)
    if not _inherits(ev, cls := objects.class_of(receiver), after):
        raise UnsupportedError("this use of super() cannot be compiled")
    return objects.Super(receiver, cls, after)


def _replace(ev: Evaluation, old: Any, /, **changes: Any) -> Any:
    if not isinstance(old, Instance):
        raise UnsupportedError("this use of dataclasses.replace cannot be compiled")
    names = [field.name for field in in_python(dataclasses.fields, old.cls) if field.init and field.name not in changes]
    return ev.call(old.cls, **{name: objects.get_attribute(ev, old, name) for name in names}, **changes)


def _update_wrapper(ev: Evaluation, wrapped: Any, wrapper: Any) -> Any:
    if not (isinstance(wrapper, Closure) and wrapper.frame):
        raise UnsupportedError("functools.wraps of anything but a new function cannot be compiled")
    wrapper.attributes["__wrapped__"] = wrapped
    return wrapper


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    type: _type,
    isinstance: _isinstance,
    issubclass: _issubclass,
    callable: _callable,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda ev, owner, name, value: objects.set_attribute(ev, owner, _name(name), value),
    super: _super,
    typing.cast: lambda ev, typ, val: val,
    dataclasses.replace: _replace,
    functools.wraps: lambda ev, wrapped: Partial(Builtin(_update_wrapper), (wrapped,)),
    object.__new__: construction.new_object,
    object.__init__: lambda ev, owner: None,
    object.__getattribute__: lambda ev, owner, name: objects.object_attribute(ev, owner, _name(name)),
    object.__setattr__: lambda ev, owner, name, value: objects.store_attribute(ev, owner, _name(name), value),
    tuple.__new__: construction.new_tuple,
    vars(type)["__call__"]: construction.construct,
    vars(type)["__getattribute__"]: lambda ev, cls, name: objects.class_attribute(ev, cls, _name(name)),
}
