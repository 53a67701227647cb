"""Stencils of stencils, whose intermediate rows live in rolling buffers."""

import numpy as np
import pytest

import fuseir
from fuseir.runtime.threads import get_num_threads


def smooth(a):
    across = np.sqrt(a[:, :-2] + 2 * a[:, 1:-1] + a[:, 2:])
    return across[:-2] + 2 * across[1:-1] + across[2:]


def two_paths(a):
    root = np.sqrt(a + 1)
    slope = np.sqrt(abs(root[1:] - root[:-1]))
    return slope[3:] - slope[:-3] + root[4:] * root[1:-3]


def padded(a):
    framed = np.pad(np.sqrt(a + 1), ((2, 1), (0, 0)))
    return framed[3:] - framed[:-3] + framed[1:-2]


def of_row_sums(a):
    scaled = np.sqrt(a / a.max(axis=1, keepdims=True))
    return scaled[1:] - scaled[:-1]


def in_place(a):
    a[1:-1, 1:-1] = smooth(a)
    return a


def both(a):
    root = np.sqrt(a)
    return root, root[1:] - root[:-1]


# name: (function, kernels)
TABLE = {
    "three deep": (lambda a: smooth(smooth(a)), 1),
    "two paths": (two_paths, 1),
    "padded": (padded, 1),
    "of row sums": (of_row_sums, 1),
    "greatest": (lambda a: smooth(a).max(initial=0), 1),
    "by columns": (lambda a: smooth(a.T).T, 1),
    "in place": (in_place, 2),
    "a result too": (both, 2),
    "every other row": (lambda a: (root := np.sqrt(a + 1))[:-1:2] - root[1::2], 2),
}


@pytest.mark.parametrize("name", TABLE)
def test_program(name):
    fn, kernels = TABLE[name]
    compiled, rng = fuseir.jit(fn, strict=True), np.random.default_rng(0)
    report = fuseir.explain(compiled, rng.random((100, 100)))
    assert report.kernels <= kernels, report
    assert report.kernels == 2 or not report.temporary_bytes, report
    for shape in [(100, 100), (701, 203), (5, 70), (4, 5), (1001, 7)]:
        a = rng.random(shape)
        got, expected = (each if isinstance(each, tuple) else (each,) for each in (compiled(a.copy()), fn(a.copy())))
        for ours, numpys in zip(got, expected, strict=True):
            np.testing.assert_array_equal(ours, numpys)


def test_a_sum_does_not_depend_on_the_threads():
    compiled, a = fuseir.jit(lambda a: smooth(a).sum(), strict=True), np.random.default_rng(0).random((901, 300), "f4")
    assert fuseir.explain(compiled, a).temporary_bytes == 0
    before, totals = get_num_threads(), set()
    try:
        for count in (1, 2, 3, 7):
            fuseir.set_num_threads(count)
            totals.add(compiled(a))
    finally:
        fuseir.set_num_threads(before)
    assert len(totals) == 1
    np.testing.assert_allclose(totals.pop(), smooth(a).sum(dtype="f8"), rtol=1e-6)
