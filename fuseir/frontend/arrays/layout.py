"""NumPy's rules for memory order. An order lists the axes from the largest stride to the smallest.

A weight ranks an axis's stride among the others of its array. Zero means that the stride says nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import pairwise

from fuseir.frontend.arrays.sizes import SizeGuards
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, product

Order = tuple[int, ...]
Weights = tuple[float, ...]

LEAST_WEIGHT = sys.float_info.min


def c_order(rank: int) -> Order:
    return tuple(range(rank))


def inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def weights_of(order: Order) -> Weights:
    return tuple(len(order) - place for place in inverse(order))


def sorted_order(weights: Weights) -> Order:
    """The order of a copy of one array."""
    return tuple(sorted(range(len(weights)), key=lambda axis: -weights[axis]))


def common_order(operands: Sequence[Weights], rank: int) -> Order:
    """The order of a ufunc's result. Two axes swap only if every operand with a say agrees."""
    aligned = [(0,) * (rank - len(weights)) + weights for weights in operands if len(weights) > 1]
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for at, other in enumerate(order):
            votes = [weights[other] > weights[axis] for weights in aligned if weights[other] and weights[axis]]
            if not all(votes):
                break
            if votes:
                place = at + 1
        order.insert(place, axis)
    return tuple(order)


def joined_order(parts: Sequence[Weights], rank: int) -> Order:
    """The order of a concatenation. The rule is that of ufuncs, but it sorts from the outermost axis."""
    mirrored = common_order([tuple(-weight for weight in reversed(weights)) for weights in parts], rank)
    return tuple(rank - 1 - axis for axis in reversed(mirrored))


def dense_strides(dims: Shape, order: Order) -> Shape:
    return tuple(product(dims[inner] for inner in order[place + 1 :]) for place in inverse(order))


def is_dense(guards: SizeGuards, dims: Shape, strides: Shape, order: Order) -> bool:
    """Whether the elements lie without gaps in this order."""
    pairs = [
        (extent, guards.graph.normal(stride), guards.graph.normal(dense))
        for extent, stride, dense in zip(dims, strides, dense_strides(dims, order), strict=True)
        if extent != 1
    ]
    if all(stride == dense for _, stride, dense in pairs) or any(guards.equal(extent, 0) for extent in dims):
        return True
    return all(guards.equal(extent, 1) or guards.equal(stride, dense) for extent, stride, dense in pairs)


def reshaped_strides(guards: SizeGuards, dims: Shape, strides: Shape, new_dims: Shape) -> Shape | None:
    """The strides of a view with `new_dims`, or None if NumPy has to copy."""
    if is_dense(guards, dims, strides, c_order(len(dims))):
        return dense_strides(new_dims, c_order(len(new_dims)))
    old = [(extent, stride) for extent, stride in zip(dims, strides, strict=True) if not guards.equal(extent, 1)]
    new_strides: list[Size] = []
    while old:
        start = len(new_strides)
        taken, stop = _equal_runs(guards, [extent for extent, _ in old], new_dims[start:])
        run, old = old[:taken], old[taken:]
        if not all(guards.equal(outer, extent * inner) for (_, outer), (extent, inner) in pairwise(run)):
            return None
        new_strides += (stride * run[-1][1] for stride in dense_strides(new_dims[start:][:stop], c_order(stop)))
    return (*new_strides, *(ZERO,) * (len(new_dims) - len(new_strides)))


def _equal_runs(guards: SizeGuards, old: Sequence[Size], new: Sequence[Size]) -> tuple[int, int]:
    """How many leading axes on each side hold the same elements."""
    i, j, left, right = 1, 0, old[0], ONE
    while not (j and guards.equal(left, right)):
        new_is_short = not j or guards.decide(left - right)
        if new_is_short and j < len(new):
            right, j = right * new[j], j + 1
        elif new_is_short is False and i < len(old):
            left, i = left * old[i], i + 1
        else:
            if new_is_short is None and len(old) > 1 and sum(extent != 1 for extent in new) > 1:
                guards.approximate("a reshape that only the data can make a view or a copy")
            return len(old), len(new)
    return i, j
