"""Calls a program with the arrays of CuPy or torch, where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fuseir.runtime.cuda.libraries import library_of, place_of

if TYPE_CHECKING:
    from fuseir.runtime.cuda.calls import DeviceProgram


class ResidentCall:
    """For calls whose arrays are of the same types as the examples. Any of NumPy's among them are copied in."""

    def __init__(self, program: DeviceProgram, examples: Sequence[Any], written: Sequence[int]) -> None:
        self.program, self.count = program, len(examples)
        self.types = [(at, type(each)) for at, each in enumerate(examples) if library_of(each)]
        self.library, _ = place_of([examples[at] for at, _ in self.types])
        self.written = [at for at, _ in self.types if at in written]
        self.copied = sorted(set(program.arrays).difference(at for at, _ in self.types))

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != self.count:
            return NotImplemented
        library, proxies, ordinals = self.library, list(arguments), set()
        for at, cls in self.types:
            array = arguments[at]
            if type(array) is not cls or (ordinal := library.ordinal(array)) < 0:
                return NotImplemented
            ordinals.add(ordinal)
            proxies[at] = library.proxy(array)
        if len(ordinals) > 1:
            place_of([arguments[at] for at, _ in self.types])
        for at in self.written:
            library.note_write(arguments[at])
        return self.run(proxies, arguments, ordinal)

    def run(self, proxies: list[Any], arguments: Sequence[Any], ordinal: int) -> Any:
        return self.program.run(proxies, self.copied, self.library, ordinal)
