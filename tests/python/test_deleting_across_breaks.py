import numpy as np
import pytest

import fuseir

pytestmark = pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")


def test_a_variable_is_deleted_on_each_trip():
    def total(x):
        result = 0
        for scale in range(2):
            parts = [x * scale, x * 3]
            for part in parts:
                result += len(str(part))
            del part, parts
        return result

    assert fuseir.jit(total)(np.ones(2)) == total(np.ones(2))


def test_a_variable_is_deleted_after_it_is_returned():
    def text(x):
        y = str(x * 2)
        try:
            return y
        finally:
            del y

    assert fuseir.jit(text)(np.ones(2)) == "[2. 2.]"


def test_a_deleted_variable_cannot_be_read():
    def stale(x):
        y = str(x * 2)
        del y
        return str(x + 1) + y  # noqa: F821

    with pytest.raises(UnboundLocalError):
        fuseir.jit(stale)(np.ones(2))
