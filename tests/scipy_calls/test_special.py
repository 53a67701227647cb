"""`scipy.special` under `jit`: its vector code, and the ufuncs that run in their own inner loops."""

import subprocess
import sys

import numpy as np
import pytest

import fuseir
from fuseir.ops.ufunc_derivatives import DIFFERENTIABLE
from tests.python.support import agrees, noise

special = pytest.importorskip("scipy.special")


def slope_by_differences(function, x, step=1e-6):
    return (function(x + step) - function(x - step)) / (2 * step)


def test_the_nine_functions_fuse_into_one_kernel():
    def function(x, y):
        gammas = special.gammaln(x) + special.gamma(x) + special.digamma(x) + special.betaln(x, y)
        return gammas + special.log_ndtr(x) + special.ndtri(y) + special.erfinv(y) + special.i0(x) + special.i1(x)

    x, y = noise(50) * 9 - 7, noise(50) - 0.5
    agrees(function, (x, y))
    report = fuseir.explain(fuseir.jit(function, strict=True), x, y)
    assert (report.kernels, report.library_calls) == (1, 0)


@pytest.mark.parametrize("x", [np.arange(5), np.arange(5, dtype=np.int8), np.float32(2.5), np.array(2.5), 3, 2.5 + 1j])
def test_types_are_scipys(x):
    agrees(lambda x: (special.gamma(x), special.jv(1, x)), (x,))


def test_whole_numbers_give_exact_factorials():
    x = np.arange(1.0, 24)
    found = fuseir.jit(lambda x: (special.gamma(x), special.gammaln(x), special.betaln(x, 1)), strict=True)(x)
    assert found[0].tolist() == np.cumprod([1, *x[:-1]]).tolist()
    assert found[1][:2].tolist() == [0, 0] == [found[2][0]] * 2


def test_derivatives_far_out_and_at_zero():
    def slopes(x):
        return [fuseir.grad(lambda x, f=f: f(x).sum())(x) for f in (special.log_ndtr, special.digamma, special.i1)]

    x = np.array([-1e9, -300.25, -20.5, -19.5, -0.3, 0, 1e-9, 0.49, 0.51, 30])
    with np.errstate(all="ignore"):
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    by_log_ndtr, by_digamma, by_i1 = fuseir.jit(slopes, strict=True)(x)
    np.testing.assert_allclose(by_log_ndtr, hazard, rtol=1e-12)
    np.testing.assert_allclose(by_digamma[1:], special.polygamma(1, x[1:]), rtol=1e-13)
    np.testing.assert_allclose(by_i1[1:], special.ivp(1, x[1:]), rtol=1e-13)


def test_logsumexp_with_weights():
    inf, nan = np.inf, np.nan
    x = np.array([[0, -40], [900, 899], [inf, 1], [inf, 1], [-inf, -inf], [1, 1], [1, 2], [1, 2], [nan, 0], [1, 0]])
    b = np.array([[1, 1], [2, 3], [0, 1], [1, 1], [1, 1], [1, -1], [9, -1], [1, -1], [0, 1], [0, 0]])
    with np.errstate(all="ignore"):
        found = fuseir.jit(special.logsumexp, strict=True)(x, axis=1, b=b)
        np.testing.assert_allclose(found, special.logsumexp(x, axis=1, b=b), rtol=1e-15)
    agrees(lambda x: special.logsumexp(x, b=0.5), (noise(3, 2, dtype=np.float32),), (2.0,))
    by_x, by_b = fuseir.grad(lambda x, b: special.logsumexp(x, b=b), (0, 1))(np.zeros(3), np.array([1.0, 3, 0]))
    assert (by_x.tolist(), by_b.tolist()) == ([0.25, 0.75, 0], [0.25] * 3)


def test_other_ufuncs_take_any_layout():
    def function(order, x):
        return special.jv(order, x.T) * 2, special.eval_legendre(3, x[::-1, ::2]), special.airy(x)

    agrees(function, (noise(4), noise(4, 6)), (noise(40), noise(40, 30)), (noise(0), noise(0, 6)))


