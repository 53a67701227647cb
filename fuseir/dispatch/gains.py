"""Whether compiled code would save more than calling it costs. The program and its sizes decide, never a clock.

Costs are rough nanoseconds of CPython. Only their ratios matter.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fuseir.codegen.cpu.routines.sorting import LONGEST_ROW
from fuseir.frontend.arrays.overlap import Sharing
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import Computed, Guard, Guards, Known, Source, Test
from fuseir.ir.core import Family, Op, Trait, Value
from fuseir.ops import library, scipy_routines
from fuseir.ops.random.states import PYTHON

# An op on `LARGE` elements pays for the call of its own part, and one on `HUGE` for all the calls that lead to it.
LARGE, HUGE = 1 << 15, 1 << 20

NO_ARRAYS = "it does no work on arrays"
TOO_LITTLE = "at these sizes, it does too little to pay for a call of compiled code"

# What Python spends
_STATEMENT, _SCALAR_OP, _VIEW, _ARRAY_OP, _REDUCTION, _ELEMENT = 60, 12, 120, 600, 1500, 0.25
_LABELLED_OP = 30_000  # in pandas or xarray, before any element
_SEARCH = 5  # for one key, beyond what a search in vectors takes
_USUAL_TRIPS = 64  # of a `while`

# What a call of compiled code spends
_CROSSING = 900  # from residual Python to a part, and back
_COLD_CROSSING = 3000  # once large arrays have passed through the caches
_GUARD, _INPUT, _ITEM = 25, 40, 45  # the last for each item of a list that is compared or converted
_ADAPTER, _RESULT_VIEW = 2000, 4000
_GENERATORS = 800  # finding their states, and taking their locks
_SHARING, _COPIED_ELEMENT = 80_000, 3  # for arguments that are interleaved, as fields are, where one is written
_CALL_BACK = 1900  # to NumPy
_NEGLIGIBLE = 1000  # once in a call of a whole function

_MOST_ITEMS, _MOST_GUARDS = 8, 12  # that are worth checking before a call of Python


def has_array_work(capture: Capture) -> bool:
    """Picking single elements is none."""
    function = capture.traced.function
    computed = (value for op in function.body.ops for value in _computed_by(op))
    counts = (value.type.count for value in (*function.results, *computed))
    return any(op.regions for op in function.body.ops) or any(count != 1 for count in counts)


def pays(capture: Capture, crossings: int) -> bool:
    """`crossings` counts the calls that residual Python would make only to reach it. A whole function has none."""
    largest = max((each.size for each in capture.inputs if type(each) is np.ndarray), default=1)
    sizes, body = defaultdict(lambda: largest, capture.hints), capture.traced.function.body
    credit: float = capture.statements * _STATEMENT + (0 if crossings else _NEGLIGIBLE) - _items_read(capture) * _ITEM
    credit += capture.labelled_operations * _LABELLED_OP - _cost_of_sharing(capture)
    entry = _cost_of_entry(capture)
    if_small, if_large = entry + crossings * _CROSSING, entry + max(0, crossings - 1) * _COLD_CROSSING
    try:
        credit -= sum(_lost_by(op, sizes) for op in body.ops if op.family is Family.LIBRARY or op.regions)
        # Most programs have paid after their first few ops.
        for saved in itertools.accumulate(_savings(body.ops, sizes), initial=credit):
            if saved >= max(if_small, if_large):
                return True
        elements = max((_elements(op, sizes) for op in body.walk()), default=0)
    except ZeroDivisionError:  # in a size that this call does not reach
        return True
    # A loop counts as long, since the next call may give it more trips.
    if elements >= HUGE or any(op.has(Trait.LOOP) for op in body.walk()):
        return saved >= 0
    return saved >= (if_large if elements >= LARGE else if_small)


def _computed_by(op: Op) -> Sequence[Value]:
    if op.family in (Family.VIEW, Family.EFFECT) and not (op.has(Trait.JOINS) or op.has(Trait.PADS)):
        return ()
    return (*op.operands[op.overwrites :], *op.results[op.overwrites :])


def _elements(op: Op, sizes: Mapping[str, int]) -> int:
    values = () if op.regions else op.results if op.family is Family.GATHER else _computed_by(op)
    return max((value.type.count.evaluate(sizes) for value in values), default=0)


def _savings(ops: Sequence[Op], sizes: Mapping[str, int]) -> Iterator[float]:
    """For each call of NumPy's: the ops in a row that come from one place in the source."""
    calls = itertools.groupby(ops, key=lambda op: op.location)
    return (max(_saved_by_op(op, sizes) for op in call) for _, call in calls)


