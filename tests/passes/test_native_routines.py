"""Routines with native code give NumPy's bits, and leave to NumPy whatever they cannot."""

import math
import sys

import numpy as np
import pytest

import fuseir
from fuseir.dispatch.shared import SharedState
from fuseir.ir.convention import Convention
from fuseir.pipeline import Compilation, Options
from fuseir.runtime import host, objects
from tests.python.support import agrees

RANDOM = np.random.default_rng(0)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def same_bits(function, calls):
    jitted = fuseir.jit(function, strict=True)
    for args in calls:
        with np.errstate(all="ignore"):
            got, want = jitted(*args), function(*args)
        assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
        np.testing.assert_array_equal(got, want, err_msg=str(args))
        np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))


def numbers(*shape, dtype=np.float64, special=0.0):
    x = RANDOM.integers(0, 40, shape) / 3
    return np.where(RANDOM.random(shape) < special, RANDOM.choice(SPECIAL, shape), x).astype(dtype)


def tables(dtype=np.float64):
    for length in (1, 2, 3, 4, 5, 9, 11, 12, 40, 333, 5000):
        for special in (0, 0.1) if np.dtype(dtype).kind == "f" else (0,):
            table = numbers(length, dtype=dtype, special=special)
            yield from (np.sort(table), np.sort(table[~np.isnan(table)]), table)


def keys(dtype=np.float64):
    for count in (0, 2, 15, 16, 67, 3000):
        some = numbers(count, dtype=dtype, special=0.05 * (np.dtype(dtype).kind == "f"))
        yield from (some, np.sort(some))


def python_calls(function, *args):
    """The names of the Python functions that run in a second call."""
    jitted, names = fuseir.jit(function, strict=True), []
    jitted(*args)
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        jitted(*args)
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("entries", "sought"), [("f8", "f8"), ("i4", "f4"), ("u1", "i8"), ("f2", "f2")])
def test_searchsorted(side, entries, sought):
    same_bits(lambda t, k: np.searchsorted(t, k, side), ((t, k) for t in tables(entries) for k in keys(sought)))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_of_one_key(side):
    bisects = np.lib.NumpyVersion(np.__version__) < "2.5.0"
    usable = (t for t in tables() if bisects or np.array_equal(t, np.sort(t), equal_nan=True))
    same_bits(lambda t, k: np.searchsorted(t, k, side), ((t, k) for t in usable for k in numbers(20, special=0.3)))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_interp(dtype):
    pairs = [(t, numbers(len(t), dtype=dtype, special=0.1)) for t in tables(dtype) if len(t)]
    same_bits(lambda x, xs, ys: np.interp(x, xs, ys), ((k + 0.1, *pair) for pair in pairs for k in keys(dtype)))
    same_bits(lambda x, xs, ys: np.interp(x, xs, ys), ((k, *pair) for pair in pairs for k in numbers(9, special=0.2)))


def test_the_values_beyond_knots_that_are_out_of_order():
    pairs = [(t, numbers(len(t))) for t in tables() if len(t)]
    pairs.append((np.array([np.nan, 5, 6, 7, 8, 9]), numbers(6)))
    same_bits(lambda x, xs, ys: np.interp(x, xs, ys, left=-1), ((numbers(40), *pair) for pair in pairs))
    same_bits(lambda x, xs, ys: np.interp(x, xs, ys, -1, -2), ((numbers(40), *pair) for pair in pairs))
    agrees(lambda x, xs: np.interp(x, xs, xs * 1j, left=2 + 1j), (numbers(40), np.array([9.0, 2, 3])))
    beyond_floats = np.array([2**60 + 1, 2**61])
    same_bits(lambda x, xs: np.interp(x, xs, [1, 2], left=-1), [(beyond_floats - 1, beyond_floats)])


def test_a_search_through_a_sorter():
    def search(table, sought, order):
        return np.searchsorted(table, sought, "right", order)

    table = numbers(50)
    same_bits(search, [(table, numbers(20), table.argsort()), (table, 3.0, table.argsort().astype("i2"))])
    with pytest.raises(ValueError, match="out of range"):
        fuseir.jit(search, strict=True)(table, numbers(20), table.argsort() - 50)


