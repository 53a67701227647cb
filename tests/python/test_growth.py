"""Lists and arrays that grow take room for what they hold, and the call never starts again."""

import numpy as np
import pytest

import fuseir
from fuseir.frontend.model import capacities
from tests.python.support import agrees, noise


@pytest.fixture(params=[False, True], ids=["native", "checked"])
def without_retries(request, monkeypatch):
    monkeypatch.delattr(capacities, "_call_with_retries")
    if request.param:
        monkeypatch.setenv("FUSEIR_CHECK", "1")


def halvings(table, value):
    halves = []
    while value > 1:
        value /= 2
        table[len(halves) % len(table)] += 1
        halves.append(value)
    return halves


def rare_snapshots(u, steps):
    snapshots = [u.copy()]
    for step in range(steps):
        u[step % len(u)] += 1
        if step % (steps // 11) == 0:
            snapshots.append(u.copy())
    return np.array(snapshots)


def columns(x, n):
    out = x[:, :1] * 2
    while out.sum() < n:
        out = np.hstack([out, x[:, 1:] + out[:, -1:] / 9])
    return out


def bordered(x, n):
    while x.sum() < n:
        x = np.pad(x, 1, constant_values=1.0).T + 0.25
    return x


def stack(x, n):
    todo, done = [n], []
    while todo:
        top = todo.pop()
        if top > 1:
            todo.append(top // 3)
            todo.append(top - 1 - top // 3)
        done.append(top if top % 2 else x[0])
    return done


def one_list_for_each_trip(x, n):
    total, previous = 0.0, [1.0]
    for i in range(n):
        current = []
        while len(current) < i * 7 % 40:
            current.append(x[i % len(x)] + len(current))
        total += sum(previous) * sum(current)
        previous = current
    return total, previous


def while_the_total_is_small(x, n):
    total, kept = 0.0, []
    for i in range(n):
        if total % 5 < 2:
            kept.append(i)
        total += x[i % len(x)]
    return kept


def two_loops(x, n):
    rows = []
    while len(rows) < n:
        rows.append(x * len(rows))
    for i in range(n):
        if x[i % len(x)] > 0.7:
            rows.append(rows[i] + rows[-1])
    return np.stack(rows)


@pytest.mark.parametrize(
    ("function", "x", "amounts"),
    [
        (halvings, np.zeros(7), [0.5, 9.0, 1e300]),
        (rare_snapshots, np.zeros(300), [11, 1000]),
        (columns, noise(3, 3), [0, 50, 3000]),
        (bordered, noise(2, 3), [0, 50, 3000]),
        (stack, noise(3), [1, 900]),
        (while_the_total_is_small, noise(7), [0, 900]),
        (two_loops, noise(200), [1, 300]),
    ],
)
def test_growth_needs_no_second_start(function, x, amounts, without_retries):
    agrees(function, *((x, amount) for amount in amounts))


def test_a_list_that_an_outer_loop_carries():
    agrees(one_list_for_each_trip, (noise(5), 3), (noise(5), 50))


def test_rare_snapshots_take_no_room_for_each_trip():
    assert len(fuseir.jit(rare_snapshots, strict=True)(np.zeros(100_000), 3_300_000)) == 12


def test_a_derivative_through_a_list_that_grows():
    def loss(x):
        terms = []
        while len(terms) < 300:
            terms.append(x * len(terms))
        return np.stack(terms).sum()

    np.testing.assert_array_equal(fuseir.grad(loss)(noise(3)), [sum(range(300))] * 3)
