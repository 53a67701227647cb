"""Operators on any values of a trace."""

from __future__ import annotations

import itertools
import operator
import re
from types import NoneType
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Number, Scalar, StandIn
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.constants import as_constant, is_constant
from fuseir.frontend.model.dynamic_items import dynamic_items, is_row
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.identity import in_order
from fuseir.frontend.model.namespaces import Entry, ancestors, find, is_object
from fuseir.frontend.model.values import UNBOUND, Choice, Instance, Mixed, Opaque, Range, kind_of, parts
from fuseir.frontend.python import iteration, library_calls, objects
from fuseir.frontend.python.library_calls import NUMBER_TYPES, PLAIN_TYPES
from fuseir.frontend.regions import branches

# One with a `*` or a key does not match, since it takes other items.
_CONVERSION = re.compile(r"%[-+ #0]*\d*(?:\.\d*)?[hlL]?[a-zA-Z%]")
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# Python joins and repeats sequences only after every other method has declined.
_LAST_RESORTS = {"add", "iadd", "mul", "rmul", "imul"}
# The types that each built-in type's operators accept.
_OPERANDS: dict[type, tuple[type, ...]] = {
    **{cls: (cls,) for cls in (bool, int, str, bytes, list, tuple, dict, range, NoneType)},
    **dict.fromkeys((set, frozenset), (set, frozenset)),
    float: (int, float),
    complex: (int, float, complex),
}


def binary(ev: Evaluation, name: str, left: Any, right: Any, in_place: bool = False) -> Any:
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if type(left) in PLAIN_TYPES and type(right) in PLAIN_TYPES:
        try:
            return in_python(function, left, right)
        except ProgramError as raised:
            are_constants = type(left) in NUMBER_TYPES and type(right) in NUMBER_TYPES
            raised.is_certain = are_constants and isinstance(raised.error, ArithmeticError)
            raise
    if adapted := [x for x in (left, right) if isinstance(x, Adapted)]:
        return max(adapted, key=lambda x: x.priority).operate(name, [left, right], in_place)
    left, right = _beside(left, right), _beside(right, left)
    if isinstance(left, Choice):
        return branches.split(ev, left, lambda x: binary(ev, name, x, x if right is left else right, in_place), right)
    if isinstance(right, Choice):
        return branches.split(ev, right, lambda x: binary(ev, name, left, x, in_place), left)
    result = _overloaded(ev, name, left, right, in_place) if is_object(left) or is_object(right) else UNBOUND
    if result is not UNBOUND:
        return result
    is_numeric = [isinstance(x, (StandIn, np.generic)) or type(x) in NUMBER_TYPES for x in (left, right)]
    if not any(isinstance(x, Array) for x in (left, right)) and not all(is_numeric):
        return _on_containers(ev, name, left, right, in_place)
    return library_calls.apply(ev, function, (left, right), {})


def _beside(x: Any, other: Any) -> Any:
    """A mixed number as one type, if each of its types would be promoted alike beside `other`."""
    if isinstance(x, Mixed) and isinstance(other, (Array, Scalar, np.generic)) and other.dtype.kind in "fc":
        common = np.result_type(x.shared.element.numpy, other.dtype)
        samples = (kind.python_type(0) for kind in x.kinds)
        if all(np.result_type(sample, other.dtype) == common for sample in samples):
            return x.shared
    return x


def _attempts(ev: Evaluation, name: str, left: Any, right: Any, in_place: bool) -> list[tuple[Any, Entry, Any]]:
    """The methods that Python would try for an operator, in its order, each between its receiver and its argument."""
    ours, theirs = objects.class_of(left), objects.class_of(right)
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    forward, backward = find(ev.outside, ours, f"__{name}__"), find(ev.outside, theirs, reflected)
    attempts = [(left, forward, right), (right, backward, left)]
    if ours is theirs:
        del attempts[1 + (name in _MIRRORED) :]
    elif backward and ours in ancestors(ev.outside, theirs):
        inherited = find(ev.outside, ours, reflected)
        if name in _MIRRORED or not inherited or inherited.value is not backward.value:
            attempts.reverse()
    if in_place:
        attempts.insert(0, (left, find(ev.outside, ours, f"__i{name}__"), right))
    return [(receiver, entry, other) for receiver, entry, other in attempts if entry]


