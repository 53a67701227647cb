"""Reads the dicts and slots of classes and objects as CPython does, and guards what it finds and does not find.

Nothing here runs a descriptor or a hook, and neither do the guards.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple

from fuseir.errors import UnsupportedError
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.guards import Computed, Known, Source, Test
from fuseir.frontend.model.outside import Outside, dict_of, hook_of, is_open
from fuseir.frontend.model.values import UNBOUND, Instance, class_attribute

_mro_of = vars(type)["__mro__"].__get__


class Entry(NamedTuple):
    """What a class has under a name. If it is a descriptor or None, every call finds this very object."""

    holder: type
    name: str
    value: Any

    @property
    def label(self) -> str:
        return f"{self.holder.__name__}.{self.name}"


def is_object(value: Any) -> bool:
    """Whether the program may have given it special methods. A named tuple, an enum or a class can have them too."""
    cls = type(value)
    return cls is Instance or (issubclass(cls, (tuple, Enum, type)) and is_open(cls))


def ancestors(outside: Outside, cls: type) -> tuple[type, ...]:
    """The class and its bases, in the order of lookup."""
    mro: tuple[type, ...] = _mro_of(cls)
    if is_open(cls) and outside.is_first((id(cls), "__mro__")):
        label = f"the bases of {cls.__name__}"
        if is_open(type(cls)) and find(outside, type(cls), "__getattribute__").holder is not type:  # type: ignore[union-attr]
            outside.guard(Computed(_mro_of, (Known(cls),)), Test.IS, mro, label)
        else:
            outside.guard(Known(cls).attribute("__mro__"), Test.IS, mro, label, ((cls, "__mro__", mro),))
    return mro


def find(outside: Outside, cls: type, name: str, after: type | None = None) -> Entry | None:
    """From the first base of `cls` that has the name. `super` starts `after` one of them."""
    key = id(cls), name, id(after)
    if key not in outside.entries:
        bases = ancestors(outside, cls)
        outside.entries[key] = _search(outside, bases[bases.index(after) + 1 :] if after else bases, name)
    return outside.entries[key]  # type: ignore[no-any-return]


def _search(outside: Outside, bases: Sequence[type], name: str) -> Entry | None:
    for base in bases:
        value = _guarded(outside, base, name) if is_open(base) else vars(base).get(name, UNBOUND)
        if value is not UNBOUND:
            return Entry(base, name, value)
    return None


def _guarded(outside: Outside, cls: type, name: str) -> Any:
    members, label = dict_of(cls), f"{cls.__name__}.{name}"
    value = members.get(name)
    if value is None or _is_descriptor(outside, value):
        outside.pin(members, name, label)
    else:  # data may change, but not into a descriptor
        basis = ((members, name, value),) if is_constant(value) else None
        outside.guard(Known(members).item(name), Test.HAS_TYPE, type(value), f"the type of {label}", basis)
    return members.get(name, UNBOUND)


def _is_descriptor(outside: Outside, value: Any) -> bool:
    return find(outside, type(value), "__get__") is not None or is_data_descriptor(outside, value)


def is_data_descriptor(outside: Outside, value: Any) -> bool:
    return any(find(outside, type(value), name) for name in ("__set__", "__delete__"))


def value_of(outside: Outside, entry: Entry) -> Any:
    """The entry as a value of the trace."""
    if is_open(entry.holder) and not (entry.value is None or _is_descriptor(outside, entry.value)):
        return outside.entry(dict_of(entry.holder), entry.name, entry.label)
    return entry.value if is_constant(entry.value) else outside.adopt(entry.value)


def is_field(value: Any) -> bool:
    """Whether it is the descriptor of a slot."""
    return type(value) is MemberDescriptorType


def field(outside: Outside, owner: Instance, descriptor: Any) -> Any:
    """What a descriptor that is written in C, and only reads, gives. UNBOUND if the field is empty."""
    name = descriptor.__name__
    if name in owner.stored or not owner.origin:
        return owner.stored.get(name, UNBOUND)
    source = Computed(_field_or_unbound, (Known(descriptor), owner.origin), label=f"{owner.origin.label}.{name}")
    if (real := _field_or_unbound(descriptor, owner.real)) is UNBOUND:
        return outside.load(real, source)
    return outside.load(real, _directly(outside, owner, name) or source)


def _field_or_unbound(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return UNBOUND


def _directly(outside: Outside, owner: Instance, name: str) -> Source | None:
    """`owner.name`, for a field, if reading it that way can reach no hook."""
    hook = find(outside, owner.cls, "__getattribute__")
    if not owner.origin or not hook or is_open(hook.holder):
        return None
    may_fall_back = name != "__dict__" and find(outside, owner.cls, "__getattr__")
    return None if may_fall_back else owner.origin.attribute(name)


def _namespace(outside: Outside, owner: Instance) -> tuple[dict[str, Any], Source] | None:
    """The real `__dict__` of an object from outside, and how each call finds it."""
    if owner.origin and id(owner.real) not in outside.namespaces and (getter := _dict_getter(owner)):
        members, is_fixed = getter(owner.real), is_constant(owner.real) or hook_of(owner.real)
        source = Known(members) if is_fixed else _directly(outside, owner, "__dict__")
        source = replace(source or Computed(getter, (owner.origin,)), label=f"{owner.origin.label}.__dict__")
        outside.fetch(source)
        outside.namespaces[id(owner.real)] = members, source
    return outside.namespaces.get(id(owner.real))


def _dict_getter(owner: Instance) -> Callable[[Any], Any] | None:
    if issubclass(owner.cls, threading.local):
        return lambda real: threading.local.__getattribute__(real, "__dict__")
    if type(descriptor := class_attribute(owner.cls, "__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
        return descriptor.__get__  # type: ignore[no-any-return]
    if owner.cls.__dictoffset__:
        raise UnsupportedError(f"an attribute of {owner.describe()} cannot be compiled")
    return None


def own(outside: Outside, owner: Instance, name: str) -> Any:
    """What the object's own dict has under the name, or UNBOUND."""
    if name in owner.stored:
        return owner.stored[name]
    if not (namespace := _namespace(outside, owner)):
        return UNBOUND
    members, source = namespace
    assert owner.origin
    label = f"{owner.origin.label}.{name}"
    if (copy := outside.copy_of(members)) is not None:
        return copy.get(name, UNBOUND)
    if type(members) is not dict:  # Python goes past the methods of a subclass
        arguments = source, Known(name), Known(UNBOUND)
        return outside.load(dict.get(members, name, UNBOUND), Computed(dict.get, arguments, label=label))
    if isinstance(source, Known):
        return outside.entry(members, name, label)
    if name in members:
        return outside.load(members[name], source.item(name, label))
    outside.guard(source, Test.LACKS_KEY, name, f"whether {label} exists")
    return UNBOUND


