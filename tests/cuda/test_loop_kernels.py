"""A loop of scalar code whose trips are independent is one kernel."""

import math
import random

import numpy as np
import pytest

import fuseir
from tests.cuda.test_kernels import agrees
from tests.fuzz import nests, oracle


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_a_nest_is_one_kernel():
    def escape_times(xs, ys, most):
        counts = np.empty((len(ys), len(xs)), np.int64)
        for i in range(len(ys)):
            for j in range(len(xs) - 1, -1, -1):
                x, y, k = 0.0, 0.0, 0
                while x * x + y * y < 4 and k < most:
                    x, y, k = x * x - y * y + xs[j], 2 * x * y + ys[i], k + 1
                counts[i, j] = k
        return counts

    arguments = numbers(23), numbers(19), 20
    report = fuseir.explain(agrees(escape_times, arguments, exact=True), *arguments)
    assert "as one kernel" in str(report.loops[0])
    assert report.kernels == 0


def test_the_first_failure_raises_after_just_the_earlier_writes():
    def add_roots(y, x, keys):
        for i in range(len(y)):
            y[i] += math.sqrt(x[keys[i]])

    x, keys = abs(numbers(300)), np.arange(300) - 150
    compiled = agrees(add_roots, (numbers(300), x, keys))
    keys[[290, 40]] = 1000, 2000
    ours, theirs = numbers(300), numbers(300)
    for function, y in ((compiled, ours), (add_roots, theirs)):
        with pytest.raises(IndexError, match="index 2000"):
            function(y, x, keys)
    assert ours.tolist() == theirs.tolist()


def test_random_nests(monkeypatch):
    monkeypatch.setenv("FUSEIR_DEVICE", "cuda")
    assert sum(oracle.check(nests.random_case(random.Random(seed))) for seed in range(6))
