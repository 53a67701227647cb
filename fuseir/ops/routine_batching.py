"""The batching rules of NumPy's routines. One that has none is called once for each lane."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from fuseir.ir.core import OpDef, Value
from fuseir.ir.sizes import ONE
from fuseir.ir.types import TensorType
from fuseir.ops import scipy_routines
from fuseir.ops.lanes import Batched, Lanes

_ON_STACKS = {
    f"linalg.{name}"
    for name in ("cholesky", "det", "eigh", "eigvalsh", "inv", "pinv", "qr", "slogdet", "svd", "svdvals")
}
_ALONG_AXES = ("median", "partition", "percentile", "quantile")
# For the routines that search a table: the place of the points among the operands.
_POINTS = {"searchsorted": 1, "interp": 0}


def batch_routine(
    routine: OpDef, lanes: Lanes, *operands: Batched, name: str, results: Sequence[TensorType], options: str
) -> Sequence[Value] | None:
    keywords = ast.literal_eval(options)
    stacked = [TensorType(each.dtype, (lanes.count, *each.shape)) for each in results]

    def call(values: Sequence[Value], types: Sequence[TensorType] = stacked, **changed: Any) -> Sequence[Value]:
        return lanes.graph.emit(routine, values, {"name": name, "results": types, "options": repr(keywords | changed)})

    if name == "linalg.solve":
        return [_solve(lanes, call, stacked[0], *operands)]
    if name in scipy_routines.SOLVERS:
        *matrices, b = operands
        is_shared = len(b.shape) == 1 and not any(each.varies for each in matrices)
        return [_as_columns(lanes, call, stacked[0], matrices, b)] if is_shared else None
    if name in _POINTS:
        only_points_vary = all(each.varies == (at == _POINTS[name]) for at, each in enumerate(operands))
        return call([each.value for each in operands]) if only_points_vary else None
    if name in _ON_STACKS:
        return call([operands[0].value])
    key = "axes" if "axes" in keywords else "axis"
    if len(operands) == 1 and keywords.get(key) is not None and ("fft." in name or name.endswith(_ALONG_AXES)):
        if isinstance(keywords.get("q"), tuple | list):
            return None
        rank, axes = len(operands[0].shape), keywords[key]
        moved: Any = axes % rank + 1 if isinstance(axes, int) else tuple(axis % rank + 1 for axis in axes)
        return call([operands[0].value], **{key: moved})
    return None


def _as_columns(
    lanes: Lanes, call: Callable[..., Sequence[Value]], result: TensorType, matrices: Sequence[Batched], b: Batched
) -> Value:
    """One factorization serves all lanes, as the columns of one right-hand side."""
    operands = [*(each.value for each in matrices), lanes.graph.transpose(b.value, [1, 0])]
    (solved,) = call(operands, [TensorType(result.dtype, result.shape[::-1])])
    return lanes.graph.transpose(solved, [1, 0])


def _solve(lanes: Lanes, call: Callable[..., Sequence[Value]], result: TensorType, a: Batched, b: Batched) -> Value:
    graph, shape = lanes.graph, result.shape
    if len(a.shape) == 2 and len(b.shape) == 1 and not a.varies:
        return _as_columns(lanes, call, result, [a], b)
    if len(b.shape) == 1:
        b, shape = Batched(lanes, graph.reshape(b.value, (*graph.shape(b.value), ONE)), b.varies), (*shape, ONE)
    (solved,) = call([each.with_rank(len(shape) - 1) for each in (a, b)], [TensorType(result.dtype, shape)])
    return graph.reshape(solved, result.shape)
