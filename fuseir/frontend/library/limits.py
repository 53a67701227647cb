"""The *limits* of compiled code: checks that fail where Python goes on. Python then takes the call."""

from __future__ import annotations

from fuseir.errors import FuseIRError, Location
from fuseir.ir.core import Op

Limit = tuple[str, Location | None]

TOO_LARGE = "a Python integer needs more than 64 bits"
FLOAT_BASE = "compiled code needs a float base for a negative power"
COMPLEX_BASE = "compiled code needs a complex base for a root of a negative number"
POSITIVE_STEP = "compiled code needs a run-time step to be positive"
FILLED_MASK = "compiled code needs an empty boolean index to match its axis"
FRACTIONAL_DIAGONAL = "compiled code needs this diagonal to be a whole number"

_MESSAGES = frozenset({TOO_LARGE, FLOAT_BASE, COMPLEX_BASE, POSITIVE_STEP, FILLED_MASK, FRACTIONAL_DIAGONAL})
# NumPy raises a plain OverflowError if the result of one of these does not fit, and so names no place.
_COUNTING_ROUTINES = frozenset({"math.comb", "math.factorial", "math.lcm", "math.perm"})


def of(op: Op) -> Limit | None:
    if op.attrs.get("name") in _COUNTING_ROUTINES:
        return TOO_LARGE, None
    return (op.attrs["message"], op.location) if op.attrs.get("message") in _MESSAGES else None


def met_by(error: Exception) -> Limit | None:
    if isinstance(error, FuseIRError):
        return (error.message, error.location) if error.message in _MESSAGES else None
    return (TOO_LARGE, None) if type(error) is OverflowError else None
