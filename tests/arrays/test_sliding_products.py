"""`convolve` and `correlate` order their loops by the lengths, and must never multiply by their padding."""

import numpy as np
import pytest

import fuseir


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("function", "dtype"), [(np.convolve, "f8"), (np.correlate, "f4")])
def test_each_length_of_kernel(function, dtype, mode):
    compiled, random = fuseir.jit(lambda a, v: function(a, v, mode), strict=True), np.random.default_rng(0)
    for length, taps in [(1500, 1), (1500, 16), (1500, 17), (1500, 129), (40, 39), (5, 30)]:
        a, v = (random.integers(1, 9, n).astype(dtype) for n in (length, taps))
        np.testing.assert_array_equal(compiled(a, v), function(a, v, mode), strict=True)
        a[0] = v[0] = np.inf
        np.testing.assert_array_equal(compiled(a, v), function(a, v, mode), strict=True)
