"""The stream stays NumPy's whatever stands around the draws: control flow, breaks, errors, transforms and threads."""

import functools
import math
import random
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import fuseir
from tests.random_numbers.streams import assert_repeats, assert_same, legacy, modern, outcome, pythons, state_of

every = pytest.mark.parametrize("make", [modern, legacy, pythons])
numpys = pytest.mark.parametrize("make", [modern, legacy])


def gaussian(g):
    return g.gauss(0, 1) if isinstance(g, random.Random) else g.normal()


# Control flow


@every
def test_loops_and_branches(make):
    def walk(g, steps, out):
        x, visited = 0.0, []
        for i in range(steps):
            if g.random() < 0.3 and g.random() < 0.9:
                x += gaussian(g)
            elif i % 5 == 0:
                g.random()  # unused
                continue
            while g.random() < 0.5:
                visited.append(x)
            out[i] = x
            if x > 6:
                return x, np.array(visited)
        return -x, np.array(visited)

    assert_repeats(make, walk, *[(n, np.zeros(900)) for n in (900, 0, 300, 1000)])


def test_a_loop_of_independent_trips_keeps_the_order_of_its_draws():
    def fill(g, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = g.random()
        return sum(g.integers(9) for _ in range(len(out))), [g.normal(size=2) for _ in range(2)]

    assert_repeats(modern, fill, (np.zeros((300, 700)),))


def test_an_array_of_draws_that_is_read_twice_or_never():
    def twice(g, x):
        g.random(len(x))
        noise = g.random(x.shape)
        return x + noise, noise[::-1].copy(), g.random(int(g.integers(1, 9)))

    assert_repeats(modern, twice, (np.ones(70_000),), (np.ones(3),))


# Which generator


def test_one_generator_under_two_names():
    def draw(a, b):
        return a.random(), b.random(), a.random(2)

    def play(function):
        one, other = modern(), modern()
        sharing = np.random.Generator(one.bit_generator), np.random.RandomState(one.bit_generator)
        pairs = [(one, other), (one, one), (other, one), *((one, each) for each in sharing), (one, other)]
        return [function(*pair) for pair in pairs]

    assert_same(play(fuseir.jit(draw, strict=True)), play(draw))


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_a_generator_chosen_at_run_time():
    def draw(a, b, n):
        total = 0.0
        for _ in range(n):
            total = 2 * total + (a if a.random() < 0.5 else b).random()
        return total

    ours, theirs = (modern(), modern("SFC64")), (modern(), modern("SFC64"))
    assert fuseir.jit(draw)(*ours, 20) == draw(*theirs, 20)
    assert list(map(state_of, ours)) == list(map(state_of, theirs))


@every
def test_attributes_and_bound_methods(make):
    def draw(model, method):
        return model.rng.random() + method() + functools.partial(model.rng.uniform, 1)(2)

    compiled = fuseir.jit(draw, strict=True)
    for _ in range(3):
        ours, theirs = make(), make()
        assert compiled(SimpleNamespace(rng=ours), ours.random) == draw(SimpleNamespace(rng=theirs), theirs.random)
    assert compiled.cache_info().compiles <= 1


def test_generators_made_in_the_function():
    def draw(seed):
        one, twin = np.random.default_rng(seed), np.random.default_rng(seed=seed)
        others = np.random.Generator(np.random.Philox(7)), np.random.RandomState(seed), random.Random(seed)
        return np.random.default_rng(one), [each.random() for each in (one, one, twin, *others)]

    compiled = fuseir.jit(draw, strict=True)
    for seed in (1, 2, 1):
        (ours, got), (theirs, want) = compiled(seed), draw(seed)
        assert (got, state_of(ours), ours.bit_generator.seed_seq.entropy) == (want, state_of(theirs), seed)
    assert compiled.cache_info().compiles <= 1
    assert outcome(fuseir.jit(draw), -1) == "ValueError"


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_a_generator_made_in_a_loop_starts_afresh():
    def draw(n):
        return sum(np.random.default_rng(0).random(50).sum() > 25 for _ in range(n))

    assert fuseir.jit(draw)(20) == draw(20)


@pytest.fixture
def global_generator():
    bits, state = np.random.get_bit_generator(), np.random.get_state(legacy=False)
    yield
    np.random.set_bit_generator(bits)
    np.random.set_state(state)


def test_the_global_generator_may_be_reseeded_replaced_or_patched(global_generator, monkeypatch):
    def draw(x):
        return x + np.random.normal(size=len(x))

    def play(function):
        found = []
        for bits in (np.random.MT19937, np.random.MT19937, np.random.PCG64):
            np.random.set_bit_generator(bits(1))
            found += [function(np.ones(3)), np.random.normal(), function(np.ones(3))]
            np.random.seed(2)
            found += [function(np.ones(3))]
        with monkeypatch.context() as patch:
            patch.setattr(np.random, "normal", lambda size: 5.0)
            return [*found, function(np.ones(3))]

    assert_same(play(fuseir.jit(draw, strict=True)), play(draw))


class Halved(np.random.Generator):
    def random(self, size=None):
        return super().random(size) / 2


class OwnBits(np.random.PCG64):
    pass


def patched():
    generator = pythons()
    generator.random = lambda: 0.25
    return generator


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
@pytest.mark.parametrize("make", [lambda: Halved(np.random.PCG64(1)), lambda: np.random.Generator(OwnBits(1)), patched])
def test_subclasses_and_patched_generators_keep_their_ways(make):
    assert_repeats(make, lambda g: (g.random(), g.uniform(0, 1)), strict=False)


@every
def test_breaks_that_draw_in_between(make):
    def draw(g, x):
        for i in range(20):
            x[i] += gaussian(g)
        seen = in_python(g)
        for i in range(21):
            x[i] += gaussian(g) + seen
        return x

    def in_python(g):
        return g.betavariate(1, 2) if isinstance(g, random.Random) else len(g.bytes(3))

    assert assert_repeats(make, draw, (np.ones(21),), (np.ones(21),), strict=False).cache_info().compiles


# Errors and second runs


class Stuck(ValueError):
    pass


@every
def test_a_raise_after_some_draws(make):
    def draw(g, x, limit):
        for i in range(len(x)):
            x[i] = gaussian(g)
            if x[i] > limit:
                raise Stuck(x[i], i)  # its arguments make Python run the call again

    assert_repeats(make, draw, (np.zeros(50), 9.0), (np.zeros(50), 1.0), (np.zeros(50), 1.0))


@every
def test_an_error_that_is_caught_between_draws(make):
    def draw(g, x, n):
        total = gaussian(g)
        for _ in range(20):
            try:
                total += x[int(g.random() * n)]
            except IndexError:
                total += gaussian(g)
        return total

    assert_repeats(make, draw, (np.ones(5), 5), (np.ones(5), 9), (np.ones(5), 5), strict=False)


@every
def test_an_int_past_64_bits_is_pythons(make):
    def draw(g, n):
        total = 1
        for _ in range(n):
            total *= int(g.random() * 1000) + 1
        return float(total)

    assert_repeats(make, draw, (3,), (40,), (3,), strict=False)


def test_a_call_that_starts_again_with_more_room():
    def loss(x, g):
        terms = []
        while g.random() < 0.9999:
            terms.append(x * g.random())
        return np.sum(np.array(terms))

    ours, theirs = modern(), modern()
    assert fuseir.grad(loss)(1.0, ours) == pytest.approx(expected := loss(1.0, theirs))
    assert expected > 256 / 2
    assert state_of(ours) == state_of(theirs)


@every
def test_checking_draws_once(make, monkeypatch):
    monkeypatch.setenv("FUSEIR_CHECK", "1")
    assert_repeats(make, lambda g, x: np.exp(x) * gaussian(g) + g.random(), *[(np.ones(3),)] * 3)


def test_explain_draws_nothing():
    before = state_of(np.random.mtrand._rand)
    report = fuseir.explain(lambda x: x + np.random.rand(len(x)), np.ones(5))
    assert not report.breaks
    assert state_of(np.random.mtrand._rand) == before


def test_a_module_cannot_hold_a_draw():
    with pytest.raises(fuseir.UnsupportedError, match="random draw"):
        fuseir.trace(lambda g: g.random(), modern())


def test_cached_code_serves_another_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, fuseir\n"
        "f = fuseir.jit(lambda g: g.gamma(2.0) + g.vonmises(0, 1), strict=True)\n"
        "assert f(np.random.default_rng(0)) == f.__wrapped__(np.random.default_rng(0))\n"
        "print(f.cache_info().compiles)\n"
    )
    assert [subprocess.check_output([sys.executable, script]).strip() for _ in range(2)] == [b"1", b"0"]


