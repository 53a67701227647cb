"""Keeps in a register an array element that a loop of scalar code accumulates into, or that its next trip reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from fuseir.ir.convention import Packing
from fuseir.ir.core import Trait
from fuseir.ir.sizes import ZERO, Size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Call, Constant, Control, Item, Load, Register, Scalars, Step, Store
from fuseir.loop_ir.steps import (
    inside,
    is_loop,
    is_scalar_code,
    items_of,
    map_regions,
    map_scalars,
    symbols_bound_by,
    trips_of,
)


class _Access(NamedTuple):
    item: Load | Store
    valid: tuple[Size, ...] | None  # where these hold, its element exists; None if that rests on a check
    is_direct: bool  # every trip makes it, once


def keep_in_registers(steps: Sequence[Step], is_speculative: bool = False) -> list[Step]:
    """Speculative code does not raise, so an argument need not be up to date in it. It also hoists plain loads."""
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, Control):
            result.append(step)
            continue
        before: list[Item] = []
        after: list[Item] = []
        if is_loop(step) and is_scalar_code([step]):
            promotion = _Promotion(step, is_speculative)
            step, before, after = promotion.loop(), promotion.before, promotion.after
        step = map_regions(step, lambda region: keep_in_registers(region, is_speculative))
        result += [*[Scalars(before)] * bool(before), step, *[Scalars(after)] * bool(after)]
    return result


class _Promotion:
    def __init__(self, loop: Control, is_speculative: bool) -> None:
        self.original, self.is_speculative = loop, is_speculative
        self.moving = symbols_bound_by([loop, *inside(loop)])
        self.before: list[Item] = []
        self.after: list[Item] = []
        self.replacements: dict[Item, list[Item]] = {}

    def loop(self) -> Control:
        by_buffer: dict[Buffer, list[_Access]] = defaultdict(list)
        for access in _accesses(self.original, (), self.moving, True):
            by_buffer[access.item.buffer].append(access)
        for buffer in _read_from_memory(self.original):
            by_buffer.pop(buffer, None)
        for accesses in by_buffer.values():
            self._hold_fixed(accesses)
            self._carry(accesses)

        def replaced(items: list[Item]) -> list[Item]:
            return [new for item in items for new in self.replacements.get(item, [item])]

        return map_regions(self.original, lambda region: map_scalars(region, replaced))

    def _hold_fixed(self, accesses: Sequence[_Access]) -> None:
        stores = [each.item for each in accesses if isinstance(each.item, Store)]
        by_offset: dict[Size, list[_Access]] = defaultdict(list)
        for access in accesses:
            by_offset[access.item.offset].append(access)
        for offset, group in by_offset.items():
            if not (offset.symbols.isdisjoint(self.moving) and all(_is_plain(each.item) for each in group)):
                continue
            is_written = any(isinstance(each.item, Store) for each in group)
            if is_written and self.original.independence:  # it has only one trip, and its trips may share no register
                continue
            if (is_written or self.is_speculative) and all((s.offset - offset).constant is not None for s in stores):
                is_alone = all((other - offset).constant is not None for other in by_offset)
                may_lag = self.is_speculative or group[0].item.buffer.role is not Role.ARGUMENT
                self._hold(group, is_written and is_alone and may_lag)

    def _hold(self, group: Sequence[_Access], stores_after: bool) -> None:
        """Unless it `stores_after` the loop, each store also goes to memory."""
        buffer, offset = group[0].item.buffer, group[0].item.offset
        loads = [each for each in group if isinstance(each.item, Load)]
        if not (loads or stores_after) or (loads and (when := _validity(loads)) is None):
            return
        held, is_dirty = _scalar(buffer.dtype, "held"), _scalar(DType.BOOL, "dirty")
        value = Register(buffer.dtype)
        first = Load(value, buffer, offset, when=when or ()) if loads else Constant(value, 0)
        self.before += [first, Store(held, ZERO, operands=(value,))]
        for item in (each.item for each in group):
            if isinstance(item, Load):
                self.replacements[item] = [Load(item.result, held, ZERO)]
            else:
                in_memory = _set(is_dirty, True) if stores_after else [item]
                self.replacements[item] = [Store(held, ZERO, operands=item.operands), *in_memory]
        if stores_after:
            self.before += _set(is_dirty, False)
            last, mask = Register(buffer.dtype), Register(DType.BOOL)
            self.after += [Load(last, held, ZERO), Load(mask, is_dirty, ZERO)]
            self.after.append(Store(buffer, offset, operands=(last, mask)))

    def _carry(self, accesses: Sequence[_Access]) -> None:
        """Waiting for the last trip's store would add its latency to each trip."""
        stores, op = [each for each in accesses if isinstance(each.item, Store)], self.original.op
        if not (stores and op.has(Trait.COUNTED) and all(each.is_direct and _is_plain(each.item) for each in stores)):
            return
        index, buffer, offset = op.attrs["index"], stores[0].item.buffer, stores[0].item.offset
        if any(each.item.offset != offset for each in stores) or offset.symbols & self.moving != {index}:
            return
        previous = offset.substitute({index: symbol(index) - op.attrs["step"]})
        earlier = accesses[: accesses.index(stores[-1])]
        loads = [each for each in earlier if each.item.offset == previous and _is_plain(each.item)]
        first = previous.substitute({index: op.attrs["start"]})
        # The strides of an array that is written to are never zero.
        if not loads or offset.coefficient(index) is None or (when := _validity(loads, first)) is None:
            return
        carried, value, last = _scalar(buffer.dtype, "carried"), Register(buffer.dtype), stores[-1].item
        self.before += [Load(value, buffer, first, when=when), Store(carried, ZERO, operands=(value,))]
        self.replacements |= {x.item: [Load(x.item.result, carried, ZERO)] for x in loads if isinstance(x.item, Load)}
        self.replacements[last] = [last, Store(carried, ZERO, operands=last.operands)]


