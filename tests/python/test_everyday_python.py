"""`try`, output in loops, NumPy's decorators, sets, and local changes to lists and keywords."""

import logging
import math
import sys
import warnings

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise, normal, programs

KINDS = {"sum", "mean", 11}
logger = logging.getLogger(__name__)


# try


def test_an_exception_in_compiled_code_reaches_its_handler():
    def step(a, b, calls):
        calls += 1
        try:
            x = np.linalg.solve(a, b)
        except np.linalg.LinAlgError as error:
            return b * len(str(error))
        else:
            b += 1
        return x

    agrees(step, *((a, noise(3), np.zeros(2)) for a in (np.eye(3), np.zeros((3, 3)))))


@pytest.mark.parametrize("strict", [True, False])
def test_try_in_a_loop_writes_once(strict):
    def logs(x, picks):
        skipped = 0
        for i in range(len(x)):
            try:
                x[i] += math.log(x[i])
            except ValueError:
                skipped += 1
                continue
            x[i] *= 2
        x += 1
        return skipped, x[picks]

    calls = (noise(9), np.array([1])), (normal(9), np.array([1])), (noise(9), np.array([20]))
    assert programs(agrees(logs, *calls, strict=strict, raises=True)) == 1


def test_what_the_trace_meets_is_handled_there():
    def scaled(x, options, k):
        y = x * 2
        try:
            y += 1
            y *= options["scale"]
        except (KeyError, TypeError):
            y -= 5
        finally:
            y /= 2
        try:
            if k is None:
                raise RuntimeError("no k")
            return y * k.size
        except AttributeError:
            return y[:1]
        except RuntimeError:
            return -y

    agrees(scaled, (noise(3), {}, None), (noise(3), {"scale": 2.0}, 3), (noise(3), {}, noise(2)))


def test_a_missing_key_on_one_path_is_not_handled_on_all():
    def pick(x, table):
        try:
            y = table["a"] if x[0] > 0 else 2.0
        except KeyError:
            y = 3.0
        return x * y * y

    with warnings.catch_warnings(action="ignore"):
        agrees(pick, (noise(3), {}), (-noise(3), {}), strict=False)


def test_finally_follows_a_return():
    def first(x, count):
        try:
            return x[0] / float(x[1]), 1 / float(x[2])
        finally:
            count += 1

    agrees(first, (noise(3), np.zeros(1)), (np.zeros(3), np.zeros(1)), raises=True)


@pytest.mark.parametrize("caught", [KeyboardInterrupt, Exception, RuntimeWarning])
def test_a_loop_that_a_signal_may_end_keeps_its_handler(caught):
    def train(x):
        try:
            for _ in range(len(x)):
                x *= 0.5
        except caught:
            pass

    with pytest.raises(fuseir.UnsupportedError, match="try"):
        fuseir.jit(train, strict=True)(noise(20))


# Output


def smooth(x):
    level = 0
    for i in range(len(x)):
        if i % 10 == 0:
            print(f"{i:3d}: {level:.3f}", level, x[:2], "%d" % i, sep=" | ")  # noqa: UP031
            message = f"at {x[i]:.1f}"
            print(message, file=sys.stderr)
        level = 0.5 * level + x[i]
    return level


@pytest.mark.parametrize("strict", [True, False])
def test_print_in_a_loop(strict, capsys):
    jitted = fuseir.jit(smooth, strict=strict)
    with np.printoptions(precision=2):
        assert (jitted(noise(35)), capsys.readouterr()) == (smooth(noise(35)), capsys.readouterr())
    assert not jitted.shared.breaks


def test_output_is_not_repeated_by_a_replay(capsys):
    def factorial(n):
        total = 1
        for i in range(1, n):
            if i % 10 == 0:
                print(i)
            total *= i
        return total

    def inverses(x):
        total = 0.0
        for i in range(len(x)):
            if i % 2:
                print(i)
            try:
                total += 1 / float(x[i])
            except ZeroDivisionError:
                total = 0.0
        return total

    with warnings.catch_warnings(action="ignore"):
        for function, argument in ((factorial, 40), (inverses, np.arange(9.0)[::-1])):
            assert (fuseir.jit(function)(argument), capsys.readouterr()) == (function(argument), capsys.readouterr())


