import itertools
import math

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise, normal, programs

X, Y = normal(9), normal(12, seed=1)
CASES = []


def case(*calls, variants=None, **options):
    def register(function):
        CASES.append(pytest.param(function, calls, variants, options, id=function.__name__))
        return function

    return register


# Branches


@case((X,), (-X,), (X * 0,), variants=1)
def three_ways_out(x):
    if x.sum() > 0:
        return x * 2
    elif x.sum() < 0:
        y = x - 1
        return y.max(), "negative"
    return None


@case((X,), (-X,), variants=1)
def an_argument_is_returned_on_one_path(x):
    if x[0] > 0:
        x = x * 2
    return x


@case((X,), (-X,), variants=1)
def an_argument_is_written_on_one_path(x):
    y = x if x[0] > 0 else x.copy()
    y += 1
    return y.sum()


@case((X, X * 2), (-X, X), variants=1)
def either_argument_is_written(a, b):
    target = a if a[0] > 0 else b
    target[1:] = 7


@case((X,), (-X,), (X * 100,), variants=1)
def short_circuits(x):
    at = np.argmax(x) + 5
    inside = 0 <= at < len(x) and x[at] > 0
    return inside, x[0] > 0 or x[1], not x[2] > 0, 1 if abs(x[0]) > 5 else 2.5


@case((X,), (-X,), raises=True)
def unbound_on_one_path(x):
    if x[0] > 0:
        y = x + 1
    return y


class DivergedError(RuntimeError):
    pass


@case((X,), (-X,), raises=True, variants=1)
def writes_before_a_raise_stay(x):
    x[1] = 5
    if x[0] < 0:
        x[2] = 6
        raise DivergedError(f"it went to {x[0]}")
    x[3] = 7


@case((X, Y), (-X, Y), raises=True, variants=1)
def a_shape_error_in_one_arm(a, b):
    return a + b if a[0] > 0 else a


@case((X,), (-X,), variants=1)
def containers_are_merged(x):
    state = {"x": x + 1, "n": 0}
    pair = [x, 1.0]
    if x[0] > 0:
        state["x"], state["n"] = x * 3, 4
        pair[1] = x[3]
    return state, pair[1]


@case((X,), (-X,), variants=1)
def shapes_differ_by_path(x):
    y = x[:3] * 2 if x[0] > 0 else np.outer(x, x)
    return y.sum(), y


@case((X,), (-X,), variants=1)
def a_function_is_chosen(x):
    return (np.sin if x[0] > 0 else np.cos)(x)


# Carried scalars


@case((X.astype("f4"),), (X[:0].astype("f4"),), (Y,))
def a_sum_starts_weak(x):
    total = 0.0
    for v in x:
        total += v * 0.1
    return total, total * 0.3


@case((X.astype("f4"),), (-abs(X).astype("f4"),), variants=1)
def a_sum_may_stay_weak(x):
    total, best = 0, -1
    for i, v in enumerate(x):
        if v > 0:
            total += v
            best = i
    return total, total / 3, best, x * total


@case((np.tril(noise(11, 11)).astype("f4"),), variants=1)
def inner_loops_may_be_empty(a):
    out = np.zeros(len(a), a.dtype)
    for i in range(len(a)):
        s = 0.1
        for j in range(i):
            s = s + a[i, j]
        out[i] = math.sqrt(s) + s * 0.7
    return out


@case((27,), (1,), (97,))
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case((X, 20), (X, 0), raises=True)
def the_index_outlives_the_loop(x, n):
    for i in range(n):
        y = x * i
    return i, y


@case((noise(12, 5),))
def a_number_becomes_an_array(x):
    total = 0
    for row in x:
        total += row
    return total


@case((noise(12, 5),))
def none_becomes_an_array(x):
    previous, out = None, np.zeros_like(x)
    for i in range(len(x)):
        if previous is not None:
            out[i] = x[i] - previous
        previous = x[i]
    return out


