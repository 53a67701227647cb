"""Arguments that the library does not follow are left to NumPy, and none is ignored."""

import ast
import inspect
import textwrap
import warnings
from functools import partial

import numpy as np
import pytest

import fuseir
from fuseir.frontend.library import tables
from tests.arrays.differential import check

# They cannot change a result: no stand-in is a subclass, and the others only choose NumPy's algorithm.
WITHOUT_EFFECT = {"trace", "subok", "assume_unique", "optimize"}


def test_every_parameter_is_used():
    unused = []
    for entry in (entry for table in tables() for entry in table.entries.values()):
        function = entry.function
        while isinstance(function, partial):
            function = function.func
        if inspect.isfunction(inspect.unwrap(function)) and function.__name__ != "<lambda>":
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            unused += [(entry.name, name) for name in inspect.signature(function).parameters if name not in read]
    assert [(entry, name) for entry, name in unused if name not in WITHOUT_EFFECT] == []


@pytest.mark.parametrize(
    "code",
    [
        "np.zeros(3, order=b'F')",
        "a.ravel(order='')",
        "np.take(v, i, mode=0)",
        "np.concatenate([a, b], casting='x')",
        "np.asarray(a, copy=np._CopyMode.IF_NEEDED)",
        "np.sum(a, initial=[1])",
        "np.var(a, ddof=v)",
        "np.clip(a, 0)",
        "np.clip(a, 0, 1, min=0)",
        "np.clip(a, 0, 1, out=np.zeros((1, *a.shape)))",
        "np.arange(3, dtype='>f8')",
        "np.var(a, dtype=complex)",
        "np.asarray(a, np.dtype(float, metadata={'unit': 'm'}))",
        "np.bitwise_or.reduce(q, dtype=int)",
        "np.isclose(x, 0, atol=[1, 2])",
        "np.place(a, q, a)",
        "np.delete(v, True)",
        "np.nanmedian([np.float64(0).astype('m8') * np.nan])",
        "np.std(z, dtype='f4')",
        "np.round(single, 1, out=a)",
        "np.partition(v, True)",
        "np.fft.fftn(a, axes=())",
        "np.linalg.multi_dot([v, v, v])",
        "np.diag_indices_from(zero_d)",
        "a.flags[b'W']",
    ],
)
def test_is_a_break(code):
    with pytest.raises(fuseir.UnsupportedError):
        check(code)


@pytest.mark.parametrize("mode", ["ALWAYS", "IF_NEEDED", "NEVER"])
def test_copy_modes(mode):
    check(f"np.array(a, copy=np._CopyMode.{mode}) is a")


def test_a_mean_accumulates_in_the_type_of_out():
    x = np.array([[1e8], [1], [-1e8], [1]], np.float32)
    assert fuseir.jit(lambda x: np.mean(x, axis=0, out=np.zeros(1)), strict=True)(x) == 0.5


def test_a_deprecation_is_reported_at_the_programs_line():
    def spectrum(a):
        return np.fft.fftn(a, s=[2])

    with warnings.catch_warnings(record=True, action="always") as got:
        assert fuseir.jit(spectrum, strict=True)(np.ones(2))[0] == 2
    line = spectrum.__code__.co_firstlineno + 1
    assert {(w.category, w.filename, w.lineno) for w in got} == {(DeprecationWarning, __file__, line)}


def test_a_rehearsal_does_not_write_to_the_programs_arrays():
    def fill(x, out):
        np.cumsum(x, out=out, dtype=float)

    out = np.zeros(3)
    fuseir.trace(fill, np.ones(3), out)
    assert not out.any()


def test_a_view_of_a_temporary_keeps_its_base_across_a_break():
    def offset(x):
        tail = (x * 2)[1:]
        str(x)
        return tail.ctypes.data - tail.base.ctypes.data

    assert fuseir.jit(offset)(np.ones(4)) == 8


def test_a_new_array_owns_its_memory_after_a_break():
    def owns(x):
        chosen = np.choose(x > 0, (x, 2 * x))
        return str(chosen) and chosen.flags.owndata

    assert fuseir.jit(owns)(np.ones(4)) is True


def test_a_write_to_a_broadcast_array_warns_after_a_break():
    def write(x, y):
        stretched, _ = np.broadcast_arrays(x * 2, y)
        str(x)
        stretched[0] = 1

    with pytest.warns(DeprecationWarning, match="broadcast_arrays"):
        fuseir.jit(write)(np.ones(3), np.ones((2, 3)))
