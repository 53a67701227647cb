"""Every ufunc in the table picks NumPy's loop for every kind of operand, and its formula gives NumPy's values."""

from itertools import product

import numpy as np
import pytest

from fuseir.errors import UnsupportedError
from fuseir.frontend.library.formulas import NUMPY
from tests.arrays.differential import Compiled, compare

INTEGERS = [0, 1, -1, 2, 7, -8, 100, -128]
REALS = [0.0, -0.0, 1.0, -2.5, 0.3, 1e-7, 1000.0, 5e-324, np.inf, -np.inf, np.nan]
INEXACT = ("exp", "log", "sin", "cos", "tan", "arc", "power", "float_power", "cbrt", "hypot")
# NumPy's own loops disagree on which of two equal zeros these give.
EITHER_ZERO = ("fmax", "fmin", "maximum", "minimum")


def samples(dtype):
    if dtype in (int, float):
        return dtype(3.5)
    values = {"f": REALS, "c": [1 + 2j, -0.5j, 3, -1 - 1j]}.get(np.dtype(dtype).kind, INTEGERS)
    with np.errstate(all="ignore"):
        return np.array(values).astype(dtype)


def operand_types(ufunc):
    if ufunc.nin == 1:
        return product(["?", "i1", "u2", "i8", "f2", "f4", "f8", "c16"])
    alike = [(each, each) for each in ("?", "i1", "f2", "f4", "f8", "c16")]
    return [*alike, ("u1", "i2"), ("u8", "i8"), ("f4", "i4"), ("f8", "i8"), ("u1", int), (float, "f4"), ("i2", float)]


@pytest.mark.parametrize("name", NUMPY)
def test_matches_numpy(name):
    ufunc = getattr(np, name)
    for types in operand_types(ufunc):

        def make_variables(types=types):
            first, *others = map(samples, types)
            return dict(zip("xy", [first[:, None] if np.ndim(first) else first, *others], strict=False))

        compiled = Compiled(f"np.{name}({', '.join('xy'[: ufunc.nin])})")
        exact = not name.startswith(INEXACT) and name not in EITHER_ZERO and "c16" not in types
        try:
            compare(compiled, make_variables, exact)
        except UnsupportedError:
            assert "c16" in types
        except AssertionError as error:
            raise AssertionError(f"for {types}: {error}") from None
