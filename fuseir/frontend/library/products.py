"""Products of vectors, matrices and tensors, and norms."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from string import ascii_letters
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Trace, layout
from fuseir.frontend.arrays.views import retype
from fuseir.frontend.library.contraction import Factor, contract
from fuseir.frontend.library.joining import stack
from fuseir.frontend.library.rehearsal import warn_like
from fuseir.frontend.library.selection import Selection, shared_selection
from fuseir.frontend.library.shapes import diagonal_view
from fuseir.frontend.library.table import Table, axes_of, axis_of, deliver, integer, is_sequence, promoted
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType

table = Table("Products and norms")


@table("matmul", "numpy.linalg.matmul")
def matmul(trace: Trace, x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    graph, a, b = trace.graph, trace.array(x1), trace.array(x2)
    if not a.rank or not b.rank:
        raise trace.error("ValueError", "matmul cannot take a scalar")
    element = trace.element_type(promoted([a, b]) if dtype is None else dtype)
    if isinstance(a, Selection) and a.rank == b.rank == 1 and shared_selection([a, b]) is not None:
        return np.multiply(a, b, dtype=element.numpy).sum(dtype=element.numpy, out=out)
    inner = max(0, b.rank - 2)
    shapes = f"{trace.describe_dims(a.dims)} by {trace.describe_dims(b.dims)}"
    trace.ensure_equal(a.dims[-1], b.dims[inner], f"matmul cannot multiply {shapes}: {{}} columns against {{}} rows")
    batch = trace.broadcast_dims([a.dims[:-2], b.dims[:-2]], "matmul")

    def operand(x: Array, core: Sequence[Size]) -> Any:
        own = x.dims[:-2]
        leading = (
            extent if extent == 1 else to for extent, to in zip(own, batch[len(batch) - len(own) :], strict=True)
        )
        return retype(graph, x.value_as(element), (*leading, *core))

    value = graph.apply("matmul", operand(a, a.dims[-2:]), operand(b, (a.dims[-1], *b.dims[inner + 1 :])))
    return deliver(trace, trace.result(value), out, "same_kind")


def _paired(trace: Trace, a: Array, b: Array, left: Sequence[int], right: Sequence[int], what: str) -> Any:
    """Sum over these pairs of axes. The other axes of `a` come first, then those of `b`."""
    element = DType.of(promoted([a, b]))
    for i, j in zip(left, right, strict=True):
        shapes = f"{trace.describe_dims(a.dims)} and {trace.describe_dims(b.dims)}"
        trace.ensure_equal(a.dims[i], b.dims[j], f"{what} cannot align shapes {shapes}: {{}} against {{}}")
    a_labels = tuple(range(a.rank))
    b_labels = tuple(left[right.index(axis)] if axis in right else a.rank + axis for axis in range(b.rank))
    extents: dict[Hashable, Size] = dict(zip((*b_labels, *a_labels), (*b.dims, *a.dims), strict=True))
    factors = [Factor(a.value_as(element), a_labels), Factor(b.value_as(element), b_labels)]
    return contract(trace, factors, [label for label in (*a_labels, *b_labels) if label not in left], extents)


@table("dot", ".dot")
def dot(trace: Trace, a: Any, b: Any, out: Any = None) -> Any:
    x, y = trace.array(a), trace.array(b)
    if not x.rank or not y.rank:
        result = x * y
        if result.rank == 2 and result.element.kind in "fc" and result.element is not DType.F16:
            result = result.copied()  # BLAS makes it
    elif x.rank <= 2 and y.rank <= 2:
        result = matmul(trace, x, y)
    else:
        result = trace.result(_paired(trace, x, y, [x.rank - 1], [max(0, y.rank - 2)], "dot"))
    if isinstance(out, Array) and (out.dtype != result.dtype or not out.is_dense(layout.c_order(out.rank))):
        raise trace.error("ValueError", "`out` must be C-contiguous and have the result's dtype")
    return deliver(trace, result, out)


@table("numpy.linalg.multi_dot")
def _multi_dot(trace: Trace, arrays: Any) -> Any:
    if len(arrays) < 2:
        raise trace.error("ValueError", "expecting at least two arrays")
    ranks = [trace.lift(each).rank for each in arrays]
    if len(ranks) > 2 and (set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}):
        trace.unsupported("multi_dot of anything but matrices, and vectors at the ends")
    if ranks[-1] == 1:
        return reduce(lambda right, left: dot(trace, left, right), reversed(arrays))
    return reduce(lambda left, right: dot(trace, left, right), arrays)


@table("vdot")
def _vdot(trace: Trace, a: Any, b: Any, /) -> Any:
    return matmul(trace, trace.array(a).flattened().conj(), trace.array(b).flattened())


@table("inner")
def _inner(trace: Trace, a: Any, b: Any, /) -> Any:
    x, y = trace.array(a), trace.array(b)
    return trace.result(_paired(trace, x, y, [x.rank - 1], [y.rank - 1], "inner")) if x.rank and y.rank else x * y


@table("numpy.linalg.outer")
def _outer_of_vectors(trace: Trace, x1: Any, x2: Any, /) -> Any:
    if trace.lift(x1).rank != 1 or trace.lift(x2).rank != 1:
        raise trace.error("ValueError", "Input arrays must be one-dimensional")
    return _outer(trace, x1, x2)


@table("outer")
def _outer(trace: Trace, a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(trace.array(a).flattened()[:, None], trace.array(b).flattened(), out=out)


@table("tensordot", "numpy.linalg.tensordot")
def _tensordot(trace: Trace, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = trace.array(a), trace.array(b)
    first, second = axes if is_sequence(axes) else (range(-integer(trace, axes), 0), range(integer(trace, axes)))
    left, right = axes_of(trace, first, x.rank), axes_of(trace, second, y.rank)
    if len(left) != len(right):
        raise trace.error("ValueError", "shape-mismatch for sum")
    return trace.new_array(_paired(trace, x, y, left, right, "tensordot"))


@table("vecdot", "numpy.linalg.vecdot")
def _vecdot(trace: Trace, x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Any:
    a, b = (x.moved(axis_of(trace, axis, x.rank), -1) for x in map(trace.array, (x1, x2)))
    trace.ensure_equal(a.dims[-1], b.dims[-1], "vecdot needs vectors of one length, not {} and {}")
    return deliver(trace, _einsum(trace, "...i,...i", a.conj(), b), out, "same_kind")


@table("matvec")
def _matvec(trace: Trace, x1: Any, x2: Any, /) -> Any:
    if trace.lift(x1).rank < 2 or not trace.lift(x2).rank:
        raise trace.error("ValueError", "matvec needs a matrix and a vector")
    return matmul(trace, x1, trace.array(x2)[..., None])[..., 0]


@table("vecmat")
def _vecmat(trace: Trace, x1: Any, x2: Any, /) -> Any:
    if not trace.lift(x1).rank or trace.lift(x2).rank < 2:
        raise trace.error("ValueError", "vecmat needs a vector and a matrix")
    return matmul(trace, trace.array(x1).conj()[..., None, :], x2)[..., 0, :]


@table("kron")
def _kron(trace: Trace, a: Any, b: Any) -> Any:
    x, y = trace.array(a), trace.array(b)
    rank = max(x.rank, y.rank)
    left, right = ([*(None,) * (rank - each.rank), *range(each.rank)] for each in (x, y))
    terms = x.permuted([n for axis in left for n in (axis, None)]) * y.permuted(
        [n for axis in right for n in (None, axis)]
    )
    dims = [outer * inner for outer, inner in zip(terms.dims[::2], terms.dims[1::2], strict=True)]
    return trace.result(trace.graph.reshape(terms.value, dims))


@table("cross")
def _cross(trace: Trace, a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if not (trace.lift(a).rank and trace.lift(b).rank):
        raise trace.error("ValueError", "At least one array has zero dimension")
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = (v.moved(axis_of(trace, at, v.rank), 0) for v, at in ((trace.array(a), axisa), (trace.array(b), axisb)))
    if not {len(x), len(y)} <= {2, 3}:
        raise trace.error("ValueError", "incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(x) != len(y):
        trace.unsupported("the cross product of vectors of different lengths")
    if len(x) == 2:
        warn_like(trace, np.cross, np.ones(2), np.ones(2))
        return trace.array(x[0] * y[1] - x[1] * y[0])
    components = stack(trace, [x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1).copied()
    return components.moved(-1, axis_of(trace, axisc, components.rank))


@table("numpy.linalg.cross")
def _cross_in_space(trace: Trace, x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    for x in map(trace.array, (x1, x2)):
        trace.ensure_equal(x.dims[axis_of(trace, axis, x.rank)], 3, "cross needs vectors of length 3, not {}")
    return _cross(trace, x1, x2, axis=axis)


@table("trace", ".trace")
def _trace(
    trace: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return diagonal_view(trace, a, offset, axis1, axis2).sum(-1, dtype, out)


table("numpy.linalg.trace")(lambda trace, x, *, offset=0, dtype=None: _trace(trace, x, offset, -2, -1, dtype))

# einsum


def _subscripts(trace: Trace, operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The form with lists of integers, as a string."""
    if len(operands) < 2:
        raise trace.error("ValueError", "einsum needs subscripts and at least one operand")
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def word(axes: Any) -> str:
        return "".join("..." if axis is ... else ascii_letters.swapcase()[integer(trace, axis)] for axis in axes)

    result = f"->{word(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(word, operands[1::2])) + result, operands[: len(operands) // 2 * 2 : 2]