@case((noise(12, 5),), (-noise(12, 5),), variants=1)
def none_may_stay(x):
    best, score = None, 0.0
    for row in x:
        if row.sum() > score:
            best, score = row.copy(), row.sum()
    return best, score


@case((noise(5, dtype="f4"), noise(5), 20))
def the_dtype_widens_after_one_trip(x, y, n):
    for _ in range(n):
        x = x * 0.9 + y
    return x


# Leaving loops


@case((X, 0.5), (X, 50.0), variants=1)
def search(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


@case((normal(9, 20), 1.9), (normal(9, 20), 50.0), variants=1)
def break_continue_and_else(a, limit):
    found, total = (-1, -1), 0.0
    for i in range(a.shape[0]):
        if a[i, 0] < -1:
            continue
        for j in range(a.shape[1]):
            if a[i, j] > limit:
                found = i, j
                break
            total += a[i, j]
        else:
            total *= 0.5
            continue
        break
    return found, total


@case((noise(7), 50), (noise(7), 2), raises=True, variants=1)
def no_convergence(a, most):
    x = a
    for _ in range(most):
        step = (x * x - a) / (2 * x)
        x = x - step
        if np.abs(step).max() < 1e-12:
            return x
    raise np.linalg.LinAlgError("no convergence")


@case((noise(7),))
def an_endless_loop_that_returns(x):
    while True:
        x = x * 0.5
        if x.sum() < 0.01:
            return x


@case((np.sort(Y), 0.3), (np.sort(Y), -9.0), (np.sort(X), 9.0), variants=1)
def bisect(a, v):
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if a[middle] < v:
            low = middle + 1
        else:
            high = middle
    return low


@case(([X, -X, X * 9],), ([X * 9, X, X],), variants=1)
def break_out_of_a_python_list(arrays):
    total = 0.0
    for a in arrays:
        if a.max() > 5:
            break
        total += a.sum()
    return total


@case((X, 12), raises=True)
def writes_before_a_bad_index_stay(x, n):
    for i in range(n):
        x[i] = i


# Arrays that change names


@case(*[(noise(20), n) for n in (1, 2, 7, 10)], variants=1)
def swap_with_an_argument(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u, v


@case(*[(noise(20), noise(20, seed=1), noise(20, seed=2), n) for n in (3, 4, 5)], variants=1)
def rotate_three_arguments(old, now, new, steps):
    for _ in range(steps):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + 0.1 * np.diff(now, 2)
        old, now, new = now, new, old
    now[0] = 5
    return now


@case((noise(20), 1e-2), (noise(20), 9e-3), (noise(20), 8e-3), (noise(20), 7e-3), variants=1)
def swap_until_converged(u, tolerance):
    v = u.copy()
    for _ in range(1000):
        v[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1]
        if np.abs(u - v).max() < tolerance:
            break
        u, v = v, u
    return v


@case((noise(9), 3, 3), (noise(9), 2, 5), variants=1)
def swaps_in_nested_loops(u, outer, inner):
    v = np.zeros_like(u)
    for _ in range(outer):
        for _ in range(inner):
            v[:] = np.roll(u, 1) + 1
            u, v = v, u
        u *= 0.5
    return u


@case(*[(X, X * 2, n) for n in (5, 0, 1, 1000)], variants=1)
def no_trip_leaves_the_arguments_themselves(x, v, steps):
    for _ in range(steps):
        v = v - 0.01 * x
        x = x + 0.01 * v
    return x, v


@case((X, 5), (X, 0))
def a_write_after_a_loop_that_may_not_run(x, steps):
    y = x
    for _ in range(steps):
        y = y * 2
    y += 1
    return x + y


@case((noise(9), 5))
def only_the_first_trip_writes_the_argument(u, steps):
    for _ in range(steps):
        u[0] = 0
        u = u[::-1] * 2
    return u


@case((noise(9), 5))
def two_names_for_one_array_on_the_first_trip(b, steps):
    p = r = b.copy()
    for _ in range(steps):
        r -= 0.1 * p
        p = r + 0.5 * p
    return p, r


@case((noise(9), 20), strict=False)
def an_old_name_sees_the_write(x, steps):
    a, b = x.copy(), x * 2
    first = a
    for _ in range(steps):
        a += b
        a, b = b, a
    return first, a


@case((noise(9), 20), strict=False)
def a_list_of_one_array_many_times(x, steps):
    seen = []
    for _ in range(steps):
        x += 1
        seen.append(x)
    return np.array(seen)


# Lists


@case((noise(4), 9), (noise(4), 30), variants=1)
def a_trajectory(x, steps):
    path, times = [x], [0.0]
    for _ in range(steps):
        path.append(path[-1] * 0.9 + 1)
        times.append(times[-1] + 0.1)
    return np.array(path), times, np.stack(path, axis=1), np.concatenate(path), len(path), np.column_stack(path)


@case((X,), (Y,), variants=1)
def filtered_by_data(x):
    kept = [v * 2 for v in x if v > 0]
    return kept, sum(kept), max(kept), np.mean(kept)


@case((noise(7), 100), (noise(7) * 50, 100), variants=1)
def a_history_that_stops_early(x, most):
    errors = []
    for _ in range(most):
        x = np.sqrt(x)
        errors.append(np.abs(x - 1).max())
        if errors[-1] < 1e-6:
            break
    return np.array(errors), errors[1:]


@case((X, Y), (Y, X), variants=1)
def nested_comprehensions(a, b):
    table = np.array([[x * y for y in b] for x in a])
    flat = []
    for x in a:
        for y in b:
            flat.append(x - y)
    return table + np.array(flat).reshape(len(a), len(b))


@case((X, Y), (Y * 2, Y))
def iterators_over_arrays(a, b):
    total = sum(i * x * y for i, (x, y) in enumerate(zip(a, reversed(b), strict=False), 1))
    for i, j in itertools.product(range(len(a)), range(1, len(b), 2)):
        total += a[i] * b[j]
    for i in reversed(range(0, len(a), 3)):
        total = total * 0.5 + a[i]
    return total, any(x > 1 for x in a), all(map(lambda x: x > -9, b)), min(abs(x) for x in a)  # noqa: C417


@case((np.array([0, 3, 1, 2, 2, 0, 1, 1, 1]),))
def a_table_indexed_by_data(moves):
    dx, position = [0, 1, 0, -1], 0
    for move in moves:
        position += dx[move]
    return position


@case((noise(16),))
def shapes_that_change_are_unrolled(x):
    details = []
    while len(x) > 1:
        pairs = x.reshape(-1, 2)
        details.append(pairs[:, 0] - pairs[:, 1])
        x = pairs.mean(axis=1)
    return x, details


@case((X, [X, X * 2, X * 3], 3))
def a_python_list_indexed_by_the_loop(x, weights, n):
    for i in range(n):
        x = x * weights[i]
    return x


@case((X, 5), (X, 40), variants=1)
def lists_and_dicts_are_carried(x, steps):
    params, state = [x, x * 2], {"m": np.zeros_like(x), "t": 0}
    for _ in range(steps):
        params = [p - 0.1 * state["m"] for p in params]
        state["m"] = 0.9 * state["m"] + params[0]
        state["t"] += 1
    return params, state


# Shapes that only the run can tell


@case((noise(7), 1e-3), (noise(7), 1e-200), variants=1)
def a_history_grows_in_a_while_loop(x, limit):
    history = [x.max()]
    while history[-1] > limit:
        x *= 0.5
        history.append(x.max())
    return np.array(history)


@case((X,), (normal(40),), variants=1)
def a_triangle_of_items(x):
    return np.array([x[i] - x[j] for i in range(len(x)) for j in range(i)])


@case((noise(7), 10**12), (noise(7) * 100, 10**12), variants=1)
def a_history_is_returned_from_inside(x, most):
    errors, table = [], np.zeros(100)
    for i in range(most):
        x = np.sqrt(x)
        table[i] = error = np.abs(x - 1).max()
        errors.append(error)
        if error < 1e-6:
            return np.array(errors), table[: i + 1]
    return np.zeros(0), table


@case((noise(12),), (noise(300),), variants=1)
def an_array_shrinks(points):
    for _ in range(len(points) - 1):
        points = 0.3 * points[:-1] + 0.7 * points[1:]
    return points


@case((X, 10), (X, 300), variants=1)
def an_array_grows(x, n):
    out = np.array([])
    for i in range(n):
        out = np.append(out, x.sum() * i)
    return out


@case((noise(30),))
def survivors(z):
    names, steps = np.arange(len(z)), 0
    while len(z) > 10:
        z = z * 1.1
        alive = z < 2
        z, names, steps = z[alive], names[alive], steps + 1
    return names, steps


@case((X,), (-X,), variants=1)
def selections_by_path(x):
    y = x[x > 0] if x[0] > 0 else x[x < -0.5] * 2
    return y + 1


@case((X,), (-X,), variants=1)
def a_short_loop_appends_under_a_condition(x):
    return [x[k] for k in range(4) if x[k] > 0]


@case((X, 3))
def items_that_no_array_can_hold(x, n):
    layers = [{"w": x * k, "name": "dense"} for k in range(n)]
    pairs = [(x[k], x + k) for k in range(n)]
    return layers + layers, [b * a for a, b in pairs]


def best_row(a):
    best = None
    for row in a:
        if best is None or row.sum() > best.sum():
            best = row
    return best


@case((normal(9, 20),), (normal(12, 20, seed=1),), variants=1)
def a_chosen_row_is_written(a):
    best_row(a)[1:] = 0


@case((noise(10, 10) > 0.7,), (noise(10, 10, seed=1) > 0.8,), variants=1)
def a_stack_of_pairs(is_open):
    seen, stack, visited = np.zeros_like(is_open), [(0, 0)], []
    while stack:
        i, j = stack.pop()
        if i < 10 and j < 10 and is_open[i, j] and not seen[i, j]:
            seen[i, j] = True
            visited.append((i, j * 0.5))
            stack += [(i + 1, j), (i, j + 1)]
    return seen, visited


@case((noise(9), 300), (noise(9), 301))
def two_buffers_in_a_list(u, steps):
    buffers, counts = [u, u.copy()], [0, 0, 0]
    for t in range(steps):
        source = buffers[t % 2]
        buffers[(t + 1) % 2][1:-1] = 0.5 * (source[2:] + source[:-2])
        counts[int(source[4] * 100) % 3] += 1
    return buffers[steps % 2], counts


@case((noise(6, 5),))
def functions_that_stand_for_loops(x):
    total = sum(i * j * v for (i, j), v in np.ndenumerate(x))
    for halvings in itertools.count(1):  # noqa: B007
        total /= 2
        if total < 1:
            break
    gaps = [0.0] + [b - a for a, b in itertools.pairwise(x[0])]
    return halvings, gaps, list(itertools.accumulate(x)), np.apply_along_axis(lambda r: np.outer(r, r[:2]), 0, x)


@case((X,), strict=False)
def a_generator_sees_what_the_loop_writes(x):
    total = x * 0
    for y in (x * k for k in (1, 2, 3)):
        x += 1
        total += y
    return total


@case((np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 0]),), strict=False)
def a_list_grows_while_it_is_gone_through(successor):
    queue, depth = [successor[0]], np.zeros_like(successor) * 2
    for node in queue:
        for _ in range(min(node, 1)):
            queue.append(successor[node])
            depth[successor[node]] = depth[node] + 1
    return depth


