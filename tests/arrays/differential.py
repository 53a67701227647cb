"""Runs a line of NumPy code on real arrays and on stand-ins, and compares all that a caller could see."""

import ast
import builtins
import cmath
import math
import operator
import os
import warnings
from functools import partial
from types import ModuleType

import numpy as np
import scipy.special

from fuseir import interpreter, pipeline
from fuseir.errors import FuseIRError, ShapeError, UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Retrace, StandIn, Trace
from fuseir.ir.convention import Holder, is_writeable
from fuseir.ir.verifier import verify

# A program traced for the first sizes is offered the others. Its guards have to refuse those that it would get wrong.
SIZES = [(5, 6), (8, 4), (1, 3), (3, 1), (0, 2), (4, 4)]
NATIVE = bool(os.environ.get("FUSEIR_TEST_NATIVE"))


def misaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def locked(x):
    x.flags.writeable = False
    return x


def with_nans(x):
    return np.where(x > 0.8, np.nan, x)


MAKERS = {
    **dict.fromkeys(("v", "w"), lambda r, n, m: r.normal(size=n)),
    **dict.fromkeys(("a", "b"), lambda r, n, m: r.normal(size=(n, m))),
    "row": lambda r, n, m: r.normal(size=m),
    "col": lambda r, n, m: r.normal(size=(n, 1)),
    "f": lambda r, n, m: np.asfortranarray(r.normal(size=(n, m))),
    "t": lambda r, n, m: r.normal(size=(n, m, 3)),
    "turned": lambda r, n, m: r.normal(size=(3, n, m)).transpose(1, 2, 0),
    "gaps": lambda r, n, m: r.normal(size=(n, 2 * m + n % 2))[:, : 2 * m : 2],
    "square": lambda r, n, m: r.normal(size=(n, n)) + n * np.eye(n),
    "single": lambda r, n, m: r.normal(size=(n, m)).astype(np.float32),
    "half": lambda r, n, m: r.normal(size=n).astype(np.float16),
    "z": lambda r, n, m: r.normal(size=(n, m)) + 1j * r.normal(size=(n, m)),
    "holes": lambda r, n, m: with_nans(r.normal(size=(n, m))),
    "special": lambda r, n, m: np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e308, -1.5, 2.5, 1.0]),
    "i": lambda r, n, m: r.integers(-n, max(n, 1), n),
    "j": lambda r, n, m: r.integers(0, m, n).astype(np.int32),
    "ints": lambda r, n, m: r.integers(-9, 9, (n, m)).astype(np.int16),
    "u": lambda r, n, m: r.integers(0, 256, n).astype(np.uint8),
    "big": lambda r, n, m: r.integers(0, 2**64, n, dtype=np.uint64),
    "p": lambda r, n, m: r.random(n) < 0.6,
    "q": lambda r, n, m: r.random((n, m)) < 0.6,
    "swapped": lambda r, n, m: r.normal(size=(n, m)).astype(">f8"),
    "odd": lambda r, n, m: misaligned(r.normal(size=(n, m))),
    "frozen": lambda r, n, m: locked(r.normal(size=n)) if n % 2 else r.normal(size=n),
    "zero_d": lambda r, n, m: np.array(r.normal(), np.float32),
    "scalar": lambda r, n, m: np.float32(r.normal()),
    "x": lambda r, n, m: {1: 0.0, 3: -1.5}.get(n, n / 4),
    "k": lambda r, n, m: {5: 2, 8: 3, 1: 0, 3: -2, 0: 1, 4: 300}[n],
    "huge": lambda r, n, m: 2**62 if n == 3 else n,
    "flag": lambda r, n, m: n % 2 == 1,
}


class Namespace:
    """A module as the evaluator shows it: its functions lead to the library."""

    def __init__(self, trace, target):
        self._trace, self.target = trace, target

    def __getattr__(self, name):
        found = getattr(self.target, name)
        is_used_as_type = isinstance(found, type) and name not in ("finfo", "iinfo", "dtype", "ndarray")
        wraps = isinstance(found, ModuleType) or library.lookup_subscript(found) or callable(found)
        return Namespace(self._trace, found) if wraps and not is_used_as_type else found

    def __call__(self, *args, **kwargs):
        return library.call(self._trace, self.target, *args, **kwargs)

    def __getitem__(self, key):
        return library.lookup_subscript(self.target)(self._trace, key)


def run(code, variables, trace=None):
    modules = {"np": np, "math": math, "cmath": cmath, "operator": operator, "special_functions": scipy.special}
    scope = dict(modules)
    scope["make"] = lambda kind, value: kind(value)
    if trace:
        scope = {name: Namespace(trace, module) for name, module in modules.items()}
        scope["make"] = partial(library.call, trace)
        scope |= {name: partial(library.call, trace, getattr(builtins, name)) for name in ("len", "round", "pow")}
    scope |= variables
    *statements, last = ast.parse(code).body
    if not isinstance(last, ast.Expr):
        statements, last = [*statements, last], ast.Expr(ast.Constant(None))
    exec(compile(ast.Module(statements, []), "<case>", "exec"), scope)
    return leaves(eval(compile(ast.fix_missing_locations(ast.Expression(last.value)), "<case>", "eval"), scope))


def leaves(tree):
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, list | tuple) else [tree]


