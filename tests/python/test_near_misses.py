"""What compiled code could get nearly right. It is exact, or it compiles only under `strict`."""

import enum
import functools
import math
import sys
from typing import NamedTuple

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning", "ignore::DeprecationWarning")


@pytest.mark.parametrize("function", [np.tril, np.triu])
def test_a_fractional_diagonal(function):
    diagonals = (1.5, 0.5, -0.5, -1.25, 2.0, 0.0, 2.75)
    agrees(lambda a, k: function(a, k), *((noise(4, 5), k) for k in diagonals))
    agrees(lambda a, k: function(a, k[0]), *((noise(4, 5), np.array([k], np.float32)) for k in diagonals))


def test_the_indices_of_a_fractional_diagonal():
    agrees(lambda k: (np.tri(3, 4, k), np.tril_indices(3, k), np.triu_indices(3, k, 5)), (1.5,), (0.5,), (-1.5,))


def test_a_diagonal_that_rounding_gives_a_further_column():
    assert np.tri(2, 3, -1.4).shape == (2, 4)
    agrees(lambda a, k: np.tri(*a.shape, k) * 2, (noise(2, 3), 1.5), (noise(2, 3), -1.4), strict=False)


class Point(NamedTuple):
    x: float
    y: float

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x, self.y], dtype)


class Shape(NamedTuple):
    rows: int
    columns: int

    def __iter__(self):
        yield self.rows
        yield self.columns


class Backwards(NamedTuple):
    first: int
    second: int

    def __iter__(self):
        return iter((self.second, self.first))


class Scaled(NamedTuple):
    x: int
    y: int

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x, self.y], float) / 2


class Axis(enum.IntEnum):
    LAST = 1

    def __array__(self, dtype=None, copy=None):
        return np.array(7)


class Level(enum.Enum):
    HIGH = 1

    def __index__(self):
        return self.value

    def __float__(self):
        return self.value / 4


HOOKED = [
    (lambda a, p: (a * p, np.stack([p, p]), np.where(a > 1, p, 0)), Point(1.0, 2.5)),
    (lambda a, s: (np.zeros(s), a.reshape(s), a[:1] + s), Shape(2, 2)),
    (lambda a, b: (a - b, np.sum(b), np.asarray(b), np.maximum(b, a)), Backwards(1, 2)),
    (lambda a, b: (np.zeros(b), np.tile(a, b), a.dot(b), np.where(a > 1, b, 0)), Backwards(1, 2)),
    (lambda a, s: (a * s, np.array([s, s])), Scaled(1, 2)),
    (lambda a, axis: a.sum(axis=axis), Axis.LAST),
    (lambda a, level: (a.sum(axis=level), np.zeros(level), math.sqrt(level)), Level.HIGH),
]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(("function", "value"), HOOKED)
def test_a_named_tuple_or_an_enum_with_hooks_goes_to_numpy(function, value, strict):
    agrees(function, (noise(2, 2), value), strict=strict)


def test_a_hook_that_numpy_may_or_may_not_call_has_to_change_nothing():
    def transposed(a, axes):
        return np.transpose(a, axes) * 2

    agrees(transposed, (noise(2, 3), Backwards(0, 1)), strict=False)
    with pytest.raises(fuseir.UnsupportedError, match="change its items"):
        fuseir.jit(transposed, strict=True)(noise(2, 3), Backwards(0, 1))


def test_isscalar_of_an_object():
    class Wrapper:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        def __call__(self, x):
            return self.__wrapped__(x)

    jitted = fuseir.jit(lambda a, o: a * np.isscalar(o), strict=True)
    assert [jitted(np.ones(1), each)[0] for each in (Wrapper(math.sqrt), Axis.LAST, Point(1, 2))] == [0, 1, 0]


