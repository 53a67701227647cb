"""Object code with the little that Python must know to run it, in a form that the disk cache can hold."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.errors import Location, ShapeError, failed_check
from fuseir.ir.convention import Convention
from fuseir.ir.core import Function, Op
from fuseir.ops import OPS
from fuseir.runtime import entry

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
        return json.dumps([self.checks, self.routines]).encode() + b"\0" + self.object_code

    @staticmethod
    def from_bytes(payload: bytes) -> Image:
        tables, _, object_code = payload.partition(b"\0")
        return Image(object_code, *json.loads(tables))

    def load(self, convention: Convention, locations: Sequence[Location | None], compiled: bool) -> Executable:
        checks, routines = self.checks, self.routines

        def fail(number: int, shown: Sequence[int]) -> BaseException:
            error, message, count, place = checks[number - 1]
            return failed_check(error, message, shown[:count], locations[place])

        def library(number: int, inputs: list[Array], outputs: list[Array]) -> None:
            name, attrs, place = routines[number]
            reference = OPS[name].reference
            assert reference
            with np.errstate(all="ignore"):
                returned = reference(*inputs, **attrs)
            results = [np.asarray(each) for each in (returned if isinstance(returned, tuple) else (returned,))]
            found, declared = ([f"{each.dtype}{list(each.shape)}" for each in side] for side in (results, outputs))
            if found != declared:
                raise ShapeError(f"{name} gave {', '.join(found)}, not {', '.join(declared)}", locations[place])
            for output, result in zip(outputs, results, strict=True):
                output[...] = result

        return Executable(entry.load(self.object_code, convention, fail=fail, library=library), compiled)
