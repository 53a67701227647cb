import ctypes
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuseir.ir.types import DType
from fuseir.runtime import blas
from tests.runtime.handwritten import multiplying

SIZES = [*itertools.product([0, 1, 2, 7], repeat=3), (130, 97, 90), (700, 1, 300), (1, 700, 300), (33, 2, 9000)]


def layouts(matrix):
    rows, columns = matrix.shape
    roomy = np.zeros((2 * rows + 1, 2 * columns + 1), matrix.dtype)
    for view in (roomy[:rows, :columns], roomy.copy()[1::2, 1::2], roomy.copy("F")[:rows, :columns]):
        view[...] = matrix
        yield view
    yield from (matrix, matrix[::-1].copy()[::-1], np.broadcast_to(matrix[:1], matrix.shape))


def whole_numbers(rng, shape, dtype):
    """Their products are exact, in any order of summation."""
    real, imaginary = rng.integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype.numpy)


def check_products(dtype, sizes):
    call, rng = multiplying(dtype), np.random.default_rng(0)
    for m, n, k in sizes:
        operands = layouts(whole_numbers(rng, (m, k), dtype)), layouts(whole_numbers(rng, (k, n), dtype))
        for a, b in itertools.product(*operands):
            c = np.full((m, n), np.nan, dtype.numpy)
            assert call(a, b, c) == ()
            assert (c == a.copy() @ b.copy()).all(), (m, n, k, a.strides, b.strides)


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64, DType.C64, DType.C128])
def test_products_of_any_size_and_strides(dtype):
    check_products(dtype, SIZES)


def test_without_blas_numpy_does_the_work(monkeypatch):
    monkeypatch.setattr(blas, "_SPELLINGS", [])
    without_blas = inspect.unwrap(blas.products)()
    monkeypatch.setattr(blas, "products", lambda: without_blas)
    calls, fall_back = [], blas.fall_back
    monkeypatch.setattr(blas, "fall_back", lambda *arguments: calls.append(fall_back(*arguments)))
    check_products(DType.F32, [(3, 4, 5), (2, 2, 0)])
    assert calls


def test_bits_do_not_depend_on_threads_and_blas_gets_its_own_back(set_threads):
    call, rng = multiplying(DType.F32), np.random.default_rng(0)
    a, b = rng.random((2, 203, 203), np.float32)
    address = blas.products().word("fuseir_blas_get_threads").value
    blas_threads = ctypes.CFUNCTYPE(ctypes.c_int)(address) if address else int
    before = blas_threads()

    def product(count):
        set_threads(count)
        c = np.empty_like(a)
        call(a, b, c)
        return c.tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(product, [1, 2, 3, 4] * 10))) == 1
    assert blas_threads() == before
