"""What a call costs besides its kernels: call overhead, growth of compile time, and peak memory.

python benchmarks/overheads.py
"""

import multiprocessing
import os
import re
import runpy
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

import fuseir
from fuseir.runtime import memory


def three_ops(a, b):
    return np.sqrt(a * b + a)


def call_overhead() -> None:
    a, compiled = np.ones(3), fuseir.jit(three_ops, strict=True)
    compiled(a, a)
    best = {compiled: 1.0, three_ops: 1.0}
    for _ in range(9):
        for fn in best:
            best[fn] = min(best[fn], timeit.timeit("fn(a, a)", globals={"fn": fn, "a": a}, number=20_000) / 20_000)
    print(f"call on three elements: fuseir {best[compiled] * 1e6:.2f} us, NumPy {best[three_ops] * 1e6:.2f} us")


def first_call_seconds(ops: int, seed: int) -> float:
    """The chain is written out, since a loop over a list of numbers would be compiled as a loop."""
    lines = [f"    x = x * 0.999 + {seed + step / 500}\n" for step in range(ops // 2)]
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=os.environ["FUSEIR_CACHE_DIR"], delete=False) as file:
        file.writelines(["def chain(x):\n", *lines, "    return x\n"])
    chain = runpy.run_path(file.name)["chain"]
    start = time.perf_counter()
    compiled = fuseir.jit(chain, strict=True)
    compiled(np.ones(1000, ("f4", "f8")[seed % 2]).reshape((1,) * (seed // 2) + (-1,)))
    assert compiled.cache_info().compiles
    return time.perf_counter() - start


def compile_time() -> None:
    short, long = (min(first_call_seconds(ops, seed) for seed in range(4)) for ops in (200, 2000))
    print(f"first call: 200 ops {short:.2f} s, 2,000 ops {long:.2f} s, {long / short:.1f} times as long")


def resident_bytes(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def peak_bytes(name: str, compiled: bool) -> int:
    """The most that three calls add to the resident size, once compiling is over. Linux only."""
    workload = WORKLOADS[name]
    args = workload.make(np.random.default_rng(0), 1 << 24)
    fn = fuseir.jit(workload.fn, strict=True) if compiled else workload.fn
    fn(*workload.make(np.random.default_rng(0), 1 << 18))
    memory.release()
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    for _ in range(3):
        fn(*args)
    return resident_bytes("VmHWM") - before


def peak_memory() -> None:
    print(f"{'peak MiB above the arguments':30}{'fuseir':>8}{'NumPy':>8}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in WORKLOADS:
            peaks = [pool.apply(peak_bytes, (name, compiled)) / 2**20 for compiled in (True, False)]
            print(f"{name:30}{peaks[0]:8.1f}{peaks[1]:8.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEIR_CACHE_DIR"] = cache
        call_overhead()
        compile_time()
        peak_memory()
