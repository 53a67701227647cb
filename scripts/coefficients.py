"""Writes fuseir/ops/math/coefficients.py: minimax polynomials and split constants.

python scripts/coefficients.py
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.dps = 80
OUTPUT = Path(__file__).parent.parent / "fuseir/ops/math/coefficients.py"
DIGITS = {"F32": 24, "F64": 53}
POINTS = 400
Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """A polynomial `P` that minimises the largest `abs(weight * (P - target))` over an interval."""

    name: str
    meaning: str
    target: Function
    weight: Function
    shapes: dict[str, tuple[int, float, float]]  # for each type: the number of terms, and the interval


def both(single: int, double: int, low: float, high: float) -> dict[str, tuple[int, float, float]]:
    return {"F32": (single, low, high), "F64": (double, low, high)}


def odd(name: str, meaning: str, function: Function, shapes: dict[str, tuple[int, float, float]]) -> Fit:
    """`function(x) = x + x**3 * P(x**2)`, to the least relative error."""
    return Fit(
        name,
        f"{meaning} = x + x**3 * P(x**2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        shapes,
    )


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def log_series(z: mp.mpf) -> mp.mpf:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


HALF_LN2, LOG_RATIO = 0.3467, 0.17158**2
FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x**2 * P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        both(5, 10, -HALF_LN2, HALF_LN2),
    ),
    Fit("EXP2", "2**x = 1 + x * P(x)", lambda x: (2**x - 1) / x, lambda x: x / 2**x, both(6, 11, -0.5, 0.5)),
    Fit(
        "LOG",
        "log(1 + x) = x + x**2 * P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        {"F32": (8, -0.2929, 0.4143)},
    ),
    Fit(
        "LOG_RATIO",
        "log((1 + x) / (1 - x)) = 2 * x + x**3 * P(x**2)",
        log_series,
        lambda z: z / 2,
        both(4, 7, 0, LOG_RATIO),
    ),
    Fit(
        "ATANH_TAIL",
        "atanh(x) = x + x**3 / 3 + x**5 * P(x**2), and so atan(x) = x - x**3 / 3 + x**5 * P(-x**2)",
        lambda z: (mp.re(log_series(z)) / 2 - mp.mpf(1) / 3) / z,
        lambda z: z * z,
        {"F64": (8, -(0.1251**2), LOG_RATIO)},
    ),
    odd("SIN", "sin(x)", mp.sin, {"F32": (4, 0, 1.577**2), "F64": (8, 0, 1.5708**2)}),
    Fit(
        "COS",
        "cos(x) = 1 + x**2 * P(x**2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        {"F64": (7, 0, 0.7854**2)},
    ),
    odd("TAN", "tan(x)", mp.tan, {"F32": (7, 0, 0.792**2), "F64": (14, 0, 0.7854**2)}),
    odd("ASIN", "asin(x)", mp.asin, both(5, 12, 0, 0.25)),
    odd("ATAN", "atan(x)", mp.atan, both(9, 20, 0, 1)),
    Fit(
        "ERF",
        "erf(x) = x + x * P(x**2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        both(7, 12, 0, 1),
    ),
    Fit(
        "ERF_TAIL",
        "erf(1 + x) = 1 - exp(P(x))",
        lambda x: mp.log(mp.erfc(1 + x)),
        lambda x: max(mp.erfc(1 + x), 1e-16),
        {"F32": (7, 0, 3), "F64": (17, 0, 5)},
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x**2) * (1 + P((x - 4) / (x + 4))) / (1 + 2 * x)",
        lambda t: scaled_erfc(t) - 1,
        lambda t: 1 / scaled_erfc(t),
        {"F32": (10, -0.81, 0.44), "F64": (23, -0.81, 0.75)},
    ),
]


def rounded(value: mp.mpf, digits: int, rounding: str = "n") -> mp.mpf:
    return mp.fadd(value, 0, prec=digits, rounding=rounding)


def chebyshev_basis(count: int, low: float, high: float) -> list[np.ndarray]:
    """The monomial coefficients of the Chebyshev polynomials over an interval."""
    slope, offset = 2 / (mp.mpf(high) - low), -(mp.mpf(high) + low) / (mp.mpf(high) - low)
    basis = [np.array([mp.mpf(1)] + [mp.mpf(0)] * count), np.array([offset, slope] + [mp.mpf(0)] * (count - 1))]
    while len(basis) < count:
        basis.append(2 * (basis[-1] * offset + np.roll(basis[-1], 1) * slope) - basis[-2])
    return basis


def minimax(fit: Fit, count: int, low: float, high: float, digits: int) -> tuple[list[float], float]:
    """Round one coefficient at a time, from the lowest, and let the rest make up for it.

    Each refit is a linear program in f64 on the exact residual, so repeating it gains any precision.
    """
    nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    xs = [(mp.mpf(low) + high) / 2 + (mp.mpf(high) - low) / 2 * node for node in nodes]
    targets, weights = [fit.target(x) for x in xs], [fit.weight(x) for x in xs]
    basis = chebyshev_basis(count, low, high)
    coefficients = np.array([mp.mpf(0)] * count)

    def residual() -> np.ndarray:
        highest_first = list(coefficients[::-1])
        return np.array(
            [float(w * (t - mp.polyval(highest_first, x))) for x, t, w in zip(xs, targets, weights, strict=True)]
        )

    for fixed in range(count):
        free = count - fixed
        columns = np.polynomial.chebyshev.chebvander(nodes, free - 1)
        columns *= np.array([float(w * x**fixed) for x, w in zip(xs, weights, strict=True)])[:, None]
        orthogonal, triangle = np.linalg.qr(columns)
        ones = np.ones((POINTS, 1))
        for _ in range(1 if fixed else 4):
            error = residual()
            size = np.abs(error).max()
            constraints = np.block([[orthogonal, -ones], [-orthogonal, -ones]])
            best = linprog([0] * free + [1], constraints, np.concatenate([error, -error]) / size, bounds=(None, None))
            for step, polynomial in zip(np.linalg.solve(triangle, best.x[:-1]) * size, basis, strict=False):
                coefficients[fixed:] += polynomial[:free] * mp.mpf(float(step))
        coefficients[fixed] = rounded(coefficients[fixed], digits)
    return [float(each) for each in coefficients], float(np.abs(residual()).max())


def split(value: mp.mpf, widths: list[int], rounding: str = "n") -> tuple[float, ...]:
    """Terms of the given numbers of bits that add up to `value`."""
    terms = []
    for width in widths:
        terms.append(rounded(value, width, rounding))
        value -= terms[-1]
    return tuple(map(float, terms))


def table(name: str, comment: str, rows: dict[str, tuple[float, ...]]) -> str:
    entries = "".join(f"    DType.{key}: {row},\n" for key, row in rows.items())
    return f"# {comment}\n{name}: Table = {{\n{entries}}}\n"


def constants() -> list[str]:
    def in_two(name: str, meaning: str, value: mp.mpf) -> str:
        return table(name, f"{meaning}, in two terms.", {key: split(value, [n, n]) for key, n in DIGITS.items()})

    def short(name: str, meaning: str, value: mp.mpf) -> str:
        rows = {"F32": split(value, [15, 24], "d"), "F64": split(value, [41, 53], "d")}
        return table(name, f"{meaning}, in two positive terms. The first times an exponent is exact.", rows)

    with mp.workprec(1400):
        turns = int(mp.floor(mp.ldexp(1 / (2 * mp.pi), 19 * 64)))
    quarters = tuple(split(mp.atan(mp.mpf(k) / 4), [53, 53]) for k in range(5))
    words = ", ".join(f"0x{turns >> 64 * at & (2**64 - 1):016X}" for at in reversed(range(20)))
    return [
        short("LN2", "log(2)", mp.log(2)),
        short("LOG10_2", "log10(2)", mp.log10(2)),
        in_two("LOG2_E", "log2(e)", 1 / mp.log(2)),
        in_two("LOG10_E", "log10(e)", 1 / mp.log(10)),
        in_two("ONE_THIRD", "1 / 3", mp.mpf(1) / 3),
        in_two("HALF_PI", "pi / 2", mp.pi / 2),
        table("PI", "pi, in three positive terms.", {key: split(mp.pi, [n] * 3, "d") for key, n in DIGITS.items()}),
        f"# atan(k / 4) for k from 0 to 4, each in two f64 terms.\nATAN_OF_QUARTERS = {quarters}\n",
        f"# 1 / (2 * pi) in words of 64 bits. The first is the whole part.\nTURNS_PER_RADIAN = ({words})\n",
    ]


def polynomial_table(fit: Fit) -> str:
    rows, errors = {}, []
    for key, shape in fit.shapes.items():
        coefficients, error = minimax(fit, *shape, DIGITS[key])
        rows[key] = tuple(coefficients)
        errors.append(f"{error:.1e} in {key.lower()}")
    print(f"{fit.name}: {', '.join(errors)}", flush=True)
    return table(fit.name, f"{fit.meaning}. Error: {', '.join(errors)}.", rows)


def main() -> None:
    header = (
        '"""Written by scripts/coefficients.py; change that, not this. Polynomials start with the constant term."""\n\n'
        "from fuseir.ir.types import DType\n\nTable = dict[DType, tuple[float, ...]]\n"
    )
    OUTPUT.write_text("\n".join([header, *constants(), *map(polynomial_table, FITS)]))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", str(OUTPUT)], check=True)


if __name__ == "__main__":
    main()
