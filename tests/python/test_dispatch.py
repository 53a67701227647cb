import inspect
import pickle
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import fuseir
from fuseir import pipeline
from fuseir.dispatch import FallbackWarning, clear_variants, plan, variants
from tests.python.support import assert_same, noise, programs

X = noise(5)


@fuseir.jit
def scaled(x, by: float = 2.0):
    """Scale it."""
    return x * by


def plain(x):
    return x + 1


class Model:
    def __init__(self):
        self.weight = X

    @fuseir.jit(strict=True)
    def apply(self, x):
        return scaled(x) * self.weight

    @fuseir.jit
    @staticmethod
    def negate(x):
        return -x


def test_it_looks_like_the_function():
    assert (scaled.__name__, scaled.__doc__, scaled.__module__) == ("scaled", "Scale it.", __name__)
    assert str(inspect.signature(scaled)) == "(x, by: float = 2.0)"


def test_it_works_as_a_method_and_inlines_other_jitted_functions():
    before = programs(scaled)
    assert_same([Model().apply(X), Model.apply(Model(), X), Model().negate(X)], [X * 2 * X, X * 2 * X, -X])
    assert (programs(scaled), programs(Model.apply)) == (before, 1)
    assert Model().apply.cache_info() == Model.apply.cache_info()


def test_it_takes_any_callable():
    assert_same(fuseir.jit(np.tanh, strict=True)(X), np.tanh(X))
    with pytest.raises(TypeError, match="takes a function"):
        fuseir.jit("func @f() {}")


def test_a_softmax_over_many_shapes_and_floats_needs_few_variants():
    @fuseir.jit(strict=True)
    def softmax(x, temperature):
        e = np.exp((x - x.max(axis=-1, keepdims=True)) / temperature)
        return e / e.sum(axis=-1, keepdims=True)

    rng = np.random.default_rng(0)
    for shape in [(300, 7), (1, 1), *rng.choice([1, 2, 3, 5, 16, 17, 70, 300], (198, 2))]:
        x, temperature = rng.random(shape), rng.random() + 0.5
        assert_same(softmax(x, temperature), softmax.__wrapped__(x, temperature))
    assert programs(softmax) <= 4


