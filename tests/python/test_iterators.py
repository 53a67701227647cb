"""Iterators make each item when it is asked for, and keep their state, as in Python."""

import collections
import functools
import itertools as it
import math
import operator
import types

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise, normal

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
COMPILED, IN_PYTHON = [], []


def compiles(function):
    COMPILED.append(function)
    return function


def may_break(function):
    IN_PYTHON.append(function)
    return function


def seen(log, at, value=None):
    """Stamps the place with the number of calls so far, so that their order shows."""
    log[-1] += 1
    log[at] = log[-1]
    return at if value is None else value


def positives(x, log):
    for at in range(len(x)):
        seen(log, at)
        if x[at] > 0:
            yield x[at]
    log[-2] = 1


def fibonacci():
    a, b = 0, 1
    while True:
        yield a
        a, b = b, a + b


def three(x):
    yield x[0]
    x[1] += 1
    yield x[1]
    yield x[2] * 2


# Stopping


@compiles
def any_stops(x, log):
    return any(seen(log, at, x[at] > 0) for at in range(len(x)))


@compiles
def all_stops(x, log):
    return all(seen(log, at, x[at] > 0) for at in range(len(x)))


@compiles
def any_stops_in_a_tuple(x, log):
    return any(seen(log, at, x[at] > 0) for at in (2, 1, 0))


@compiles
def any_stops_both_loops(x, log):
    return any(seen(log, i, x[i] + x[j] > 1) for i in range(len(x)) for j in range(i) if j != 1)


@compiles
def all_stops_in_a_long_range(x, log):
    return all(10**12 % d for d in range(2, 10**12))


@compiles
def in_stops(x, log):
    return 2 in (seen(log, at) for at in range(len(x))), 77 not in map(int, x)


@compiles
def break_leaves_a_map(x, log):
    for value in map(lambda at: seen(log, at, x[at]), range(len(x))):  # noqa: C417
        if value > 0:
            break
    return value


@compiles
def break_leaves_a_generator(x, log):
    total = 0.0
    for value in positives(x, log):
        total += value
        if total > 1:
            break
    else:
        total = -total
    return total


@compiles
def return_leaves_a_filter(x, log):
    for at in filter(lambda at: seen(log, at, x[at] < 0), range(len(x))):
        if at % 2:
            continue
        return at
    return -1


@compiles
def next_finds_the_first(x, log):
    return next((at for at in range(len(x)) if seen(log, at, x[at] > 0.5)), -1)


@compiles
def next_with_none(x, log):
    found = next((v for v in x if v > 1), None)
    return 0.0 if found is None else float(found)


@compiles
def next_raises(x, log):
    return next(v for v in x if v > 1)


@may_break
def unpacking_takes_one_more(x, log):
    if x[0] > 0:
        a, b = (seen(log, at) for at in range(5))
        return a + b
    return 0


# Interleaving


@compiles
def a_generator_sees_attributes(x, log):
    model = types.SimpleNamespace(w=x * 1)
    for gradient in (model.w - v for v in x):
        model.w = model.w - 0.5 * gradient
    return model.w


@compiles
def a_generator_sees_variables(x, log):
    w = 1.0
    for at, step in enumerate(w * v for v in x if v < w):
        w = w + step * at
    return w


@compiles
def a_stored_generator_sees_later_values(x, log):
    k = 1
    pairs = zip((v * k for v in x), x, strict=True)
    k = 3
    return sum(a + b for a, b in pairs)


@compiles
def islice_reads_late(x, log):
    for at, value in enumerate(it.islice(x, 1, 3)):
        x[at + 2] += value


@compiles
def chain_reads_late(x, log):
    for at, value in enumerate(it.chain(x[:2], x[1:])):
        x[(at + 1) % len(x)] += value


@compiles
def pairwise_reads_once(x, log):
    for at, (a, b) in enumerate(it.pairwise(x)):
        x[at + 1] = a + b


