"""The functions that must be within a few ULP of the true result."""

import numpy as np
import pytest

from fuseir.ir.types import DType
from fuseir.ops import OPS
from scripts import accuracy, samples
from scripts.op_kernel import OpKernel
from tests.math.comparing import assert_same_bits, runnable_targets

TARGETS = pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
FLOATS = pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore")


def cases(*dtypes):
    return [pytest.param(name, each, id=f"{name}-{each}") for each in dtypes for name in accuracy.inexact_ops(each)]


def skip_without_wider_type(dtype):
    if dtype.real is DType.F64 and not accuracy.HAS_LONG_DOUBLE:
        pytest.skip("needs a long double that is wider than f64")


def assert_within_contract(name, dtype, target):
    skip_without_wider_type(dtype)
    kernel = OpKernel(name, [dtype] * OPS[name].arity, target=target, lanes=16 // dtype.real.bytes)
    error, at = accuracy.largest_error(kernel, name, accuracy.sampled(name, dtype, 10_000))
    assert error <= accuracy.bound(name, dtype), f"{error} ULP at {at}"


@TARGETS
@pytest.mark.parametrize(("name", "dtype"), cases(DType.F32, DType.F64, DType.C128))
def test_error_is_within_the_contract(name, dtype, target):
    assert_within_contract(name, dtype, target)


@pytest.mark.parametrize(("name", "dtype"), cases(DType.F16, DType.C64))
def test_error_of_narrow_types_is_within_the_contract(name, dtype):
    assert_within_contract(name, dtype, None)


def test_the_measure_sees_small_errors_wrong_zeros_and_wrong_nans():
    x = np.array([0.5, -0.0, np.inf, 1], np.float32)
    got = np.sin(x)
    assert accuracy.ulp_errors("sin", [x], got).max() < 2
    got[:] = got[0] + 4 * np.spacing(got[0]), 0, 1, np.nan
    assert (accuracy.ulp_errors("sin", [x], got) > 2).all()


@pytest.mark.parametrize(
    ("name", "dtype"), cases(DType.F32) + [(name, DType.F64) for name in ("exp", "log", "sin", "mod")]
)
def test_bits_depend_neither_on_lane_count_nor_on_other_lanes(name, dtype):
    types = [dtype] * OPS[name].arity
    arrays = samples.arguments(name, len(types), dtype, 4000)
    wide = OpKernel(name, types, lanes=64 // dtype.bytes)(*arrays)
    assert_same_bits(wide, OpKernel(name, types, lanes=1)(*arrays), name, arrays)


@pytest.mark.parametrize("name", [name for name in accuracy.inexact_ops(DType.C128) if name != "pow"])
def test_complex_zeros_infinities_and_nans_are_numpys(name):
    types = [DType.C128] * OPS[name].arity
    arrays = samples.every_combination(*map(samples.special_values, types))
    got, expected = OpKernel(name, types, lanes=2)(*arrays), OPS[name].reference(*arrays)
    finite = np.isfinite(arrays).all(axis=0)
    for a, b in ((got.real, expected.real), (got.imag, expected.imag)):
        # C leaves open the sign of an infinity that stands beside a NaN.
        a, b = (np.where(np.isnan(expected), np.abs(each), each) for each in (a, b))
        np.testing.assert_allclose(a, b, rtol=1e-14, atol=1e-15)
        assert np.array_equal(np.signbit(a[finite & (b == 0)]), np.signbit(b[finite & (b == 0)]))


@TARGETS
@FLOATS
def test_results_that_are_floats_come_out_exactly(dtype, target):
    def run(name, *columns):
        arrays = [np.asarray(each, dtype.numpy) for each in np.broadcast_arrays(*columns)]
        return OpKernel(name, [dtype] * len(arrays), target=target, lanes=4)(*arrays).tolist()

    small, binades = list(range(11)), list(range(-149, 128))
    assert run("exp2", binades) == [2.0**n for n in binades]
    assert run("log2", [2.0**n for n in binades]) == binades
    assert run("log10", [10**n for n in small]) == small
    assert run("pow", 10, small) == [10**n for n in small]
    assert run("pow", -3, small) == [(-3) ** n for n in small]
    assert run("cbrt", [n**3 for n in range(-200, 200)]) == list(range(-200, 200))
    assert run("hypot", [3, 5, 20], [4, 12, 21]) == [5, 13, 29]
    assert run("exp", [0]) == run("cos", [0]) == run("sin", [np.pi / 2]) == run("cosh", [0]) == run("tanh", [50]) == [1]
    assert run("cos", [np.pi]) == [-1]
    assert run("expit", [0]) == [0.5]


@TARGETS
@FLOATS
def test_sine_never_passes_one(dtype, target):
    x = np.pi / 2 + np.linspace(-8, 8, 100_000) * np.sqrt(np.finfo(dtype.numpy).eps)
    assert OpKernel("sin", [dtype], target=target, lanes=4)(x.astype(dtype.numpy)).max() == 1


@FLOATS
@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2])
def test_the_powers_that_numpy_computes_exactly(dtype, exponent):
    y = dtype.numpy.type(exponent)
    x = np.concatenate([samples.special_values(dtype), *samples.arguments("sqrt", 1, dtype, 20_000)])
    assert_same_bits(OpKernel("pow", [dtype, y])(x), x**exponent, "a constant exponent", [x])
    x = x[(x > 0) | (exponent != 0.5)]
    assert_same_bits(
        OpKernel("pow", [dtype, dtype], lanes=4)(x, np.full_like(x, y)), x**exponent, "a variable one", [x]
    )


