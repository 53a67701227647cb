import numpy as np
import pytest

import fuseir

PROGRAMS = {
    "an extent": "%y = iota {length = N // M}",
    "a scalar": "%y = size {value = 1 + max(N // M, 0)}",
    "a nested divisor": "%y = size {value = N // (1 + N // M)}",
    "an unused result": "%unused = size {value = N // M}\n%y = size {value = N}",
    "a loop's bound": "%y = for 0 {index = i, stop = N // M} do (%a) { %b = add %a, 1 yield %b }",
    "a loop's index": "%y = for 0 {index = i, stop = 2} do (%a) { %b = size {value = N // (M + i)} yield %b }",
    "a negative divisor": "%y = size {value = N // (0 - M)}",
    "an assumption": "assume {nonnegative = [N // M - 1]}\n%y = size {value = N}",
}
both_ways = pytest.mark.parametrize("run", [fuseir.interpret, lambda text, *args: fuseir.compile(text)(*args)])


@both_ways
@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_a_size_divided_by_zero_is_an_error(run, body):
    text = f"func @f(%x: f32[N, M]) {{\n{body}\nreturn %y\n}}"
    fine = np.ones((7, 2), np.float32)
    np.testing.assert_array_equal(run(text, fine), fuseir.interpreter.evaluate(fuseir.parse(text).function, [fine])[0])
    with pytest.raises(ZeroDivisionError, match=r":2:\d+: error: a size is divided by -?M"):
        run(text, np.ones((7, 0), np.float32))


@both_ways
@pytest.mark.parametrize("length", [0, 3, 7])
def test_so_it_is_in_a_parameter(run, length):
    text = "func @f(%x: f64[N, M], %y: f64[N // M]) { return %y }"
    assert run(text, np.ones((7, 2)), np.ones(3)).shape == (3,)
    with pytest.raises(ZeroDivisionError, match="divided by M"):
        run(text, np.ones((7, 0)), np.ones(length))


@both_ways
def test_a_branch_that_is_not_taken_may_divide_by_zero(run):
    text = """func @f(%x: f64[N, M]) {
      %m = size {value = M}
      %some = gt %m, 0
      %y = if %some then { %q = size {value = N // M} yield %q } else { yield %m }
      return %y
    }"""
    assert (run(text, np.ones((7, 2))), run(text, np.ones((7, 0)))) == (3, 0)
