"""grad, value_and_grad, vjp, stop_gradient and custom_vjp, as users call them."""

import collections
import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fuseir
from fuseir import DTypeError, ShapeError, UnsupportedError, custom_vjp, grad, jit, stop_gradient, value_and_grad, vjp

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "left right")


def cubes(x):
    return np.sum(x**3)


def test_alone_inside_and_around_jit():
    for gradient in grad(cubes), jit(grad(cubes)), grad(jit(cubes)), jit(lambda x: grad(cubes)(x), strict=True):
        assert_allclose(gradient(X), 3 * X**2)


def test_one_compilation_serves_repeated_calls():
    grad(cubes)(X)
    before = grad(cubes).cache_info().compiles
    assert_allclose(grad(cubes)(2 * X), 12 * X**2)
    assert grad(cubes).cache_info().compiles == before


@pytest.mark.parametrize("x", [0.5, np.float32(0.5), np.array(0.5), np.array(0.5, np.float16)])
def test_a_gradient_has_its_arguments_type(x):
    found = grad(lambda x: x * x * 3)(x)
    assert (type(found), np.result_type(found), found) == (type(x), np.result_type(x), 3)


def test_any_order():
    def f(x):
        return math.sin(2 * x) if x > 0 else x**5

    third = grad(grad(grad(f)))
    assert_allclose([third(0.3), third(-2.0)], [-8 * math.cos(0.6), 240])


def test_nested_arguments_and_keywords():
    def f(tree, y, unused, *, power):
        return np.sum(tree["a"][0] * tree["a"][1].left + tree["b"] ** power * y)

    tree = {"b": X, "a": [X, Pair(2 * X, None)]}
    by_tree, by_unused = grad(f, argnums=(0, -1))(tree, 3.0, (X,), power=2)
    assert (type(by_tree["a"]), type(by_tree["a"][1]), by_tree["a"][1].right) == (list, Pair, None)
    assert_allclose([by_tree["a"][0], by_tree["a"][1].left, by_tree["b"], *by_unused], [2 * X, X, 6 * X, 0 * X])


def test_one_array_in_two_places():
    assert_allclose(grad(lambda a, b: np.sum(a * a * b), (0, 1))(X, X), [2 * X * X, X * X])


def test_gradients_do_not_share_memory():
    first, second = grad(lambda a, b: np.sum(a + b), (0, 1))(X, X.copy())
    first += 1
    assert_array_equal(second, 1)


def test_an_inner_derivative_does_not_see_the_outer_variable():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0) == 1


def test_has_aux():
    def f(x):
        return cubes(x), {"largest": x.argmax(), "name": "cubes", "twice": 2 * x}

    (value, aux), gradient = value_and_grad(f, has_aux=True)(X)
    assert (value, aux["largest"], aux["name"]) == (cubes(X), 2, "cubes")
    assert_allclose([gradient, grad(f, has_aux=True)(X)[1]["twice"]], [3 * X**2, 2 * X])


def test_writes_reach_only_the_other_arguments():
    def f(x, total):
        x *= x
        total += x
        return total.sum()

    x, total = X.copy(), np.ones(3)
    assert_allclose([grad(f)(x, total), x, total], [2 * X, X, 1 + X * X])


def test_vjp():
    def f(x, y):
        return {"product": x * y, "sum": np.sum(x)}

    def pulled(x, y):
        result, pullback = vjp(f, x, y)
        x[0] = 100
        return result["product"], *pullback({"product": y, "sum": 2.0}), pullback({"product": None, "sum": 1.0})[0]

    for run in pulled, jit(pulled, strict=True):
        assert_allclose(run(X.copy(), 2 * X), [2 * X * X, 4 * X * X + 2, 2 * X * X, [1, 1, 1]])


def test_a_pullback_remembers_what_the_function_read():
    y, pullbacks = X, []
    for weight in (2.0, 3 * X):
        y, pullback = vjp(lambda x: (x * weight)[x != -1], y)  # noqa: B023
        pullbacks.append(pullback)
        y = X
    weight[:] = 0
    assert_allclose([each(np.ones(2))[0] for each in pullbacks], [[2, 0, 2], [1.5, 0, 6]])


@pytest.mark.parametrize("variable", ["FUSEIR_DISABLE", "FUSEIR_CHECK"])
def test_where_numpy_has_to_run(variable, monkeypatch):
    monkeypatch.setenv(variable, "1")
    assert_allclose(jit(lambda x: 2 * grad(lambda y: cubes(y))(x))(X), 6 * X**2)
    with np.errstate(all="raise"):
        assert_allclose(grad(cubes)(X), 3 * X**2)


def test_a_cotangent_of_the_wrong_shape():
    with pytest.raises(ShapeError, match="cotangent"):
        vjp(np.sin, X)[1](np.ones(4))


