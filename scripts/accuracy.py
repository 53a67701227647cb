"""Measures the largest error of each math function, in units in the last place of the true result.

    python -m scripts.accuracy [--samples N] [--types f32,f64] [NAME ...]   # special values and random samples
    python -m scripts.accuracy --exhaustive [NAME ...]                      # every f32, for functions of one operand

FUSEIR_TARGET picks the CPU. The true result comes from NumPy in the next wider type, and from SciPy or mpmath for the
error functions and the special ones. The exit status is 1 if any function is outside the contract.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence

import mpmath
import numpy as np
import scipy.special

import fuseir
from fuseir.errors import DTypeError
from fuseir.ir.core import Family
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS
from scripts import samples, special_truth
from scripts.op_kernel import OpKernel

INEXACT_TYPES = (DType.F16, DType.F32, DType.F64, DType.C64, DType.C128)
ROUNDED_IF_COMPLEX = ("mul", "div", "abs", "sign", "square", "sqrt", "rsqrt", "scale")
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60
_WIDER = {"f2": "f8", "f4": "f8", "f8": np.longdouble, "c8": "c16", "c16": np.clongdouble}
_BATCH = 1 << 14
# The largest error in each row, as a share of the true result's binade. NaN where it cannot tell.
_SCREEN = """
func @screen(%x: f32[R, N]) {
  %got = NAME %x
  %wide = cast %x {dtype = f64}
  %true = NAME %wide
  %rounded = cast %true {dtype = f32}
  %got_bits = bitcast %got {dtype = i32}
  %rounded_bits = bitcast %rounded {dtype = i32}
  %equal = eq %got_bits, %rounded_bits
  %either = fmax %got, %rounded
  %both_nan = isnan %either
  %right = or %equal, %both_nan
  %true_bits = bitcast %true {dtype = i64}
  %exponent_bits = and %true_bits, 9218868437227405312
  %exponent = bitcast %exponent_bits {dtype = f64}
  %binade = maximum %exponent, 1.1754943508222875e-38
  %got_wide = cast %got {dtype = f64}
  %difference = sub %got_wide, %true
  %distance = abs %difference
  %share = div %distance, %binade
  %wrong_zero = eq %got, %rounded
  %suspicion = where %wrong_zero, nan, %share
  %error = where %right, 0.0, %suspicion
  %largest = reduce_max %error {axes = [1]}
  return %largest
}
"""


def inexact_ops(dtype: DType) -> list[str]:
    """The ops that take `dtype` and need not give NumPy's bits for it."""
    names = []
    for name, op in OPS.items():
        if op.family is Family.ELEMENTWISE and (not op.exact or (dtype.kind == "c" and name in ROUNDED_IF_COMPLEX)):
            try:
                op.infer(*[TensorType(dtype)] * op.arity)
                names.append(name)
            except DTypeError:
                pass
    return names


def bound(name: str, dtype: DType) -> int:
    if name in special_truth.FUNCTIONS and dtype is DType.F64:
        return special_truth.BOUND
    return 4 if dtype.kind == "c" else 2


def _long(numbers: Sequence[mpmath.mpf]) -> np.ndarray:
    return np.array([mpmath.nstr(each, 22) for each in numbers], np.longdouble)


