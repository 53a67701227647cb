"""As much of CuPy's interface as fuseir and its tests use, over the simulator's memory."""

import contextlib
import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np

from fuseir.ir.types import DType
from fuseir.runtime.cuda.devices import device_of
from fuseir.runtime.cuda.driver import current_driver
from fuseir.runtime.cuda.fibers import DEVICE_OFFSET
from fuseir.runtime.cuda.libraries import proxy_at
from fuseir.runtime.program import view_of

_current = SimpleNamespace(device=0, stream=0)
_handles = itertools.count(100)


@contextlib.contextmanager
def _on_device(ordinal):
    before, _current.device = _current.device, ordinal
    yield
    _current.device = before


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = next(_handles)

    def __enter__(self):
        self._before, _current.stream = _current.stream, self.ptr

    def __exit__(self, *_):
        _current.stream = self._before

    def synchronize(self):
        current_driver().call("cuStreamSynchronize", self.ptr)


cuda = SimpleNamespace(
    get_current_stream=lambda device=-1: SimpleNamespace(ptr=_current.stream),
    Stream=Stream,
    Device=_on_device,
    runtime=SimpleNamespace(getDeviceCount=lambda: 2),
)


@dataclasses.dataclass
class MemoryPointer:
    ptr: int
    device_id: int

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset, self.device_id)


class ndarray:
    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.shape, self.dtype, self.ndim = tuple(shape), np.dtype(dtype), len(shape)
        self.strides = strides or proxy_at(0, shape, self.dtype, None).strides
        if memptr is None:
            contexts = current_driver().simulator._contexts()
            device = device_of(current_driver(), contexts[-1] - 1 if contexts else _current.device)
            with device:
                count = self.dtype.itemsize * int(np.prod(shape))
                memptr = MemoryPointer(device.stream(_current.stream).allocate(count), device.ordinal)
        self.data = memptr

    def _on_the_host(self):
        """Its very memory, once the current stream has run."""
        current_driver().call("cuStreamSynchronize", _current.stream)
        steps = [stride // self.dtype.itemsize for stride in self.strides]
        return view_of(self.data.ptr - DEVICE_OFFSET, DType.of(self.dtype), self.shape, steps, writeable=True)

    def _view(self, like):
        return ndarray(
            like.shape, like.dtype, self.data + (like.ctypes.data + DEVICE_OFFSET - self.data.ptr), like.strides
        )

    def get(self):
        return self._on_the_host().copy()

    def copy(self):
        return asarray(self.get())

    def __deepcopy__(self, memo):
        return self.copy()

    @property
    def T(self):
        return self._view(self._on_the_host().T)

    def __getitem__(self, index):
        return self._view(self._on_the_host()[index])

    def __setitem__(self, index, value):
        self._on_the_host()[index] = value.get() if isinstance(value, ndarray) else value

    def __array_function__(self, function, types, args, kwargs):
        return asarray(function(*(each.get() if isinstance(each, ndarray) else each for each in args), **kwargs))

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)


def asarray(array):
    array = np.asarray(array)
    made = ndarray(array.shape, array.dtype)
    made[...] = array
    return made


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))
