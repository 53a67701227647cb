"""Random chains of NumPy operations under `jit`, against the same code without it.

python benchmarks/compositions.py [--programs 500] [--seed 0]

The sweep times each function alone. A fusing compiler can also lose where two of them meet, as when a view makes
the index of a costly loop intricate. This prints each chain that runs below the bar, cut down to the steps that matter.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sweep import BAR, arguments, define, loses, race
from sweep_cases import Data

import fuseir

STARTS = ["x", "m", "m", "tall", "wide", "cube"]
# Each makes the next `t`. Those that NumPy refuses for this `t` are passed over.
STEPS = """
t.T | t.ravel() | t.ravel("F") | t.flatten() | t.copy() | t[::-1] | t[..., ::-1] | t[::2] | t[..., ::2] | t[1:]
t[..., 1:-1] | t[..., None] | t[None] | t.swapaxes(-1, -2) | np.moveaxis(t, 0, -1) | t.reshape(len(t), -1)
t.reshape(-1, 4) | t.reshape(2, -1) | t.reshape(-1, t.shape[-1]) | t.reshape(t.shape[::-1]) | np.asfortranarray(t)
t.ravel()[: t.size // 100 * 100].reshape(-1, 100) | np.broadcast_to(t, (3, *t.shape)) | t[:, 0] | t[..., 1]
np.concatenate([t, t]) | np.concatenate([t, t[..., :1]], -1) | np.append(t, x) | np.stack([t, -t], -1)
np.stack([t, t + 1]) | np.pad(t, 1) | np.pad(t, 2, "edge") | np.pad(t, 1, "wrap") | np.roll(t, 1) | np.roll(t, -2, 0)
np.roll(t, 1, -1) | np.repeat(t, 2) | np.repeat(t, 2, 0) | np.repeat(t, 3, -1) | np.tile(t, 2) | np.tile(t, (2, 1))
np.delete(t, 1, 0) | np.insert(t, 1, 0, -1) | np.fft.fftshift(t) | np.rot90(t) | np.resize(t, t.size + 5)
np.lib.stride_tricks.sliding_window_view(t, 3, -1) | np.lib.stride_tricks.sliding_window_view(t, 4, 0)
t + 1 | t * t | np.exp(t / 1e6) | np.abs(t) | np.where(t > 1, t, 0) | t.astype(np.float32) | (t > 1).astype(np.uint8)
t + t[::-1] | t - t[0] | t * t[..., :1] | t - t.mean(0) | t - t.max(-1, keepdims=True) | np.diff(t) | np.diff(t, axis=0)
t.sum(0) | t.sum(-1) | t.max(0) | t.min(-1) | t.mean(1) | t.std(0) | t.argmax(0) | t.argmax(-1) | (t > 1).any(-1)
t.sum() | t.argmax() | t.cumsum(0) | t.cumsum(-1) | t.cumsum() | np.gradient(t, axis=0) | t @ t[0] | t.T @ t[:, 0]
t[t > 1] | t[np.arange(len(t))[::-1]] | t[..., [0, 2, 1]] | t.take(at[: t.size] % t.size) | t[t[:, 0] > 1]
t[:, t[0] > 1] | np.triu(t[:, :]) | np.convolve(t, short) | np.sort(t) | np.flatnonzero(t > 1)
""".replace("\n", "|").split("|")[1:-1]
MOST_GROWTH = 8


def body_of(steps: list[str]) -> str:
    return "".join(f"t = {step}\n" for step in steps) + "return t"


def chain(choices: random.Random, data: Data) -> list[str]:
    steps, length = [choices.choice(STARTS)], choices.randint(3, 5)
    names = {name: getattr(data, name) for name in ("x", "at", "short")} | {"np": np, "t": getattr(data, steps[0])}
    while len(steps) < length and names["t"].size > data.n // 64:
        try:
            result = eval(step := choices.choice(STEPS).strip(), names)
        except (ValueError, IndexError):
            continue
        if result.size <= MOST_GROWTH * data.n:
            steps, names["t"] = [*steps, step], result
    return steps


def timed(steps: list[str], data: Data, folder: Path) -> tuple[float, float] | None:
    """None if NumPy refuses the chain."""
    plain, parameters = define(body_of(steps), folder)
    compiled, args = fuseir.jit(plain), arguments(data, parameters)
    try:
        plain(*args)
    except (ValueError, IndexError):
        return None
    compiled(*args)
    theirs, ours = race([plain, compiled], args, time.perf_counter)
    return theirs, ours


def shortened(steps: list[str], times: tuple[float, float], data: Data, folder: Path) -> str:
    for at in range(1, len(steps)):
        shorter = steps[:at] + steps[at + 1 :]
        if (again := timed(shorter, data, folder)) and loses(*again):
            return shortened(shorter, again, data, folder)
    return f"{times[0] / times[1]:6.2f}x{times[0] * 1e6:9.0f} us  {data.dtype}  {'; '.join(steps)}"


def main(options: argparse.Namespace, folder: Path) -> int:
    sets = [Data(np.dtype(name), options.elements) for name in ("float32", "float64", "int64")]
    ratios, losses = [], 0
    for seed in range(options.seed, options.seed + options.programs):
        steps = chain(random.Random(seed), data := sets[seed % len(sets)])
        if times := timed(steps, data, folder):
            ratios.append(times[0] / times[1])
            if loses(*times):
                losses += 1
                print(shortened(steps, times, data, folder), flush=True)
    print(f"{len(ratios)} chains: geometric mean {statistics.geometric_mean(ratios):.2f}x; {losses} below {BAR}x")
    return int(losses > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--elements", type=int, default=500 * 500)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("FUSEIR_CACHE_DIR", scratch)
        sys.exit(main(parser.parse_args(), Path(scratch)))
