"""Runs a case in every way there is, and raises a `Finding` if two disagree."""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np

from fuseir import interpreter, pipeline
from fuseir.errors import BoundsError, ShapeError, UnsupportedError
from fuseir.ir.convention import Convention, Holder
from fuseir.ir.core import Family
from fuseir.ir.printer import to_text
from fuseir.ir.sizes import symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ir.verifier import verify
from fuseir.ops.graph import Graph
from tests.fuzz.guarded import CheckedHeap, place
from tests.fuzz.on_device import DeviceHeap

_call_reference = interpreter.call_reference
_EXACT_ON_COMPLEX = {"add", "sub", "sum", "neg", "conj", "real", "imag", "cast", "where", "eq", "ne", "copy"}
_EXACT_ON_COMPLEX |= {"stop_gradient", "borrow_gradient", "isnan", "isinf", "isfinite"}
_heaps = cache(lambda on_gpu: DeviceHeap() if on_gpu else CheckedHeap())


class Finding(AssertionError):
    def __init__(self, kind, detail, dims=None):
        super().__init__(kind, detail, dims)
        self.kind, self.detail, self.dims = kind, detail, dims

    def __str__(self):
        return f"{self.kind}: {self.detail}" + (f", for {self.dims}" if self.dims else "")


@dataclass
class Outcome:
    results: list  # empty after an error
    arguments: list
    error: str | None = None


def check(case, each_pass=True):
    """Gives how many runs had a right answer to compare."""
    with _stage("verifier"):
        verify(case.function)
    variants, function = {}, case.function
    each_pass &= pipeline.Options().gpu is None  # they are the same for a GPU
    for name, run_pass in pipeline.TENSOR_PASSES.items() if each_pass else ():
        with _stage(name):
            before, function = to_text(function), run_pass(function)
            verify(function)
            if to_text(function) != before:
                variants[name] = function
    with _stage("compiler"):
        if not (call := _compile(case)):
            return 0
    compared = 0
    for dims in case.dims:
        if (arguments := case.arguments(dims)) is None:
            continue
        try:
            expected = _interpret(case.function, arguments)
        except ShapeError:  # an op does not fit these sizes; it may also be dead, so only safety is asked for
            expected = None
        except MemoryError:  # these sizes make a result that no machine could hold
            continue
        for name, variant in variants.items() if expected and dims in case.dims[:2] else ():
            with _stage(name, dims):
                _compare(case, _interpret(variant, arguments), expected, name, dims)
        for at_end in (True, False):
            with _stage("native", dims):
                found = _run(call, case, arguments, at_end, dims, may_fail=not expected)
            if expected:
                _compare(case, found, expected, "native", dims)
        compared += expected is not None
    return compared


def _heap():
    return _heaps(pipeline.Options().gpu is not None)


def _compile(case):
    """None for a program that calls a routine with no code for the GPU."""
    options = pipeline.Options()
    if options.gpu is None:
        with _heap().linked():
            return pipeline.build(case.function, case.convention, options).call
    try:
        return _heap().resident(pipeline.build(case.function, case.convention, options).call)
    except UnsupportedError:
        return None


@contextmanager
def _stage(name, dims=None):
    try:
        yield
    except Finding:
        raise
    except Exception as error:
        place = error.__traceback__
        while place.tb_next:
            place = place.tb_next
        kind = f"{name} raised {type(error).__name__} in {place.tb_frame.f_code.co_name}"
        raise Finding(kind, str(error)[:300], dims) from error


def _interpret(function, arguments):
    arguments = [array.copy() for array in arguments]
    with mock.patch.object(interpreter, "call_reference", _reference):
        try:
            return Outcome(interpreter.evaluate(function, arguments), arguments)
        except BoundsError as error:
            return Outcome([], arguments, error.message)


def _reference(op, operands, sizes):
    """An inexact function must give the same bits wherever it is computed. So a kernel of its own is its reference."""
    results = _call_reference(op, operands, sizes)
    if op.family is not Family.ELEMENTWISE:
        return results
    dtype = op.operands[0].type.dtype
    if not (dtype.kind == "f" and not op.definition.exact) and not (
        dtype.kind == "c" and op.name not in _EXACT_ON_COMPLEX
    ):
        return results
    (alone,) = _alone(op.name, dtype, len(operands))(*(np.array(each).ravel() for each in operands))
    alone = alone.reshape(results[0].shape)
    # Accuracy has tests of its own. This only makes sure that the kernel computes the right function.
    is_tame = np.all([(abs(each) < 20) & (abs(each) > 1e-3) for each in (*operands, results[0])], axis=0)
    if not np.allclose(alone[is_tame], results[0][is_tame], 500 * np.finfo(dtype.numpy).eps, 1e-4):
        raise Finding(f"{op.name} of {dtype} is not NumPy's", f"{alone[is_tame]} for {results[0][is_tame]}")
    return [alone]