def test_an_inner_loop_runs_no_python():
    def total(x):
        found = 0.0
        for each in x:
            found += special.struve(0, each)
        return found

    compiled, x, entered = agrees(total, (noise(20),)), noise(20), []
    sys.setprofile(lambda frame, event, value: entered.append(frame.f_code.co_name) if event == "call" else None)
    compiled(x)
    sys.setprofile(None)
    assert len(entered) < len(x)


def test_out_outer_and_masks():
    def function(x, out):
        special.j0(x, out=out)
        return special.beta.outer(x, x), special.k0(x[x > 1]).sum()

    agrees(function, (noise(9), np.zeros(9)))


def test_an_inner_loop_raises_and_warns_as_in_python():
    with special.errstate(singular="raise"):
        for size in (3, 3000):
            with pytest.raises(special.SpecialFunctionError):
                fuseir.jit(lambda x: special.y0(x - 1) + 1, strict=True)(np.ones(size))
        assert fuseir.jit(lambda x: special.y0(x[x > 0]).sum(), strict=True)(np.arange(2.0)) == special.y0(1)
    with pytest.warns(RuntimeWarning, match="truncated"):
        fuseir.jit(lambda x: special.yn(x, 2.0), strict=True)(noise(3))


def test_a_ufunc_of_python_objects_is_a_break():
    doubled = np.frompyfunc(lambda x: 2 * x, 1, 1)
    with pytest.raises(fuseir.UnsupportedError):
        fuseir.jit(lambda x: doubled(x), strict=True)(noise(3))


def test_another_packages_ufunc():
    tests = pytest.importorskip("numpy._core._umath_tests")
    with pytest.raises(RuntimeError, match="How unexpected"):
        fuseir.jit(lambda x: tests.always_error(x, x) + 1, strict=True)(noise(3))


def test_a_ufunc_with_no_result_is_a_break():
    inplace_add = pytest.importorskip("numpy._core._operand_flag_tests").inplace_add
    with pytest.raises(fuseir.UnsupportedError):
        fuseir.jit(lambda a: inplace_add(a, a), strict=True)(np.arange(3))


def test_batches_of_a_ufunc():
    order, x = np.arange(3.0), noise(4)
    np.testing.assert_array_equal(fuseir.vmap(lambda n: special.jv(n, x))(order), special.jv(order[:, None], x))


@pytest.mark.parametrize("name", sorted(DIFFERENTIABLE))
def test_derivative_of_an_inner_loop(name):
    function = getattr(special, name, None) or getattr(special._ufuncs, name)
    first = [2.5, 1.7][: function.nin - 1]
    x = np.array([0.3, 0.8])
    found = fuseir.grad(lambda x: function(*first, x).sum())(x)
    np.testing.assert_allclose(found, slope_by_differences(lambda x: function(*first, x), x), rtol=1e-6)


def test_derivatives_by_a_first_argument():
    def function(x):
        return special.poch(x, 0.5) + special.beta(x, 2) + special.binom(x, 0.3) + special.rel_entr(x, 2)

    x = noise(3)
    np.testing.assert_allclose(fuseir.grad(lambda x: function(x).sum())(x), slope_by_differences(function, x), 1e-6)
    with pytest.raises(fuseir.UnsupportedError, match="gammainc by argument 1"):
        fuseir.grad(lambda a: special.gammainc(a, 2.0).sum())(x)


def test_text_can_name_only_a_ufunc():
    text = 'func @f(%x: f64[N]) {{\n %y = ufunc %x {{name = "{}", loop = "d->d"}}\n return %y\n}}'
    for name in ("os.system", "antigravity.fly", "numpy.matmul"):
        with pytest.raises(fuseir.FuseIRError, match="cannot call"):
            fuseir.parse(text.format(name))
    script = f"import fuseir, numpy; print(fuseir.compile({text.format('scipy.special.j0')!r})(numpy.zeros(1)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[1.]\n"


def test_dask_arrays_stay_lazy():
    da = pytest.importorskip("dask.array")

    def function(x):
        return special.gammaln(x) + special.jv(1, x)

    x = noise(12)
    found = fuseir.jit(function, strict=True)(da.from_array(x, 5))
    assert found.chunks == ((5, 5, 2),)
    np.testing.assert_allclose(found.compute(scheduler="sync"), function(x), rtol=1e-14, atol=1e-15)
