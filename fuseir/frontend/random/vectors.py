"""NumPy's distributions of vectors. NumPy itself checks their parameters and draws them, on the program's state."""

from __future__ import annotations

from typing import Any

from fuseir.frontend.arrays import Trace
from fuseir.frontend.random import arguments
from fuseir.frontend.random.streams import Stream
from fuseir.ir.core import Value
from fuseir.ir.types import DType


def _with_rank(trace: Trace, given: Any, rank: int, dtype: DType = DType.F64) -> Value:
    if (value := arguments.parameter(trace, given, dtype)).type.rank != rank:
        trace.unsupported(f"a parameter of rank {value.type.rank} in this draw")
    return value


def _draw(stream: Stream, method: str, dtype: DType, size: Any, vector: Value, *parameters: Value) -> Any:
    trace = stream.trace
    dims, item = arguments.shape_of(trace, size, []), trace.graph.shape(vector)
    return trace.new_array(stream.draw(method, dtype, dims, parameters, item=item, is_checked=False))


def _as_given(trace: Trace, given: Any, rank: int) -> Value:
    """NumPy's tolerances, and the precision of its factorisation, depend on the type."""
    _with_rank(trace, given, rank)
    return trace.array(given).value


def dirichlet(stream: Stream, alpha: Any, size: Any = None) -> Any:
    alpha = _with_rank(stream.trace, alpha, 1)
    return _draw(stream, "dirichlet", DType.F64, size, alpha, alpha)


def multinomial(stream: Stream, n: Any, pvals: Any, size: Any = None) -> Any:
    trace = stream.trace
    n, pvals = _with_rank(trace, n, 0, DType.I64), _as_given(trace, pvals, 1)
    dtype = arguments.legacy_long(trace) if stream.is_legacy else DType.I64
    return _draw(stream, "multinomial", dtype, size, pvals, n, pvals)


def multivariate_normal(stream: Stream, mean: Any, cov: Any, size: Any = None) -> Any:
    mean, cov = _as_given(stream.trace, mean, 1), _as_given(stream.trace, cov, 2)
    return _draw(stream, "multivariate_normal", DType.F64, size, mean, mean, cov)