def _labels(word: str, rank: int) -> list[Hashable]:
    """The axes under an ellipsis are numbered from the right."""
    before, ellipsis, after = word.partition("...")
    return [*before, *range(len(before) + len(after) - rank if ellipsis else 0, 0), *after]


@table("einsum")
def _einsum(trace: Trace, *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    text, given = _subscripts(trace, operands)
    arrays = [trace.array(x) for x in given]
    if dtype is None and isinstance(out, Array):
        dtype = promoted([*arrays, out])
    with trace.asking_numpy():
        sample = np.einsum(text, *(np.ones((1,) * x.rank, x.element.numpy) for x in arrays), dtype=dtype)
    words, arrow, wanted = text.partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in words if letter.isalpha() and words.count(letter) == 1))
    result = _labels(wanted, sample.ndim)
    named = [_diagonals(x, _labels(word, x.rank)) for x, word in zip(arrays, words.split(","), strict=True)]
    if len(named) == 1 and len(named[0][1]) == len(result) and out is None and result:
        return named[0][0].permuted([named[0][1].index(label) for label in result])

    extents: dict[Hashable, Size] = {}
    for x, labels in named:
        for label, extent in zip(labels, x.dims, strict=True):
            (extents[label],) = trace.broadcast_dims([(extents.get(label, extent),), (extent,)], "einsum")
    element, factors = DType.of(sample.dtype), []
    for x, labels in named:
        kept = [
            axis for axis, extent in enumerate(x.dims) if extent != 1 or trace.graph.normal(extents[labels[axis]]) == 1
        ]
        # An extent such as `N // 2` may be 1 without being written so.
        value = trace.broadcast_to(x.permuted(kept).value_as(element), [extents[labels[axis]] for axis in kept])
        factors.append(Factor(value, tuple(labels[axis] for axis in kept)))
    loops = [*result, *(label for label in extents if label not in result)]
    weights = [
        tuple(x.telling_weights[labels.index(each)] if each in labels else 0 for each in loops) for x, labels in named
    ]
    order = tuple(axis for axis in layout.common_order(weights, len(loops)) if axis < len(result))
    return deliver(trace, trace.result(contract(trace, factors, result, extents), order), out, "safe")


