"""A message names the user's line, the cause and a way out, in the user's own names."""

import functools
import warnings

import numpy as np
import pytest
import scipy.special
import scipy.stats

import fuseir
from tests.python.support import noise

X = noise(7)


class Printer:
    def __call__(self, x):
        print(end="")


def prints(x, scale=1):
    print(end="")


def assert_is_helpful(text):
    assert __file__ in text and "help: " in text
    assert "_f_" not in text and "jitted.py" not in text


TARGETS = [prints, Printer(), Printer().__call__, functools.partial(prints, scale=2), scipy.stats.zscore, repr]


@pytest.mark.parametrize("target", TARGETS)
def test_any_callable_under_strict(target):
    with pytest.raises(fuseir.UnsupportedError) as caught:
        fuseir.jit(target, strict=True)(X)
    assert_is_helpful(str(caught.value))


@pytest.mark.parametrize("target", TARGETS)
def test_any_callable_that_runs_in_python(target):
    with pytest.warns(fuseir.FallbackWarning) as caught:
        fuseir.jit(target)(X)
    assert [each.filename for each in caught] == [__file__]
    assert_is_helpful(str(caught[0].message))
    assert {each.file for each in fuseir.explain(target, X).breaks} == {__file__}


@pytest.mark.parametrize("target", [np.linalg.inv, functools.partial(np.add, np.ones(3))])
def test_an_error_in_a_decorated_library_function(target):
    with pytest.raises(ValueError) as caught:
        fuseir.jit(target)(X)
    assert "jitted.py" not in str(caught.value)


def test_a_derivative_names_the_function_that_it_is_of():
    def pair(x):
        return x[:2]

    with pytest.raises(fuseir.FuseIRError, match="one real scalar") as caught:
        fuseir.grad(pair)(X)
    assert (caught.value.location.file, caught.value.location.line) == (__file__, pair.__code__.co_firstlineno)


def test_too_many_variants_under_strict():
    jitted = fuseir.jit(lambda x, name: len(name), strict=True)
    with pytest.raises(fuseir.UnsupportedError, match="name changed") as caught:
        for count in range(40):
            jitted(X, "x" * count)
    assert_is_helpful(str(caught.value))


def test_a_value_that_a_split_has_named_is_shown_as_its_expression():
    jitted = fuseir.jit(lambda x, source: x * next(source) + 1)
    for each in (X, X.astype(np.float32)):
        jitted(X, iter([each]))
    (cause,) = fuseir.explain(jitted, X, iter([X])).recompilations
    assert "the dtype of next(source) changed" in cause

    def appends(x, source):
        next(source).append(x * 2)

    with warnings.catch_warnings(action="ignore"):
        report = fuseir.explain(appends, X, iter([[]]))
    assert "next(source)" in report.breaks[-1].reason and "_f_" not in str(report) + report.to_dot()
