"""Each way in which a nest is laid over a grid, at sizes on both sides of its choices."""

import copy

import numpy as np
import pytest

import fuseir
from benchmarks.workloads import WORKLOADS
from tests.python.support import assert_same, noise, normal

F32 = np.float32


@pytest.fixture(params=["1", "backwards"])
def order(request, is_real, monkeypatch):
    if not is_real:
        monkeypatch.setenv("FUSEIR_CUDA_SIMULATOR", request.param)
    elif request.param != "1":
        pytest.skip("a GPU chooses its own order")


pytestmark = pytest.mark.usefixtures("order")


def agrees(function, *calls, exact=False, tolerance=None):
    jitted = fuseir.jit(function, strict=True, device="cuda")
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            got, want = jitted(*ours), function(*theirs)
        assert_same((got, ours), (want, theirs), tolerance=tolerance)
        if exact:
            assert np.asarray(got).tobytes() == np.asarray(want).tobytes()
    return jitted


def whole_numbers(*shape, below=100, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(0, below, shape).astype(dtype)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name):
    workload = WORKLOADS[name]
    calls = [workload.make(np.random.default_rng(0), n) for n in (4096, 30_001)]
    agrees(workload.fn, *calls)
    on_cpu, on_gpu = (fuseir.explain(fuseir.jit(workload.fn, device=d), *calls[0]) for d in ("cpu", "cuda"))
    assert on_gpu.kernels <= on_cpu.kernels + 1


@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_elementwise_in_every_dtype(dtype):
    calls = [(whole_numbers(n, dtype=dtype), whole_numbers(n, dtype=dtype, seed=1)) for n in (0, 1, 15, 16, 17, 5003)]
    agrees(lambda a, b: np.where(a == b, a, a * b + a), *calls, exact=True)


def test_exact_ops_give_numpys_bits():
    x = np.array([0.0, -0.0, 1e-45, -1e-39, 3.4e38, np.inf, 1 / 3, 2.5, -7.25], F32)
    a, b = (each.ravel() for each in np.meshgrid(x, x[2:5]))
    agrees(lambda a, b: np.stack([a * b + b, a / b, np.sqrt(abs(a)), np.rint(a), np.minimum(a, b)]), (a, b), exact=True)
    agrees(lambda a: np.maximum(a, a[::-1]), (np.array([0.0, -0.0] * 8, F32),), exact=True)


def test_inexact_ops_give_the_cpus_bits():
    def function(x):
        return np.stack([np.exp(x), np.log(abs(x)), np.tanh(x), np.sin(x * 1e6), np.arctan(x), abs(x) ** x])

    for dtype in (F32, np.float64):
        x = normal(1001, dtype=dtype) * 5
        assert np.array_equal(fuseir.jit(function, device="cuda")(x), fuseir.jit(function, device="cpu")(x))


def test_views():
    def function(x):
        return x[1:, 1:] - x[:-1, :-1] + x[::-1, ::-1][1:, 1:] + np.pad(x[2:, 2:], ((1, 0), (0, 1)))

    agrees(function, *[(normal(*shape, dtype=F32),) for shape in ((5, 9), (70, 129), (67, 130))], exact=True)


@pytest.mark.parametrize("dtype", [np.uint8, F32, np.complex128])
def test_transposes(dtype):
    calls = [(whole_numbers(2, *shape, dtype=dtype),) for shape in ((1, 70), (96, 128), (67, 99))]
    agrees(lambda x: x.transpose(0, 2, 1).copy(), *calls, exact=True)


SHAPES = [(1, 1), (3, 20_000), (2_000, 70), (300, 301), (20_000, 3), (0, 70), (70, 0)]


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("dtype", [F32, np.complex128, np.int8])
def test_sums(axis, dtype):
    agrees(lambda x: x.sum(axis), *[(whole_numbers(*shape, dtype=dtype),) for shape in SHAPES], exact=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reductions_with_consumers(axis):
    def function(x):
        e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True), x.argmax(axis), (x > 3).any(axis), np.log(e.sum(axis)).sum()

    agrees(function, *[(normal(*shape),) for shape in SHAPES[:-2]])


def test_reductions_over_inner_and_outer_axes():
    def function(x):
        return x.sum((0, 2)), x.max(2).sum(1), (x - x.mean(1, keepdims=True)).var(axis=(1, 2))

    agrees(function, *[(normal(*shape),) for shape in ((5, 70, 90), (70, 3, 100), (2, 2, 9000))])


def test_a_long_sum_is_accurate_and_repeats():
    x = noise(300_000, dtype=F32)
    total = fuseir.jit(np.sum, device="cuda")
    assert abs(total(x) - x.sum(dtype=np.float64)) <= 2 * np.spacing(x.sum())
    assert len({total(x) for _ in range(3)}) == 1


def test_a_row_that_is_read_by_other_members():
    def function(x):
        e = np.exp(np.tanh(np.sin(x)))
        x[:, 1:] = e[:, 1:] - e[:, :-1] + e[:, ::-1][:, 1:]
        x[:, 0] += x.sum(1)

    agrees(function, *[(normal(*shape),) for shape in ((40, 70), (2, 30_000), (700, 300))])


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_keep_their_order(axis):
    agrees(lambda x: x.cumsum(axis), *[(normal(*shape, dtype=F32),) for shape in SHAPES], exact=True)


