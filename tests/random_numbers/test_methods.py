"""Each method of each generator gives NumPy's or Python's numbers, and leaves its state."""

import ctypes
import random

import numpy as np
import pytest

import fuseir
from fuseir.dispatch.interpreted import run_interpreted
from fuseir.frontend.random.calls import METHODS
from fuseir.frontend.random.distributions import DISTRIBUTIONS
from fuseir.ir.types import DType
from fuseir.ops.random import builds, states
from fuseir.ops.random.ziggurats import ziggurat
from tests.random_numbers.streams import assert_repeats, assert_same, legacy, modern, pythons, state_of

MAKERS = [modern, *[legacy] * (ctypes.sizeof(ctypes.c_long) == 8)]
both = pytest.mark.parametrize("make", MAKERS)
SIZES = [(5,), (0,), (1,), (1301,), (2,)]


@pytest.mark.parametrize("bits", states.BIT_GENERATORS)
def test_every_bit_generator(bits):
    def draw(g, n):
        # Odd counts of 32-bit draws leave half a word for the next.
        singles = g.random(n, np.float32), g.random(dtype="f4"), g.random((n, 3), np.float32)
        return (
            g.random(),
            singles,
            g.standard_normal(n),
            g.integers(7, size=n),
            g.random(n * 41),
            g.random(n * 41, "f4"),
        )

    assert_repeats(lambda: modern(bits), draw, *SIZES)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64"])
def test_the_spare_gaussian_goes_from_draw_to_draw(bits):
    def draw(g, n):
        return g.randn(n), g.rand(), g.standard_normal(), g.rand(n, 2), g.normal(1, 2, (n, 3)), g.random_sample(())

    assert_repeats(lambda: np.random.RandomState(getattr(np.random, bits)(1)), draw, *SIZES)


# Each reaches every branch of its sampler.
SHAPES = [0.001, 0.3, 1.0, 1.5, 40.0]
PARAMETERS = {
    "normal": ([0.0, -3.5], [0.0, 2.0]),
    "laplace": ([0.0, -3.5], [0.0, 2.0]),
    "gumbel": ([0.0, -3.5], [0.0, 2.0]),
    "logistic": ([0.0, -3.5], [0.0, 2.0]),
    "lognormal": ([0.0, -3.5], [0.0, 2.0]),
    "uniform": ([-1.0, 0.3], [0.3, 7.0]),
    "exponential": ([0.0, 0.7],),
    "rayleigh": ([0.0, 0.7],),
    "gamma": ([0.0, *SHAPES], [0.7]),
    "standard_gamma": ([0.0, *SHAPES],),
    "beta": (SHAPES, SHAPES),
    "f": (SHAPES[1:], SHAPES[1:]),
    "wald": (SHAPES, SHAPES),
    "chisquare": (SHAPES,),
    "standard_t": (SHAPES[1:],),
    "pareto": (SHAPES[1:],),
    "power": (SHAPES,),
    "weibull": ([0.0, *SHAPES[1:]],),
    "standard_cauchy": (),
    "standard_exponential": (),
    "triangular": ([-1.0, 0.0], [0.0, 0.5], [0.5, 3.0]),
    "vonmises": ([0.0, 2.0], [0.0, *SHAPES]),
    "noncentral_chisquare": (SHAPES, [0.0, 2.0]),
    "poisson": ([0.0, 3.0, 10.0, 1e6, 1e17],),
    "binomial": ([0, 1, 20, 100, 10**6], [0.0, 0.2, 0.5, 0.9, 1.0]),
    "geometric": ([0.001, 0.3, 0.5, 1.0],),
    "negative_binomial": ([0.5, 3.0], [0.1, 1.0]),
    "zipf": ([1.5, 4.0],),
    "logseries": ([0.0, 0.3, 0.99],),
}


def test_every_distribution_is_tried():
    assert PARAMETERS.keys() >= DISTRIBUTIONS.keys()


def _supported(names):
    return [(make, name) for make in MAKERS for name in names if name in METHODS[type(make()).__name__]]


@pytest.mark.parametrize(("make", "name"), _supported(PARAMETERS))
def test_distribution(make, name):
    def draw(g, grids, last):
        method = getattr(g, name)
        return method(*grids, size=(60, *[len(each) for each in grids])), method(*last), method(*last, size=3)

    values = PARAMETERS[name]
    grids = tuple(np.reshape(each, (-1, *[1] * (len(values) - at - 1))) for at, each in enumerate(values))
    assert_repeats(make, draw, (grids, tuple(each[-1] for each in values)))


