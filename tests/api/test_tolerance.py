import numpy as np
import pytest

import fuseir
from fuseir.tolerance import check_against_interpreter

X = np.random.default_rng(0).standard_normal(1000).astype(np.float32)


def judge(body, change, x=X):
    module = fuseir.parse(f"func @f(%x: {'i64' if x.dtype.kind == 'i' else 'f32'}[N]) {{ {body} return %y }}")
    return check_against_interpreter(module.function, [x], [change(fuseir.interpret(module, x))], [x])


def one_ulp_up(y):
    return np.nextafter(y, np.float32(np.inf))


def test_exact_ops_get_no_slack():
    assert judge("%y = sqrt %x", lambda y: y) is True
    with pytest.raises(fuseir.MismatchError, match="1000 of 1000 elements"):
        judge("%y = mul %x, %x", one_ulp_up)
    with pytest.raises(fuseir.MismatchError):
        judge("%y = neg %x", lambda y: y + 1, np.full(3, 2**62))


def test_inexact_ops_get_a_little():
    assert judge("%y = exp %x", one_ulp_up) is False
    for change in (lambda y: y * np.float32(1.0001), lambda y: np.where(X > 2, np.nan, y), lambda y: y.astype(float)):
        with pytest.raises(fuseir.MismatchError):
            judge("%y = exp %x", change)


def test_a_sum_that_cancels_is_judged_by_its_terms():
    body = "%m = reduce_mean %x %c = sub %x, %m %y = reduce_sum %c"
    assert judge(body, lambda y: y + np.float32(1e-5)) is False
    with pytest.raises(fuseir.MismatchError):
        judge(body, lambda y: y + np.float32(0.1))
