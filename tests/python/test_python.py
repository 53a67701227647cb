"""Python around the arrays: helpers, objects, containers, and what is read from outside."""

import copy
import dataclasses
import enum
import functools
import sys
import types
from collections import OrderedDict, namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, assert_same, noise, programs

X = noise(6)
SCALE = 2.0
SETTINGS = {"mode": "double", "weights": [1.0, 2.0]}
Pair = namedtuple("Pair", "left right")


class Point(NamedTuple):
    x: np.ndarray
    y: float = 1.5

    def norm(self):
        return np.hypot(self.x, self.y)


class Mode(enum.Enum):
    UP, DOWN = 1, 2


@dataclasses.dataclass(frozen=True)
class State:
    x: np.ndarray
    t: float = 0.0
    notes: list = dataclasses.field(default_factory=list)


class Layer:
    gain = 3.0

    def __init__(self, weight):
        self.weight, self.__shift = weight, 0.5

    @property
    def size(self):
        return len(self.weight)

    @staticmethod
    def squash(x):
        return np.tanh(x)

    @classmethod
    def like(cls, x):
        return cls(np.ones_like(x))

    def __call__(self, x):
        return self.squash(x * self.weight * self.gain + self.__shift) / self.size


class Residual(Layer):
    def __init__(self, weight):
        super().__init__(weight * 2)

    def __call__(self, x):
        return x + super().__call__(x)

    def __add__(self, other):
        return Residual(self.weight + other.weight)


class Momentum:
    def __init__(self, x):
        self.velocity, self.t = np.zeros_like(x), 0

    def step(self, params, gradient):
        self.t += 1
        self.velocity = 0.9 * self.velocity + gradient / self.t
        params["w"] = params["w"] - self.velocity
        params["b"] -= 1


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs), **kwargs)

    return wrapper


@twice
def shift(x, /, by=1, *rest, scale=2.0, **more):
    return x * scale + by + sum(rest) + len(more)


def test_every_kind_of_parameter():
    def f(x, *rest, type=1.0, len=None, **more):
        return shift(x, 2, *rest, scale=type), shift(x, **more), len

    jitted = fuseir.jit(f, strict=True)
    assert_same(jitted(X, 1.0, 2.0, type=3.0, other=1), f(X, 1.0, 2.0, type=3.0, other=1))
    assert_same(jitted(x=X, len="a"), f(x=X, len="a"))
    with pytest.raises(TypeError, match=r"f\(\) missing 1 required"):
        jitted()


def test_closures_comprehensions_and_builtins():
    def f(x, n):
        calls = 0

        def bump(y, by=n):
            nonlocal calls
            calls += 1
            return y + by

        first, *middle, last = (bump(x * k) for k in range(4))
        late = [lambda: k for k in range(2)]  # noqa: B023
        named = {f"x{k}": y for k, y in enumerate(middle)} | dict(zip("ab", (first, last), strict=True))
        total = functools.reduce(np.maximum, map(functools.partial(bump, by=2), named.values()))
        order = sorted(named, key=lambda name: name.upper(), reverse=True)
        if (width := x.shape[0]) > 2 and isinstance(n, int | float) and x.dtype == np.float64:
            total = total / width
        with np.errstate(divide="ignore"):
            return total, calls, [g() for g in late], order, named, type(x) is np.ndarray, hasattr(x, "value")

    assert programs(agrees(f, (X, 1), (noise(9), 5))) == 1


def test_structures_in_and_out():
    def f(pair, state, mode, table):
        point = Point(pair.left)._replace(y=pair[1][0])
        moved = dataclasses.replace(state, x=state.x + point.norm())
        sign = 1 if mode is Mode.UP else -mode.value
        return Pair(point, moved), State(table["a"] * sign), types.SimpleNamespace(mode=mode), OrderedDict, table

    arguments = Pair(X, [2.0]), State(X, 1.0)
    jitted = agrees(f, (*arguments, Mode.UP, {"a": X}), (*arguments, Mode.DOWN, OrderedDict(a=X)))
    table = {"a": X}
    assert jitted(*arguments, Mode.UP, table)[-1] is table


