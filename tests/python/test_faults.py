"""A fault of the compiler shows as one, and an error of the program does not."""

import warnings

import numpy as np
import pytest

import fuseir
from fuseir.dispatch import FallbackWarning
from fuseir.frontend import results
from fuseir.frontend.arrays import Array, Recorder
from fuseir.frontend.library import indexing
from fuseir.frontend.model import identity, outside
from fuseir.frontend.python import objects
from fuseir.frontend.regions import dynamic_lists, fixed_point, merging
from tests.python.support import agrees, assert_same

X = np.linspace(0, 1, 20)


class Settings:
    rate = 0.5


def busy(x, settings):
    kept = []
    for i in range(len(x)):
        if x[i] > 0.5:
            x = x * settings.rate
        kept.append(x[i])
    return x, np.array(kept)


PLACES = [
    (fixed_point._Pass, "emit"),
    (fixed_point._Pass, "_steps"),
    (merging.Merger, "encoding_of"),
    (dynamic_lists, "reserve"),
    (dynamic_lists, "_as_item"),
    (identity.Identities, "record"),
    (outside.Outside, "guard_type"),
    (objects, "look_up"),
    (indexing, "_parse"),
    (Recorder, "broadcast_dims"),
    (Array, "window"),
    (results.Results, "_leaf"),
]


@pytest.mark.parametrize(("owner", "name"), PLACES, ids=[name for _, name in PLACES])
def test_a_planted_key_error_shows_as_a_fault(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_, **__: {}["planted"])
    with pytest.warns(FallbackWarning, match="fault in the compiler: KeyError"):
        assert_same(fuseir.jit(busy)(X, Settings()), busy(X, Settings()))
    with pytest.raises(KeyError, match="planted") as raised:
        fuseir.jit(busy, strict=True)(X, Settings())
    assert "fault in the compiler" in raised.value.__notes__[0]


def test_without_a_fault_it_compiles_whole():
    agrees(busy, (X, Settings()))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: {"a": x}["b"], KeyError),
        (lambda x: [x][1], IndexError),
        (lambda x: x.missing, AttributeError),
        (lambda x: "a" + 1, TypeError),
        (lambda x: (lambda a: a)(x, x), TypeError),
    ],
)
def test_an_error_of_the_program_is_its_own(function, error):
    with warnings.catch_warnings(action="error"), pytest.raises(error) as raised:
        fuseir.jit(function, strict=True)(X)
    assert not hasattr(raised.value, "__notes__")


@pytest.mark.parametrize(
    "failing",
    [
        lambda: {"a": 2.0}["b"],
        lambda: None + 1,
        lambda: [].append(),
        lambda: np.einsum(3),
        lambda: np.choose(0, []),
        lambda: np.lexsort([]),
    ],
)
def test_a_loop_whose_body_would_raise_on_a_trip_that_never_comes_still_compiles(failing):
    def f(x):
        for i in range(12):
            x = x + (failing() if i * i == 5 else 2.0)
        return x

    agrees(f, (X,))