EDGES = [-np.inf, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, 1e19, np.inf, np.nan]


@pytest.mark.parametrize(("make", "name"), _supported(name for name, each in PARAMETERS.items() if each))
def test_invalid_parameters_raise_as_in_numpy_and_draw_nothing(make, name):
    def draw(g, given):
        return g.random(), getattr(g, name)(*given, size=(0, 1))

    usual = [each[-1] for each in PARAMETERS[name]]
    calls = [
        (tuple(np.array([edge if k == at else value]) for k, value in enumerate(usual)),)
        for at in range(len(usual))
        for edge in (EDGES if type(usual[at]) is float else [-1, 0])
    ]
    with np.errstate(all="ignore"):
        assert_repeats(make, draw, (tuple(np.array([each]) for each in usual),), *calls)


@both
def test_parameters_of_any_real_type_and_layout(make):
    def draw(g, x, k):
        return (
            g.normal(x.T, k),
            g.poisson([1, k]),
            g.uniform(high=x[0, 0]),
            g.exponential(np.array(2)),
            g.normal(size=()),
        )

    assert_repeats(make, draw, (np.ones((3, 4), np.float32), 2), (np.ones((2, 4), np.float32), -2))


def test_single_precision_and_out():
    def draw(g, x, y):
        kept = g.random(out=x) is x, g.standard_normal(dtype=np.float32, out=y[1]).sum() > 100
        return (
            kept,
            g.standard_exponential(3, "f4"),
            g.standard_gamma(0.3, 4, np.float32),
            g.standard_normal(dtype="f4"),
        )

    assert_repeats(modern, draw, (np.zeros(5), np.zeros((2, 3), np.float32)))


@both
def test_integers_of_every_type(make):
    name = "integers" if make is modern else "randint"

    def draw(g, low, high):
        f = getattr(g, name)
        small = [f(low, high, 7, dtype) for dtype in (np.int8, np.int16, np.int32)]
        wide = f(2**64, size=3, dtype=np.uint64), f(-(2**63), 2**63), f(2**32), f(2**40, size=2), f(200, dtype="u1")
        wide += f(2**31 + 1, size=99), f(2**32 + 1, size=99), f(-(2**31), 2**31, 3, "i4"), f(1, 2**32, 3, "u4")
        return f(low, high), f(low, high, dtype=int), f(2, dtype=bool), f(0, 2, 9, bool), f(5, 5, 0), small, wide

    assert_repeats(make, draw, (-3, 100), (4, 5), (-128, 128), (4, 4), (0, 129), (5, 2))


def test_integers_with_an_endpoint_or_arrays_of_bounds():
    def draw(g, n, bounds):
        return g.integers(1, n, 9, endpoint=True), g.integers(bounds), g.integers([0, -5], bounds[:, None], dtype="i2")

    assert_repeats(modern, draw, (1, np.array([3, 9])), (6, np.array([3, 0])), (0, np.array([3, 9])))


@both
def test_choice(make):
    def draw(g, x, p):
        n, uniform = len(x), (g.choice(len(x)), g.choice(x), g.choice(x, (2, 3)), g.choice([3, 4, 5], 2))
        return uniform, g.choice(n, p=p), g.choice(x, 50, p=p), g.choice(x, 2, False), g.choice(n, 2, False, p)

    x = np.arange(4, dtype=np.float32)
    weights = (
        [0.1, 0.0, 0.6, 0.3],
        [0.1, 0.0, 0.6, 0.4],
        [1.1, 0.0, -0.1, 0.0],
        [np.nan, 0, 0, 1],
        [1.0, 0, 0, 0],
        [1.0],
    )
    assert_repeats(make, draw, *[(x, np.array(p)) for p in weights], (x[:0], np.zeros(0)))