def _saved_by_op(op: Op, sizes: Mapping[str, int]) -> float:
    if op.regions:
        inside = sum(saved for region in op.regions for saved in _savings(region.ops, sizes))
        return inside * _trips(op, sizes) if op.has(Trait.LOOP) else inside / len(op.regions)
    if op.has(Trait.ADVANCES) and op.attrs["name"].startswith(f"{PYTHON}."):
        return _STATEMENT
    if not (op.has(Trait.ADVANCES) or any(value.shape for value in _computed_by(op))):
        return _VIEW if any(value.type.count != 1 for value in op.results) else _SCALAR_OP
    if op.definition is library.routine and op.attrs["name"] in ("searchsorted", "interp"):
        return _ARRAY_OP + op.result.type.count.evaluate(sizes) * _SEARCH
    if op.family is Family.LIBRARY:  # it does the same work either way
        return _ARRAY_OP
    elements = _elements(op, sizes)
    per_call = _REDUCTION if op.family in (Family.REDUCE, Family.SCAN) else _ARRAY_OP
    return per_call + (elements * _ELEMENT if elements >= LARGE else 0)


def _lost_by(op: Op, sizes: Mapping[str, int]) -> float:
    """The way there and a copy of the result show in a call of SciPy's routines, and in NumPy's quick sorts."""
    if op.regions:
        inside = sum(_lost_by(each, sizes) for region in op.regions for each in region.ops)
        return inside * _trips(op, sizes) if inside and op.has(Trait.LOOP) else inside / len(op.regions)
    if op.definition is library.routine and op.attrs["name"] in scipy_routines.NAMES:
        return _CALL_BACK + _ARRAY_OP + sum(value.type.count.evaluate(sizes) for value in op.results) * _ELEMENT
    if op.definition in (library.sort, library.argsort):
        length = op.result.shape[op.attrs["axis"]].evaluate(sizes)
    elif op.definition is library.routine and op.attrs["name"] == "argpartition":
        length = LARGE
    else:
        return 0
    elements = _elements(op, sizes)
    return _CALL_BACK + (elements * _ELEMENT if elements >= LARGE else 0) if length > LONGEST_ROW else 0


def _trips(loop: Op, sizes: Mapping[str, int]) -> int:
    if not loop.has_known_trips:
        return _USUAL_TRIPS
    start, stop = (loop.attrs[key].evaluate(sizes) for key in ("start", "stop"))
    return max(0, int((stop - start) // loop.attrs["step"]))


def _cost_of_entry(capture: Capture) -> int:
    """A guard with a basis repeats a lookup that Python would make too."""
    guards, adapter = sum(step.basis is None for step in capture.guards), capture.traced.adapter
    adapting = _ADAPTER + len(adapter.views) * _RESULT_VIEW if adapter else 0
    return guards * _GUARD + len(capture.inputs) * _INPUT + adapting + _GENERATORS * bool(capture.first_draw)


def _cost_of_sharing(capture: Capture) -> int:
    adapter = capture.traced.adapter
    groups = [group for group, _ in adapter.shared if group.sharing is Sharing.INTERLEAVED] if adapter else []
    copied = [capture.inputs[at] for group in groups for at in group.positions if adapter and at in adapter.written]
    return _SHARING * bool(groups) + _COPIED_ELEMENT * sum(each.size for each in copied)


def _items_read(capture: Capture) -> int:
    """Those of the lists that each call compares, or makes arrays of."""
    guards = [step for step in capture.guards if isinstance(step, Guard)]
    lists = {guard.source for guard in guards if guard.expected == Known(list)}
    inputs = zip(capture.origins, capture.inputs, strict=True)
    converted = [real for origin, real in inputs if isinstance(origin, Computed) and origin.arguments[0] in lists]
    compared = [guard.expected for guard in guards if guard.test is Test.HAS_ITEMS]
    return sum(map(np.size, converted)) + sum(len(each.value) for each in compared if isinstance(each, Known))


def cheap_guards(capture: Capture) -> Guards:
    """All of them if they are few, since another flag or helper may lead to more work."""
    return capture.guards if len(capture.guards) <= _MOST_GUARDS and not _items_read(capture) else capture.on_arguments


def at_this_scale(arguments: Sequence[tuple[Source, Any]]) -> Guards:
    """With these, what is left in Python for numbers or small arrays is weighed again for large ones."""
    return [guard for source, value in arguments for guard in _scale_guards(source, value)]


def _scale_guards(source: Source, value: Any, is_item: bool = False) -> Iterator[Guard]:
    cls, label = type(value), f"the size of {source.label}"

    def in_its_range(measure: Source, count: int) -> Iterator[Guard]:
        if count >= LARGE:
            yield Guard(measure, Test.IS_AT_LEAST, Known(HUGE if count >= HUGE else LARGE), label)
        if count < HUGE:
            yield Guard(measure, Test.IS_BELOW, Known(LARGE if count < LARGE else HUGE), label)

    if cls in (np.ndarray, int, list, tuple, dict) or not is_item:
        yield Guard(source, Test.HAS_TYPE, Known(cls), f"the type of {source.label}")
    if cls in (np.ndarray, np.memmap, np.recarray):
        yield from in_its_range(source.attribute("size"), value.size)
    elif cls is int:
        yield from in_its_range(source, value)
    elif cls is tuple and len(value) <= _MOST_ITEMS and not is_item:  # `*args`, above all
        yield Guard(source, Test.HAS_LENGTH, Known(len(value)), label)
        yield from (guard for at, item in enumerate(value) for guard in _scale_guards(source.item(at), item, True))
    elif cls is list:
        yield from in_its_range(Computed(len, (source,)), len(value))
