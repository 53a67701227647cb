"""Work that NumPy does not do is not done, and the results stay NumPy's."""

import operator

import numpy as np
import pytest

import fuseir
from fuseir.ir.convention import Convention
from fuseir.pipeline import Compilation, Options
from tests.python.support import agrees

RANDOM = np.random.default_rng(0)


def loops(function, *args):
    traced = fuseir.trace(function, *args).function
    return Compilation(traced, Convention.of(traced), Options()).loops


SEARCHES = {
    "any": lambda m: m.any(),
    "all": lambda m: (~m).all(),
    "argmax": lambda m: m.argmax(),
    "argmin": lambda m: (~m).argmin(),
    "two": lambda m: (m.any(), (m & m[::-1]).any(), m.argmax()),
    "costly": lambda m: (np.exp(m * 1.0) > 2).argmax(),
    "padded": lambda m: np.pad(m, 3).argmax(),
    "float argmax": lambda m: (m * 2.0).argmax(),
    "count": lambda m: (np.count_nonzero(m), (np.exp(m * 1.0) < 2).sum(dtype=np.uint8)),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_searches_of_a_mask(name):
    calls = []
    for n in (3, 130, 5000, 1_000_003):
        for places in ([], [0], [n - 1], [n // 2, n - 2], [n // 40, n // 3], slice(n // 5, None)):
            calls.append((mask := np.zeros(n, bool),))
            mask[places] = True
    agrees(SEARCHES[name], *calls)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_searches_along_axes(axis):
    calls = [(RANDOM.random((300, 3000)) < density,) for density in (0, 1e-5, 1e-3, 0.5)]
    agrees(lambda m: (m.any(axis), m[:, 1:].any(axis), (~m).all(axis), m.argmax(axis), m.T.argmax(axis)), *calls)
    agrees(lambda m: m[:, 1:].any(axis), *calls)
    agrees(lambda m: m.T.argmax(axis), *calls)


def test_only_a_loop_that_does_nothing_else_stops():
    assert "until settled" in loops(lambda x: (x > 0).any(), np.ones(5000))
    assert "until settled" in loops(lambda x: (x > 0).argmax(), np.ones(5000))
    assert "until settled" not in loops(lambda x: ((x > 0).any(), x.sum()), np.ones(5000))


@pytest.mark.parametrize("density", [0, 0.01, 0.9])
def test_reductions_over_chosen_rows(density):
    def statistics(x, chosen):
        rows = x[chosen]
        return (rows * x[0]).sum(0), rows.max(0, initial=-1), (rows > 0.1).all(0), np.exp(rows).sum()

    x, chosen = RANDOM.random((700, 40)), RANDOM.random(700) < density
    agrees(statistics, (x, chosen))
    assert "positions" in loops(lambda x, chosen: x[chosen].mean(0), x, chosen)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8"])
def test_division_by_an_invariant(dtype):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, limits.max, limits.max // 2, limits.max // 2 + 1, limits.max // 2 + 2]
    small = np.concatenate([np.array(edges, dtype), np.arange(-128, 256).astype(dtype)])
    x = np.concatenate([small, RANDOM.integers(limits.min, limits.max, 250, dtype)])
    agrees(lambda x, y: (x // y[:, None], x % y[:, None]), (x, x[:-7]))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_powers_of_mixed_exponents(dtype):
    exponents = np.array([0, 1, 2, 3, -1, 0.5, 4, 5, -6, 13, 2.5, 1 + 1j], dtype)
    z = (RANDOM.random(120) + 0.5 + 1j * RANDOM.random(120)).astype(dtype)
    power = fuseir.jit(lambda z, w: z**w, strict=True)
    mixed = power(z, np.tile(exponents, 10))
    np.testing.assert_allclose(mixed, z ** np.tile(exponents, 10), rtol=40 * np.finfo(dtype).eps)
    for at, exponent in enumerate(exponents):
        np.testing.assert_array_equal(power(z, np.full(120, exponent))[at::12], mixed[at::12])


@pytest.mark.parametrize("spread", [np.repeat, np.tile])
def test_a_costly_value_is_computed_once_for_all_its_repeats(spread):
    def scaled(angle, y, times):
        return y * spread(np.sin(angle), times)

    args = RANDOM.random(70), RANDOM.random(70 * 90), 90
    agrees(scaled, args)
    text = loops(scaled, *args)
    assert "//" not in text
    assert " for " in text.partition("= sin")[2].partition("= mul")[0]


def test_overwritten_stores_go():
    def twice(x):
        out = np.zeros((len(x), 2))
        out[:, 0] = np.sin(x)
        out[:, 0] = x
        out[:, 1] = -x
        return out

    text = loops(twice, x := RANDOM.random(100))
    assert "sin" not in text
    assert "0.0" not in text
    agrees(twice, (x,))


def test_stores_that_are_read_or_only_partly_overwritten_stay():
    def partly(x):
        out = np.zeros(len(x) + 2)
        out[1:-1] = x
        before = out.sum()
        out[1:-1] = 2 * x
        out[2:-1] = 1
        return out, before

    agrees(partly, (RANDOM.random(100),))


def filled_by_index(x):
    out = np.full(x.shape, 7.5)
    for i in range(len(x) - 1, -1, -1):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] + j
    return out


def filled_by_rows(x):
    out = np.full(x.shape, 7.5)
    for i in range(len(x)):
        out[i] = x[i] + i
    return out


def triangle(x):
    out = np.full((len(x), len(x)), 7.5)
    for i in range(len(x)):
        for j in range(i + 1):
            out[i, j] = x[i, 0]
    return out


def diagonal(x):
    out = np.full((len(x), len(x)), 7.5)
    for i in range(len(x)):
        out[i, i] = x[i, 0]
    return out


def all_but_the_first(x):
    out = np.full(len(x), 7.5)
    for i in range(1, len(x)):
        out[i] = x[i, 0]
    return out


def reads_the_last(x):
    out = np.full(len(x), 7.5)
    for i in range(len(x)):
        out[i] = out[-1] + x[i, 0]
    return out


def stops_early(x):
    out = np.full(len(x), 7.5)
    for i in range(len(x)):
        out[i] = x[i, 0]
        if i == 2:
            break
    return out


@pytest.mark.parametrize("function", [filled_by_index, filled_by_rows])
def test_the_first_contents_of_an_array_that_a_loop_fills_go(function):
    x = RANDOM.random((5, 6))
    assert "7.5" not in loops(function, x)
    agrees(function, (x,), (x[:0],), (x[:1],))


@pytest.mark.parametrize("function", [triangle, diagonal, all_but_the_first, reads_the_last, stops_early])
def test_what_a_loop_leaves_or_reads_stays(function):
    x = RANDOM.random((5, 6))
    assert "7.5" in loops(function, x)
    agrees(function, (x,))


def test_an_argument_is_cleared_before_a_loop_that_raises():
    def pick(out, x, at):
        out[:] = 0
        for i in range(len(out)):
            out[i] = x[at[i]]

    out = np.ones(4)
    with pytest.raises(IndexError):
        fuseir.jit(pick)(out, np.array([5.0]), np.array([0, 0, 9, 0]))
    assert out.tolist() == [5, 5, 0, 0]


def test_zeros_that_are_overwritten_are_not_streamed():
    def column(x, n):
        out = np.zeros((len(x), n))
        out[:, 0] = x
        return out

    agrees(column, args := (RANDOM.random(100), 70))
    assert "streamed" not in loops(column, *args)


def test_large_zeros_are_zeros_whatever_the_block_held():
    @fuseir.jit(strict=True)
    def marked(n, at):
        table = np.zeros(n)
        table[at] = 1
        return table

    for dirtied in (slice(0), slice(None), slice(7, None, 100_003), slice(0)):
        table = marked(5_000_000, np.arange(3))
        assert np.flatnonzero(table).tolist() == [0, 1, 2]
        table[dirtied] = 5
        del table


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_abreast(dtype):
    def product(m, v, out):
        out += m @ v  # it cannot repeat a row
        return m @ v[::-1].copy() - 1

    def shifted(m, v):
        return m @ v + m[:, 0]

    shapes = [(2, 70), (3, 2), (5, 1000), (9, 129), (403, 517)]
    calls = [[RANDOM.integers(-9, 9, shape).astype(dtype) for shape in ((n, k), k)] for n, k in shapes]
    agrees(shifted, *calls)
    assert "(M0 + 3) // 4" in loops(shifted, *calls[-1])
    compiled = fuseir.jit(product, strict=True)
    for m, v in calls:
        ours, theirs = np.ones((2, len(m)), dtype)
        assert np.array_equal(compiled(m, v, ours), product(m, v, theirs)) and np.array_equal(ours, theirs)


def test_a_scatter_into_a_large_array_looks_ahead():
    def last_turns(at, n):
        turns = np.zeros(n)
        turns[at] = np.arange(len(at))
        return turns

    calls = [(RANDOM.integers(-n, n, count), n) for n in (50, 600_000) for count in (2, 32, 33, 5000)]
    agrees(last_turns, *calls)
    assert "prefetch" in loops(last_turns, *calls[-1])


SCATTERS = {
    "add": lambda x, at, v: np.add.at(x, at, v),
    "multiply": lambda x, at, v: np.multiply.at(x, at, v),
    "one value": lambda x, at, v: np.add.at(x, at, v[0]),
    "one index": lambda x, at, v: np.add.at(x, np.full(len(at), at[0]), v),
    "one of each": lambda x, at, v: np.add.at(x, np.full(len(at), at[0]), 1),
    "costly store": lambda x, at, v: operator.setitem(x, at * at // 3 % len(x), v * v + v),
    "rows": lambda x, at, v: np.add.at(x.reshape(2, -1), (np.arange(2)[:, None], at % 2), v),
    "literal length": lambda x, at, v: np.add.at(x, np.arange(32) % 3, v[0]),
}


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "c16"])
@pytest.mark.parametrize("name", SCATTERS)
def test_the_lanes_of_a_scatter_store_in_turn(name, dtype):
    compiled = fuseir.jit(SCATTERS[name], strict=True)
    for count in (2, 15, 16, 17, 100):
        ours, theirs = np.ones((2, 4), dtype)
        at, values = RANDOM.integers(-4, 4, count), (RANDOM.integers(8, 11, count) / 8).astype(dtype)
        compiled(ours, at, values)
        SCATTERS[name](theirs, at, values)
        assert np.array_equal(ours, theirs)
    assert "ordered lanes [16" in loops(SCATTERS[name], ours, at, values)


def test_a_diagonal_splits_its_rows():
    def diagonals(m):
        rows, columns = m.shape
        return (
            np.eye(rows, columns, 3, "u1"),
            np.diag(m[0] > 0.3, -2),
            m - np.eye(rows, columns, -70),
            np.identity(rows, bool),
        )

    agrees(diagonals, *((RANDOM.random(shape),) for shape in [(2, 3), (75, 130), (700, 200)]))
    assert " eq " not in loops(lambda x: np.diag(x), np.ones(100, "u1"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_indices_as_floats(dtype):
    agrees(lambda m: (np.indices(m.shape, m.dtype), np.arange(m.size).astype(m.dtype)), (np.ones((300, 517), dtype),))


def test_flattened_pieces_are_read_without_conditions():
    def joined(a, b):
        return np.concatenate([a.ravel(), b.ravel()]), np.roll(a, 3), np.pad(b.reshape(len(b), -1), 1)

    shapes = [((70, 80), (5, 65, 66)), ((2, 99), (2, 70, 67))]
    agrees(joined, *((RANDOM.random(a), RANDOM.random(b)) for a, b in shapes))
    agrees(lambda a, b: np.append(a, b), (RANDOM.random((70, 0)), RANDOM.random((66, 77)).T))
    assert " if " not in loops(lambda a, b: np.append(a, b), np.ones((70, 80)), np.ones((90, 99)))
    assert " if " not in loops(lambda a, b: np.logical_or.reduce([a, b]), *np.ones((2, 999), bool))


def test_rows_are_scattered_whole():
    def put_rows(m, at, rows):
        m[at] = rows

    args = RANDOM.random((80, 99)), np.array([3, -1, 3, 7]), RANDOM.random((4, 99))
    agrees(put_rows, args)
    assert loops(put_rows, *args).count("clamp") == 1


MERGES = {
    "a slice": lambda m: np.diff(m.T.ravel()),
    "a scan": lambda m: m[::-1].cumsum(),
    "a piece": lambda m: np.append(np.pad(m, 1, "edge"), m),
    "other rows": lambda m: m.T.reshape(m.shape) + m,
    "a stored transpose": lambda m: (e := np.exp(m.T), e.ravel()[1:] * 2),
}


@pytest.mark.parametrize("name", MERGES)
def test_merged_axes_are_not_divided_apart_for_each_element(name):
    m = RANDOM.random((70, 90))
    agrees(MERGES[name], (m,), (np.asfortranarray(m),), (m[::2, 1:],), (m[:2, :3],))
    assert not [line for line in loops(MERGES[name], m).splitlines() if "//" in line and "%" in line]


@pytest.mark.parametrize("columns", [2, 3, 7, 8])
def test_a_scan_down_a_few_columns(columns):
    def scans(m):
        return (m * 2).cumsum(0), np.maximum.accumulate(m[::-1])

    agrees(scans, *((RANDOM.integers(-9, 9, (rows, columns)),) for rows in (0, 2, 99, 100)))
    agrees(lambda m: np.maximum.accumulate(np.abs(np.fft.fftshift(m))), (RANDOM.integers(-99, 99, (66, columns)),))
    text = f"func @f(%x: i64[N, {columns}]) {{\n %y = cumsum %x\n return %y\n}}"
    function = fuseir.parse(text).function
    assert ("carried" in Compilation(function, Convention.of(function), Options()).loops) == (columns < 8)


def softmax_of_rows(m, rows, cells):
    e = np.exp(m[rows] - m[rows].max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


PACKED = {
    "rows": lambda m, rows, cells: np.exp(m[rows] * m[0]) + 1,
    "cells": lambda m, rows, cells: np.exp(m[cells]) * (m - m[:, :1])[cells],
    "row totals": lambda m, rows, cells: np.exp(m[rows]).sum(1),
    "softmax": softmax_of_rows,
    "two masks": lambda m, rows, cells: (np.exp(m[rows]), np.exp(m[~rows] + 1), np.exp(m[rows] + 2)[:, 0]),
}


@pytest.mark.parametrize("name", PACKED)
def test_chosen_elements_are_packed_before_the_work_on_them(name):
    m = RANDOM.random((70, 90))
    calls = [(each, m[:, 0] < share, m < share) for share in (0, 0.1, 1) for each in (m, np.asfortranarray(m))]
    agrees(PACKED[name], *calls)
    traced = fuseir.trace(PACKED[name], *calls[0]).function
    prepared = Compilation(traced, Convention.of(traced), Options()).prepared
    assert all("count" in str(op.result.type) for op in prepared.body.walk() if op.name == "exp")


def write_chosen(x, chosen):
    x[chosen] = np.tanh(x[chosen]) + 1


SKIPPED = {
    "a sum": lambda x, chosen: np.exp(x[chosen]).sum(),
    "a write": write_chosen,
    "a computed mask": lambda x, chosen: np.where(x > 0.99, x**1.3, -1),
    "nested": lambda x, chosen: np.where(chosen, np.where(x > 0.5, x**x, np.log(x)), np.sin(x)),
    "wanted twice": lambda x, chosen: np.where(chosen, np.cos(e := np.exp(x)), 0) + e,
}


@pytest.mark.parametrize("name", SKIPPED)
def test_a_costly_op_skips_the_vectors_that_a_mask_leaves_out(name):
    calls = [(RANDOM.random(n), RANDOM.random(n) < share) for n in (3, 1001) for share in (0, 0.02, 0.5)]
    agrees(SKIPPED[name], *calls)
    assert "unless no lane" in loops(SKIPPED[name], *calls[-1])


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_writes_to_chosen_rows(share):
    def write(m, other, rows):
        m[rows] = np.exp(other[rows]) * m[rows]
        other[~rows] = 0
        for k in range(len(m) // 40):
            own = m + k
            own[0] = own.sum(0)
            own[rows] *= 2
        return own

    agrees(write, *((*RANDOM.random((2, 80, n)), RANDOM.random(80) < share) for n in (3, 99)))


@pytest.mark.parametrize("dtype", ["?", "i2", "c16"])
def test_copies_into_arguments(dtype):
    def copy(x, y, m, rows):
        x[1:-1] = y[2:]
        m[np.arange(len(rows)) % 2] = rows

    shapes = [[(n,), (n,), (4, n), (5, n)] for n in (70, 127, 130, 1026, 2050, 300_001)]
    agrees(copy, *([RANDOM.integers(0, 3, shape).astype(dtype) for shape in each] for each in shapes))
