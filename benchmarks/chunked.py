"""Compiled functions on Dask arrays against the same functions on plain `dask.array`, on a local cluster.

    python -m benchmarks.chunked [NAME ...] [--elements N] [--chunks N] [--workers N]
    python -m benchmarks.chunked --streaming

A run is the call, which builds the graph, and then the wait until every result is in the workers' memory.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import fuseir
from benchmarks.workloads import WORKLOADS

DEFAULT = ["bias_gelu", "layer_norm", "batch_norm", "lamb_step"]
STREAMING_LIMIT = 400 << 20


def cluster(workers: int, memory_limit: int | None) -> LocalCluster:
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=memory_limit
    )


def persisted(client: Client, argument: Any, chunks: int) -> Any:
    """A large array becomes chunks of rows, dealt to the workers in turn. A small one stays as it is."""
    if isinstance(argument, list):
        return [persisted(client, each, chunks) for each in argument]
    if argument.size < 1 << 14:
        return argument
    workers, blocks = sorted(client.nthreads()), []
    for at, block in enumerate(np.array_split(argument, chunks)):
        future = client.scatter(block, workers=[workers[at % len(workers)]], direct=True, hash=False)
        blocks.append(da.from_delayed(future, block.shape, block.dtype))
    array = da.concatenate(blocks).persist()
    wait(array)
    return array


def run(client: Client, function: Callable[..., Any], args: list[Any]) -> tuple[float, float]:
    """The time, and a digest of the results."""
    start = time.perf_counter()
    returned = function(*args)
    results = dask.persist(*(returned if isinstance(returned, tuple | list) else [returned]))
    wait(results)
    seconds = time.perf_counter() - start
    digest = float(sum(abs(each[::97]).sum(dtype=np.float64) for each in results).compute())
    # Equal graphs have equal keys, so results that lingered would make the next run free.
    keys = {future.key for future in client.futures_of(results)}
    del results
    while keys & set().union(*client.has_what().values()):
        time.sleep(0.01)
    return seconds, digest


def compare(options: argparse.Namespace) -> None:
    ratios = []
    print(f"{'':20} {'dask.array':>11} {'fuseir':>9} {'ratio':>6}")
    with cluster(options.workers, None) as local, Client(local) as client:
        for name in options.names or DEFAULT:
            workload = WORKLOADS[name]
            made = workload.make(np.random.default_rng(0), options.elements)
            args = [persisted(client, each, options.chunks) for each in made]
            del made
            functions = workload.fn, fuseir.jit(workload.fn, strict=True)
            rounds = [[run(client, each, args) for each in functions] for _ in range(1 + options.repeats)]
            assert all(math.isclose(theirs[1], ours[1], rel_tol=1e-4) for theirs, ours in rounds), rounds
            plain, fused = (statistics.median(seconds for seconds, _ in side) for side in zip(*rounds[1:], strict=True))
            ratios.append(plain / fused)
            print(f"{name:20} {plain * 1e3:8.0f} ms {fused * 1e3:6.0f} ms {ratios[-1]:5.1f}x", flush=True)
            del args
    print(f"{'geometric mean':42} {statistics.geometric_mean(ratios):5.1f}x")


def moments(x):
    return np.mean(np.square(x)), np.var(x), np.max(x, axis=0)


def stream(options: argparse.Namespace) -> None:
    """Reduce ten times as much as the workers may hold together. They may not spill to disk."""
    total = 10 * options.workers * STREAMING_LIMIT
    x = da.random.default_rng(0).random((total // (8 * 1024), 1024), chunks=(2048, 1024))
    no_disk = {"distributed.worker.memory.target": False, "distributed.worker.memory.spill": False}
    with dask.config.set(no_disk), cluster(options.workers, STREAMING_LIMIT) as local, Client(local) as client:
        workers, start = set(client.nthreads()), time.perf_counter()
        square, variance, largest = dask.compute(*fuseir.jit(moments, strict=True)(x))
        seconds = time.perf_counter() - start
        assert set(client.nthreads()) == workers, "a worker was restarted"
        peaks = client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
    np.testing.assert_allclose([square, variance, largest.min()], [1 / 3, 1 / 12, 1], rtol=1e-3)
    peak = max(peaks.values())
    print(f"{total >> 20} MiB in {seconds:.1f} s; a worker's peak is {peak >> 20} of {STREAMING_LIMIT >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--elements", type=int, default=1 << 26)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--streaming", action="store_true", help="run a reduction over more than the workers' memory")
    options = parser.parse_args()
    (stream if options.streaming else compare)(options)


if __name__ == "__main__":
    main()
