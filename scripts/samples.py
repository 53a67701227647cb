"""Arguments that find the errors of the math functions: special values, known hard cases, and random ones."""

from __future__ import annotations

import itertools
import math

import numpy as np

from fuseir.ir.types import DType

# Where a formula changes, or a result overflows, turns subnormal or vanishes.
_BORDERS = [
    *(0.45, 0.5, 1, 2, 4, 6, 10, 20, 22, 40, 70, 350, 700, 2.0**17, 2.0**30, 2.0**45, 2.0**-45),
    *(math.sqrt(0.5), math.sqrt(2), math.sqrt(2) - 1, math.log(2) / 4, math.log(2) / 2, math.log(3) / 2),
    *(9.19, 10.05, 26.54, 27.2, 87.3365, 88.7228, 89.416, 103.972, 708.396, 709.7827, 710.4758, 745.133),
    *(8, 0.4616321449683623, 1.4616321449683623, 0.99663, 38.47, 171.6243, 713.987),
    *(126, 128, 149, 150, 1022, 1024, 1074, 1075),
]
# The bound on a complex `z ** w` holds while `abs(w * log(z))` is below this.
LARGEST_COMPLEX_EXPONENT = 1000
# The f32 and the f64 that lie nearest to a multiple of pi / 2.
_NEAR_QUARTER_TURNS = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]


def special_values(dtype: DType) -> np.ndarray:
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.numpy)
        values = [0, 1, 2, 3, 7, 8, 12, 29, 63, 64, 100, limits.bits - 1, limits.bits, limits.max - 1, limits.max]
        values += [limits.max // 2, limits.max // 2 + 1, limits.max // 3]
        return np.array(values + ([-value for value in values] + [limits.min] if limits.min else []), dtype.numpy)
    if dtype.kind == "c":
        parts = np.array([0, 0.5, 1, 3, np.inf], dtype.real.numpy)
        pairs = itertools.product([*parts, *-parts, np.nan], repeat=2)
        return np.array([complex(*pair) for pair in pairs], dtype.numpy)
    limits = np.finfo(dtype.numpy)
    tiny = [limits.smallest_subnormal, 3 * limits.smallest_subnormal, limits.smallest_normal, limits.eps]
    values = np.array([0, *tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100.25, 1001, limits.max, np.inf], dtype.numpy)
    return np.concatenate([values, -values, np.array([np.nan], dtype.numpy)])


def every_combination(*columns: np.ndarray) -> list[np.ndarray]:
    return [grid.ravel() for grid in np.meshgrid(*columns)]


def random_bits(dtype: DType, count: int, random: np.random.Generator) -> np.ndarray:
    """Every bit pattern is as likely as any other."""
    if dtype.kind == "b":
        return random.random(count) < 0.5
    return np.frombuffer(random.bytes(count * dtype.bytes), dtype.numpy).copy()


def _floats(dtype: DType, count: int, random: np.random.Generator) -> np.ndarray:
    share = count // 8
    eps, digits = np.finfo(dtype.numpy).eps, np.finfo(dtype.numpy).nmant

    def around(centres: np.ndarray) -> np.ndarray:
        return centres * (1 + random.uniform(-1, 1, share) * eps * 2 ** random.uniform(0, digits - 2, share))

    quarter_turns = np.rint(2 ** random.uniform(0, 40, share)) * (np.arctan(np.longdouble(1)) * 2)
    groups = [
        random.uniform(0, 1, share),
        random.uniform(0, 4, share),
        2 ** random.uniform(-4, 11, share),
        2 ** random.uniform(-60, 60, share),
        around(random.choice(_BORDERS, share)),
        around(np.ones(share)),
        np.concatenate([_NEAR_QUARTER_TURNS, quarter_turns[2:]]),
    ]
    signed = np.concatenate([group.astype(dtype.numpy) for group in groups]) * random.choice([-1, 1], 7 * share)
    return random.permutation(
        np.concatenate([signed.astype(dtype.numpy), random_bits(dtype, count - 7 * share, random)])
    )


def _values(dtype: DType, count: int, random: np.random.Generator) -> np.ndarray:
    if dtype.kind == "f":
        return _floats(dtype, count, random)
    if dtype.kind == "c":
        values = np.column_stack([_floats(dtype.real, count, random) for _ in range(2)]).view(dtype.numpy).ravel()
        # Some on the unit circle, and some whose parts are both extreme.
        values[::8] = np.exp(1j * random.uniform(-4, 4, len(values[::8])))
        values[1::8] = values[1::8].real * np.exp(1j * random.uniform(-4, 4, len(values[1::8])))
        return np.where(np.isfinite(values), values, 1)
    values = random_bits(dtype, count, random)
    return values if dtype.kind == "b" else values >> random.integers(0, 8 * dtype.bytes, count).astype(dtype.numpy)


def arguments(name: str, arity: int, dtype: DType, count: int, seed: int = 0) -> list[np.ndarray]:
    """`count` random arguments for an op."""
    random = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        columns = [_values(dtype, count, random) for _ in range(arity)]
        if arity == 2 and dtype.kind == "f":
            x, y = columns
            y[::4] = x[::4] * random.uniform(-2, 2, len(x[::4]))
            if name == "pow":  # results over the whole range, where the logarithm's error is magnified most
                x[::2] = np.abs(x[::2])
                y[::2] = random.uniform(-1.05, 1, len(x[::2])) * np.finfo(dtype.numpy).maxexp / np.log2(x[::2])
                y[1::4] = np.rint(y[1::4])
        if name == "pow" and dtype.kind == "c":
            z, w = columns
            w[::4] = random.integers(-99, 100, len(w[::4]))
            columns[1] = np.where(np.abs(w * np.log(z)) < LARGEST_COMPLEX_EXPONENT, w, 0.75).astype(dtype.numpy)
    # A signalling NaN makes some of C's functions give NaN where a quiet one does not.
    return [np.where(each != each, each.dtype.type(np.nan), each) if dtype.kind == "f" else each for each in columns]
