"""What would not pay for its calls stays in Python, and what would is still compiled."""

import functools
import sys
import types
import warnings

import numpy as np
import pytest

import fuseir
from fuseir.dispatch import gains, sites
from tests.python.support import assert_same, noise, programs

pytestmark = [pytest.mark.weighs_gains, pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")]
SMALL, LARGE = noise(8), noise(gains.LARGE)


def frames(function, *args):
    """The code of each Python frame that a call enters."""
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code) if event == "call" else None)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return entered


def mark_repeats(x):
    seen, repeated = set(), np.zeros(len(x), bool)
    for i in range(len(x)):
        repeated[i] = x[i] in seen
        seen.add(x[i])
    return repeated


def test_a_scalar_loop_with_a_break_runs_as_the_original_function():
    jitted, x = fuseir.jit(mark_repeats), np.arange(500) % 300
    assert_same(jitted(x), mark_repeats(x))
    entered = frames(jitted, x)
    assert programs(jitted) == 0 and mark_repeats.__code__ in entered and len(entered) < 8


def test_a_first_call_stops_calling_segments_in_mid_loop():
    short, long = np.arange(200), np.arange(5000)
    fuseir.jit(mark_repeats)(short)
    counts = [len(frames(fuseir.jit(mark_repeats), x)) for x in (short, long)]
    assert counts[1] - counts[0] < len(long) - len(short)


def test_array_work_beside_such_a_loop_is_compiled():
    def f(x, log, count):
        y = np.tanh(x * 2 + 1) * x - x.mean()
        for i in range(count):
            item = y[i % 8] + 1
            log.append(item)
        return y

    jitted, ours, theirs = fuseir.jit(f), [], []
    assert_same([jitted(SMALL, ours, 300), ours], [f(SMALL, theirs, 300), theirs])
    assert programs(jitted) == 1 and len(frames(jitted, SMALL, [], 300)) < 12


@pytest.mark.parametrize("when", [0, 250])
def test_only_the_trips_that_do_array_work_pay_for_a_call(when):
    def f(x, log):
        total = 0.0
        for i in range(500):
            if i == when:
                total += (x * x).sum()
            log.append(i)
        return total

    jitted = fuseir.jit(f)
    assert_same(jitted(LARGE, []), f(LARGE, []))
    assert programs(jitted) == 1 and len(frames(jitted, LARGE, [])) < 12


def bisect(numbers):
    low, high = 0, len(numbers)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if numbers[middle] < 1 else (low, middle)
    return low


def repulsion(numbers):
    total = 0.0
    for a in numbers:
        for b in numbers:
            total += a * b
    return total


@pytest.mark.parametrize(("function", "expected"), [(bisect, 0), (lambda numbers: sum(numbers), 0), (repulsion, 1)])
def test_a_list_is_converted_only_for_enough_work(function, expected):
    jitted, numbers = fuseir.jit(function), sorted(noise(1000).tolist())
    assert_same(jitted(numbers), function(numbers))
    assert programs(jitted) == expected


def doubled(x, log):
    log.append(0)
    return x * 2


@pytest.mark.parametrize("order", [(2.0, SMALL, LARGE), (LARGE, SMALL, 2.0)])
def test_the_sizes_decide_in_any_order(order):
    jitted = fuseir.jit(doubled)
    for x in order:
        assert_same(jitted(x, []), x * 2)
    assert programs(jitted) == 1
    assert [doubled.__code__ in frames(jitted, x, []) for x in order] == [x is not LARGE for x in order]


def test_one_op_behind_many_breaks_needs_a_huge_array():
    def f(x, log):
        log.append(0)
        log.append(1)
        log.append(2)
        log.append(3)
        log.append(4)
        log.append(5)
        return x * 2

    jitted = fuseir.jit(f)
    for x, expected in ((LARGE, 0), (np.ones(gains.HUGE), 1)):
        assert_same(jitted(x, []), x * 2)
        assert programs(jitted) == expected


def test_a_size_that_is_given_as_a_number():
    jitted = fuseir.jit(lambda rng, count: rng.hypergeometric(3, 3, 2, count) * 2)
    for count, expected in ((8, 0), (gains.LARGE, 1)):
        jitted(np.random.default_rng(0), count)
        assert programs(jitted) == expected


