"""The arithmetic of `datetime64` and `timedelta64`, on *ticks*: `int64` counts of a unit. The lowest is NaT."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError

NAT = np.int64(-(2**63))

_SECONDS: dict[str, Fraction] = {
    **{unit: Fraction(n) for unit, n in {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}.items()},
    **{unit: Fraction(1, 1000**power) for power, unit in enumerate(("ms", "us", "ns", "ps", "fs", "as"), 1)},
}
_MONTHS = {"Y": Fraction(12), "M": Fraction(1)}
# The calendar repeats after an *era* of 400 years. Counting years from March puts each leap day at the end of one.
_DAYS_IN_ERA, _DAYS_BEFORE_1970 = 146_097, 719_468


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """As a ufunc, it gives a scalar for scalars."""
    picked = np.where(condition, chosen, other)
    return picked if picked.ndim else picked[()]


def converted(ticks: Any, source: np.dtype[Any], target: np.dtype[Any]) -> Any:
    """In another unit. A coarser one rounds down."""
    (old, old_count), (new, new_count) = np.datetime_data(source), np.datetime_data(target)
    if (old, old_count) == (new, new_count) or old == "generic":
        return ticks
    if table := next((each for each in (_SECONDS, _MONTHS) if old in each and new in each), None):
        found = _scaled(ticks, table[old] * old_count / (table[new] * new_count))
    elif source.kind == "M" and old in _MONTHS and new in _SECONDS:
        days = _first_day(_scaled(ticks, _MONTHS[old] * old_count))
        found = _scaled(days, _SECONDS["D"] / (_SECONDS[new] * new_count))
    elif source.kind == "M" and old in _SECONDS and new in _MONTHS:
        months = _month_of(_scaled(ticks, _SECONDS[old] * old_count / _SECONDS["D"]))
        found = _scaled(months, 1 / (_MONTHS[new] * new_count))
    else:
        raise UnsupportedError(f"a conversion from {source} to {target} cannot be compiled")
    return where(ticks == NAT, NAT, found)


def _scaled(ticks: Any, ratio: Fraction) -> Any:
    # NumPy refuses factors near the end of 64 bits.
    if max(ratio.numerator, ratio.denominator) >= 2**56:
        raise UnsupportedError("a conversion between units of time this far apart cannot be compiled")
    ticks = ticks if ratio.numerator == 1 else ticks * ratio.numerator
    return ticks if ratio.denominator == 1 else ticks // ratio.denominator


def _first_day(months: Any) -> Any:
    since_march = months + (1970 * 12 - 2)
    years, month = since_march // 12, since_march % 12
    leap_days = years // 4 - years // 100 + years // 400
    return years * 365 + leap_days + (month * 153 + 2) // 5 - _DAYS_BEFORE_1970


def _month_of(days: Any) -> Any:
    quarter_days = (days + _DAYS_BEFORE_1970) * 4 + 3
    centuries, in_century = quarter_days // _DAYS_IN_ERA, quarter_days % _DAYS_IN_ERA | 3
    years, day = in_century // 1461, in_century % 1461 // 4
    return (centuries * 100 + years) * 12 + (day * 5 + 2) // 153 - (1970 * 12 - 2)


def from_floats(x: Any) -> Any:
    return where(np.isfinite(x), x.astype(np.int64), NAT)


def _either_nat(a: Any, b: Any) -> Any:
    return (a == NAT) | (b == NAT)


def _truncated_quotient(a: Any, b: Any) -> Any:
    return where((a == NAT) | (b == 0), NAT, (a - np.fmod(a, b)) // b)


def _ordered(compare: Any) -> Callable[..., Any]:
    return lambda a, b: compare(a, b) & ~_either_nat(a, b)


def _propagating(function: Any) -> Callable[..., Any]:
    return lambda a, b: where(_either_nat(a, b), NAT, function(a, b))


# By a ufunc's name and the kinds of its loop's operands, where `t` is a time of either kind.
LOOPS: dict[tuple[str, str], Callable[..., Any]] = {
    **{(each.__name__, "tt"): _propagating(each) for each in (np.add, np.subtract, np.maximum)},
    **{
        (each.__name__, "tt"): _ordered(each)
        for each in (np.equal, np.less, np.less_equal, np.greater, np.greater_equal)
    },
    ("not_equal", "tt"): lambda a, b: (a != b) | (a == NAT),
    ("minimum", "tt"): np.minimum,
    ("fmax", "tt"): np.maximum,
    ("fmin", "tt"): lambda a, b: np.minimum(a - 1, b - 1) + 1,
    ("multiply", "ti"): lambda a, b: where(a == NAT, NAT, a * b),
    ("multiply", "it"): lambda a, b: where(b == NAT, NAT, a * b),
    ("multiply", "tf"): lambda a, b: where(a == NAT, NAT, from_floats(a * b)),
    ("multiply", "ft"): lambda a, b: where(b == NAT, NAT, from_floats(a * b)),
    ("divide", "tt"): lambda a, b: where(_either_nat(a, b), np.nan, a / b),
    ("floor_divide", "tt"): lambda a, b: where(_either_nat(a, b), 0, a // b),
    ("remainder", "tt"): lambda a, b: where(_either_nat(a, b) | (b == 0), NAT, a % b),
    **{(name, "ti"): _truncated_quotient for name in ("divide", "floor_divide")},
    **{(name, "tf"): lambda a, b: where(a == NAT, NAT, from_floats(a / b)) for name in ("divide", "floor_divide")},
    # The lowest integer is its own negative.
    **{(each.__name__, "t"): each for each in (np.negative, np.positive, np.absolute)},
    **{(name, "t"): lambda a: a == NAT for name in ("isnat", "isnan")},
    ("isfinite", "t"): lambda a: a != NAT,
}
