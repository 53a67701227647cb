"""Python's ints at the ends of 53 and 64 bits, and lists of them that turn out empty."""

import sys

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
NANOSECONDS = [1_700_000_000_123_456_789 + 104_729 * step for step in range(40)]


@pytest.mark.parametrize("strict", [False, True])
def test_a_quotient_of_large_ints_is_rounded_once(strict):
    def quotients(x, stamp, divisor):
        return x + 1, stamp / 10**9, stamp / divisor, (stamp ^ 5) / 7, 3 / stamp

    jitted, x = fuseir.jit(quotients, strict=strict), np.ones(2)
    assert any(stamp / 10**9 != float(stamp) / 1e9 for stamp in NANOSECONDS)
    for stamp in [12, *NANOSECONDS, *(-each for each in NANOSECONDS)]:
        assert jitted(x, stamp, 1_000_003)[1:] == quotients(x, stamp, 1_000_003)[1:]


def test_a_product_of_several_arrays_lengths_may_pass_64_bits():
    def triples(a, b, c):
        return len(a) * len(b) * len(c), a[:2] + 1

    long = np.broadcast_to(np.zeros(1), (2**22,))
    jitted = fuseir.jit(triples)
    for n in (5, 2**22, 9):
        assert jitted(long[:n], long[1:n], long[2:n])[0] == n * (n - 1) * (n - 2)


def test_a_product_of_counts_may_pass_64_bits():
    def choices(x):
        return len(x[x > 0]) * len(x[x > 1]) * len(x[x > 2]) * len(x[x > 3])

    agrees(choices, (np.full(10, 9.0),), (np.full(2**17, 9.0),), strict=False)


def test_a_small_step_from_the_largest_int():
    def steps(x):
        distance = sys.maxsize
        for each in x:
            distance = 0 if each > 5 else distance + 1
        return distance

    def steps_from(x, distance):
        for each in x:
            if each > 0:
                distance += 1
        return distance

    x = np.ones(20)
    agrees(steps, (x,), (x * 9,), strict=False)
    agrees(steps_from, (x, 3), (x, sys.maxsize - 2), strict=False)


def _sum_of_places_above_five(x):
    places = []
    for at in range(len(x)):
        if x[at] > 5:
            places.append(at)
    return np.array(places).sum()


def test_a_gradient_beside_a_list_that_turns_out_empty():
    def loss(x):
        return (x * x).sum() + x[0] * _sum_of_places_above_five(x)

    np.testing.assert_array_equal(fuseir.grad(loss)(np.ones(3)), [2, 2, 2])
    np.testing.assert_array_equal(fuseir.grad(loss)(np.full(3, 6.0)), [15, 12, 12])


@pytest.mark.parametrize("strict", [False, True])
def test_a_chunked_array_beside_a_list_that_turns_out_empty(strict):
    da = pytest.importorskip("dask.array")

    def shifted(x, weights):
        return x + _sum_of_places_above_five(weights)

    jitted = fuseir.jit(shifted, strict=strict)
    for weights in (np.ones(3), np.full(3, 6.0)):
        found = jitted(da.arange(6, chunks=2), weights).compute()
        np.testing.assert_array_equal(found, shifted(np.arange(6), weights), strict=True)