@case((X,))
def items_are_replaced_while_they_are_gone_through(x):
    items, table = [x, x, x], {"a": x, "b": x}
    for at, (item, factor) in enumerate(zip(items, (2, 3), strict=False)):
        items[at + 1] = item * factor
    for value in table.values():
        table["b"] = value + 1
        table["b"] += table["a"]
        table["a"] = value * 2
    return items, table


@pytest.mark.parametrize(("function", "calls", "variants", "options"), CASES)
def test_matches_python(function, calls, variants, options):
    jitted = agrees(function, *calls, **options)
    assert variants is None or programs(jitted) == variants, jitted.shared.causes


def test_the_program_does_not_grow_with_the_trip_count():
    def count(steps):
        return len(list(fuseir.trace(swap_with_an_argument, noise(20), steps).function.body.walk()))

    assert count(10) == count(1_000_000) < 40


def test_a_counter_that_serves_as_an_index_follows_from_the_loop_index():
    assert "bind" not in str(fuseir.trace(a_trajectory, noise(4), 9)).partition("for ")[2]


def test_a_view_that_a_region_chooses_is_still_a_view():
    def either(a):
        return (a[1:] if a[0, 0] > 0 else a * 2)[::2]

    def whole_or_not(a):
        return (a if a[0, 0] > 0 else a * 2)[::2]

    for function in (best_row, either, whole_or_not):
        jitted = fuseir.jit(function, strict=True)
        for a in (normal(9, 20), -normal(9, 20)):
            assert np.shares_memory(jitted(a), a) == np.shares_memory(function(a), a)
            np.testing.assert_array_equal(jitted(a), function(a))


