"""Trains a small network on a batch that is spread over two processes, beside the same training in one.

Each chunk of rows gives its share of the loss and of the gradients in one fused task, and a tree adds them up.
"""

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import fuseir


def loss(params, x, labels):
    hidden = np.tanh(x @ params["w1"] + params["b1"])
    logits = hidden @ params["w2"] + params["b2"]
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels])


@fuseir.jit(strict=True)
def step(params, x, labels):
    value, grads = fuseir.value_and_grad(loss)(params, x, labels)
    return value, {name: params[name] - 0.5 * grads[name] for name in params}


def train(params, x, labels, steps=20):
    losses = []
    for _ in range(steps):
        # The parameters are small, so they come back as NumPy arrays. The batch stays on the workers.
        value, params = dask.compute(*step(params, x, labels))
        losses.append(value)
    return losses


def main():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 20))
    labels = np.argmax(np.sin(x @ rng.normal(size=(20, 4)) / 4), axis=1)
    params = {
        "w1": rng.normal(size=(20, 32)) / 4,
        "b1": np.zeros(32),
        "w2": rng.normal(size=(32, 4)) / 6,
        "b2": np.zeros(4),
    }
    alone = train(params, x, labels)

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        rows = (1000, 2500, 700, 1800)
        together = train(params, *dask.persist(da.from_array(x, (rows, 20)), da.from_array(labels, (rows,))))

    print("step  one process  two workers")
    for at in range(0, len(alone), 4):
        print(f"{at:4}  {alone[at]:11.8f}  {together[at]:11.8f}")
    np.testing.assert_allclose(together, alone, rtol=1e-10)
    assert together[-1] < 0.6 * together[0]


if __name__ == "__main__":
    main()
