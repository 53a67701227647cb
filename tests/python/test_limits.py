"""Code that works in Python never raises because of `jit`: not for large ints, and not for deep nesting."""

import functools
import linecache
import math
import operator
import sys
import tracemalloc

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise, programs

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
X = noise(5)
EDGES = [0, -1, 3, 2**31, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63)]


def digest(data):
    h = 0
    for byte in data:
        h = (h * 1_000_003 + int(byte)) % (2**61 - 1)
    return h


def test_a_hash_modulo_a_large_prime():
    jitted = agrees(digest, (np.arange(2, dtype=np.uint8),), (np.arange(50, dtype=np.uint8),), strict=False)
    assert programs(jitted) == 1


def test_strict_raises_past_64_bits():
    with pytest.raises(OverflowError, match="64 bits"):
        fuseir.jit(digest, strict=True)(np.arange(50, dtype=np.uint8))


def test_the_cube_of_a_length():
    def correlation(d):
        return 1 - 6 * np.sum(d[:9] * d[:9]) / (len(d) ** 3 - len(d))

    agrees(correlation, (np.ones(3_000_000, np.int8),), (np.ones(20, np.int8),), strict=False)


@pytest.mark.parametrize("count", [math.factorial, lambda k: math.comb(3 * k, k), lambda k: math.perm(30, k)])
def test_a_series_with_large_coefficients(count):
    def series(x, out, terms):
        for k in range(terms):
            out += x**k / count(k)

    agrees(series, (X, X * 0, 9), (X, X * 0, 29), strict=False)


def test_writes_before_the_overflow_are_made_once():
    def draw(out, seed):
        for at in range(len(out)):
            out[at] += seed % 1000
            seed = (seed * 6364136223 + 1) % (2**62 - 1)
        return seed

    agrees(draw, (X, 1), (X[:1], 1), strict=False)


def test_a_limit_after_a_write_copies_no_array():
    def scatter(table, key, count):
        for _ in range(count):
            table[key % len(table)] += 1
            key = key * 1_000_003 + 1

    jitted, table = agrees(scatter, (X, 1, 2), (X, 1, 9), (X, 1, 0), strict=False), np.zeros(1_000_000)
    tracemalloc.start()
    jitted(table, 1, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < table.nbytes / 100 and table.sum() == 2


def test_an_error_before_a_limit_comes_after_its_writes():
    def fill(out, step, count):
        at = 1
        for left in range(count, -5, -1):
            out[at] += 1 / left
            at = (at * step) % 7

    agrees(fill, (noise(7), 3, 2), (X, 3, 9), (noise(7), 2**62, 2), strict=False, raises=True)


def test_an_overflow_from_data_before_any_write():
    def store(data, out):
        out += digest(data) % 7

    agrees(store, (np.arange(50), X), strict=False)


def test_an_overflow_from_data_after_a_write_raises():
    def store(data, out):
        out += 1
        return digest(data)

    out = np.zeros(2)
    with pytest.raises(OverflowError, match="64 bits"):
        fuseir.jit(store)(np.arange(50), out)
    assert out.tolist() == [1, 1]


@pytest.mark.parametrize(
    "operation",
    [
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, divmod),
        lambda a, b: (a + 1, b - 200),
        lambda a, b: (-a, abs(b), ~a),
        lambda a, b: (a << (b % 70), a >> (b % 70), a ** (b % 5 - 1)),
        lambda a, b: a & (2**64 - 1) if b > 5 else b,
        lambda a, b: (int(a * 4.0), round(b * 1.5), math.floor(a * 2.0)),
        lambda a, b: (math.gcd(a, b), math.lcm(a, b), math.isqrt(abs(a))),
        lambda a, b: (a == float(b), a < float(b), float(a) >= b, a > 2.0**53, float(a) != 2**53 + 1, a <= math.nan),
    ],
)
def test_ints_at_the_edges(operation):
    pairs = [(a, b) for a in EDGES for b in EDGES]
    from_data = fuseir.jit(lambda x: operation(int(x[0]), int(x[1])))
    from_arguments = fuseir.jit(lambda x, a, b: (x + 1, operation(a, b)))
    for a, b in pairs:
        try:
            want = operation(a, b)
        except ZeroDivisionError:
            continue
        assert from_data(np.array([a, b])) == want, (a, b)
        assert from_arguments(X, a, b)[1] == want, (a, b)


def test_an_int_is_compared_with_a_float_exactly_in_compiled_code():
    agrees(lambda x, n, v: (x + 1, n == v, n > v), (X, 2**53 + 1, 2.0**53), (X, 2**63 - 1, 2.0**63), (X, 2, 2.0))


def test_a_power_that_changes_type():
    agrees(lambda x: float(x[0]) ** float(x[1]), (np.array([4, 0.5]),), (np.array([-4, 0.5]),), strict=False)


def test_a_negative_step_from_data():
    agrees(lambda x: sum(range(x[0], x[1], x[2])), (np.array([0, 9, 2]),), (np.array([9, 0, -2]),), strict=False)


def written(source):
    name, namespace = f"<generated {hash(source)}>", {"np": np}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]


def terms(count):
    return "def f(x):\n return " + " + ".join(f"{k}.5 * x[{k % 5}]" for k in range(count))


def elifs(count):
    arms = "".join(f" elif s < {k}:\n  y = x * {k}\n" for k in range(count))
    return f"def f(x):\n s = x.sum()\n if s < 0:\n  y = x\n{arms} return y\n"


DEEP = {
    "terms": terms(600),
    "elifs": elifs(300),
    "fewer elifs": elifs(130),
    "returns": "def f(x):\n" + "".join(f" if x[0] < {k}:\n  return x * {k}\n" for k in range(-300, 3)),
    "ors": "def f(x):\n return " + " or ".join(f"x[0] > {k}" for k in range(400, -1, -1)),
    "methods": "def f(x):\n return x" + ".copy()" * 400,
    "nested result": "def f(x):\n y = x + 1\n for _ in (0,) * 250:\n  y = (y,)\n return y",
}


@pytest.mark.parametrize("name", DEEP)
def test_deeply_nested_code(name):
    agrees(written(DEEP[name]), (X,), (X + 1,), strict=False)


def test_strict_refuses_deep_nesting():
    with pytest.raises(fuseir.UnsupportedError, match="too deeply"):
        fuseir.jit(written(terms(600)), strict=True)(X)


def test_deeply_nested_data():
    chain = functools.reduce(lambda rest, _: (X, rest), range(700), None)
    assert fuseir.jit(lambda pair: pair[0] * 2)(chain).tolist() == (X * 2).tolist()


def test_a_deep_recursion():
    def halved(x, depth):
        return x if depth == 0 else halved(x, depth - 1) * 0.5 + 1

    agrees(halved, (X, 700), strict=False)


def test_a_first_call_from_a_deep_stack():
    def descend(depth):
        return descend(depth - 1) if depth else jitted(X)

    jitted, frame, used = fuseir.jit(lambda x: np.tanh(x).sum()), sys._getframe(), 0
    while frame := frame.f_back:
        used += 1
    assert descend(sys.getrecursionlimit() - used - 60) == pytest.approx(np.tanh(X).sum())
    jitted(X)
    assert programs(jitted) == 1
