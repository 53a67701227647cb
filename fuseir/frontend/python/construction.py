"""Calls of classes."""

from __future__ import annotations

import dataclasses
import inspect
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.namespaces import Entry, ancestors, find
from fuseir.frontend.model.outside import is_open
from fuseir.frontend.model.values import UNBOUND, Instance, is_namedtuple, rebuilt
from fuseir.frontend.python import objects

_PURE_CLASSES = (np.dtype, np.finfo, np.iinfo, str, frozenset)


def has_builtin_constructor(ev: Evaluation, cls: type) -> bool:
    entries = (find(ev.outside, cls, name) for name in ("__new__", "__init__"))
    is_written = any(entry and isinstance(entry.value, (FunctionType, staticmethod)) for entry in entries)
    return not (is_written or ev.defines(cls, "__call__"))


def construct(ev: Evaluation, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """As `type.__call__`."""
    if cls in _PURE_CLASSES:
        return in_python(cls, *as_constant(list(args), fix_floats=False), **kwargs)
    if cls is np.errstate and all(mode in ("ignore", "warn", None) for mode in kwargs.values()):
        return Instance(cls)
    if cls is SimpleNamespace and not args:
        return Instance(cls, stored=dict(kwargs))
    call, new = find(ev.outside, type(cls), "__call__"), find(ev.outside, cls, "__new__")
    assert call and new
    if not (is_open(cls) or is_namedtuple(cls)) or not (call.holder is type or objects.is_programs(call)):
        raise _refusal(cls)
    if new.holder is object:
        made = new_object(ev, cls)
    elif type(new.value) is BuiltinFunctionType:
        raise _refusal(cls)
    else:
        made = ev.call(objects.bind(ev, new, None, cls), cls, *args, **kwargs)
    if cls in ancestors(ev.outside, actual := objects.class_of(made)):
        init = find(ev.outside, actual, "__init__")
        assert init
        if _is_generated(init):
            _fill_dataclass(ev, made, init, args, kwargs)
        elif init.holder is object:
            if new.holder is object and (args or kwargs):
                raise _refusal(cls)
        elif objects.call_entry(ev, made, init, *args, **kwargs) is not None:
            raise _refusal(cls)
    return made


def _refusal(cls: type) -> UnsupportedError:
    return UnsupportedError(f"a call of {cls.__name__} cannot be compiled")


def new_object(ev: Evaluation, cls: type) -> Instance:
    """As `object.__new__`."""
    news = (vars(base).get("__new__") for base in cls.__mro__[:-1])
    has_builtin_base = any(type(each) is BuiltinFunctionType for each in news)
    if has_builtin_base or not is_open(cls) or inspect.isabstract(cls) or find(ev.outside, cls, "__del__"):
        raise _refusal(cls)
    return Instance(cls)


def new_tuple(ev: Evaluation, cls: type, items: Any) -> Any:
    """As `tuple.__new__`."""
    if not is_namedtuple(cls) or type(items) is not tuple:
        raise _refusal(cls)
    return rebuilt(tuple.__new__(cls), items)


def _is_generated(init: Entry) -> bool:
    is_dataclass = "__dataclass_fields__" in vars(init.holder)
    return is_dataclass and type(init.value) is FunctionType and init.value.__code__.co_filename == "<string>"


def _fill_dataclass(ev: Evaluation, instance: Any, init: Entry, args: Any, kwargs: dict[str, Any]) -> None:
    """What the generated `__init__` does; it has no source."""
    cls: Any = init.holder
    signature, fields = inspect.signature(init.value), dataclasses.fields(cls)
    given = in_python(signature.bind, None, *args, **kwargs).arguments
    parameters = list(signature.parameters.values())[1:]
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]

    def argument(name: str) -> Any:
        from_end = len(positional) - positional.index(name) if name in positional else None
        return given[name] if name in given else ev.outside.default(ev.outside.adopt(init.value), name, from_end)

    assign = objects.store_attribute if cls.__dataclass_params__.frozen else objects.set_attribute
    for field in fields:
        value = UNBOUND
        if field.default_factory is not dataclasses.MISSING and field.name not in given:
            value = ev.call(field.default_factory)
        elif field.init:
            value = argument(field.name)
        elif field.default is not dataclasses.MISSING and "__slots__" in vars(cls):
            value = ev.outside.adopt(field.default)
        if value is not UNBOUND:
            assign(ev, instance, field.name, value)
    if "__post_init__" in init.value.__code__.co_names:
        only_for_init = signature.parameters.keys() - {field.name for field in fields}
        extras = [argument(name) for name in cls.__dataclass_fields__ if name in only_for_init]
        ev.call(objects.get_attribute(ev, instance, "__post_init__"), *extras)
