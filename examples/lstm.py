"""An LSTM learns to repeat its input from two steps before. The loop over time stays a loop, forwards and backwards."""

import numpy as np

import fuseir

UNITS, DELAY = 16, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(params, inputs):
    hidden = cell = np.zeros((inputs.shape[1], UNITS), inputs.dtype)
    outputs = np.empty_like(inputs)
    for t in range(len(inputs)):
        gates = np.concatenate([inputs[t], hidden], axis=1) @ params["gates"] + params["bias"]
        forget, keep, show, new = np.split(gates, 4, axis=1)
        cell = sigmoid(forget) * cell + sigmoid(keep) * np.tanh(new)
        hidden = sigmoid(show) * np.tanh(cell)
        outputs[t] = hidden @ params["readout"]
    return outputs


def loss(params, inputs):
    return np.mean(np.square(lstm(params, inputs)[DELAY:] - inputs[:-DELAY]))


@fuseir.jit(strict=True)
def step(params, velocities, inputs):
    value, grads = fuseir.value_and_grad(loss)(params, inputs)
    for name, velocity in velocities.items():
        velocity[...] = 0.9 * velocity + grads[name]
        params[name] -= 0.3 * velocity
    return value


def train(steps=300):
    rng = np.random.default_rng(0)
    shapes = {"gates": (1 + UNITS, 4 * UNITS), "bias": (4 * UNITS,), "readout": (UNITS, 1)}
    params = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    velocities = {name: np.zeros_like(param) for name, param in params.items()}
    return [step(params, velocities, rng.standard_normal((20, 32, 1), np.float32)) for _ in range(steps)]


if __name__ == "__main__":
    losses = train()
    print(f"the loss falls from {losses[0]:.3f} to {losses[-1]:.3f}")
