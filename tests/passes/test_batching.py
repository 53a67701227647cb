"""Each op's batching rule gives what the op gives in each lane, whichever operands vary."""

import itertools

import numpy as np
import pytest

from fuseir import interpreter
from fuseir.errors import FuseIRError
from fuseir.ir.core import Family
from fuseir.ir.verifier import verify
from fuseir.ops import OPS
from fuseir.passes.batching import batch_function
from tests.autodiff.test_op_table import calls_of, function_of

LANES = 3


def in_lanes(array):
    if array.dtype.kind in "fc":
        return np.stack([array * (1 + lane / 16) for lane in range(LANES)])
    return np.stack([np.roll(array, lane) for lane in range(LANES)])


def functions_of(name):
    for args, attrs in calls_of(name):
        try:
            yield function_of(name, args, attrs), args
        except FuseIRError:
            continue


BATCHED = [name for name, op in OPS.items() if op.reference and op.family is not Family.SOURCE]


@pytest.mark.parametrize("name", [name for name in BATCHED if not name.endswith("_view")])
def test_each_lane_gets_its_own_result(name):
    for function, args in functions_of(name):
        for varying in list(itertools.product([False, True], repeat=len(args)))[1:]:
            batched = batch_function(function, varying)
            verify(batched)
            given = [in_lanes(each) if varies else each for each, varies in zip(args, varying, strict=True)]
            found = interpreter.evaluate(batched, given)
            for lane in range(LANES):
                own = [each[lane] if varies else each for each, varies in zip(given, varying, strict=True)]
                for got, want in zip(found, interpreter.evaluate(function, own), strict=True):
                    np.testing.assert_allclose(got[lane], want, rtol=1e-12, atol=1e-13)


def test_only_library_ops_and_the_compilers_own_writes_lack_a_rule():
    lacking = {name for name in BATCHED if not (OPS[name].batch or OPS[name].subscripts)}
    assert lacking == {"positions", "isin", "update_view", "scatter_view"}
