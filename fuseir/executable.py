"""Object code with the little that Python must know to run it, in a form that the disk cache can hold."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fuseir.errors import Location, ShapeError, failed_check
from fuseir.ir.convention import Convention
from fuseir.ir.core import Function, Op
from fuseir.ir.frame import inner_loop_symbol
from fuseir.linking import routines_for
from fuseir.ops.callbacks import CALLBACK, callbacks_of
from fuseir.ops.foreign_ufuncs import ufunc, ufunc_named
from fuseir.ops.library import bound_reference, method_in_place, on_numbers
from fuseir.ops.random import builds, draws
from fuseir.runtime import entry, inner_loops
from fuseir.runtime.program import Fail
from fuseir.runtime.routines import Routine, Routines

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Executable:
    # Takes the arguments and gives a tuple of results. If they do not fit the convention, the
    # parameters' shapes or an `assume`, it does nothing and gives NotImplemented.
    call: Callable[..., Any]
    compiled: bool  # false if the code came from the disk cache


@dataclass(frozen=True)
class Image:
    """Source locations are held as numbers, so code is reused after its lines have moved."""

    object_code: bytes
    checks: list[tuple[str, str, int, int]]  # error, message, sizes shown, place
    routines: list[tuple[str, dict[str, Any], int]]  # op, attributes, place
    device: dict[str, Any] | None = None  # the fields of a `DeviceImage`
    labels: dict[str, str] | None = None  # for `perf`. They name lines, so the disk cache does not hold them

    @staticmethod
    def places(function: Function) -> dict[Location | None, int]:
        found = dict.fromkeys([None, *(op.location for op in function.body.walk())])
        return {location: number for number, location in enumerate(found)}

    @staticmethod
    def of(code: bytes, checks: Sequence[Op], routines: Sequence[Op], places: Mapping[Location | None, int]) -> Image:
        return Image(
            code,
            [(op.attrs["error"], op.attrs["message"], len(op.attrs["shown"]), places[op.location]) for op in checks],
            [
                (op.name, {**op.attrs, **dict.fromkeys(op.attrs.keys() & {"results"})}, places[op.location])
                for op in routines
            ],
        )

    def to_bytes(self) -> bytes:
        return json.dumps([self.checks, self.routines, self.device]).encode() + b"\0" + self.object_code

    @staticmethod
    def from_bytes(payload: bytes) -> Image:
        tables, _, object_code = payload.partition(b"\0")
        return Image(object_code, *json.loads(tables))

    def _failure(self, locations: Sequence[Location | None]) -> Fail:
        checks = self.checks

        def fail(number: int, shown: Sequence[int]) -> BaseException:
            error, message, count, place = checks[number - 1]
            return failed_check(error, message, shown[:count], locations[place])

        return fail

    def load_for_gpu(self, function: Function, convention: Convention, ordinal: int) -> Callable[..., Any]:
        from fuseir.runtime.cuda.calls import DeviceProgram
        from fuseir.runtime.cuda.modules import DeviceImage

        assert self.device
        fail, shapes = self._failure(list(self.places(function))), [result.shape for result in function.results]
        image = DeviceImage(**self.device)
        return DeviceProgram(self.object_code, image, convention, fail, function.dims, shapes, ordinal)

    def load(self, function: Function, convention: Convention) -> Callable[..., Any]:
        locations = list(self.places(function))
        callbacks = callbacks_of(function)

        def routine(name: str, attrs: Mapping[str, Any], place: int) -> Routine:
            if name == draws.draw.name:
                return _routine(name, draws.in_numpy(**attrs), locations[place], None)
            bound = partial(callbacks[attrs["name"]], **attrs) if name == CALLBACK else bound_reference(name, attrs)
            made = _routine(name, bound, locations[place], method_in_place(name, attrs))
            return made._replace(on_numbers=on_numbers(attrs["name"])) if name == "routine" else made

        library = Routines(tuple(routine(*each) for each in self.routines))
        loops = {
            inner_loop_symbol(**attrs): inner_loops.address_of(ufunc_named(attrs["name"]), attrs["loop"])
            for name, attrs, _ in self.routines
            if name == ufunc.name
        }
        fail, imports = self._failure(locations), {**routines_for(self.object_code), **loops}
        imports |= builds.imports_of(self.object_code)
        return entry.load(self.object_code, convention, fail=fail, library=library, imports=imports, labels=self.labels)


def _routine(
    name: str, function: Callable[..., Any], location: Location | None, in_place: Callable[[Array], None] | None
) -> Routine:
    def store(returned: Any, outputs: Sequence[Array]) -> None:
        results = list(map(np.asarray, returned if isinstance(returned, tuple) else (returned,)))
        found, declared = [(x.dtype, x.shape) for x in results], [(x.dtype, x.shape) for x in outputs]
        if found != declared:
            texts = [", ".join(f"{dtype}{list(shape)}" for dtype, shape in side) for side in (found, declared)]
            raise ShapeError(f"{name} gave {texts[0]}, not {texts[1]}", location)
        for output, result in zip(outputs, results, strict=True):
            output[...] = result

    def fill(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        x, output = inputs[0], outputs[0]
        if in_place and len(inputs) == len(outputs) == 1 and x.shape == output.shape and x.dtype == output.dtype:
            output[...] = x
            in_place(output)
        else:
            store(function(*inputs), outputs)

    # Native code hands a list on to `fill`, since it is no result that it could copy.
    return Routine(lambda *inputs: list(inputs), fill) if in_place else Routine(function, store)