def test_past_the_cap_it_warns_once_with_the_cause(monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 2)

    def f(x, name):
        return x * len(name)

    lenient, strict = fuseir.jit(f), fuseir.jit(f, strict=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for name in ("a", "bb", "ccc", "dddd", "a"):
            assert_same(lenient(X, name), f(X, name))
    (warning,) = caught
    assert warning.category is FallbackWarning and "name changed" in str(warning.message)
    strict(X, "a"), strict(X.astype("f4"), "a")
    assert plan(strict, (X, "a"), {}).recompilations == ["f: the dtype of x changed from float64 to float32"]
    with pytest.raises(fuseir.UnsupportedError, match="2 variants"):
        strict(X, "bb")


def test_errors_name_the_line_and_keep_their_type():
    with pytest.raises(fuseir.ShapeError, match=r"test_dispatch.py:\d+.*broadcast"):
        scaled(X, noise(4))


def test_numpy_runs_where_floating_point_errors_raise():
    jitted = fuseir.jit(lambda x: 1 / x, strict=True)
    for _ in range(2):
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            jitted(np.zeros(3))
        assert np.isinf(jitted(np.zeros(3))).all()


def test_threads_that_miss_together_compile_once():
    jitted, barrier, results = fuseir.jit(lambda x: x * 3 - 1), threading.Barrier(8), []

    def work():
        barrier.wait()
        results.append(jitted(X))

    threads = [threading.Thread(target=work) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert_same(results, [X * 3 - 1] * 8)
    assert programs(jitted) == 1


def test_clearing_drops_the_variants():
    jitted = fuseir.jit(plain)
    jitted(X)
    clear_variants()
    assert_same(jitted(X), X + 1)
    assert programs(jitted) == 2


def test_pickle():
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert pickle.loads(pickle.dumps(Model.apply)) is Model.apply
    assert_same(pickle.loads(pickle.dumps(Model().apply))(X), X * 2 * X)
    restored = pickle.loads(pickle.dumps(fuseir.jit(plain, strict=True, fast_math=True)))
    assert_same(restored(X), X + 1)
    assert restored.shared.strict and restored.shared.options.fast_math


def test_cloudpickle_takes_a_notebook_function_to_another_process():
    cloudpickle = pytest.importorskip("cloudpickle")
    cell = "@fuseir.jit(strict=True)\ndef f(x):\n    return sum(x * k for k in (1, 2))\n"
    namespace = {"__name__": "__main__", "fuseir": fuseir}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(inspect.linecache.cache, "<cell 1>", (0, None, cell.splitlines(True), "<cell 1>"))
        patch.setattr(sys.modules["__main__"], "f", None, raising=False)
        exec(compile(cell, "<cell 1>", "exec"), namespace)
        sys.modules["__main__"].f = namespace["f"]
        payload = cloudpickle.dumps(namespace["f"])
    script = "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.ones(2)))"
    run = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True)
    assert run.stdout.strip() == b"[3. 3.]", run.stderr


def test_a_fault_in_the_compiler_leaves_the_function_working(monkeypatch):
    monkeypatch.setattr(pipeline, "build", lambda *_: {}["missing"])
    with pytest.warns(FallbackWarning, match="fault in the compiler"):
        assert_same(fuseir.jit(plain)(X), X + 1)
    with pytest.raises(KeyError):
        fuseir.jit(plain, strict=True)(X)


def test_disable(monkeypatch):
    monkeypatch.setenv("FUSEIR_DISABLE", "1")
    jitted = fuseir.jit(lambda x: print(x) or x * 2, strict=True)
    assert_same(jitted(X), X * 2)
    assert programs(jitted) == 0


@pytest.mark.parametrize(("text", "is_disabled"), [("false", False), (" Off ", False), ("0", False), ("yes", True)])
def test_jit_and_compile_read_a_switch_alike(monkeypatch, text, is_disabled):
    built = []
    monkeypatch.setenv("FUSEIR_DISABLE", text)
    monkeypatch.setattr(pipeline, "build", lambda *args, build=pipeline.build: built.append(1) or build(*args))
    fuseir.jit(plain)(X)
    fuseir.compile("func @f(%x: f64[N]) {\n %y = neg %x\n return %y\n}")(np.ones(3))
    assert len(built) == (0 if is_disabled else 2)


class Counter:
    calls = 0


def test_check_allows_rounding_and_writes_once(monkeypatch):
    monkeypatch.setenv("FUSEIR_CHECK", "1")

    @fuseir.jit(strict=True)
    def f(x, counter):
        x += 1
        counter.calls += 1
        return x.sum(axis=0), np.sum(np.exp(x) - np.exp(x).mean()), x

    x, counter = np.full((200_000, 2), 0.1, np.float32), Counter()
    x[::3] = 0.3
    expected = x + 1
    assert f(x, counter)[2] is x
    assert_same(x, expected)
    assert counter.calls == 1


@pytest.mark.parametrize(("function", "factor"), [(lambda x: x * 3, 1 + 3e-16), (lambda x: np.exp(x), 1 + 1e-12)])
def test_check_finds_a_wrong_result(monkeypatch, function, factor):
    def faulty(*arguments, build=pipeline.build):
        call = build(*arguments).call
        return pipeline.Executable(lambda *inputs: (call(*inputs)[0] * factor,), True)

    monkeypatch.setenv("FUSEIR_CHECK", "1")
    monkeypatch.setattr(pipeline, "build", faulty)
    with pytest.raises(fuseir.MismatchError, match="the result is"):
        fuseir.jit(function)(X)
