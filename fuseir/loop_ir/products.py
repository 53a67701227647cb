"""Which matrix products a CPU computes in our own code."""

from __future__ import annotations

from fuseir.ir.types import DType
from fuseir.target import Target

OWN_DTYPES = (DType.F32, DType.F64)


def is_left_to_blas(dtype: DType, target: Target) -> bool:
    """Apple's BLAS has a matrix unit that vector code cannot match."""
    return dtype not in OWN_DTYPES or ("apple" in target.triple and not target.is_x86)
