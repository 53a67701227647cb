"""The ops that must give NumPy's bits, on every element type."""

import numpy as np
import pytest

from fuseir.errors import DTypeError
from fuseir.ir.core import Family
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS
from scripts import samples
from scripts.accuracy import inexact_ops
from scripts.op_kernel import OpKernel
from tests.math.comparing import assert_same_bits, runnable_targets

INTEGERS = [dtype for dtype in DType if dtype.kind in "iu"]
TARGETS = pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
pytestmark = pytest.mark.filterwarnings("ignore")


def exact_ops(dtype):
    rounded = inexact_ops(dtype) if dtype.kind in "fc" else []
    for name, op in OPS.items():
        if op.family is Family.ELEMENTWISE and not op.decompose and not op.attributes and name not in rounded:
            types = [DType.BOOL, dtype, dtype] if name == "where" else [dtype] * op.arity
            try:
                op.infer(*map(TensorType, types))
            except DTypeError:
                continue
            yield name, types


def arguments(name, types, count=2000):
    special = samples.every_combination(*map(samples.special_values, types))
    random = samples.arguments(name, len(types), types[-1], count)
    return [np.concatenate([a, b.astype(a.dtype)]) for a, b in zip(special, random, strict=True)]


@TARGETS
@pytest.mark.parametrize("dtype", DType, ids=str)
def test_every_exact_op_gives_numpys_bits(dtype, target):
    for name, types in exact_ops(dtype):
        arrays = arguments(name, types)
        got, expected = OpKernel(name, types, target=target)(*arrays), OPS[name].reference(*arrays)
        if name in ("fmax", "fmin") and dtype.kind == "f":  # NumPy's own choice between 0 and -0 varies along an array
            got, expected = got + 0, expected + 0
        assert_same_bits(got, expected, name, arrays)


@pytest.mark.parametrize("dtype", [DType.I8, DType.I32, DType.I64, DType.U16, DType.U64], ids=str)
@pytest.mark.parametrize("name", ["floordiv", "mod", "fmod", "pow", "shl", "shr"])
def test_integer_ops_with_a_constant_operand(name, dtype):
    (x,) = arguments(name, [dtype], 500)
    limits = np.iinfo(dtype.numpy)
    for number in {0, 1, 7, 8, limits.max, limits.min, *([-1, -3] if limits.min else [limits.max // 2 + 1])}:
        y = dtype.numpy.type(number)
        assert_same_bits(OpKernel(name, [dtype, y])(x), OPS[name].reference(x, y), f"{name} by {y}", [x])


@pytest.mark.parametrize("dtype", [DType.I64, DType.U64], ids=str)
def test_wide_vectors_over_a_constant(dtype):
    (x,), most = arguments("floordiv", [dtype], 500), np.iinfo(dtype.numpy).max
    for y in map(dtype.numpy.type, (3, 7, 1000, 2**32 - 1, 2**32 + 1, 10**18, most // 2 + 2, most)):
        near = np.concatenate([x, x // y * y, x // y * y - 1])
        assert_same_bits(OpKernel("floordiv", [dtype, y], lanes=8)(near), near // y, f"// {y}", [near])


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("dtype", [DType.I32, DType.I64, DType.U64], ids=str)
def test_quotients_just_beside_whole_numbers(dtype, lanes):
    random, bits = np.random.default_rng(0), min(8 * dtype.bytes - 2, 54)
    x, y = (np.rint(2 ** random.uniform(low, bits, 5000)).astype(dtype.numpy) for low in (bits - 6, 0))
    x = (x // y * y + random.integers(-1, 2, len(x)).astype(x.dtype)) * random.choice([-1, 1, 1], len(x)).astype(
        x.dtype
    )
    for name in ("floordiv", "mod"):
        assert_same_bits(OpKernel(name, [dtype] * 2, lanes=lanes)(x, y), OPS[name].reference(x, y), name, [x, y])


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize("bound", [0.0, -0.0, 1.5, np.inf, np.nan])
def test_extremes_with_a_constant_on_either_side(name, bound):
    x, y = samples.special_values(DType.F32), np.float32(bound)
    ys = np.full_like(x, y)
    assert_same_bits(OpKernel(name, [DType.F32, y])(x), OPS[name].reference(x, ys), name, [x])
    assert_same_bits(OpKernel(name, [y, DType.F32])(x), OPS[name].reference(ys, x), name, [x])


@TARGETS
@pytest.mark.parametrize("source", DType, ids=str)
def test_every_cast(source, target):
    (x,) = arguments("cast", [source])
    for dtype in DType:
        values = x
        if source.kind in "fc" and dtype.kind in "iu":  # C leaves the rest undefined, and NumPy's results vary
            limits = np.iinfo(dtype.numpy)
            values = x[(x.real.astype(float) > limits.min - 1.0) & (x.real.astype(float) < limits.max + 1.0)]
        got = OpKernel("cast", [source], target=target, dtype=dtype)(values)
        assert_same_bits(got, OPS["cast"].reference(values, dtype=dtype), f"cast to {dtype}", [values])


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_floats_out_of_range_cast_as_on_x86(dtype, lanes):
    got = OpKernel("cast", [DType.F64], lanes=lanes, dtype=dtype)(np.array([-1.5, -300.7, 70000.2, np.nan]))
    assert got[:3].tolist() == np.array([-1, -300, 70000]).astype(dtype.numpy).tolist()
    assert got[3] == np.array(-(2**63) if dtype.bytes == 8 else -(2**31)).astype(dtype.numpy)


@TARGETS
def test_casts_to_and_from_half_round_once(target):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    widen = OpKernel("cast", [DType.F16], target=target, dtype=DType.F32)
    assert_same_bits(widen(halves), halves.astype(np.float32), "cast", [halves])
    ties = (halves[:-1].astype(np.float64) + np.clip(halves[1:].astype(np.float64), -65536, 65536)) / 2
    for dtype in (DType.F32, DType.F64):
        x = ties.astype(dtype.numpy)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
        assert_same_bits(
            OpKernel("cast", [dtype], target=target, dtype=DType.F16)(x), x.astype(np.float16), "cast", [x]
        )


@pytest.mark.parametrize("dtype", [DType.F16, DType.F32, DType.F64], ids=str)
def test_constants_keep_their_bits(dtype):
    bits = DType(f"u{8 * dtype.bytes}")
    infinity = np.array(np.inf, dtype.numpy).view(bits.numpy)
    signalling_nan = (infinity + 1).view(dtype.numpy)
    for value in (signalling_nan, -signalling_nan, dtype.numpy.type(-0.0), np.finfo(dtype.numpy).smallest_subnormal):
        got = OpKernel("where", [DType.BOOL, value, value])(np.ones(1, bool))
        assert got.view(bits.numpy)[0] == value.view(bits.numpy)
        assert OpKernel("bitcast", [dtype], dtype=bits)(got)[0] == value.view(bits.numpy)