@both
def test_distinct_picks(make):
    def draw(g, count, wanted):
        unshuffled = g.choice(count, wanted, False, shuffle=False) if make is modern else None
        return g.choice(count, wanted, replace=False), unshuffled, g.choice(count, replace=False)

    assert_repeats(make, draw, (9, 3), (9, 9), (70, 64), (70, 65), (20_000, 64), (20_000, 500), (9, 0), (9, 10), (0, 0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["standard_normal", "standard_exponential"])
def test_every_layer_of_a_ziggurat_and_its_tail(method, dtype):
    assert np.count_nonzero(ziggurat(method, DType.of(dtype)).limits) > 250
    assert_repeats(modern, lambda g: getattr(g, method)(1_000_000, dtype))


@both
def test_shuffle_and_permutation(make):
    def draw(g, x, rows):
        g.shuffle(x[1:])
        g.shuffle(rows)
        return g.permutation(len(x)), g.permutation(x), g.permutation(rows), g.permutation([1, 2, 3])

    assert_repeats(make, draw, *[(np.arange(n, dtype="f4"), np.arange(2.0 * n).reshape(n, 2)) for n in (30, 1, 0)])


def test_along_an_axis():
    def draw(g, x):
        g.shuffle(x, axis=1)
        return g.permutation(x, axis=-1), g.choice(x, 3), g.choice(x, axis=1), g.choice(x, (2, 2), axis=1)

    assert_repeats(modern, draw, (np.arange(12).reshape(3, 4),))


@both
def test_vectors(make):
    def draw(g, p):
        normal = g.multivariate_normal(p, np.eye(len(p)), 2)
        return (
            normal,
            g.multinomial(9, p),
            g.multinomial(900, p, (200, 1)),
            g.multinomial(9, p[::-1]),
            g.dirichlet(p),
            g.dirichlet([1, 2], 30),
        )

    others = [0.9, 0.9, 0.1], [0.5, 0.5, 0.0], [0.01, 0.02, 0.03], [0.5, -0.1, 0.1], [1.0], [0.5, 0.5 + 2e-12, 0.1]
    assert_repeats(make, draw, (np.array([0.2, 0.3, 0.5]),), *[(np.array(p),) for p in others])


def draw_in_python(g, n):
    reals = (
        g.random(),
        g.gauss(1, 2.5),
        g.uniform(1, n),
        g.gauss(sigma=2),
        g.gauss(),
        g.normalvariate(1, 3),
        g.expovariate(n),
    )
    return reals, g.randint(-3, n), g.randrange(2**40), g.randrange(2**32), g.choice([1.5, 2.5, 3.5]), g.randrange(n)


def test_pythons_methods():
    assert_repeats(pythons, draw_in_python, *[(7,)] * 60, (1,), (0,), (2**62,))


@pytest.mark.parametrize("make", [legacy, pythons])
def test_seeds(make):
    gaussian = "standard_normal" if make is legacy else "gauss"

    def draw(g, seed):
        before = getattr(g, gaussian)()
        g.seed(5)
        between = getattr(g, gaussian)()
        g.seed(seed)
        return before, between, g.random()

    assert_repeats(make, draw, (0,), (2**32 - 1,), (-1,), (2**32,), (-(2**63),), (7**22,))


def test_seeding_forgets_the_seed_sequence():
    ours = np.random.RandomState(bits := np.random.MT19937(1))
    fuseir.jit(lambda g: g.seed(0), strict=True)(ours)
    assert bits.seed_seq is None
    assert state_of(ours) == state_of(np.random.RandomState(0))


def many_kinds(g, n):
    return (
        g.random(),
        g.normal(1, 2, n),
        g.gamma(2.0),
        g.poisson(3.0, n),
        g.permutation(n),
        g.choice(n),
        g.uniform(1, 3),
    )


@pytest.mark.parametrize(("make", "draw"), [*((each, many_kinds) for each in MAKERS), (pythons, draw_in_python)])
def test_the_interpreter_draws_the_same(make, draw):
    ours, theirs = make(), make()
    assert_same(run_interpreted(draw, (ours, 5), {}), draw(theirs, 5))
    assert state_of(ours) == state_of(theirs)


@both
def test_numpy_draws_what_a_build_does_not_export(make, monkeypatch):
    for module in ("methods", "legacy"):
        monkeypatch.setattr(f"fuseir.codegen.cpu.draws.{module}.exported", lambda name: 0)
    for module in ("streams", "distributions"):
        monkeypatch.setattr(f"fuseir.frontend.random.{module}.rounding", lambda: builds.Rounding.UNKNOWN)
    assert_repeats(make, many_kinds, (5,), (6,))


def test_an_unknown_layout_is_a_break(monkeypatch):
    monkeypatch.setattr(states, "layout_of", lambda name: None)
    with pytest.raises(fuseir.UnsupportedError, match="not laid out"):
        fuseir.jit(many_kinds, strict=True)(modern(), 5)


def test_the_global_functions():
    def draw(n):
        np.random.seed(n)
        random.seed(n)
        return (
            np.random.rand(n),
            np.random.randn(),
            np.random.ranf(),
            np.random.sample(2),
            random.gauss(0, 1),
            random.random(),
        )

    found = fuseir.jit(draw, strict=True)(3), np.random.normal(), random.gauss(0, 1)
    assert_same(found, (draw(3), np.random.normal(), random.gauss(0, 1)))