def as_dict(outside: Outside, owner: Instance) -> Any:
    """`owner.__dict__`. From here on, the object's attributes are that dict's items."""
    if not (namespace := _namespace(outside, owner)):
        raise UnsupportedError(f"the __dict__ of {owner.describe()} cannot be compiled")
    return outside.load(*namespace)


def store_of(outside: Outside, owner: Instance) -> Any:
    """What has to change when an attribute does: the object, or its dict if the program holds that."""
    namespace = _namespace(outside, owner)
    copy = outside.copy_of(namespace[0]) if namespace else None
    return owner if copy is None else copy


def current(outside: Outside, owner: Instance, name: str) -> Any:
    """What an attribute of an object from outside gave before the call stored to it, or UNBOUND."""
    entry, pristine = find(outside, owner.cls, name), Instance(owner.cls, owner.origin, owner.real)
    if entry and is_field(entry.value):
        return field(outside, pristine, entry.value)
    found = own(outside, pristine, name)
    is_class_data = found is UNBOUND and entry and not _is_descriptor(outside, entry.value)
    return value_of(outside, entry) if entry and is_class_data else found


def is_inherited(outside: Outside, owner: Instance, name: str) -> bool:
    """Whether an object from outside had this attribute from its class, before the call stored to it."""
    if not owner.origin or not (entry := find(outside, owner.cls, name)) or is_field(entry.value):
        return False
    return own(outside, Instance(owner.cls, owner.origin, owner.real), name) is UNBOUND


def was_read(outside: Outside, owner: Instance, name: str, value: Any) -> bool:
    """Whether `value` came from this attribute of an object from outside."""
    assert owner.origin
    _, members = outside.namespaces.get(id(owner.real), (None, owner.origin))
    return outside.origins.get(id(value)) in (members.item(name), owner.origin.attribute(name))


def guard_apart(outside: Outside) -> None:
    """A store to an attribute would have been seen through the object's dict, and the other way round."""
    dicts = [each for each in outside.containers.values() if isinstance(each.copy, dict)]
    known = outside.namespaces
    instances = [(each, *known[id(each.real)]) for each in outside.instances if id(each.real) in known]
    for instance, members, source in instances:
        is_shared = sum(members is other for _, other, _ in instances) > 1
        if instance.stored and (is_shared or outside.copy_of(members) is not None):
            raise UnsupportedError(f"a store to {instance.describe()} whose __dict__ has another name")
        for external in dicts:
            if external.copy is not outside.copy_of(members) and (instance.stored or external.has_changed()):
                outside.guard_identity(source, external.origin, same=False)