def test_work_that_the_first_call_skipped_is_compiled_later():
    def step(x, state):
        state.append(0)
        if len(state) < 3:
            print(end="")
            return x
        return np.sqrt(x * x + 1) * x - x.sum() * np.exp(x)

    jitted, ours, theirs = fuseir.jit(step), [], []
    for _ in range(4):
        assert_same(jitted(SMALL, ours), step(SMALL, theirs))
    assert programs(jitted) > 0


def validated(x, log):
    log.append(0)
    return np.asarray(x).ravel()


def test_a_helper_that_only_validates_runs_as_it_is():
    def loss(x, log):
        x = validated(x, log)
        return np.sqrt(np.mean((x - x.mean()) ** 2))

    jitted = fuseir.jit(loss)
    assert_same(jitted(SMALL, []), loss(SMALL, []))
    assert programs(jitted) == 1
    assert [code for code in frames(jitted, SMALL, []) if code.co_name == "validated"] == [validated.__code__]


def test_a_long_run_of_breaks_is_not_traced_to_its_end(monkeypatch):
    def chatty(x, log):
        log.append(1)
        log.append(2)
        log.append(3)
        log.append(4)
        return x * 2

    monkeypatch.setattr(sites, "_MOST_TRACES", 2)
    report = fuseir.explain(chatty, SMALL, [])
    assert len(report.breaks) == 3 and "long run of breaks" in report.left_alone[-1].reason


def test_a_whole_function_that_would_only_check_its_arguments():
    def first(x, table):
        return x * table["k0"]

    jitted, table = fuseir.jit(first), {f"k{at}": float(at) for at in range(300)}
    assert_same(jitted(SMALL, table), first(SMALL, table))
    assert programs(jitted) == 0 and fuseir.explain(first, SMALL, table).left_alone
    strict = fuseir.jit(first, strict=True)
    strict(SMALL, table)
    assert programs(strict) == 1


def test_the_guards_count_for_large_arrays_too():
    table = {f"k{at}": float(at) for at in range(3000)}
    jitted = fuseir.jit(lambda x, table: x * table["k1"])
    assert_same(jitted(LARGE, table), LARGE)
    assert programs(jitted) == 0


def test_a_look_into_sys_modules_guards_one_name(monkeypatch):
    def scaled(x):
        try:
            return x * sys.modules["plug_in"].scale
        except KeyError:
            return x + 1

    jitted = fuseir.jit(scaled)
    assert_same(jitted(LARGE), LARGE + 1)
    monkeypatch.setitem(sys.modules, "unrelated", types.ModuleType("unrelated"))
    assert_same(jitted(LARGE), LARGE + 1)
    assert programs(jitted) == 1
    monkeypatch.setitem(sys.modules, "plug_in", types.SimpleNamespace(scale=3))
    assert_same(jitted(LARGE), LARGE * 3)


def test_a_derivative_is_never_left_alone():
    gradient, table = fuseir.grad(lambda x, table: x[0] * table["k1"]), {f"k{at}": float(at) for at in range(300)}
    assert gradient(SMALL, table)[0] == 1 and programs(gradient) == 1


def test_a_flag_that_leads_to_work_is_seen():
    def f(model, x):
        return np.tanh(x * x + 1) if model.is_on else x[::2]

    jitted, model = fuseir.jit(f), types.SimpleNamespace()
    for model.is_on in (False, True):
        assert_same(jitted(model, SMALL), f(model, SMALL))
        assert programs(jitted) == model.is_on


def test_explain_says_what_was_left_alone_and_nothing_warns():
    report = fuseir.explain(doubled, SMALL, [])
    (found,) = report.left_alone
    assert (found.file, found.line, found.reason) == (__file__, doubled.__code__.co_firstlineno + 2, gains.TOO_LITTLE)
    assert report.kernels == 0 and "too little" in str(report) and "too little" in report.to_html()
    assert not fuseir.explain(doubled, LARGE, []).left_alone
    with warnings.catch_warnings(action="error"):
        fuseir.jit(doubled)(SMALL, [])


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@passing_through
def inner(x, log):
    log.append(0)
    return np.exp(x * x) + 1


@passing_through
def outer(x, log):
    return inner(x, log)


@pytest.mark.parametrize("function", [outer, lambda x, log: outer(x, log)])
def test_one_decorator_on_nested_helpers(function):
    jitted = fuseir.jit(function)
    assert_same(jitted(LARGE, []), function(LARGE, []))
    assert programs(jitted) == 1 and inner.__wrapped__.__code__ not in frames(jitted, LARGE, [])
