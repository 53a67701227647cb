"""What may raise or not end is kept, in Python's order, and an exception leaves behind what Python's would."""

import contextlib
import itertools
import signal
import sys
import threading
import time
import types
import warnings

import numpy as np
import pytest

import fuseir
from fuseir import pipeline
from fuseir.frontend.library import indexing
from tests.python.support import agrees, assert_same, outcome

X = np.array([1.25, 0.75, 0.5, 2.0, 1.5])
GOOD, SINGULAR, NANS = np.eye(2), np.ones((2, 2)), np.full((2, 2), np.nan)

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.dispatch.FallbackWarning")


def raises_alike(function, *calls, strict=True):
    """The last call raises, with Python's very exception, and leaves Python's state."""
    jitted = agrees(function, *calls, strict=strict, raises=True)
    (got, _), (want, _) = outcome(jitted, calls[-1]), outcome(function, calls[-1])
    assert type(got) is type(want)
    assert_same(got.args, want.args)
    assert (got.__cause__, got.__context__, got.__suppress_context__) == (None, None, False)
    return jitted


@pytest.mark.parametrize(
    ("unused", "bad"),
    [
        (lambda a: np.linalg.cholesky(a), SINGULAR),
        (lambda a: np.linalg.inv(a), SINGULAR),
        (lambda a: np.linalg.solve(a, a[0]), SINGULAR),
        (lambda a: np.linalg.matrix_power(a, -2), SINGULAR),
        (lambda a: np.linalg.svd(a), NANS),
        (lambda a: np.quantile(a, a[0] * 1.0), SINGULAR * 2),
        (lambda a: a[int(a[0, 1]) + 1], SINGULAR),
        (lambda a: a[a[0].astype(int) * 2 - 1], SINGULAR * 2),
        (lambda a: 1 / (float(a[0, 1]) - 1), SINGULAR),
        (lambda a: a[a < 1].max(), SINGULAR),
        (lambda a: [np.linalg.inv(a * k) for k in range(1, 20)], SINGULAR),
        (lambda a: np.linalg.inv(a) if a[0, 0] else None, SINGULAR),
    ],
)
def test_an_unused_result_still_raises_between_the_writes_around_it(unused, bad):
    def f(a, marks):
        marks[0] = 1
        unused(a)
        marks[:] = 2

    assert isinstance(outcome(f, (bad, np.zeros(2)))[0], Exception)
    agrees(f, (GOOD, np.zeros(2)), (bad, np.zeros(2)), raises=True)


