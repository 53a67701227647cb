"""NumPy's wrappers of the program's own functions: `np.errstate` as a decorator, and `np.vectorize`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, layout
from fuseir.frontend.model.adapted import as_data
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.values import Builtin, Choice, Instance, Mixed, kind_of
from fuseir.frontend.python import construction, objects, substitutes

_UNDER_ERRSTATE = np.errstate()(len).__code__
_MODES = ("_all", "_divide", "_over", "_under", "_invalid")
_OPTIONS = ("otypes", "excluded", "signature", "cache")


def lookup(function: Any) -> Callable[..., Any] | None:
    """What to call in its place, with the evaluator and the function before the arguments."""
    cls = function.cls if type(function) is Instance else type(function)
    if cls is FunctionType:
        return _under_errstate if function.__code__ is _UNDER_ERRSTATE else None
    if cls is np.errstate and type(function) is Instance and not function.origin:
        return lambda ev, manager, decorated: decorated
    return _new_vectorize if function is np.vectorize else _vectorized if cls is np.vectorize else None


def _under_errstate(ev: Evaluation, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    cells = zip(_UNDER_ERRSTATE.co_freevars, wrapper.__closure__, strict=True)
    held = {name: cell.cell_contents for name, cell in cells}
    construction.construct(ev, np.errstate, **{name[1:]: getattr(held["self"], name) for name in _MODES})
    return ev.call(ev.outside.adopt(held["func"]), *args, **kwargs)


def _new_vectorize(ev: Evaluation, cls: Any, pyfunc: Any = None, otypes: Any = None, **options: Any) -> Instance:
    if pyfunc is None:
        raise UnsupportedError("np.vectorize without a function cannot be compiled")
    fixed = {key: x if type(x) is set else as_constant(x) for key, x in options.items()}
    model = in_python(np.vectorize, len, as_constant(otypes), **fixed)
    return Instance(cls, stored={"pyfunc": pyfunc, **{name: getattr(model, name) for name in _OPTIONS}})


def _vectorized(ev: Evaluation, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    pyfunc, otypes, excluded, signature, cache = (objects.get_attribute(ev, wrapper, x) for x in ("pyfunc", *_OPTIONS))
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    keys = [key for key in given if key not in excluded]
    if signature is not None or cache is not False or not keys:
        raise UnsupportedError("np.vectorize with a signature or a cache, or without an array, cannot be compiled")

    def on_elements(_: Evaluation, *elements: Any) -> tuple[Any, ...]:
        bound = given | dict(zip(keys, elements, strict=True))
        found = ev.call(pyfunc, *(bound[at] for at in range(len(args))), **{name: bound[name] for name in kwargs})
        results = found if type(found) is tuple and len(found) > 1 else (found,)
        if not all(kind_of(x) or isinstance(x, Mixed) or (isinstance(x, Array) and not x.rank) for x in results):
            raise UnsupportedError("np.vectorize of a function that gives anything but numbers cannot be compiled")
        return results

    function, arrays = Builtin(on_elements), [_as_array(ev, given[key]) for key in keys]

    def filled(dtypes: Sequence[Any]) -> Any:
        for at, each in enumerate(dtypes):
            if isinstance(each, Choice):  # the first element's type is that of them all
                return ev.split(each, lambda dtype, at=at: filled([*dtypes[:at], dtype, *dtypes[at + 1 :]]))  # type: ignore[misc]
        return substitutes.call(ev, substitutes.vectorized, function, arrays, tuple(dtypes))

    return filled(substitutes.call(ev, substitutes.first_types, function, arrays) if otypes is None else otypes)


def _as_array(ev: Evaluation, value: Any) -> Array:
    """The items of a list would keep their own types, and the result would follow another memory order."""
    if kind_of(value := as_data(value)) or isinstance(value, Array):
        array = ev.trace.array(value)
        if array.order == layout.c_order(array.rank):
            return array
    raise UnsupportedError("np.vectorize of anything but numbers and arrays in C order cannot be compiled")
