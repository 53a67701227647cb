"""Loops of products of one matrix with each row of an array."""

import numpy as np
import pytest

import fuseir
from fuseir.ir.printer import to_text


def in_place(a, w):
    for i in range(len(a)):
        a[i] = a[i] @ w
    return a


def of_columns(a, w):
    columns, out = a.T.copy(), np.zeros(len(a))
    for i in range(1, len(a)):
        out[i] = (w @ columns[:, i - 1]).max()
    return out


def recurrent(a, w):
    state = np.zeros(len(w))
    for row in a:
        state = np.clip(row @ w.T + state @ w, -3, 3)
    return state


def nested(a, w):
    stack = np.stack([a, -a])
    for i in range(2):
        for j in range(len(a)):
            stack[i, j] = np.dot(stack[i, j], w)
    return stack


def feeds_the_next(a, w):
    for i in range(len(a) - 1):
        a[i + 1] = np.clip(a[i] @ w, -3, 3)
    return a


def changes_the_matrix(a, w):
    for i in range(len(a)):
        w[0] = np.clip(a[i] @ w, -3, 3)
    return w


def arguments(rows):
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype("f8") for shape in [(rows, 70), (70, 70)]]


@pytest.mark.parametrize(
    ("fn", "is_stacked"),
    [
        *((fn, True) for fn in (in_place, of_columns, recurrent, nested)),
        (feeds_the_next, False),
        (changes_the_matrix, False),
    ],
)
def test_loop(fn, is_stacked):
    compiled = fuseir.jit(fn, strict=True)
    (segment,) = fuseir.explain(compiled, *arguments(300))._segments
    assert ("matmul" in to_text(segment.compilation.prepared)) == is_stacked
    for rows in (300, 257, 256, 1, 0):
        np.testing.assert_array_equal(compiled(*arguments(rows)), fn(*arguments(rows)))


def test_a_row_past_the_end_raises_after_the_earlier_writes():
    def overrun(a, w, counts):
        for i in range(counts[0]):
            a[i] = a[i] @ w

    (a, w), (expected, _) = arguments(100), arguments(100)
    with pytest.raises(IndexError):
        fuseir.jit(overrun, strict=True)(a, w, np.array([101]))
    np.testing.assert_array_equal(a, expected @ w)
