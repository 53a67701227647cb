"""Which results are one object or share memory, and what is left in the arguments, whatever the path taken."""

import copy
import dataclasses
import itertools

import numpy as np
import pytest

import fuseir
from tests.python.support import assert_same

A, B = np.array([1.0, 2.0, -0.5, 4.0]), np.array([3.0, 5.0, 7.0, -1.0])
CALLS = [(sign * A, B, trips) for sign in (1, -1) for trips in (3, 0, 1, 2)]
WHOLE, SPLIT = [], []


def whole(function):
    WHOLE.append(function)
    return function


def may_break(function):
    SPLIT.append(function)
    return function


@dataclasses.dataclass
class Box:
    content: np.ndarray


def objects_in(value):
    if isinstance(value, (np.ndarray, list, dict, Box)):
        yield value
    inside = vars(value) if isinstance(value, Box) else value
    for item in inside.values() if isinstance(inside, dict) else inside if isinstance(inside, (list, tuple)) else ():
        yield from objects_in(item)


def kinship(x, y):
    are_arrays = isinstance(x, np.ndarray) and isinstance(y, np.ndarray)
    return "identical" if x is y else "overlapping" if are_arrays and np.shares_memory(x, y) else "apart"


def observe(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        result = function(*arguments)
    except (IndexError, ValueError, AssertionError) as error:
        if isinstance(error, fuseir.UnsupportedError):
            raise
        result = next(cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins")
    found = list(objects_in((result, arguments)))
    kinships = [kinship(x, y) for x, y in itertools.combinations(found, 2)]
    return result, arguments, kinships, [x.flags.writeable for x in found if isinstance(x, np.ndarray)]


def check(function, strict, calls=CALLS):
    jitted = fuseir.jit(function, strict=strict)
    for arguments in calls:
        assert_same(observe(jitted, arguments), observe(function, arguments), f"for {arguments}")


# Results that are one array


@whole
def a_choice_and_its_source(a, b, n):
    x = a * 2
    return x if a.sum() > 0 else b * 3, x


@whole
def two_choices(a, b, n):
    x, y = a * 2, b * 2
    return x if a.sum() > 0 else y, x if (a * n).sum() > 7 else y


@whole
def the_best_so_far(a, b, n):
    x = best = a * 1
    for i in range(n):
        x = x + b
        if a[i] > 0:
            best = x
    return best, x


@whole
def the_best_so_far_in_nested_loops(a, b, n):
    x = best = other = a * 1
    for i in range(n):
        for j in range(i):
            x = x + b
            if a[j] > 1:
                best = x
        if a[i] < 1:
            other, x = best, x * 2
    return best, x, other


@whole
def arrays_of_different_trips(a, b, n):
    older = old = new = a
    for i in range(n):
        older, old = old, new
        if a[i] > 0:
            new = new + b
    return older, old, new


@whole
def one_array_twice_from_an_early_return(a, b, n):
    for i in range(n):
        x = a + i
        if x.sum() > 8:
            return x, x
    return a * 2, b * 2


@whole
def arrays_of_two_lengths(a, b, n):
    x = y = a * 1
    while len(x) < n + 3 and a[0] > 0:
        x = np.append(x, 1.0)
    return x, y, x[1:]


@whole
def asked_with_is(a, b, n):
    x = best = a
    count = 0
    for i in range(n):
        x = x + b
        if a[i] > 1:
            best = x
        count += best is x
    return count, best is a, x is not b


@whole
def one_list_asked_with_is(a, b, n):
    first, second = [a], [b]
    return (first if a.sum() > 0 else second) is first


# Views


@whole
def a_chosen_view_and_its_base(a, b, n):
    x = a * 2
    return x[1:] if a.sum() > 0 else x[:-1], x


@whole
def two_chosen_views_of_one_temporary(a, b, n):
    x = a * 2
    return x[1:] if a.sum() > 0 else b[1:] * 2, x[:-1] if (a * n).sum() > 7 else b[1:] * 3


@whole
def a_view_of_a_choice(a, b, n):
    x = a * 2
    chosen = x if a.sum() > 0 else b
    return chosen[1:], x, chosen[::-1]


@whole
def a_choice_of_views_of_a_choice(a, b, n):
    chosen = a if a.sum() > 0 else b
    view = chosen[1:]
    return view if (a * n).sum() > 7 else chosen[:-1], view


@whole
def an_array_or_a_view_of_all_of_it(a, b, n):
    for _ in range(n):
        b = b[1:]
    return b, a[:] if a.sum() > 0 else a


@whole
def equal_views_are_not_one_object(a, b, n):
    x = y = a[1:]
    if a.sum() > 0:
        y = a[1:]
    return x, y


@whole
def a_view_and_its_base_made_in_one_arm(a, b, n):
    if a.sum() > 0:
        x = a * 2
        return x, x[::-1]
    if (a * n).sum() < -7:
        y = b * 2
        return y[::-1], y
    return a * 3, b * 3


@whole
def two_views_made_in_one_arm(a, b, n):
    if a.sum() > 0:
        x = a * 2
        return x[1:], x[:-1]
    return a[1:] * 3, b[1:]


@whole
def a_view_that_fits_on_its_own_path_only(a, b, n):
    table = np.outer(a, b)
    if a.sum() > 0 and n < 2:
        return table[n + 2], table
    return a * 2, table


@whole
def a_row_picked_by_a_loop(a, b, n):
    table = np.outer(a, b)
    row = table[0]
    for i in range(n):
        if a[i] > 0:
            row = table[i]
    return row, table


@whole
def a_view_asked_with_is(a, b, n):
    view = a[1:]
    return (view if a.sum() > 0 else a[1:]) is view


@may_break
def a_reshape_that_copies_on_one_path(a, b, n):
    table = np.outer(a, b)
    rows = table[::2] if a.sum() > 0 else table[:2]
    return rows, rows.ravel()


@whole
def a_read_only_view(a, b, n):
    return np.broadcast_to(a[:1] * 2, a.shape) if a.sum() > 0 else a * 2


@whole
def a_view_of_an_argument_written_under_another_name(a, b, n):
    view = a[1:]
    chosen = a if a.sum() > 0 else b
    chosen += 1
    return view


@whole
def a_view_and_its_base_made_in_a_loop(a, b, n):
    x, view = a, b
    for _ in range(n):
        x = x + 1
        view = x[::-1]
    return x, view


@whole
def two_views_of_a_temporary_made_in_a_loop(a, b, n):
    tail, backwards = a[1:], b
    for i in range(n):
        tail = (a + tail.sum())[i:]
        backwards = tail[::-1]
    return backwards, tail


@whole
def a_reshaped_view_that_a_loop_may_make(a, b, n):
    table, flat = np.outer(a, b), b
    for i in range(n):
        table = table + flat[0]
        if a[i] > 0:
            flat = table.reshape(-1)
    return flat, table


# Containers


@whole
def a_chosen_list(a, b, n):
    first, second = [a * 2], [b]
    return first if a.sum() > 0 else second, first


@whole
def chosen_dicts_and_objects(a, b, n):
    known, box = {"x": a * 2}, Box(b)
    chosen = known if a.sum() > 0 else {"x": b * 2}
    return known, chosen, [Box(a) if a.sum() > 0 else box, box]


@whole
def the_best_object_so_far(a, b, n):
    box = best = Box(a)
    for i in range(n):
        box = Box(box.content + b)
        if a[i] > 0:
            best = box
    return best, box


@may_break
def a_chosen_list_across_a_break(a, b, n):
    first, second = [a * 2], [b * 2]
    chosen = first if a.sum() > 0 else second
    repr(a)
    first[0] += 1
    second.append(a)
    return chosen, first


# Writes before an exception


@whole
def swaps_and_then_fails(a, b, n):
    for _ in range(n):
        a, b = b, a
        a += b
    assert a.sum() > 20
    return a


@whole
def fails_on_a_later_trip(a, b, n):
    for i in range(n):
        a, b = b, a
        a[2 * i] = b[0] + 1
    return a


@whole
def writes_in_the_arm_that_raises(a, b, n):
    chosen = a if a.sum() > 0 else b
    chosen += 1
    if chosen[n] > 2:
        chosen *= 2
        raise ValueError("too large")
    return chosen


@whole
def an_index_from_the_data_is_out_of_range(a, b, n):
    chosen = a if a.sum() > 0 else b
    chosen *= 2
    return chosen[int(chosen[n])]


@whole
def a_library_routine_fails(a, b, n):
    chosen = a if a.sum() > 0 else b
    chosen += 1
    return np.linalg.inv(np.eye(2) * chosen[0] * n)


@whole
def each_arm_writes_under_its_own_name(a, b, n):
    chosen = a if a.sum() > 0 else b
    if (a * n).sum() > 7:
        a += 1
    else:
        chosen += 2


@pytest.mark.parametrize("function", WHOLE)
def test_compiles_whole_and_matches_python(function):
    check(function, strict=True)


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
@pytest.mark.parametrize("function", SPLIT)
def test_matches_python(function):
    check(function, strict=False)


def test_a_chosen_argument_that_is_a_container_comes_back_as_itself():
    def choose(first, second):
        return first if first[0].sum() > 0 else second

    check(choose, strict=True, calls=[([A], [B]), ([-A], [B])])


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_is_sees_one_array_passed_twice():
    def is_second(a, b):
        return (a if a.sum() > 0 else a * 2) is b

    check(is_second, strict=False, calls=[(A, B), (A, A), (-A, -A)])
