"""Sizes and the prover, against plain integer arithmetic."""

import itertools
import operator

from hypothesis import given
from hypothesis import strategies as st

from fuseir.ir.facts import Facts
from fuseir.ir.sizes import maximum, minimum, size, symbol

N, M, i, j = map(symbol, ("N", "M", "i", "j"))
POINTS = [
    {"N": n, "M": m, "i": a, "j": b}
    for n, m in itertools.product(range(5), range(1, 5))
    for a in range(n)
    for b in range(a + 1)
]


def facts():
    known = Facts()
    for name, low, high in (("N", 0, None), ("M", 1, None), ("i", 0, N - 1), ("j", 0, i)):
        known.declare(name, low, high)
    return known


def combine(children):
    """Pairs of a size, and the function that it should equal."""
    ops = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (minimum, min), (maximum, max)]
    divisors = st.sampled_from(
        [(size(2), lambda p: 2), (size(-3), lambda p: -3), (M, lambda p: p["M"]), (M + 1, lambda p: p["M"] + 1)]
    )

    def apply(op, a, b):
        return op[0](a[0], b[0]), lambda point: op[1](a[1](point), b[1](point))

    return st.builds(apply, st.sampled_from(ops), children, children) | st.builds(
        apply, st.sampled_from([(operator.floordiv,) * 2, (operator.mod,) * 2]), children, divisors
    )


LEAVES = st.sampled_from("NMij").map(lambda name: (symbol(name), operator.itemgetter(name))) | st.integers(-4, 6).map(
    lambda value: (size(value), lambda point: value)
)
EXPRESSIONS = st.recursive(LEAVES, combine, max_leaves=6)


@given(EXPRESSIONS)
def test_canonical_form_and_simplification_keep_the_value(pair):
    expression, expected = pair
    simplified = facts().simplify(expression)
    assert [(expression.evaluate(p), simplified.evaluate(p)) for p in POINTS] == [(expected(p),) * 2 for p in POINTS]


@given(EXPRESSIONS)
def test_what_is_proved_is_true(pair):
    expression, expected = pair
    verdict = facts().decide(expression)
    assert verdict is None or {expected(point) >= 0 for point in POINTS} == {verdict}


def test_the_bounds_of_common_slices_are_proved():
    for bound in (
        N - 1 - j,
        i - j,
        N - 1 - i // 2,
        N * M - 1 - (i * M + M - 1),
        N - minimum(i + 3, N),
        maximum(j - 1, 0),
    ):
        assert facts().proves(bound), bound
    assert not facts().proves(i - 1)


def test_the_address_of_a_reshaped_element_cancels():
    assert (i // M) * M + i % M == i
    assert (N * M + 2 * M) // M == N + 2
