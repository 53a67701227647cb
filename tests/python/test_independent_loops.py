"""Loops whose trips run in vectors and on threads give Python's bits, exceptions and earlier writes."""

import math
import re
import sys
import types

import numpy as np
import pytest

import fuseir
from fuseir import prange
from fuseir.runtime.threads import get_num_threads
from tests.fuzz.variations import as_if_large


@pytest.fixture(autouse=True)
def on_threads():
    before = get_num_threads()
    fuseir.set_num_threads(3)
    with as_if_large():
        yield
    fuseir.set_num_threads(before)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def outcome(function, make):
    arguments = make()
    try:
        result = np.asarray(function(*arguments))
        result = (result.dtype, result.shape, result.tolist())
    except (IndexError, ValueError) as error:
        result = (
            IndexError if isinstance(error, IndexError) else ValueError,
            re.findall(r"index -?\d+", str(error))[:1],
        )
    return result, [np.asarray(each).tolist() for each in arguments]


def agrees(function, *makers):
    compiled = fuseir.jit(function, strict=True)
    for make in makers:
        assert outcome(compiled, make) == outcome(function, make)
    return fuseir.explain(compiled, *makers[0]()).loops


def ways(loops):
    return [("vectors" * (loop.vector_width > 1) + " threads" * (loop.threads > 1)).strip() for loop in loops]


def test_a_periodic_stencil_runs_its_interior_in_vectors():
    def laplacian(u):
        n, m = u.shape
        v = np.empty_like(u)
        for i in range(n):
            for j in range(m):
                v[i, j] = u[i - 1, j] + u[(i + 1) % n, j] + u[i, j - 1] + u[i, (j + 1) % m] - 4 * u[i, j]
        return v

    assert ways(agrees(laplacian, lambda: [numbers(9, 37)], lambda: [numbers(2, 3)])) == ["threads", "vectors"]


def test_an_inner_while_runs_until_its_last_lane_is_done():
    def steps_to_one(starts):
        counts = np.zeros(len(starts), np.int64)
        for i in range(len(starts)):
            n = starts[i]
            while n != 1:
                n = n >> 1 if n & 1 == 0 else 3 * n + 1
                counts[i] += 1
        return counts

    loops = agrees(steps_to_one, lambda: [np.arange(1, 44)], lambda: [np.array([27, 3])])
    assert ways(loops) == ["vectors threads", ""]


def test_a_product_by_index_keeps_the_order_of_each_total():
    def product(a, b, c):
        for i in range(a.shape[0]):
            for k in range(a.shape[1]):
                for j in range(b.shape[1]):
                    c[i, j] += a[i, k] * b[k, j]

    makers = [lambda n=n: [numbers(n, 7), numbers(7, 23), numbers(n, 23)] for n in (14, 5, 2)]
    assert ways(agrees(product, *makers)) == ["threads", "vectors", ""]


def test_a_sweep_over_columns_goes_along_the_rows():
    def sweep(u):
        slope = u[:, 0] * 2
        for k in range(1, u.shape[1]):
            slope = 0.5 * slope + u[:, k]
            u[:, k] += slope * u[:, k - 1]
        return slope

    assert ways(agrees(sweep, lambda: [numbers(21, 6)], lambda: [numbers(3, 9)])) == ["vectors threads", ""]


def test_integer_totals_may_be_reordered_and_float_ones_not():
    def count_and_largest(keys):
        count, largest, is_small = 0, keys[0], True
        for i in range(len(keys)):
            if keys[i] > 3:
                count, is_small = count + 1, False
            largest = max(largest, keys[i])
        return count, largest, is_small

    def total(x):
        so_far = 0.0
        for i in prange(len(x)):
            if x[i] > -1:
                so_far -= math.sqrt(abs(x[i])) / (3 + x[i])
        return so_far

    assert ways(agrees(count_and_largest, lambda: [np.arange(301) * 7 % 101], lambda: [np.arange(301) % 3])) == [
        "vectors threads"
    ]
    (loop,) = agrees(total, lambda: [numbers(301)])
    assert ways([loop]) == ["vectors"]
    assert str(loop).endswith("a float total keeps its order")