def _accesses(control: Control, valid: tuple[Size, ...] | None, moving: Set[str], is_direct: bool) -> Iterator[_Access]:
    """To arrays, in program order. A branch proves nothing of an index, so an access under one is valid without it."""
    if control.op.has(Trait.COUNTED) and valid is not None:
        runs = trips_of(control.op) - 1
        valid = (*valid, runs) if runs.symbols.isdisjoint(moving) else None
    for region in control.regions:
        here = valid
        for step in region:
            if isinstance(step, Control):
                yield from _accesses(step, here, moving, False)
            elif isinstance(step, Call) and step.op.attrs.get("nonnegative"):
                here = None
            for item in items_of(step):
                if isinstance(item, Load | Store) and not item.buffer.is_scalar:
                    yield _Access(item, here, is_direct)


def _read_from_memory(loop: Control) -> Iterator[Buffer]:
    """What a condition or a check reads is no scalar if it is also a result of the program."""
    for step in (loop, *inside(loop)):
        if isinstance(step, Control) and step.condition:
            yield step.condition
        elif isinstance(step, Call):
            yield from (view.buffer for view in step.inputs)


def _validity(loads: Sequence[_Access], offset: Size | None = None) -> tuple[Size, ...] | None:
    """Conditions that make it safe to load before the loop, and that hold if any of these loads is reached."""
    weakest, item = loads[0].valid, loads[0].item
    if weakest is not None and all(each.valid is not None and set(weakest) <= set(each.valid) for each in loads):
        return tuple(each for each in weakest if each.constant is None or each.constant < 0)
    offset = item.offset if offset is None else offset
    return (offset, item.buffer.type.count - 1 - offset) if item.buffer.packing is Packing.DENSE else None


def _is_plain(item: Load | Store) -> bool:
    return not (item.when or (isinstance(item, Store) and (item.combiner or item.is_masked)))


def _scalar(dtype: DType, name: str) -> Buffer:
    return Buffer(TensorType(dtype), name=name)


def _set(flag: Buffer, value: bool) -> list[Item]:
    register = Register(DType.BOOL)
    return [Constant(register, value), Store(flag, ZERO, operands=(register,))]