@TARGETS
@FLOATS
@pytest.mark.parametrize("exponent", [3, 4, 13, 64, -2, -63, -2.5])
def test_other_constant_powers(dtype, exponent, target):
    skip_without_wider_type(dtype)
    limits, y = np.finfo(dtype.numpy), dtype.numpy.type(exponent)
    edges = np.array([limits.max, limits.smallest_normal, limits.smallest_subnormal], np.longdouble) ** (
        1 / np.longdouble(y)
    )
    beside_edges = np.outer(edges, 1 + np.arange(-300, 300) * limits.eps / 4).ravel().astype(dtype.numpy)
    x = np.concatenate([samples.special_values(dtype), beside_edges, *samples.arguments("sqrt", 1, dtype, 10_000)])
    errors = accuracy.ulp_errors("pow", [x, np.full_like(x, y)], OpKernel("pow", [dtype, y], target=target, lanes=4)(x))
    assert errors.max() <= 2, x[errors.argmax()]


@TARGETS
@FLOATS
def test_powers_where_the_shorter_logarithm_is_weakest(dtype, target):
    skip_without_wider_type(dtype)
    random = np.random.default_rng(0)
    x = (random.uniform(1.35, 1.48, 200_000) * random.choice([0.5, 1], 200_000)).astype(dtype.numpy)
    y = (random.uniform(28, 33, 200_000) * random.choice([-1, 1], 200_000)).astype(dtype.numpy)
    kernel = OpKernel("pow", [dtype, dtype], target=target)
    assert accuracy.ulp_errors("pow", [x, y], kernel(x, y)).max() <= 1.25
    roots = np.arange(1, 200, dtype=dtype.numpy)
    assert kernel(roots**2, np.full_like(roots, 1.5)).tolist() == (roots * roots * roots).tolist()


@pytest.mark.parametrize("dtype", [DType.F16, DType.F32, DType.F64, DType.C64, DType.C128], ids=str)
def test_an_exponent_gives_the_same_bits_whether_or_not_it_is_a_constant(dtype):
    x = np.random.default_rng(0).uniform(0.1, 3, (2, 500)) * [[1], [1j]]
    if dtype.kind == "c":
        x, exponents = x.sum(0).astype(dtype.numpy), [0, 1, 2, 3, 4, 0.5, -1]
    else:
        x = np.concatenate([x[0].real, -x[1].imag, samples.special_values(dtype)]).astype(dtype.numpy)
        exponents = [0, 1, 3, 4, 5, 11, 45, 63, 64, 65, -2, -3, -22, 2.5]
    variable = OpKernel("pow", [dtype, dtype], lanes=4)
    for y in map(dtype.numpy.type, exponents):
        assert_same_bits(variable(x, np.full_like(x, y)), OpKernel("pow", [dtype, y], lanes=4)(x), f"** {y}", [x])


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
def test_a_power_does_not_depend_on_the_exponents_beside_it(dtype):
    exponents = np.array([*range(-65, 66), 0.5, 1.5, np.nan, np.inf], dtype.numpy)
    bases = np.concatenate([[0.7, -1.3, 1.01], samples.special_values(dtype)]).astype(dtype.numpy)
    x, y = (each.ravel() for each in np.meshgrid(bases, np.random.default_rng(0).permutation(exponents), indexing="ij"))
    mixed, alone = (OpKernel("pow", [dtype, dtype], lanes=lanes)(x, y) for lanes in (8, 1))
    assert_same_bits(mixed, alone, "pow", [x, y])


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 0.5, -1])
def test_constant_complex_powers(exponent):
    z, w = np.array([1 + 2j, -0.3 + 7j, -4]), np.complex128(exponent)
    np.testing.assert_allclose(OpKernel("pow", [DType.C128, w], lanes=2)(z), z**exponent, rtol=1e-15)


def test_complex_powers_at_the_edges():
    z = np.array([1j, 1 + 1j, 2 + 3j, 0, 0, 0, np.nan, np.inf, 1e200 + 1e200j])
    w = np.array([6, 8, -1, 0, 2.5, -1, 0, 0.5, -2], complex)
    expected = [-1, 16, 1 / (2 + 3j), 1, 0, complex(np.nan, np.nan), 1, np.inf, 0]
    got = OpKernel("pow", [DType.C128] * 2, lanes=2)(z, w)
    np.testing.assert_allclose(got.real, np.real(expected), rtol=3e-16)
    assert got[:2].tolist() == [-1, 16]
