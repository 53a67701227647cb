"""What is known of each value: how it is cut, and whether it depends on a Dask array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fuseir.chunked.blocks import Layout, Split
from fuseir.ir.core import Value
from fuseir.ir.sizes import Size


class Layouts:
    """Decisions use the sizes of one call. The code that follows from them stays symbolic."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = dict(sizes)
        self.known: dict[Value, Layout] = {}
        self.remote: set[Value] = set()
        self.given: dict[Split, Size] = {}  # the arguments' splits, with the extents that they cut

    def __getitem__(self, value: Value) -> Layout:
        return self.known.get(value) or (None,) * len(value.shape)

    def add_argument(self, param: Value, layout: Layout) -> None:
        self.remote.add(param)
        self.known[param] = layout
        self.given |= {split: extent for split, extent in zip(layout, param.shape, strict=True) if split}

    def number(self, expression: Size) -> int | None:
        """None if it depends on a symbol that a region binds."""
        return expression.evaluate(self.sizes) if expression.symbols <= self.sizes.keys() else None

    def equal(self, a: Size, b: Size) -> bool:
        return self.number(a - b) == 0

    def is_empty(self, value: Value) -> bool:
        return any(self.number(extent) == 0 for extent in value.shape)

    def common(self, splits: Iterable[Split | None]) -> Split | None:
        """One split for operands that are cut differently: a fine one, and an argument's if that will do."""
        candidates = [split for split in splits if split]
        limit = 2 * min((split.largest for split in candidates), default=0)
        fine = [split for split in candidates if split.largest <= limit]
        return next((split for split in fine if split in self.given), fine[0] if fine else None)

    def borrowed(self, value: Value) -> Layout:
        """For a value that no chunk flows into, such as `zeros_like(x)`: the splits of the axes that it copies."""
        unused = {split: extent for split, extent in self.given.items() if extent.constant is None}
        layout: list[Split | None] = []
        for extent in () if self.is_empty(value) else value.shape:
            layout.append(split := next((each for each in unused if unused[each] == extent), None))
            if split:
                del unused[split]
        return tuple(layout) or self[value]
