"""Holds `jit` to plain NumPy: values, types, aliasing, memory order, writes and exceptions."""

import itertools
import json
import linecache
import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np

import fuseir
from tests.fuzz.cases import random_array
from tests.fuzz.oracle import Finding, difference

_HEADER, _SIGNATURE = "# fuzz: ", "def fuzzed(a, b, k, t, seen):"
_INEXACT_WORDS = ("exp", "tanh", "mean", "var", "sqrt")
_MOST_LOOKS = 200_000
_serial_numbers = itertools.count()


@dataclass(frozen=True)
class NumpyCase:
    lines: list
    arrays: list  # the dtype, shape and layout of `a` and `b`
    calls: list  # the sizes n and m, and the scalars k and t; with "alias", `b` is that view of `a`
    suffix, comment = ".txt", "#"

    def source(self):
        return "\n    ".join([_SIGNATURE, *self.lines]) + "\n"

    def text(self):
        return f"{_HEADER}{json.dumps([self.arrays, self.calls])}\n{self.source()}"

    @staticmethod
    def read(text):
        settings, _, body = text.partition(_HEADER)[2].partition(f"\n{_SIGNATURE}\n")
        return NumpyCase([line[4:] for line in body.splitlines()], *json.loads(settings))

    def function(self, file="<fuzzed>"):
        scope = {"np": np, "__name__": "fuzzed"}
        exec(compile(self.source(), file, "exec"), scope)
        return scope["fuzzed"]

    def arguments(self, call):
        random = np.random.default_rng([call["n"], call["m"], abs(call["k"])])
        a, b = (_array(random, call, **each) for each in self.arrays)
        return [a, eval(call["alias"], {"a": a}) if "alias" in call else b, call["k"], call["t"], []]

    def smaller(self):
        yield from (replace(self, calls=_without(self.calls, at)) for at in range(len(self.calls)))
        for at in reversed(range(len(self.lines))):
            yield from (replace(self, lines=[*self.lines[:at], f"return {name},"]) for name in ("a", f"v{at - 1}"))
            yield from (replace(self, lines=self.lines[:at] + self.lines[at + count :]) for count in (1, 2, 3))
        for name in self.lines[-1].removeprefix("return").split():
            yield replace(self, lines=[*self.lines[:-1], f"return {name}"])
        yield replace(self, arrays=[each | {"layout": "C"} for each in self.arrays])


def _without(items, at):
    return items[:at] + items[at + 1 :]


def _array(random, call, dtype, shape, layout):
    array = np.asarray(random_array(random, "w", np.dtype(dtype), [int(call.get(letter, letter)) for letter in shape]))
    if not shape or layout in "CF":
        return array.copy("F" if layout == "F" else "C")
    return array[::-1].copy()[::-1] if layout == "reversed" else array.repeat(2, axis=-1)[..., ::2]


@dataclass
class Outcome:
    arguments: list
    results: tuple = ()
    error: Exception | None = None
    is_bounded: bool = True  # no variable grew large, and it ended soon
    is_exact: bool = True  # every float was a small multiple of 1/16, so that no sum was rounded


