"""Products that share a loop over blocks of rows with their producers and consumers."""

import numpy as np
import pytest

import fuseir
from fuseir.runtime.threads import get_num_threads
from tests.fuzz.variations import as_if_large


def attention(q, k, v):
    scores = q @ np.swapaxes(k, 1, 2) / 64
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def nearest(x, centres):
    return np.argmin(np.sum(x * x, axis=1)[:, None] - 2 * x @ centres.T + 1, axis=1)


def in_place(x, w):
    x += np.maximum(x @ w, 0)
    return x


def overwrites_its_right_operand(x, w):
    w[...] = (x + 1) @ w + 1
    return w


def shifts_its_left_operand(x, w):
    x[1:] = x[:-1] @ w
    return x


def iterated(x, w, steps=40):
    for _ in range(steps):
        x = np.clip(x @ w, -3, 3)
    return x


def with_a_kept_middle(x, w):
    hidden = np.maximum(x @ w, 0)
    return hidden, hidden @ w.T, hidden.T @ x


# name: (function, shapes, kernels, library calls, whether it needs no temporary array)
TABLE = {
    "two layers": (lambda x, u, v: x + np.maximum(x @ u + 1, 0) @ v, ["RK", "KN", "NK"], 1, 0, True),
    "attention": (attention, ["3R9", "3N9", "3N5"], 1, 0, True),
    "nearest centre": (nearest, ["R9", "N9"], 1, 0, True),
    "total": (lambda x, w: np.square(x @ w).sum(), ["RK", "KN"], 1, 0, True),
    "total of each matrix": (lambda x, w: (x @ w).max(axis=(1, 2)), ["3RK", "KN"], 1, 1, False),
    "stack of tall matrices": (lambda x, w: abs(-x @ w), ["NRK", "KN"], 1, 0, True),
    "heads": (lambda q, k: abs(q @ k.swapaxes(2, 3)).max(axis=3), ["23RK", "23NK"], 1, 0, True),
    "stack of rows": (lambda x, w: abs(x @ w), ["R1K", "KN"], 1, 0, True),
    "stack of short matrices": (lambda x, w: abs(-x @ w), ["R3K", "KN"], 1, 0, True),
    "strided stack": (lambda x, w: x[:, ::2] @ w, ["R5K", "KN"], 1, 0, True),
    "small matrices": (lambda a, p: a @ p @ a.swapaxes(1, 2) + 1, ["R78", "R88"], 1, 0, True),
    "odd small matrices": (lambda a, p: a @ p.swapaxes(1, 2), ["R97", "R57"], 1, 0, True),
    "transposed left operand": (lambda w, x, g: w - x.T @ g, ["KN", "RK", "RN"], 1, 0, True),
    "padded rows": (lambda x, w: np.pad(x, ((1, 2), (0, 0))) @ w, ["RK", "KN"], 1, 0, True),
    "in place": (in_place, ["RK", "KK"], 1, 0, True),
    "kept middle": (with_a_kept_middle, ["RK", "KN"], 1, 1, True),
    "in a loop": (iterated, ["R9", "99"], 2, 0, True),
    "reversed rows": (lambda x, w: (x @ w)[::-1] + 1, ["RK", "KN"], 1, 1, False),
    "scan down the rows": (lambda x, w: np.cumsum(x @ w, axis=0), ["RK", "KN"], 1, 1, False),
    "both operands": (lambda x: (x + 1) @ (x + 1).T, ["RK"], 1, 1, False),
    "right operand overwritten": (overwrites_its_right_operand, ["KK", "KK"], 2, 0, False),
    "left operand shifted": (shifts_its_left_operand, ["RK", "KK"], 1, 1, False),
    "other work between": (lambda x, w: (y := x @ w) - y.max(), ["RK", "KN"], 2, 0, False),
}


def arguments(shapes, dtype, **sizes):
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, [sizes.get(c) or int(c) for c in shape]).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("name", TABLE)
def test_program(name):
    fn, shapes, kernels, library_calls, is_bare = TABLE[name]
    compiled, dtype = fuseir.jit(fn, strict=True), "f4" if len(name) % 2 else "f8"
    report = fuseir.explain(compiled, *arguments(shapes, dtype, R=200, K=70, N=90))
    assert (report.kernels, report.library_calls) == (kernels, library_calls), report
    assert (report.temporary_bytes == 0) == is_bare, report
    for rows, terms, columns in [(200, 70, 90), (1001, 67, 65), (66, 300, 150), (3, 2, 5), (1, 40, 70)]:
        ours, numpys = (arguments(shapes, dtype, R=rows, K=terms, N=columns) for _ in range(2))
        got, expected = (each if isinstance(each, tuple) else (each,) for each in (compiled(*ours), fn(*numpys)))
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(0, 5, 7), (100, 0, 7), (100, 5, 0)])
def test_empty_operands(shape):
    program = fuseir.compile(
        "func @f(%a: f32[M, K], %b: f32[K, N]) { %x = neg %a  %c = matmul %x, %b  %y = add %c, 1.0  return %y }"
    )
    m, k, n = shape
    assert np.array_equal(program(np.ones((m, k), "f4"), np.ones((k, n), "f4")), np.ones((m, n)))


def test_narrow_blocks():
    fn, shapes, *_ = TABLE["two layers"]
    args = arguments(shapes, "f4", R=11, K=5, N=7)
    with as_if_large():
        assert np.array_equal(fuseir.jit(fn, strict=True)(*args), fn(*args))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *((name, (1500, 300, 70)) for name in ("two layers", "total", "kept middle")),
        ("two layers", (97, 30_000, 70)),
        ("two layers", (2017, 300, 1)),
    ],
)
def test_bits_do_not_depend_on_the_threads(name, sizes):
    fn, shapes, *_ = TABLE[name]
    rng, compiled, before = np.random.default_rng(0), fuseir.jit(fn, strict=True), get_num_threads()
    args = [rng.random(each.shape, "f4") for each in arguments(shapes, "f4", **dict(zip("RKN", sizes, strict=True)))]
    results = set()
    try:
        for count in (1, 2, 3, 7):
            fuseir.set_num_threads(count)
            got = compiled(*args)
            results.add(b"".join(each.tobytes() for each in (got if isinstance(got, tuple) else [got])))
    finally:
        fuseir.set_num_threads(before)
    assert len(results) == 1