def _diagonals(array: Array, labels: list[Hashable]) -> tuple[Array, list[Hashable]]:
    """Merge the axes that share a label."""
    for label in labels:
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            array.trace.ensure_equal(array.dims[first], array.dims[second], "einsum cannot merge sizes {} and {}")
            others = [each for axis, each in enumerate(labels) if axis not in (first, second)]
            return _diagonals(diagonal_view(Trace.of(array), array, 0, first, second), [*others, label])
    return array, labels


# Norms


def _squares(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.element.kind == "c" else x * x


def _vector_norm_of(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    options = {"axis": axis, "keepdims": bool(keepdims)}
    if ord is None or ord == 2:
        return np.sqrt(_squares(x).sum(**options))
    if isinstance(ord, str):
        raise x.trace.error("ValueError", f"invalid norm order '{ord}' for vectors")
    if ord in (math.inf, -math.inf):
        return _greatest(abs(x), **options) if ord > 0 else abs(x).min(**options)
    if ord in (0, 1):
        return (abs(x) if ord else (x != 0).astype(x.element.real.numpy)).sum(**options)
    total = (abs(x) ** ord).sum(**options)
    return total ** (1 / total.dtype.type(ord))


def _inexact(trace: Trace, x: Any) -> Any:
    array = trace.array(x)
    return array if array.element.kind in "fc" else array.astype(float)


def _greatest(sizes: Any, axis: Any, keepdims: Any = False) -> Any:
    initial = installed.norm_of_nothing()
    return sizes.max(axis, keepdims=keepdims, **({} if initial is None else {"initial": initial}))


@table("numpy.linalg.norm")
def _norm(trace: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, ord = _inexact(trace, x), trace.concrete(ord)
    axes = axes_of(trace, axis, array.rank)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm_of(array, ord, axes, keepdims)
    if len(axes) != 2:
        raise trace.error("ValueError", "improper number of dimensions to norm")
    if ord in (None, "fro", "f"):
        return _vector_norm_of(array, None, axes, keepdims)
    if ord in (2, -2, "nuc"):
        singular: Any = np.linalg.svd(np.moveaxis(array, axes, (-2, -1)), compute_uv=False)
        result = singular.sum(-1) if ord == "nuc" else _greatest(singular, -1) if ord > 0 else singular.min(-1)
        return np.expand_dims(result, axes) if keepdims else result
    if ord not in (1, -1, math.inf, -math.inf):
        raise trace.error("ValueError", "invalid norm order for matrices")
    sums = abs(array).sum(axes[abs(ord) != 1], keepdims=True)
    return _greatest(sums, axes, keepdims) if ord > 0 else sums.min(axes, keepdims=keepdims)


@table("numpy.linalg.vector_norm")
def _vector_norm(trace: Trace, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return _vector_norm_of(_inexact(trace, x), trace.concrete(ord), axis, keepdims)


@table("numpy.linalg.matrix_norm")
def _matrix_norm(trace: Trace, x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(trace, x, ord, (-2, -1), keepdims)
