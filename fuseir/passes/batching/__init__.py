"""Does a region's work for many lanes at once, from tensor IR to tensor IR.

`variation` finds what differs between lanes, `batcher` rewrites each op by its rule in the op table, and `lane_loop`
serves whatever has none.
"""

from fuseir.passes.batching.batcher import batch_function, batch_region

__all__ = ["batch_function", "batch_region"]
