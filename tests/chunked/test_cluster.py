"""On a cluster of two processes."""

import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import fuseir
from fuseir import pipeline
from fuseir.chunked import tasks
from fuseir.runtime.threads import get_num_threads

MEMORY_LIMIT = 300 << 20


@pytest.fixture(scope="module")
def client():
    no_disk = {f"distributed.worker.memory.{limit}": False for limit in ("target", "spill", "pause")}
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": MEMORY_LIMIT}
    with (
        dask.config.set(no_disk),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def test_each_worker_compiles_each_stage_once(client):
    x = np.random.default_rng(0).normal(size=(300, 20))
    lazy = fuseir.jit(lambda x: np.tanh(x[1:] - x[:-1]), strict=True)(da.from_array(x, ((*range(1, 25),), 20)))
    np.testing.assert_allclose(client.compute(lazy).result(), np.tanh(x[1:] - x[:-1]), rtol=1e-14)
    variants = client.run(lambda: sum(map(len, tasks._variants.values())))
    assert max(variants.values()) == 1


def test_an_error_on_a_worker_names_its_line(client):
    lazy = fuseir.jit(lambda table, at: table[at])(np.arange(5.0), da.arange(6, chunks=2))
    with pytest.raises(IndexError, match=r"test_cluster\.py:\d+"):
        client.compute(lazy).result()


def test_a_reduction_over_ten_times_the_workers_memory(client):
    count, workers = 10 * 2 * MEMORY_LIMIT // 8, set(client.nthreads())
    x = da.arange(count, chunks=1 << 21, dtype=np.int64)
    lazy = fuseir.jit(lambda x: np.sum(x & 1023), strict=True)(x)
    assert client.compute(lazy).result() == count // 1024 * sum(range(1024))
    assert set(client.nthreads()) == workers


def test_a_job_survives_the_loss_of_a_worker(client):
    def slowly(block):
        time.sleep(0.05)
        return block

    x = np.random.default_rng(1).normal(size=(400, 20))
    slow = da.from_array(x, (10, 20)).map_blocks(slowly, meta=x[:0])
    future = client.compute(fuseir.jit(standardised, strict=True)(slow))
    nanny = next(iter(client.cluster.workers.values()))
    address = nanny.worker_address
    while len(client.has_what()[address]) < 4:
        time.sleep(0.01)
    assert not future.done()
    client.cluster.sync(nanny.kill)
    np.testing.assert_allclose(future.result(), standardised(x), atol=1e-12)
    assert address not in client.nthreads()


def test_a_task_uses_one_thread(monkeypatch):
    seen, build = [], pipeline.build
    monkeypatch.setattr(pipeline, "build", lambda *args: seen.append(get_num_threads()) or build(*args))
    fuseir.jit(lambda x: x * 1.625 - 3)(da.ones(8, chunks=4)).compute(scheduler="threads")
    assert seen == [1]
