"""Loops over single elements, as Numba's users write them.

    python benchmarks/compare.py --workloads benchmarks/index_loops.py --engines fuseir,numba,numba_par

`prange` is `numba.prange` for parallel Numba, and a plain `range` for everything else: fuseir gets no hint.
"""

import math

import numpy as np
from workloads import WORKLOADS, normal, positive, side, workload

WORKLOADS.clear()
F64 = {"dtype": np.float64}
prange = range


@workload(lambda r, n: (normal(r, n // 16, **F64), normal(r, n // 16, **F64)))
def damped_wave(x, phase):
    out = np.empty_like(x)
    for i in prange(len(x)):
        out[i] = math.exp(-x[i] * x[i]) * math.cos(phase[i]) if x[i] > -1 else 0.0
    return out


@workload(lambda r, n: (normal(r, side(n // 16), side(n // 16), **F64),))
def jacobi_by_index(u):
    v = np.zeros_like(u)
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return v


@workload(lambda r, n: tuple(normal(r, side(n // 8, 3), side(n // 8, 3), **F64) for _ in range(2)))
def product_by_index(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@workload(lambda r, n: (np.linspace(-2, 0.5, side(n // 256)), np.linspace(-1, 1, side(n // 256)), 100))
def escape_times(xs, ys, most):
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i in prange(len(ys)):
        for j in range(len(xs)):
            x, y, k = 0.0, 0.0, 0
            while x * x + y * y < 4 and k < most:
                x, y, k = x * x - y * y + xs[j], 2 * x * y + ys[i], k + 1
            counts[i, j] = k
    return counts


@workload(lambda r, n: (normal(r, side(n // 32), 3, **F64), positive(r, side(n // 32), **F64)))
def forces_by_index(p, mass):
    force = np.zeros_like(p)
    for i in prange(len(p)):
        for j in range(len(p)):
            if i != j:
                dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
                pull = mass[j] / math.sqrt(dx * dx + dy * dy + dz * dz) ** 3
                force[i, 0] += pull * dx
                force[i, 1] += pull * dy
                force[i, 2] += pull * dz
    return force


@workload(lambda r, n: (normal(r, max(8, n // 2048), 8, **F64), normal(r, 16, 8, **F64)))
def nearest_centre(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, label = np.inf, 0
        for k in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[k, d]) ** 2
            if distance < best:
                best, label = distance, k
        labels[i] = label
    return labels


def sparse_matrix(r, count):
    starts = np.concatenate([[0], np.cumsum(r.integers(4, 28, count))])
    return normal(r, count, **F64), starts, r.integers(0, count, starts[-1]), normal(r, starts[-1], **F64)


@workload(lambda r, n: sparse_matrix(r, n // 256))
def sparse_product(x, starts, columns, values):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for at in range(starts[i], starts[i + 1]):
            total += values[at] * x[columns[at]]
        y[i] = total
    return y


@workload(lambda r, n: (normal(r, max(4, n // 1280), 80, **F64),))
def sweep_along_the_rows(u):
    v = u.copy()
    for k in range(1, v.shape[1]):
        v[:, k] += 0.5 * v[:, k - 1]
    return v