@compiles
def pairs_of_a_list_of_run_time_length(x, log):
    return [b - a for a, b in it.pairwise([v for v in x if v > 0])], list(it.accumulate(v for v in x if v < 0))


@compiles
def pairwise_rows_are_views(x, log):
    rows = np.outer(x, x)
    for a, b in it.pairwise(rows):
        b += a
    return rows


@compiles
def accumulate_reads_late(x, log):
    for at, total in enumerate(it.accumulate(x)):
        x[(at + 1) % len(x)] = total


@compiles
def a_generator_writes_between_items(x, log):
    total = 0.0
    for value in three(x):
        total = total * 2 + value
        x[2] += total
    return total


@compiles
def rows_from_a_generator_are_views(x, log):
    def rows(a):
        yield from a

    a = np.outer(x, x)
    for row in rows(a):
        scaled = row[1:] * 2
        row[:-1] += scaled
    return a


@compiles
def batches_of_varying_length(x, log):
    def batches(a, size):
        for start in range(0, len(a), size):
            yield a[start : start + size]

    total = 0.0
    for batch in batches(x, 4):
        centred = batch - batch.mean()
        total += (centred**2).sum()
    return total


@compiles
def zip_takes_one_too_many(x, log):
    return sum(a * b for a, b in zip((seen(log, at) for at in range(len(x))), x[:3], strict=False))


@compiles
def zip_takes_none_too_many(x, log):
    return sum(a * b for a, b in zip(x[:3], (seen(log, at) for at in range(len(x))), strict=False))


@compiles
def zip_of_two_filters(x, log):
    return sum(a * b for a, b in zip((v for v in x if v > 0), (v for v in x if v < 0), strict=False))


@compiles
def zip_with_a_generator(x, log):
    return sum(a * b for a, b in zip(x, positives(x, log), strict=False))


@compiles
def zip_with_an_endless_generator(x, log):
    return sum(a * b for a, b in zip(x, fibonacci(), strict=False))


@compiles
def zip_with_an_endless_expression(x, log):
    return sum(a * w for a, w in zip(x, (0.5**k for k in it.count()), strict=False))


@compiles
def zip_of_nested_expressions(x, log):
    n = len(x)
    lower, upper = (x[i] * j for i in range(n) for j in range(i)), (x[j] for i in range(n) for j in range(i, n))
    return sum(a * b for a, b in zip(lower, upper, strict=False))


@compiles
def zip_of_a_filter_and_a_list(x, log):
    return [x * a + b for a, b in zip([1, 2, 3], (k for k in range(9) if k % 2), strict=False)]


@compiles
def a_strict_zip_fails_at_its_end(x, log):
    for at, _ in zip(range(len(x)), x[x > 0], strict=True):
        seen(log, at)


@compiles
def a_strict_zip_that_is_left_does_not_fail(x, log):
    for at, _ in zip(range(len(x)), x[1:], strict=True):
        if at == 1:
            break
    return at


@compiles
def keys_are_called_once(x, log):
    return min(range(len(x)), key=lambda at: seen(log, at, x[at])), max([0, 1, 2], key=lambda at: seen(log, at, x[at]))


# State


@compiles
def next_then_a_loop(x, log):
    values = iter(x)
    total = next(values)
    for value in values:
        total = total * 0.5 + value
    return total, next(values, None)


@compiles
def a_loop_goes_on_after_a_break(x, log):
    values = iter(x)
    for value in values:
        if value > 0:
            break
    return sum(values)


@compiles
def a_generator_goes_on_after_a_break(x, log):
    values = positives(x, log)
    for value in values:
        if value > 0.3:
            break
    log[-3] = log[-1]
    return sum(values, np.float64(0))


@compiles
def any_leaves_the_rest(x, log):
    values = (v * 2 for v in x)
    return any(v > 0 for v in values), sum(values)


