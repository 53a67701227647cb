"""A value chosen at run time is compiled as a copy of what was chosen. No later code may be able to tell."""

import dataclasses

import numpy as np
import pytest

from tests.python.support import agrees

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
A, B = np.array([1.0, 2.0, -0.5]), np.array([3.0, 5.0, 7.0])


@dataclasses.dataclass
class Box:
    content: np.ndarray


def either_order(a, b):
    table = np.outer(a, b)
    return table * 1 if a.sum() > 0 else (table * 1).T


def write_through_a_chosen_list(a, b):
    first, second = [b], [a]
    chosen = first if a.sum() > 0 else second
    chosen[0] = a * 5
    return first[0], second[0]


def read_through_a_chosen_list(a, b):
    known = [b]
    chosen = known if a.sum() > 0 else [a]
    known[0] = a * 5
    return chosen[0]


def read_through_a_chosen_object(a, b):
    first, second = Box(a), Box(b)
    chosen = first if a.sum() > 0 else second
    first.content = a * 9
    return chosen.content


def write_to_what_is_a_view_in_one_order(a, b):
    x = either_order(a, b)
    x.reshape(-1)[1] = 77
    return x * 1


def order_passes_through_a_ufunc(a, b):
    y = either_order(a, b) + 1
    y.reshape(-1)[1] = 77
    return y * 1


def read_in_memory_order(a, b):
    y = either_order(a, b) + 1
    return y.ravel("K") * 1, y.flatten("A")


def order_outlasts_a_break(a, b):
    x = either_order(a, b)
    repr(a)
    x.ravel()[1] = 77
    return x * 1


def list_holds_one_array_many_times(a, b):
    shared, items = b * 1, []
    for _ in a:
        items.append(shared)
    repr(a)
    items[0] += 1
    return items[1] * 1


def list_holds_views_of_an_argument(a, b):
    views = [a[at : at + 1] for at in range(len(a))]
    repr(a)
    a += 1
    return views[1] * 1


def last_item_keeps_its_name(a, b):
    items = []
    for factor in a:
        last = b * factor
        items.append(last)
    repr(a)
    last += 1
    return items[-1] * 1


@pytest.mark.parametrize(
    "function",
    [
        list_holds_one_array_many_times,
        list_holds_views_of_an_argument,
        last_item_keeps_its_name,
        write_through_a_chosen_list,
        read_through_a_chosen_list,
        read_through_a_chosen_object,
        write_to_what_is_a_view_in_one_order,
        order_passes_through_a_ufunc,
        read_in_memory_order,
        order_outlasts_a_break,
    ],
)
def test_both_paths_give_numpys_values(function):
    agrees(function, (A, B), (-A, B), strict=False)


def test_merged_orders_compile_whole_though_they_are_reshaped():
    agrees(lambda a, b: (either_order(a, b) + 1).reshape(-1) * 2, (A, B), (-A, B))
