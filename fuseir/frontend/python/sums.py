"""One step of Python's `sum`. From 3.12 it compensates the rounding of Python floats, by Neumaier's method.

CPython adds in phases: ints, then floats, then complex numbers. An item that a phase does not take is added plainly.
If the total then belongs to no later phase, so is every item after it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Number, Scalar
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import Choice, Instance, Mixed
from fuseir.frontend.python import objects, operators
from fuseir.frontend.regions import branches

# The total, what rounding has lost of its real and imaginary parts, and whether it is still in a phase.
Running = tuple[Any, tuple[Any, Any], Any]

_NO_ERRORS = (0.0, 0.0)
_PHASES = [int, float, complex][: 2 * installed.SUM_COMPENSATES_FLOATS + installed.SUM_COMPENSATES_COMPLEX]


def begin(ev: Evaluation, start: Any) -> Running:
    if not installed.SUM_IS_KNOWN:
        raise UnsupportedError("sum() cannot be compiled, since this Python rounds it in an unknown way")
    return start, _NO_ERRORS, bool(_PHASES) and _enters(ev, start, _PHASES)


def add(ev: Evaluation, running: Running, item: Any) -> Running:
    total, errors, is_in_phase = running
    if is_in_phase is False or (_is_numpy(item) and _are_zeros(errors) and _stays_numpy(total)):
        return operators.binary(ev, "add", total, item), errors, is_in_phase
    if isinstance(total, Choice):
        return branches.split(ev, total, lambda each: add(ev, (each, errors, is_in_phase), item), item)  # type: ignore[no-any-return]
    if isinstance(item, Choice):
        return branches.split(ev, item, lambda each: add(ev, running, each), total)  # type: ignore[no-any-return]
    phase = _class_of(total)
    if phase is int and _class_of(item) in (int, bool):
        total = operators.binary(ev, "add", total, item)
        return total, errors, is_in_phase & _fits(item, installed.C_LONG_BITS) & _fits(total, installed.SUM_TOTAL_BITS)

    def leave() -> Running:
        result = operators.binary(ev, "add", finish(ev, running), item)
        later = _PHASES[_PHASES.index(phase) + 1 :] if phase in _PHASES else []
        return result, _NO_ERRORS, is_in_phase & _enters(ev, result, later)

    takes = _takes(phase, item)
    return branches.branch(ev, takes, lambda: _compensated(ev, running, item), leave, specialise=False)  # type: ignore[no-any-return]


def finish(ev: Evaluation, running: Running) -> Any:
    total, errors, _ = running
    if _are_zeros(errors):
        return total
    if isinstance(total, Choice):
        return branches.split(ev, total, lambda each: finish(ev, (each, errors, False)))
    if _class_of(total) is complex:
        return ev.call(complex, _corrected(ev, total.real, errors[0]), _corrected(ev, total.imag, errors[1]))
    return _corrected(ev, total, errors[0]) if _class_of(total) is float else total


def _class_of(value: Any) -> Any:
    return objects.class_of(value) if isinstance(value, (Number, Scalar, Instance)) else type(value)


def _is_numpy(value: Any) -> bool:
    return isinstance(value, (Array, Scalar, np.generic))


def _stays_numpy(total: Any) -> bool:
    """Whether adding one of NumPy's values gives another. A Python complex would take NumPy's double for a float."""
    if isinstance(total, Mixed):
        return all(kind.python_type is not complex for kind in total.kinds)
    return _is_numpy(total) or _class_of(total) in (bool, int, float)


def _are_zeros(errors: tuple[Any, Any]) -> bool:
    return all(type(error) is float and error == 0 for error in errors)


def _enters(ev: Evaluation, total: Any, phases: list[type]) -> Any:
    """One of NumPy's values passes too. No phase takes it, and a loop over those then has no flag to carry."""
    if isinstance(total, Choice):
        return branches.split(ev, total, lambda each: _enters(ev, each, phases))
    if _class_of(total) is int and int in phases:
        return _fits(total, installed.C_LONG_BITS)
    return _is_numpy(total) or _class_of(total) in phases


def _fits(whole: Any, bits: int) -> Any:
    if isinstance(whole, Number) and (bits == 64 or whole.python_type is bool):
        return True
    return (whole >= -(2 ** (bits - 1))) & (whole < 2 ** (bits - 1))


def _takes(phase: type, item: Any) -> Any:
    cls = _class_of(item)
    if phase is int or phase not in _PHASES:
        return False
    if cls not in (bool, int, float, np.float64) and issubclass(cls, (int, float)):
        raise UnsupportedError("sum() of floats and a subclass of a number cannot be compiled")
    if cls is int and not installed.SUM_COMPENSATES_INTS:
        return _fits(item, installed.C_LONG_BITS)
    return cls in (bool, int, float) or (phase is complex and cls in (complex, np.float64))


def _compensated(ev: Evaluation, running: Running, item: Any) -> Running:
    total, errors, is_in_phase = running
    cls = _class_of(item)
    if cls is not complex:
        item = ev.call(float, item)
    result = operators.binary(ev, "add", total, item)
    if cls in (bool, int) and not installed.SUM_COMPENSATES_INTS:
        return result, errors, is_in_phase

    def error_of(part: str, so_far: Any) -> Any:
        a, b, rounded = (getattr(each, part) for each in (total, item, result))
        is_larger = abs(a) >= abs(b)
        lost = (_where(ev, is_larger, a, b) - rounded) + _where(ev, is_larger, b, a)
        return so_far + _where(ev, is_in_phase, lost, 0.0)

    imaginary = error_of("imag", errors[1]) if cls is complex else errors[1]
    return result, (error_of("real", errors[0]), imaginary), is_in_phase


def _corrected(ev: Evaluation, total: Any, error: Any) -> Any:
    """Adding a zero could change a sign, and an infinite total has NaN for its error."""
    corrected = _where(ev, (error != 0) & (abs(error) < math.inf), total + error, total)
    if not isinstance(corrected, Number):
        return corrected
    # For a derivative the sum stays linear, as a user's rule has to be.
    return Number(ev.trace, ev.graph.apply("with_derivatives", corrected.value, ev.trace.lift(total).value))


def _where(ev: Evaluation, condition: Any, chosen: Any, other: Any) -> Any:
    """For floats. It takes far less time to compile than a branch."""
    if isinstance(condition, bool):
        return chosen if condition else other
    return Number(
        ev.trace, ev.graph.apply("where", condition.value, *(ev.trace.lift(x).value for x in (chosen, other)))
    )
