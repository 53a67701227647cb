"""How the installed Python and NumPy behave, where their versions differ. Each fact is found by asking them."""

import ctypes
import math
from typing import Any

import numpy as np

C_LONG_BITS = 8 * ctypes.sizeof(ctypes.c_long)


def _is_compensated(*items: Any) -> bool:
    """Whether `sum` keeps the 1 that is lost in adding these to 1e16."""
    return bool(sum([*items, 1e16, 1.0, -1e16]) - sum(items) == 1)


SUM_COMPENSATES_FLOATS = _is_compensated()
SUM_COMPENSATES_INTS = sum([1e16, 1, -1e16]) == 1  # among floats
SUM_COMPENSATES_COMPLEX = _is_compensated(0j)
# An int total of more bits ends the compensation of the floats that follow.
SUM_TOTAL_BITS = 64 if _is_compensated(2**30, 2**30) else 32
# Neumaier's method adds its errors up plainly, so it loses the 1 here too.
SUM_IS_KNOWN = sum([1e100, 1e50, 1.0, -1e50, -1e100]) == 0

# Whether a real operand of a Python complex stays real, and so has no zero to multiply an infinity by.
COMPLEX_FOLLOWS_C = (2.0 * complex(math.inf, 1)).imag == 2

COUNT_IS_PYTHON_INT = not isinstance(np.count_nonzero(np.empty(0)), np.generic)
