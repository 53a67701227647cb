"""Writes fuseir/ops/math/special_coefficients.py: the polynomials of the special functions, all for f64.

python -m scripts.special_coefficients
"""

from __future__ import annotations

import functools
import subprocess
import sys

import mpmath as mp

from scripts.coefficients import DIGITS, OUTPUT, Fit, Function, minimax, split

DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)
HALF_LOG_TAU = mp.log(2 * mp.pi) / 2


def fit(name: str, meaning: str, target: Function, terms: int, low: float, high: float, weight: Function | None) -> Fit:
    """Without a weight, the error is relative to the target."""
    target = functools.cache(target)
    return Fit(name, meaning, target, weight or (lambda x: 1 / target(x)), {"F64": (terms, low, high)})


def stirling_series(z: mp.mpf) -> mp.mpf:
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - HALF_LOG_TAU) * x


def digamma_series(z: mp.mpf) -> mp.mpf:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / z


def normal_tail(t: mp.mpf) -> mp.mpf:
    x = 5 * (1 + t) / (1 - t)
    return (2 + 2.5 * x) * mp.exp(x * x / 2) * mp.erfc(x / mp.sqrt(2)) / 2 - 1


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    """`erfinv(x) / x`, where `w = -log(1 - x**2)`. It solves for `log(1 - x)`, since `x` may round to 1."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + w + mp.log1p(x), mp.sqrt(w), tol=1e-60) / x


def erfinv_tail(name: str, centre: float, terms: int, low: float, high: float) -> Fit:
    """`low` and `high` bound `log(w)`."""
    return fit(
        name,
        f"erfinv(x) = x * sqrt(w) * (1 + P(log(w) - {centre}))",
        lambda x: erfinv_ratio(mp.exp(x + centre)) / mp.exp((x + centre) / 2) - 1,
        *(terms, low - centre, high - centre, lambda x: 1),
    )


def bessel_fits(order: int) -> list[Fit]:
    def near_zero(z: mp.mpf) -> mp.mpf:
        return mp.besseli(order, mp.sqrt(z)) / (mp.sqrt(z) / 2) ** order

    def far_out(t: mp.mpf) -> mp.mpf:
        x = 16 / (t + 1)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    name, factor = f"I{order}", "x / 2 * " * order
    return [
        fit(
            name,
            f"i{order}(x) = {factor}(1 + x**2 * P(x**2))",
            lambda z: (near_zero(z) - 1) / z,
            *(15, 0, 64),
            lambda z: z / near_zero(z),
        ),
        fit(f"{name}_TAIL", f"i{order}(x) = exp(x) / sqrt(x) * P(16 / x - 1)", far_out, 23, -1, 1, None),
    ]


FITS = [
    fit(
        "SIN_PI",
        "sin(pi * x) / pi = x + x**3 * P(x**2)",
        lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
        *(8, 0, 0.25),
        lambda z: z / mp.sincpi(mp.sqrt(z)),
    ),
    fit(
        "LOG_GAMMA",
        "log(gamma(1.5 + x)) = (x**2 - 0.25) * P(x)",
        lambda x: mp.loggamma(1.5 + x) / (x * x - 0.25),
        *(21, -0.5, 0.5, None),
    ),
    fit(
        "RECIPROCAL_GAMMA",
        "1 / gamma(1.5 + x) = 1 + (x**2 - 0.25) * P(x)",
        lambda x: (mp.rgamma(1.5 + x) - 1) / (x * x - 0.25),
        *(14, -0.5, 0.5),
        lambda x: x * x - 0.25,
    ),
    fit(
        "STIRLING",
        "log(gamma(x)) = (x - 0.5) * log(x) - x + log(2 * pi) / 2 + P(1 / x**2) / x",
        *(stirling_series, 6, 0, 1 / 64, mp.sqrt),
    ),
    fit(
        "DIGAMMA",
        "digamma(1.5 + x) = (1.5 + x - root) * P(x)",
        lambda x: mp.digamma(1.5 + x) / (1.5 + x - DIGAMMA_ROOT),
        *(23, -0.5, 0.5, None),
    ),
    fit(
        "DIGAMMA_TAIL", "digamma(x) = log(x) - 0.5 / x - P(1 / x**2) / x**2", digamma_series, 6, 0, 1 / 64, lambda z: z
    ),
    fit(
        "NORMAL_TAIL",
        "ndtr(-x) = exp(-x**2 / 2) * (1 + P((x - 5) / (x + 5))) / (2 + 2.5 * x)",
        *(normal_tail, 25, -1, 1, lambda t: 1),
    ),
    fit("ERFINV", "erfinv(x) = x * P(w - 1), where w = -log(1 - x**2)", lambda x: erfinv_ratio(x + 1), 22, -1, 4, None),
    erfinv_tail("ERFINV_TAIL", 2.5, 30, 1.6, 3.59),
    erfinv_tail("ERFINV_FAR_TAIL", 5, 20, 3.58, 6.62),
    *bessel_fits(0),
    *bessel_fits(1),
]


def polynomial_table(fit: Fit) -> str:
    coefficients, error = minimax(fit, *fit.shapes["F64"], DIGITS["F64"])
    print(f"{fit.name}: {error:.1e}", flush=True)
    return f"# {fit.meaning}. Error: {error:.1e}.\n{fit.name} = {tuple(coefficients)}\n"


def main() -> None:
    parts = [
        '"""Written by scripts/special_coefficients.py; change that, not this. The constant term comes first."""\n',
        f"# log(2 * pi) / 2, in two terms.\nHALF_LOG_TAU = {split(HALF_LOG_TAU, [53, 53])}\n",
        f"# The positive root of digamma, less 1, in two terms.\nDIGAMMA_ROOT = {split(DIGAMMA_ROOT - 1, [53, 53])}\n",
        *map(polynomial_table, FITS),
    ]
    output = OUTPUT.with_name("special_coefficients.py")
    output.write_text("\n".join(parts))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", str(output)], check=True)


if __name__ == "__main__":
    main()
