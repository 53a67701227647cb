import numpy as np
import pytest

import fuseir


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("product", [lambda a: a @ a.T, lambda a: np.dot(a.T, a), lambda a: np.cov(a.real)])
def test_a_matrix_times_its_transpose_is_symmetric(product, dtype):
    a = np.random.default_rng(0).random((203, 101)).astype(dtype)
    result = fuseir.jit(product, strict=True)(a)
    np.testing.assert_array_equal(result, result.T)
    np.testing.assert_allclose(result, product(a), rtol=1e-5, atol=1e-7)
