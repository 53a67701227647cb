"""Calls that run on a GPU. An array of CuPy or torch is traced as its proxy, a NumPy array with the same layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir import pipeline
from fuseir.errors import DeviceError, UnsupportedError
from fuseir.frontend.arrays.outputs import Adapter
from fuseir.frontend.arrays.overlap import Copy, Direct, GroupMemory
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import Argument, Attribute, Item, Source
from fuseir.pipeline import Options
from fuseir.runtime.cuda.libraries import library_of, place_of, without_device_values
from fuseir.runtime.cuda.resident import ResidentCall


class Proxies:
    """Those of one trace."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Any]] = {}

    def of(self, value: Any) -> Any:
        if not (library := library_of(value)):
            return value
        proxy = library.proxy(value)
        self._made[id(proxy)] = proxy, value
        return proxy

    def original(self, value: Any) -> Any:
        return self._made[id(value)][1] if id(value) in self._made else value

    def suit_python(self) -> bool:
        return python_can_take([array for _, array in self._made.values()])

    def require_python_for(self, error: BaseException) -> None:
        """Raise it, unless Python could go on from there."""
        if isinstance(error, DeviceError):
            raise error
        if not self.suit_python():
            if isinstance(error, UnsupportedError):
                error.help = "with tensors, a function has to compile whole; CuPy arrays allow breaks"
            raise error


def python_can_take(inputs: Sequence[Any]) -> bool:
    """Whether the plain function means the same on these. CuPy follows NumPy's rules, and torch has its own."""
    return all(library.follows_numpy for library in map(library_of, inputs) if library)


def is_resident(found: Capture) -> bool:
    return any(map(library_of, found.inputs))


def options_for(found: Capture, options: Options) -> Options:
    """Raises `UnsupportedError` if the call is for a GPU, and a part of it cannot run there."""
    options = _where_the_arrays_are(found, options) if is_resident(found) else options
    pipeline.require_code(found.traced.function, options)
    return options


def require_gpu(options: Options) -> None:
    """So that a function that asks for one never runs on the CPU for lack of it, even if it does not compile."""
    if options.gpu is not None:
        from fuseir.runtime.cuda.devices import device_of
        from fuseir.runtime.cuda.driver import current_driver

        device_of(current_driver(), options.gpu)


def _where_the_arrays_are(found: Capture, options: Options) -> Options:
    """Beside arrays on a GPU, those of NumPy may only be the function's own, such as its globals."""
    passed = (x for x, origin in zip(found.inputs, found.origins, strict=True) if _is_passed(origin))
    library, ordinal = place_of([*filter(library_of, found.inputs), *(x for x in passed if type(x) is np.ndarray)])
    if options.device == "cpu":
        raise DeviceError(f"a function for the CPU cannot take the arrays of {library.name}", help="leave out device=")
    adapter = found.traced.adapter
    copies = [each.position for each in adapter.fetchers if isinstance(each, Copy)] if adapter else []
    if any(library_of(found.inputs[at]) for at in copies) or (adapter and adapter.swapped):
        raise UnsupportedError("arrays on a GPU cannot be misaligned, byte-swapped or interleaved with a written one")
    return dataclasses.replace(options, device=f"cuda:{ordinal}")


def _is_passed(source: Source) -> bool:
    while isinstance(source, Attribute | Item):
        source = source.owner
    return isinstance(source, Argument)


def as_numpy(found: Capture) -> list[Any]:
    """The inputs, for looking at their layouts. A scalar's value may be read too."""
    return without_device_values([library.proxy(x) if (library := library_of(x)) else x for x in found.inputs])


def resident_call(found: Capture, program: Any) -> Callable[..., Any]:
    """What takes the capture's inputs, in place of `Traced.adapt`."""
    if adapter := found.traced.adapter:
        return _AdaptedCall(program, found.inputs, adapter)
    written = [at for at, passing in enumerate(found.traced.convention.params) if passing.written]
    return ResidentCall(program, found.inputs, written)


class _AdaptedCall(ResidentCall):
    """The adapter works on proxies. Those of its results, views included, are then turned back."""

    def __init__(self, program: Any, examples: Sequence[Any], adapter: Adapter) -> None:
        super().__init__(program, examples, adapter.written)
        self.adapter, fetchers = adapter, [adapter.fetchers[at] for at in program.arrays]
        firsts = [each.group.positions[0] if isinstance(each, GroupMemory) else _position(each) for each in fetchers]
        self.copied = [at for at, first in zip(program.arrays, firsts, strict=True) if not library_of(examples[first])]

    def run(self, proxies: list[Any], arguments: Sequence[Any], ordinal: int) -> Any:
        library = self.library
        owners = {id(proxies[at]): (proxies[at], arguments[at]) for at, _ in self.types}

        def call(*prepared: Any) -> Any:
            results = self.program.run(list(prepared), self.copied, library, ordinal)
            if results is NotImplemented:
                return results
            shown = [library.proxy(each) if library_of(each) else each for each in results]
            owners.update({id(proxy): (proxy, real) for proxy, real in zip(shown, results, strict=True)})
            return shown

        def restored(result: Any) -> Any:
            base = result
            while base is not None and id(base) not in owners:
                base = getattr(base, "base", None)
            if base is None:
                return result
            return owners[id(base)][1] if base is result else library.view(owners[id(base)][1], result)

        results = self.adapter.run(call, proxies)
        return results if results is NotImplemented else tuple(map(restored, results))


def _position(fetcher: object) -> int:
    assert isinstance(fetcher, Direct | Copy)
    return fetcher.position
