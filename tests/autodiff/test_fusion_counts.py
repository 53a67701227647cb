"""Forward and backward passes fuse together."""

import numpy as np
import pytest

import fuseir

rng = np.random.default_rng(0)


def random(*shape):
    return rng.random(shape, np.float32)


def around_a_product(a, b, c, w):
    t = a + b + c
    return np.mean(np.square(np.sqrt(t) + t @ w))


def softmax(x, weight):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.sum(e / e.sum(axis=-1, keepdims=True) * weight)


def layer_norm(x, gain, bias, weight):
    centred = x - x.mean(axis=-1, keepdims=True)
    return np.sum((centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + bias) * weight)


def lstm_gates(gates, cell):
    forget, keep, show, new = np.split(gates, 4, axis=1)
    cell = cell / (1 + np.exp(-forget)) + np.tanh(new) / (1 + np.exp(-keep))
    return np.sum(np.tanh(cell) / (1 + np.exp(-show)))


def lstm_cell(w, bias, cell, inputs):
    return lstm_gates(inputs @ w + bias, cell)


def stencil(u):
    return np.sum(np.square(u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]))


ROWS = random(256, 128)


@pytest.mark.parametrize(
    ("derivative", "args", "kernels", "library_calls"),
    [
        (fuseir.value_and_grad(around_a_product), (ROWS, ROWS, ROWS, random(128, 128)), 1, 0),
        (fuseir.value_and_grad(softmax), (ROWS, ROWS), 1, 0),
        (fuseir.value_and_grad(layer_norm, (0, 1, 2)), (ROWS, random(128), random(128), ROWS), 1, 0),
        (fuseir.value_and_grad(lstm_gates, (0, 1)), (ROWS, random(256, 32)), 1, 0),
        (fuseir.value_and_grad(lstm_cell, (0, 1, 2)), (random(128, 128), random(128), random(256, 32), ROWS), 1, 1),
        (fuseir.grad(stencil), (ROWS,), 2, 0),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_counts(derivative, args, kernels, library_calls):
    report = fuseir.explain(derivative, *args)
    assert not report.breaks
    assert report.kernels <= kernels, report
    assert report.library_calls == library_calls, report
