"""What the vector code looks like on each CPU, whether or not this machine can run it."""

import re

import numpy as np
import pytest

from fuseir.ir.types import DType
from fuseir.runtime.host import TARGET_NAMES, named_target
from fuseir.runtime.objects import assembly
from scripts.op_kernel import OpKernel

F16, F32, F64, I64, U64 = DType.F16, DType.F32, DType.F64, DType.I64, DType.U64
# Between them, these use every primitive that LLVM might turn into a call of a library.
RISKY = [
    *((name, [dtype], {}) for name in ("sin", "exp", "sqrt", "floor", "ceil", "trunc", "rint") for dtype in (F32, F64)),
    *((name, [dtype] * 2, {}) for name in ("mod", "maximum", "fmin") for dtype in (F16, F64)),
    *((name, [dtype] * 2, {}) for name in ("floordiv", "pow") for dtype in (I64, DType.U32)),
    *(
        ("cast", [a], {"dtype": b})
        for pair in [(F16, F32), (F16, F64), (F16, U64), (F32, U64), (F64, I64)]
        for a, b in (pair, pair[::-1])
    ),
]


def assembly_of(name, operands, target_name, **options):
    kernel = OpKernel(name, operands, target=named_target(target_name), **options)
    return assembly(kernel.text, kernel.target)


def library_calls(text):
    callees = re.findall(r"^\s*(?:callq?|jmpq?|bl?)\s+\*?([A-Za-z_]\w*)", text, re.MULTILINE)
    return {callee for callee in callees if f"\n{callee}:" not in text}


@pytest.mark.parametrize("scalar", [True, False], ids=["scalar", "vector"])
@pytest.mark.parametrize("target_name", TARGET_NAMES)
def test_no_op_calls_a_library(target_name, scalar):
    lanes = 1 if scalar else named_target(target_name).vector_bytes // 4
    for name, types, attrs in RISKY:
        assert not library_calls(assembly_of(name, types, target_name, lanes=lanes, **attrs)), (name, types, attrs)


@pytest.mark.parametrize("target_name", TARGET_NAMES)
def test_a_library_call_would_be_seen(target_name):
    text = "define double @f(double %x) {\n %y = frem double %x, 3.0\n ret double %y\n}"
    assert {name.lstrip("_") for name in library_calls(assembly(text, named_target(target_name)))} == {"fmod"}


@pytest.mark.parametrize("name", ["floordiv", "mod", "fmod"])
@pytest.mark.parametrize("divisor", [np.int32(7), np.int64(-3), np.uint8(10)], ids=repr)
def test_division_by_a_constant_does_not_divide(name, divisor):
    assert "div" not in assembly_of(name, [DType.of(divisor.dtype), divisor], "x86-64-v3")


def test_fast_math_frees_arithmetic_but_not_the_formulas():
    assert "contract" in OpKernel("mul", [F32, F32], fast_math=True).text
    assert "contract" not in OpKernel("mul", [F32, F32]).text
    assert "contract" not in OpKernel("pow", [F64, F64], fast_math=True).text