@compiles
def an_exhausted_iterator_stays_so(x, log):
    pairs = zip(x, x[2:], strict=False)
    return sum(a * b for a, b in pairs), sum(a for a, _ in pairs)


@compiles
def one_iterator_zipped_twice(x, log):
    values = iter(x)
    return sum(a - b for a, b in zip(values, values, strict=False))


@compiles
def a_loop_takes_from_its_own_iterator(x, log):
    values, total = iter(x), 0.0
    for value in values:
        total += value * next(values, 2.0)
    return total


@compiles
def an_iterator_made_outside_a_loop(x, log):
    weights, total = it.count(1, 3), 0.0
    for value in x:
        if value > 0:
            total += value * next(weights)
    return total


@compiles
def several_yields_are_resumed(x, log):
    values = three(x)
    first = next(values)
    x[1] = first
    return first, next(values), list(values), next(values, "end")


@compiles
def a_paused_trip_can_continue_and_break(x, log):
    def some():
        for k in range(6):
            yield k
            if k == 1:
                continue
            if k == 3:
                break
            yield -k
        else:
            yield 100
        yield 200

    values = some()
    return [next(values, None) for _ in range(8)], x


@compiles
def islice_leaves_the_rest(x, log):
    values = iter(x)
    return sum(it.islice(values, 1, 3)), sum(values)


@compiles
def a_list_grows_under_its_loop(x, log):
    pending = [3]
    for k in pending:
        x = x * 2 + k
        if k:
            pending.append(k - 1)
    return x


@compiles
def a_list_shrinks_under_enumerate(x, log):
    items = [1, 2, 3, 4, 5]
    for at, k in enumerate(items):
        x = x + k * at
        items.pop()
    return x


@compiles
def an_ended_iterator_ignores_growth(x, log):
    items = [1]
    values = iter(items)
    total = sum(values)
    items += [2, 3]
    return x * total + sum(values)


@compiles
def values_of_a_dict_are_read_late(x, log):
    table = collections.OrderedDict(a=1, b=2) if x is None else {"a": 1, "b": 2}
    for value in table.values():
        table["b"] = 10
        x = x * value
    return x


@compiles
def iter_as_a_generator(x, log):
    return sum(Squares(x))


class Squares:
    def __init__(self, values):
        self.values = values

    def __iter__(self):
        for value in self.values:
            yield value * value


class Countdown:
    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left


@may_break
def an_iterator_class(x, log):
    return x * sum(Countdown(4))


@may_break
def a_dict_grows_under_its_loop(x, log):
    table = {"a": 1}
    for key in table:
        table[key + "b"] = 2
        x += 1


@may_break
def a_long_list_grows_under_its_loop(x, log):
    items = [v for v in x if v > 0]
    for value in items:
        if value > 0.5:
            items.append(value / 2)
    return items


@may_break
def a_list_shrinks_under_reversed(x, log):
    items = [1, 2, 3, 4]
    for k in reversed(items):
        del items[-2:]
        x = x + k
    return x


@may_break
def a_loop_takes_from_its_own_generator(x, log):
    values, total = positives(x, log), 0.0
    for value in values:
        total += value * next(values, 2.0)
    return total


@may_break
def stop_iteration_ends_a_map(x, log):
    values = iter(x[x > 0])
    return sum(map(lambda _: next(values), range(4)))  # noqa: C417


@may_break
def stop_iteration_in_a_generator(x, log):
    values = iter(x[x > 0])
    return sum(next(values) for _ in range(4))


@may_break
def a_generator_cleans_up(x, log):
    def guarded():
        try:
            yield from x
        finally:
            log[0] = 1

    return any(v > 0 for v in guarded())


@may_break
def a_generator_is_sent_a_value(x, log):
    def echo():
        got = yield 1
        yield got

    values = echo()
    next(values)
    return values.send(x)


@may_break
def a_generator_crosses_a_break(x, log):
    k = 2
    values = enumerate(v * k for v in x)
    first = next(values)
    str(x)
    k = x.sum()
    return first, list(values)


