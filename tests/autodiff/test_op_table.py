"""Every op in the table has a derivative that agrees with finite differences, to the second order."""

from operator import attrgetter

import numpy as np
import pytest

from fuseir import FuseIRError, UnsupportedError, interpreter
from fuseir.autodiff import backward_program
from fuseir.ir.core import Family
from fuseir.ir.types import DType, tensor
from fuseir.ops import OPS
from fuseir.ops.graph import Graph
from fuseir.ops.library import ROUTINES
from fuseir.ops.scipy_routines import NAMES as SCIPYS
from tests.autodiff.differences import check_forward_mode, check_function

rng = np.random.default_rng(4)
F64, C128 = DType.F64, DType.C128


def real(*shape):
    return rng.uniform(0.2, 0.9, shape)


def complex_(*shape):
    return real(*shape) + 1j * real(*shape)


def with_zeros(*shape):
    return real(*shape) * (rng.random(shape) > 0.4)


def definite(*shape):
    return real(*shape) + 3 * np.diag(np.arange(1, shape[-1] + 1))


def call(*args, **attrs):
    return args, attrs


def routine(name, *args, **options):
    found = attrgetter(name)(np)(*args, **options)
    results = [tensor(DType.of(each.dtype), each.shape) for each in (found if isinstance(found, tuple) else [found])]
    return call(*args, name=name, options=repr(options), results=results)


ROWS, COLUMNS = np.array([[2, 0, 2], [1, 2, 2]]), np.array([[1, 0, 1], [3, 3, 0]])
REDUCTIONS = [call(real(2, 3, 4), axes=[0, 2]), call(real(3, 4), axes=[1], keepdims=True), call(real(2, 3))]
SCANS = [call(real(3, 5), axis=0), call(real(3, 5), axis=1)]
FOURIER = [
    routine(f"fft.{kind}{suffix}", (real if kind in ("rfft", "ihfft") else complex_)(3, 4, 5), **options)
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for suffix, options in [
        ("", {}),
        ("", {"n": 3, "axis": 1, "norm": "ortho"}),
        ("", {"n": 11, "norm": "forward"}),
        ("2", {}),
        ("n", {"s": [6, 2], "axes": [2, 0]}),
    ]
    if not (suffix and "h" in kind)
]
# Calls for the ops whose operands or attributes cannot be guessed from their record.
CALLS = {
    "sum": [call(real(3), real(3), real(3))],
    "where": [call(real(5) > 0.5, real(5), real(5))],
    "acosh": [call(1 + real(5))],
    "cast": [call(real(3), dtype=C128), call(complex_(3), dtype=F64)],
    "broadcast": [call(real(3, 1), shape=[2, 3, 4]), call(real(), shape=[2]), call(real(4), shape=[1, 3, 4])],
    "reshape": [call(real(3, 4), shape=[2, 6])],
    "transpose": [call(real(2, 3, 4), axes=[1, 2, 0])],
    "slice": [call(real(6, 5), starts=[1, 4], sizes=[2, 3], steps=steps) for steps in ([1, -1], [3, -2])],
    "windows": [call(real(2, 14, 3), axis=1, length=length) for length in (3, 12)],
    "pad": [call(real(2, 3), real(), low=[1, 0], high=[2, 1])],
    "concatenate": [call(real(2, 3), real(2, 0), real(2, 1), axis=1)],
    "gather": [call(real(3, 4), ROWS), call(real(3, 4), ROWS, COLUMNS)],
    "update": [call(real(6, 5), real(2, 3), starts=[1, 4], steps=[3, -1])],
    "scatter": [
        *(call(real(4, 4), real(2, 3, 4), ROWS, combiner=each) for each in ("", "add", "sub", "maximum", "minimum")),
        call(real(3, 4), real(2, 3), ROWS, COLUMNS),
        call(with_zeros(3, 4), with_zeros(2, 3, 4), ROWS, combiner="mul"),
    ],
    "reduce_var": [*REDUCTIONS, call(real(5), ddof=1)],
    "reduce_prod": [*REDUCTIONS, call(with_zeros(9, 3), axes=[1])],
    "cumprod": [*SCANS, call(with_zeros(9, 3), axis=1)],
    "sort": SCANS,
    "repeat": [call(real(4), np.array([2, 0, 3, 1]), length=length) for length in (4, 6, 9)],
    "ufunc": [call(real(2, 3), name="scipy.special.j0", loop="d->d")],
    "matmul": [
        call(real(*left), real(*right)) for left in [(4,), (3, 4), (2, 1, 3, 4)] for right in [(4,), (4, 5), (3, 4, 5)]
    ],
    "routine": [
        *(routine("linalg.solve", definite(2, 3, 3), real(*shape)) for shape in [(3,), (3, 2)]),
        routine("linalg.solve", definite(3, 3) + complex_(3, 3), complex_(3)),
        *(
            routine(f"linalg.{name}", definite(2, 3, 3))
            for name in ["inv", "det", "slogdet", "eigh", "eigvalsh", "svd"]
        ),
        routine("linalg.eigh", definite(3, 3), UPLO="U"),
        *(routine("linalg.cholesky", definite(2, 3, 3), upper=upper) for upper in (False, True)),
        *(routine("linalg.svd", real(*shape), full_matrices=False) for shape in [(2, 4, 3), (2, 4)]),
        *(routine(f"linalg.{name}", real(5, 3)) for name in ["svdvals", "qr", "pinv"]),
        routine("linalg.pinv", real(2, 4)),
        routine("linalg.qr", real(4, 3), mode="r"),
        *FOURIER,
        routine("partition", real(6, 2), kth=2, axis=0),
        routine("median", real(2, 3, 4), axis=(2, 0)),
        routine("nanmedian", real(3, 5), axis=1, keepdims=True),
        routine("quantile", real(3, 5), q=0.3, axis=-1),
        routine("percentile", real(3, 5), q=42, method="lower"),
        routine("nanquantile", real(3, 5), q=0.3, axis=0),
        routine("nanpercentile", real(5), q=80),
        routine("interp", real(3, 3), np.linspace(0.3, 0.8, 5), real(5)),
    ],
}
# Their derivatives are not what differences give, by design; or they have regions or effects. Other files test them.
ELSEWHERE = {"stop_gradient", "borrow_gradient", "with_derivatives", "hide_gradient", "commit"}
# The writes through a view are made by the compiler, after differentiation.
NO_DERIVATIVE = {"positions", "isin", "bitcast", "update_view", "scatter_view"}
# The first four give integers, and `jit` writes the next three in other ops.
ROUTINES_WITHOUT_DERIVATIVE = {
    "argmax",
    "argmin",
    "argpartition",
    "searchsorted",
    "convolve",
    "correlate",
    "linalg.matrix_power",
    "polyfit",
    "linalg.cond",
    "linalg.lstsq",
    "linalg.matrix_rank",
    "operator.truediv",
    *(f"math.{name}" for name in ("comb", "factorial", "fsum", "gamma", "lcm", "ldexp", "lgamma", "perm", "remainder")),
}


