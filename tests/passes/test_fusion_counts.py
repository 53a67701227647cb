"""The exact kernels, library calls and temporary bytes of each program. A failure shows the fused IR."""

from pathlib import Path

import numpy as np
import pytest

import fuseir
from benchmarks.workloads import WORKLOADS
from fuseir.ir.printer import to_text
from fuseir.testing import assert_matches_numpy

N, M = 40, 300
MATRIX, ROW, COLUMN = 4 * N * M, 4 * M, 4 * N  # bytes


def softmax(x, axis):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def around_a_product(x, y, w):
    t = x + y + x
    return np.square(np.sqrt(t) + t @ w)


def momentum_in_place(x, y):
    y *= 0.9
    y += np.tanh(x)
    x -= 0.1 * y


def borders(x):
    y = x * 2
    y[:, :7] = 0
    y[:, -7:] = 1
    return y


def swap_rows(x):
    for i in range(1, len(x)):
        above = x[i - 1].copy()
        x[i - 1] = x[i]
        x[i] = above


def relax(x):
    for _ in range(100):
        x = 0.5 * (x + x[::-1])
    return x


# name: (function, kernels, library calls, temporary bytes)
TABLE = {
    "several results": (lambda x, y: (x + y, x * y, np.exp(x)), 1, 0, 0),
    "sibling reductions": (lambda x: (x.sum(axis=1), x.max(axis=1), (x * x).sum(axis=1)), 1, 0, 0),
    "two producers": (lambda x, y: x.sum(axis=1) * y.max(axis=1), 1, 0, 0),
    "rows and columns in one pass": (lambda x: (x - x.mean(axis=1, keepdims=True), x.sum(axis=0)), 1, 0, 0),
    "row softmax": (lambda x: softmax(x, 1), 1, 0, 0),
    "column softmax": (lambda x: softmax(x, 0), 1, 0, 0),
    "whole softmax": (lambda x: softmax(x, None), 3, 0, MATRIX),
    "column standardisation": (lambda x: (x - x.mean(axis=0)) / x.std(axis=0), 1, 0, 0),
    "mean of ten columns": (lambda x: x.reshape(-1, 10).mean(axis=0), 1, 0, 40),
    "row argmax": (lambda x: np.tanh(x).argmax(axis=1), 1, 0, 0),
    "views": (lambda x: np.exp(x.T[::2, ::-1]).reshape(-1) + 1, 1, 0, 0),
    "pad and concatenate": (lambda x, y: np.pad(np.concatenate([x * 2, y], axis=1), 3).sum(axis=1), 1, 0, 0),
    "long concatenation": (lambda x: np.concatenate([x[: k + 2] * k for k in range(20)]), 1, 0, 0),
    "cheap stencil of a stencil": (lambda x: np.diff(np.diff(x)), 1, 0, 0),
    "costly op under a stencil": (lambda x: np.diff(np.exp(x)), 1, 0, 0),
    "costly op under a stencil of rows": (lambda x: np.diff(np.exp(x), axis=0), 1, 0, 0),
    "costly op on each row": (lambda x, column: x * np.exp(column)[:, None], 1, 0, 0),
    "costly op on each column": (lambda x, row: x * np.exp(row), 2, 0, ROW),
    "product with a vector": (lambda x, row: np.tanh(x @ row), 1, 0, 0),
    "transposed product": (lambda x, y: x.T @ y, 0, 1, 0),
    "chain around a product": (around_a_product, 1, 0, 0),
    "sort": (lambda x: np.sort(x * x) + 1, 2, 1, 2 * MATRIX),
    "row cumsum": (lambda x: np.cumsum(np.exp(x), axis=1) * 2, 1, 0, 0),
    "independent sizes": (lambda row, column: (row * 2, column + 1), 1, 0, 0),
    "optimiser step in place": (momentum_in_place, 1, 0, 0),
    "writes to borders": (borders, 1, 0, 0),
    "rows swapped in a loop": (swap_rows, 1, 0, 0),
    "stencil in a loop": (relax, 2, 0, MATRIX),
}
SHAPES = {"x": (N, M), "y": (N, M), "w": (M, M), "row": (M,), "column": (N,)}


def assert_counts(subject, args, expected):
    report = fuseir.explain(subject, *args)
    fused = "".join(to_text(segment.compilation.fused) for segment in report._segments)
    assert (report.kernels, report.library_calls, report.temporary_bytes) == expected, fused


@pytest.mark.parametrize("name", TABLE)
def test_program(name):
    fn, *expected = TABLE[name]
    rng = np.random.default_rng(0)
    args = [rng.random(SHAPES[each], np.float32) for each in fn.__code__.co_varnames[: fn.__code__.co_argcount]]
    compiled = fuseir.jit(fn, strict=True)
    assert_counts(compiled, args, tuple(expected))
    assert_matches_numpy(compiled, *args)


ELEMENTS = 1 << 14
# Every other workload is one kernel with no temporaries.
WORKLOAD_COUNTS = {"lamb_step": (2, 0, 4 * ELEMENTS), "clip_by_global_norm": (2, 0, 0), "tvl1_step": (2, 0, 0)}


@pytest.mark.parametrize("name", list(WORKLOADS))
def test_workload(name):
    workload = WORKLOADS[name]
    args = workload.make(np.random.default_rng(0), ELEMENTS)
    compiled = fuseir.jit(workload.fn, strict=True)
    assert_counts(compiled, args, WORKLOAD_COUNTS.get(name, (1, 0, 0)))
    assert_matches_numpy(compiled, *args)


@pytest.mark.parametrize("rows", [0, 1, 32, 70_001])
def test_chain_is_one_kernel_with_numpys_bits(rows):
    program = fuseir.compile(Path(__file__).parents[2] / "examples" / "chain.fuse")
    a, b, c, d = args = list(np.random.default_rng(0).random((4, rows, 128), np.float32))
    assert_counts(program, args, (1, 0, 0))
    assert program(*args).tobytes() == np.square(np.sqrt(a + b + c) * d).tobytes()


def test_arrays_that_trade_names_in_a_loop_are_not_copied():
    def wave(now, steps):
        now, before = now * 1, now * 2
        for _ in range(steps):
            before, now = now, 2 * now - before + 0.01 * now[::-1]
        return now

    compiled, x = fuseir.jit(wave, strict=True), np.random.default_rng(0).random((N, M), np.float32)
    assert_counts(compiled, (x, 5), (2, 0, MATRIX))
    for steps in range(4):
        np.testing.assert_array_equal(compiled(x, steps), wave(x, steps))
