"""Arguments that share memory, and how few programs serve many sizes and values."""

import numpy as np
import pytest

import fuseir
from fuseir.errors import RangeError, UnsupportedError
from tests.arrays.differential import Compiled, check, compare

PAIRS = [
    lambda x: (x[:6], x[6:]),
    lambda x: (x[1:], x[:-1]),
    lambda x: (x[:-2], x[2:]),
    lambda x: (x, x),
    lambda x: (x, x[:]),
    lambda x: (x, x[::-1]),
    lambda x: (x[::2], x[1::2]),
    lambda x: (x, x.copy()),
    lambda x: (x[:9].reshape(3, 3), x[:9].reshape(3, 3).T),
    lambda x: (x.reshape(3, 4), x[4:8]),
    lambda x: (x[:4], np.broadcast_to(x[:1], 4)),
    lambda x: (x[:0], x[:0]),
]


@pytest.mark.parametrize(
    "code", ["a += b; np.multiply(b, a, out=a); b * 1", "a[1:] = 0; a[-1:] += 1; a, b[::2], b + 0"]
)
def test_writes_are_seen_through_overlapping_arguments(code):
    compiled = Compiled(code)
    for pair in PAIRS + PAIRS[::-1]:
        compare(compiled, lambda pair=pair: dict(zip("ab", pair(np.arange(1.0, 13)), strict=True)), exact=True)


def test_fields_of_one_record_array_are_written_apart():
    def make_variables():
        records = np.ones(5, [("a", "f8"), ("b", "f4"), ("c", "i1")])
        return {name: records[name] for name in "abc"}

    compare(Compiled("b += a; c *= 3; a * b"), make_variables, exact=True)


def test_as_strided_inside_a_contiguous_array():
    windows = "np.lib.stride_tricks.as_strided(a, (len(a) - 1, 2, a.shape[1]), (a.strides[0], *a.strides))"
    check(f"y = {windows}; y, y.sum(1), f.strides, gaps.strides", sizes=[(5, 6), (8, 4)])


def test_a_write_to_memory_shared_across_types_is_refused():
    x = np.arange(4.0)
    with pytest.raises(UnsupportedError, match="different types"):
        Compiled("a += 1; b + 1")({"a": x, "b": x.view(np.int64)})
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "code",
    [
        "e = np.exp(a * x - a.max(-1, keepdims=True)); e / e.sum(-1, keepdims=True)",
        "a[1:-1, 1:-1] = (a[2:, 1:-1] + b[:-2, 1:-1] + a[1:-1, 2:]) / x**2",
        "np.roll(a, 1, 0) - np.pad(b, 1, 'edge')[2:, 2:], (a + row).reshape(-1)[::2], a.T @ v / len(v)",
        "a[q] = np.log(b[q] ** 2); a[: len(a) // 2].mean(), np.linspace(0, x, len(v)) * v",
    ],
)
def test_one_program_serves_all_ordinary_sizes(code):
    variants = check(code, sizes=[(5, 6), (9, 4), (30, 30), (4, 17)]).variants
    assert [op.name for variant in variants for op in variant.function.body.walk()].count("check") == 0
    assert len(variants) == 1


@pytest.mark.parametrize("code", ["n * 4", "n + n", "n << 2", "n * n - 1", "3**n", "-n - n - 1"])
def test_python_ints_past_64_bits_raise(code):
    compiled = Compiled(code)
    assert compiled({"n": 5}) == [eval(code, {"n": 5})]
    with pytest.raises(RangeError):
        compiled({"n": 2**62})


@pytest.mark.parametrize(
    "code", ["np.zeros(3, like=v)", "np.pad(v, 1, 'linear_ramp')", "np.add(v, v, signature='ff->f')", "v.tobytes()"]
)
def test_unsupported_arguments_are_not_ignored(code):
    with pytest.raises(UnsupportedError):
        check(code)


def test_an_exponent_that_becomes_one_half_is_a_square_root():
    compiled = Compiled("v**x")
    for exponent in (0.3, 0.5):
        compare(compiled, lambda exponent=exponent: {"v": np.array([-np.inf, -0.0]), "x": exponent}, exact=True)


@pytest.mark.parametrize("code", ["a * 2", "y = a + b; y.ravel()[0] = 9; y"])
def test_memory_order_follows_each_call(code):
    layouts = [
        lambda x: x[::2, ::2],
        lambda x: np.broadcast_to(x[0, :4], (4, 4)),
        lambda x: x[::2, ::2].T,
        lambda x: x[:4, :4],
        lambda x: x[:4, :4].copy("F"),
        lambda x: x[:4, :1].copy(),
        lambda x: x[:4, :4].copy(),
    ]
    for sequence in (layouts, layouts[::-1]):
        compiled = Compiled(code)
        for layout in sequence:
            compare(
                compiled, lambda at=layout: {"a": at(np.arange(64.0).reshape(8, 8)), "b": np.ones((4, 4), order="F")}
            )


def test_a_view_of_a_temporary_keeps_its_strides():
    def views(x):
        return (x * 2)[::-1], (x + 1)[:, 0], (x * 1j).real

    x = np.ones((3, 4))
    assert [each.strides for each in fuseir.jit(views, strict=True)(x)] == [each.strides for each in views(x)]