def true_result(name: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    if name in special_truth.FUNCTIONS:
        return special_truth.true_result(name, arrays)
    wide = [each.astype(_WIDER[each.dtype.str[1:]]) for each in arrays]
    if name == "pow" and arrays[0].dtype.kind == "c":  # NumPy's magnifies its errors, and overflows on the way
        pairs = zip(*(each.astype(np.complex128) for each in arrays), strict=True)
        with mpmath.workprec(100):
            powers = [mpmath.mpc(z) ** mpmath.mpc(w) if z else mpmath.mpc(z**w) for z, w in pairs]
            return np.column_stack([_long([z.real for z in powers]), _long([z.imag for z in powers])]).view(
                np.clongdouble
            )[:, 0]
    if name not in ("erf", "erfc", "expit"):
        return OPS[name].reference(*wide)
    if name == "expit" or wide[0].dtype == np.float64:
        return getattr(scipy.special, name)(*wide)
    with mpmath.workprec(70):
        precise = [getattr(mpmath, name)(float(x)) if x == x else mpmath.nan for x in np.clip(arrays[0], -30, 30)]
        results = _long(precise)
    return np.where(arrays[0] == 0, wide[0], results) if name == "erf" else results


def ulp_errors(name: str, arrays: Sequence[np.ndarray], got: np.ndarray) -> np.ndarray:
    """Infinite where a NaN or the sign of a real zero is wrong. Complex errors are in ULP of the magnitude."""
    true, limits = true_result(name, arrays), np.finfo(got.dtype)
    size = np.abs(true)
    if name == "logaddexp":  # it is a sum, whose terms may cancel
        size = np.fmax(size, np.abs(true - np.maximum(*arrays)))
    size = np.fmax(size, special_truth.largest_term(name, arrays)) if name in special_truth.FUNCTIONS else size
    exponent = np.frexp(np.clip(size, limits.smallest_normal, limits.max))[1]
    ulp = np.ldexp(np.ones_like(size), exponent - 1 - limits.nmant)
    past_max = np.ldexp(size.dtype.type(1), limits.maxexp)
    errors = np.zeros_like(size)
    for part in (np.real, np.imag) if got.dtype.kind == "c" else (np.real,):
        a, b = (np.clip(part(each).astype(size.dtype), -past_max, past_max) for each in (got, true))
        errors = np.hypot(errors, np.where(np.isnan(a) & np.isnan(b), 0, a - b))
    errors /= ulp
    if got.dtype.kind == "c":  # an infinite magnitude has no ULP, so any part may be anything
        errors[(size >= past_max) & np.isinf(np.abs(got))] = 0
    else:
        errors[(got == 0) & (true == 0) & (np.signbit(got) != np.signbit(true))] = np.inf
    return np.where(np.isnan(errors), np.inf, errors)


def sampled(name: str, dtype: DType, count: int) -> Iterator[list[np.ndarray]]:
    arity = OPS[name].arity
    if dtype.kind != "c":
        yield samples.every_combination(*[samples.special_values(dtype)] * arity)
    if dtype is DType.F16 and arity == 1:
        yield [np.arange(1 << 16, dtype=np.uint16).view(np.float16)]
        return
    is_special = name in ("erf", "erfc", *special_truth.FUNCTIONS)
    if (is_special and dtype is DType.F64) or name == "betaln" or (name == "pow" and dtype.kind == "c"):
        count //= 20  # mpmath is slow
    for seed, start in enumerate(range(0, count, 4 * _BATCH)):
        yield samples.arguments(name, arity, dtype, min(4 * _BATCH, count - start), seed)


def largest_error(kernel: OpKernel, name: str, batches: Iterator[list[np.ndarray]]) -> tuple[float, list[np.generic]]:
    """The error, and the arguments that give it."""
    worst, worst_at = -1.0, []
    with np.errstate(all="ignore"):
        for arrays in batches:
            errors = ulp_errors(name, arrays, kernel(*arrays))
            if errors[at := errors.argmax()] > worst:
                worst, worst_at = float(errors[at]), [each[at] for each in arrays]
    return worst, worst_at


def suspects_among_all_singles(name: str) -> Iterator[list[np.ndarray]]:
    """Compare every f32 result with fuseir's own f64 one, and keep each row that is worse than all before it.

    NumPy would take ten times as long over all of them, so it judges only those rows.
    """
    screen, worst = fuseir.compile(_SCREEN.replace("NAME", name)), 0.0
    bits = np.arange(64 * _BATCH, dtype=np.uint32).reshape(64, _BATCH)
    for _ in range(2**32 // bits.size):
        errors = screen(bits.view(np.float32)) * 2**23
        for row in np.flatnonzero(~(errors <= worst)):
            yield [bits[row].view(np.float32).copy()]
        worst = errors.max(initial=worst, where=np.isfinite(errors))
        bits += bits.size
    yield [samples.special_values(DType.F32)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--types", default=",".join(map(str, INEXACT_TYPES)))
    parser.add_argument("--exhaustive", action="store_true")
    options = parser.parse_args()
    dtypes = [DType.F32] if options.exhaustive else [DType(each) for each in options.types.split(",")]
    if not HAS_LONG_DOUBLE and {DType.F64, DType.C128} & set(dtypes):
        parser.error("f64 and c128 need a long double that is wider than f64")
    failed = False
    for dtype in dtypes:
        for name in options.names or inexact_ops(dtype):
            if name not in inexact_ops(dtype) or (options.exhaustive and OPS[name].arity > 1):
                continue
            kernel = OpKernel(name, [dtype] * OPS[name].arity)
            batches = suspects_among_all_singles(name) if options.exhaustive else sampled(name, dtype, options.samples)
            error, at = largest_error(kernel, name, batches)
            failed |= error > bound(name, dtype)
            verdict = "  OUTSIDE THE CONTRACT" * (error > bound(name, dtype))
            print(f"{name:10} {dtype!s:5} {error:6.3f} at {', '.join(map(str, at))}{verdict}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
