"""Holds `jit` to plain Python and NumPy: values, types, aliasing, memory order, writes, globals and exceptions."""

import contextlib
import dataclasses
import dis
import functools
import itertools
import json
import linecache
import sys
import time
import traceback
import types
import typing
import warnings
from dataclasses import dataclass, field, replace

import numpy as np

import fuseir
from tests.fuzz.cases import random_array
from tests.fuzz.oracle import Finding, difference

_HEADER, _SIGNATURE = "# fuzz: ", "def fuzzed(a, b, k, t, seen):"
_MODULES = {"np": np} | {each.__name__: each for each in (contextlib, dataclasses, functools, itertools, time, typing)}
_INEXACT_WORDS = ("exp", "tanh", "mean", "var(", "sqrt")
_NUMBERS = (int, float, complex, np.ndarray, np.generic)
_MOST_STEPS = 20_000
_serial_numbers = itertools.count()
_NUMPY = types.ModuleType("numpy")  # the plain run watches some of its functions
vars(_NUMPY).update(vars(np))
sys.modules["fuzzed"] = types.ModuleType("fuzzed")  # `dataclass` looks up the module of its class


@dataclass(frozen=True)
class NumpyCase:
    lines: list
    arrays: list  # the dtype, shape and layout of `a` and `b`
    # The sizes n and m, and the scalars k and t. With "alias", `b` is that view of `a`; a "change" is run first.
    calls: list
    prelude: list = field(default_factory=list)  # defines the globals, which last from call to call
    suffix, comment = ".txt", "#"

    def source(self):
        return "\n".join([*self.prelude, "\n    ".join([_SIGNATURE, *self.lines])]) + "\n"

    def text(self):
        return f"{_HEADER}{json.dumps([self.arrays, self.calls])}\n{self.source()}"

    @staticmethod
    def read(text):
        head, _, body = text.partition(_HEADER)[2].partition(f"\n{_SIGNATURE}\n")
        settings, *prelude = head.splitlines()
        return NumpyCase([line[4:] for line in body.splitlines()], *json.loads(settings), prelude)

    def module(self, file="/fuzzed/plain.py"):
        """A fresh copy of its globals."""
        scope = {**_MODULES, "__name__": "fuzzed"}
        with warnings.catch_warnings(action="ignore"):
            exec(compile(self.source(), file, "exec"), scope)
        return scope

    def arguments(self, call):
        random = np.random.default_rng([call["n"], call["m"], abs(call["k"])])
        a, b = (_array(random, call, **each) for each in self.arrays)
        return [a, eval(call["alias"], {"a": a}) if "alias" in call else b, call["k"], call["t"], []]

    def smaller(self):
        yield from (replace(self, calls=self.calls[:at] + self.calls[at + 1 :]) for at in range(len(self.calls)))
        for at in reversed(range(len(self.lines))):
            yield from (replace(self, lines=[*self.lines[:at], f"return {name},"]) for name in ("a", f"v{at - 1}"))
        yield from (replace(self, lines=lines) for lines in _shortened(self.lines))
        for name in self.lines[-1].removeprefix("return").split():
            yield replace(self, lines=[*self.lines[:-1], f"return {name}"])
        yield replace(self, arrays=[each | {"layout": "C"} for each in self.arrays])
        yield from (replace(self, prelude=lines) for lines in _shortened(self.prelude))


def _shortened(lines):
    """Without one statement, or with a compound one replaced by its body."""
    depths = [len(line) - len(line.lstrip()) for line in lines]
    for at in reversed(range(len(lines))):
        start = at + lines[at].lstrip().startswith("@")
        end = next((other for other in range(start + 1, len(lines)) if depths[other] <= depths[at]), len(lines))
        yield lines[:at] + lines[end:]
        if end > at + 1:
            yield [*lines[:at], *(line[4:] for line in lines[at + 1 : end]), *lines[end:]]


def _array(random, call, dtype, shape, layout):
    array = np.asarray(random_array(random, "w", np.dtype(dtype), [int(call.get(letter, letter)) for letter in shape]))
    if not shape or layout in "CF":
        return array.copy("F" if layout == "F" else "C")
    return array[::-1].copy()[::-1] if layout == "reversed" else array.repeat(2, axis=-1)[..., ::2]


@dataclass
class Outcome:
    arguments: list
    results: tuple = ()
    error: BaseException | None = None
    is_bounded: bool = True  # no variable grew large, and it ended soon
    is_exact: bool = True  # every float was a small multiple of 1/16, so that no sum was rounded
    coarsest_eps: float = 0.0  # of the floats in its variables, and of those that `exp` and `tanh` gave


class _Unbounded(BaseException):
    """No `except` of a program catches it."""


