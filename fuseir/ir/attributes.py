"""The kinds of attribute that an op may declare, and their canonical values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from fuseir.ir.sizes import Size, SizeLike, size
from fuseir.ir.types import DType, TensorType


class Kind(Enum):
    BOOL = "true or false"
    INT = "an integer"
    INTS = "a list of integers"
    SIZE = "a size"
    SIZES = "a list of sizes"
    SYMBOL = "a new symbol"
    STRING = "a string"
    DTYPE = "an element type"
    TYPES = "a list of tensor types"
    ARRAY = "a number or nested lists of numbers"


REQUIRED: Any = object()


@dataclass(frozen=True)
class Attribute:
    kind: Kind
    default: Any = REQUIRED


def _instance(expected: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if not isinstance(value, expected):
            raise TypeError
        return value

    return convert


def _integer(value: Any) -> int:
    return operator.index(value.constant if isinstance(value, Size) else value)  # type: ignore[arg-type]


def _size(value: Any) -> Size:
    return value if isinstance(value, Size) else size(operator.index(value))


def _frozen_array(value: Any) -> Any:
    array = np.array(value, order="C")
    array.flags.writeable = False
    return array


# Each raises TypeError for a value of the wrong kind.
CONVERTERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.BOOL: _instance(bool),
    Kind.INT: _integer,
    Kind.INTS: lambda values: tuple(map(_integer, values)),
    Kind.SIZE: _size,
    Kind.SIZES: lambda values: tuple(map(_size, values)),
    Kind.SYMBOL: lambda value: _instance(str)(value.name if isinstance(value, Size) else value),
    Kind.STRING: _instance(str),
    Kind.DTYPE: _instance(DType),
    Kind.TYPES: lambda values: tuple(map(_instance(TensorType), values)),
    Kind.ARRAY: _frozen_array,
}


def symbols_in(attrs: Mapping[str, Any]) -> Iterator[str]:
    for value in attrs.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Size | TensorType):
                yield from item.symbols


def substitute(value: Any, sizes: Mapping[str, SizeLike]) -> Any:
    if isinstance(value, tuple):
        return tuple(substitute(item, sizes) for item in value)
    return value.substitute(sizes) if isinstance(value, Size | TensorType) else value


def identity(value: Any) -> Hashable:
    """A key for an attribute. Arrays go by type and bits, so 0.0 and -0.0 stay apart."""
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
