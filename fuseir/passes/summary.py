"""What the passes decided, in the program's own terms. Reports are drawn from this."""

from __future__ import annotations

from dataclasses import dataclass

from fuseir.ir.core import Op
from fuseir.ir.types import TensorType


@dataclass(frozen=True)
class KernelSummary:
    ops: tuple[Op, ...]  # in program order; an op that is recomputed stands in several kernels
    reads: tuple[TensorType, ...]  # the part of each array that it loads from memory
    writes: tuple[TensorType, ...]
    lanes: int  # of its widest vector loop; 1 if it has none
    threaded: bool  # whether it uses all cores on large inputs
    in_loop: bool  # whether it stands inside a `for` or `while`


@dataclass(frozen=True)
class LoopSummary:
    """A `for` or `while` of the program's own."""

    op: Op
    lanes: int  # how many of its trips run at once in vectors; 1 if none do
    threaded: bool
    reasons: tuple[str, ...]  # why it has no vectors, or no threads


@dataclass(frozen=True)
class Refusal:
    """Why `consumer` is not in the same kernel as `producer`."""

    producer: Op
    consumer: Op
    reason: str


@dataclass(frozen=True)
class Summary:
    kernels: tuple[KernelSummary, ...]
    library_calls: tuple[Op, ...]
    temporaries: tuple[TensorType, ...]  # whole arrays between kernels; not results, scalars or scratch rows
    refusals: tuple[Refusal, ...]
    loops: tuple[LoopSummary, ...]