def _run(function, module, case, call):
    arguments = case.arguments(call)
    with warnings.catch_warnings(action="ignore"):
        with contextlib.suppress(Exception):  # an earlier change may have removed what this one needs
            exec(call.get("change", ""), module)
        try:
            return Outcome(arguments, function(*arguments))
        except (Exception, _Unbounded) as error:
            # A generator that the traceback keeps alive would run its `finally` at some later time.
            traceback.clear_frames(error.__traceback__)
            for frame, _ in list(traceback.walk_tb(error.__traceback__))[1:]:
                if type(frame.f_locals) is dict:  # before Python 3.13, a copy that a tracer has read
                    frame.f_locals.clear()
            return Outcome(arguments, error=error)


@functools.lru_cache(maxsize=1024)
def _measure(dtype, contents):
    """Whether the numbers are small, and whether they are exact."""
    values = np.frombuffer(contents, dtype).astype(complex if dtype.kind == "c" else float)
    largest, most = abs(values).max(initial=0), 64 if dtype == np.float16 else 1000
    is_exact = dtype.kind not in "fc" or (largest <= most and np.all(values * 16 == np.round(values * 16)))
    return largest < 10**6, is_exact


def run_plain(case, call, module=None):
    steps, is_bounded, is_exact, dtypes = itertools.count(), True, True, set()

    def noting(function, x):
        dtypes.add(np.asarray(result := function(x)).dtype)  # of an int16, `exp` gives a float32
        return result

    def watch(frame, event, _):
        nonlocal is_bounded, is_exact
        if frame.f_globals is not module or frame.f_code.co_name == "<module>":
            return None
        for value in map(np.asarray, (each for each in frame.f_locals.values() if isinstance(each, _NUMBERS))):
            dtypes.add(value.dtype)
            is_fit = value.size < 20_000 and value.dtype.kind in "biufc"
            is_small, is_whole = _measure(value.dtype, value.tobytes()) if is_fit else (False, False)
            is_bounded, is_exact = is_bounded and is_small, is_exact and is_whole
        is_bounded = is_bounded and next(steps) < _MOST_STEPS  # a reduced loop may have lost its increment
        if not is_bounded:
            raise _Unbounded
        return watch

    try:
        module = module or case.module()
    except Exception as error:
        return Outcome([], error=error, is_bounded=False)
    before = sys.gettrace()
    sys.settrace(watch)
    vars(_NUMPY).update(exp=functools.partial(noting, np.exp), tanh=functools.partial(noting, np.tanh))
    module["np"] = _NUMPY
    try:
        outcome = _run(module["fuzzed"], module, case, call)
    finally:
        sys.settrace(before)
    eps = max((float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind in "fc"), default=0.0)
    return replace(outcome, is_bounded=is_bounded, is_exact=is_exact, coarsest_eps=eps)


def check(case):
    """Gives how many calls were compared, if any was compiled."""
    file = f"/fuzzed/{next(_serial_numbers)}.py"
    linecache.cache[file] = (0, None, case.source().splitlines(keepends=True), file)
    plain, ours, compared = case.module(), case.module(file), 0
    compiled = fuseir.jit(ours["fuzzed"])
    # Its arrays are small, so most segments gain nothing. One case in four may leave those in Python.
    compiled.shared.weighs_gains = len(case.source()) % 4 == 0
    for call in case.calls:
        expected = run_plain(case, call, plain)
        is_exact = expected.is_exact and not any(word in case.source() for word in _INEXACT_WORDS)
        # What follows an inexact line may magnify its rounding, by comparing or flooring it.
        is_smooth = is_exact or not any(word in line for line in case.lines[:-2] for word in _INEXACT_WORDS)
        if expected.is_bounded:
            found = _run(compiled, ours, case, call)
            if "fault" in compiled.shared.warned:
                raise Finding("fault", "the compiler failed, and Python ran in its place", call)
            if _raise_alike(found.error, expected.error, is_exact, call):
                states = _state(found, ours, expected.error), _state(expected, plain)
                _compare(*states, is_exact, is_smooth, expected.coarsest_eps, call)
            compared += 1
        if case.prelude and not (expected.is_bounded and is_exact):
            break  # the two sets of globals may differ from here on
    del linecache.cache[file]
    return compared if compiled.shared.programs else 0


def _raise_alike(found, expected, is_exact, call):
    """An error of NumPy's or Python's may come as a subclass, in other words."""
    wanted = next(kind for kind in type(expected).__mro__ if kind.__module__ in ("builtins", "numpy.linalg"))
    if isinstance(found, wanted):
        return True
    if is_exact or (found and not (isinstance(found, AssertionError) or _is_raised_by_the_program(found))):
        kind = f"{type(found).__name__} for {wanted.__name__}".replace("NoneType", "no error")
        raise Finding(kind, f"{str(found)[:200]!r} for {expected!r}", call)
    return False