@pytest.mark.parametrize("bad", [[0], [13], [70, 21], [99]])
def test_the_first_failure_raises_after_just_the_earlier_writes(bad):
    def add_roots(y, x, keys):
        for i in range(len(y)):
            y[i] += math.sqrt(x[i]) * x[keys[i]]

    def make(value, key):
        x, keys = abs(numbers(100)), np.arange(100) - 50
        x[bad], keys[bad] = value, [key + at for at in bad]
        return [numbers(100), x, keys]

    assert ways(agrees(add_roots, lambda: make(1, 100), lambda: make(-1, 0))) == ["vectors threads"]


def test_a_failure_between_two_writes_leaves_the_first():
    def twice(y, z, x):
        for i in range(len(y)):
            y[i] += 1
            z[i] = math.sqrt(x[i])

    (loop,) = agrees(twice, lambda: [numbers(40), numbers(40), 17.5 - np.arange(40)])
    assert "a trip may raise after it has written" in loop.reasons


def test_a_trip_that_python_never_reaches_cannot_hang_the_call():
    def countdown(x, keys):
        out = np.zeros(len(x))
        for i in range(len(x)):
            left = x[keys[i]]
            while left != 0:
                left -= 1
            out[i] = left
        return out

    def make():
        keys = np.arange(200)
        keys[3] = 1000
        return [np.where(np.arange(200) > 3, 0.5, 2.0), keys]

    agrees(countdown, make)


@pytest.mark.parametrize("shift", [0, 1, 5])
def test_arguments_that_overlap_keep_their_order(shift):
    def double(target, source):
        for i in range(len(target)):
            target[i] = 2 * source[i] + 1

    def run(function):
        whole = numbers(60)
        function(whole[shift : shift + 50], whole[:50])
        return whole.tolist()

    assert run(fuseir.jit(double)) == run(double)


def test_a_dependence_is_named_and_its_element_is_carried():
    def smooth(x):
        for i in range(len(x)):
            x[i] += 0.5 * x[i - 1]

    def from_the_second(x):
        for i in prange(1, len(x)):
            x[i] += x[i - 1]
            x[i] /= 3

    for function in (smooth, from_the_second):
        (loop,) = agrees(function, lambda: [numbers(40)], lambda: [numbers(2)])
        assert ways([loop]) == [""]
        assert "another may read at line" in loop.reasons[0]


def test_rows_of_a_triangle_go_to_threads():
    def rank_update(c, a):
        for i in range(len(a)):
            for k in range(a.shape[1]):
                c[i, : i + 1] += a[i, k] * np.cumsum(a[: i + 1, k])

    assert ways(agrees(rank_update, lambda: [numbers(19, 19), numbers(19, 3)]))[0] == "threads"


@pytest.mark.parametrize("whose", ["fuseir", "numba", None])
def test_prange_promises_what_cannot_be_proved(whose, monkeypatch):
    numba = types.ModuleType("numba")
    numba.prange = type("prange", (), {"__new__": lambda cls, *bounds: range(*bounds)})
    monkeypatch.setitem(sys.modules, "numba", numba)
    trips = {"fuseir": prange, "numba": numba.prange, None: range}[whose]

    def permute(x, places):
        out = np.zeros_like(x)
        for i in trips(len(x)):
            out[places[i]] = x[i]
        for i in trips(3, 30, 2):
            out[i] += len(trips(4, 40))
        return out

    loops = agrees(permute, lambda: [numbers(50), np.arange(50) * 7 % 50 - 50])
    assert (loops[0].threads > 1) == bool(whose)
    assert prange(1, 9, 2) == range(1, 9, 2)


@pytest.mark.parametrize("singular", [[], [30, 11]])
def test_library_calls_go_to_threads_until_one_needs_python(singular):
    def solve_each(stack, sides, out):
        for i in range(len(stack)):
            out[i] += np.sort(np.linalg.solve(stack[i], sides[i]))

    def make():
        stack = numbers(40, 3, 3)
        stack[singular] = 0
        return [stack, numbers(40, 3), numbers(40, 3)]

    assert ways(agrees(solve_each, make)) == ["threads"]


@pytest.mark.parametrize("shape", [(300, 3), (97, 11), (9, 4)])
def test_a_band_of_a_stencil_takes_several_steps_at_once(shape):
    def relax(a, b, steps):
        for t in range(1, steps):
            b[1:-1, 1:] = 0.3 * (a[:-2, 1:] + a[2:, :-1]) + t
            a[2:-1] = a[2:-1] - b[:-3] + 0.5 * a[3:]

    (loop,) = agrees(relax, lambda: [numbers(*shape), numbers(*shape, seed=1), 13])
    assert "a band of rows at a time" in str(loop)
