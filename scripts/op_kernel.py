"""One elementwise op in a bare loop, at a chosen lane count and target. For testing and timing the vector math."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuseir.codegen.llvm.primitives import VectorEmitter
from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.codegen.llvm.writer import FunctionWriter, ModuleWriter
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS
from fuseir.runtime.host import current_target
from fuseir.runtime.loader import LoadedCode
from fuseir.runtime.objects import compile_object
from fuseir.target import Target


class OpKernel:
    """An operand is the element type of an array that is passed in, or a NumPy scalar that is compiled in."""

    def __init__(
        self,
        name: str,
        operands: Sequence[DType | np.generic],
        *,
        lanes: int | None = None,
        target: Target | None = None,
        fast_math: bool = False,
        **attrs: Any,
    ) -> None:
        dtypes = [each if isinstance(each, DType) else DType.of(each.dtype) for each in operands]
        self.target = target or current_target()
        self.lanes = lanes or 2 * self.target.vector_bytes // max(4, dtypes[-1].real.bytes)
        self.result = OPS[name].infer(*map(TensorType, dtypes), **attrs).dtype
        module = ModuleWriter(self.target, fast_math)
        out = FunctionWriter(module)
        emitter = VectorEmitter(out)
        counter = out.stack_slot("i64")
        out.do(f"store i64 0, ptr {counter}")
        out.do("br label %loop")
        out.start_block("loop")
        out.do(f"%at = load i64, ptr {counter}")
        vecs = [
            _load(out, f"%in{at}", dtype, self.lanes) if each is dtype else emitter.constant(each, dtype, self.lanes)
            for at, (each, dtype) in enumerate(zip(operands, dtypes, strict=True))
        ]
        _store(out, "%out", emitter.apply(OPS[name], vecs, attrs))
        out.do(f"%next = add i64 %at, {self.lanes}")
        out.do(f"store i64 %next, ptr {counter}")
        out.branch(out.value("icmp ult i64 %next, %count"), "loop", "exit")
        out.start_block("exit")
        out.do("ret void")
        inputs = [f"ptr %in{at}" for at, each in enumerate(operands) if isinstance(each, DType)]
        params = ", ".join(["i64 %count", "ptr %out", *inputs])
        self.text = f"{module.text()}\ndefine void @run({params}) nounwind {out.body()}"
        self._code: LoadedCode | None = None

    def object_code(self) -> bytes:
        return compile_object(self.text, self.target)

    def bound_to(self, result: np.ndarray, *arrays: np.ndarray) -> Callable[[], None]:
        """A call that fills `result`. The arrays are contiguous and hold a whole number of vectors."""
        self._code = self._code or LoadedCode(self.object_code(), {}, ["run"])
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(arrays)))
        pointers = [each.ctypes.data_as(ctypes.c_void_p) for each in (result, *arrays)]
        return partial(signature(self._code.addresses["run"]), result.size, *pointers)

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        count = len(arrays[0])
        padded = [np.concatenate([each, np.zeros(-count % self.lanes, each.dtype)]) for each in arrays]
        result = np.empty(len(padded[0]), self.result.numpy)
        self.bound_to(result, *padded)()
        return result[:count]


def _stored_as(dtype: DType, lanes: int) -> str:
    element = "i8" if dtype is DType.BOOL else register_type(dtype, 1)
    count = 2 * lanes if dtype.kind == "c" else lanes
    return element if count == 1 else f"<{count} x {element}>"


def _address(out: FunctionWriter, array: str, dtype: DType) -> str:
    return out.value(f"getelementptr [{dtype.bytes} x i8], ptr {array}, i64 %at")


def _mask(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


def _load(out: FunctionWriter, array: str, dtype: DType, lanes: int) -> Vec:
    stored = _stored_as(dtype, lanes)
    loaded = out.value(f"load {stored}, ptr {_address(out, array, dtype)}, align 1")
    if dtype is DType.BOOL:
        return Vec(dtype, lanes, (out.value(f"icmp ne {stored} {loaded}, zeroinitializer"),))
    if dtype.kind != "c":
        return Vec(dtype, lanes, (loaded,))
    if lanes == 1:
        return Vec(dtype, 1, tuple(out.value(f"extractelement {stored} {loaded}, i32 {part}") for part in (0, 1)))
    masks = (_mask(range(part, 2 * lanes, 2)) for part in (0, 1))
    return Vec(dtype, lanes, tuple(out.value(f"shufflevector {stored} {loaded}, {stored} poison, {m}") for m in masks))


def _store(out: FunctionWriter, array: str, vec: Vec) -> None:
    stored, value = _stored_as(vec.dtype, vec.lanes), vec.parts[0]
    if vec.dtype is DType.BOOL:
        value = out.value(f"zext {vec.typed} to {stored}")
    elif vec.dtype.kind == "c" and vec.lanes == 1:
        value = out.value(f"insertelement {stored} poison, {vec.typed}, i32 0")
        value = out.value(f"insertelement {stored} {value}, {vec.type} {vec.parts[1]}, i32 1")
    elif vec.dtype.kind == "c":
        mask = _mask([lane + part * vec.lanes for lane in range(vec.lanes) for part in (0, 1)])
        value = out.value(f"shufflevector {vec.typed}, {vec.type} {vec.parts[1]}, {mask}")
    out.do(f"store {stored} {value}, ptr {_address(out, array, vec.dtype)}, align 1")
