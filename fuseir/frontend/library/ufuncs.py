"""Calling a ufunc: NumPy picks the loop, the operands broadcast, and the result goes to `out` if there is one."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fuseir.errors import DTypeError
from fuseir.frontend.arrays import Array, Number, StandIn, Trace, layout
from fuseir.frontend.arrays.standins import ELEMENT_TYPES
from fuseir.frontend.arrays.views import stretch
from fuseir.frontend.library import foreign_ufuncs, formulas
from fuseir.frontend.library.formulas import Formula
from fuseir.frontend.library.ranges import range_of
from fuseir.frontend.library.selection import Selection, shared_selection, unpacked_operands
from fuseir.frontend.library.table import Table
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape
from fuseir.ir.types import DType
from fuseir.ops.term import Term

table = Table("Ufuncs")

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
_EXACT_EXPONENTS = (2, 0.5, -1)


def elementwise(
    trace: Trace, name: str, formula: Formula, operands: Sequence[StandIn], dtypes: Sequence[DType], extra: Shape = ()
) -> Any:
    """Cast, broadcast with `extra` too, and apply the formula. Masked selections stay unpacked if they can."""
    selection = shared_selection(operands)
    operands = unpacked_operands(operands) if selection is not None else operands
    graph = trace.graph
    dims = trace.broadcast_dims([*(x.dims for x in operands), extra], name)
    terms = [graph.term(stretch(graph, x.value_as(dtype), dims)) for x, dtype in zip(operands, dtypes, strict=True)]
    try:
        outcome = formula(*terms)
    except DTypeError:
        trace.unsupported(f"{name} of {dtypes[0].numpy}")
    order = _result_order(trace, [x for x in operands if isinstance(x, Array) and x.rank > 1], len(dims))

    def wrapped(term: Term) -> Any:
        value = graph.broadcast(term.value, dims)
        return trace.result(value, order) if selection is None else Selection(trace, value, selection.mask)

    return tuple(map(wrapped, outcome)) if isinstance(outcome, tuple) else wrapped(outcome)


def _result_order(trace: Trace, arrays: Sequence[Array], rank: int) -> layout.Order:
    orders = {x.order for x in arrays}
    if len(orders) > 1 and any(order != layout.c_order(len(order)) for order in orders):
        # An axis of length 1 or stride 0 has no say, so the outcome depends on which those are.
        for x in arrays:
            for extent in x.dims:
                trace.equal(extent, 1)
            for stride in x.input.element_strides() if x.input and x.input.has_gaps else ():
                trace.equal(stride, 0)
    return layout.common_order([x.telling_weights for x in arrays], rank)


def formula_of(ufunc: np.ufunc) -> Formula:
    name, inner_loop = ufunc.__name__, partial(foreign_ufuncs.by_inner_loop, ufunc)
    if vars(np).get(name) is ufunc:
        return formulas.NUMPY.get(name, inner_loop)
    if name in formulas.SCIPY and getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return lambda *terms: (inner_loop if terms[0].dtype.kind == "c" else formulas.SCIPY[name])(*terms)
    return inner_loop


def loop_types(
    trace: Trace, ufunc: np.ufunc, operands: Sequence[StandIn], outs: Sequence[Any], dtype: Any, casting: Any
) -> list[DType]:
    """The element types of the inputs and outputs of the loop that NumPy would run."""
    given: list[Any] = [
        x.python_type if isinstance(x, Number) and x.element is not DType.BOOL else x.element.numpy for x in operands
    ]
    if all(isinstance(x, Number) for x in operands):
        given = [x.element.numpy for x in operands]
    given += [None if out is None else out.element.numpy for out in outs]
    options = (
        {} if dtype is None else {"signature": (*(None,) * ufunc.nin, *(trace.element_type(dtype).numpy,) * ufunc.nout)}
    )
    # With "equiv", NumPy may crash on a Python number. The call's rehearsal has applied that rule.
    casting = "safe" if casting == "equiv" else casting
    with trace.asking_numpy():
        found = ufunc.resolve_dtypes(tuple(given), casting=casting, **options)  # type: ignore[arg-type]
    return [DType.of(each) for each in found]


def apply_ufunc(
    ufunc: np.ufunc,
    trace: Trace,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    outs = list(args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout))
    if len(args) < ufunc.nin or len(outs) != ufunc.nout or not all(x is None or isinstance(x, Array) for x in outs):
        trace.unsupported(f"{ufunc.__name__} with these arguments")
    args, has_out = args[: ufunc.nin], any(x is not None for x in outs)
    if not has_out and where is True and all(type(x) in ELEMENT_TYPES or isinstance(x, np.generic) for x in args):
        with trace.asking_numpy(), np.errstate(all="ignore"):
            return ufunc(*args, dtype=dtype, casting=casting)
    operands = [trace.lift(x) for x in args]
    dtypes = loop_types(trace, ufunc, operands, outs, dtype, casting)[: ufunc.nin]
    for target in outs:
        if target is not None:
            target.ensure_writeable()
    formula, dtypes = _adjusted(trace, ufunc, operands, dtypes, where)
    results = elementwise(
        trace, ufunc.__name__, formula, operands, dtypes, () if where is True else trace.lift(where).dims
    )
    results = results if isinstance(results, tuple) else (results,)
    delivered = [
        _reordered(trace, result, operands, order) if target is None else _store(trace, ufunc, result, target, where)
        for result, target in zip(results, outs, strict=True)
    ]
    return delivered[0] if ufunc.nout == 1 else tuple(delivered)


def _reordered(trace: Trace, result: Any, operands: Sequence[StandIn], order: Any) -> Any:
    if order in ("K", "k", None) or result.rank < 2:
        return result
    if order in ("A", "a"):
        arrays = [x for x in operands if isinstance(x, Array)]
        order = "F" if all(x.is_dense(layout.c_order(x.rank)[::-1]) for x in arrays) else "C"
    return result.copied(result.order_for(order))


def _store(trace: Trace, ufunc: np.ufunc, result: StandIn, out: Array, where: Any) -> Array:
    graph = trace.graph
    if where is True and isinstance(out, Selection) and out.take_unpacked(result, ufunc.__name__):
        return out
    trace.ensure_broadcasts(result.dims, out.dims, ufunc.__name__)
    value = stretch(graph, result.value_as(out.element), out.dims)
    if where is not True:
        value = graph.apply("where", mask_for(trace, where, out.dims), value, out.value)
    out.write(value)
    return out


def mask_for(trace: Trace, where: Any, dims: Shape) -> Value:
    mask = trace.lift(where)
    if isinstance(where, Array | np.ndarray) and mask.element is not DType.BOOL:
        raise trace.error("TypeError", f"`where` has to be boolean, not {mask.element.numpy}")
    trace.ensure_broadcasts(mask.dims, dims, "`where`")
    return stretch(trace.graph, mask.value_as(DType.BOOL), dims)


# Where a loop's types do not tell all


def _adjusted(
    trace: Trace, ufunc: np.ufunc, operands: list[StandIn], dtypes: list[DType], where: Any
) -> tuple[Formula, list[DType]]:
    formula = formula_of(ufunc)
    if ufunc in _LOGICAL:
        return formula, [DType.BOOL] * ufunc.nin
    if ufunc in _COMPARISONS and all(x.element.kind in "iu" for x in operands):
        return _integer_comparison(ufunc, operands, dtypes)
    if ufunc is np.power:
        return _power(trace, operands[0], operands[1], dtypes[0], where), dtypes
    return formula, dtypes


def _integer_comparison(ufunc: np.ufunc, operands: list[StandIn], dtypes: list[DType]) -> tuple[Formula, list[DType]]:
    """Integers compare by value, whatever their types."""
    formula = formula_of(ufunc)
    for at, x in enumerate(operands):
        if isinstance(x, Number) and (literal := x.literal) is None:
            dtypes = [DType.U64 if each.element is DType.U64 else DType.I64 for each in operands]
        elif isinstance(x, Number) and not (limits := np.iinfo(dtypes[at].numpy)).min <= literal <= limits.max:
            sign = 1 if literal > 0 else -1
            operands[at] = Number(Trace.of(x), 0)
            return formulas.always(bool(ufunc(0, sign) if at else ufunc(sign, 0))), dtypes
    if dtypes[0] is dtypes[1]:
        return formula, dtypes

    def mixed(a: Term, b: Term) -> Term:
        signed, when_negative = (a, ufunc(-1, 0)) if a.dtype is DType.I64 else (b, ufunc(0, -1))
        return (signed < 0).where(bool(when_negative), formula(a.cast(DType.U64), b.cast(DType.U64)))

    return mixed, dtypes


def _power(trace: Trace, base: StandIn, exponent: StandIn, dtype: DType, where: Any) -> Formula:
    known = None
    static = None if exponent.rank else trace.static(exponent.value)
    if static and (not static.varies or (static.hint in _EXACT_EXPONENTS and dtype.kind in "fc")):
        known = np.asarray(exponent.concrete()).item()
    elif static and dtype.kind == "f":
        given = trace.graph.term(exponent.value_as(DType.F64))
        trace.suppose(reduce(operator.and_, map(given.ne, _EXACT_EXPONENTS)).value)
    if dtype.kind == "i" and exponent.element.kind == "i" and (known is None or known < 0):
        message = "integers to negative integer powers are not allowed"
        low, high = range_of(trace, exponent.value)
        if (low is None or high is None or not trace.decide(low)) and not any(trace.equal(n, 0) for n in base.dims):
            allowed: Any = np.greater_equal(trace.array(exponent), 0)
            trace.check((allowed if where is True else allowed | ~trace.array(where)).value, "ValueError", message)
    as_scalar = not isinstance(base, Array) and not isinstance(exponent, Array)

    def formula(x: Term, y: Term) -> Term:
        power = formulas.literal_power(x, known, as_scalar)
        return x.op("pow", y) if power is None else power

    return formula


def _scipy_ufunc(name: str, trace: Trace, /, *args: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    ufunc = getattr(sys.modules["scipy.special"], name)
    return apply_ufunc(ufunc, trace, *args, out=out, where=where, dtype=dtype)


@table("ufunc.__call__")
def _foreign_ufunc(trace: Trace, ufunc: np.ufunc, /, *args: Any, out: Any = None, dtype: Any = None) -> Any:
    """It may raise or warn, so it must not meet the elements that a mask leaves out."""
    inputs = [x.copied() if isinstance(x, Selection) else x for x in args[: ufunc.nin]]
    return apply_ufunc(ufunc, trace, *inputs, *args[ufunc.nin :], out=out, dtype=dtype)


for _name in formulas.NUMPY:
    table(_name)(partial(apply_ufunc, getattr(np, _name)))
for _name in formulas.SCIPY:
    table(f"scipy.special.{_name}")(partial(_scipy_ufunc, _name))
