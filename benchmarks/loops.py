"""Workloads with Python loops, where Numba is the peer to beat.

python benchmarks/compare.py --workloads benchmarks/loops.py --engines fuseir,numpy,numba,numba_par
"""

import numpy as np
from workloads import WORKLOADS, normal, positive, side, workload

WORKLOADS.clear()


@workload(lambda r, n: (normal(r, side(n // 8), side(n // 8), dtype=np.float64), 20))
def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


@workload(lambda r, n: (normal(r, 4, dtype=np.float64), normal(r, 4, dtype=np.float64), n // 256))
def oscillators(x, v, steps):
    for _ in range(steps):
        v = v - 0.001 * (x + x * x * x)
        x = x + 0.001 * v
    return x, v


@workload(lambda r, n: (normal(r, side(n // 4), side(n // 4), dtype=np.float64),))
def smooth_down_the_columns(x):
    y = np.empty_like(x)
    y[0] = x[0]
    for i in range(1, x.shape[0]):
        y[i] = 0.9 * y[i - 1] + 0.1 * np.tanh(x[i])
    return y


@workload(lambda r, n: (positive(r, side(n // 4), side(n // 4), dtype=np.float64) / side(n),))
def forward_substitution(a):
    x = np.ones(a.shape[0])
    for i in range(1, a.shape[0]):
        x[i] -= np.sum(a[i, :i] * x[:i])
    return x


@workload(lambda r, n: (positive(r, n // 16, dtype=np.float64),))
def drawdown(prices):
    peak, worst = prices[0], prices[0] * 0
    for i in range(len(prices)):
        if prices[i] > peak:
            peak = prices[i]
        worst = max(worst, 1 - prices[i] / peak)
    return worst