def _run(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            return Outcome(arguments, function(*arguments))
        except Exception as error:
            return Outcome(arguments, error=error)


def run_plain(case, call):
    bounded, exact = [], []

    def watch(frame, event, _):
        if frame.f_code.co_name != "fuzzed":
            return None
        looked = len(bounded)
        for value in frame.f_locals.values():
            if isinstance(value, int | float | np.ndarray | np.generic):
                values = np.asarray(value, complex if np.iscomplexobj(value) else float)
                bounded.append(values.size < 20_000 and np.all(abs(values) < 10**6))
                most = 64 if getattr(value, "dtype", None) == np.float16 else 1000
                is_float = np.asarray(value).dtype.kind in "fc"
                exact.append(not is_float or np.all((abs(values) <= most) & (values * 16 == np.round(values * 16))))
        bounded.append(len(bounded) < _MOST_LOOKS)  # a reduced loop may have lost its increment
        if not all(bounded[looked:]):
            raise OverflowError
        return watch

    try:
        with warnings.catch_warnings(action="ignore"):
            function = case.function()
    except SyntaxError as error:
        return Outcome([], error=error, is_bounded=False)
    arguments, before = case.arguments(call), sys.gettrace()
    sys.settrace(watch)
    try:
        outcome = _run(function, arguments)
    finally:
        sys.settrace(before)
    return replace(outcome, is_bounded=all(bounded) and bool(bounded), is_exact=all(exact))


def check(case):
    """Gives how many calls were compared, if any was compiled."""
    file = f"/fuzzed/{next(_serial_numbers)}.py"
    linecache.cache[file] = (0, None, case.source().splitlines(keepends=True), file)
    with warnings.catch_warnings(action="ignore"):
        compiled, compared = fuseir.jit(case.function(file)), 0
    for call in case.calls:
        expected = run_plain(case, call)
        is_exact = expected.is_exact and not any(word in case.source() for word in _INEXACT_WORDS)
        # What follows an inexact line may magnify its rounding, by comparing or flooring it.
        is_smooth = is_exact or not any(word in line for line in case.lines[:-2] for word in _INEXACT_WORDS)
        if expected.is_bounded and not isinstance(expected.error, NameError):
            _compare(_run(compiled, case.arguments(call)), expected, is_exact, is_smooth, call)
            compared += 1
    del linecache.cache[file]
    return compared if compiled.cache_info().compiles else 0


def _compare(found, expected, is_exact, is_smooth, call):
    wanted = next(kind for kind in type(expected.error).__mro__ if kind.__module__ == "builtins")
    if not isinstance(found.error, wanted):
        if is_exact or (found.error and not isinstance(found.error, AssertionError)):
            kind = f"{type(found.error).__name__} for {wanted.__name__}".replace("NoneType", "no error")
            raise Finding(kind, f"{str(found.error)[:200]!r} for {expected.error!r}", call)
        return
    if len(found.results) != len(expected.results):
        raise Finding("wrong count of results", f"{found.results} for {expected.results}", call)
    got, want = ([*each.results, *each.arguments[:2]] for each in (found, expected))
    names = [*(f"result {at}" for at in range(len(found.results))), "a", "b"]
    for name, x, y in zip(names, got, want, strict=True):
        if type(x) is not type(y):
            raise Finding("wrong type", f"{name} is {type(x).__name__}, not {type(y).__name__}", call)
        x, y = np.asarray(x), np.asarray(y)
        if (x.dtype, x.shape) != (y.dtype, y.shape):
            raise Finding("wrong dtype or shape", f"{name} {difference(x, y, True)}", call)
        if (is_exact or (is_smooth and x.dtype.kind in "fc")) and (problem := difference(x, y, True, not is_exact)):
            raise Finding("wrong value", f"{name} {problem}", call)
        # A view with gaps of an array that nothing else holds may come back without them.
        if _flags(x) != _flags(y) and (y.flags.forc or any(np.may_share_memory(y, each) for each in want[-2:])):
            raise Finding("wrong flags", f"{name} has C, F, writeable = {_flags(x)}, not {_flags(y)}", call)
    for i, j in itertools.combinations(range(len(got)), 2):
        if isinstance(want[i], np.ndarray) and _kinship(got[i], got[j]) != _kinship(want[i], want[j]):
            detail = f"{names[i]} and {names[j]} are {_kinship(got[i], got[j])}, not {_kinship(want[i], want[j])}"
            raise Finding("wrong aliasing", detail, call)
    if is_exact and found.arguments[-1] != expected.arguments[-1]:
        raise Finding("wrong side effects", f"{found.arguments[-1]} for {expected.arguments[-1]}", call)


def _flags(array):
    return array.flags.c_contiguous, array.flags.f_contiguous, array.flags.writeable


def _kinship(x, y):
    return "identical" if x is y else "overlapping" if np.shares_memory(x, y) else "apart"


def reduce_case(case, finding, find):
    """`find(case)` gives a `Finding` or None."""
    while True:
        for smaller in case.smaller():
            is_valid = smaller.calls and smaller.lines and smaller.lines[-1].startswith("return")
            if not is_valid or len(smaller.text()) >= len(case.text()):
                continue
            if (
                run_plain(smaller, smaller.calls[0]).is_bounded
                and (again := find(smaller))
                and again.kind == finding.kind
            ):
                case, finding = smaller, again
                break
        else:
            return case, finding
