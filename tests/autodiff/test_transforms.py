"""`vmap`, forward mode and Jacobians, composed in each order, against Python loops and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fuseir
from fuseir import grad, hessian, jacfwd, jacrev, jvp, vmap
from fuseir.dispatch.interpreted import run_interpreted

W = np.random.default_rng(1).standard_normal((5, 5))
BATCH = np.random.default_rng(0).uniform(0.1, 2, (4, 5))


def differences(fn, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(x.size, *x.shape)
    found = np.stack([(fn(x + h) - fn(x - h)) / (2 * step) for h in steps], axis=-1)
    return found.reshape(*found.shape[:-1], *x.shape)


def looped(fn):
    return lambda *stacks: np.stack([fn(*(each.copy() for each in row)) for row in zip(*stacks, strict=True)])


def dense(x):
    return np.tanh(W @ x) * np.cumprod(x) / np.max(x) + np.sort(x)[::-1] @ W


def writes(x):
    y = x * x
    y[1:3] *= x[:2]
    np.add.at(y, [0, 0, 4], x[2:])
    return y


def branches_in_a_loop(x):
    out = np.ones_like(x)
    for i in range(len(x)):
        if x[i] > 1:
            out[i] = np.sqrt(x[i] - 1) * out[i - 1]
        elif x[i] > 0.5:
            out[i - 1] += x[i] ** 3
    return out


def until_small(x):
    while np.sum(x) > 1.5:
        x = np.sin(x) * 0.7
    return x


def stops_early(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        if x[i] > 1.5:
            break
        out[i] = np.exp(x[i]) + out[i - 1] * x[0]
    return out


def indexed_by_data(x):
    k, y = np.argmax(x), x.copy()
    y[k] = x[k - 1] * x[k]
    for i in range(k, len(x)):
        y[i] = y[i] * x[0] + 1
    return y


def ragged(x):
    return x * np.sum(x[x > 1] ** 2) + np.sum(x[: np.argmin(x)] ** 3)


def guarded_routines(x):
    if x[0] > 1:
        return np.linalg.solve(np.diag(x * (x[0] > 1)) + W * 0.01 * (x[0] > 1), x * x)
    return np.log(1.001 - x[0] + x) @ W


def nested_loops(x):
    out = x.copy()
    for i in range(len(x)):
        k = 0
        while out[i] < 2 and k < len(x):
            out[i] = out[i] * 1.5 + x[k] ** 2 * 0.1
            k += 1
    return out


PROGRAMS = [
    dense,
    writes,
    branches_in_a_loop,
    until_small,
    stops_early,
    indexed_by_data,
    ragged,
    guarded_routines,
    nested_loops,
]
each_program = pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)


def interpreted(fn):
    """Most compositions need no native code to be checked."""
    return lambda *args: run_interpreted(fn, args, {})


def total(fn):
    return lambda x: np.sum(np.sin(fn(x)))


@each_program
def test_vmap_is_the_loop(fn):
    mapped = fuseir.jit(vmap(fn), strict=True)
    for batch in (BATCH, BATCH[::-1][:3].copy() * 1.1):
        assert_allclose(mapped(batch), looped(fn)(batch), rtol=1e-12)
    assert mapped.cache_info().compiles <= 1


@each_program
def test_vmap_of_vmap(fn):
    batches = np.stack([BATCH, BATCH[::-1] * 0.8, BATCH * 1.2])
    assert_allclose(interpreted(vmap(vmap(fn)))(batches), looped(looped(fn))(batches), rtol=1e-12)


@each_program
@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_jacobians_inside_and_around_vmap(fn, jacobian):
    want = looped(lambda x: differences(fn, x))(BATCH)
    assert_allclose(interpreted(vmap(jacobian(fn)))(BATCH), want, atol=1e-6)
    whole = interpreted(jacobian(vmap(fn)))(BATCH)
    assert_allclose(whole, np.einsum("aij,ab->aibj", want, np.eye(4)), atol=1e-6)


@each_program
@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_second_derivatives_in_each_pair_of_modes(fn, outer, inner):
    x, loss = BATCH[2], total(fn)
    want = differences(lambda x: differences(loss, x, 1e-4), x, 1e-4)
    assert_allclose(interpreted(outer(inner(loss)))(x), want, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("fn", [dense, branches_in_a_loop, until_small], ids=lambda fn: fn.__name__)
def test_native_hessians(fn):
    loss = total(fn)
    assert_allclose(hessian(loss)(BATCH[0]), differences(grad(loss), BATCH[0]), atol=1e-5)


def test_a_nan_in_a_lane_that_skips_a_branch_reaches_no_shared_gradient():
    def one(w, x):
        return np.sum(np.log(x - 0.5) @ w) if x.min() > 0.5 else np.sum(w) * x[0]

    batch = np.vstack([BATCH, BATCH + 1])
    want = differences(lambda w: sum(one(w, x) for x in batch), W)
    assert_allclose(grad(lambda w: np.sum(vmap(one, (None, 0))(w, batch)))(W), want, atol=1e-6)


def test_axes_trees_and_keywords():
    def fn(pair, scale, shift):
        return {"sum": pair["a"] * scale + pair["b"] + shift, "scale": scale}

    mapped = vmap(fn, in_axes=({"a": 1, "b": None}, None), out_axes={"sum": -1, "scale": None})
    found = mapped({"a": BATCH, "b": BATCH[:, 0]}, 2.0, shift=BATCH[0])
    assert_allclose(found["sum"], BATCH * 2 + BATCH[:, :1] + BATCH[0])
    assert found["scale"] == 2
    assert vmap(lambda: np.ones(2), axis_size=3)().shape == (3, 2)


@pytest.mark.parametrize("count", [0, 1])
def test_short_batches(count):
    assert_allclose(vmap(indexed_by_data)(BATCH[:count]), looped(indexed_by_data)(BATCH)[:count])


def test_results_of_one_shape_that_only_the_run_finds():
    assert_allclose(vmap(lambda i: W[0, i : i + 2])(np.arange(4)), [W[0, i : i + 2] for i in range(4)])
    assert_allclose(interpreted(grad(lambda x: np.sum(vmap(np.unique)(x) ** 2)))(BATCH), 2 * BATCH)


def test_a_pullback_from_outside_can_be_mapped():
    _, pullback = fuseir.vjp(lambda p, scale: writes(p["x"]) * scale, {"x": BATCH[0]}, 2.0)
    by_p, by_scale = vmap(pullback)(np.eye(5))
    assert_allclose(by_p["x"], 2 * differences(writes, BATCH[0]), atol=1e-7)
    assert_allclose(by_scale, writes(BATCH[0]))


def test_a_mapped_function_gets_copies():
    def doubled(x):
        x *= 2
        return x

    batch = BATCH.copy()
    assert_allclose(vmap(doubled)(batch), 2 * BATCH)
    assert_allclose(batch, BATCH)


def test_only_a_lane_that_reaches_a_check_fails_it():
    mapped = vmap(lambda i: W[0, i] if i != 7 else 0.0)
    assert_allclose(mapped(np.array([1, 7, -1])), [W[0, 1], 0, W[0, -1]])
    with pytest.raises(IndexError, match="index 9"):
        mapped(np.array([1, 7, 9, 11]))


def accumulates(x, total):
    total += x
    return x


def counts(x, state):
    state["calls"] += 1
    return x * state["calls"]


def appends(batch):
    seen = []
    return vmap(lambda x: seen.append(x) or x)(batch), seen


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vmap(accumulates, (0, None))(BATCH, np.zeros(5)), "cannot change what its calls share"),
        (lambda: vmap(counts, (0, None))(BATCH, {"calls": 0}), "cannot change"),
        (lambda: fuseir.jit(appends, strict=True)(BATCH), "cannot change"),
        (lambda: vmap(lambda x: x[x > 1])(BATCH), "different shapes"),
        (lambda: vmap(np.add)(BATCH, W), "different sizes"),
        (lambda: vmap(np.add)(BATCH, 1.0), "cannot map over axis 0"),
        (lambda: vmap(np.add, (0,))(BATCH, BATCH), "in_axes has 1 entries"),
        (lambda: vmap(np.sin, None)(BATCH), "no argument to map over"),
        (lambda: vmap(np.sin, out_axes=None)(BATCH), "out_axes is None"),
        (lambda: jvp(np.sin, (W,), (BATCH,)), "wrong shape"),
        (lambda: jvp(np.sin, W, W), "as tuples"),
        (lambda: jacfwd(np.sin)(W + 0j), "needs real arguments"),
        (lambda: jacrev(lambda x: x * 1j)(W), "needs real results"),
    ],
)
@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_errors(call, message):
    with pytest.raises(fuseir.FuseIRError, match=message):
        call()


def test_jacobians_of_trees_with_aux():
    def fn(params, scale):
        return (params["x"] * scale, np.sum(params["x"] ** 2)), scale + 1

    for jacobian in jacfwd, jacrev:
        (first, second), aux = jacobian(fn, argnums=(0, 1), has_aux=True)({"x": BATCH[0]}, 3.0)
        assert_allclose(first[0]["x"], 3 * np.eye(5))
        assert_allclose(first[1], BATCH[0])
        assert_allclose(second[0]["x"], 2 * BATCH[0])
        assert (second[1], aux) == (0, 4)


def test_jvp_with_aux_and_of_complex_numbers():
    z, t = BATCH[0] + 1j * BATCH[1], BATCH[2] - 1j * BATCH[3]
    value, tangent, aux = jvp(lambda z: (np.conj(z) * np.exp(z), abs(z)), (z,), (t,), has_aux=True)
    assert_allclose([value, tangent, aux], [z.conj() * np.exp(z), (t.conj() + z.conj() * t) * np.exp(z), abs(z)])
    for jacobian in jacfwd, jacrev:
        assert_allclose(interpreted(jacobian(np.sin, holomorphic=True))(z), np.diag(np.cos(z)))


def test_transforms_made_inside_compiled_code():
    @fuseir.jit(strict=True)
    def newton_steps(batch):
        def step(x):
            def residual(y):
                return y**3 + W @ y * 0.1 - x

            return x - np.linalg.solve(jacfwd(residual)(x), residual(x))

        return vmap(step)(batch)

    want = [x - np.linalg.solve(np.diag(3 * x * x) + 0.1 * W, x**3 + 0.1 * W @ x - x) for x in BATCH]
    assert_allclose(newton_steps(BATCH), want)
