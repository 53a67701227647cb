"""Trains a small network to tell three spirals apart: with Adam, and with LAMB under global-norm clipping.

The loss, its gradient and the optimiser's in-place step compile as one program.
"""

import itertools

import numpy as np

import fuseir


def spirals(rng, count=300):
    label = np.arange(count) % 3
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * label / 3 + 3 * radius + 0.1 * rng.standard_normal(count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).astype(np.float32), label


def new_layers(rng, widths=(2, 32, 32, 3)):
    return [
        {"w": rng.standard_normal((m, n), np.float32) / np.float32(m**0.5), "b": np.zeros(n, np.float32)}
        for m, n in itertools.pairwise(widths)
    ]


def loss(layers, x, label):
    for layer in layers[:-1]:
        x = np.tanh(x @ layer["w"] + layer["b"])
    logits = x @ layers[-1]["w"] + layers[-1]["b"]
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(label)), label])


def arrays_of(layers):
    return [array for layer in layers for array in layer.values()]


def adam_direction(grad, mean, square, t):
    mean += 0.1 * (grad - mean)
    square += 0.001 * (grad * grad - square)
    return mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-6)


@fuseir.jit(strict=True)
def adam_step(layers, moments, t, x, label):
    value, grads = fuseir.value_and_grad(loss)(layers, x, label)
    for param, grad, (mean, square) in zip(arrays_of(layers), arrays_of(grads), moments, strict=True):
        param -= 0.02 * adam_direction(grad, mean, square, t)
    return value


@fuseir.jit(strict=True)
def lamb_step(layers, moments, t, x, label):
    value, grads = fuseir.value_and_grad(loss)(layers, x, label)
    norm = np.sqrt(sum(np.sum(grad * grad) for grad in arrays_of(grads)))
    for param, grad, (mean, square) in zip(arrays_of(layers), arrays_of(grads), moments, strict=True):
        direction = adam_direction(grad / np.maximum(norm, 1), mean, square, t) + 0.01 * param
        trust = np.maximum(np.linalg.norm(param), 1) / np.maximum(np.linalg.norm(direction), 1e-6)
        param -= 0.03 * trust * direction
    return value


def train(step, steps=200):
    rng = np.random.default_rng(0)
    (x, label), layers = spirals(rng), new_layers(rng)
    moments = [(np.zeros_like(param), np.zeros_like(param)) for param in arrays_of(layers)]
    return [step(layers, moments, t, x, label) for t in range(1, steps + 1)]


if __name__ == "__main__":
    for name, step in [("Adam", adam_step), ("LAMB", lamb_step)]:
        losses = train(step)
        print(f"{name}: the loss falls from {losses[0]:.3f} to {losses[-1]:.3f}")