# Transforms


def path(theta, g, steps):
    x = np.ones(3)
    for _ in range(steps):
        x = x * g.lognormal(0.0, theta[0], 3) + g.normal(theta[1], theta[0]) * g.uniform(0, theta[1])
        if g.random() < 0.5:
            x = np.sin(x) + g.exponential(theta[1]) + g.gamma(2.0, theta[0]) + g.laplace(theta[1]) * g.poisson(theta[1])
        while g.random() < 0.3:
            x = 0.5 * x * g.choice(theta)
    return np.sum(x * x)


THETA = np.array([0.3, 0.8])


def by_differences(function, make):
    return (
        np.array([function(THETA + h, make(), 12) - function(THETA - h, make(), 12) for h in 1e-6 * np.eye(2)]) / 2e-6
    )


@numpys
def test_a_gradient_holds_the_stream_fixed_and_draws_once(make):
    ours, theirs = make(), make()
    value, gradient = fuseir.value_and_grad(path)(THETA, ours, 12)
    assert value == pytest.approx(path(THETA, theirs, 12))
    assert state_of(ours) == state_of(theirs)
    np.testing.assert_allclose(gradient, by_differences(path, make), rtol=1e-5)


def noisy(theta, g, steps):
    x = theta
    for _ in range(steps):
        x = np.tanh(x * g.normal(1.0, theta[0], 2) + 0.5)
    return np.sum(x * x)