def test_long_integer_scans():
    calls = [(whole_numbers(n),) for n in (0, 1, 63, 64, 65, 4097, 300_000)]
    agrees(lambda x: (x.cumsum(), np.maximum.accumulate(x)), *calls)


def test_masks_and_gathers():
    calls = [(normal(n), whole_numbers(50, below=n)) for n in (1, 70, 9_000)]
    agrees(lambda x, at: (x[x > 0.5], x[at], np.nonzero(x < 0)[0]), *calls)


@pytest.mark.parametrize("columns", [(), (3,), (70,)])
@pytest.mark.parametrize("dtype", [F32, np.int32, np.uint8])
def test_scatters_keep_their_order(dtype, columns):
    def function(x, y, at, values):
        x[at] = values
        np.add.at(y, at, values)
        return y

    def call(places, count):
        x, values = ((normal(n, *columns) ** 2 * 10).astype(dtype) for n in (places, count))
        return x, x.copy(), whole_numbers(count, below=places), values

    agrees(function, call(5, 0), call(5, 300), call(9_000, 2_500), exact=True)


@pytest.mark.parametrize("dtype", [F32, np.uint8, bool])
def test_sorts_and_searches(dtype):
    def function(x, keys):
        table = np.sort(x.ravel())
        found = np.searchsorted(table, keys), np.searchsorted(table, keys, "right")
        return table, np.argsort(x, 0, stable=True), np.sort(x, 1), found

    def call(*shape):
        x = whole_numbers(*shape, below=9, dtype=dtype)
        x = np.where(x == 3, np.nan, x).astype(dtype) if dtype is F32 else x
        return x, np.append(x.ravel()[:20], np.array([0, 1], dtype))

    agrees(function, call(0, 3), call(1, 1), call(2, 3), call(37, 9), call(16, 32))


def test_membership():
    calls = [(whole_numbers(90) * step, whole_numbers(70, seed=1) * step) for step in (1, 10**9)]
    agrees(np.isin, *calls)


def test_a_masked_write():
    def function(x):
        x[x > 0] = 7

    agrees(function, (normal(1001, dtype=F32),), (noise(1001, dtype=F32),))


@pytest.mark.parametrize("dtype", "efdFD")
def test_products(dtype):
    def operands(m, k, n):
        return [whole_numbers(*shape, below=3, dtype=dtype) for shape in ((m, k), (k, n))]

    calls = [operands(70, 67, 130), operands(66, 0, 66), operands(0, 70, 70)]
    agrees(lambda a, b: (a @ b, b.T @ a.T, a[::2, ::-1] @ b[:, ::3], a @ b[:, 0]), *calls)


def test_stacks_of_products():
    agrees(lambda a, b: (a @ b, a @ b[0, 0], a[0, 0] @ b), (normal(2, 3, 20, 70), normal(2, 3, 70, 21)))
    agrees(lambda a, b: a @ b, (normal(500, 3, 3), normal(500, 3, 3)))


def test_products_do_not_round_to_tf32():
    a, b = normal(256, 256, dtype=F32), normal(256, 256, seed=1, dtype=F32)
    product = fuseir.jit(np.matmul, device="cuda")(a, b)
    assert abs(product - a.astype(np.float64) @ b).max() < 2e-4


def test_loops_and_branches():
    def function(u, steps):
        for _ in range(steps):
            u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        x, trips = u.copy(), 0
        while abs(x).max() > 0.01:
            x, trips = (x / 2 if x.sum() > 0 else -x / 3), trips + 1
        for i in range(len(u)):
            if u[i] > 1:
                break
            u[i] = i
        return x, trips, float(x[0])

    agrees(function, (normal(300), 0), (normal(300), 5))


def test_more_arrays_than_one_launch_takes():
    arrays = [normal(3 + n, seed=n) for n in range(64)]
    agrees(lambda xs, ys: sum((x * x).sum() for x in xs) * sum(y.max() for y in ys), (arrays, [-x for x in arrays]))


def test_a_gradient():
    def loss(w, x, label):
        logits = np.tanh(x @ w) * np.array([1.0, 2, 3, 4, 5] * 4)
        return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(x)), label])

    args = normal(70, 20), normal(90, 70), whole_numbers(90, below=20)
    assert_same(*(fuseir.grad(fuseir.jit(loss, device=device))(*args) for device in ("cuda", "cpu")))


@pytest.mark.parametrize("name", ["chain", "kl_loss", "layer_norm", "batch_norm", "lamb_step", "tvl1_step"])
def test_large_arrays(name, is_real):
    if not is_real:
        pytest.skip("too large for the simulator")
    workload = WORKLOADS[name]
    args = workload.make(np.random.default_rng(0), 5_000_011)
    jitted = agrees(workload.fn, args)
    assert len({np.asarray(jitted(*args)).tobytes() for _ in range(5)}) == 1
