"""A choice in a scalar loop is made by a jump only where that gains, and gives the same value."""

import math

import numpy as np
import pytest

import fuseir
from tests.passes.test_spared_work import loops
from tests.python.support import agrees

UNIFORM = np.random.default_rng(0).random(200)


def test_a_choice_that_the_next_trip_would_wait_for():
    def chain(steps, chances):
        x = 0.0
        for i in range(len(steps)):
            proposal = x + steps[i]
            if chances[i] < math.exp(x * x - proposal * proposal):
                x = proposal
        return x

    assert "jump : f64" in loops(chain, UNIFORM, UNIFORM + 0)
    agrees(chain, (UNIFORM - 0.5, UNIFORM[::-1].copy()))


def test_a_condition_that_does_not_wait_for_the_last_trip_is_no_jump():
    def halve(u):
        x = 1.0
        for i in range(len(u)):
            x = x * 0.5 if math.exp(u[i]) < 2 else x + 1
        return x

    assert "jump" not in loops(halve, UNIFORM)


def follow(links, x):
    total, at = 0.0, 0
    for _ in range(len(x)):
        at = links[at]
        total += x[at]
    return total


def test_an_index_from_data_wraps_by_a_jump():
    links = np.array([2, -4, -1, 1])
    assert "jump : i64" in loops(follow, links, UNIFORM[:4])
    agrees(follow, (links, UNIFORM[:4]))


@pytest.mark.parametrize("index", [4, -5, -(2**63), 2**63 - 1])
def test_one_comparison_checks_both_ends(index):
    with pytest.raises(IndexError, match=f"index {index} "):
        fuseir.jit(follow, strict=True)(np.array([index, 0, 0, 0]), UNIFORM[:4])
