"""What differs between versions of NumPy. Each case must do as the installed one does."""

import numpy as np
import pytest

from tests.python.support import agrees

BYTES = np.array([1, -2, 3], np.int8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.where(x > 0, x, 300),
        lambda x, k: np.where(x > 0, k, x),
        lambda x, k: np.cross(x[:2], x[1:]),
        lambda x, k: np.meshgrid(x * 2, x + 1, sparse=True, copy=False),
        lambda x, k: (np.round(x), x.round(1), np.count_nonzero(x)),
        lambda x, k: np.signbit(np.nextafter(np.zeros(3, np.float16), x * np.float16(0))),
    ],
)
def test_functions(function):
    agrees(function, (BYTES, 100), (BYTES, 200), raises=True)


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.intersect1d(x, abs(x).astype(np.uint64)),
        lambda x: np.unwrap(x.astype(np.float32), np.float64(3) + 1e-8, period=4),
        lambda x: np.less.at(x, [0, 1], 300),
    ],
)
def test_what_may_be_left_to_numpy(function):
    agrees(function, (BYTES,), strict=False)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_the_dtype_of_a_power(dtype):
    exponents = [2, 2.0, np.int64(2), np.float32(2), np.float64(0.5), np.float64(3)]
    agrees(lambda x, k: x**k, *((abs(BYTES).astype(dtype), k) for k in exponents))
