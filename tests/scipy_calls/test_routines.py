"""`scipy.linalg` and `scipy.fft` under `jit`, against SciPy itself and against finite differences."""

import linecache
import warnings

import numpy as np
import pytest

import fuseir
from fuseir import interpreter
from fuseir.ops import scipy_routines
from tests.autodiff.differences import check_forward_mode, check_function
from tests.python.support import agrees, assert_same, captured, noise, normal

linalg, fft = pytest.importorskip("scipy.linalg"), pytest.importorskip("scipy.fft")

ARRAYS = {
    "a": normal(4, 4) + 4 * np.eye(4),  # each triangle is that of a definite matrix
    "mixed": normal(4, 4, seed=1),  # it needs pivoting
    "stack": normal(2, 3, 3) + 4 * np.eye(3),
    "tall": normal(5, 3),
    "v": normal(4, seed=2),
    "b": normal(4, 2, seed=3),
    "band": normal(4, 4, seed=4) * 0.3 + [[0], [0], [3], [0]],
    "cube": normal(3, 4, 5),
}
WITH_DERIVATIVES = [
    *(f"linalg.solve(a, {b}, transposed={transposed})" for b, transposed in (("v", False), ("b", True))),
    *(f"linalg.solve(a, b, assume_a={kind!r})" for kind in ("pos", "diagonal", "tridiagonal", "lower triangular")),
    "linalg.solve(a, v, True, assume_a='sym')",
    "linalg.solve_triangular(a, v)",
    "linalg.solve_triangular(a, b, 'T', True, unit_diagonal=True)",
    "linalg.solve_triangular(a, b, trans=1, check_finite=False)",
    *(f"linalg.cholesky({a})" for a in ("a", "stack, lower=True")),
    *(f"linalg.cho_solve(linalg.cho_factor(a, {lower}), {b})" for lower, b in ((True, "v"), (False, "b"))),
    "linalg.cho_factor(a)[0]",
    "linalg.lu(mixed)[1:]",
    "linalg.lu_factor(mixed)[0]",
    *(f"linalg.lu_solve(linalg.lu_factor(mixed), {b})" for b in ("v", "b, trans=1")),
    *(f"linalg.solve_banded((1, 2), band, {b})" for b in ("v", "b")),
    "linalg.solveh_banded(band[:3], v)",
    "linalg.solveh_banded(band[2:], b, lower=True)",
    *(f"linalg.{name}({a})" for name in ("inv", "det", "expm", "eigvalsh", "svdvals") for a in ("a", "stack")),
    "linalg.eigh(a, lower=False)[1] ** 2",
    "linalg.eigh(a, eigvals_only=True)",
    "linalg.svd(tall, full_matrices=False)",
    "linalg.qr(tall, mode='economic')",
    "linalg.pinv(tall)",
    *(f"linalg.norm({x})" for x in ("v", "tall", "tall, 1, axis=0")),
    *(f"fft.{kind}(cube)" for kind in scipy_routines.TRANSFORMS),
    *(f"fft.{kind}(cube, 7, 1, 'ortho')" for kind in ("fft", "rfft", "irfft", "hfft", "ihfft")),
    *(f"fft.{kind}(cube, (3, 2), (2, 0), workers=2)" for kind in ("fft2", "rfftn", "irfftn")),
    *(f"fft.{kind}(b, {type}, axis=0)" for kind in ("dct", "idct", "dst", "idst") for type in (1, 3, 4)),
    *(f"fft.{kind}n(b, s=(6, 3), norm={norm!r})" for kind in ("dct", "idst") for norm in ("ortho", "forward")),
]
OTHERS = [
    "linalg.eigh(a, a + a.T)",
    "linalg.svd(tall)",
    "linalg.qr(tall)",
    "linalg.qr(tall, mode='r')",
    "linalg.lu(tall)",
]


def function_of(expression):
    names = [name for name in ARRAYS if name in compile(expression, "", "eval").co_names]
    source, scope = f"def f({', '.join(names)}):\n    return {expression}\n", {"linalg": linalg, "fft": fft}
    linecache.cache[f"<{expression}>"] = len(source), None, source.splitlines(True), f"<{expression}>"
    exec(compile(source, f"<{expression}>", "exec"), scope)
    return scope["f"], [ARRAYS[name] for name in names]


