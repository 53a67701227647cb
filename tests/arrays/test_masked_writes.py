"""A masked write touches only the chosen elements. The others lie on pages that the test has made read-only."""

import mmap
import threading

import numpy as np
import pytest

import fuseir
from tests.systems import protect_page


def assign(x, mask):
    x[mask] = 3


def add_in_place(x, mask):
    x[mask] += 1


def ufunc_where(x, mask):
    np.multiply(x, 3, out=x, where=mask)


def costly(x, mask):
    np.copyto(x, np.exp(np.sin(x * 0.0)), casting="unsafe", where=mask)


def putmask(x, mask):
    np.putmask(x, mask, 2)


def place(x, mask):
    np.place(x, mask, [2, 3])


def twice(x, mask):
    x[mask] = 2
    x[mask & (x != 1)] *= 2


def through_a_view(x, mask):
    x[::-2][mask[::-2]] = 5


def through_a_reshape(x, mask):
    rows = x[:1000].reshape(-1, 8)
    rows.reshape(-1)[mask[:1000]] = 5
    rows[mask[:1000].reshape(-1, 8)] += 1


def in_a_loop(x, mask):
    for _ in range(len(x) // 100):
        x[mask] += 1


def then_read(x, mask):
    x[mask] = 2
    return x.real.max()


WRITES = [assign, add_in_place, ufunc_where, costly, putmask, place, twice, through_a_view]
WRITES += [through_a_reshape, in_a_loop, then_read]
CASES = [(write, "f8") for write in WRITES] + [(assign, dtype) for dtype in ("f4", "u1", "i2", "c16", "?")]
CASES += [(then_read, "u1")]


@pytest.mark.parametrize(("write", "dtype"), CASES)
def test_other_elements_are_not_stored(write, dtype):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype)
    pages[:] = 1
    x, locked = pages[3:-2], len(pages) // 2 - 3
    mask = (np.arange(len(x)) < locked) & (np.arange(len(x)) % 3 > 0)
    mask[10:150] = True
    expected = x.copy()
    returned = write(expected, mask)
    protect_page(pages.ctypes.data + mmap.PAGESIZE, readable=True)
    assert fuseir.jit(write, strict=True)(x, mask) == returned
    np.testing.assert_array_equal(x, expected)


def test_two_threads_write_through_disjoint_masks():
    count, totals, labels = fuseir.jit(add_in_place, strict=True), np.zeros(200_000), np.arange(200_000) % 2
    workers = [threading.Thread(target=lambda k=k: [count(totals, labels == k) for _ in range(100)]) for k in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (totals == 100).all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "c8"])
def test_each_density_of_mask(dtype):
    def write(x, y, mask):
        np.copyto(x, y, where=mask)

    compiled, chances = fuseir.jit(write, strict=True), np.random.default_rng(0).random(1003)
    for density in (0, 0.02, 0.25, 0.6, 0.99, 1):
        x, y, mask = np.zeros(1003, dtype), (np.arange(1003) % 200 + 1).astype(dtype), chances < density
        compiled(x, y, mask)
        np.testing.assert_array_equal(x, y * mask)
