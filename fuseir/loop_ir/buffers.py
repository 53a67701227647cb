"""Memory that a program reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from fuseir.ir.convention import Packing
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, symbol, total
from fuseir.ir.types import DType, TensorType, tensor


class Role(Enum):
    ARGUMENT = auto()
    RESULT = auto()
    CONSTANT = auto()
    TEMPORARY = auto()  # lives between kernels
    SCRATCH = auto()  # lives inside one loop nest


@dataclass(eq=False, repr=False)
class Buffer:
    type: TensorType
    role: Role = Role.TEMPORARY
    name: str = "t"
    order: tuple[int, ...] | None = None  # the axes, outermost first; None until a schedule chooses
    packing: Packing = Packing.DENSE
    position: int = 0  # among the arguments
    data: Any = None  # of a constant
    same_order: list[Buffer] = field(default_factory=list)  # those that it may be swapped with

    @staticmethod
    def holding(array: Any) -> Buffer:
        type = tensor(DType.of(array.dtype), array.shape)
        return Buffer(type, Role.CONSTANT, "table", tuple(range(array.ndim)), data=array)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def is_scalar(self) -> bool:
        """A lone value that nothing outside points at, so it can stay in a register."""
        return self.role in (Role.TEMPORARY, Role.SCRATCH) and all(extent == 1 for extent in self.type.shape)

    @property
    def is_in_c_order(self) -> bool:
        return self.packing is Packing.DENSE and self.order == tuple(range(self.type.rank))

    def settle(self, order: Sequence[int] | None = None) -> tuple[int, ...]:
        """Give it this order, or C order, unless it has one."""
        if self.order is None:
            self.order = tuple(range(self.type.rank) if order is None else order)
            for other in self.same_order:
                other.settle(self.order)
        return self.order

    def share_order_with(self, other: Buffer) -> None:
        for a, b in ((self, other), (other, self)):
            a.same_order.append(b)
            if a.order is not None:
                b.settle(a.order)

    @cached_property
    def strides(self) -> Shape:
        """In elements. Asking settles the order."""
        strides, step = [ZERO] * self.type.rank, ONE
        for depth, axis in enumerate(reversed(self.settle())):
            known = self.packing is Packing.DENSE or (self.packing is Packing.ROWS and depth == 0)
            strides[axis] = step if known else symbol(f"stride.{self.position}.{axis}")
            step *= self.type.shape[axis]
        return tuple(strides)

    def offset(self, index: Shape) -> Size:
        return total(at * stride for at, stride in zip(index, self.strides, strict=True))

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"


@dataclass(frozen=True)
class View:
    """Evenly spaced elements of a buffer, as a library takes them."""

    buffer: Buffer
    offset: Size
    shape: Shape
    strides: Shape

    @staticmethod
    def of(buffer: Buffer) -> View:
        return View(buffer, ZERO, buffer.type.shape, buffer.strides)

    def map_sizes(self, change: Callable[[Size], Size]) -> View:
        return View(self.buffer, change(self.offset), tuple(map(change, self.shape)), tuple(map(change, self.strides)))


@dataclass(frozen=True)
class Output:
    """A result's shape may be a reshape or a transpose of its buffer's."""

    buffer: Buffer
    shape: Shape
