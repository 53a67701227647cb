"""The true values of the special functions, and the scale against which an error in each is measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import mpmath as mp
import numpy as np
import scipy.special

BOUND = 8  # ULP
_TINY = mp.mpf(10) ** -400  # far outside f64, but a long double holds it


def _log_gamma(x: mp.mpf) -> mp.mpf:
    return mp.re(mp.loggamma(x))


def _log_beta(a: mp.mpf, b: mp.mpf) -> mp.mpf:
    """A negative sum is rounded first, as in SciPy. Beside a pole, that decides the result."""
    total = mp.fadd(a, b, exact=True) if a + b > 0 else mp.fadd(a, b, prec=53)
    with mp.extraprec(max(0, mp.mag(a), mp.mag(b)) + 10):
        return _log_gamma(a) + _log_gamma(b) - _log_gamma(total)


def _log_ndtr(x: mp.mpf) -> mp.mpf:
    if abs(x) > 1e20:
        return -x * x / 2 if x < 0 else mp.mpf(0)
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def _ndtri(p: mp.mpf) -> mp.mpf:
    """One of Newton's steps from SciPy's result."""
    x = mp.mpf(scipy.special.ndtri(float(p)))
    with mp.extraprec(60):
        return x - (mp.ncdf(x) - p) / mp.npdf(x)


def _erfinv(y: mp.mpf) -> mp.mpf:
    x = mp.mpf(scipy.special.erfinv(float(y)))
    with mp.extraprec(60):
        return x - (mp.erf(x) - y) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2


FUNCTIONS: dict[str, Callable[..., mp.mpf]] = {
    "gammaln": _log_gamma,
    "gamma": lambda x: mp.gamma(min(x, 200)) if x > -200 else mp.sinpi(x) * _TINY,
    "digamma": mp.extraprec(60)(mp.digamma),  # its own error is absolute, even beside a root
    "betaln": _log_beta,
    "log_ndtr": _log_ndtr,
    "ndtri": _ndtri,
    "erfinv": _erfinv,
    "i0": lambda x: mp.besseli(0, min(abs(x), 720)),
    "i1": lambda x: mp.besseli(1, min(abs(x), 720)) * mp.sign(x),
}


def _is_pole(x: np.ndarray) -> np.ndarray:
    return (x <= 0) & (x == np.floor(x))


def true_result(name: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """SciPy decides at zeros, poles, infinities and NaNs. It is precise enough for the narrow types, too."""
    wide = [each.astype(float) for each in arrays]
    found = getattr(scipy.special, name)(*wide)
    if name == "betaln":  # SciPy's overflows on the way to these limits
        vanishes = np.isposinf(np.maximum(*wide)) & np.isfinite(np.minimum(*wide)) & np.isnan(found)
        found[vanishes | (_is_pole(sum(wide)) & ~_is_pole(wide[0]) & ~_is_pole(wide[1]))] = -np.inf
    elif arrays[0].dtype != np.float64:
        return found
    found, is_ordinary = found.astype(np.longdouble), np.all(np.isfinite(wide) & np.not_equal(wide, 0), axis=0)
    if name in ("ndtri", "erfinv"):
        is_ordinary &= np.isfinite(found)
    elif "gamma" in name or name == "betaln":
        is_ordinary &= ~np.any([_is_pole(x) for x in (*wide, sum(wide))], axis=0)
    with mp.workprec(80):
        for at in np.flatnonzero(is_ordinary):
            precise = FUNCTIONS[name](*(mp.mpf(x[at]) for x in wide))
            if precise:
                found[at] = mp.nstr(mp.sign(precise) * min(max(abs(precise), _TINY), 1 / _TINY), 22)
    return found


def largest_term(name: str, arrays: Sequence[np.ndarray]) -> np.ndarray | float:
    """Where a function is a sum whose terms cancel, its error is in ULP of the largest."""
    wide = [each.astype(float) for each in arrays]
    if name in ("gammaln", "digamma"):
        return np.where(wide[0] < 0, np.fmax(1, np.abs(getattr(scipy.special, name)(1 - wide[0]))), 0)
    if name == "betaln":
        small, total = np.minimum(*wide), sum(wide)
        terms = [np.minimum(small, 8), np.minimum(total, 16), 1 - np.minimum(small, 0), 1 - np.minimum(total, 0)]
        return np.abs(scipy.special.gammaln(terms)).max(axis=0, initial=1)
    return 0
