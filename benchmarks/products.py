"""Workloads whose time is mostly in matrix products.

python benchmarks/compare.py --workloads benchmarks/products.py --engines fuseir,numpy,jax,torch
"""

import numpy as np
from workloads import WORKLOADS, normal, positive, rows, side, workload

WORKLOADS.clear()
F64 = {"dtype": np.float64}


@workload(lambda r, n: (*(positive(r, rows(n // 4, 128), 128) for _ in range(3)), normal(r, 128, 128)))
def chain_around_a_product(a, b, c, w):
    t = a + b + c
    return np.square(np.sqrt(t) + t @ w)


@workload(
    lambda r, n: (normal(r, rows(n // 16, 256), 256), normal(r, 256, 512) / 16, normal(r, 512), normal(r, 512, 256))
)
def two_dense_layers(x, first, bias, second):
    return x + np.maximum(x @ first + bias, 0) @ second


@workload(lambda r, n: tuple(normal(r, 8, side(n // 8), 64) for _ in range(3)))
def attention(q, k, v):
    scores = q @ np.swapaxes(k, 1, 2) / 8
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


@workload(lambda r, n: (normal(r, rows(n // 4, 32), 32), normal(r, 64, 32)))
def distance_to_the_nearest_centre(x, centres):
    return np.min(np.sum(x * x, axis=1)[:, None] - 2 * x @ centres.T + np.sum(centres * centres, axis=1), axis=1)


@workload(lambda r, n: (normal(r, rows(n // 16, 256), 1, 256, **F64), normal(r, 256, 256, **F64)))
def stacked_rows_times_a_matrix(a, w):
    return a @ w


@workload(lambda r, n: (normal(r, side(n // 16), side(n // 16), **F64),))
def covariance(x):
    centred = x - x.mean(axis=0)
    return centred.T @ centred / len(x)


@workload(lambda r, n: tuple(normal(r, rows(n // 4, 64), 8, 8, **F64) for _ in range(2)))
def many_small_products(a, p):
    return a @ p @ np.swapaxes(a, 1, 2) + p
