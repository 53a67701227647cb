"""Runs a function compiled and plain, on two equal generators, and compares the results and the states."""

import pickle
import random

import numpy as np

import fuseir


def modern(bits="PCG64"):
    return np.random.Generator(getattr(np.random, bits)(3))


def legacy():
    return np.random.RandomState(3)


def pythons():
    return random.Random(3)


def state_of(generator):
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_modern = isinstance(generator, np.random.Generator)
    return pickle.dumps(_plain(generator.bit_generator.state if is_modern else generator.get_state(legacy=False)))


def _plain(state):
    return (
        [(key, _plain(item)) for key, item in state.items()]
        if isinstance(state, dict)
        else repr(np.array(state).tolist())
    )


def assert_same(got, want, where="result"):
    assert type(got) is type(want), where
    if isinstance(want, tuple | list):
        for at, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    elif want is not None:
        np.testing.assert_array_equal(got, want, err_msg=where, strict=True)
        assert np.size(want) < 2 or np.asarray(got).strides == np.asarray(want).strides, where


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, OverflowError, IndexError, TypeError, ZeroDivisionError) as error:
        return next(cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins")


def assert_repeats(make, function, *calls, strict=True):
    """`calls` hold the arguments after the generator. After the first, an exception counts as a result."""
    compiled, ours, theirs = fuseir.jit(function, strict=strict), make(), make()
    function(make(), *pickle.loads(pickle.dumps(calls[0] if calls else ())))
    for args in calls or [()]:
        given, same = (pickle.loads(pickle.dumps(args)) for _ in range(2))
        assert_same((outcome(compiled, ours, *given), given), (outcome(function, theirs, *same), same), f"for {args}:")
        assert state_of(ours) == state_of(theirs), args
    return compiled
