"""Compares a jitted function with the plain one, in results and in what is left of the arguments."""

import copy
import dataclasses
import inspect
import warnings

import numpy as np

import fuseir
from fuseir.frontend.capture import capture


def noise(*shape, seed=0, dtype=np.float64):
    return (np.random.default_rng(seed).random(shape) + 0.5).astype(dtype)


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_same(got, want, path="result", tolerance=None):
    assert type(got) is type(want), f"{path}: {type(got).__name__}, not {type(want).__name__}"
    if isinstance(want, (list, tuple, dict)):
        assert len(got) == len(want), path
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(got[key], want[key], f"{path}[{key!r}]", tolerance)
    elif isinstance(want, (np.ndarray, np.generic, float, complex)):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), path
        if want.dtype.kind in "fc":
            relative = tolerance or 2000 * np.finfo(want.dtype).eps
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=relative, atol=relative * scale, err_msg=path)
        else:
            np.testing.assert_array_equal(got, want, err_msg=path)
    elif dataclasses.is_dataclass(want) or (hasattr(want, "__dict__") and not hasattr(want, "__name__")):
        assert_same(vars(got), vars(want), path, tolerance)
    else:
        assert got == want, path


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except fuseir.UnsupportedError:
        raise
    except Exception as error:
        return error, args
    same = [x is y for x in (result if isinstance(result, tuple) else (result,)) for y in args if type(y) is np.ndarray]
    return (result, same), args


def agrees(function, *calls, strict=True, tolerance=None, raises=False):
    """Each call is a tuple of arguments. Gives the jitted function."""
    jitted = fuseir.jit(function, strict=strict)
    for args in calls:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            (got, got_args), (want, want_args) = outcome(jitted, args), outcome(function, args)
        if isinstance(want, Exception) and raises:
            assert isinstance(got, type(want)), f"{got!r}, not {want!r}"
        else:
            for each in (want, got):
                if isinstance(each, Exception):
                    raise each
            assert_same(got, want, tolerance=tolerance)
        assert_same(got_args, want_args, "arguments", tolerance)
    return jitted


def captured(function, *args):
    """The IR that `jit` compiles. Unlike that of `trace`, it may lean on the code around the call."""
    return capture(function, dict(inspect.signature(function).bind(*args).arguments)).standalone()


def programs(jitted):
    """How many variants it has compiled or loaded from disk."""
    return jitted.shared.programs
