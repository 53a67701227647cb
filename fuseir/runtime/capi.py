"""What the native entry needs of CPython and NumPy, and the proof that their objects look as it expects."""

from __future__ import annotations

import ctypes
import importlib
import struct
import sys
from ctypes import c_char_p, c_int32, c_int64, c_void_p, py_object
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from fuseir.ir.types import DType
from fuseir.runtime.records import ARRAY, ARRAY_FLAGS, OBJECT, TUPLE, TUPLE_ITEMS

# Places in NumPy's table of C functions, which are fixed for all of NumPy 2.
_NUMPY_FUNCTIONS = {
    "PyArray_CopyInto": 50,
    "PyArray_DescrFromScalar": 57,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
}
_DEFAULT_HANDLER = 306
_METH_NOARGS, _METH_O = 4, 8
_NO_PROFILER = [].clear  # it gives None
_WORD = 8


def python_function(name: str, returns: Any, *params: Any) -> Any:
    """With a prototype of its own: those on `ctypes.pythonapi` are shared with every other library."""
    return ctypes.PYFUNCTYPE(returns, *params)((name, ctypes.pythonapi))


def numpy_extension() -> Any:
    return importlib.import_module("numpy._core._multiarray_umath")


def numpy_symbols() -> dict[str, int]:
    table = _numpy_table()
    return {name: _word(table, at) for name, at in _NUMPY_FUNCTIONS.items()} | {"numpy_scalar_type": id(np.generic)}


def profiler_symbols() -> dict[str, int]:
    """A C function of two objects that gives None while no profiler is on."""
    query, argument = _profiler_query()
    address = python_function("PyCFunction_GetFunction", c_void_p, py_object)(query)
    return {"current_profiler": address, "profiler_module": id(query.__self__), "profiler_argument": id(argument)}


def _profiler_query() -> tuple[Any, int | None]:
    monitoring = getattr(sys, "monitoring", None)
    query, argument = (monitoring.get_tool, monitoring.PROFILER_ID) if monitoring else (sys.getprofile, None)
    get_flags = python_function("PyCFunction_GetFlags", c_int32, py_object)
    is_plain = isinstance(query, BuiltinFunctionType) and get_flags(query) in (_METH_NOARGS, _METH_O)
    return (query, argument) if is_plain else (_NO_PROFILER, None)


def layouts_hold() -> bool:
    if sys.implementation.name != "cpython" or not np.__version__.startswith("2."):
        return False
    # The sizes come first, so that nothing below reads past an object.
    if ctypes.sizeof(c_void_p) != _WORD or np.ndarray.__basicsize__ < _WORD * len(ARRAY.fields):
        return False
    return _tuples_hold() and _scalars_hold() and _arrays_hold()


def _tuples_hold() -> bool:
    sample = (int, float, str)
    items = [_word(id(sample), TUPLE_ITEMS + at) for at in range(len(sample))]
    return _word(id(sample), TUPLE.places()["length"]) == len(sample) and items == list(map(id, sample))


def _scalars_hold() -> bool:
    samples: list[tuple[Any, bytes]] = [(1.5, struct.pack("d", 1.5)), (2 + 3j, struct.pack("dd", 2, 3))]
    samples += [(scalar, scalar.tobytes()) for scalar in (dtype.numpy.type(3) for dtype in DType)]
    places = OBJECT.places()
    return all(
        _word(id(sample), places["type"]) == id(type(sample))
        and ctypes.string_at(id(sample) + _WORD * places["value"], len(expected)) == expected
        for sample, expected in samples
    )


def _arrays_hold() -> bool:
    owner = np.zeros((5, 6), np.float32)
    view = owner[1:, ::-2]
    view.flags.writeable = False
    unaligned = np.zeros(9, np.uint8)[1:].view(np.float32)
    default_handler = _word(_word(_numpy_table(), _DEFAULT_HANDLER), 0)
    handler_holds = _word(id(owner), ARRAY.places()["handler"]) == default_handler
    return handler_holds and all(map(_array_holds, (owner, view, unaligned)))


def _array_holds(array: np.ndarray[Any, Any]) -> bool:
    word = {field: _word(id(array), at) for at, field in enumerate(ARRAY.fields)}
    rank, flags = (c_int32(word[field]).value for field in ("rank", "flags"))
    return (
        (word["data"], rank, word["dtype"]) == (array.ctypes.data, array.ndim, id(array.dtype))
        and all(bool(flags & bit) == array.flags[name] for name, bit in ARRAY_FLAGS.items())  # type: ignore[index]
        and tuple(_word(word["shape"], axis) for axis in range(rank)) == array.shape
        and tuple(_word(word["strides"], axis) for axis in range(rank)) == array.strides
    )


def _numpy_table() -> int:
    unwrap = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    return int(unwrap(numpy_extension()._ARRAY_API, None))


def _word(address: int, index: int) -> int:
    return c_int64.from_address(address + _WORD * index).value
