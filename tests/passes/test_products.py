"""Matrix products in our own code. Whole numbers multiply and add exactly in any order, so results must be equal."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest

import fuseir
from fuseir import linking
from fuseir.codegen.cpu.products.tiles import Geometry
from fuseir.ir.convention import Packing
from fuseir.ir.types import DType
from fuseir.runtime import host, objects
from tests.fuzz.guarded import CheckedHeap, place

SIZES = [
    *itertools.product([0, 1, 7], repeat=3),
    *((m, n, 5) for m, n in zip(range(2, 50), range(49, 1, -1), strict=True)),
    (8, 128, 128),
    (13, 64, 257),
    (53, 97, 530),
    (130, 1100, 35),
    (100, 300, 270),
    (3, 2, 9000),
    (3, 2100, 301),
    (8, 1100, 270),
    (19, 21, 5003),
    (101, 3, 16),
    (5000, 11, 300),
    (30, 1, 70_000),
    (700, 1, 300),
    (1, 700, 300),
]


def whole_numbers(rng, *shape, dtype="f4"):
    return rng.integers(-4, 5, shape).astype(dtype)


def layouts(matrix, at_end):
    """Each touches an unreadable page."""
    for order, packing in [((0, 1), Packing.DENSE), ((1, 0), Packing.DENSE), ((0, 1), Packing.STRIDED)]:
        yield place(matrix, mock.Mock(order=order, packing=packing), random.Random(matrix.size), at_end)[0]


def multiplier(dtype):
    return fuseir.compile(f"func @f(%a: {dtype}[M, K], %b: {dtype}[K, N]) {{\n %c = matmul %a, %b\n return %c\n}}")


def check_sizes(dtype):
    rng, heap = np.random.default_rng(0), CheckedHeap()
    with heap.linked():
        multiply = multiplier(dtype)
        for at, (m, n, k) in enumerate(SIZES):
            a, b = whole_numbers(rng, m, k, dtype=dtype.numpy), whole_numbers(rng, k, n, dtype=dtype.numpy)
            for left, right in itertools.product(layouts(a, at % 3), layouts(b, at % 3)):
                assert np.array_equal(got := multiply(left, right), a @ b), (m, n, k, left.strides, right.strides)
                assert not heap.settle([got])
    square = fuseir.compile(
        f"func @f(%a: {dtype}[M, K]) {{ %t = transpose %a {{axes = [1, 0]}}  %c = matmul %a, %t  return %c }}"
    )
    for m, k in [(31, 9), (32, 300), (77, 5), (130, 100), (301, 270), (37, 6000)]:
        for a in layouts(whole_numbers(rng, m, k, dtype=dtype.numpy), True):
            assert np.array_equal(square(a), a.copy() @ a.T), (m, k, a.strides)


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64])
def test_any_size_and_strides(dtype):
    check_sizes(dtype)


@pytest.mark.parametrize(("dtype", "lanes", "vectors"), [(DType.F32, 16, 4), (DType.F64, 2, 4)])
def test_the_tiles_of_other_processors(dtype, lanes, vectors):
    """LLVM splits the vectors that are too wide for this one."""
    with (
        mock.patch.object(Geometry, "of", lambda *_: Geometry(dtype, lanes, vectors)),
        mock.patch.multiple(
            linking, _loaded=linking.cache(linking._loaded.__wrapped__), disk=mock.Mock(load=lambda _: None)
        ),
    ):
        check_sizes(dtype)


@pytest.mark.parametrize("name", host.TARGET_NAMES)
def test_each_target_compiles(name):
    target = host.named_target(name)
    assembly = objects.assembly(linking.product_text(DType.F32, target), target)
    assert {"x86-64-v2": "mulps", "x86-64-v3": "vfmadd", "x86-64-v4": "zmm23", "aarch64": "fmla"}[name] in assembly


def test_nan_and_infinity_reach_only_their_rows_and_columns():
    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, 37, 300), whole_numbers(rng, 300, 29)
    a[3, 299], a[36, 0], b[7, 28], b[290, 0] = np.nan, np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(multiplier(DType.F32)(a, b), (a[:, :, None] * b).sum(axis=1))