def leaves(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("expression", WITH_DERIVATIVES)
def test_derivatives(expression):
    function, args = function_of(expression)
    traced = captured(function, *args)
    assert_same(interpreter.evaluate(traced, args), [np.asarray(each) for each in leaves(function(*args))])
    check_function(traced, args)
    check_forward_mode(traced, args)


@pytest.mark.parametrize("expression", WITH_DERIVATIVES[:38:2] + WITH_DERIVATIVES[38::9] + OTHERS)
def test_types_and_memory_orders(expression):
    function, args = function_of(expression)
    args = [np.asfortranarray(each, np.float32) if len(expression) % 2 else each for each in args]
    got, want = fuseir.jit(function, strict=True)(*args), function(*args)
    assert_same(got, want)
    assert [np.shape(x) and x.strides for x in leaves(got)] == [np.shape(x) and x.strides for x in leaves(want)]


def test_each_routine_has_its_derivative_tested():
    called = {f"scipy.{each.partition('(')[0]}" for each in WITH_DERIVATIVES}
    assert called >= scipy_routines.NAMES


def test_integers_complex_numbers_and_other_sizes():
    def function(a, b):
        return linalg.solve(a, b), linalg.solve_triangular(a, b, "C"), linalg.det(a), fft.irfft(fft.fft(b) * 2, 6)

    whole = (np.array([[2, 1], [0, 3]]), np.array([1, 2]))
    agrees(function, whole, (ARRAYS["a"] * 1j, ARRAYS["v"]), (noise(1, 1), noise(1)), (noise(7, 7), noise(7)))


def test_errors_are_scipys():
    def function(a, b):
        return linalg.cho_solve(linalg.cho_factor(a), b) + linalg.solve_triangular(a, b)

    eye, v = np.eye(2), np.ones(2)
    agrees(function, (eye, v), (-eye, v), (eye, v * np.nan), (np.array([[1, 0], [np.inf, 1]]), v), raises=True)
    agrees(function, (eye, np.ones(3)), (np.ones((2, 3)), v), (eye[:0, :0], v[:0]), strict=False, raises=True)
    agrees(lambda a, b: linalg.solve_triangular(a, b, check_finite=False), (eye, v * np.nan))
    agrees(lambda x: linalg.norm(x, 1), (v,), (v * np.inf,), raises=True)


def test_an_ill_conditioned_matrix_warns_on_each_call():
    solve, a = fuseir.jit(lambda a, b: linalg.solve(a, b) + 1, strict=True), linalg.hilbert(14)
    with warnings.catch_warnings(action="error"):
        solve(np.eye(14), np.ones(14))
    for _ in range(2):
        with pytest.warns(linalg.LinAlgWarning):
            solve(a, np.ones(14))


def test_a_store_before_an_error_is_kept():
    def step(state, a):
        state["calls"] += 1
        return linalg.cholesky(a)

    state, compiled = {"calls": 0}, fuseir.jit(step)
    compiled(state, np.eye(2))
    with pytest.raises(linalg.LinAlgError):
        compiled(state, -np.eye(2))
    assert state == {"calls": 2}


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_overwriting_is_left_to_python():
    def function(a, z):
        return linalg.cholesky(a, overwrite_a=True) * 2, fft.fft(z, overwrite_x=True) * 2

    args = np.asfortranarray(ARRAYS["a"]), noise(8) * 1j
    agrees(function, args, strict=False)
    with pytest.raises(fuseir.UnsupportedError, match="overwrite"):
        fuseir.jit(function, strict=True)(*args)


def test_batches_share_a_factorisation_and_a_transform():
    def function(v):
        return fft.dct(linalg.solve_triangular(ARRAYS["a"], v))

    rows = normal(6, 4)
    assert_same(fuseir.vmap(function)(rows), np.array([function(row) for row in rows]))
    assert "for" not in str(fuseir.trace(fuseir.vmap(function), rows)).replace("transform", "")
