"""Ops with regions, ops that bind or test symbols, and the ops with effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.errors import RUN_TIME_ERRORS, DTypeError, ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.builder import RegionType
from fuseir.ir.core import Family, OpDef, Trait
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType, TensorType
from fuseir.ops.rules import check_scalar

Types = Sequence[TensorType]


def _check_same(what: str, found: Types, expected: Types) -> None:
    if list(found) != list(expected):
        same_dtypes = [each.dtype for each in found] == [each.dtype for each in expected]
        raise (ShapeError if same_dtypes else DTypeError)(f"needs {what} to be {list(expected)}, not {list(found)}")


def _check_body(body: RegionType, carried: Types) -> None:
    _check_same("its body's parameters", body.params, carried)
    _check_same("what its body yields", body.results, carried)


def _for_type(*carried: TensorType, regions: Sequence[RegionType], step: int, until: int | None, **_: Any) -> Types:
    if step == 0:
        raise ShapeError("cannot take a step of 0")
    if until is not None:
        if not 0 <= until < len(carried):
            raise VerifyError("needs 'until' to be the position of a carried value")
        check_scalar(carried[until], DType.BOOL)
    _check_body(regions[0], carried)
    return carried


def _index_range(facts: Facts, index: str, start: Size, stop: Size, step: int, **_: Any) -> None:
    low, high = (start, stop - 1) if step > 0 else (stop + 1, start)
    facts.declare(index, low, high)
    facts.assume(high - low)


for_ = OpDef(
    "for",
    Family.REGION,
    "Runs its body for each `index` in `range(start, stop, step)`, carrying the operands from one trip to the next. "
    "With `until = k`, it stops before any trip where carried value `k` is true. "
    "`independent` promises that no trip touches an element that another writes, where the indices do not show it.",
    infer=_for_type,
    reference=None,
    attributes={
        "index": Attribute(Kind.SYMBOL),
        "start": Attribute(Kind.SIZE, 0),
        "stop": Attribute(Kind.SIZE),
        "step": Attribute(Kind.INT, 1),
        "until": Attribute(Kind.INT, None),
        "independent": Attribute(Kind.BOOL, False),
    },
    region_labels=("do",),
    traits=Trait.LOOP | Trait.COUNTED,
    teaches=_index_range,
)


def _while_type(*carried: TensorType, regions: Sequence[RegionType]) -> Types:
    _check_same("its test's parameters", regions[0].params, carried)
    _check_same("what its test yields", regions[0].results, [TensorType(DType.BOOL)])
    _check_body(regions[1], carried)
    return carried


while_ = OpDef(
    "while",
    Family.REGION,
    "Runs `do` on the carried values for as long as `test` yields true.",
    infer=_while_type,
    reference=None,
    region_labels=("test", "do"),
    traits=Trait.LOOP,
    partial=lambda op: True,
)


def _if_type(condition: TensorType, regions: Sequence[RegionType]) -> Types:
    check_scalar(condition, DType.BOOL)
    _check_same("its branches' parameters", regions[0].params + regions[1].params, [])
    _check_same("what `else` yields", regions[1].results, regions[0].results)
    return regions[0].results


if_ = OpDef(
    "if",
    Family.REGION,
    "What one of its branches yields.",
    infer=_if_type,
    reference=None,
    arity=1,
    region_labels=("then", "else"),
    traits=Trait.BRANCH,
)


def _kernel_type(regions: Sequence[RegionType]) -> Types:
    _check_same("its parameters", regions[0].params, [])
    return regions[0].results


kernel = OpDef(
    "kernel",
    Family.REGION,
    "What its region yields. It shows which ops were fused into one launch; the compiler opens it and decides anew.",
    infer=_kernel_type,
    reference=None,
    arity=0,
    region_labels=("do",),
)


def _bind_type(x: TensorType, name: str) -> Types:
    check_scalar(x, DType.I64)
    return []


bind = OpDef(
    "bind",
    Family.BIND,
    "Names an `i64[]` as a symbol, for the sizes and slices of the ops that follow.",
    infer=_bind_type,
    reference=None,
    arity=1,
    attributes={"name": Attribute(Kind.SYMBOL)},
    teaches=lambda facts, name: facts.declare(name),
)


def _learn(facts: Facts, nonnegative: Sequence[Size], **_: Any) -> None:
    for condition in nonnegative:
        facts.assume(condition)


def _check_type(
    *conditions: TensorType, error: str, nonnegative: Sequence[Size], grows: Size | None, **_: Any
) -> Types:
    if grows is not None and (conditions or [each.coefficient(grows.name or "") for each in nonnegative] != [1]):
        raise VerifyError("needs 'grows' to be a symbol, and to test only that it is no less than some size")
    if error not in RUN_TIME_ERRORS:
        raise VerifyError(f"cannot raise {error}", help=f"it can raise: {', '.join(RUN_TIME_ERRORS)}")
    for condition in conditions:
        check_scalar(condition, DType.BOOL)
    return []


check = OpDef(
    "check",
    Family.EFFECT,
    "Raises `error` unless each operand, a `bool[]`, is true and each size in `nonnegative` is at least 0. "
    "Each `{}` in `message` shows the next size in `shown`. "
    "With `grows`, a bound symbol, it raises nothing: that symbol rises until the one size is at least 0, "
    "and each tensor whose shape holds it gains unspecified elements at the end.",
    infer=_check_type,
    reference=None,
    attributes={
        "nonnegative": Attribute(Kind.SIZES, ()),
        "error": Attribute(Kind.STRING, "ValueError"),
        "message": Attribute(Kind.STRING, "a check failed"),
        "shown": Attribute(Kind.SIZES, ()),
        "grows": Attribute(Kind.SIZE, None),
    },
    teaches=_learn,
)

assume = OpDef(
    "assume",
    Family.EFFECT,
    "The function is only for arguments that make each size in `nonnegative` at least 0. "
    "It stands before any other effect, and a call that fails it is refused.",
    infer=lambda nonnegative: [],
    reference=None,
    arity=0,
    attributes={"nonnegative": Attribute(Kind.SIZES)},
    traits=Trait.PRECONDITION,
    teaches=_learn,
)


def _commit_type(argument: TensorType, value: TensorType) -> TensorType:
    _check_same("its value", [value], [argument])
    return value


commit = OpDef(
    "commit",
    Family.EFFECT,
    "Stores the second operand in the caller's array for the first, a parameter, and gives the stored value. "
    "The parameter itself still means the value on entry.",
    infer=_commit_type,
    reference=None,
    arity=2,
    vjp=lambda graph, op, cotangent: [None, cotangent],
    differentiated=lambda op: op.operands[1:],
)
