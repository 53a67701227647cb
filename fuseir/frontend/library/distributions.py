"""The common distributions of `scipy.stats`, each in its standard form: at a location of 0 and a scale of 1.

The formulas are over stand-ins. They may give anything outside the support, or for parameters that are not valid.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

Formula = Callable[..., Any]

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_POSITIVE, _UNIT = (0, math.inf), (0, 1)


@dataclass(frozen=True)
class Family:
    """Each formula takes a point, then the shapes. The logarithms and the density follow from the rest if left out."""

    shapes: str
    cdf: Formula
    sf: Formula
    pdf: Formula | None = None  # or the mass, if it is discrete
    logpdf: Formula | None = None
    ufunc: str = ""  # SciPy's private one for the density, which is more accurate than `exp(logpdf)`
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    support: tuple[float, float] = (-math.inf, math.inf)
    is_open: bool = False  # the density is zero at the ends of the support
    is_discrete: bool = False
    valid: Formula | None = None  # of the shapes. Without it, each has to be positive
    upper_end: Formula | None = None  # if the shapes decide it


def _symmetric(shapes: str, cdf: Formula, **formulas: Any) -> Family:
    ppf, logcdf = formulas.get("ppf"), formulas.get("logcdf")
    return Family(
        shapes,
        cdf,
        lambda x, *rest: cdf(-x, *rest),
        logsf=logcdf and (lambda x, *rest: logcdf(-x, *rest)),
        isf=ppf and (lambda q, *rest: -ppf(q, *rest)),
        **formulas,
    )


def _normal(x: Any) -> Any:
    return -(x**2) / 2 - _LOG_ROOT_TAU


def _student(x: Any, df: Any) -> Any:
    finite = -special.betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(x * x / df)
    return np.where(df == math.inf, _normal(x), finite)


def _cauchy(x: Any) -> Any:
    """The square must not overflow."""
    is_near = abs(x) < 1
    return -math.log(math.pi) - np.where(is_near, 0, 2 * np.log(abs(x))) - np.log1p(np.where(is_near, x, 1 / x) ** 2)


def _logistic(x: Any) -> Any:
    return special.log_expit(x) + special.log_expit(-x)


def _gamma(x: Any, a: Any) -> Any:
    return special.xlogy(a - 1.0, x) - x - special.gammaln(a)


def _beta(x: Any, a: Any, b: Any) -> Any:
    return special.xlog1py(b - 1.0, -x) + special.xlogy(a - 1.0, x) - special.betaln(a, b)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)
    return ways + n * np.log(p) + special.xlog1py(k, -p)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


FAMILIES = {
    "norm": _symmetric("", special.ndtr, logpdf=_normal, logcdf=special.log_ndtr, ppf=special.ndtri),
    "t": _symmetric(
        "df", lambda x, df: special.stdtr(df, x), logpdf=_student, ppf=lambda q, df: special.stdtrit(df, q)
    ),
    "cauchy": _symmetric(
        "", lambda x: np.arctan2(1, -x) / math.pi, pdf=lambda x: 1 / math.pi / (1 + x * x), logpdf=_cauchy
    ),
    "logistic": _symmetric("", special.expit, logpdf=_logistic, logcdf=special.log_expit, ppf=special.logit),
    "laplace": _symmetric(
        "",
        lambda x: np.where(x > 0, 1 - 0.5 * np.exp(-x), 0.5 * np.exp(x)),
        pdf=lambda x: 0.5 * np.exp(-abs(x)),
        ppf=lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
    ),
    "uniform": Family("", lambda x: x, lambda x: 1 - x, pdf=np.ones_like, ppf=lambda q: q, support=_UNIT),
    "expon": Family(
        "",
        lambda x: -np.expm1(-x),
        lambda x: np.exp(-x),
        logpdf=np.negative,
        logsf=np.negative,
        ppf=lambda q: -special.log1p(-q),
        support=_POSITIVE,
    ),
    "lognorm": Family(
        "s",
        lambda x, s: special.ndtr(np.log(x) / s),
        lambda x, s: special.ndtr(-np.log(x) / s),
        logpdf=lambda x, s: -(np.log(x) ** 2) / (2 * s**2) - np.log(s * x * math.sqrt(2 * math.pi)),
        logcdf=lambda x, s: special.log_ndtr(np.log(x) / s),
        logsf=lambda x, s: special.log_ndtr(-np.log(x) / s),
        ppf=lambda q, s: np.exp(s * special.ndtri(q)),
        support=_POSITIVE,
        is_open=True,
    ),
    "gamma": Family(
        "a",
        lambda x, a: special.gammainc(a, x),
        lambda x, a: special.gammaincc(a, x),
        logpdf=_gamma,
        ppf=lambda q, a: special.gammaincinv(a, q),
        support=_POSITIVE,
    ),
    "chi2": Family(
        "df",
        lambda x, df: special.gammainc(df / 2, x / 2),
        lambda x, df: special.gammaincc(df / 2, x / 2),
        logpdf=lambda x, df: _gamma(x / 2, df / 2) - math.log(2),
        ppf=lambda q, df: 2 * special.gammaincinv(df / 2, q),
        support=_POSITIVE,
    ),
    "beta": Family(
        "a b",
        lambda x, a, b: special.betainc(a, b, x),
        lambda x, a, b: special.betaincc(a, b, x),
        ufunc="_beta_pdf",
        logpdf=_beta,
        support=_UNIT,
    ),
    "weibull_min": Family(
        "c",
        lambda x, c: -np.expm1(-(x**c)),
        lambda x, c: np.exp(-(x**c)),
        pdf=lambda x, c: c * x ** (c - 1) * np.exp(-(x**c)),
        logpdf=lambda x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
        logsf=lambda x, c: -(x**c),
        ppf=lambda q, c: (-special.log1p(-q)) ** (1 / c),
        support=_POSITIVE,
    ),
    "poisson": Family(
        "mu",
        lambda k, mu: special.gammaincc(k + 1, mu),
        lambda k, mu: special.gammainc(k + 1, mu),
        logpdf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
        support=_POSITIVE,
        is_discrete=True,
        valid=lambda mu: mu >= 0,
    ),
    "binom": Family(
        "n p",
        lambda k, n, p: special.betaincc(k + 1, n - k, p),
        lambda k, n, p: special.betainc(k + 1, n - k, p),
        ufunc="_binom_pmf",
        logpdf=_binomial,
        support=_POSITIVE,
        is_discrete=True,
        valid=lambda n, p: (n >= 0) & (n == np.round(n)) & _is_probability(p),
        upper_end=lambda n, p: n,
    ),
    "nbinom": Family(
        "n p",
        lambda k, n, p: special.betainc(n, k + 1, p),
        lambda k, n, p: special.betaincc(n, k + 1, p),
        ufunc="_nbinom_pmf",
        logpdf=_negative_binomial,
        support=_POSITIVE,
        is_discrete=True,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "bernoulli": Family(
        "p",
        lambda k, p: 1 - p,
        lambda k, p: p,
        pdf=lambda k, p: np.where(k == 0, 1 - p, p),
        logpdf=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
        support=_UNIT,
        is_discrete=True,
        valid=_is_probability,
    ),
}
