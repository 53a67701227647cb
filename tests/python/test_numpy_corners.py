"""Corners of NumPy where the answer depends on a dtype or on a memory order."""

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64, np.complex128])
def test_a_sequence_stored_in_one_element(dtype):
    def store(x, row, flags):
        if flags[0] > 0:
            x[0] = row
        if flags[1] > 0:
            x[1] = [1, 2]
        if flags[2] > 0:
            x.fill(row)

    calls = [(np.zeros(3, dtype), np.ones(length), flags) for length in (1, 2) for flags in np.eye(3)]
    agrees(store, *calls, strict=False, raises=True)


@pytest.mark.parametrize("axes", [(3, 2, 1, 0), (1, 2, 3, 0), (2, 3, 0, 1)])
def test_a_median_has_numpys_memory_order(axes):
    def medians(x):
        return [np.median(x, axis) for axis in (0, 3, (0, 1), (2, 1), (0, 2))] + [np.median(x, 1, keepdims=True)]

    x = noise(2, 3, 4, 5).transpose(axes)
    for found, expected in zip(fuseir.jit(medians, strict=True)(x), medians(x), strict=True):
        np.testing.assert_array_equal(found.ravel("K"), expected.ravel("K"))


def test_an_empty_mask_fits_any_axis():
    def picked(x, mask):
        x[mask] = 7
        return x[mask], x[:, mask]

    def picked_by_data(x, y):
        return x[y[y > 5] > 6]

    agrees(picked, *((noise(3, 3), np.ones(length, bool)) for length in (0, 3, 0, 2)), raises=True)
    calls = [(noise(3), np.array(y)) for y in ([1, 1, 1], [6, 7, 8], [1, 7, 8])]
    agrees(picked_by_data, *calls, strict=False, raises=True)
