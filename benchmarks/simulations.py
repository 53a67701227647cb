"""Workloads that draw random numbers.

    python benchmarks/compare.py --workloads benchmarks/simulations.py --engines fuseir,numpy,numba

They seed the global generator, the one form in which Numba repeats NumPy's stream from inside a function.
"""

import math

import numpy as np
from workloads import WORKLOADS, workload

WORKLOADS.clear()


@workload(lambda r, n: (n // 32,))
def darts(throws):
    np.random.seed(0)
    hits = 0
    for _ in range(throws):
        x, y = np.random.random(), np.random.random()
        if x * x + y * y < 1:
            hits += 1
    return hits / throws


@workload(lambda r, n: (n // 64,))
def metropolis(steps):
    np.random.seed(0)
    chain, x = np.empty(steps), 0.0
    for i in range(steps):
        proposal = x + 2 * np.random.random() - 1
        if np.random.random() < math.exp(0.5 * (x * x - proposal * proposal)):
            x = proposal
        chain[i] = x
    return chain


@workload(lambda r, n: (n // 256, 64))
def asian_option(paths, steps):
    np.random.seed(0)
    price, total = np.ones(paths), np.zeros(paths)
    for _ in range(steps):
        price = price * np.exp(0.0005 + 0.03 * np.random.standard_normal(paths))
        total += price
    return np.mean(np.maximum(total / steps - 1, 0))
