"""Runs a function on Dask arrays, as fused tasks on their chunks. Dask is loaded only once there are some."""

from fuseir.chunked.calls import ChunkedCall, is_dask_array, memory_order, unfit
from fuseir.chunked.reachable import with_numpy_rules
from fuseir.chunked.tasks import forget_kernels

__all__ = ["ChunkedCall", "forget_kernels", "is_dask_array", "memory_order", "unfit", "with_numpy_rules"]