def test_other_derivatives():
    theirs, gradient = modern(), by_differences(noisy, modern)
    noisy(THETA, theirs, 12)

    def pulled_back(theta, g, steps):
        _, pullback = fuseir.vjp(lambda theta: noisy(theta, g, steps), theta)
        return (pullback(1.0)[0] + pullback(1.0)[0]) / 2

    hessian = by_differences(fuseir.grad(noisy), modern)
    for derivative, want in (fuseir.jacfwd(noisy), gradient), (pulled_back, gradient), (fuseir.hessian(noisy), hessian):
        np.testing.assert_allclose(derivative(THETA, ours := modern(), 12), want, rtol=1e-5, atol=1e-9)
        assert state_of(ours) == state_of(theirs)


def test_a_shape_parameter_has_no_derivative():
    with pytest.raises(fuseir.UnsupportedError, match=r"cannot differentiate a draw of Generator\.beta"):
        fuseir.grad(lambda a, g: g.beta(a, 2.0))(1.0, modern())


def test_the_calls_of_vmap_cannot_share_a_generator():
    with pytest.raises(fuseir.UnsupportedError, match="cannot change what its calls share"):
        fuseir.vmap(lambda x, g: x + g.random(), in_axes=(0, None))(np.ones(3), modern())


def test_beside_dask_arrays_a_draw_is_made_at_once():
    da = pytest.importorskip("dask.array")

    def draw(x, g):
        return np.tanh(x * 2 + 1) * g.random() + g.random()

    ours, theirs = modern(), modern()
    lazy, want = fuseir.jit(draw)(da.ones(10, chunks=5), ours), draw(np.ones(10), theirs)
    assert state_of(ours) == state_of(theirs)
    np.testing.assert_allclose([lazy.compute(), lazy.compute()], [want, want])


def test_on_a_gpu_a_draw_is_a_break(monkeypatch):
    monkeypatch.setenv("FUSEIR_CUDA_SIMULATOR", "1")

    def draw(x, g):
        return x * 2 + g.random(len(x))

    assert_same(fuseir.jit(draw, device="cuda")(np.ones(9), modern()), draw(np.ones(9), modern()))


# Threads


@every
def test_threads_never_draw_the_same_number(make):
    @fuseir.jit(strict=True)
    def draw(g, other, n):
        found = np.empty(n)
        for i in range(n):
            found[i] = g.random()
        other.random()
        return found

    one, other, found, alone = make(), make(), [], make()
    draw(make(), make(), 1)

    def work(*generators):
        found.extend(draw(*generators, 50_000) for _ in range(4))

    # Two take their locks in the other order.
    threads = [threading.Thread(target=work, args=pair) for pair in [(one, other), (other, one)] * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    draw(alone, make(), 8 * 50_000 + 8)
    assert state_of(one) == state_of(other) == state_of(alone)


def test_the_lock_is_let_go_after_an_error():
    g = modern()
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        fuseir.jit(lambda g: math.sqrt(-1 - g.random()), strict=True)(g)
    thread = threading.Thread(target=g.random, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive()
