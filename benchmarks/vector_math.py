"""Times each math function beside NumPy's, on one thread and on data that stays in the cache.

    python -m benchmarks.vector_math [--types f32,f64] [--registers 2] [NAME ...]

NumPy has no `erf`, `erfc`, `expit` or special functions, so those stand beside SciPy's. FUSEIR_TARGET picks the CPU.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.special

from fuseir.ir.types import DType
from fuseir.ops import OPS
from fuseir.runtime.host import current_target
from scripts import special_truth
from scripts.accuracy import inexact_ops
from scripts.op_kernel import OpKernel

COUNT = 1 << 14
DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10", "log1p", "pow", "sqrt"), (0.01, 10)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1, 1)),
    **dict.fromkeys(("gammaln", "gamma", "digamma", "betaln", "i0", "i1"), (0.01, 20)),
    "acosh": (1, 10),
    "erfinv": (-1, 1),
    "ndtri": (0, 1),
}


def least_times(*runs: Callable[[], object]) -> list[float]:
    """Nanoseconds for each element. The runs take turns, so that noise falls on all alike."""
    least = [np.inf] * len(runs)
    for _ in range(60):
        for at, run in enumerate(runs):
            start = time.perf_counter_ns()
            run()
            least[at] = min(least[at], (time.perf_counter_ns() - start) / COUNT)
    return least


def compare(name: str, dtype: DType, registers: int) -> list[float]:
    random, arity = np.random.default_rng(0), OPS[name].arity
    parts = random.uniform(*DOMAINS.get(name, (-5, 5)), (arity, COUNT * dtype.bytes // dtype.real.bytes))
    arrays = parts.astype(dtype.real.numpy).view(dtype.numpy)
    kernel = OpKernel(
        name, [dtype] * arity, lanes=registers * current_target().vector_bytes // max(4, dtype.real.bytes)
    )
    result = np.empty(COUNT, kernel.result.numpy)
    peer = (
        getattr(scipy.special, name)
        if name in ("erf", "erfc", "expit", *special_truth.FUNCTIONS)
        else OPS[name].reference
    )
    peer = np.power if name == "pow" else peer
    theirs = partial(peer, *arrays, out=result) if isinstance(peer, np.ufunc) else partial(peer, *arrays)
    return least_times(kernel.bound_to(result, *arrays), theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--types", default="f32,f64")
    parser.add_argument("--registers", type=int, default=2, help="vector registers for each operand")
    options = parser.parse_args()
    dtypes = [DType(each) for each in options.types.split(",")]
    divisions = ["floordiv", "mod", "fmod", "sqrt"] if dtypes[0].kind == "f" else []
    print(f"{current_target().cpu}, NumPy {np.__version__}; nanoseconds for each element")
    print(f"{'':10}" + "".join(f"{f'{dtype} fuseir':>14}{'NumPy':>8}{'lead':>8}" for dtype in dtypes))
    for name in options.names or inexact_ops(dtypes[0]) + divisions:
        times = [compare(name, dtype, options.registers) for dtype in dtypes]
        print(f"{name:10}" + "".join(f"{ours:14.2f}{theirs:8.2f}{theirs / ours:7.1f}x" for ours, theirs in times))


if __name__ == "__main__":
    main()