@may_break
def closures_share_the_loops_variable(x, log):
    return [f(x) for f in list((lambda v: v * k) for k in range(3))]  # noqa: B023, C400


@compiles
def the_rest_of_itertools(x, log):
    return (
        list(it.takewhile(lambda v: v < 1, x)),
        list(it.dropwhile(lambda v: v < 0, x)),
        list(it.filterfalse(lambda v: v < 0, x)),
        list(it.compress(x, x > 0)),
        list(map(operator.mul, x, it.repeat(2))),
        list(it.accumulate(x, max, initial=np.float64(0))),
    )


@compiles
def slices_of_endless_iterators(x, log):
    return tuple(it.islice(fibonacci(), 2, 9, 3)), list(it.islice(it.count(0.1, 0.1), len(x)))


@compiles
def zip_longest_fills(x, log):
    return sum(a * b for a, b in it.zip_longest(x, x[2:], fillvalue=np.float64(1)))


@compiles
def static_items_stay_static(x, log):
    a = np.outer(x, x)
    sums = [a.sum(axis=k) for k in it.chain([0], (k for k in range(3) if k == 1))]
    return sums, {name: x * k for k, name in enumerate(it.islice("abcd", 1, None, 2))}


@compiles
def products_of_a_generator(x, log):
    return math.prod(v for v in x), functools.reduce(operator.sub, positives(x, log))


@compiles
def extremes_keep_the_first_tie_and_nan(x, log):
    y = np.where(x > 1, np.nan, x)
    return max(y), min(y[::-1]), max(enumerate(x), key=lambda pair: pair[1] > 0), min(x[x > 1], default=None)


@compiles
def a_sum_of_no_bools_is_an_int(x, log):
    return sum(x[x > 1] > 0)


@may_break
def an_iterator_is_not_reversible(x, log):
    return list(reversed(iter(x)))


@may_break
def zip_asks_for_iterators_at_once(x, log):
    zip(x, 5, strict=False)
    return x


@may_break
def a_default_needs_one_argument(x, log):
    return max(x[0], x[1], default=0)


@may_break
def negative_indices(x, log):
    return x * len(list(np.ndindex(-1)))


@may_break
def an_empty_reduction(x, log):
    return functools.reduce(operator.add, x[x > 1])


@may_break
def reverse_is_an_integer(x, log):
    return x * sorted([1, 2], reverse=1.5)[0]


@may_break
def a_numpy_bool_is_not_rounded(x, log):
    return round(x[0] > 0)


@may_break
def a_float32_is_not_truncated(x, log):
    return math.trunc(np.float32(x[0]))


def calls():
    arrays = normal(6), normal(11, seed=3), -noise(6), noise(7), normal(6, seed=9)
    return [(x, np.zeros(16, int)) for x in arrays]


@pytest.mark.parametrize("function", COMPILED)
def test_compiles(function):
    agrees(function, *calls(), raises=True)


def test_the_trace_of_an_iterator_parses():
    text = str(fuseir.trace(lambda x: sum(a * b for a, b in zip(x, x, strict=True)), noise(20)))
    assert str(fuseir.parse(text)) == text


def test_a_refusal_inside_zip_names_the_programs_line():
    def f(x):
        return sum(a for a, _ in zip(x, (np.load(v) for v in x if v > 0), strict=True))

    with pytest.raises(fuseir.UnsupportedError, match=r"test_iterators\.py"):
        fuseir.jit(f, strict=True)(noise(20))


@pytest.mark.parametrize("function", IN_PYTHON)
def test_is_left_to_python_or_exact(function):
    agrees(function, *calls(), strict=False, raises=True)


def test_a_product_of_sizes_is_a_size():
    agrees(lambda t: t.reshape(math.prod(t.shape[:2]), 3), (np.ones((2, 4, 3)),), (np.ones((5, 1, 3)),))