def test_longlong_keeps_its_type_whichever_call_comes_first():
    jitted = fuseir.jit(lambda a, k: ((a * 2).sum(), k + 1, a.astype(np.ulonglong)[0]))
    for cls in (np.int64, np.longlong):
        assert list(map(type, jitted(np.ones(3, cls), cls(1)))) == [cls, cls, np.ulonglong]
    total = fuseir.jit(lambda a: (a * 2).sum())
    assert [type(total(np.ones(3, cls))) for cls in (np.int64, np.longlong)] == [np.int64, np.longlong]


def test_longlong_compiles_where_python_cannot_run_instead():
    x, picks = noise(3), np.array([2, 0], np.longlong)
    strict = fuseir.jit(lambda x, picks: x[picks], strict=True)
    for each in (picks.astype(np.int64), picks):
        np.testing.assert_array_equal(strict(x, each), x[picks])
    gradient = fuseir.grad(lambda x, picks: x[picks].sum())
    assert list(gradient(x, picks)) == [1, 0, 1]
    assert not gradient.shared.breaks


@pytest.mark.parametrize("make", [np.zeros, np.arange])
def test_an_unused_array_that_is_too_large_raises(make):
    def wasteful(a, n):
        make(n)
        return a * 2

    agrees(wasteful, (noise(2), 2**59), strict=False, raises=True)


def test_an_empty_view_has_numpys_address():
    def trimmed(a, start, stop):
        return a[start:stop][:-1], a[start:start], a[::-1][1:][stop:start]

    a, jitted = noise(9), fuseir.jit(trimmed, strict=True)
    for bounds in [(2, 6), (3, 4), (4, 4)]:
        assert [x.ctypes.data for x in jitted(a, *bounds)] == [x.ctypes.data for x in trimmed(a, *bounds)]


@pytest.mark.parametrize("use", [list, np.stack, lambda items: items[-1] * 2])
def test_the_arrays_of_a_growing_list_keep_their_order(use):
    def scaled(a, n):
        items = []
        for i in range(n):
            items.append(a.T * i)
        return use(items)[-1:][0].strides, use(items)

    a = noise(3, 2)
    (strides, found), (expected, wanted) = fuseir.jit(scaled)(a, 20), scaled(a, 20)
    assert (strides, found[0].strides) == (expected, wanted[0].strides)


def test_more_index_arrays_than_numpy_takes():
    agrees(lambda a, at: a[(at,) * 64], (np.ones((1,) * 64), np.array([0])), strict=False, raises=True)


def test_an_out_of_another_rank_compiles_on_a_path_that_is_not_taken():
    def summed(a, out):
        if a[0] < 0:
            np.cumsum(a, out=out)
        return a * 2

    agrees(summed, (noise(4), noise(2, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_sum_of_negative_zeros_keeps_the_sign_of_its_initial_value(dtype):
    zeros = -np.zeros((3, 2), dtype)
    zeros[2, 1] = 0
    total = fuseir.jit(lambda a, initial, mask: np.sum(a, 0, initial=initial, where=mask), strict=True)
    for initial in (zeros[0, 0], zeros[2, 1]):
        for mask in (np.ones((3, 1), bool), np.arange(3)[:, None] < 2):
            assert total(zeros, initial, mask).tobytes() == total.__wrapped__(zeros, initial, mask).tobytes()


def test_an_int_that_may_be_a_float_keeps_all_its_bits():
    def total(values, are_whole):
        t = 0
        for value, is_whole in zip(values, are_whole, strict=True):
            t = t + (int(value) if is_whole else float(value))
        return t, int(t)

    def least(values):
        best = sys.maxsize
        for value in values:
            if value < 0:
                best = value
        return best

    values = np.array([1e16, 1, 2, -1e16])
    agrees(total, *((values, np.array(flags)) for flags in ([1, 1, 1, 0], [1, 1, 1, 1], [0, 1, 1, 1])), tolerance=1e-30)
    agrees(total, (values[:2], np.array([1, 1])))
    agrees(least, (values[:2],), (values,))
