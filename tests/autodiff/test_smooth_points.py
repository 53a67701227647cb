"""Each function in the front end's table has its true first and second derivatives wherever it is smooth.

It is tried at zeros, at ties, and where a formula changes its branch. NumPy's own values around a point say
whether the function is smooth there, and what its derivatives are.
"""

import contextlib
import importlib
import itertools
import pkgutil
import warnings

import numpy as np
import pytest

import fuseir
from fuseir import interpreter
from fuseir.frontend import library
from fuseir.passes.simplify import simplify

special = pytest.importorskip("scipy.special")

STEP, NODES = 2e-3, np.arange(6)
# From six values on one side of a point, to the first and second derivatives there.
ONE_SIDED = np.linalg.inv(np.vander(NODES, increasing=True))[1:3] * [[1 / STEP], [2 / STEP**2]]
SWITCHES = [0, 1, -1, 0.5, 0.3, 0.65, 2, 0.5 / np.pi, 1e-9]
VECTORS = [np.full(3, each, float) for each in SWITCHES] + [np.array(each) for each in ([0, 0.7, 1.3], [0.7, 0.7, 0.2])]
MATRICES = [
    np.zeros((3, 3)),
    np.ones((3, 3)),
    np.eye(3),
    np.arange(1.0, 10).reshape(3, 3),
    np.array([[1.0, 2, 0], [2, 4, 0], [0, 0, 3]]),
    np.diag([1.0, 2, 4]),
]
POINTS = {0: [np.array(each, float) for each in SWITCHES], 1: VECTORS, 2: MATRICES}
# Their results are unspecified, or depend on the signs that LAPACK chooses.
LEFT_OUT = ("empty", "empty_like", "ndarray", "linalg.qr", "linalg.svd", "linalg.eigh")
# The derivatives of these need a matrix of full rank, too.
LEFT_OUT += tuple(f"scipy.linalg.{name}" for name in ("qr", "svd", "eigh", "lu", "lu_factor"))
COMPOSITES = {
    "logaddexp.reduce": lambda x: np.logaddexp.reduce(x),
    "logaddexp2.reduce": lambda x: np.logaddexp2.reduce(x),
    "abs squared": lambda x: np.abs(x) ** 2,
    "power spectrum": lambda x: np.abs(np.fft.fft(x)) ** 2,
    "complex var": lambda x: np.var(x * (1 + 2j)),
    "complex norm": lambda x: np.linalg.norm(x * (1 + 2j)),
    "complex sinc": lambda x: np.sinc(x * (1 + 2j)),
    "complex det": lambda x: np.linalg.det(x * (1 + 2j)),
    "stacked det": lambda x: np.linalg.det(np.stack([x, x + np.eye(3) * 5, x * x])),
    "4-norm": lambda x: np.linalg.norm(x, 4),
    "fourth power": lambda x: x**4,
    "zeroth power": lambda x: x**0,
}


def functions():
    for table in library.tables():
        for name in table.entries:
            if name.startswith(("numpy.", "scipy.", "math.", "cmath.", "operator.")) and not name.endswith("[]"):
                importlib.import_module(name.partition(".")[0])
                if name.removeprefix("numpy.") not in LEFT_OUT and not name.startswith("operator.i"):
                    with contextlib.suppress(AttributeError):  # a later NumPy's
                        yield name, pkgutil.resolve_name(name)
    yield from COMPOSITES.items()


def flat(result):
    joined = np.concatenate(result, axis=None) if isinstance(result, tuple | list) else np.ravel(result)
    return np.concatenate([joined.real, joined.imag]) if joined.dtype.kind == "c" else joined * 1.0


def points_of(rank, arity):
    singles = POINTS[rank]
    if arity == 1:
        return [each[None] for each in singles]
    pairs = [
        *((each, each) for each in singles[:3] + singles[-1:]),
        *itertools.permutations([singles[0], singles[1], singles[-1]], 2),
    ]
    return [np.stack(pair) for pair in pairs]


