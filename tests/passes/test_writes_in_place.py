"""Cases where reusing memory would give a wrong result. Each holds NumPy's value, and is checked bit for bit."""

import numpy as np
import pytest

import fuseir

X = np.arange(48.0).reshape(6, 8)


def test_a_returned_view_keeps_its_value_when_its_array_is_then_written():
    program = fuseir.compile("""
    func @f(%x: f64[N, M], %part: f64[1, M]) {
      %a = neg %x
      %view = transpose %a {axes = [1, 0]}
      %flat = reshape %a {shape = [N * M]}
      %b = update %a, %part {starts = [0, 0]}
      return %flat, %view, %b
    }""")
    flat, view, written = program(X, np.ones((1, 8)))
    np.testing.assert_array_equal(flat, -X.ravel())
    np.testing.assert_array_equal(view, -X.T)
    np.testing.assert_array_equal(written, np.vstack([np.ones(8), -X[1:]]))


def test_a_parameter_keeps_its_value_on_entry_after_a_commit():
    program = fuseir.compile("""
    func @f(%x: f64[N, M]) {
      %twice = mul %x, 2.0
      %new = commit %x, %twice
      %total = add %x, %new
      return %total
    }""")
    x = X.copy()
    np.testing.assert_array_equal(program(x), 3 * X)
    np.testing.assert_array_equal(x, 2 * X)


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_carried_arrays_that_trade_places(trips):
    program = fuseir.compile(f"""
    func @f(%x: f64[N, M], %y: f64[N, M]) {{
      %a, %b = for %x, %y {{index = i, stop = {trips}}} do (%p: f64[N, M], %q: f64[N, M]) {{
        %next = add %p, %q
        yield %q, %next
      }}
      return %a, %b
    }}""")
    a, b = X, X + 1
    for _ in range(trips):
        a, b = b, a + b
    np.testing.assert_array_equal(program(X, X + 1), (a, b))


def test_a_scan_along_two_columns():
    program = fuseir.compile("func @f(%x: f64[2, 2]) {\n %y = cummax %x {axis = 1}\n return %y\n}")
    np.testing.assert_array_equal(program(np.array([[-2.0, -4], [1, 3]])), [[-2, -2], [1, 3]])


def test_the_sum_of_one_negative_zero_is_positive():
    program = fuseir.compile("func @f(%x: f64[1]) {\n %y = reduce_sum %x\n return %y\n}")
    assert not np.signbit(program(np.array([-0.0])))
