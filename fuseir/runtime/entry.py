"""From object code to a builtin function."""

from __future__ import annotations

import array
import sys
from collections.abc import Callable, Mapping
from ctypes import c_void_p, py_object
from typing import Any, cast

import numpy as np

from fuseir.ir.convention import PYTHON_TYPES, Convention, Holder, Passing
from fuseir.ir.frame import FrameLayout
from fuseir.runtime import capi
from fuseir.runtime.core import core
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart, code_of
from fuseir.runtime.portable import portable_entry
from fuseir.runtime.program import Fail, Library, Program
from fuseir.runtime.records import PASSING, SIGNATURE
from fuseir.runtime.routines import Routines

ENTRY_FILES = ("arguments", "entry", "binding", "sieves", "shortcut", "numbers", "routines")
_LIBRARY = sys.intern("library")  # the attribute of a `Program`


def load(
    object_code: bytes,
    convention: Convention,
    *,
    fail: Fail,
    library: Library,
    imports: Mapping[str, int] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Callable[..., Any]:
    """The function gives a tuple of results, or NotImplemented for arguments that are not this program's.

    `fail(number, shown)` makes the exception for a failed check. `library(number, inputs, outputs)`
    runs a routine, and must keep none of the arrays. `imports` adds to what the core offers.
    The code is unloaded when the function dies.
    """
    if isinstance(library, Routines) and library.routines and (part := _native_entry()):
        imports = {**(imports or {}), "fuseir_library": part.addresses["fuseir_call_routine"]}
    program = Program(object_code, fail, library, imports, labels)
    return builtin("fuseir_method", (_signature(program, convention), program)) or portable_entry(program, convention)


def builtin(method: str, self: tuple[Any, ...]) -> Callable[..., Any] | None:
    """The function for a PyMethodDef of the native entry, if this interpreter can use it."""
    part = _native_entry()
    if part is None:
        return None
    new_builtin = capi.python_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
    return cast(Callable[..., Any], new_builtin(part.addresses[method], self, None))


@once
def _native_entry() -> NativePart | None:
    if not capi.layouts_hold():
        return None
    offered = core().addresses
    # Its reference is never given back: results hold the capsule until the process ends.
    new_capsule = capi.python_function("PyCapsule_New", c_void_p, c_void_p, c_void_p, c_void_p)
    capsule = new_capsule(offered["fuseir_memory_handler"], offered["fuseir_handler_capsule_name"], None)
    imports = (
        offered
        | capi.numpy_symbols()
        | capi.profiler_symbols()
        | {"handler_capsule": capsule, "name_of_library": id(_LIBRARY)}
    )
    return NativePart(ENTRY_FILES, imports)


def _signature(program: Program, convention: Convention) -> bytes:
    layout = FrameLayout.of(convention)
    passings = (*convention.params, *convention.results)
    words = SIGNATURE.pack(
        run=program.run_address,
        params=len(convention.params),
        results=len(convention.results),
        slots=layout.slots,
        writes=any(passing.written for passing in convention.params),
    )
    orders: list[int] = []
    for at, (passing, slot) in enumerate(zip(passings, (*layout.params, *layout.results), strict=True)):
        words += PASSING.pack(
            holder=code_of(passing.holder),
            type=id(_python_type(passing)),
            dtype=id(passing.dtype.numpy),
            shift=passing.dtype.bytes.bit_length() - 1,
            rank=passing.rank,
            order=(len(passings) - at) * len(PASSING.fields) + len(orders),
            packing=code_of(passing.packing),
            written=passing.written,
            refuses_twins=passing.refuses_twins,
            slot=slot,
        )
        orders += passing.order
    return array.array("q", words + orders).tobytes()


def _python_type(passing: Passing) -> type:
    if passing.holder is Holder.PYTHON:
        return PYTHON_TYPES[passing.dtype]
    return np.ndarray if passing.holder is Holder.ARRAY else cast(type, passing.dtype.numpy.type)