def test_cholesky_tells_whether_a_matrix_is_positive_definite():
    def is_positive_definite(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    agrees(is_positive_definite, (GOOD,), (SINGULAR,), strict=False)


def test_a_routine_raises_before_a_later_check_or_raise():
    def before_a_check(a, k):
        np.linalg.inv(a)
        return a[k]

    def before_a_raise(a, k):
        if a[0, 1] > 0:
            np.linalg.inv(a)
            raise TypeError("too late")
        return a * k

    for function in (before_a_check, before_a_raise):
        agrees(function, (GOOD, 0), (SINGULAR, 7), raises=True)


def test_a_loop_that_may_not_end_is_kept():
    def collatz(x, n):
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
        return x * 2

    f = agrees(collatz, (X, 6))
    with pytest.raises(TimeoutError), alarm(TimeoutError(), after=0.05):
        f(X, 0)


@contextlib.contextmanager
def alarm(error, after=None):
    def handler(*_):
        raise error

    before = signal.signal(signal.SIGUSR1, handler)
    timer = threading.Timer(after or 0, signal.raise_signal, [signal.SIGUSR1])
    try:
        if after:
            timer.start()
        yield
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        timer.cancel()
        signal.signal(signal.SIGUSR1, before)


# Waiting

READY = False


def is_ready(job):
    return job.ready


def on_an_element(job, flags, data):
    while not flags[0]:
        pass
    return data * 2


def on_each_element(job, flags, data):
    for at in range(len(flags)):
        while not flags[at]:
            pass
    return data * 2


def on_all_elements(job, flags, data):
    while not flags.all():
        continue
    return data * 2


def on_an_attribute_or_a_count(job, flags, data):
    x, steps = data + 1, 0
    while not job.ready and steps < 10**15:
        x, steps = np.sin(x), steps + 1
    return data * 2 + (x.max() > 2)


def on_a_global(job, flags, data):
    while not READY:
        pass
    return data * 2


def on_an_item(job, flags, data):
    while job.table["count"] < 1:
        pass
    return data * 2


def on_none(job, flags, data):
    while job.result is None:
        pass
    return job.result * 2


def through_a_helper(job, flags, data):
    while not is_ready(job):
        pass
    return data * 2


def through_a_variable(job, flags, data):
    done = False
    while not done:
        done = flags[0]
    return data * 2


def with_a_break(job, flags, data):
    for step in range(10**15):
        if step % 3 == 0 and job.ready:
            break
    return data * 2


def with_a_return(job, flags, data):
    while True:
        if flags[1]:
            return data * 2


def with_a_continue(job, flags, data):
    for _ in range(10**15):
        if not job.ready:
            continue
        break
    return data * 2


def with_a_latch(job, flags, data):
    done = False
    while not done:
        if flags[0]:
            done = True
    return data * 2


def stop_if_ready(job):
    if job.ready:
        raise InterruptedError


def through_an_exception(job, flags, data):
    with contextlib.suppress(InterruptedError):
        while True:
            stop_if_ready(job)
    return data * 2


def on_any_element(job, flags, data):
    while not any(flag for flag in flags):
        pass
    return data * 2


def over_an_endless_iterator(job, flags, data):
    pair = job, flags
    for _ in itertools.count():
        if pair[0].ready:
            break
    return data * 2


def while_it_counts(job, flags, data):
    while not job.ready:
        job.table["steps"] += 1
    return data * 2


def in_a_helper(job, flags, data):
    return on_a_global(job, flags, data) if len(data) else None


WAITS = [on_an_element, on_each_element, on_all_elements, on_an_attribute_or_a_count, on_a_global, on_an_item, on_none]
WAITS += [through_a_helper, through_a_variable, with_a_break, with_a_return, with_a_continue, with_a_latch]
WAITS += [through_an_exception, on_any_element, over_an_endless_iterator, while_it_counts, in_a_helper]


@pytest.mark.parametrize("function", WAITS)
def test_a_waiting_loop_sees_another_threads_store(function, monkeypatch):
    job, flags, data = (
        types.SimpleNamespace(ready=False, result=None, table={"count": 0, "steps": 0}),
        np.zeros(2, bool),
        X * 0,
    )
    waiter, f = threading.get_ident(), fuseir.jit(function)

    def give():
        while sys._current_frames()[waiter].f_code.co_name not in {each.__name__ for each in WAITS}:
            time.sleep(0.01)
        data[:] = 21
        monkeypatch.setitem(globals(), "READY", True)
        job.result, job.table["count"], job.ready, flags[:] = data, 1, True, True

    (giver := threading.Thread(target=give, daemon=True)).start()
    with alarm(TimeoutError(), after=60):
        result = f(job, flags, data)
    giver.join()
    assert_same(result, X * 0 + 42)


def test_a_compiled_loop_sees_a_store_to_an_array_that_it_writes():
    def count(cells, data):
        while cells[0] == 0:
            cells[1] += 1
        return data * 2

    def give():
        while not cells[1]:
            time.sleep(0.01)
        data[:], cells[0] = 21, 1

    cells, data = np.zeros(2, int), X * 0
    threading.Thread(target=give, daemon=True).start()
    with alarm(TimeoutError(), after=60):
        assert_same(fuseir.jit(count)(cells, data), X * 0 + 42)


def test_ordinary_loops_over_settings_are_not_taken_to_wait():
    def solve(s, x, mask):
        while s.steps < s.most and np.abs(x).max() > s.tolerance:
            x, s.steps = x * 0.5, s.steps + 1
            if s.stops_early and x[0] < 0:
                break
            if s.most < 0:
                raise ValueError("most")
        for i in range(len(x)):
            for j in range(len(x)):
                if mask[i]:
                    break
                x[j] += 1
        return x

    settings = types.SimpleNamespace(steps=0, most=50, tolerance=1e-3, stops_early=False)
    assert not agrees(solve, (settings, X, X > 1), strict=False).shared.breaks


def test_a_loop_on_a_flag_still_compiles_under_strict():
    def serve(worker, x):
        steps = 0
        while worker.running and steps < 20:
            x, steps = x * 0.5, steps + 1
        return x

    agrees(serve, (types.SimpleNamespace(running=True), X))


# State after an exception


def count_then_index(state, x, k):
    state.calls += 1
    state.table["last"] = x * 2
    y = x[k]
    state.calls += 10
    return y


def count_and_write_in_a_loop(state, x, k):
    for at in range(k + 20):
        state.calls += 1
        x[at % 5 if at < 22 else at] += 1


def write_count_and_factor(state, x, k):
    x *= 2
    state.calls = x.sum()
    return np.linalg.cholesky(np.diag(x - k))


def write_a_part_then_assert(state, x, k):
    state.calls += 1
    x[0] = 9
    assert x[1] > k / 10
    x[2] = 9


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "function", [count_then_index, count_and_write_in_a_loop, write_count_and_factor, write_a_part_then_assert]
)
def test_stores_before_an_exception_stay(function, strict):
    state = types.SimpleNamespace(calls=0, table={"last": X})
    assert isinstance(outcome(function, (state, X, 8))[0], Exception)
    agrees(function, (state, X, 0), (state, X, 8), strict=strict, raises=True)


