"""Derivatives through loops and branches, in the text form: their values, and what they cost."""

import math

import numpy as np
import pytest

import fuseir
from fuseir import interpreter
from fuseir.autodiff import gradient
from fuseir.ir.core import Family
from tests.autodiff.differences import check_function, weighted_sum

STEP = """
      %before = slice %c {starts = [i - 1], sizes = [1]}
      %here = slice %x {starts = [i], sizes = [1]}
      %t = mul %before, %here
      %s = sin %t
      %next = update %c, %s {starts = [i]}
"""
# Each does O(N) work on a vector.
SWEEPS = {
    "sweep": f"%r = for %x {{index = i, start = 1, stop = N}} do(%c) {{ {STEP} yield %next }}",
    "downwards": f"%r = for %x {{index = i, start = N - 1, stop = 0, step = -2}} do(%c) {{ {STEP} yield %next }}",
    "no_trips": f"%r = for %x {{index = i, start = N + 3, stop = N}} do(%c) {{ {STEP} yield %next }}",
    "branch": f"""
      %r = for %x {{index = i, start = 1, stop = N}} do(%c) {{
        %v = slice %c {{starts = [i], sizes = [1]}}
        %w = reshape %v {{shape = []}}
        %large = gt %w, 0.5
        %d = if %large then {{ {STEP} yield %next }} else {{ yield %c }}
        yield %d
      }}""",
    "rare_branch_over_all": """
      %r = for %x {index = i, stop = N} do(%c) {
        %at = size {value = i}
        %second = eq %at, 2
        %d = if %second then { %s = sin %c  yield %s } else { yield %c }
        yield %d
      }""",
    "while": f"""
      %one = constant {{value = 1}} : i64[]
      %n = size {{value = N}}
      %r, %_ = while %x, %one test(%a, %k) {{ %go = lt %k, %n  yield %go }} do(%c, %j) {{
        bind %j {{name = i}}
        {STEP}
        %j2 = add %j, 1
        yield %next, %j2
      }}""",
    "until": f"""
      %no = constant {{value = false}} : bool[]
      %r, %_ = for %x, %no {{index = i, start = 1, stop = 1000000000000, until = 1}} do(%c, %done) {{
        {STEP}
        %left = size {{value = N - i}}
        %last = le %left, 2
        yield %next, %last
      }}""",
    "while_in_for": """
      %r = for %x {index = i, stop = N} do(%c) {
        %d = while %c test(%a) {
          %u = slice %a {starts = [i], sizes = [1]}
          %w = reshape %u {shape = []}
          %go = gt %w, 0.3
          yield %go
        } do(%b) {
          %v = slice %b {starts = [i], sizes = [1]}
          %s = square %v
          %next = update %b, %s {starts = [i]}
          yield %next
        }
        yield %d
      }""",
    "ragged": """
      %r = for %x {index = i, stop = N - 3} do(%c) {
        %v = slice %c {starts = [i + 1], sizes = [i - 3 * (i // 3)]}
        %s = sin %v
        %t = reduce_sum %s {keepdims = true}
        %e = update %c, %t {starts = [i + 3]}
        %d = for %e {index = j, stop = i - 2 * (i // 2) + 1} do(%b) {
          %u = slice %b {starts = [i + j], sizes = [2]}
          %p = reduce_prod %u {keepdims = true}
          %next = update %b, %p {starts = [i]}
          yield %next
        }
        yield %d
      }""",
    "through_views": """
      %r = for %x {index = i, start = 1, stop = N // 2} do(%c) {
        %m = reshape %c {shape = [2, N // 2]}
        %mt = transpose %m {axes = [1, 0]}
        %tail = slice %mt {starts = [1, 0], sizes = [N // 2 - 1, 2]}
        %v = slice %tail {starts = [i - 1, 0], sizes = [1, 2]}
        %w = reshape %v {shape = [2]}
        %s = sin %w
        %next = update %c, %s {starts = [i]}
        yield %next
      }""",
    "gather_from_a_slice": """
      %r = for %x {index = i, start = 2, stop = N} do(%c) {
        %back = slice %c {starts = [N - 2], sizes = [N - 1], steps = [-1]}
        %at = size {value = N - i}
        %near = iota {length = 2}
        %from = add %at, %near
        %v = gather %back, %from
        %s = sin %v
        %next = update %c, %s {starts = [i - 1]}
        yield %next
      }""",
    "gather_and_scatter": """
      %r = for %x {index = i, start = 2, stop = N} do(%c) {
        %at = size {value = i}
        %near = iota {length = 2}
        %from = sub %at, %near
        %v = gather %c, %from
        %s = sin %v
        %to = floordiv %from, 2
        %next = scatter %c, %s, %to
        yield %next
      }""",
}
OTHERS = {
    "branch_outside_loops": f"""
      %m = reduce_max %x
      %positive = gt %m, 0.0
      %r = if %positive then {{
        %a = for %x {{index = i, start = 1, stop = N}} do(%c) {{ {STEP} yield %next }}
        yield %a
      }} else {{
        %short = slice %x {{starts = [0], sizes = [N - 100]}}
        %big = reduce_sum %short
        %b = mul %x, %big
        yield %b
      }}""",
    "swapped_and_captured": """
      %y = cos %x
      %r, %q = for %x, %y {index = i, stop = 3} do(%a, %b) {
        %p = mul %a, %y
        %s = add %p, %b
        yield %b, %s
      }""",
    "writes_its_argument": """
      %r = for %x {index = i, stop = 2} do(%c) {
        %s = sin %c
        %kept = commit %x, %s
        check {nonnegative = [N - i]}
        yield %kept
      }""",
}


def program(body):
    return fuseir.parse(f"func @f(%x: f64[N]) {{ {body} return %r }}").function


def vector(length):
    return np.random.default_rng(1).uniform(0.2, 0.9, length)


@pytest.mark.parametrize("name", SWEEPS | OTHERS)
def test_derivatives(name):
    check_function(program((SWEEPS | OTHERS)[name]), [vector(8)], orders=3 if name in ("sweep", "while") else 2)


def elements_touched(function, args, monkeypatch):
    """Counted as the compiler would run it: views are free, and writes are in place."""
    counts, call = [], interpreter.call_reference

    def counting(op, operands, sizes):
        results = call(op, operands, sizes)
        if op.family is not Family.VIEW or op.name in ("pad", "concatenate"):
            counts.append(math.prod((operands[1] if op.family is Family.WRITE else results[0]).shape))
        return results

    with monkeypatch.context() as patch:
        patch.setattr(interpreter, "call_reference", counting)
        interpreter.evaluate(function, args)
    return sum(counts)


@pytest.mark.parametrize("name", [name for name in SWEEPS if name != "gather_and_scatter"])
def test_the_second_derivative_of_a_sweep_is_linear(name, monkeypatch):
    first = gradient(weighted_sum(program(SWEEPS[name]), [None]), [0])
    second = gradient(weighted_sum(first, [None]), [0])
    small, large = (elements_touched(second, [np.tile(vector(6), n)] * 3, monkeypatch) for n in (3, 9))
    assert large < 4 * small
