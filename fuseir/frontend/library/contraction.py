"""Sums of products over named axes. What is a matrix product becomes `matmul`; the rest can fuse."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

from fuseir.frontend.arrays import Trace
from fuseir.frontend.arrays.views import retype
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, Size, product
from fuseir.ir.types import DType

Labels = Sequence[Hashable]
_UNKNOWN_EXTENT = 64


class Factor(NamedTuple):
    value: Value
    labels: tuple[Hashable, ...]


def contract(trace: Trace, factors: Sequence[Factor], result: Labels, extents: dict[Hashable, Size]) -> Value:
    """Each label occurs once in a factor, on an axis known to have its extent. Factors have one dtype."""
    graph = trace.graph
    pending = [Factor(retype(graph, value, [extents[label] for label in labels]), labels) for value, labels in factors]

    def needed(*positions: int) -> list[Hashable]:
        others = {label for at, factor in enumerate(pending) if at not in positions for label in factor.labels}
        own = dict.fromkeys(label for at in positions for label in pending[at].labels)
        return [label for label in own if label in others or label in result]

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(trace.hint(extents[label]) or _UNKNOWN_EXTENT for label in needed(*pair))

    pending = [_summed(trace, factor, needed(at)) for at, factor in enumerate(pending)]
    while len(pending) > 1:
        i, j = min(combinations(range(len(pending)), 2), key=cost)
        pending[i] = _product(trace, pending[i], pending[j], needed(i, j), extents)
        del pending[j]
    return _arranged(trace, pending[0], result, extents)


def _summed(trace: Trace, factor: Factor, kept: Labels) -> Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in kept]
    name = "reduce_any" if factor.value.type.dtype is DType.BOOL else "reduce_sum"
    value = trace.graph.apply(name, factor.value, axes=axes) if axes else factor.value
    return Factor(value, tuple(label for label in factor.labels if label in kept))


def _arranged(trace: Trace, factor: Factor, labels: Labels, extents: dict[Hashable, Size]) -> Value:
    """With its axes in this order, and one of length 1 for each label that it lacks."""
    value = trace.graph.transpose(factor.value, [factor.labels.index(each) for each in labels if each in factor.labels])
    return trace.graph.reshape(value, [extents[each] if each in factor.labels else ONE for each in labels])


def _product(trace: Trace, a: Factor, b: Factor, kept: Labels, extents: dict[Hashable, Size]) -> Factor:
    graph = trace.graph
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not (rows and inner and columns):
        larger, smaller = (a, b) if len(a.labels) >= len(b.labels) else (b, a)
        labels = tuple(dict.fromkeys((*larger.labels, *smaller.labels)))
        dtype = a.value.type.dtype
        working = DType.F32 if dtype is DType.F16 and inner else dtype
        terms = graph.apply("mul", *(graph.cast(_arranged(trace, each, labels, extents), working) for each in (a, b)))
        total = _summed(trace, Factor(terms, labels), kept)
        return Factor(graph.cast(total.value, dtype), total.labels)

    def as_matrices(factor: Factor, down: Labels, across: Labels) -> Value:
        sides = (product(extents[label] for label in side) for side in (down, across))
        value = _arranged(trace, factor, [*batch, *down, *across], extents)
        return graph.reshape(value, [*(extents[label] for label in batch), *sides])

    labels = (*batch, *rows, *columns)
    matrices = graph.apply("matmul", as_matrices(a, rows, inner), as_matrices(b, inner, columns))
    return Factor(graph.reshape(matrices, [extents[label] for label in labels]), labels)