def test_a_small_write_does_not_cost_a_copy_of_its_array():
    breaks = fuseir.explain(write_a_part_then_assert, types.SimpleNamespace(calls=0), X, 0).breaks
    assert "write to part of an array" in str(breaks[0])


class Converged(Exception):
    pass


@pytest.mark.parametrize("strict", [True, False])
def test_an_exceptions_arguments_arrive_as_values(strict):
    def carries(x, k):
        x *= 2
        for step in range(k):
            if x[step] > 3.5:
                raise Converged(x[:step], step, [x.sum()], "plain", k)
        return x

    def formats(x, k):
        assert x[k] < 2, f"x[{k}] is {x[k]:.2f}"

    def looks_up(x, k):
        return {0: 1.0, 1: 2.0}[int(x[k])] * x

    for function in (carries, formats, looks_up):
        raises_alike(function, (X, 1), (X, 4 if function is carries else 3), strict=strict)


def test_a_message_makes_no_variant_for_each_value():
    def f(x, k):
        assert x[0] > 0, f"{k}"
        return x * k

    assert agrees(f, (X, 3), (X, 4), (X, 5)).shared.programs == 1


def test_two_exception_classes_of_one_name_stay_apart():
    first, second = (type("Failed", (Exception,), {}) for _ in range(2))

    def f(x):
        if x[0] < 0:
            raise first("no")
        if x[0] > 2:
            raise second("no")

    raises_alike(f, (X,), (X * 2,))
    raises_alike(f, (X,), (-X,))


def test_an_exception_has_the_one_being_handled_as_its_context():
    @fuseir.jit(strict=True)
    def f(x):
        if x[0] > 0:
            raise ValueError("positive")

    handled = KeyError()
    try:
        raise handled
    except KeyError:
        with pytest.raises(ValueError, match="positive") as raised:
            f(X)
    assert raised.value.__context__ is handled


def test_hasattr_swallows_an_error_that_depends_on_data():
    class Signal:
        def __init__(self, v):
            self.v = v

        @property
        def peak(self):
            if self.v.max() < 0:
                raise AttributeError("peak")
            return self.v.max()

    agrees(lambda x: x * getattr(Signal(x), "peak", 3.0), (X,), (-X,), strict=False)


# Signals


@pytest.mark.parametrize("error", [TimeoutError(), ValueError(), KeyError(), RuntimeError(), SystemExit()], ids=repr)
@pytest.mark.parametrize(("owner", "name"), [(indexing, "_parse"), (pipeline, "build")])
def test_an_exception_from_a_signal_handler_passes_through_a_compilation(monkeypatch, error, owner, name):
    f = fuseir.jit(lambda x: x[1:] * 2)
    with monkeypatch.context() as patch, warnings.catch_warnings(action="error"), alarm(error):
        patch.setattr(owner, name, lambda *_: signal.raise_signal(signal.SIGUSR1))
        with pytest.raises(type(error)) as raised:
            f(X)
    assert raised.value is error
    assert_same(f(X), X[1:] * 2)
    assert f.shared.programs == 1


def test_an_exception_from_a_signal_handler_is_not_replayed_away():
    def spin(state, n):
        state.calls += 1
        while n != 1:
            n = n * 3 % 7 + 7 // (n + 1)

    state = types.SimpleNamespace(calls=0)
    with pytest.raises(ValueError, match="late"), alarm(ValueError("late"), after=0.5):
        fuseir.jit(spin)(state, 7)


# Statements that can raise or leave a trace, though they compute nothing


def test_a_store_that_is_not_made_leaves_an_attribute_inherited():
    class Search:
        best = 1.0

    def f(search, x):
        for value in x:
            if value > search.best:
                search.best = value

    agrees(f, (Search(), X), (Search(), -X))


def test_del_needs_a_value():
    def f(x):
        if x[0] > 0:
            y = x
        del y
        return x * 2

    agrees(f, (X,), (-X,), raises=True)


def test_a_bare_annotation_evaluates_its_targets_parts():
    def f(x, k):
        x[1 // k]: float  # noqa: B032
        return x * 2

    agrees(f, (X, 1), (X, 0), raises=True)


def test_a_routine_that_raises_keeps_the_writes_to_swapped_arguments():
    def f(u, v, k):
        for step in range(k):
            v[:] = u - step
            u, v = v, u
            np.linalg.cholesky(np.diag(u))

    agrees(f, (X, X * 0, 1), (X, X * 0, 9), raises=True)


def test_a_handler_sees_what_the_failed_statement_had_assigned():
    def with_a_walrus(x, k):
        y = x
        try:
            return (y := x * 2)[k]
        except IndexError:
            return y

    def with_two_targets(x, k):
        y = x
        with contextlib.suppress(IndexError):
            y, x[k] = x * 2, 1
        return y

    for function in (with_a_walrus, with_two_targets):
        agrees(function, (X, 1), (X, 9), strict=False)