def _is_raised_by_the_program(error):
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    code = last and last.tb_frame.f_code
    is_raise = code and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return bool(is_raise and code.co_filename.startswith("/fuzzed/")) or type(error).__module__ == "fuzzed"


def _state(outcome, module, model=None):
    """All that the caller can see, by path. `model` is the error that decides how closely this one is looked at."""
    leaves, first_paths = {}, {}

    def visit(path, value):
        if isinstance(value, (*_NUMBERS, str, type(None))):
            leaves[path] = value
        elif not isinstance(value, tuple) and first_paths.setdefault(id(value), (path, value))[0] != path:
            leaves[path] = f"the same object as {first_paths[id(value)][0]}"
        else:
            members = _members(value)
            leaves[path] = f"a {type(value).__name__} of {list(members)}"
            for key, member in members.items():
                visit(f"{path}[{key!r}]", member)

    for name, value in zip(("a", "b", "k", "t", "seen"), outcome.arguments, strict=True):
        visit(name, value)
    visit("result", outcome.results)
    for name, value in module.items():
        if not name.startswith("__"):
            visit(name, value)
    if (error := outcome.error) and _is_raised_by_the_program(model or error):
        visit("error", error)
        visit("its chain", (bool(error.__cause__), bool(error.__context__), error.__suppress_context__))
    return leaves


def _members(value):
    if isinstance(value, (list, tuple, dict, BaseException)):
        return dict(value) if isinstance(value, dict) else dict(enumerate(getattr(value, "args", value)))
    if isinstance(value, type):
        return {name: each for name, each in vars(value).items() if name == "gain"}
    if type(value).__module__ != "fuzzed":
        return {}
    slots = {name: getattr(value, name) for name in vars(type(value)).get("__slots__", ())}
    return slots or dict(object.__getattribute__(value, "__dict__"))


def _compare(got, want, is_exact, is_smooth, eps, call):
    for name, y in want.items():
        if type(x := got.get(name)) is not type(y):
            raise Finding("wrong type", f"{name} is {type(x).__name__}, not {type(y).__name__}", call)
        if isinstance(y, _NUMBERS):
            _compare_numbers(name, np.asarray(x), np.asarray(y), is_exact, is_smooth, eps, call)
        elif x != y:
            if is_exact:
                raise Finding("wrong object", f"{name} is {x!r}, not {y!r}", call)
            return
    arrays = [name for name, y in want.items() if isinstance(y, np.ndarray)]
    for name in arrays:
        x, y = got[name], want[name]
        # A view with gaps of an array that nothing else holds may come back without them.
        is_held = any(np.may_share_memory(y, want[each]) for each in "ab")
        if _flags(x) != _flags(y) and (y.flags.forc or is_held):
            raise Finding("wrong flags", f"{name} has C, F, writeable = {_flags(x)}, not {_flags(y)}", call)
    for one, other in itertools.combinations(arrays[:40], 2):
        if (found := _kinship(got[one], got[other])) != (expected := _kinship(want[one], want[other])):
            raise Finding("wrong aliasing", f"{one} and {other} are {found}, not {expected}", call)


def _compare_numbers(name, x, y, is_exact, is_smooth, eps, call):
    if (x.dtype, x.shape) != (y.dtype, y.shape):
        raise Finding("wrong dtype or shape", f"{name} {difference(x, y, True)}", call)
    if y.dtype == object:
        problem = repr(x) != repr(y) and f"is {x}, not {y}"
    else:
        problem = (is_exact or (is_smooth and x.dtype.kind in "fc")) and difference(x, y, True, not is_exact, eps)
    if problem:
        raise Finding("wrong value", f"{name} {problem}", call)


def _flags(array):
    return array.flags.c_contiguous, array.flags.f_contiguous, array.flags.writeable


def _kinship(x, y):
    return "identical" if x is y else "overlapping" if np.shares_memory(x, y) else "apart"


def reduce_case(case, finding, find):
    """`find(case)` gives a `Finding` or None."""
    at, is_smaller = 0, False
    while True:
        smaller = next(itertools.islice(case.smaller(), at, None), None)
        if smaller is None and not is_smaller:
            return case, finding
        if smaller is None:
            at, is_smaller = 0, False
        elif _is_worth_trying(smaller, case) and (again := find(smaller)) and again.kind == finding.kind:
            case, finding, is_smaller = smaller, again, True
        else:
            at += 1


def _is_worth_trying(smaller, case):
    is_valid = smaller.calls and smaller.lines and smaller.lines[-1].startswith("return")
    if not is_valid or len(smaller.text()) >= len(case.text()):
        return False
    outcome = run_plain(smaller, smaller.calls[0])
    return outcome.is_bounded and not isinstance(outcome.error, NameError)