@pytest.mark.parametrize("dtype", ["?", "u1", "f4"])
def test_isin_for_any_number_of_members(dtype):
    calls = [(numbers(9, 70, dtype=dtype), numbers(n, dtype=dtype)) for n in (0, 1, 2, 5, 64, 65)]
    same_bits(lambda x, members: np.isin(x, members), calls)
    same_bits(lambda x, members: np.isin(x[0, 0], members, invert=True), calls)


def test_many_keys_among_threads():
    table, sought = np.sort(RANDOM.random(999)), RANDOM.random((301, 1001))
    same_bits(lambda t, k: np.searchsorted(t[::2], k), [(table, sought), (table, sought.T)])
    same_bits(lambda t, k: np.interp(k, t, t * t), [(table, sought), (table[::-1], sought)])


def rows(dtype):
    for length in (1, 2, 3, 7, 8, 9, 21, 64, 128, 129):
        distinct = RANDOM.permutation(3 * length).reshape(3, length).astype(dtype)
        special = numbers(3, length, dtype=dtype, special=0.05 * (np.dtype(dtype).kind == "f"))
        yield from ((each,) for each in (distinct, numbers(3, length, dtype=dtype), special))


ORDERINGS = {
    "sort": lambda x: np.sort(x),
    "sort down": lambda x: np.sort(x, axis=0),
    "argsort": lambda x: np.argsort(x[0]),
    "stable argsort": lambda x: np.argsort(x, kind="stable"),
    "median": lambda x: np.median(x[0, ::-1]),
    "median of all": lambda x: np.median(x),
    "medians": lambda x: np.median(x, axis=-1, keepdims=True),
}


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
@pytest.mark.parametrize("name", ORDERINGS)
def test_short_rows(name, dtype):
    same_bits(ORDERINGS[name], rows(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_extreme_of_a_stored_array(name, dtype):
    def arrays():
        for length in (2, 17, 64, 2049, 40_000, 2_200_003):
            yield np.zeros(length, dtype)
            yield np.sort(numbers(length, dtype=dtype))
            for planted in (0, 99, *SPECIAL) if dtype[0] == "f" else (0, 99):
                x = RANDOM.integers(1, 50, length).astype(dtype)
                x[RANDOM.integers(length, size=3)] = planted
                yield x

    search = getattr(np, name)
    same_bits(lambda x: search(x), ((x,) for x in arrays()))
    same_bits(lambda x: search(x[::-3]), ((x,) for x in arrays()))
    m = numbers(300, 200, dtype=dtype)
    same_bits(lambda x: search(x, keepdims=True), [(m,), (m.T,), (m[1:, ::2],)])
    assert not python_calls(lambda x: search(x), m)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f8", "c16"])
def test_repeat_with_a_count_for_each_element(dtype):
    calls = [(numbers(n, dtype=dtype), RANDOM.integers(0, most, n)) for n in (0, 2, 90) for most in (1, 3, 200)]
    repeated = fuseir.jit(lambda x, counts: np.repeat(x, counts), strict=True)
    for x, counts in calls:
        np.testing.assert_array_equal(repeated(x[::-1], counts), np.repeat(x[::-1], counts), strict=True)


def labels(dtype):
    """Near each end of the type's range; as far apart as the buckets reach, and one further."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for length in (255, 256, 2047, 2048, 2101):
        for first, last in ((0, 2), (low, low + 99), (high - 99, high), (low, high), (0, min(high, 1023))):
            x = RANDOM.integers(first, last, (3, length), dtype, endpoint=True)
            x[:, 0], x[:, -1] = (first, last, first), (last, first, last)
            yield (x,)
        for reach in (1023, 1024, 1025) if high > 3000 else ():
            yield from ((np.tile([1100, 1100 + sign * reach], (2, length)).astype(dtype),) for sign in (1, -1))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8"])
def test_long_rows_of_labels(dtype):
    for function in (
        lambda x: np.sort(x),
        lambda x: np.sort(x.T[::-1], axis=0),
        lambda x: np.argsort(x, stable=True),
        lambda x: np.unique(x, return_inverse=True)[1],
    ):
        same_bits(function, labels(dtype))
    assert not python_calls(lambda x: np.argsort(x, stable=True), RANDOM.integers(0, 99, 3000, dtype))


def test_a_table_that_ends_in_nans_is_searched_natively():
    assert not python_calls(lambda t, k: np.searchsorted(t, k), np.array([0, 1, np.nan, np.nan]), numbers(99))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_small_matrices(dtype):
    squares = [(RANDOM.normal(size=(n, n)) * 99).astype(dtype) for n in (2, 3, 3, 8, 32, 33)]
    same_bits(lambda a: np.linalg.inv(a.T), zip(squares))
    same_bits(lambda a: np.linalg.det(a), zip([*squares, np.ones((3, 3), dtype)]))
    same_bits(lambda a: np.linalg.solve(a, a[0] + 1), zip(squares))
    same_bits(lambda a, b: np.linalg.solve(a, b), ((a, numbers(len(a), k)) for a in squares[:3] for k in (2, 40)))


@pytest.mark.parametrize("function", [lambda a: np.linalg.inv(a), lambda a: np.linalg.solve(a, a[0])])
def test_a_singular_matrix_raises(function):
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        fuseir.jit(function, strict=True)(np.ones((3, 3)))


def test_small_routines_run_no_python():
    def mixed(a, t):
        x = np.linalg.solve(a, np.sort(a[0])) + np.linalg.inv(a)[0] * np.linalg.det(a)
        return np.interp(np.median(x), t, t) + np.searchsorted(t, x)

    names = python_calls(mixed, RANDOM.random((3, 3)), np.arange(20.0))
    assert not {"solve", "sort", "inv", "det", "interp", "median", "searchsorted"} & set(names)


def test_other_routines_run_none_of_our_python():
    names = python_calls(lambda a: np.linalg.eigh(a)[0] + np.linalg.slogdet(a)[1], np.eye(3))
    assert {"eigh", "slogdet"} <= set(names)
    assert not {"store", "call_routine"} & set(names)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "u8"])
def test_isin(dtype):
    limits = np.iinfo(dtype)
    wide = np.append(RANDOM.integers(limits.min, limits.max, 300, dtype), np.array([limits.min, limits.max], dtype))
    narrow = RANDOM.integers(3, 120, 300).astype(dtype)
    x = np.concatenate([wide[::3], wide[-2:], np.arange(127, dtype=dtype)])
    members = [wide, narrow, narrow + (limits.max - 120), narrow[:0]]
    same_bits(lambda x, members: np.isin(x, members), ((x, each) for each in members))


@pytest.mark.parametrize("density", [0, 0.001, 0.3, 0.97, 1])
def test_positions_of_a_mask(density):
    masks = [(RANDOM.random(n) < density,) for n in (0, 5, 64, 200, 4099, 1_500_001)]
    same_bits(lambda mask: np.flatnonzero(mask), masks)
    same_bits(lambda mask: np.flatnonzero(mask[::-2]), masks)


@pytest.mark.parametrize("name", host.TARGET_NAMES)
def test_they_compile_for_every_target(name):
    def mixed(x, n):
        return np.interp(x, x, x), np.median(x), x[x > 0], (n > 0).argmax(), (n // n[0]).any()

    function, target = fuseir.trace(mixed, np.ones(99), np.ones(99, np.int8)).function, host.named_target(name)
    assert b"run" in objects.compile_object(
        Compilation(function, Convention.of(function), Options(), target).llvm, target
    )


def test_pythons_math_in_a_loop():
    def total(x, n):
        found = 0.0
        for k in range(n):
            found += math.gamma(x[k]) + math.comb(k * n, k) + math.ldexp(x[k], k) + math.fsum(x[::-2])
        return found

    compiled, x = fuseir.jit(total), np.arange(1.5, 41)
    assert compiled(x, 5) == total(x, 5) and compiled.shared.programs == 1
    with pytest.raises(ValueError, match=r"math domain error|expected a noninteger"):
        compiled(x * 0, 5)
    with pytest.raises(OverflowError):
        fuseir.jit(total, strict=True)(x, 40)


def test_a_lone_sort_of_long_rows_is_left_to_numpy(monkeypatch):
    monkeypatch.setattr(SharedState, "weighs_gains", True)
    assert fuseir.explain(lambda x: x.sort(), np.ones((300, 300))).left_alone
    assert fuseir.explain(lambda x: np.argpartition(x, 3), np.ones(90_000)).left_alone
    assert not fuseir.explain(lambda x: np.sort(x), np.ones((30_000, 4))).left_alone
    assert not fuseir.explain(lambda x: np.sort(x * 2) + 1, np.ones(90_000)).left_alone
