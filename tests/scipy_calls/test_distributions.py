"""The distributions of `scipy.stats` under `jit`, against SciPy itself."""

import itertools

import numpy as np
import pytest

import fuseir
from fuseir import interpreter
from tests.python.support import agrees, captured, noise

stats = pytest.importorskip("scipy.stats")

from fuseir.frontend.library.distribution_methods import methods_of  # noqa: E402
from fuseir.frontend.library.distributions import FAMILIES  # noqa: E402

POINTS = [-np.inf, -1e200, -800, -30, -1, -1e-9, 0, 1e-9, 0.3, 0.5, 1, 1.7, 2, 3, 5, 30, 800, np.inf, np.nan]
SHAPES = [-1, 0, 0.3, 1, 2, 5, 40.5, np.nan]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def all_methods(name):
    distribution, methods = getattr(stats, name), list(methods_of(FAMILIES[name]))
    return methods, lambda *args: [getattr(distribution, method)(*args) for method in methods]


@pytest.mark.parametrize("name", FAMILIES)
def test_support_and_parameters_that_are_not_valid(name):
    family, (methods, function) = FAMILIES[name], all_methods(name)
    shapes = [SHAPES + [np.inf] * (name == "t")] * len(family.shapes.split())
    placings = [(0,), (1,), (np.nan,)] if family.is_discrete else [(0, 1), (1, 2), (0, 0), (0, -1), (np.nan, 1)]
    rows = [(*row, *placing) for row in itertools.product(POINTS, *shapes) for placing in placings]
    args = list(np.array(rows).T.copy())
    found = interpreter.evaluate(captured(function, *args), args)
    for method, got, want in zip(methods, found, function(*args), strict=True):
        wrong = ~np.isclose(got, want, rtol=1e-12, atol=1e-300, equal_nan=True)
        assert not wrong.any(), (method, np.array(rows)[wrong][:4], got[wrong][:4], want[wrong][:4])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_likelihood_has_its_gradient(name):
    distribution, family = getattr(stats, name), FAMILIES[name]
    shapes = [0.4 if each == "p" else 3.0 for each in family.shapes.split()]
    data = np.array([0.0, 1, 1]) if family.is_discrete else np.array([0.2, 0.5, 0.9])
    start = np.array(shapes[-1:] if family.is_discrete else [*shapes, 0.1, 1.3])

    def loss(theta):
        if family.is_discrete:
            frozen = distribution(*shapes[:-1], theta[0])
            return (frozen.logpmf(data) + frozen.pmf(data) + frozen.cdf(data)).sum()
        frozen = distribution(*[theta[at] for at in range(len(shapes) + 2)])
        return (frozen.logpdf(data) + frozen.pdf(data) + distribution.cdf(data, *shapes, theta[-2], theta[-1])).sum()

    steps = np.eye(len(start)) * 1e-6
    expected = [(loss(start + step) - loss(start - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(fuseir.grad(loss)(start), expected, rtol=1e-6, atol=1e-8)


def test_points_outside_the_support_add_nothing_to_a_gradient():
    def total(a, x):
        return stats.gamma.pdf(x, a).sum() + stats.lognorm.cdf(x, a).sum()

    slope = fuseir.grad(total)
    assert slope(2.0, np.array([-1.0, 1.5])) == pytest.approx(slope(2.0, np.array([1.5])))


def test_types_shapes_and_keywords():
    def function(x, loc):
        return stats.norm.logpdf(x, loc, scale=loc), stats.t.cdf(x=x, df=3), stats.poisson.pmf(x, mu=loc)

    single = np.float32(1.5)
    calls = (
        (2, 1.5),
        (np.array(2.0), 1),
        (np.arange(3), noise(2, 1)),
        (noise(3, dtype=np.float32), single),
        ([1, 2.5], 1),
    )
    agrees(function, *calls, tolerance=1e-6)
    assert fuseir.jit(stats.norm.pdf, strict=True)(noise(3, 4).T).flags.c_contiguous


def test_a_frozen_distribution_from_outside_is_an_input():
    density = agrees(lambda prior, x: prior.logpdf(x) + prior.sf(x), strict=True)
    x = noise(5)
    for prior in (stats.gamma(2.0, scale=3.0), stats.gamma(0.5, scale=-1.0), stats.gamma(4.0, scale=0.1)):
        np.testing.assert_allclose(density(prior, x), prior.logpdf(x) + prior.sf(x), rtol=1e-13)
    assert density.shared.programs == 1


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_another_support_or_a_subclass_is_not_taken_for_the_usual():
    class Doubled(type(stats.norm)):
        def _pdf(self, x):
            return 2 * super()._pdf(x)

    density, x = fuseir.jit(lambda d, x: d.pdf(x) + 1), noise(5) - 1
    for each in (stats.norm, type(stats.norm)(a=0), type(stats.norm)(badvalue=0), Doubled()):
        np.testing.assert_allclose(density(each, x), each.pdf(x) + 1, rtol=1e-14)


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_what_does_not_compile_runs_in_python():
    def function(x):
        frozen = stats.norm(x.mean(), 2)
        return frozen.pdf(x), frozen.mean(), frozen.dist.name, stats.rayleigh.pdf(x)

    agrees(function, (noise(5),), strict=False)
    assert fuseir.jit(lambda x: stats.norm(x.sum()))(np.ones(2)).mean() == 2
    agrees(lambda x: stats.gamma.pdf(x), (noise(2),), strict=False, raises=True)
    agrees(lambda x: stats.norm.pdf(x, np.ones(3)), (noise(2),), strict=False, raises=True)