def test_stop_gradient():
    assert_allclose(grad(lambda x: np.sum(x * stop_gradient({"x": x})["x"]))(X), X)
    assert stop_gradient(X) is X


def test_a_branch_not_chosen_leaks_no_nan():
    def f(x):
        return np.sum(np.where(x > 0, np.log(x) * np.sqrt(x), 0) + np.sqrt(np.maximum(x, 0)))

    second = grad(lambda x: np.sum(grad(f)(x) ** 2))
    assert grad(f)(X)[1] == second(X)[1] == 0


def test_rows_that_are_masked_out_may_hold_nans():
    rows = np.array([[1, 2], [np.nan, 1]])
    assert_array_equal(grad(lambda w: np.where(np.isnan(rows[:, 0]), 0, rows @ w).sum())(np.ones(2)), [1, 2])


def test_complex_arguments():
    z = np.array([1 + 2j, 3 - 1j])
    assert_allclose(grad(lambda z: np.sum(np.abs(z) ** 2))(z), 2 * z.conj())


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def limited(limit, x, y):
    return x * y, x > 0


limited.defvjp(
    lambda limit, x, y: (limited(limit, x, y), y),
    lambda limit, y, cotangent: (np.clip(cotangent[0] * y, -limit, limit), None),
)


def test_custom_vjp():
    def f(x, y):
        return np.sum(limited(1.5, x, y)[0])

    assert f(X, X) == jit(f, strict=True)(X, X) == X @ X
    assert_allclose(grad(f, (0, 1))(X, X), [[0.5, -1, 1.5], [0, 0, 0]])


def test_custom_vjp_in_a_loop():
    def f(x):
        x = x.copy()
        for i in range(1, len(x)):
            x[i] = limited(0.25, x[i - 1], x[i])[0]
        return x[-1]

    assert_allclose(grad(f)(np.array([3.0, 0.5, 0.5, 8])), [0.0625, 0, 0, 0])


def test_a_module_does_not_ignore_a_custom_rule():
    def f(x):
        return np.sum(limited(1.5, x, x)[0])

    with pytest.raises(UnsupportedError, match="custom_vjp"):
        grad(fuseir.trace(f, X))
    assert_allclose(fuseir.interpret(str(fuseir.trace(grad(f), X)), X), [0.5, -1, 1.5])


def test_a_module():
    module = fuseir.parse("func @f(%x: f64[N], %y: f64[N]) { %p = mul %x, %y  %s = reduce_sum %p  return %s }")
    backward = value_and_grad(module, (1, 0))
    value, *gradients = fuseir.interpret(str(backward), X, 2 * X)
    assert value == 2 * X @ X
    assert_allclose(gradients, [X, 2 * X])


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: grad(np.sin)(X), DTypeError, r"one real scalar, not float64 of shape \(3,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), DTypeError, "has_aux"),
        (lambda: grad(cubes)(np.arange(3)), DTypeError, "of type int64"),
        (lambda: grad(cubes)(3), DTypeError, "of type int64"),
        (lambda: grad(cubes)("text"), DTypeError, "not str"),
        (lambda: grad(cubes, argnums=1)(X), DTypeError, "argnums"),
        (lambda: grad(cubes, argnums="x"), DTypeError, "argnums"),
        (lambda: grad(cubes, has_aux=True)(X), DTypeError, "pair"),
        (lambda: grad(X), DTypeError, "function"),
        (lambda: grad(custom_vjp(cubes))(X), UnsupportedError, "defvjp"),
    ],
)
def test_misuse(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def escapes_to_a_list(x):
    return sum(np.array(x.tolist()[0].hex() == "") + x)


def escapes_from_a_scalar(x):
    return float.fromhex(float(x).hex())


def closes_over_it(x):
    scaled = custom_vjp(lambda y: x * y)
    scaled.defvjp(lambda y: (x * y, None), lambda _, cotangent: (cotangent,))
    return scaled(x)


@pytest.mark.parametrize(("fn", "x"), [(escapes_to_a_list, X), (escapes_from_a_scalar, 2.0), (closes_over_it, 2.0)])
def test_never_a_silent_zero(fn, x):
    for attempt in grad(fn), jit(lambda x: grad(fn)(x)):
        with pytest.raises(UnsupportedError, match=r"test_interface\.py:\d+"):
            attempt(x)


def test_a_rule_on_the_identity_is_never_lost():
    @fuseir.custom_vjp
    def reverse(x):
        return x

    reverse.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))

    def f(x, steps):
        total = 0.0
        for _ in range(steps):
            total = total + reverse(x).sum()
        return total

    x = np.ones(5)
    x.flags.writeable = False
    assert fuseir.jit(f, strict=True)(x, 30) == 150
    assert_allclose(grad(f)(x, 30), np.full(5, -30.0))
    with pytest.raises(fuseir.UnsupportedError, match="custom_vjp"):
        grad(fuseir.trace(f, x, 30))
