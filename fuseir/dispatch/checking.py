"""FUSEIR_CHECK: runs NumPy beside compiled code, and raises on a difference.

Exact programs have to give NumPy's bits. Any other is allowed a few times NumPy's own error, which is
measured by running it again in wider precision, and on arguments that are a few ULP off.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np

from fuseir import pipeline
from fuseir.errors import MismatchError
from fuseir.frontend import adapters, entry
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.values import is_namedtuple
from fuseir.ir.convention import is_writeable
from fuseir.tolerance import with_empties_filled

Leaves = dict[str, Any]
_MARGIN = 8
_ULP = 16
_WIDER = {"e": np.float64, "f": np.float64, "d": np.longdouble, "F": np.complex128, "D": np.clongdouble}
_REFUSED = object()


class Checked:
    """A variant that compares each of its calls with NumPy. The caller sees what the compiled code did."""

    otherwise: Callable[..., Any]

    def __init__(self, signature: entry.Signature, capture: Capture, variant: FunctionType, fast_math: bool) -> None:
        self.function, self.variant = signature.function, variant
        self.read = entry.reader(signature, capture.guards, capture.origins)
        for each in (self.variant, self.read):
            entry.set_otherwise(each, lambda *_, **__: _REFUSED)
        self.signature, function = signature, capture.traced.function
        # Both fields would keep the first call's arrays alive.
        self.capture = dataclasses.replace(capture, inputs=[], standalone=lambda: function)
        self.labels = [each.label for each in capture.origins]
        self.owners = entry.reader(signature, capture.guards, capture.stores_to)
        ops = list(capture.traced.function.body.walk())
        is_complex = any(value.type.dtype.kind == "c" for op in ops for value in op.results)
        self.is_exact = not (fast_math or is_complex) and all(op.definition.exact for op in ops)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (inputs := self.read(*args, **kwargs)) is _REFUSED:
            return self.otherwise(*args, **kwargs)
        arrays = {k: x for k, x in zip(self.labels, inputs, strict=True) if type(x) is np.ndarray and is_writeable(x)}
        owners = self.owners(*args, **kwargs)
        before = _Saved(list(arrays.values()), owners)
        if (result := self.variant(*args, **kwargs)) is _REFUSED:
            return self.otherwise(*args, **kwargs)
        found, after = _observed(result, arrays, owners), _Saved(list(arrays.values()), owners)

        def reference(change: Callable[[Any], Any] | None) -> Leaves:
            before.restore()
            if not change:
                return _observed(self.function(*args, **kwargs), arrays, owners)
            changed: dict[int, Any] = {}
            new_args, new_kwargs = _mapped((args, kwargs), lambda x: changed.setdefault(id(x), change(x)))
            try:
                returned = self.function(*new_args, **new_kwargs)
            except Exception:  # not all of NumPy takes long doubles
                return {}
            return _observed(returned, {k: changed.get(id(x), x) for k, x in arrays.items()}, owners)

        def rerun(variant: FunctionType) -> Leaves:
            before.restore()
            return _observed(variant(*args, **kwargs), arrays, owners)

        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                expected = reference(None)
                if _difference(found, expected, None) and self._with_empties_filled:
                    _excuse_unwritten(found, expected, *map(rerun, self._with_empties_filled))
                if _difference(found, expected, None):
                    others = None if self.is_exact else [reference(_widened), reference(_nudged), reference(_nudged)]
                    if problem := _difference(found, expected, others):
                        raise MismatchError(f"{self.function.__qualname__} differs from NumPy: {problem}")
        finally:
            after.restore()
        return result

    @cached_property
    def _with_empties_filled(self) -> list[FunctionType]:
        traced = self.capture.traced
        built = (pipeline.build(f, traced.convention, pipeline.Options()) for f in with_empties_filled(traced.function))
        return [entry.compiled_entry(self.signature, self.capture, traced.adapt(each.call)) for each in built]


def _excuse_unwritten(found: Leaves, expected: Leaves, one: Leaves, other: Leaves) -> None:
    """Elements that change with the contents of `np.empty` are right whatever they hold."""
    for path, got in found.items():
        if isinstance(got, np.ndarray) and all(
            np.shape(run.get(path, 0)) == got.shape for run in (expected, one, other)
        ):
            a, b = one[path], other[path]
            np.copyto(got, expected[path], "unsafe", where=(a != b) & ((a == a) | (b == b)))


class _Saved:
    """The contents of the arrays and other objects that a call may change."""

    def __init__(self, arrays: Sequence[Any], owners: Sequence[Any]) -> None:
        self.arrays = [(each, each.copy()) for each in arrays]
        self.owners: list[tuple[Any, Any]] = [
            (each, copy.copy(each) if isinstance(each, (list, dict)) or _is_frame(each) else _attributes(each))
            for each in owners
        ]

    def restore(self) -> None:
        for array, contents in self.arrays:
            array[...] = contents
        for owner, contents in self.owners:
            if isinstance(owner, list):
                owner[:] = contents
            elif _is_frame(owner):  # its columns lie a level deeper than its attributes
                vars(owner).update(vars(copy.copy(contents)))
            elif isinstance(owner, dict) or hasattr(owner, "__dict__"):
                store = owner if isinstance(owner, dict) else vars(owner)
                store.clear()
                store.update(contents)
            else:
                for name, value in contents.items():
                    object.__setattr__(owner, name, value)


def _is_frame(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "DataFrame", None)


def _attributes(owner: Any) -> dict[str, Any]:
    if _is_frame(owner):
        return dict(owner.items())
    if hasattr(owner, "__dict__"):
        return dict(vars(owner))
    slots = (name for cls in type(owner).__mro__ for name in vars(cls).get("__slots__", ()))
    return {name: getattr(owner, name) for name in slots if hasattr(owner, name)}


def _observed(result: Any, arrays: dict[str, Any], owners: Sequence[Any]) -> Leaves:
    stored = [each if isinstance(each, (list, dict)) else _attributes(each) for each in owners]
    roots = {"the result": result, **arrays, **{f"the changed object {at}": x for at, x in enumerate(stored)}}
    return {path: leaf for name, root in roots.items() for path, leaf in _leaves(root, name, 0)}


def _leaves(tree: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if _is_frame(tree) or (dataclasses.is_dataclass(tree) and not isinstance(tree, type)):
        tree = _attributes(tree)
    elif adapters.is_labelled_array(tree):
        tree = tree.to_numpy()
    if isinstance(tree, (list, tuple, dict)) and depth < 16:
        yield f"the length of {path}", len(tree)
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(item, f"{path}[{key!r}]", depth + 1)
    elif isinstance(tree, (np.ndarray, np.generic, int, float, complex, str, type(None))):
        yield path, tree.copy() if isinstance(tree, np.ndarray) else tree


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    if type(tree) is dict:
        return {key: _mapped(item, change) for key, item in tree.items()}
    if type(tree) in (list, tuple) or is_namedtuple(type(tree)):
        items = [_mapped(item, change) for item in tree]
        return items if type(tree) is list else tuple.__new__(type(tree), items)
    is_inexact = (type(tree) is np.ndarray or isinstance(tree, np.generic)) and tree.dtype.char in _WIDER
    return change(tree) if is_inexact else tree


def _widened(x: Any) -> Any:
    return x.astype(_WIDER[x.dtype.char])


def _nudged(x: Any) -> Any:
    nudged = x.copy("K") if isinstance(x, np.ndarray) else x
    nudged *= (1 + 2 * np.finfo(x.dtype).eps * np.random.default_rng().choice([-1, 1], x.shape)).astype(x.dtype)
    return nudged


def _difference(found: Leaves, expected: Leaves, others: Sequence[Leaves] | None) -> str | None:
    """`others` are further runs of NumPy, which show how much rounding matters. Without them, nothing may differ."""
    for path, want in expected.items():
        got = found.get(path, NotImplemented)
        if type(got) is not type(want):
            return f"{path} is a {type(got).__name__}, not a {type(want).__name__}"
        a, b = np.asarray(got), np.asarray(want)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{path} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
        wrong = (a != b) & ((a == a) | (b == b))
        for_comparison = [
            np.asarray(run[path]) for run in others or () if np.shape(run.get(path, [None])) == b.shape and path in run
        ]
        if others is not None and b.dtype.kind in "fc":
            spreads = [_largest(other - b) for other in for_comparison]
            limits = np.finfo(b.dtype)
            allowed = _MARGIN * max(spreads, default=0) + _ULP * (limits.eps * _largest(b) + limits.smallest_subnormal)
            wrong &= ~(np.abs(a - b) <= allowed)
        for other in for_comparison:
            wrong &= a != other.astype(a.dtype)
        if wrong.any():
            index = tuple(map(int, np.unravel_index(np.argmax(wrong), a.shape)))
            place = f" at {list(index)} (and in {wrong.sum() - 1} more of {a.size} elements)" if index else ""
            return f"{path} is {a[index]!s}, not {b[index]!s}{place}"
    return None


def _largest(x: Any) -> Any:
    return np.abs(x).max(initial=0, where=np.isfinite(x))