def derivatives_if_smooth(loss, x, d, e):
    """Along `d`. A kink shows as a difference between the sides, or as slopes that do not add up."""
    found = []
    for direction in d, e, d + e, d - e:
        ahead, behind = (ONE_SIDED @ [loss(x + sign * STEP * k * direction) for k in NODES] for sign in (1, -1))
        if not np.allclose(ahead, behind * [-1, 1], rtol=1e-5, atol=1e-5):
            return None
        found.append(ahead)
    slopes, curvatures = np.transpose(found)
    gaps = [slopes[2] - slopes[0] - slopes[1], curvatures @ [2, 2, -1, -1]]
    return found[0] if np.allclose(gaps, 0, atol=1e-4) else None


def is_linear(values, d, e):
    """Such a function has no branch, and the tests of the op table cover it."""
    try:
        return np.allclose([values(d) + values(e), values(-d) + values(d)], [values(d + e), 0 * values(d)], 0, 1e-12)
    except (ValueError, ArithmeticError):
        return False


def check_at_each_point(fn, rank, arity):
    """How many points were smooth."""
    rng, points, is_binary = np.random.default_rng(0), points_of(rank, arity), arity == 2

    def values(x):
        y = x.copy()
        return flat(fn(y[0], y[1]) if is_binary else fn(y[0]))

    d, e, usual = *rng.uniform(-1, 1, (2, *points[0].shape)), rng.uniform(0.2, 0.8, points[0].shape)
    try:
        weights = rng.standard_normal(values(usual).shape)
        if np.array_equal(values(usual), values(usual + 1e-7 * d)):
            return 0
    except Exception:
        return 0

    if is_linear(values, d, e):
        return 0

    def loss(x, weights=weights):
        return values(x) @ weights

    def both_modes(x, d, weights):
        def reverse(x):
            return np.sum(fuseir.grad(loss)(x, weights) * d)

        def forward(x):
            return fuseir.jvp(lambda x: loss(x, weights), (x,), (d,))[1]

        slope, curvature = fuseir.value_and_grad(reverse)(x)
        return slope, np.sum(curvature * d), *fuseir.jvp(forward, (x,), (d,))

    try:
        program = simplify(fuseir.trace(both_modes, usual, d, weights).function)
    except fuseir.UnsupportedError:
        return 0
    smooth = 0
    for x in points:
        try:
            want = derivatives_if_smooth(loss, x, d, e)
        except (ValueError, ArithmeticError):
            continue
        if want is not None and np.isfinite(want).all():
            found = interpreter.evaluate(program, [x, d, weights])
            np.testing.assert_allclose(found, [*want, *want], rtol=1e-3, atol=1e-4, err_msg=f"at {x.tolist()}")
            smooth += 1
    return smooth


FUNCTIONS = dict(functions())
MUST_BE_SMOOTH = ("logsumexp", "logaddexp2", "xlogy", "xlog1py", "sinc", "det", "frexp", "squared", "spectrum")


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_true_derivatives(name):
    fn = FUNCTIONS[name]
    arities = [fn.nin] if isinstance(fn, np.ufunc) else [1, 2]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        smooth = sum(check_at_each_point(fn, 0 if "math." in name else 1, arity) for arity in arities)
        if not smooth or "linalg" in name or "det" in name:
            smooth += sum(check_at_each_point(fn, 2, arity) for arity in arities)
    assert smooth or not name.endswith(MUST_BE_SMOOTH)


def test_a_nan_in_a_determinant_is_no_zero():
    assert np.isnan(fuseir.grad(np.linalg.det)(np.array([[np.nan, 1], [1, 1]]))).any()


def test_a_float_made_from_bits_is_an_error():
    def halved(x):
        return np.sum((x.view(np.int64) - (1 << 52)).view(np.float64))

    for transform in fuseir.grad, fuseir.jacfwd:
        with pytest.raises(fuseir.UnsupportedError, match="cannot differentiate bitcast"):
            fuseir.trace(transform(halved), np.ones(3))


def test_bits_may_choose_a_branch():
    gradient = fuseir.grad(lambda x: np.sum(np.where(x.view(np.int64) < 0, -x, x)))
    assert gradient(np.array([-2.0, 3.0])).tolist() == [-1, 1]
