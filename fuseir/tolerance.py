"""Judges a program's native results against the interpreter.

Exact ops have to give the same bits. What inexact ops may change is measured, not guessed: the
interpreter runs again with each of them pushed a few ULP off, and the results may differ by as much.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir import interpreter
from fuseir.errors import MismatchError
from fuseir.ir.builder import Builder
from fuseir.ir.convention import written_params
from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops import library, sources
from fuseir.ops.graph import Graph

Array = np.ndarray[Any, Any]

_NOISY_RUNS = 4
_NOISE_ULP = 4
_MARGIN = 4


def check_against_interpreter(
    function: Function, before: Sequence[Any], results: Sequence[Any], after: Sequence[Any], fast_math: bool = False
) -> bool:
    """Whether the results, and the arguments as they were left, have the same bits. Raises if they are wrong."""
    written = sorted(written_params(function))

    def outputs(variant: Function) -> list[Array]:
        arguments = [np.array(each) if at in written else each for at, each in enumerate(before)]
        return [*interpreter.evaluate(variant, arguments), *(arguments[at] for at in written)]

    found, expected = [np.asarray(each) for each in (*results, *(after[at] for at in written))], outputs(function)
    names = [*(f"result {at}" for at in range(len(results))), *(f"argument {at}" for at in written)]
    for name, got, want in zip(names, found, expected, strict=True):
        if (got.dtype.name, got.shape) != (want.dtype.name, want.shape):
            raise MismatchError(f"{name} of @{function.name} is {_type(got)}, but the interpreter gives {_type(want)}")
    errors = [_distance(got, want) for got, want in zip(found, expected, strict=True)]
    if any(error.any() for error in errors) and (filled := with_empties_filled(function)):
        pairs = zip(errors, *map(outputs, filled), strict=True)
        errors = [np.where(_distance(a, b), 0, error) for error, a, b in pairs]
    if not any(error.any() for error in errors):
        return True
    noisy = _Noise(fast_math).function(function)
    spreads = np.max(
        [[_spread(*pair) for pair in zip(outputs(noisy), expected, strict=True)] for _ in range(_NOISY_RUNS)], 0
    )
    for name, got, want, error, spread in zip(names, found, expected, errors, spreads, strict=True):
        if (wrong := error > _MARGIN * spread).any():
            index = tuple(map(int, np.unravel_index(np.argmax(error), error.shape)))
            raise MismatchError(
                f"{name} of @{function.name} differs from the interpreter in {wrong.sum()} of {wrong.size} elements: "
                f"at {list(index)} it is {got[index]!s}, not {want[index]!s}"
            )
    return False


def _type(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _distance(a: Array, b: Array) -> Array:
    """Zero only for equal elements, and infinite where just one is NaN."""
    with np.errstate(all="ignore"):
        wide = np.result_type(a.dtype, np.float64)
        gap = np.maximum(np.abs(a.astype(wide) - b.astype(wide)), np.finfo(np.float64).smallest_subnormal)
        return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(np.isnan(gap), np.inf, gap))


def _spread(noisy: Array, expected: Array) -> float:
    distance = _distance(noisy, expected)
    return float(distance.max(initial=0, where=np.isfinite(distance)))


def with_reference(op: Op, reference: Callable[..., Any]) -> Op:
    """The same op, which the interpreter computes in another way."""
    return dataclasses.replace(op, definition=dataclasses.replace(op.definition, reference=reference))


def with_empties_filled(function: Function) -> list[Function]:
    """Two copies whose results differ where they depend on elements that were never written."""
    has_empties = any(op.definition is sources.empty for op in function.body.walk())
    return [_Filler(fill).function(function) for fill in (0, 1)] if has_empties else []


class _Filler(Rewriter[Graph]):
    def __init__(self, fill: int) -> None:
        super().__init__(Graph())
        self.fill = fill

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.definition is sources.empty:
            return [self.builder.full(attrs["shape"], self.fill, attrs["dtype"])]
        return super().rewrite(op, operands, attrs)


class _Noise(Rewriter[Builder]):
    def __init__(self, fast_math: bool) -> None:
        super().__init__(Builder(simplify=False))
        self.fast_math, self.random = fast_math, np.random.default_rng(0)

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        kinds = {value.type.dtype.kind for value in (*op.operands, *op.results)}
        loose = op.family is Family.ELEMENTWISE and (self.fast_math or "c" in kinds)
        if (loose or not op.definition.exact) and len(op.results) == 1 and op.result.type.dtype.kind in "fc":
            op = with_reference(op, self.noisy(op))
        return super().rewrite(op, operands, attrs)

    def noisy(self, op: Op) -> Callable[..., Any]:
        reference = op.definition.reference
        assert reference
        # A sum's error goes with the size of its terms, which may be far larger than the sum.
        sums = op.family is Family.REDUCE or op.definition is library.matmul

        def compute(*operands: Array, **attrs: Any) -> Any:
            result = np.asarray(reference(*operands, **attrs))
            magnitude = np.abs(result)
            if sums:
                magnitude = np.maximum(magnitude, reference(*map(np.abs, operands), **attrs))
            steps = _NOISE_ULP * np.sqrt(_factors(op, operands[0], result)) if sums else _NOISE_ULP
            noise = np.spacing(magnitude) * steps * self.random.choice([-1, 1], result.shape)
            return np.where(np.isfinite(noise), result + noise, result).astype(result.dtype)

        return compute


def _factors(op: Op, operand: Array, result: Array) -> int:
    """How many roundings add up in a product. Those of a pairwise sum hardly grow."""
    return operand.size // max(result.size, 1) if op.definition.combiner == "mul" else 1