def _overloaded(ev: Evaluation, name: str, left: Any, right: Any, in_place: bool) -> Any:
    """The operator's result. UNBOUND if it is for a built-in method to give, and none of the program's has run."""
    has_called = False
    for receiver, entry, other in _attempts(ev, name, left, right, in_place):
        if objects.is_programs(entry):
            has_called, result = True, objects.call_entry(ev, receiver, entry, other)
        elif entry.holder is object:
            result = _default_comparison(ev, entry.name, receiver, other)
        elif _declines(ev, receiver, entry, other):
            continue
        else:
            break
        if isinstance(result, Choice) and any(each is NotImplemented for each in result.options.values()):
            raise UnsupportedError("an operator that gives NotImplemented on some paths only cannot be compiled")
        if result is not NotImplemented:
            return result
    else:
        if name in ("eq", "ne"):
            same = identical(ev, left, right)
            return same if name == "eq" else branches.negate(ev, same)
    instances = [x.describe() for x in (left, right) if isinstance(x, Instance)]
    if instances or has_called:
        raise UnsupportedError(f"arithmetic with {(*instances, 'this object')[0]} cannot be compiled")
    return UNBOUND


def _default_comparison(ev: Evaluation, method: str, receiver: Any, other: Any) -> Any:
    """As `object`'s methods. Its `__ne__` is the opposite of whatever `__eq__` the class has."""
    equals = find(ev.outside, objects.class_of(receiver), "__eq__")
    if method == "__ne__" and equals and equals.holder is not object:
        result = objects.call_method(ev, receiver, "__eq__", other)
        return result if result is NotImplemented else branches.negate(ev, result)
    if method in ("__eq__", "__ne__") and identical(ev, receiver, other) is True:
        return method == "__eq__"
    return NotImplemented


def _declines(ev: Evaluation, receiver: Any, entry: Entry, other: Any) -> bool:
    """Whether a built-in method is known to leave the operation to the other operand."""
    holder, cls = entry.holder, objects.class_of(other)
    if holder is np.ndarray or issubclass(holder, np.generic):
        is_in_place = entry.name.startswith("__i")
        if ufunc := find(ev.outside, cls, "__array_ufunc__"):
            return ufunc.value is None and not is_in_place
        priority = isinstance(receiver, Array) and objects.attribute_or(ev, other, "__array_priority__", 0)
        return bool(kind_of(priority)) and as_constant(priority) > 0
    if holder in (list, tuple, str, bytes) and entry.name.strip("_") in _LAST_RESORTS:
        return True
    if holder not in _OPERANDS or (holder in (str, bytes) and entry.name == "__mod__"):
        return False
    return not issubclass(cls, _OPERANDS[holder])


def unary(ev: Evaluation, name: str, operand: Any) -> Any:
    if isinstance(operand, Opaque):
        return operand.special(ev, f"__{name}__", lambda ev, value: unary(ev, name, value))
    if ev.defines(operand, f"__{name}__"):
        return ev.call_method(operand, f"__{name}__")
    return in_python(getattr(operator, name), operand)


def identical(ev: Evaluation, left: Any, right: Any) -> Any:
    if isinstance(left, Choice) or isinstance(right, Choice):
        choice, other = (left, right) if isinstance(left, Choice) else (right, left)
        return branches.split(ev, choice, lambda option: identical(ev, option, other))
    for x, other in ((left, right), (right, left)):
        if type(other) is bool and isinstance(x, Number) and x.python_type is bool:
            return x == other
    if left is right or is_constant(left) or is_constant(right):
        if kind_of(left) and kind_of(right) and bool not in (type(left), type(right)):
            raise UnsupportedError("`is` between numbers cannot be compiled")
        return left is right
    if any(isinstance(x, Instance) for x in (left, right)) and objects.class_of(left) is not objects.class_of(right):
        return False
    origins = [ev.outside.origins.get(id(x)) for x in (left, right)]
    if origins[0] and origins[1]:
        reals = dict(ev.outside.leaves)
        same = origins[0] in reals and origins[1] in reals and reals[origins[0]] is reals[origins[1]]
        ev.outside.guard_identity(origins[0], origins[1], same)
        return same
    if isinstance(left, Array) and isinstance(right, Array):
        _require_comparable(ev, left, right)
    elif not all(isinstance(x, (list, dict, Instance)) and not is_row(x) for x in (left, right)):
        raise UnsupportedError("`is` between these values cannot be compiled")
    outcome = ev.identities.same(ev.identities.entry(left), ev.identities.entry(right))
    return outcome if isinstance(outcome, bool) else Number(ev.trace, outcome)


def _require_comparable(ev: Evaluation, left: Array, right: Array) -> None:
    """The table numbers stand-ins, and two of those may stand for one array: two inputs, or an item and its source."""
    table = ev.identities
    are_views = left.buffer is right.buffer and not (table.entry(left).which or table.entry(right).which)
    if are_views or (table.is_stored(left.buffer) and table.is_stored(right.buffer)):
        raise UnsupportedError("`is` between these arrays cannot be compiled")
    options = ([x, *(each.value for each in in_order(table.entry(x).candidates))] for x in (left, right))
    for one, other in itertools.product(*([x for x in each if id(x) in ev.outside.origins] for each in options)):
        if one is not other and identical(ev, one, other):
            raise UnsupportedError("`is` cannot be compiled when one array is passed twice")


