"""Each op's batching rule gives what the op gives in each lane, whichever operands vary."""

import itertools
from random import Random

import numpy as np
import pytest

from fuseir import interpreter
from fuseir.errors import FuseIRError, ShapeError
from fuseir.ir.convention import written_params
from fuseir.ir.core import Family
from fuseir.ir.verifier import verify
from fuseir.ops import OPS
from fuseir.passes.batching import batch_function
from fuseir.passes.guard_bounds import guard_bounds
from tests.autodiff.test_op_table import calls_of, function_of
from tests.fuzz.cases import random_array
from tests.fuzz.programs import random_case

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


def check_random_program(seed):
    """Whether there was a result to compare. The fuzzer's programs have loops, branches, writes and bound symbols."""
    random = Random(seed)
    case = random_case(random)
    function, dims = guard_bounds(case.function), case.dims[0]
    args, varying = case.arguments(dims), [random.random() < 0.7 for _ in case.function.params]
    if not any(varying) or written_params(function) or args is None or sum(each.size for each in args) > 2000:
        return False
    rng, batched = np.random.default_rng(seed), batch_function(function, varying)
    verify(batched)
    given = [
        np.stack([random_array(rng, param.name[0], x.dtype, x.shape) for _ in range(LANES)]) if varies else x
        for param, x, varies in zip(function.params, args, varying, strict=True)
    ]
    try:
        lanes = [[x[lane] if varies else x for x, varies in zip(given, varying, strict=True)] for lane in range(LANES)]
        columns = list(zip(*(interpreter.evaluate(function, each) for each in lanes), strict=True))
        if any(len({each.shape for each in column}) > 1 for column in columns):
            raise ShapeError("the results cannot be stacked")
    except FuseIRError:
        with pytest.raises(FuseIRError):
            interpreter.evaluate(batched, given)
        return False
    for got, want in list(zip(interpreter.evaluate(batched, given), columns, strict=True))[: -case.approximate or None]:
        np.testing.assert_allclose(got, np.stack(want), rtol=1e-5, err_msg=f"seed {seed}")
    return True


def test_random_programs():
    assert sum(map(check_random_program, range(100))) > 30
