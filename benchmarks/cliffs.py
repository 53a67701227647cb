"""Workloads on which compiled code can be slower than plain NumPy.

python benchmarks/compare.py --workloads benchmarks/cliffs.py --engines fuseir,numpy
"""

import numpy as np
from workloads import WORKLOADS, normal, positive, rows, workload

WORKLOADS.clear()
F64 = {"dtype": np.float64}


def trips(n):
    """Few enough for a loop that runs at Python's speed or worse."""
    return min(max(n // 256, 16), 2048)


@workload(lambda r, n: (positive(r, trips(n), **F64), np.linspace(0, 2, 20), normal(r, 20, **F64)))
def interpolate_in_a_loop(forcing, knots, table):
    state = 0.0
    for i in range(len(forcing)):
        state = 0.9 * state + np.interp(forcing[i] + 0.01 * state, knots, table)
    return state


@workload(lambda r, n: (normal(r, trips(n), 3, 3, **F64) + 9 * np.eye(3), normal(r, 3, **F64)))
def solve_in_a_loop(matrices, x):
    for i in range(len(matrices)):
        x = np.linalg.solve(matrices[i], x) + 1
    return x


@workload(lambda r, n: (normal(r, trips(n) + 20, **F64),))
def running_median(x):
    out = np.empty(len(x) - 20)
    for i in range(len(out)):
        out[i] = np.median(x[i : i + 21])
    return out


@workload(lambda r, n: (normal(r, rows(n, 64), 64, **F64), np.arange(rows(n, 64)) % 200 == 0))
def mean_of_a_few_rows(x, chosen):
    return x[chosen].mean(axis=0)


@workload(lambda r, n: (normal(r, rows(n, 32), 32, **F64), np.arange(rows(n, 32)) % 128))
def centroids(x, labels):
    out = np.empty((128, x.shape[1]))
    for k in range(128):
        out[k] = x[labels == k].mean(axis=0)
    return out


@workload(lambda r, n: (r.random(n) < 0.001,))
def places_of_rare_events(happened):
    return np.flatnonzero(happened)


@workload(lambda r, n: (np.arange(n) >= 10,))
def first_true(flags):
    return np.argmax(flags)


@workload(lambda r, n: (normal(r, 16, **F64), n))
def zeros_barely_written(head, n):
    out = np.zeros(n)
    out[: len(head)] = head
    return out


@workload(lambda r, n: (normal(r, n // 4, **F64), 100))
def consume_from_the_front(x, count):
    total = 0.0
    for _ in range(count):
        total += x[0]
        x = x[1:]
    return total


@workload(lambda r, n: (r.integers(0, 1000, 8 * trips(n)),))
def mark_repeats(x):
    seen, repeated = set(), np.zeros(len(x), bool)
    for i in range(len(x)):
        repeated[i] = x[i] in seen
        seen.add(x[i])
    return repeated


@workload(lambda r, n: (r.integers(0, 10**6, n), r.integers(0, 10**6, 5000)))
def membership_of_integers(x, wanted):
    return np.isin(x, wanted)


@workload(lambda r, n: (r.integers(0, 256, n, dtype=np.uint8), 7))
def bytes_over_an_argument(x, divisor):
    return x // divisor


@workload(lambda r, n: (normal(r, n // 4, **F64) + 1j, 3))
def complex_to_an_integer_argument(z, power):
    return z**power


@workload(lambda r, n: (normal(r, n // 8, **F64),))
def one_column_of_zeros(x):
    z = np.zeros((len(x), 3))
    z[:, 0] = x
    return z


@workload(lambda r, n: (normal(r, 64, **F64), normal(r, n // 4, **F64) + 0j, n // 256))
def costly_value_repeated(angle, y, times):
    return y * np.repeat(np.exp(1j * angle), times)


@workload(lambda r, n: (r.random(n // 8) < 0.95, *normal(r, 4, n // 8, **F64)))
def keep_the_survivors(alive, x, y, u, v):
    return x[alive], y[alive], u[alive], v[alive]


@workload(lambda r, n: (normal(r, n // 16 + 500, **F64), normal(r, 500, **F64)))
def long_correlation(x, pattern):
    return np.correlate(x, pattern)
