"""Lets arrays that change slots between trips, as in `old, new = new, old`, trade memory and not be copied."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fuseir.loop_ir.buffers import Buffer, Role

_FEWEST_ELEMENTS = 128  # below this, a copy is as quick and the array can stay on the stack


def places_before_swapping(current: Sequence[Buffer | None], homes: Sequence[Buffer]) -> list[Buffer]:
    """A permutation of the homes, in which as many yielded values as can stay where they are now."""
    places: dict[int, Buffer] = {slot: home for slot, home in enumerate(homes) if current[slot] is home}
    for slot, (buffer, home) in enumerate(zip(current, homes, strict=True)):
        if slot not in places and buffer in homes and buffer not in places.values() and _can_trade(buffer, home):
            assert buffer
            home.share_order_with(places.setdefault(slot, buffer))
    taken_by = {buffer: slot for slot, buffer in places.items()}
    for slot, home in enumerate(homes):
        while slot not in places and home in taken_by:
            home = homes[taken_by[home]]
        places.setdefault(slot, home)
    return [places[slot] for slot in range(len(homes))]


def swaps(places: Sequence[Buffer], homes: Sequence[Buffer]) -> Iterator[tuple[Buffer, Buffer]]:
    """What brings each value from its place to its home."""
    places = list(places)
    for slot, home in enumerate(homes):
        if places[slot] is not home:
            yield places[slot], home
            places[places.index(home)], places[slot] = places[slot], home


def _can_trade(a: Buffer | None, b: Buffer) -> bool:
    count = b.type.count.constant
    is_large = count is None or count >= _FEWEST_ELEMENTS
    return bool(
        a and is_large and a.role is b.role is Role.TEMPORARY and (a.order == b.order or None in (a.order, b.order))
    )
