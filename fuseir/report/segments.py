"""A stretch of a program that runs as native code, together with the sizes of one call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fuseir import interpreter
from fuseir.ir.convention import Convention
from fuseir.ir.core import Family, Function, Op, Trait, Value
from fuseir.ir.types import TensorType
from fuseir.pipeline import Compilation, Options

_LARGEST_DEFAULT_DIM = 1024
_DEFAULT_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class Segment:
    function: Function
    convention: Convention
    options: Options
    dims: Mapping[str, int]
    scalars: Mapping[int, Any]  # the scalar arguments by position, where they are known

    @staticmethod
    def called(function: Function, convention: Convention, options: Options, arguments: Sequence[Any]) -> Segment:
        dims = {name: np.shape(arguments[position])[axis] for name, (position, axis) in function.dims.items()}
        scalars = {at: np.array(each) for at, each in enumerate(arguments) if not np.ndim(each)}
        return Segment(function, convention, options, dims, scalars)

    @cached_property
    def compilation(self) -> Compilation:
        return Compilation(self.function, self.convention, self.options)

    @cached_property
    def kernels(self) -> list[Op]:
        return [op for op in self.compilation.fused.body.walk() if op.regions and not op.is_control_flow]

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Each symbol's value. A loop index is taken halfway, and a size that depends on data as the largest dim."""
        fused = self.compilation.fused
        sizes: dict[str, int] = defaultdict(lambda: max(self.dims.values(), default=1), self.dims)
        known = {fused.params[at]: value for at, value in self.scalars.items()}
        for op in fused.body.walk():
            if op.has(Trait.COUNTED):
                start, stop = (op.attrs[key].evaluate(sizes) for key in ("start", "stop"))
                trips = len(range(start, stop, op.attrs["step"]))
                sizes[op.attrs["index"]] = start + trips // 2 * op.attrs["step"]
            elif op.family is Family.BIND and op.operands[0] in known:
                sizes[op.attrs["name"]] = int(known[op.operands[0]])
            elif _is_scalar_arithmetic(op) and all(operand in known for operand in op.operands):
                with np.errstate(all="ignore"):
                    (known[op.result],) = interpreter.call_reference(op, [known[each] for each in op.operands], sizes)
        return sizes

    def shape(self, type: TensorType) -> list[int]:
        return [max(0, extent.evaluate(self.sizes)) for extent in type.shape]

    def describe(self, type: TensorType) -> str:
        return f"{type.dtype}{self.shape(type)}"

    def bytes(self, *types: TensorType) -> int:
        """Scalars live in registers."""
        return sum(math.prod(self.shape(type)) * type.dtype.bytes for type in types if type.shape)

    def unfused_bytes(self, op: Op) -> int:
        """What NumPy reads and writes to compute one op."""
        if is_free(op) or op.regions or op.family is Family.EFFECT:
            return 0
        if op.family is Family.WRITE:
            return self.bytes(op.operands[1].type, *(_stored(value).type for value in op.operands[1:]))
        if op.family is Family.GATHER:
            return self.bytes(op.result.type, op.result.type, *(_stored(value).type for value in op.operands[1:]))
        return self.bytes(*(_stored(value).type for value in dict.fromkeys((*op.operands, *op.results))))


def is_free(op: Op) -> bool:
    """Whether NumPy would move no memory for it."""
    return (op.family is Family.VIEW and len(op.operands) == 1) or (
        op.family is Family.SOURCE and not op.definition.cost
    )


def _is_scalar_arithmetic(op: Op) -> bool:
    return op.family in (Family.ELEMENTWISE, Family.SOURCE) and not op.result.shape


def _stored(value: Value) -> Value:
    """A broadcast operand is read at its own size."""
    return value.op.operands[0] if value.op and value.op.has(Trait.STRETCHES) else value


def with_default_dims(types: Sequence[TensorType], given: Mapping[str, int]) -> dict[str, int]:
    """Each dim that is not given is 1024, or less if that would make an argument very large."""
    names, default = [name for type in types for name in sorted(type.symbols)], _LARGEST_DEFAULT_DIM
    while True:
        dims = {name: given.get(name, default) for name in names}
        open_types = [type for type in types if not type.symbols <= given.keys()]
        if default <= 8 or all(type.count.evaluate(dims) <= _DEFAULT_ELEMENTS for type in open_types):
            return dims
        default //= 2