def interpreted(function, convention, *arguments):
    for passing, argument in zip(convention.params, arguments, strict=True):
        sharers = sum(isinstance(other, np.ndarray) and np.may_share_memory(argument, other) for other in arguments)
        if not passing.takes(argument) or (passing.written and sharers > 1):
            return NotImplemented
    try:
        interpreter.bind_dims(function, [np.asarray(argument) for argument in arguments])
    except ShapeError:
        return NotImplemented
    try:
        results = interpreter.evaluate(function, arguments)
    except interpreter.AssumptionError:
        return NotImplemented
    held = {Holder.SCALAR: lambda x, _: x[()], Holder.PYTHON: lambda x, _: x.item()}
    in_order = lambda x, order: x.transpose(order).copy().transpose(np.argsort(order))  # noqa: E731
    return tuple(held.get(p.holder, in_order)(x, p.order) for p, x in zip(convention.results, results, strict=True))


def traced_call(code, variables, shared=()):
    trace, error, found = Trace(library, shared=shared), None, []
    try:
        found = run(code, {name: trace.argument(value, name) for name, value in variables.items()}, trace)
    except UnsupportedError:
        raise
    except FuseIRError as raised:
        error = raised
    try:
        traced = trace.finish("case", [leaf for leaf in found if isinstance(leaf, StandIn)])
    except Retrace as retrace:
        return traced_call(code, variables, retrace.shared)
    verify(traced.function)
    if NATIVE:
        call = traced.adapt(pipeline.build(traced.function, traced.convention, pipeline.Options()).call)
    else:
        call = traced.adapt(partial(interpreted, traced.function, traced.convention))

    def attempt(inputs):
        if (results := call(*inputs)) is NotImplemented:
            return results
        if error:
            raise error
        outputs = ((inputs if from_input else results)[index] for from_input, index in traced.outputs)
        return [next(outputs) if isinstance(leaf, StandIn) else leaf for leaf in found]

    attempt.function = traced.function
    return attempt


class Compiled:
    def __init__(self, code):
        self.code, self.variants = code, []

    def __call__(self, variables):
        inputs = list(variables.values())
        for variant in self.variants:
            if (results := variant(inputs)) is not NotImplemented:
                return results
        self.variants.append(traced_call(self.code, variables))
        results = self.variants[-1](inputs)
        assert results is not NotImplemented, "a program refused the inputs that it was traced for"
        return results


def outcome(function, variables):
    kinds = (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError)
    try:
        return function(variables)
    except kinds as error:
        return {kind.__name__ for kind in kinds if isinstance(error, kind)}, error


def assert_same_value(got, want, exact):
    assert type(got) is type(want), f"{type(got)} where NumPy gives {type(want)}"
    if not isinstance(want, np.ndarray | np.generic | int | float | complex):
        assert got == want
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if exact or want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
        assert want.dtype.kind != "f" or (np.signbit(got) == np.signbit(want))[want == 0].all(), "the sign of a zero"
    else:
        tolerance = {2: 4e-3, 4: 1e-5, 8: 1e-12}[want.real.dtype.itemsize]
        scale = min(1e3, float(np.abs(want[np.isfinite(want)]).max(initial=1)))
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def sharing(results, inputs):
    arrays = [x for x in results if isinstance(x, np.ndarray)]
    others = [x for x in (*inputs, *arrays) if isinstance(x, np.ndarray)]
    return [[np.shares_memory(x, other) for other in others] for x in arrays]


def memory_order(x):
    long_axes = [axis for axis in range(x.ndim) if x.shape[axis] > 1 and x.size]
    return sorted(long_axes, key=lambda axis: -abs(x.strides[axis]))


def compare(compiled, make_variables, exact=False):
    ours, theirs = make_variables(), make_variables()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        want = outcome(partial(run, compiled.code), theirs)
        got = outcome(compiled, ours)
    if isinstance(got, tuple) or isinstance(want, tuple):
        assert isinstance(got, tuple) and isinstance(want, tuple) and want[0] <= got[0], f"{got} where NumPy has {want}"
        assert isinstance(got[1], FuseIRError), f"{got[1]!r} is not one of fuseir's errors"
    else:
        for mine, reference in zip(got, want, strict=True):
            assert_same_value(mine, reference, exact)
            if isinstance(reference, np.ndarray):
                assert memory_order(mine) == memory_order(reference), "memory order"
                assert mine.flags.c_contiguous or not reference.flags.c_contiguous, "gaps"
                assert is_writeable(mine) or not is_writeable(reference), "read-only"
                assert [mine is x for x in ours.values()] == [reference is x for x in theirs.values()], "identity"
        assert sharing(got, ours.values()) == sharing(want, theirs.values()), "aliasing"
    for name, value in ours.items():
        assert_same_value(value, theirs[name], exact)


def check(code, exact=False, sizes=SIZES):
    names = [name for name in MAKERS if name in {getattr(node, "id", None) for node in ast.walk(ast.parse(code))}]
    compiled = Compiled(code)
    for n, m in sizes if names else sizes[:1]:

        def make_variables(n=n, m=m):
            random = np.random.default_rng(n)
            return {name: MAKERS[name](random, n, m) for name in names}

        try:
            compare(compiled, make_variables, exact)
        except AssertionError as error:
            raise AssertionError(f"at sizes {n}, {m}: {error}") from None
    return compiled
