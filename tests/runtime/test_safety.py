"""Compiled code touches only its arrays, however small or large they are."""

import os
import random

import numpy as np
import pytest

import fuseir
from fuseir.ir.convention import Packing, Passing
from fuseir.ir.types import DType
from fuseir.runtime.system import system
from tests.fuzz.guarded import fenced_bytes, place

BODIES = {
    "elementwise": "%y = mul %x, %x",
    "reversed": "%y = slice %x {starts = [N - 1, M - 1], sizes = [N, M], steps = [-1, -1]}",
    "even": "%y = slice %x {starts = [0, 0], sizes = [N, (M + 1) // 2], steps = [1, 2]}",
    "odd": "%y = slice %x {starts = [0, 1], sizes = [N, M // 2], steps = [1, 2]}",
    "transposed": "%y = transpose %x {axes = [1, 0]}",
    "padded": "%y = pad %x, 1 {low = [1, 2], high = [1, 2]}",
    "joined": "%y = concatenate %x, %x {axis = 1}",
    "rows": "%y = reduce_max %x {axes = [1]}",
    "columns": "%y = reduce_sum %x {axes = [0]}",
    "scanned": "%y = cumsum %x {axis = 0}",
    "written": "%t = add %x, 1  %y = commit %x, %t",
}
MANY = 2**31 + 5


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize(
    ("dtype", "row", "packing"),
    [(DType.F32, "M", Packing.DENSE), (DType.U8, "3", Packing.DENSE), (DType.F64, "M", Packing.STRIDED)],
)
def test_arrays_against_unreadable_pages(name, dtype, row, packing):
    text = f"func @f(%x: {dtype}[N, M]) {{ {BODIES[name]}  return %y }}".replace("M", row)
    program, module = fuseir.compile(text), fuseir.parse(text)
    lengths = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130]
    shapes = [(n, 3) for n in lengths] + [(n, m) for n in (1, 9) for m in lengths if row == "M"]
    for shape in shapes:
        x = np.random.default_rng(0).integers(0, 5, shape).astype(dtype.numpy)
        for at_end in (True, False):
            fenced, _ = place(x, Passing(dtype, (0, 1), packing), random.Random(int(at_end)), at_end)
            np.testing.assert_array_equal(program(fenced), fuseir.interpret(module, x.copy()))


@pytest.mark.parametrize("row", [2, 5, 10, 20, 40])
@pytest.mark.parametrize("dtype", [DType.U8, DType.F32, DType.C128], ids=str)
def test_short_rows_against_unreadable_pages(dtype, row):
    """They are shuffled out of whole vectors, or end in a masked trip."""
    text = f"""
    func @f(%x: {dtype}[N, {row}]) {{
      %s = reduce_sum %x {{axes = [1], keepdims = true}}
      %y = add %x, %s
      %last = slice %x {{starts = [0, {row - 1}], sizes = [N, 1]}}
      %columns = reduce_sum %x {{axes = [0]}}
      return %y, %last, %columns
    }}"""
    program = fuseir.compile(text)
    for count in (1, 15, 16, 17, 64, 131):
        x = np.random.default_rng(0).integers(0, 5, (count, row)).astype(dtype.numpy)
        for at_end in (True, False):
            fenced, _ = place(x, Passing(dtype, (0, 1)), random.Random(0), at_end)
            expected = x + x.sum(1, x.dtype, keepdims=True), x[:, -1:], x.sum(0, x.dtype)
            for got, want in zip(program(fenced), expected, strict=True):
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("at_end", [True, False])
def test_the_pages_are_unreadable(at_end):
    fenced = fenced_bytes(10, at_end)
    outside = np.lib.stride_tricks.as_strided(fenced, (2,), (10 if at_end else -1,))[1:]
    source, sink = os.pipe()
    with (
        open(source),
        open(sink, "wb", buffering=0) as file,
        pytest.raises(OSError, match=r"Bad address|Invalid argument"),
    ):
        file.write(outside)


needs_memory = pytest.mark.skipif(min(system.memory_limits()) < 6 << 30, reason="needs 2 GiB to spare")


@needs_memory
def test_more_than_two_billion_elements():
    x = np.zeros(MANY, np.uint8)
    x[[0, -2]] = 3, 9
    program = fuseir.compile("""
    func @f(%x: u8[N], %at: i64[K]) {
      %y = add %x, 1
      %where = argmax %x
      %picked = gather %x, %at
      return %y, %where, %picked
    }""")
    y, where, picked = program(x, np.array([MANY - 2, 0] * 9))
    assert (y.shape, y[:2].tolist(), y[-8:].tolist()) == ((MANY,), [4, 1], [1, 1, 1, 1, 1, 1, 10, 1])
    assert y.min() == 1
    assert (where, picked.tolist()) == (MANY - 2, [9, 3] * 9)


@needs_memory
def test_strides_past_two_billion():
    x = np.zeros(MANY * 2, np.uint8)[:: MANY // 16][:32]
    x[:] = np.arange(32)
    program = fuseir.compile("func @f(%x: u8[N]) { %y = add %x, 1  return %y }")
    assert program(x).tolist() == list(range(1, 33))
    assert program(x[::-1]).tolist() == list(range(32, 0, -1))


@pytest.mark.parametrize("ending", ["return %y", "%z = cumsum %y {axis = 1}  %s = reduce_max %z  return %s, %y"])
@pytest.mark.parametrize("length", [2**23, 2**31, 2**32, 2**32 + 1], ids=["too large", "2**64 bytes", "2**64", "wraps"])
def test_an_array_too_large_is_a_memory_error(ending, length):
    program = fuseir.compile(f"func @f(%x: f32[N]) {{ %y = broadcast %x {{shape = [N, N]}}  {ending} }}")
    with pytest.raises(MemoryError) as raised:
        program(np.broadcast_to(np.float32(1), length))
    assert isinstance(raised.value, fuseir.FuseIRError)
    assert program(np.ones(2, np.float32))[-1].min() == 1