@cache
def _alone(name, dtype, count):
    graph = Graph()
    params = [graph.parameter(TensorType(dtype, (symbol("N"),))) for _ in range(count)]
    function = graph.finish(name, [graph.apply(name, *params)])
    call = pipeline.build(function, Convention.of(function), pipeline.Options(device="cpu")).call

    def unpatched(*arrays):
        with mock.patch.object(interpreter, "call_reference", _call_reference):
            return call(*arrays)

    return unpatched


def _run(call, case, arrays, at_end, dims, may_fail):
    layouts = random.Random(f"{dims}{at_end}")
    placed = [
        place(array, passing, layouts, at_end) for array, passing in zip(arrays, case.convention.params, strict=True)
    ]
    before = [spanned.copy() for _, spanned in placed]
    arguments = [
        copy if passing.holder is Holder.ARRAY else copy[()] if passing.holder is Holder.SCALAR else copy.item()
        for (copy, _), passing in zip(placed, case.convention.params, strict=True)
    ]
    results, message = (), None
    try:
        results = call(*arguments)
    except BoundsError as error:
        message = error.message
    except (ShapeError, MemoryError):
        if not may_fail:
            raise
    finally:
        faults = _heap().settle(() if results is NotImplemented else results)
    if results is NotImplemented:
        if not may_fail:
            raise Finding("native refused its arguments", "", dims)
        results = ()
    if faults:
        raise Finding(f"native {faults[0].split()[0]} memory", faults[0], dims)
    for result, passing in zip(results, case.convention.results, strict=False):
        if not passing.takes(result):
            raise Finding("native gave the wrong kind of result", f"{result!r} for {passing}", dims)
    after = [copy.copy() for copy, _ in placed]
    for at, ((copy, spanned), passing) in enumerate(zip(placed, case.convention.params, strict=True)):
        if passing.written:
            copy[...] = arrays[at]
        if not np.array_equal(spanned, before[at]):
            raise Finding("native wrote where it may not", f"in or between the elements of argument {at}", dims)
    return Outcome([np.asarray(result) for result in results], after, message)


def _compare(case, found, expected, name, dims):
    if found.error != expected.error:
        raise Finding(f"{name} has the wrong error", f"{found.error} for {expected.error}", dims)
    first_approximate = len(expected.results) - case.approximate
    for at, (got, want) in enumerate(zip(found.results, expected.results, strict=True)):
        if problem := difference(got, want, case.has_loose_zeros, at >= first_approximate):
            raise Finding(f"{name} has a wrong result", f"result {at} {problem}", dims)
    for at, (got, want) in enumerate(zip(found.arguments, expected.arguments, strict=True)):
        if problem := difference(got, want, case.has_loose_zeros):
            raise Finding(f"{name} has a wrong argument", f"argument {at} {problem}", dims)


def difference(got, want, has_loose_zeros, is_approximate=False, coarsest_eps=0.0):
    """`coarsest_eps` is that of the narrowest float that the result may have passed through."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if got.tobytes() == want.tobytes():
        return None
    if is_approximate:
        tolerance = max(200 * float(np.finfo(got.dtype).eps), 8 * coarsest_eps)
        same = np.isclose(got, want, tolerance, tolerance, equal_nan=True)
    elif DType.of(got.dtype).kind in "fc":
        same = _same_floats(got.real, want.real, has_loose_zeros) & _same_floats(got.imag, want.imag, has_loose_zeros)
    else:
        same = got.view(f"u{got.itemsize}") == want.view(f"u{got.itemsize}")
    if same.all():
        return None
    index = tuple(map(int, np.argwhere(~same)[0]))
    return f"differs in {(~same).sum()} of {same.size}: at {list(index)} it is {got[index]!s}, not {want[index]!s}"


def _same_floats(a, b, has_loose_zeros):
    return ((a == b) & (has_loose_zeros | (np.signbit(a) == np.signbit(b)))) | (np.isnan(a) & np.isnan(b))
