"""Gives a mask to each store that may put back what an argument holds: another thread may be writing those elements.

Any other such store gets one only if it is the same for a whole loop, which can then be skipped.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Compute, Constant, Item, Load, Loop, Nest, Register, Store
from fuseir.ops import elementwise
from fuseir.passes.loops.straight_line import invariants_of, without_dead_code

Flag = Register | bool


def mask_stores(nest: Nest) -> Nest:
    return nest.map_items(_masked)


def drop_blends(nest: Nest) -> Nest:
    """A masked store need not load what it leaves alone. It has to until no pass forwards its value to a load."""
    return nest.map_items(_unblended)


def _unblended(items: list[Item]) -> list[Item]:
    choices = {
        each.result: each.operands for each in items if isinstance(each, Compute) and each.op is elementwise.where
    }

    def unblended(item: Item) -> Item:
        if isinstance(item, Store) and item.is_masked:
            value, mask = item.operands
            if value in choices and choices[value][0] is mask:
                return replace(item, operands=(choices[value][1], mask))
        return item.map_items(_unblended) if isinstance(item, Loop) else item

    result = list(map(unblended, items))
    return items if result == items else without_dead_code(result)


def _masked(items: list[Item], loop: Loop | None = None) -> list[Item]:
    stores = (each for each in items if isinstance(each, Store) and not each.combiner)
    stored = {(each.buffer, each.offset) for each in stores if each.buffer.role is not Role.SCRATCH}
    # For each element that was loaded, the registers that may still equal it, and where they do not.
    differs: dict[tuple[Buffer, Size], dict[Register, Flag]] = {}
    result: list[Item] = []
    for item in items:
        match item:
            case Loop():
                item, differs = item.map_items(partial(_masked, loop=item)), {}
            case Load(register, buffer, offset, when=()) if (buffer, offset) in stored:
                differs.setdefault((buffer, offset), {})[register] = False
            case Compute(register, elementwise.where, operands=(condition, *arms)):
                for flags in differs.values():
                    if any(arm in flags for arm in arms):
                        flags[register] = _chosen(condition, [flags.get(arm, True) for arm in arms], result)
            case Store(buffer, offset, operands=(value,)):
                mask = None if item.combiner else differs.get((buffer, offset), {}).get(value)
                if isinstance(mask, Register) and (buffer.role is Role.ARGUMENT or _is_invariant(mask, loop)):
                    item = replace(item, operands=(value, mask))
                differs = {place: flags for place, flags in differs.items() if place[0] is not buffer}
        result.append(item)
    return result if len(result) == len(items) else without_dead_code(result)


def _is_invariant(mask: Register, loop: Loop | None) -> bool:
    return bool(loop and loop.is_innermost and loop.trips is None and mask in invariants_of(loop))


def _chosen(condition: Register, arms: list[Flag], code: list[Item]) -> Flag:
    if arms == [True, False]:
        return condition
    registers = [arm if isinstance(arm, Register) else Register(DType.BOOL) for arm in arms]
    code += [Constant(register, arm) for register, arm in zip(registers, arms, strict=True) if register is not arm]
    code.append(Compute(mask := Register(DType.BOOL), elementwise.where, operands=(condition, *registers)))
    return mask
