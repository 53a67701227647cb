"""NumPy programs as users write them: compiled first and second derivatives, against differences."""

import numpy as np
import pytest

import fuseir


def tridiagonal_solve(x):
    diagonal, right = 3 + x * x, x.copy()
    for i in range(1, len(x)):
        factor = x[i] / diagonal[i - 1]
        diagonal[i] -= factor
        right[i] -= factor * right[i - 1]
    for i in range(len(x) - 2, -1, -1):
        right[i] -= right[i + 1] / diagonal[i + 1]
    return right


def insertion(x):
    x = x * x
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = np.sin(key) + key
    return x


def early_exit(x):
    total, seen = 0, []
    for v in x:
        if v < -1:
            continue
        total = 0.9 * total + v * v
        seen.append(total * v)
        if total > 3.5:
            break
    return total * np.array(seen).sum()


def alignment(x):
    """Paths that cannot be reached yet have a log-probability of minus infinity."""
    paths = np.full(4, -np.inf)
    paths[0] = 0
    for i in range(len(x) - 3):
        paths = np.logaddexp(paths, np.pad(paths[:-1], (1, 0), constant_values=-np.inf)) + x[i : i + 4]
    return paths[-1]


def masks_and_ranks(x):
    y = x.copy()
    y[y < 0] *= 0.1
    return (
        np.sort(y) * np.sum(x[x > 0] ** 2) * np.nanmedian(np.where(x > 1, np.nan, x)) * np.quantile(x, [0.2, 0.7]).sum()
    )


@pytest.mark.parametrize("fn", [tridiagonal_solve, insertion, early_exit, alignment, masks_and_ranks])
def test_first_and_second_derivatives(fn):
    x, direction = np.random.default_rng(3).standard_normal((2, 12))

    def loss(x):
        return np.sum(np.sin(fn(x)))

    def slope(x):
        return fuseir.grad(loss)(x) @ direction

    for f in loss, slope:
        difference = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
        assert fuseir.grad(f)(x) @ direction == pytest.approx(difference, rel=1e-5)


def test_a_sweep_keeps_memory_in_proportion_to_its_length():
    gradient = fuseir.grad(lambda x: tridiagonal_solve(x).sum())
    x = np.linspace(0, 1, 100_000)
    assert fuseir.explain(gradient, x).temporary_bytes <= 16 * x.nbytes
    assert np.isfinite(gradient(x)).all()


def test_a_bad_index_in_a_loop_raises_as_in_numpy():
    def f(x, indices):
        total = 0.0
        for index in indices:
            total += x[index] ** 2
        return total

    assert fuseir.grad(f)(np.arange(3.0), np.array([2, -2, 2])).tolist() == [0, 2, 8]
    with pytest.raises(IndexError):
        fuseir.grad(f)(np.arange(3.0), np.array([2, 3, 2]))
