"""Workloads whose data is not a long contiguous row of f32.

python benchmarks/compare.py --workloads benchmarks/layouts.py
"""

import numpy as np
from workloads import WORKLOADS, normal, positive, rows, side, workload

WORKLOADS.clear()


def square(rng, n, dtype=np.float32):
    return normal(rng, side(n), side(n), dtype=dtype)


@workload(lambda r, n: (square(r, n),))
def column_sums(x):
    return np.sum(x, axis=0)


@workload(lambda r, n: (normal(r, rows(n, 64), 64),))
def standardise_columns(x):
    return (x - np.mean(x, axis=0)) / np.std(x, axis=0)


@workload(lambda r, n: (square(r, n),))
def column_softmax(x):
    e = np.exp(x - np.max(x, axis=0))
    return e / np.sum(e, axis=0)


@workload(lambda r, n: (normal(r, side(n, 3), side(n, 3), side(n, 3)),))
def middle_axis_max(x):
    return np.max(np.abs(x), axis=1)


@workload(lambda r, n: (normal(r, rows(n, 3), 3),))
def unit_vectors(points):
    return points / np.sqrt(np.sum(points * points, axis=1, keepdims=True))


@workload(lambda r, n: (normal(r, rows(n, 10), 10),))
def softmax_of_ten(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


@workload(lambda r, n: (square(r, n),))
def symmetrise(x):
    return 0.5 * (x + x.T)


@workload(lambda r, n: (square(r, n).T, normal(r, side(n))))
def fortran_rows(x, gain):
    return (x - np.mean(x, axis=1, keepdims=True)) * gain


@workload(lambda r, n: (normal(r, n // 2, 2),))
def interleaved_magnitude(pairs):
    return np.sqrt(pairs[:, 0] ** 2 + pairs[:, 1] ** 2)


@workload(lambda r, n: (square(r, n // 2, np.float64),))
def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


@workload(lambda r, n: (normal(r, rows(n, 128), 128), normal(r, rows(n, 128), 64), normal(r, rows(n, 128), 64)))
def rotary_embedding(x, cos, sin):
    first, second = x[:, :64], x[:, 64:]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=1)


@workload(lambda r, n: (square(r, n), positive(r, side(n)), positive(r, side(n))))
def costly_broadcast(x, row, column):
    return x * np.exp(row) + np.log(column)[:, None]


@workload(lambda r, n: (r.integers(0, 256, (side(n // 3), side(n // 3), 3), dtype=np.uint8),))
def to_grey(image):
    red, green, blue = (image[:, :, channel].astype(np.uint16) for channel in range(3))
    return ((77 * red + 150 * green + 29 * blue) >> 8).astype(np.uint8)


@workload(lambda r, n: (r.integers(0, 256, (side(n // 3), side(n // 3), 3), dtype=np.uint8), positive(r, 3)))
def normalise_pixels(image, mean):
    return image.astype(np.float32) / 255 - mean


@workload(lambda r, n: (normal(r, n).astype(np.float16), normal(r, n).astype(np.float16)))
def half_axpy(x, y):
    return np.maximum(x * 2 + y, 0)


@workload(lambda r, n: (normal(r, rows(n, 1000), 1000),))
def row_argmax(x):
    return np.argmax(x, axis=1)


@workload(lambda r, n: (square(r, n), normal(r, side(n))))
def matrix_vector(a, x):
    return np.tanh(a @ x)
