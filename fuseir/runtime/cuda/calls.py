"""Calls a program for a GPU: with arrays that are there already, or with NumPy arrays that it copies in and out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fuseir.ir.convention import Convention, Holder, Passing
from fuseir.ir.cuda_frame import host_convention, is_on_device
from fuseir.ir.sizes import Shape
from fuseir.runtime import entry
from fuseir.runtime.cuda.devices import Device, Stream, device_of
from fuseir.runtime.cuda.driver import Driver, current_driver
from fuseir.runtime.cuda.libraries import Library, proxy_at
from fuseir.runtime.cuda.modules import DeviceImage, Module
from fuseir.runtime.portable import writes_are_apart
from fuseir.runtime.program import Array, Fail

_REMEMBERED_SHAPES = 64


class DeviceProgram:
    """Called, it is like a program for the CPU. `run` is for arrays on the device."""

    def __init__(
        self,
        object_code: bytes,
        image: DeviceImage,
        convention: Convention,
        fail: Fail,
        dims: Mapping[str, tuple[int, int]],
        shapes: Sequence[Shape],
        ordinal: int,
    ) -> None:
        """`shapes` are the results'. NumPy arrays are copied to the GPU with this `ordinal`."""
        driver = self._driver = current_driver()
        self._image, self.convention, self._ordinal = image, convention, ordinal
        self.arrays = [at for at, each in enumerate(convention.params) if each.holder is Holder.ARRAY]
        self._modules: dict[Device, Module] = {}
        self._native = entry.load(
            object_code,
            host_convention(convention),
            fail=fail,
            library=partial(_serve, driver, self._modules),
            imports=driver.addresses,
        )
        self._dims = list(dims.values())
        self._on_device = [each for each in convention.results if is_on_device(each)]
        self._foreseen = lru_cache(_REMEMBERED_SHAPES)(_shapes_of_results(convention, list(dims), shapes))

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self.convention.params):
            return NotImplemented
        return self.run(list(arguments), self.arrays, None, self._ordinal)

    def run(self, arguments: list[Any], copied: Sequence[int], library: Library | None, ordinal: int) -> Any:
        """The arguments at the positions `copied` are NumPy arrays, and all other arrays are proxies.

        Gives arrays of the library, or of NumPy if there is none; or NotImplemented.
        """
        device = device_of(self._driver, ordinal)
        with device:
            stream = device.stream(library.stream(ordinal) if library else 0)
            if not copied:
                return self._run(arguments, stream, library)
            params = self.convention.params
            if not all(params[at].takes(arguments[at]) for at in copied):
                return NotImplemented
            if not writes_are_apart([arguments[at] for at in copied], [params[at].written for at in copied]):
                return NotImplemented
            with ExitStack() as afterwards:
                for at in copied:
                    arguments[at] = _copy_in(arguments[at], params[at], stream, afterwards)
                return self._run(arguments, stream, library)

    def module(self, stream: Stream) -> Module:
        """Its kernels on the stream's device, which are loaded on first use."""
        return self._modules.get(stream.device) or self._modules.setdefault(stream.device, Module(self._image, stream))

    def _run(self, arguments: list[Any], stream: Stream, library: Library | None) -> Any:
        module = self.module(stream)
        if self._image.has_products:
            stream.open_blas()
        offered = (
            self._offer(arguments, library, stream.device.ordinal) if library else [(None, 0)] * len(self._on_device)
        )
        words = self._native(*arguments, stream.record, module.handles, *[address for _, address in offered])
        if words is NotImplemented:
            return words
        results: list[Any] = []
        strays, at, offers = [], 0, iter(offered)
        for passing in self.convention.results:
            found = words[at]
            if passing.holder is not Holder.PYTHON:
                array, address = next(offers)
                if found != address:
                    strays.append((len(results), passing, found, words[at + 1 : at + 1 + passing.rank]))
                found = array
            results.append(found)
            at += 1 + passing.rank
        if strays:
            with ExitStack() as afterwards:
                for _, _, address, _ in strays:
                    afterwards.callback(stream.free, address)
                for position, passing, address, shape in strays:
                    results[position] = _copy_out(passing, address, shape, stream, library)
        return tuple(results)

    def _offer(self, arguments: Sequence[Any], library: Library, ordinal: int) -> list[tuple[Any, int]]:
        """The library's own memory for each result whose shape the arguments tell, so that it needs no copy."""
        try:
            shapes = self._foreseen(*[arguments[position].shape[axis] for position, axis in self._dims])
            return [
                (None, 0) if shape is None else _empty(library, passing, shape, ordinal)
                for passing, shape in zip(self._on_device, shapes, strict=True)
            ]
        except (AttributeError, IndexError, MemoryError):  # the program will refuse such arguments, or say what fails
            return [(None, 0)] * len(self._on_device)


def _serve(driver: Driver, modules: Mapping[Device, Module], request: int, *_: object) -> None:
    """What the native code calls back for."""
    if request > 0:
        driver.fail(request)
    for module in list(modules.values()):
        module.fill(-request)


def _shapes_of_results(
    convention: Convention, names: Sequence[str], shapes: Sequence[Shape]
) -> Callable[..., list[tuple[int, ...] | None]]:
    on_device = [shape for shape, passing in zip(shapes, convention.results, strict=True) if is_on_device(passing)]

    def foresee(*extents: int) -> list[tuple[int, ...] | None]:
        dims = dict(zip(names, extents, strict=True))
        found = [[size.evaluate(dims) if size.symbols <= dims.keys() else -1 for size in shape] for shape in on_device]
        return [tuple(shape) if min(shape, default=0) >= 0 and math.prod(shape) < 2**56 else None for shape in found]

    return foresee


def _dense_strides(passing: Passing, shape: Sequence[int]) -> list[int]:
    strides, step = [0] * passing.rank, passing.dtype.bytes
    for axis in reversed(passing.order):
        strides[axis], step = step, step * max(1, shape[axis])
    return strides


def _empty(library: Library, passing: Passing, shape: Sequence[int], ordinal: int) -> tuple[Any, int]:
    if passing.is_c_ordered:
        return library.empty(shape, passing.dtype.numpy, ordinal)
    flat, address = library.empty((math.prod(shape),), passing.dtype.numpy, ordinal)
    return library.view(flat, proxy_at(address, shape, passing.dtype.numpy, _dense_strides(passing, shape))), address


def _copy_in(array: Array, passing: Passing, stream: Stream, afterwards: ExitStack) -> Array:
    """Gives a proxy. A write comes back even if the program raises after it, as in NumPy."""
    ordered = array.transpose(passing.order)
    dense = np.asarray(ordered, order="C")
    address = stream.allocate(dense.nbytes)
    afterwards.callback(stream.free, address)
    stream.upload(address, dense)
    if passing.written:
        if dense is not ordered:
            afterwards.callback(np.copyto, ordered, dense)
        afterwards.callback(stream.download, dense, address)
    return proxy_at(address, array.shape, array.dtype, _dense_strides(passing, array.shape))


def _copy_out(passing: Passing, address: int, shape: Sequence[int], stream: Stream, library: Library | None) -> Any:
    if library:
        array, target = _empty(library, passing, shape, stream.device.ordinal)
        stream.copy(target, address, math.prod(shape) * passing.dtype.bytes)
        return array
    array = np.ndarray(shape, passing.dtype.numpy, strides=_dense_strides(passing, shape))
    stream.download(array, address)
    return array if passing.holder is Holder.ARRAY else array[()]
