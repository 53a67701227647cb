"""The state of a generator, as an array over the generator's own memory.

An *engine* is the object that holds the bits: one of NumPy's bit generators, or a `random.Random`. No layout is
assumed: a sample of each class is given a known state, and its memory is searched for each field.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import sys
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

PYTHON, MODERN, LEGACY = "Random", "Generator", "RandomState"
BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
TWISTER_WORDS = 624
_SPARE = struct.Struct("qd")
_CACHED_VIEWS = 32  # making one takes far longer than a short call


def class_named(name: str) -> Any:
    """None unless its module is loaded, and so could have made an object."""
    return getattr(sys.modules.get("random" if name == PYTHON else "numpy.random"), name, None)


def name_of(cls: type) -> str | None:
    """Of a generator's or an engine's class. A subclass has none, since it may draw in its own way."""
    name = vars(type)["__name__"].__get__(cls)
    return name if name in (PYTHON, MODERN, LEGACY, *BIT_GENERATORS) and class_named(name) is cls else None


@dataclass(frozen=True)
class Layout:
    start: int  # in the object
    length: int  # in bytes
    places: Mapping[str, int]  # of each field, from `start`


def _numbers(count: int, bits: int) -> list[int]:
    return [0x9E3779B97F4A7C15 * (at + 1) ** 3 % 2**bits for at in range(count)]


def _sample(name: str) -> tuple[Any, dict[str, bytes]]:
    """An object of the class, and the bytes of the fields that it has been given."""
    sample, key, words = class_named(name)(0), _numbers(TWISTER_WORDS, 32), _numbers(11, 64)
    packed_key = struct.pack(f"{TWISTER_WORDS}I", *key)
    if name == PYTHON:
        sample.setstate((sample.VERSION, (*key, 555), None))
        return sample, {"key": packed_key, "position": struct.pack("i", 555)}
    if name == LEGACY:
        sample.set_state({**sample.get_state(legacy=False), "has_gauss": 1, "gauss": 0.1})
        return sample, {"spare": _SPARE.pack(1, 0.1)}
    if name == "MT19937":
        sample.state = {**sample.state, "state": {"key": np.array(key, np.uint32), "pos": 555}}
        return sample, {"key": packed_key, "position": struct.pack("i", 555)}
    state = {**sample.state, "has_uint32": 1, "uinteger": key[0]}
    if name == "SFC64":
        state["state"], fields = {"state": np.array(words[:4], np.uint64)}, {"words": words[:4]}
    elif name == "Philox":
        fields = {"counter": words[:4], "key": words[4:6], "buffer": [3, *words[6:10]]}
        state["state"] = {each: np.array(fields[each], np.uint64) for each in ("counter", "key")}
        state |= {"buffer_pos": 3, "buffer": np.array(words[6:10], np.uint64)}
    else:
        state["state"] = {"state": words[0] + (words[1] << 64), "inc": words[2] + (words[3] << 64)}
        fields = dict(zip(("low", "high", "step_low", "step_high"), ([word] for word in words), strict=False))
    sample.state = state
    packed = {field: struct.pack(f"{len(values)}Q", *values) for field, values in fields.items()}
    return sample, {**packed, "half": struct.pack("iI", 1, key[0])}


@functools.cache
def layout_of(name: str) -> Layout | None:
    """Of an engine, or of the spare Gaussian of a `RandomState`. None if the fields are not found, or not alone."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little":
        return None
    try:
        sample, fields = _sample(name)
    except (KeyError, TypeError, ValueError):
        return None
    memory, places = ctypes.string_at(id(sample), type(sample).__basicsize__), dict[str, int]()
    for field, value in fields.items():
        # A small number may also occur by chance, but not beside the field before it.
        near = range(places["key"] - 4, places["key"] + len(fields["key"]) + 1) if field == "position" else None
        found = [at for at in range(0, len(memory), 4) if memory.startswith(value, at) and (not near or at in near)]
        if len(found) != 1:
            return None
        places[field] = found[0]
    start, stop = min(places.values()), max(at + len(fields[field]) for field, at in places.items())
    # The bytes between the fields are copied with them, so they must be no pointers.
    if sum(memory[start:stop]) != sum(map(sum, fields.values())):
        return None
    return Layout(start, stop - start, {field: at - start for field, at in places.items()})


class Memory:
    """The base of a view. It keeps the owner alive."""

    def __init__(self, owner: Any, lock: Any) -> None:
        layout = layout_of(type(owner).__name__)
        assert layout
        self.owner, self.lock = owner, lock
        data, shape = (id(owner) + layout.start, False), (layout.length // 4,)
        self.__array_interface__ = {"version": 3, "data": data, "shape": shape, "typestr": "<u4"}


# Python's own generator has no lock, since it counts on the GIL.
_locks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=_CACHED_VIEWS)
def view_of(owner: Any) -> Array:
    """The state of an engine, or the spare Gaussian of a `RandomState`: a flag, and from byte 8 the number."""
    name = type(owner).__name__
    lock = _locks.setdefault(owner, threading.RLock()) if name == PYTHON else getattr(owner, "lock", None)
    return np.asarray(Memory(owner, lock))


def _forget_locks() -> None:
    """A child would otherwise inherit one from a thread that it does not have."""
    _locks.clear()
    view_of.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


# A `random.Random` keeps its spare Gaussian in an attribute. These convert between that and the layout of NumPy's.


def new_spare(number: float | None = None) -> Array:
    pack_spare(words := np.empty(_SPARE.size // 4, np.uint32), number)
    return words


def pack_spare(words: Array, number: float | None) -> None:
    _SPARE.pack_into(words.data, 0, number is not None, 0.0 if number is None else number)


def unpack_spare(words: Array) -> float | None:
    is_there, number = _SPARE.unpack(words.data)
    return number if is_there else None