def test_objects_made_inside_and_outside():
    def f(layers, x):
        for layer in [*layers, Layer.like(x), Residual(x) + layers[1]]:
            x = layer(x)
        return x, Residual(x)

    agrees(f, ([Layer(X), Residual(X)], X))


def test_stores_to_outside_objects_are_made_after_the_call():
    def train(jit):
        optimiser, params = Momentum(X), {"w": X.copy(), "b": X.copy()}
        step, bias = jit(optimiser.step), params["b"]
        for k in range(4):
            step(params, X * k)
        return step, (vars(optimiser), params, params["b"] is bias)

    step, found = train(functools.partial(fuseir.jit, strict=True))
    assert_same(found, train(lambda f: f)[1])
    assert programs(step) == 1


def test_a_store_is_seen_through_another_name_for_the_object():
    def f(a, b, x):
        a["k"] = x * 2
        return b["k"] + 1

    one, other = {"k": X}, {"k": X}
    agrees(f, (one, other, X), (one, one, X), (one, other, X))


def test_copies_of_containers():
    def f(params):
        deep, shallow = copy.deepcopy(params), copy.copy(params)
        deep["w"] += 1
        shallow["more"][0] *= 2
        shallow["new"] = 1
        return deep, shallow

    shared = X.copy()
    agrees(f, ({"w": shared, "same": shared, "more": [X.copy()]},), strict=False)
    agrees(f, ({"w": X.copy(), "more": [X.copy()]},))


def test_identity_of_arguments_is_guarded():
    agrees(lambda a, b: a * 2 if a is b else a + b, (X, X + 1), (X, X), (X, X + 1))


def test_what_is_read_from_outside_stays_current(monkeypatch):
    module, layer = sys.modules[__name__], Layer(X)

    def f(x):
        y = layer(x) * SCALE + sum(SETTINGS["weights"]) + abs(-x) + shift(x)
        return y * 2 if SETTINGS["mode"] == "double" else y + getattr(layer, "extra", 0)

    jitted = agrees(f, (X,))
    for change, compiles in [
        (lambda: monkeypatch.setattr(module, "SCALE", -0.0), False),
        (lambda: monkeypatch.setattr(Layer, "gain", 0.1), False),
        (lambda: monkeypatch.setitem(SETTINGS, "weights", [5.0, 6.0]), False),
        (lambda: SETTINGS["weights"].append(1.0), True),
        (lambda: monkeypatch.setitem(SETTINGS, "mode", "single"), True),
        (lambda: setattr(layer, "extra", 4), True),
        (lambda: setattr(layer, "squash", np.sin), True),
        (lambda: monkeypatch.setattr(Layer, "size", property(lambda self: 2)), True),
        (lambda: monkeypatch.setattr(module, "abs", np.negative, raising=False), True),
        (lambda: monkeypatch.setattr(module, "shift", lambda x: x), True),
    ]:
        before = programs(jitted)
        change()
        assert_same(jitted(X), f(X))
        assert programs(jitted) == before + compiles


def test_a_closure_made_for_each_call_reuses_the_code():
    jitted = fuseir.jit(lambda f, x: f(x) + 1, strict=True)
    for k in (1.0, 2.0, 3.0):
        assert_same(jitted(lambda x, k=k: x * k, X), X * k + 1)
    assert programs(jitted) == 1


def test_a_long_list_of_numbers_is_one_input():
    def f(values, x):
        return np.array(values).sum() * x + values[-1], max(values), len(values)

    assert programs(agrees(f, (noise(100).tolist(), X), (noise(300, seed=1).tolist(), X))) == 1


def test_a_long_list_of_constants_is_guarded():
    steps = [(1.0, 0.5)] * 70

    def f(x):
        return x + sum(a * b for a, b in steps)

    jitted = agrees(f, (X,))
    steps[3] = (2.0, 2.0)
    assert_same(jitted(X), f(X))