def test_the_programs_own_exception_keeps_its_type_and_arguments():
    @fuseir.jit(strict=True)
    def positive(x):
        if x.min() < 0:
            raise KeyError("x", 3)
        return x

    with pytest.raises(KeyError) as raised:
        positive(X)
    assert raised.value.args == ("x", 3)


def by_sign(x, chosen, otherwise):
    return chosen if x.sum() > 0 else otherwise


@pytest.mark.parametrize(
    "consume",
    [
        lambda a, b: sum(by_sign(a, a, b)),
        lambda a, b: max(by_sign(a, a[0], b)),
        lambda a, b: len(list(by_sign(a, (1, 2), (3, 4, 5)))),
        lambda a, b: sum(by_sign(a, (1.0, 2.0), (3.0, 4.0, 5.0))) * b,
        lambda a, b: all(by_sign(a, (1, 2), (3, 0, 5))) * b,
        lambda a, b: sum(filter(lambda x: x.sum() > 0, [a, -a, a * 2])),
        lambda a, b: len(list(filter(lambda x: x.sum() > 0, [a, -a, a * 2]))) * b,
        lambda a, b: sum(x for x in by_sign(a, a, b)),
    ],
)
@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_what_a_builtin_gathers_follows_the_path_taken(consume):
    agrees(consume, (noise(2, 3), noise(2)), (-noise(2, 3), noise(2)), strict=False)


def add_to_entry(table, x):
    table["total"] = table["total"] + x
    return table["total"]


def scale_entry(table, x):
    table["total"] = table["total"] * x
    return table["total"]


def test_each_choice_of_function_gets_its_argument_unchanged():
    def apply(a, b):
        return by_sign(a, add_to_entry, scale_entry)({"total": b}, a)

    agrees(apply, (noise(3), noise(3, seed=1)), (-noise(3), noise(3, seed=1)))


def test_flat_sees_what_earlier_trips_wrote():
    def total(x):
        result = 0
        for index, value in np.ndenumerate(x):
            x[-1, -1] += index[0]
            result += value
        return result

    agrees(total, (noise(4, 5),))


@pytest.mark.parametrize("number", [np.int64(288), np.uint16(200), np.float64(-129.5), np.float32("nan")])
def test_a_numpy_scalar_that_does_not_fit_a_signed_array_raises(number):
    def store(out, values):
        for at in range(len(values)):
            out[at] = values[at]

    agrees(store, (np.zeros(2, np.int8), np.array([5, 7], number.dtype)))
    agrees(store, (np.zeros(2, np.int8), np.array([5, number], number.dtype)), raises=True)
