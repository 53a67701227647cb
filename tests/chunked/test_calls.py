"""What a caller sees: laziness, compilations, writes, errors and breaks."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import fuseir
from fuseir.chunked.tasks import Kernel, forget_kernels
from fuseir.dispatch import FallbackWarning

X = np.random.default_rng(0).normal(size=(40, 3))


def rows(array=X, chunks=(7, 1, 20, 12)):
    return da.from_array(array.copy(), (chunks, *array.shape[1:]))


def never_computed(array):
    def fail(block):
        raise AssertionError("a chunk was computed")

    return array.map_blocks(fail, meta=array._meta)


def centred(x):
    return (x - x.mean(axis=0)) * 1.25, np.sum(x)


def test_import_does_not_load_dask():
    script = "import sys, fuseir; fuseir.jit(abs); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_results_are_lazy_and_keep_the_chunks():
    array, total = fuseir.jit(centred, strict=True)(never_computed(rows()))
    assert (array.chunks, total.shape, total.dtype) == (rows().chunks, (), np.float64)


def test_chunks_share_one_compilation():
    compiled = fuseir.jit(lambda x, step: x * 1.375 + step, strict=True)
    for step, x in enumerate([rows(), rows(X[:9], (4, 5))]):
        np.testing.assert_array_equal(compiled(x, step).compute(), X[: len(x)] * 1.375 + step)
    assert compiled.cache_info().compiles == 1


def test_equal_calls_have_equal_keys_and_others_do_not():
    compiled = fuseir.jit(lambda x, w, k: x[k:] * w)
    names = [compiled(rows(), np.full(3, w), k).name for w, k in [(1.0, 2), (1.0, 2), (2.0, 2), (1.0, 3)]]
    assert names[0] == names[1] and len(set(names)) == 3
    difference, lazy = fuseir.jit(lambda a, b: a - b), da.ones(3)
    assert difference(lazy, np.zeros(3)).name != difference(np.zeros(3), lazy).name


def test_a_lazy_scalar_is_never_written():
    def doubled(total):
        total *= 2
        return total

    total = rows().sum()
    assert dask.compute(fuseir.jit(doubled, strict=True)(total), total) == (2 * total.compute(), total.compute())


def test_a_later_write_to_a_numpy_argument_changes_nothing():
    weights = np.ones(3)
    lazy = fuseir.jit(lambda x, w: x * w)(rows(), weights)
    weights[:] = 5
    np.testing.assert_array_equal(lazy.compute(), X)


def test_a_kernel_travels_as_text():
    lazy = fuseir.jit(lambda x: np.pad(x, 1)[2:, 1:-1] - x)(rows())
    (kernel,) = {task.func for task in dict(lazy.dask).values() if isinstance(getattr(task, "func", None), Kernel)}
    assert kernel.text.startswith("func @")
    forget_kernels()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lazy)).compute(), np.pad(X, 1)[2:, 1:-1] - X)


def test_writes_reach_dask_and_numpy_arguments():
    def step(x, total):
        x *= 2
        total += x.sum(axis=0)
        return len(x), float(x.max())

    x, total = rows(), np.ones(3)
    assert fuseir.jit(step, strict=True)(x, total) == (40, 2 * X.max())
    np.testing.assert_array_equal(x.compute(), 2 * X)
    np.testing.assert_allclose(total, 1 + 2 * X.sum(axis=0))


def test_errors():
    lookup = fuseir.jit(lambda table, at: (table[at], table[at].sum()), strict=True)
    for lazy in lookup(np.arange(39.0), rows(np.arange(40))):
        with pytest.raises(IndexError, match="out of bounds"):
            lazy.compute()
    with pytest.raises(ValueError, match="broadcast"):
        fuseir.jit(lambda x, y: x + y)(rows(), np.ones(4))
    with pytest.raises(TypeError, match="declares float32"):
        fuseir.jit(lambda x: x + 1)(rows().map_blocks(np.copy, meta=np.empty((0, 0), np.float32))).compute()


def running_share(x):
    squares = np.square(x) + 1
    running = np.cumsum(squares, axis=0)
    return running / np.sqrt(squares)


def test_a_break_runs_through_dask():
    compiled = fuseir.jit(running_share)
    assert isinstance(compiled(never_computed(rows())), da.Array)
    np.testing.assert_allclose(compiled(rows()).compute(), running_share(X))
    report = fuseir.explain(compiled, never_computed(rows()))
    (found,) = report.breaks
    assert found.line == running_share.__code__.co_firstlineno + 2
    assert "cumsum" in found.reason and "chunked axis" in found.reason
    assert report.kernels == 2
    with pytest.raises(fuseir.UnsupportedError, match="cumsum"):
        fuseir.jit(running_share, strict=True)(rows())


def test_a_break_is_only_for_that_chunking():
    compiled = fuseir.jit(running_share)
    compiled(rows())
    by_columns = compiled(da.from_array(X, (40, 1)))
    assert not any("cumsum" in name for name in by_columns.dask.layers)
    np.testing.assert_array_equal(by_columns.compute(), running_share(X))


def test_a_loop_that_waits_for_data_stays_in_python():
    def halve(x):
        while np.abs(x).max() > 0.5:
            x = x / 2
        return x

    np.testing.assert_array_equal(fuseir.jit(halve)(rows()).compute(), halve(X))
    assert "how many trips" in fuseir.explain(halve, rows()).breaks[0].reason


def test_chunks_of_unknown_size_are_left_to_dask():
    x = rows()[:, 0]
    with pytest.warns(FallbackWarning, match="unknown size"):
        lazy = fuseir.jit(lambda x: x * 2)(x[x > 0])
    np.testing.assert_array_equal(lazy.compute(), X[X[:, 0] > 0, 0] * 2)


STREAMED = {
    "variance": np.var,
    "position": np.argmax,
    "product": lambda x: x.T @ x,
    "two phases on a small value": lambda x: np.max(np.exp(x.sum(axis=1)) / np.exp(x.sum(axis=1)).sum()),
    "a small value beside a reduction": lambda x: np.sum(x[:, 0] / x.max()),
    "a checked index": lambda x: np.arange(3.0)[(x * 3).astype(int)].sum(),
}


@pytest.mark.parametrize("reduction", STREAMED.values(), ids=STREAMED)
def test_a_reduction_keeps_few_chunks_alive(reduction):
    most = 0

    def count(key, result, graph, state, worker):
        nonlocal most
        most = max(most, sum(getattr(each, "shape", None) == (50, 5) for each in state["cache"].values()))

    x = da.random.default_rng(0).random((5000, 5), chunks=(50, 5))
    with dask.callbacks.Callback(posttask=count):
        found = fuseir.jit(reduction, strict=True)(x).compute(scheduler="sync")
    assert most <= 2
    np.testing.assert_allclose(found, reduction(x.compute()))


def test_explain_counts_each_phase_once():
    report = fuseir.explain(lambda x: x / np.sum(x), never_computed(rows()))
    assert (report.kernels, report.breaks) == (2, ())
    assert "f64[40, 3] in 4 chunks" in str(report)
    assert all(op.line for kernel in report.kernel_details for op in kernel.ops)


def test_a_text_program_does_not_gather():
    with pytest.raises(fuseir.DTypeError, match="Dask array"):
        fuseir.compile("func @f(%x: f64[N, 3]) {\n  %y = neg %x\n  return %y\n}")(rows())


def test_large_arrays_of_one_chunk_are_not_gathered():
    parts = [da.full(1 << 20, float(at), chunks=-1) for at in range(5)]
    joined = fuseir.jit(lambda parts: np.concatenate(parts) + 1, strict=True)(parts)
    assert joined.chunks == ((1 << 20,) * 5,)
    np.testing.assert_array_equal(joined[:: 1 << 20].compute(), [1, 2, 3, 4, 5])


def running_total(x):
    x = np.asarray(x)
    return np.cumsum(np.asarray(x * 2), axis=0)


def test_a_break_in_a_helper_gathers_nothing():
    compiled = fuseir.jit(lambda x: running_total(x + 1) / 2)
    assert isinstance(compiled(never_computed(rows())), da.Array)
    np.testing.assert_allclose(compiled(rows()).compute(), np.cumsum(X + 1, axis=0))


def test_a_raise_is_met_when_its_chunk_is_computed():
    def checked_root(x):
        if np.any(x < 0):
            raise ValueError("a negative element")
        return np.sqrt(x)

    lazy = fuseir.jit(checked_root, strict=True)(rows(np.arange(39.0, -1, -1) - 1))
    np.testing.assert_array_equal(lazy[:7].compute(), np.sqrt(np.arange(38.0, 31, -1)))
    with pytest.raises(ValueError, match="a negative element"):
        lazy.compute()
