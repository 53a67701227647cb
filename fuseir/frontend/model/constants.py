"""Which values are their own real selves, and when two of them are the same."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from enum import Enum
from types import BuiltinFunctionType, EllipsisType, ModuleType, NoneType, NotImplementedType
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Number, Scalar
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.values import (
    rebuilt,
)

_ATOMS = (NoneType, bool, int, float, complex, str, bytes, EllipsisType, NotImplementedType, range)
_FIXED = (np.generic, np.dtype, np.ufunc, np.finfo, np.iinfo, type, Enum, ModuleType, BuiltinFunctionType)


def is_constant(value: Any) -> bool:
    """Whether it is its own real self, and can never change."""
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return (cls := type(value)) in _ATOMS or (issubclass(cls, _FIXED) and not issubclass(cls, np.void))


def same_constant(a: Any, b: Any) -> bool:
    """Stricter than `==`, which confuses 1 with 1.0 and 0.0 with -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) in (tuple, list):
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, np.generic):
        return bool(a.dtype == b.dtype and a.tobytes() == b.tobytes())
    return repr(a) == repr(b) if type(a) in (float, complex, slice, range) else bool(a == b)


def same_items(items: Sequence[Any], known: Sequence[Any]) -> bool:
    return len(items) == len(known) and (all(map(operator.is_, items, known)) or same_constant(list(items), known))


def as_constant(value: Any, fix_floats: bool = True) -> Any:
    """The real object, for Python to hash or to print. A guard fixes what could vary."""
    if is_constant(value):
        return value
    if isinstance(value, (Number, Scalar)) and (fix_floats or value.element.kind in "biu"):
        return value.concrete()
    if isinstance(value, (tuple, list)) and not dynamic_items(value):
        return rebuilt(value, [as_constant(item, fix_floats) for item in value])
    raise UnsupportedError("Python needs a value here that is known only at run time")
