#!/usr/bin/env python3
"""Time fuseir beside its peers on the reference workloads, in one run.

    python benchmarks/compare.py                       # everything that is installed
    python benchmarks/compare.py --engines fuseir,jax --only layer_norm --sizes medium

Each engine lives in a process of its own and is paused while another is timed, so idle thread
pools take no core from it. The engines take turns over several rounds, and the best round's
median counts. A result that differs from NumPy's is reported, not timed.
Peers: pip install jax numba scipy torch==2.13.0 (torch.compile needs a C++ compiler).
"""

import argparse
import importlib
import importlib.util
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Call, leaves, map_arrays, package

SIZES = {"small": 1 << 12, "medium": 1 << 18, "large": 1 << 24}
PEERS = ("numpy", "jax", "torch", "numba", "numba_par")
ROUNDS, ROUND_SECONDS = 3, 0.08
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_ARENA_MAX": "1"}


def load(workloads_file: str) -> dict[str, Any]:
    path = Path(workloads_file).resolve()
    sys.path.append(str(path.parent))
    return importlib.import_module(path.stem).WORKLOADS


def check(result: Any, fn: Any, args: tuple[Any, ...], same_dtype: bool, wider: Any = np.float64) -> None:
    """Hold `result` to NumPy's shapes and dtypes, and to NumPy's values in a wider precision."""
    wide = map_arrays(lambda a: a.astype(wider) if a.dtype.kind == "f" else a, args)
    for got, plain, exact in zip(leaves(result), leaves(fn(*args)), leaves(fn(*wide)), strict=True):
        got, plain = np.asarray(got), np.asarray(plain)
        if got.shape != plain.shape or (same_dtype and got.dtype != plain.dtype):
            raise ValueError(f"{got.dtype}{got.shape} where NumPy gives {plain.dtype}{plain.shape}")
        if plain.dtype.kind == "b":
            got, plain, exact = (np.asarray(each, np.int8) for each in (got, plain, exact))
        rounding = np.finfo(plain.dtype).eps if plain.dtype.kind in "fc" else 0
        allowed = 4 * np.max(np.abs(plain - exact)) + 32 * rounding * np.max(np.abs(exact))
        if not np.max(np.abs(got - exact)) <= (allowed if same_dtype else 100 * allowed):
            if plain.dtype == wider:  # the error may be NumPy's own, as in a long column sum
                return check(result, fn, args, same_dtype, np.longdouble)
            raise ValueError("values differ from NumPy's")


def median_seconds(call: Call) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(engine: str, workloads_file: str, pipe: Connection) -> None:
    """Answer (name, n) with the seconds of the first call, and None with one round's median."""
    warnings.simplefilter("ignore")
    workloads = load(workloads_file)
    if engine in ("torch", "numba_par"):
        os.environ["OMP_PROC_BIND"] = "true"  # two spinning threads on one core stall for a time slice
    importlib.import_module(package(engine))
    call: Call = tuple  # replaced by the first request
    while True:
        request = pipe.recv()
        try:
            if request is None:
                pipe.send(median_seconds(call))
                continue
            workload = workloads[request[0]]
            args = workload.make(np.random.default_rng(0), request[1])
            call = ENGINES[engine](workload.fn, args)
            start = time.perf_counter()
            result = call()
            first = time.perf_counter() - start
            if engine != "copy":  # NumPy too, so that every engine's heap has the same history
                check(result, workload.fn, args, same_dtype=engine == "fuseir")
            if engine == "fuseir":  # a later call must read its arguments afresh
                map_arrays(lambda a: np.copyto(a, np.flip(a).copy()), args[:1])
                check(call(), workload.fn, args, same_dtype=True)
            del result
            pipe.send(first)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}".splitlines()[0][:120])


class Worker:
    def __init__(self, engine: str, workloads_file: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(engine, workloads_file, theirs))
        self.process.start()
        theirs.close()

    def ask(self, request: tuple[str, int] | None) -> float | str:
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send(request)
        answer = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return answer


def measure(workers: dict[str, Worker], name: str, size: str) -> dict[str, Any]:
    row: dict[str, Any] = {"workload": name, "size": size, "seconds": {}, "first_call": {}, "failed": {}}
    for engine, worker in workers.items():
        if engine != "copy" or size == "large":
            answer = worker.ask((name, SIZES[size]))
            row["failed" if isinstance(answer, str) else "first_call"][engine] = answer
    rounds = [{engine: workers[engine].ask(None) for engine in row["first_call"]} for _ in range(ROUNDS)]
    row["seconds"] = {engine: min(times[engine] for times in rounds) for engine in row["first_call"]}
    peers = [seconds for engine, seconds in row["seconds"].items() if engine in PEERS]
    if peers and "fuseir" in row["seconds"]:
        row["lead"] = min(peers) / row["seconds"]["fuseir"]
    return row


def show(row: dict[str, Any], engines: list[str]) -> None:
    cells = [f"{row['seconds'][e] * 1e6:10.1f}" if e in row["seconds"] else f"{'-':>10}" for e in engines]
    lead = f"{row['lead']:7.2f}x" if "lead" in row else ""
    print(f"{row['workload']:32}{row['size']:7}{''.join(cells)}{lead}  {row['failed'].get('fuseir', '')}", flush=True)


def summarise(rows: list[dict[str, Any]], engines: list[str]) -> None:
    for engine in engines:
        firsts = [
            row["first_call"][engine] for row in rows if engine in row["first_call"] and row["size"] == rows[0]["size"]
        ]
        if firsts and engine != "numpy":
            print(f"{engine}: first call {statistics.median(firsts) * 1e3:.0f} ms (median)")
    for size in SIZES:
        leads = [row["lead"] for row in rows if row["size"] == size and "lead" in row]
        if leads:
            mean = statistics.geometric_mean(leads)
            print(f"{size}: lead over the fastest peer {mean:.2f}x (geometric mean), least {min(leads):.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--engines", help=f"any of {','.join(ENGINES)}; default: those installed")
    parser.add_argument("--sizes", default=",".join(SIZES))
    parser.add_argument("--only", help="workload names, separated by commas")
    parser.add_argument("--workloads", default=str(Path(__file__).with_name("workloads.py")))
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    parser.add_argument("--warm-heap", action="store_true", help="malloc keeps freed pages: compares kernels alone")
    options = parser.parse_args()

    os.environ.update(WARM_HEAP if options.warm_heap else {})
    installed = [engine for engine in ENGINES if importlib.util.find_spec(package(engine))]
    engines = options.engines.split(",") if options.engines else installed
    if missing := set(engines) - set(installed):
        parser.error(f"not installed: {', '.join(sorted(missing))}")
    names = options.only.split(",") if options.only else list(load(options.workloads))
    cache = tempfile.TemporaryDirectory()
    os.environ["FUSEIR_CACHE_DIR"] = cache.name  # so that a first call is a real compilation
    workers = {engine: Worker(engine, options.workloads) for engine in engines}
    rows = []
    print(f"{'microseconds':39}{''.join(f'{engine:>10}' for engine in engines)}    lead")
    try:
        for size in options.sizes.split(","):
            for name in names:
                rows.append(measure(workers, name, size))
                show(rows[-1], engines)
    finally:
        for worker in workers.values():
            worker.process.kill()
    summarise(rows, engines)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return any("fuseir" in row["failed"] for row in rows)


if __name__ == "__main__":
    raise SystemExit(main())
