"""SciPy's own Python code is traced, and what cannot be is left to Python at the call."""

import warnings

import numpy as np
import pytest

import fuseir
from examples import likelihood
from tests.python.support import agrees, noise

pytest.importorskip("scipy")
from scipy import fft, integrate, optimize, special, stats
from scipy.spatial import distance


def test_array_api_helpers_lead_to_numpy():
    def function(x):
        return optimize.rosen(x), optimize.rosen_der(x), integrate.trapezoid(x), fft.fftshift(x)

    compiled = agrees(function, (noise(20),), (noise(7),), (np.arange(5),))
    assert compiled.shared.programs == 2


def test_plain_numpy_code_and_cached_functions():
    def function(x, y):
        return distance.cosine(x, y), special.comb(x * 9, 2), special.polygamma(1, x), fft.next_fast_len(len(x))

    agrees(function, (noise(11), noise(11, seed=1)))
    agrees(distance.cosine, (noise(2, 2), noise(2)), raises=True)


def test_a_helper_class_and_a_relative_import():
    agrees(optimize.rosen_hess, (noise(5),))


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_a_reshape_that_fits_only_in_an_arm_that_is_not_taken():
    """As in `scipy.signal.tf2ss`."""

    def function(a, lengths):
        row = (a * 2)[:, : int(lengths[0])]
        first = np.atleast_2d(row[:, 0])
        if lengths[0] > 7:
            return np.zeros(0), first
        if row.shape[1] == 1:
            return np.zeros((1, 1)), first.reshape(row.shape)
        return row + 1, first.reshape((1, 1))

    agrees(function, *[(noise(1, 6), np.array([length])) for length in (5, 1, 9)], strict=False)


def test_it_has_derivatives():
    x = noise(9)
    np.testing.assert_allclose(fuseir.grad(optimize.rosen)(x), optimize.rosen_der(x), rtol=1e-13)


def test_statistics_spread_nans_as_their_wrapper_does():
    def function(x):
        return stats.gmean(x), stats.entropy(x, x * x), stats.sem(x, ddof=0, axis=-1), stats.skew(x), stats.kurtosis(x)

    table = noise(6, 3)
    holed = np.where(table > 1.3, np.nan, table)
    agrees(function, (table,), (holed,), tolerance=1e-10)
    with warnings.catch_warnings(action="ignore"):
        agrees(lambda x: stats.gmean(x, nan_policy="omit"), (holed,), strict=False)
        agrees(stats.sem, (noise(1),), (noise(0),), strict=False)


def test_a_warning_that_depends_on_the_data():
    skew = fuseir.jit(stats.skew)
    with warnings.catch_warnings(action="error"):
        skew(noise(5))
    with pytest.warns(RuntimeWarning, match="Precision loss"):
        skew(np.ones(5))


def test_a_refusal_breaks_at_the_call_and_names_it():
    def function(x):
        y = np.tanh(x) * 2 + np.exp(x)
        return integrate.quad(np.sin, 0, y[0])[0] * np.sqrt(y)

    x = noise(50)
    agrees(function, (x,), strict=False)
    (found,) = fuseir.explain(function, x).breaks
    assert found.file == __file__ and "a call of quad" in found.reason


def test_the_example_finds_the_parameters():
    np.testing.assert_allclose(likelihood.fit(*likelihood.simulate()), likelihood.TRUTH, atol=0.1)