def contains(ev: Evaluation, container: Any, item: Any) -> Any:
    if ev.defines(container, "__contains__"):
        return ev.call(bool, ev.call_method(container, "__contains__", item))
    if isinstance(container, Opaque) and not isinstance(container, Range):
        return container.special(ev, "__contains__", contains, item)
    if (listed := dynamic_items(container)) and not (listed.kinds and (kind_of(item) or isinstance(item, Mixed))):
        raise UnsupportedError("this search in a list of run-time length cannot be compiled")
    if isinstance(container, Array) or listed:
        return ev.call(bool, ev.call(np.any, library_calls.apply(ev, operator.eq, (container, item), {})))
    if isinstance(container, (list, tuple, set, frozenset, Range)) and (
        not is_constant(item) or any(ev.defines(x, "__eq__") for x in (item, *parts(container)))
    ):
        is_unordered = type(container) is set and (kind_of(item) or isinstance(item, Mixed))
        members = sorted(container, key=repr) if is_unordered else iteration.unpack(ev, container)
        tests = [lambda x=x: x is item or binary(ev, "eq", x, item) for x in members]
        return ev.call(bool, branches.connect(ev, False, tests)) if tests else False
    return in_python(operator.contains, container, as_constant(item))


def _on_containers(ev: Evaluation, name: str, left: Any, right: Any, in_place: bool) -> Any:
    """An operator where no array is involved, and one side at least is not a number."""
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if in_place and name == "add" and isinstance(left, list):
        ev.call(left.extend, right)
        return left
    if name == "add" and type(left) is type(right) is list and (dynamic_items(left) or dynamic_items(right)):
        return _on_containers(ev, name, ev.call(list, left), right, in_place=True)
    if any(isinstance(x, Opaque) or dynamic_items(x) for x in (left, right)):
        raise UnsupportedError("this operation on a value of run-time length cannot be compiled")
    if in_place and isinstance(left, (list, dict, set)):
        ev.state.before_change(left, resized=True)
    if isinstance(left, (str, bytes)):
        if name == "mod" and isinstance(left, str):
            right = _as_text(ev, left, right)
        right = as_constant(right, fix_floats=False) if name in ("mod", "mul") else right
    if name == "mul":
        left, right = (objects.converted(ev, x, "__index__") for x in (left, right))
        left, right = (operator.index(x) if (k := kind_of(x)) and k.dtype.kind in "biu" else x for x in (left, right))
    for number, other in ((left, right), (right, left)):
        if isinstance(number, (Scalar, np.generic)) and isinstance(other, (list, tuple, range)):
            return library_calls.apply(ev, function, (ev.trace.lift(left), ev.trace.lift(right)), {})
        if isinstance(number, (Number, Scalar)):
            if name in ("eq", "ne") and (other is None or isinstance(other, (str, list, tuple, dict))):
                return name == "ne"
            raise UnsupportedError(f"arithmetic between a number and a {type(other).__name__} cannot be compiled")
    are_alike = type(left) is type(right) and type(left) in (tuple, list) and len(left) == len(right)
    if name in ("eq", "ne") and are_alike and (type(left) is tuple or any(map(is_object, (*left, *right)))):
        pairs = zip(left, right, strict=True)
        tests = [lambda a=a, b=b: a is b or binary(ev, "eq", a, b) for a, b in pairs]
        same = ev.call(bool, branches.connect(ev, True, tests)) if tests else True
        return same if name == "eq" else branches.negate(ev, same)
    if name in ("eq", "ne", "lt", "le", "gt", "ge") and any(map(_holds_dynamic_list, (left, right))):
        raise UnsupportedError("comparing lists of run-time length cannot be compiled")
    return in_python(function, left, right)


def _as_text(ev: Evaluation, template: str, values: Any) -> Any:
    """The right operand of `%`, with its text in place of each object that the program gives one."""
    items = values if isinstance(values, tuple) else (values,)
    if not any(ev.defines(each, name) for each in items for name in ("__str__", "__repr__")):
        return values
    conversions = [each[-1] for each in _CONVERSION.findall(template) if each != "%%"]
    if len(conversions) != len(items) or "%" in _CONVERSION.sub("", template):
        raise UnsupportedError("`%` of an object that has its own text compiles only with one item per conversion")
    if any(letter in "ra" and ev.defines(each, "__repr__") for letter, each in zip(conversions, items, strict=True)):
        raise UnsupportedError("`%r` of an object that has its own `__repr__` cannot be compiled")
    pairs = zip(conversions, items, strict=True)
    return tuple(objects.converted(ev, each, "__str__") if letter == "s" else each for letter, each in pairs)


def _holds_dynamic_list(value: Any) -> bool:
    return bool(dynamic_items(value)) or any(map(_holds_dynamic_list, parts(value)))