def complain(value):
    warnings.warn(f"{value:.2f} is large", RuntimeWarning, stacklevel=2)


def test_warnings_keep_their_place():
    def scan(x):
        for value in x:
            if value > 1.3:
                complain(value)
            if value < 0.6:
                warnings.warn("small", stacklevel=1)
        if x.sum() > 0:
            warnings.warn("positive", stacklevel=2)

    seen = []
    for function in (fuseir.jit(scan, strict=True), scan):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(noise(20))
        seen.append([(str(each.message), each.category, each.filename, each.lineno) for each in caught])
        with warnings.catch_warnings(action="error"), pytest.raises(Warning):
            function(noise(20))
    assert seen[0] == seen[1] != []


def test_logging_follows_the_level(caplog):
    def descend(x):
        for i in range(len(x)):
            x = x * 0.5
            logger.debug("step %d: %s", i, x[0])
            if i % 4 == 0:
                logger.info(f"step {i}")
        return x

    jitted = fuseir.jit(descend, strict=True)
    for level in (logging.WARNING, logging.INFO, logging.DEBUG):
        seen = []
        for function in (jitted, descend):
            caplog.clear()
            with caplog.at_level(level, __name__):
                function(noise(10))
            seen.append([(each.getMessage(), each.levelno, each.funcName, each.lineno) for each in caplog.records])
        assert seen[0] == seen[1]
        assert bool(seen[0]) == (level < logging.WARNING)


# NumPy's decorators


def test_errstate_as_a_decorator():
    @np.errstate(divide="ignore")
    def logs(p):
        return np.errstate(all="ignore")(lambda q: np.log(q))(p)

    agrees(logs, (np.arange(4.0),))
    with warnings.catch_warnings(action="ignore"), pytest.raises(FloatingPointError):
        fuseir.jit(np.errstate(divide="raise")(lambda p: np.log(p)))(np.arange(4.0))


@np.vectorize
def ramp(v, slope=1):
    return v * slope if v > 1 else 0


def test_vectorize():
    both = np.vectorize(lambda a, b: (a + b, a > b), otypes=["f4", bool])
    scale = np.vectorize(lambda v, by: v * by[0], excluded={"by"})
    agrees(lambda x: ramp(x, slope=2), (np.array([2.5, 0.5]),), (np.array([0.5, 2.75]),), (noise(0),), raises=True)
    agrees(lambda x: (both(x, x[0]), scale(x, by=[2]), np.vectorize(math.sin)(x), ramp(x[0, 0])), (noise(3, 2) + 1,))
    agrees(np.vectorize(lambda v: 1 / v), (np.arange(1.0, 4),), (np.arange(3.0),), raises=True)


# Containers


def test_sets_of_constants():
    def total(x, kind):
        seen = ({1, 2} | {3}).union([40]) - {2}
        seen.remove(40)
        count = sum(x[i] for i in range(len(x)) if i in {3, 9, 100}) + sum(x[k] for k in seen)
        return count * (kind in KINDS) * seen.issubset(range(9)), list(KINDS)

    jitted = agrees(total, (noise(12), "sum"), (noise(12), "max"))
    KINDS.add("max")
    try:
        assert jitted(noise(12), "max")[0] > 0
    finally:
        KINDS.remove("max")


def test_a_list_of_run_time_length_moves_its_items():
    def windows(x, k):
        window, total = [], 0.0
        for value in x:
            window.append(value)
            if len(window) > 3:
                total += window.pop(0) * window[1]
            if value > 1.45:
                window.clear()
        large = [value for value in x if value > 1]
        large.insert(k, x[0])
        large.reverse()
        return total, window, large.pop(k), large

    agrees(windows, *((noise(300), k) for k in (0, 7, -3, 1000)), raises=True)


def test_local_changes_to_keywords_and_lists():
    def reduce(x, **options):
        axes = list(range(x.ndim))
        axes.remove(options.pop("keep", 0))
        options.setdefault("keepdims", True)
        return x.sum(axis=tuple(axes), **options), options

    options = {"keep": 1}
    got, left = fuseir.jit(reduce, strict=True)(noise(2, 3), **options)
    np.testing.assert_allclose(got, noise(2, 3).sum(axis=0, keepdims=True))
    assert (left, options) == ({"keepdims": True}, {"keep": 1})
