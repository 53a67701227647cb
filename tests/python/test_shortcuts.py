"""A simple variant runs no Python in a call. It must notice every change that its Python guards would."""

import gc
import itertools
import sys
import weakref

import numpy as np
import pytest

import fuseir
from fuseir.dispatch.shared import SharedState

X = np.array([1.0, 4.0, 9.0])
ACTIVATION = np.sqrt
WEIGHTS = np.ones(3)


def helper(x):
    return x + 1


def activate(x):
    return ACTIVATION(helper(x)) * len(x)


def python_frames(function, /, *args, **kwargs):
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return entered


def warmed(function, *args):
    compiled = fuseir.jit(function, strict=True)
    compiled(*args)
    assert python_frames(compiled, *args) == []
    return compiled


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "ACTIVATION", np.square),
        lambda patch: patch.setitem(globals(), "helper", lambda x: x + 5),
        lambda patch: patch.setitem(globals(), "len", lambda _: 7),
        lambda patch: patch.setattr(helper, "__code__", (lambda x: x * 4).__code__),
    ],
    ids=["a global", "a helper", "a builtin", "a helper's code"],
)
def test_a_change_is_seen_and_so_is_its_undoing(change, monkeypatch):
    compiled, before = warmed(activate, X), activate(X)
    with monkeypatch.context() as patch:
        change(patch)
        assert compiled(X).tolist() == activate(X).tolist() != before.tolist()
    assert compiled(X).tolist() == before.tolist()


def test_a_deleted_global_raises(monkeypatch):
    compiled = warmed(activate, X)
    monkeypatch.delitem(globals(), "ACTIVATION")
    with pytest.raises(NameError):
        compiled(X)


def test_a_closures_variable_is_watched():
    step = np.sqrt
    compiled = warmed(lambda x: step(x), X)  # noqa: F821 (deleted below)
    step = np.negative
    assert compiled(X).tolist() == [-1, -4, -9]
    del step
    with pytest.raises(fuseir.UnsupportedError, match="not assigned"):
        compiled(X)


def test_numpy_runs_under_errstate():
    compiled = warmed(lambda x: 1 / x, X)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(X * 0)
    assert np.isinf(compiled(X * 0)).all()


def test_other_types_take_the_long_way():
    compiled = warmed(lambda x, y=2.0: x - y, X, 1.0)
    assert compiled(X).tolist() == [-1, 2, 7]
    assert compiled(X.astype(np.float32), 1.0).dtype == np.float32
    with pytest.raises(TypeError):
        compiled(X, 1.0, 2.0)


def every_kind(x, a=1.0, /, b=2.0, c=3.0, *, d=4.0, e):
    return x + a + 10 * b + 100 * c + 1000 * d + 10000 * e


def with_a_guard(x, a=1.0, /, b=2.0, c=3.0, *, d=4.0, e):
    return [every_kind(x, a, b, c, d=d, e=e) * WEIGHTS]


@pytest.mark.parametrize("function", [every_kind, with_a_guard])
def test_arguments_are_bound_as_in_python(function, monkeypatch):
    compiled, value = fuseir.jit(function, strict=True), float("9.5")
    compiled(X, e=0.0)
    references = sys.getrefcount(value)
    for count, size in itertools.product(range(6), range(4)):
        for names in itertools.permutations(("x", "a", "b", "c", "d", "e", "z"), size):
            args, kwargs = (X, value, 6.0, 7.0, 8.0)[:count], dict(zip(names, (value, 0.5, 0.25), strict=False))
            try:
                expected = function(*args, **kwargs)
            except TypeError:
                with pytest.raises(TypeError):
                    compiled(*args, **kwargs)
            else:
                assert np.array_equal(compiled(*args, **kwargs), expected)
                assert function is with_a_guard or python_frames(compiled, *args, **kwargs) == []
    del args, kwargs
    gc.collect()
    assert sys.getrefcount(value) == references
    monkeypatch.setitem(function.__kwdefaults__, "d", 7.0)
    assert np.array_equal(compiled(X, e=1.0), function(X, e=1.0))