def function_of(name, args, attrs):
    graph = Graph(simplify=False)
    params = [graph.parameter(tensor(DType.of(each.dtype), each.shape)) for each in args]
    return graph.finish(name, graph.emit(OPS[name], params, attrs))


def calls_of(name):
    definition = OPS[name]
    if name in CALLS:
        return CALLS[name]
    if definition.family is not Family.ELEMENTWISE:
        return {Family.REDUCE: REDUCTIONS, Family.SCAN: SCANS}.get(definition.family, [call(real(3))])
    return [call(*(make(5) for _ in range(definition.arity))) for make in (real, complex_)]


def differentiable_calls():
    for name, definition in OPS.items():
        if name in ELSEWHERE | NO_DERIVATIVE or not definition.reference or definition.family is Family.SOURCE:
            continue
        for at, (args, attrs) in enumerate(calls_of(name)):
            try:
                function = function_of(name, args, attrs)
            except TypeError:
                continue
            if any(result.type.dtype.kind in "fc" for result in function.results):
                yield pytest.param(function, args, id=f"{attrs.get('name', name)}-{at}")


@pytest.mark.parametrize(("function", "args"), list(differentiable_calls()))
def test_derivative(function, args):
    check_function(function, args)


@pytest.mark.parametrize(("function", "args"), list(differentiable_calls()))
def test_forward_mode(function, args):
    check_forward_mode(function, args)


def test_each_routine_is_covered():
    assert {attrs["name"] for _, attrs in CALLS["routine"]} == ROUTINES - ROUTINES_WITHOUT_DERIVATIVE - SCIPYS


def test_a_missing_derivative_is_an_error():
    with pytest.raises(UnsupportedError, match="cannot differentiate bitcast") as caught:
        backward_program(function_of("bitcast", [real(3)], {"dtype": F64}))
    assert isinstance(caught.value, FuseIRError)


@pytest.mark.parametrize("name", ["reduce_max", "reduce_min"])
def test_ties_share_equally(name):
    x = np.array([[1.0, 1.0, 0.0, 0.0, 0.0], [2.0, 2.0, 2.0, 2.0, 2.0]])
    (found,) = interpreter.evaluate(backward_program(function_of(name, [x], {"axes": [1]})), [x, np.array([6.0, 5.0])])
    assert found.tolist() == [[3, 3, 0, 0, 0] if name == "reduce_max" else [0, 0, 2, 2, 2], [1] * 5]
