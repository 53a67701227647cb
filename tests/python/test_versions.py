"""What differs between versions of Python. Each test compares the bits with those of the one that runs it."""

import itertools
import math
import operator

import numpy as np
import pytest

import fuseir

CANCELLING = [1e16, 1.0, -1e16]


@np.errstate(all="ignore")
def same_bits(function, *calls):
    jitted = fuseir.jit(function, strict=True)
    for args in calls:
        assert repr(jitted(*args)) == repr(function(*args)), args


def test_a_sum_of_floats_from_an_array():
    rows = [CANCELLING, [0.1] * 10, [], [-0.0], [math.inf, 1.0], [1e308, 1e308, -1e308], [math.nan], [1e-30, 1, 3]]
    same_bits(
        lambda x: (sum(float(v) for v in x), sum((float(v) for v in x), -0.0), sum(x)),
        *((np.array(row, float),) for row in rows),
    )


def test_a_sum_of_constants_is_a_constant():
    same_bits(lambda x: x.reshape(int(sum([1e16, 2.0, 1.0, 1.0, -1e16])), -1), (np.arange(4),))


@pytest.mark.parametrize(
    "first", [0, True, 2**40, 0.5, 1j, np.float64(1), np.float32(1)], ids=lambda first: type(first).__name__
)
def test_a_sum_of_several_types(first):
    def totals(first, big, one, whole):
        others = (one, whole, True, complex(one, one), np.float64(one))
        return [(sum([big, other, -big], first), sum([first, big, one, other, one, -big])) for other in others]

    same_bits(totals, (first, 1e16, 1.0, 1), (first, 0.1, 0.7, 2**35))


def test_a_sum_whose_types_depend_on_data():
    def total(x, kinds):
        return sum(float(v) if k == 0 else int(v) if k == 1 else v for v, k in zip(x, kinds, strict=True))

    x = np.array([2.0**50, 1.1, 1.1, -(2.0**50)])
    same_bits(total, *((x, np.array(kinds)) for kinds in itertools.product(range(3), repeat=4)))


class Length:
    def __radd__(self, other):
        return other + 0.0


def test_a_sum_after_an_object_or_a_huge_int():
    same_bits(lambda a, b: (sum([a, b, Length(), b, -a]), sum([Length(), a, b, -a])), (1e16, 1.0))
    same_bits(lambda a, b: sum([2**70, -(2**70), a, b, -a]), (1e16, 1.0))


def test_the_gradient_of_a_sum_of_floats():
    x = np.array(CANCELLING)
    np.testing.assert_array_equal(fuseir.grad(lambda x: sum(float(v) * 2 for v in x))(x), [2, 2, 2])


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_complex_arithmetic_at_zeros_and_infinities(function):
    reals = [2.0, -4.0, math.inf]
    numbers = [complex(*pair) for pair in itertools.product([*reals, -0.0, math.nan], repeat=2) if any(pair)]
    same_bits(lambda x, z: (function(x, z), function(z, x), function(z, 2)), *itertools.product(reals, numbers))
    same_bits(lambda z, w: function(z, w), *itertools.product(numbers, repeat=2))
