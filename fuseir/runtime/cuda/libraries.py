"""The arrays of CuPy and torch. Neither is imported here: whoever has such an array has done that.

A *proxy* is a NumPy array with the address, type and strides of one on a device. All that checks layouts and
overlap then works on it as it is. Its elements must never be touched.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fuseir.errors import AllocationError, DeviceError
from fuseir.ir.types import DType

Array = np.ndarray[Any, Any]

# NumPy takes a null buffer for none, so this one starts a little later.
_LOWEST = 256
_ALL_MEMORY: Any = (ctypes.c_char * (1 << 60)).from_address(_LOWEST)


def proxy_at(address: int, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int]) -> Array:
    return np.ndarray(shape, dtype, _ALL_MEMORY, address and address - _LOWEST, strides)


def without_device_values(arguments: Sequence[Any]) -> list[Any]:
    """For code that reads scalars, but only the layouts of arrays: each proxy of rank 0 becomes a zero."""
    is_scalar_proxy = [type(x) is np.ndarray and not x.ndim and x.base is _ALL_MEMORY for x in arguments]
    return [np.zeros_like(x) if is_hidden else x for x, is_hidden in zip(arguments, is_scalar_proxy, strict=True)]


class Library(Protocol):
    name: str
    follows_numpy: bool  # NumPy code means the same on its arrays

    def ordinal(self, array: Any) -> int:
        """Of its GPU; negative if it is on none."""

    def stream(self, ordinal: int) -> int:
        """The caller's current one."""

    def proxy(self, array: Any) -> Array: ...

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any], ordinal: int) -> tuple[Any, int]:
        """A C-ordered array, and its address. The device's context is current."""

    def view(self, owner: Any, like: Array) -> Any:
        """An array for a proxy that lies inside the memory of `owner`."""

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        """On the library's current GPU."""

    def copy(self, array: Any) -> Any: ...

    def note_write(self, array: Any) -> None: ...


class _CuPy:
    name, follows_numpy = "CuPy", True

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._array, self._stream_of = cupy, cupy.ndarray, cupy.cuda.get_current_stream

    def ordinal(self, array: Any) -> int:
        return int(array.data.device_id)

    def stream(self, ordinal: int) -> int:
        return int(self._stream_of(ordinal).ptr)

    def proxy(self, array: Any) -> Array:
        return proxy_at(array.data.ptr, array.shape, array.dtype, array.strides)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any], ordinal: int) -> tuple[Any, int]:
        array = self._array(shape, dtype)
        return array, array.data.ptr

    def view(self, owner: Any, like: Array) -> Any:
        start = owner.data + (like.ctypes.data - owner.data.ptr) if like.size else owner.data
        return self._array(like.shape, like.dtype, start, like.strides)

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        return self._cupy.zeros(shape, dtype)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def note_write(self, array: Any) -> None:
        """CuPy keeps no track of writes."""


class _Torch:
    name, follows_numpy = "torch", False

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._theirs = {dtype.numpy: getattr(torch, dtype.numpy.name, None) for dtype in DType}
        self._ours = {theirs: ours for ours, theirs in self._theirs.items()}

    def ordinal(self, array: Any) -> int:
        return int(array.get_device()) if array.is_cuda else -1

    def stream(self, ordinal: int) -> int:
        return int(self._torch.cuda.current_stream(ordinal).cuda_stream)

    def proxy(self, array: Any) -> Array:
        dtype = self._ours.get(array.dtype)
        if dtype is None or array.layout is not self._torch.strided:
            raise DeviceError(f"NumPy has no array like a {array.layout} tensor of {array.dtype}")
        if array.requires_grad and self._torch.is_grad_enabled():
            raise DeviceError("torch cannot differentiate compiled code", help="pass tensor.detach()")
        if array.is_conj() or array.is_neg():
            raise DeviceError("a tensor holds a pending conjugation", help="pass its resolve_conj().resolve_neg()")
        return proxy_at(array.data_ptr(), array.shape, dtype, [step * dtype.itemsize for step in array.stride()])

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any], ordinal: int) -> tuple[Any, int]:
        try:
            tensor = self._torch.empty(shape, dtype=self._theirs[dtype], device=ordinal)
        except RuntimeError as error:
            raise AllocationError(str(error)) from error
        return tensor, tensor.data_ptr()

    def view(self, owner: Any, like: Array) -> Any:
        """torch has no negative strides, so a reversed view becomes a copy."""
        reversed_axes = tuple(axis for axis, step in enumerate(like.strides) if step < 0)
        like = np.flip(like, reversed_axes) if reversed_axes else like
        storage, item = owner.untyped_storage(), like.itemsize
        start = (like.ctypes.data - storage.data_ptr()) // item if like.size else 0
        tensor = self._torch.empty(0, dtype=self._theirs[like.dtype], device=owner.device)
        tensor.set_(storage, start, like.shape, [abs(step) // item for step in like.strides])
        return tensor.flip(reversed_axes) if reversed_axes else tensor

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        return self._torch.zeros(shape, dtype=self._theirs[dtype], device="cuda")

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self._torch.contiguous_format)

    def note_write(self, array: Any) -> None:
        """So that torch notices if a value that it saved for a gradient has changed."""
        self._torch.autograd.graph.increment_version(array)


_KNOWN = (("cupy", "ndarray", _CuPy), ("torch", "Tensor", _Torch))
_libraries: dict[type, Library] = {}  # by the base class of their arrays


def library_of(value: Any) -> Library | None:
    """None unless it is an array on a GPU."""
    for name, class_name, make in _KNOWN:
        base = getattr(sys.modules.get(name), class_name, None)
        if isinstance(base, type) and issubclass(type(value), base):
            library = _libraries.get(base) or _libraries.setdefault(base, make(sys.modules[name]))
            return library if library.ordinal(value) >= 0 else None
    return None


def place_of(arrays: Sequence[Any]) -> tuple[Library, int]:
    """The library and the GPU that all of these share."""
    libraries = [library_of(array) for array in arrays]
    places = {(each, each.ordinal(array) if each else 0) for each, array in zip(libraries, arrays, strict=True)}
    library, ordinal = next(iter(places))
    if len(places) > 1 or not library:
        found = sorted(f"{each.name} on GPU {at}" if each else "NumPy on the CPU" for each, at in places)
        raise DeviceError(
            f"the arrays of one call are on different devices: {' and '.join(found)}",
            help="move them to one, as with cupy.asarray(x) or tensor.to(device)",
        )
    return library, ordinal
