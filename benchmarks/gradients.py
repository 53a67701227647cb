"""Times gradients, Jacobians and batches beside `jax.jit` of the same transform, in one run.

    python benchmarks/gradients.py [--sizes small,medium] [--only layer_norm]
    python benchmarks/gradients.py --only transforms

Each function's results are weighted by random arrays and summed, and that is differentiated by every float
argument. `training_step` is one step of gradient descent on a three-layer network. JAX gets its own arrays in and
out; fuseir gets NumPy's. Each engine has a process of its own, which is stopped while the other is timed. They
take turns, and the best round's median counts. Results that disagree are an error.

`transforms` stands for four workloads of one size each: per-sample gradients of a two-layer network in f32 and, in
f64, the Jacobian of 2,000 residuals by 4 parameters, the Hessian of Rosenbrock's function in 100 dimensions, and
1,000 Newton solves of Kepler's equation.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import signal
import statistics
import time
import types

import numpy as np

SIZES = {"small": 1 << 12, "medium": 1 << 18, "large": 1 << 24}
ROUNDS, ROUND_SECONDS = 3, 0.15


def bias_gelu(x, bias):
    y = x + bias
    return [0.5 * y * (1 + np.tanh(0.7978845608028654 * (y + 0.044715 * y * y * y)))]


def lstm_gates(gates, cell):
    width = cell.shape[1]
    forget, keep, show = (1 / (1 + np.exp(-gates[:, at * width : (at + 1) * width])) for at in range(3))
    cell = forget * cell + keep * np.tanh(gates[:, 3 * width :])
    return [show * np.tanh(cell), cell]


def masked_softmax(x, mask):
    x = np.where(mask, x * 0.125, -10000.0)
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return [e / np.sum(e, axis=-1, keepdims=True)]


def layer_norm(x, gain, bias):
    mean = np.mean(x, axis=-1, keepdims=True)
    variance = np.mean(np.square(x - mean), axis=-1, keepdims=True)
    return [(x - mean) / np.sqrt(variance + 1e-5) * gain + bias]


def network_loss(layers, x, target):
    for w, b in layers[:-1]:
        x = np.maximum(x @ w + b, 0)
    logits = x @ layers[-1][0] + layers[-1][1]
    logits = logits - np.max(logits, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(logits), axis=1)) - np.sum(logits * target, axis=1))


# For each function, the shapes of its arguments when the first has `rows` rows, and the width of a row.
GRADIENTS = {
    "layer_norm": (layer_norm, lambda rows: [(rows, 768), (768,), (768,)], 768),
    "masked_softmax": (masked_softmax, lambda rows: [(rows, 256), (rows, 256)], 256),
    "bias_gelu": (bias_gelu, lambda rows: [(rows, 512), (512,)], 512),
    "lstm_gates": (lstm_gates, lambda rows: [(rows, 1024), (rows, 256)], 1024),
}
# The batch, then the widths of the layers.
NETWORKS = {"small": (32, 32, 64, 64, 10), "medium": (256, 784, 256, 256, 10), "large": (2048, 1024, 1024, 1024, 100)}
TRANSFORMS = ("per_sample", "jacobian", "hessian", "newton")


def in_terms_of(fn, numpy):
    return types.FunctionType(fn.__code__, {**fn.__globals__, "np": numpy})


def gradient_workload(name, size, engine, numpy):
    fn, shapes, width = GRADIENTS[name]
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, np.float32) for shape in shapes(max(1, SIZES[size] // width))]
    if fn is masked_softmax:
        args[1] = args[1] > -0.5
    weights = [rng.standard_normal(result.shape, np.float32) for result in fn(*args)]
    fn = in_terms_of(fn, numpy)

    def loss(weights, *args):
        return sum((result * weight).sum() for result, weight in zip(fn(*args), weights, strict=True))

    argnums = tuple(at for at, each in enumerate(args, start=1) if each.dtype.kind == "f")
    return engine.grad(loss, argnums), [weights, *args]


def training_workload(size, engine, numpy):
    rng, (batch, *widths) = np.random.default_rng(0), NETWORKS[size]
    layers = [
        (rng.standard_normal((m, n), np.float32) / np.float32(m**0.5), np.zeros(n, np.float32))
        for m, n in itertools.pairwise(widths)
    ]
    x = rng.standard_normal((batch, widths[0]), np.float32)
    target = np.eye(widths[-1], dtype=np.float32)[rng.integers(0, widths[-1], batch)]
    gradient = engine.grad(in_terms_of(network_loss, numpy))

    def step(layers, x, target):
        pairs = zip(layers, gradient(layers, x, target), strict=True)
        return [param - 0.1 * grad for layer, grads in pairs for param, grad in zip(layer, grads, strict=True)]

    return step, [layers, x, target]


def sample_loss(params, x, label):
    w1, b1, w2, b2 = params
    logits = np.tanh(x @ w1 + b1) @ w2 + b2
    return np.log(np.sum(np.exp(logits))) - logits[label]


def residuals(p, t, y):
    return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3]) - y


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def kepler(angle, mean, eccentricity):
    return angle - eccentricity * np.sin(angle) - mean


def newton_solver(engine, numpy):
    """JAX cannot trace a Python `while`, so it gets the same loop in its own form."""
    residual = in_terms_of(kepler, numpy)
    with_slope = engine.value_and_grad(residual)

    def step(angle, *orbit):
        value, slope = with_slope(angle, *orbit)
        return angle - value / slope

    def is_unsolved(angle, *orbit):
        return abs(residual(angle, *orbit)) > 1e-12

    def solve(*orbit):
        angle = orbit[0]
        while is_unsolved(angle, *orbit):
            angle = step(angle, *orbit)
        return angle

    def solve_in_jax(*orbit):
        return engine.lax.while_loop(lambda x: is_unsolved(x, *orbit), lambda x: step(x, *orbit), orbit[0])

    return solve if numpy is np else solve_in_jax


def transform_workload(name, engine, numpy):
    rng = np.random.default_rng(0)
    if name == "per_sample":
        params = [rng.standard_normal(shape, np.float32) / 8 for shape in [(32, 64), (64,), (64, 10), (10,)]]
        samples = [rng.standard_normal((256, 32), np.float32), rng.integers(0, 10, 256)]
        return engine.vmap(engine.grad(in_terms_of(sample_loss, numpy)), in_axes=(None, 0, 0)), [params, *samples]
    if name == "jacobian":
        return engine.jacfwd(in_terms_of(residuals, numpy)), [rng.random(4), np.linspace(0, 5, 2000), rng.random(2000)]
    if name == "hessian":
        return engine.hessian(in_terms_of(rosenbrock, numpy)), [rng.random(100)]
    return engine.vmap(newton_solver(engine, numpy)), [rng.uniform(0, 2 * np.pi, 1000), rng.uniform(0, 0.8, 1000)]


def prepare(engine_name, name, size):
    """A call of the workload that returns when its results are ready."""
    engine = importlib.import_module(engine_name)
    numpy = engine.numpy if engine_name == "jax" else np
    if size in TRANSFORMS:
        fn, args = transform_workload(size, engine, numpy)
    elif name in GRADIENTS:
        fn, args = gradient_workload(name, size, engine, numpy)
    else:
        fn, args = training_workload(size, engine, numpy)
    if engine_name == "fuseir":
        compiled = engine.jit(fn, strict=True)
        return lambda: compiled(*args)
    engine.config.update("jax_cpu_enable_async_dispatch", False)
    engine.config.update("jax_enable_x64", size in TRANSFORMS)
    compiled, args = engine.jit(fn), engine.tree.map(numpy.asarray, args)

    def call():
        results = compiled(*args)
        (results[-1] if isinstance(results, list | tuple) else results).block_until_ready()
        return results

    return call


def median_seconds(call):
    times, deadline = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(engine_name, pipe):
    """Answers a workload with a sample of its results, and None with one round's time."""
    call = None
    while True:
        if request := pipe.recv():
            call = prepare(engine_name, *request)
            results = found if isinstance(found := call(), list | tuple) else [found]
            pipe.send([np.asarray(result).ravel()[:: 1 + result.size // 5000].copy() for result in results])
        else:
            pipe.send(median_seconds(call))


class Worker:
    def __init__(self, engine_name):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(engine_name, theirs))
        self.process.start()
        theirs.close()

    def ask(self, request=None):
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send(request)
        answer = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return answer


def measure(workers, name, size):
    for ours, theirs in zip(*(worker.ask((name, size)) for worker in workers), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max(), err_msg=f"{name}, {size}")
    rounds = [[worker.ask() for worker in workers] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", default=",".join(SIZES))
    parser.add_argument("--only", default=",".join([*GRADIENTS, "training_step", "transforms"]))
    options = parser.parse_args()
    workers = [Worker("fuseir"), Worker("jax")]
    print(f"{'microseconds':28}{'fuseir':>12}{'jax':>12}    lead")
    try:
        for name in options.only.split(","):
            leads = []
            for size in TRANSFORMS if name == "transforms" else options.sizes.split(","):
                ours, theirs = measure(workers, name, size)
                leads.append(theirs / ours)
                print(f"{name:16}{size:12}{ours * 1e6:12.1f}{theirs * 1e6:12.1f}{leads[-1]:7.2f}x", flush=True)
            print(f"{name:16}{'geometric mean':36}{statistics.geometric_mean(leads):7.2f}x")
    finally:
        for worker in workers:
            worker.process.kill()


if __name__ == "__main__":
    main()
