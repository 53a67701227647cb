"""Loops, branches and lists hold a view by its bounds, and do not copy its contents."""

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, captured, noise


def from_the_front(x, n):
    total = 0.0
    for _ in range(n):
        total += x[0]
        x = x[1:]
    return total, x


def in_fours(x, n):
    total = 0.0
    while len(x) >= n + 4:
        total += x[0] * x[3]
        x = x[4:]
    return total


def bisect(x, n):
    while len(x) > 1:
        half = len(x) // 2
        x = x[:half] if x[half] > n / 50 else x[half:]
    return x[0]


def backwards_through_a_reshape(x, n):
    rest, total = x.reshape(5, -1).ravel()[::-1], 0.0
    for _ in range(n):
        head, rest = rest[:3], rest[3:]
        total += head[-1]
    return total, rest


def listed_tails(x, n):
    tails = []
    for i in range(n):
        tails.append(x[i:])
    return sum(tail[0] * len(tail) for tail in tails)


def listed_frames(x, n):
    frames, start = [x[:5]], 0
    while start < n:
        frames.append(x[start : start + 5])
        start += 2
    last = frames.pop()
    return sum(frame[1] for frame in frames), last


def pending_ranges(x, n):
    todo, total = [x[n:]], 0.0
    while todo:
        part = todo.pop()
        if len(part) > 2:
            todo.append(part[: len(part) // 2])
            todo.append(part[len(part) // 2 :])
        else:
            total = total / 2 + part[0]
    return total


@pytest.mark.parametrize(
    "function",
    [from_the_front, in_fours, bisect, backwards_through_a_reshape, listed_tails, listed_frames, pending_ranges],
)
def test_no_array_of_floats_is_carried(function):
    agrees(function, *((noise(200), n) for n in (30, 0, 1, 57)))
    loops = [op for op in captured(function, noise(200), 30).body.walk() if op.regions]
    assert loops
    assert not [value for op in loops for value in op.results if value.shape and value.type.dtype.kind == "f"]


def test_a_traced_module_returns_a_view_from_a_list():
    def last_tail(x, n):
        y, tails, i = x * 1.5, [], -1
        while (i := i + 1) < n:
            tails.append(y[i:])
        return tails[-1] if tails else x

    x = noise(20)
    program = fuseir.compile(fuseir.trace(last_tail, x, 13))
    capacity = 16
    np.testing.assert_array_equal(program(x, 13, capacity), last_tail(x, 13))


def test_a_write_through_a_carried_view_reaches_the_argument():
    def scale_heads(x, n):
        for i in range(n):
            x[:2] *= i
            x = x[3:]
        return x

    jitted, x = agrees(scale_heads, (noise(90), 20), (noise(90), 0), (noise(9), 20)), noise(90)
    assert jitted(x, 20).base is x


def test_running_off_the_end_raises():
    agrees(from_the_front, (noise(20), 30), raises=True)


def test_a_list_of_views_is_copied_where_its_contents_are_needed():
    def framed(x, n):
        frames = [x[i : i + 4] for i in range(n)]
        return np.array(frames), np.concatenate(frames)

    def mixed(x, n):
        items = []
        for i in range(n):
            items.append(x[i : i + 4])
            items.append(x[:4] * i)
        return sum(item[1] for item in items)

    for function in (framed, mixed):
        agrees(function, (noise(50), 20), (noise(50), 1))