def test_a_keyword_that_is_not_interned():
    compiled = warmed(lambda x, shift=2.0: x - shift, X)
    assert compiled(X, **{"".join(["shi", "ft"]): 1.0}).tolist() == [0, 3, 8]


def test_omitted_defaults_are_the_present_ones():
    def shifted(x, by=2.0, times=3.0):
        return (x - by) * times

    compiled = warmed(shifted, X)
    assert python_frames(compiled, X, 1.0) == []
    shifted.__defaults__ = (X, 1.0, 5.0)
    assert compiled(X).tolist() == compiled().tolist() == [0, 15, 40]
    shifted.__defaults__ = None
    with pytest.raises(TypeError, match="missing 2 required"):
        compiled(X)


def test_a_limit_keeps_the_shortcut_and_pythons_answer():
    compiled = fuseir.jit(lambda x: int(x[1]) * int(x[2]))
    assert compiled(X) == 36 and python_frames(compiled, X) == []
    assert compiled(X * 2.0**40) == 36 * 2**80
    with pytest.raises(IndexError):
        compiled(X[:2])


def test_a_method_may_return_not_implemented():
    class Counter:
        count = 0

        @fuseir.jit
        def bump(self, x):
            self.count += 1
            x += 1
            return NotImplemented

    counter, x = Counter(), np.zeros(3)
    assert [counter.bump(x) for _ in range(3)] == [NotImplemented] * 3
    assert (counter.count, x.tolist()) == (3, [3, 3, 3])
    with pytest.raises(TypeError, match="bump"):
        counter.bump()


def test_each_plain_form_of_result():
    def bump(x):
        x += 1

    x = np.zeros(3)
    assert warmed(bump, x)(x) is None and x.tolist() == [3, 3, 3]
    total, doubled = warmed(lambda x: (x.sum(), x * 2), X)(X)
    assert (total, doubled.tolist()) == (14, [2, 8, 18])
    assert type(fuseir.jit(lambda x: (x + 1,))(X)) is tuple


def test_an_error_comes_through():
    compiled = warmed(lambda x, at: x[at], X, np.array([0, 1]))
    with pytest.raises(IndexError):
        compiled(X, np.array([0, 3]))


def test_no_reference_is_kept_or_lost(monkeypatch):
    compiled = warmed(activate, X)
    counts = [sys.getrefcount(each) for each in (X, helper, helper.__code__)]
    assert all(weakref.ref(compiled(X))() is None for _ in range(100))
    assert counts == [sys.getrefcount(each) for each in (X, helper, helper.__code__)]

    monkeypatch.setitem(globals(), "WEIGHTS", np.ones(3))
    weighted, first = fuseir.jit(lambda x: x * WEIGHTS), weakref.ref(WEIGHTS)
    weighted(X)
    globals()["WEIGHTS"] = np.zeros(3)
    gc.collect()
    assert first() is None and not weighted(X).any()


def test_a_refused_call_goes_straight_to_the_next_variant():
    compiled = warmed(lambda x: x + 1, X)
    narrow = X.astype(np.float32)
    assert compiled(narrow).dtype == np.float32
    assert python_frames(compiled, narrow) == python_frames(compiled, x=narrow) == []


def test_a_function_that_is_left_alone_is_called_directly(monkeypatch):
    monkeypatch.setattr(SharedState, "weighs_gains", True)
    monkeypatch.delitem(sys.modules, "dask.array", raising=False)

    def flipped(x, unused=1):
        return x.T

    compiled, small, large = fuseir.jit(flipped), np.ones((2, 3)), np.ones((200, 300))
    calls = [(small,), (large,), (large[:0],), *((small, n) for n in (2**15, 2**30, 2**70, -(2**70), 0.5))]
    for args in calls:
        assert compiled(*args).shape == args[0].T.shape
    assert len(compiled._chain) == 5 and not compiled.shared.programs
    assert all(python_frames(compiled, *args) == ["flipped"] for args in calls)
    assert python_frames(compiled, unused=3, x=large) == ["flipped"]
    with pytest.raises(TypeError, match="flipped"):
        compiled(small, x=small)
    flipped.__code__ = (lambda x, unused=1: x * 2).__code__
    assert compiled(small).sum() == 12
