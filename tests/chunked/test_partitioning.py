"""Programs on Dask arrays give NumPy's answers, without a break, however their arguments are chunked."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fuseir
from benchmarks.workloads import WORKLOADS

ROWS = (5, 1, 9, 2, 6)
rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(23, 6)), rng.normal(size=(23, 6)), rng.normal(size=(6, 6))
LABELS = rng.integers(-6, 6, 23)


def leaves(tree):
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, list | tuple) else [tree]


def assert_same(lazy, expected, tolerance=1e-12):
    lazy, expected = leaves(lazy), leaves(expected)
    assert all(isinstance(each, da.Array) for each in lazy)
    for array, found, wanted in zip(lazy, dask.compute(*lazy), expected, strict=True):
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)


def unevenly(array, shares=(0.1, 0.15, 0.6)):
    cuts = sorted({0, len(array), *(int(share * len(array)) for share in shares)})
    return da.from_array(array, (tuple(np.diff(cuts).tolist()), *array.shape[1:]))


@pytest.mark.parametrize(
    "name", ["bias_gelu", "layer_norm", "batch_norm", "lamb_step", "clip_by_global_norm", "tvl1_step"]
)
def test_workloads(name):
    workload = WORKLOADS[name]
    args = workload.make(np.random.default_rng(1), 1 << 16)
    chunked = [[*map(unevenly, x)] if isinstance(x, list) else unevenly(x) if x.size > 1000 else x for x in args]
    assert_same(fuseir.jit(workload.fn, strict=True)(*chunked), workload.fn(*args), 2e-5)


def written(x, y):
    z = x.copy()
    z[0], z[3:17, 1:3], z[1::3, ::2], z[::-2, 5] = 0, y[5:19, :2], 7, y[::2, 0]
    return z


def diffusion(x, y):
    u = x.copy()
    for _ in range(len(x) // 4):
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + u.mean() * u[1:-1]
    return u


def recurrence(x, y):
    state = np.zeros(len(x))
    for t in range(x.shape[1] * 20):
        state = np.tanh(state + x[:, t % 6] * y[:, 0])
    return state


def branch(x, y):
    if x.sum() > 0:
        return x - y.max(axis=0)
    return x + y[::-1].mean(axis=0)


def histogram(x, y):
    counts = np.ones((4, 6))
    np.subtract.at(counts, (x[:, 0] > 0) + 2 * (y[:, 0] > 0), x)
    return counts


PROGRAMS = {
    "reductions": lambda x, y: (x.sum(), x.max(axis=0), y.min(axis=1), (x > 2).any(axis=0), y.prod(axis=0)),
    "variance": lambda x, y: (x.var(), y.std(axis=0, ddof=1), x.var(axis=1, keepdims=True)),
    "positions": lambda x, y: (x.round().argmax(), y.round().argmin(axis=0), np.where(x > 1, np.nan, x).argmax(axis=0)),
    "two phases": lambda x, y: (x - x.mean(axis=0)) / y.std(),
    "products": lambda x, y: (x @ W, x.T @ y, x @ y.T, x[:, 0] @ y),
    "slices": lambda x, y: (x[2:] - y[:-2], x[::-1] * y, x[1::3], x[20:2:-4, ::2], x[7], x[7:9] + y[:2], x[:0]),
    "views": lambda x, y: (x.T, x[:, None, :] - y[None, :, :], np.broadcast_to(x, (2, 23, 6))),
    "padding": lambda x, y: np.pad(x, ((7, 2), (1, 0)), constant_values=3)[3:-6, 1:] + y,
    "joins": lambda x, y: (np.concatenate([x, W, y[3:]]), np.stack([x, y]), np.hstack([x, y]), np.roll(x, 3, 0) + y),
    "many parts": lambda x, y: np.concatenate([x[:4], W, 2 * y, x[:0], x[::2]]) - y.sum(axis=0),
    "small values cross phases": lambda x, y: (x.sum(axis=1) / y.max(), np.tanh(x @ W) / np.tanh(x @ W).sum()),
    "windows": lambda x, y: sliding_window_view(x, 8, axis=0).sum(axis=-1) + np.diff(y, 7, axis=0),
    "made from shapes": lambda x, y: (np.zeros_like(x), np.arange(len(x))[:, None] * y, x / len(x)),
    "writes": written,
    "unrolled loop": diffusion,
    "branch": branch,
    "scatter": histogram,
}
ONLY_BY_ROWS = {
    "reshapes": lambda x, y: (x.ravel() + 1, x.reshape(-1, 3), y.reshape(23, 2, 3).sum(axis=1), x[1:].reshape(11, 12)),
    "along rows": lambda x, y: (np.cumsum(x, axis=1), np.sort(y, axis=1), np.take_along_axis(x, np.argsort(y), 1)),
    "picks": lambda x, y: (x[np.arange(len(x)), LABELS], W[(y[:, 0] > 0) * 3], x[:, [4, 0]]),
    "loop in each chunk": recurrence,
}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.mark.parametrize("name", [*PROGRAMS, *ONLY_BY_ROWS])
def test_chunked_by_rows(name):
    program = (PROGRAMS | ONLY_BY_ROWS)[name]
    compiled = fuseir.jit(program, strict=True)
    x = da.from_array(X, (ROWS, 6))
    assert_same(compiled(x, da.from_array(Y, (ROWS, 6))), program(X, Y))
    assert_same(compiled(x, da.from_array(Y, ((0, 12, 0, 11), 6))), program(X, Y))


@pytest.mark.parametrize("name", PROGRAMS)
def test_chunked_both_ways_beside_numpy(name):
    program = PROGRAMS[name]
    assert_same(fuseir.jit(program, strict=True)(da.from_array(X, (ROWS, (4, 2))), Y), program(X, Y))


def network_loss(params, table, tokens, labels):
    hidden = np.tanh(table[tokens] @ params[0])
    hidden = (hidden - hidden.mean(axis=0)) / np.sqrt(hidden.var(axis=0) + 1e-3)
    logits = hidden @ params[1]
    picked = logits[np.arange(len(labels)), labels]
    return np.sqrt(np.mean(np.log(np.exp(logits).sum(axis=1)) - picked))


def test_gradients_over_a_chunked_batch():
    gradient = fuseir.value_and_grad(network_loss, argnums=(0, 1))
    params, tokens = [W, W.T.copy()], np.arange(23) * 7 % 11
    found = gradient(params, Y[:11], da.from_array(tokens, (ROWS,)), da.from_array(LABELS, 10))
    assert_same(found, gradient(params, Y[:11], tokens, LABELS), 1e-10)


def test_gradient_by_the_chunked_array_is_chunked():
    gradient = fuseir.grad(lambda x: np.sum(np.square(x[2:] - x[:-2])) + np.sum(x[::2] @ W))
    found = gradient(da.from_array(X, (ROWS, 6)))
    assert found.numblocks[0] > 3
    assert_same(found, gradient(X))
