"""What cannot be compiled runs in Python, once per call and in order, between compiled segments."""

import contextlib
import io
import warnings

import numpy as np
import pytest

import fuseir
from fuseir.dispatch import FallbackWarning, plan, sites
from tests.python.support import assert_same, noise, programs

X = noise(7)
COUNT = 0
CASES = []


def case(segments):
    def register(function):
        CASES.append(pytest.param(function, segments, id=function.__name__))
        return function

    return register


class Unknown(np.random.Generator):
    """A draw from a subclass is a break."""

    def __deepcopy__(self, memo):
        return Unknown(np.random.PCG64(0))


def observe(function):
    global COUNT
    COUNT, x, log, rng, seen = 0, X.copy(), [], Unknown(np.random.PCG64(0)), []
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for _ in range(3):
            try:
                seen.append(function(x, log, rng))
            except (IndexError, KeyError) as error:
                seen.append(isinstance(error, IndexError))
    return seen, x, log, printed.getvalue(), COUNT


@case(2)
def prints(x, log, rng):
    x *= 0.5
    print(f"largest {np.abs(x - 1).max():.3f}", x.shape)
    return x + 1


@case(3)
def random_numbers_inside_an_expression(x, log, rng):
    return np.sqrt(x * 2) + rng.normal(x[:1] * 3, size=x.shape) * x - rng.random(7) / 2


@case(3)
def a_loop_that_logs(x, log, rng):
    y = x * 2
    for step in range(20):
        y = 0.5 * (y + x / y)
        error = np.abs(y * y - x).max()
        if error < 1e-9:
            break
        if step % 2:
            continue
        log.append(float(error))
    else:
        return None
    return y - 1, step


def noisy(x, rng):
    y = x * x
    return y + rng.random(len(x)) * 2


@case(4)
def a_helper_that_breaks(x, log, rng):
    return noisy(x + 1, rng) * 3


@case(2)
def views_stay_views(x, log, rng):
    y = x * 2
    head, tail = y[:3], x[1:]
    log.append(len(log))
    head += 1
    tail[0] += 1
    return y


@case(2)
def a_global_is_assigned(x, log, rng):
    global COUNT
    y = x * COUNT
    COUNT += 1
    return y + COUNT


def bump():
    global COUNT
    COUNT += 10
    return 1


@case(1)
def operands_are_read_in_order(x, log, rng):
    return COUNT + bump() * x + COUNT


@case(2)
def a_closure_sees_later_assignments(x, log, rng):
    scale = 1.0

    def scaled():
        return x * scale

    log.append(scaled())
    scale = x.sum()
    return scaled() + 1


@case(1)
def a_closure_assigns(x, log, rng):
    total = 0.0

    def add(y):
        nonlocal total
        log.append(1)
        total = total + y.sum()

    y = x * 2
    add(y)
    add(y)
    return total


@case(2)
def errors_are_caught(x, log, rng):
    try:
        y = x * 2
        y = y[x.argmax() + 7]
    except IndexError:
        log.append("caught")
    finally:
        log.append("finally")
    return y + 1


@case(1)
def an_error_is_suppressed(x, log, rng):
    with contextlib.suppress(IndexError):
        y = x * 2
        y = y[x.argmax() + 7]
    return y


@case(2)
def assigned_on_one_path(x, log, rng):
    if x[0] > 1:
        y = x * 2
    x -= 0.1
    log.append(0)
    if x[0] > 0.95:
        return y + 1
    return x * 3


@case(1)
def an_iterator_crosses_a_break(x, log, rng):
    y = x * 2
    pairs = zip(x, y, strict=True)
    log.append(next(pairs))
    return list(pairs)


@case(1)
def a_function_is_returned(x, log, rng):
    y = x * 2
    log.append((lambda: y + 1)())
    return next(iter([y]))


@case(0)
def an_error_after_a_write(x, log, rng):
    x += 1
    return {}[len(x)]


@case(2)
def records_grow_in_a_while_loop(x, log, rng):
    y, history = x * 9, []
    while y.max() > 1:
        y = y / 2
        history.append({"largest": y.max()})
    return history


@pytest.mark.parametrize(("function", "segments"), CASES)
def test_matches_python(function, segments):
    jitted = fuseir.jit(function)
    assert_same(observe(jitted), observe(function))
    assert programs(jitted) >= segments
    before = programs(jitted)
    observe(jitted)
    assert programs(jitted) == before


@pytest.mark.weighs_gains
@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
@pytest.mark.parametrize("patience", [1, 64])
@pytest.mark.parametrize(("function", "_"), CASES)
def test_matches_python_as_sites_close(function, _, patience, monkeypatch):
    monkeypatch.setattr(sites, "_PATIENCE", patience)
    assert_same(observe(fuseir.jit(function)), observe(function))


def test_strict_raises_before_anything_runs():
    x = X.copy()
    with pytest.raises(fuseir.UnsupportedError, match=r"test_breaks.py:\d+:\d+: error: a call of Unknown.normal"):
        fuseir.jit(random_numbers_inside_an_expression, strict=True)(x, [], Unknown(np.random.PCG64(0)))
    with pytest.raises(fuseir.UnsupportedError, match=r"test_breaks.py:\d+"):
        fuseir.jit(prints, strict=True)(x, [], None)
    assert_same(x, X)


def test_a_plan_lists_each_break_once_and_changes_nothing():
    x, log = X.copy(), []
    found = plan(views_stay_views, (x, log, None), {})
    ((place, reason),) = found.breaks
    assert (place.file, place.source_line().strip()) == (__file__, "log.append(len(log))")
    assert "log" in reason
    assert len(found.parts) == 2
    assert_same([x, log], [X, []])
    ((place, _),) = plan(a_helper_that_breaks, (x, log, Unknown(np.random.PCG64(0))), {}).breaks
    assert "rng.random" in place.source_line()


def generator(x):
    yield x * 2


@pytest.mark.parametrize(
    ("function", "argument"),
    [(lambda x: x * 2 - x.max(), np.ma.masked_greater(X, 1)), (generator, X), (lambda x: locals()["x"] * 2, X)],
)
def test_a_whole_fallback_warns_once(function, argument):
    jitted = fuseir.jit(function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [list(jitted(argument)) for _ in range(3)]
    assert [each.category for each in caught] == [FallbackWarning]
    assert str(results[2]) == str(list(function(argument)))


def test_a_break_behind_a_flag_leaves_other_calls_whole():
    def f(x, verbose):
        y = x * 2
        if verbose:
            print(y)
        return y + 1

    jitted = fuseir.jit(f)
    jitted(X, True)
    before = programs(jitted)
    assert_same(jitted(X, False), f(X, False))
    assert programs(jitted) == before + 1
