"""Lets threads share an inner loop too, since a batch or channel axis may have fewer trips than there are cores."""

from __future__ import annotations

from dataclasses import replace

from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Load, Loop, Nest, Store, private_in, walk


def subdivide(nest: Nest) -> Nest:
    outer = nest.body[0] if len(nest.body) == 1 else None
    if not isinstance(outer, Loop) or not outer.divided:
        return nest
    loops = [item for item in outer.body if isinstance(item, Loop)]
    if len(loops) != 1 or loops[0].ordered or outer.var in loops[0].stop.symbols or loops[0].stop.constant is not None:
        return nest
    (inner,) = loops
    # What stands around the inner loop runs once for each part, and must need nothing from it.
    stored = {item.buffer for item in walk([inner]) if isinstance(item, Store)}
    is_repeatable = all(
        item.buffer.role is Role.SCRATCH if isinstance(item, Store) else item.buffer not in stored
        for item in outer.body
        if isinstance(item, Load | Store)
    )
    private = private_in([inner])
    is_alone = all(buffer.role is not Role.SCRATCH or buffer in private for buffer in stored)
    if not (is_repeatable and is_alone and inner is outer.body[-1]):
        return nest
    body = [*outer.body[:-1], replace(inner, subdivided=True)]
    return replace(nest, body=[replace(outer, body=body)], is_subdivided=True)
