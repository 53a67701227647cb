import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuseir
from fuseir.executable import Executable

EXAMPLES = Path(__file__).parents[2] / "examples"
AXPY = "func @axpy(%a: f32[], %x: f32[N, M], %y: f32[N, M]) {\n %p = mul %a, %x\n %r = add %p, %y\n return %r\n}"
BUMP = """func @bump(%x: f64[N], %y: f64[N]) {
  %sum = add %x, %y
  %new = commit %x, %sum
  check {nonnegative = [4 - N], error = "IndexError", message = "{} is too long", shown = [N]}
  return
}"""
X = np.arange(48, dtype=np.float32).reshape(6, 8)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def record_field(x):
    records = np.zeros(x.shape, [("x", x.dtype), ("pad", "u1")])
    records["x"] = x
    return records["x"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "gaps": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "record": record_field,
    "subclass": lambda x: x.copy().view(np.recarray),
}


@pytest.fixture(scope="module")
def axpy():
    return fuseir.compile(AXPY)


@pytest.fixture(scope="module")
def bump():
    return fuseir.compile(BUMP)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_written(layout, axpy, bump):
    np.testing.assert_array_equal(axpy(2, LAYOUTS[layout](X), X), 3 * X, strict=True)
    x = LAYOUTS[layout](np.arange(3.0))
    assert bump(x, np.ones(3)) == ()
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("a", [2, 2.0, np.float32(2), np.array(2, np.float32)], ids=repr)
def test_any_scalar_will_do(a, axpy):
    for y in (X, np.broadcast_to(X[0], X.shape), X):
        np.testing.assert_array_equal(axpy(a, X, y), 2 * X + y, strict=True)


def test_past_the_cap_on_layouts_arguments_are_copied(monkeypatch):
    monkeypatch.setattr("fuseir.program._MAX_VARIANTS", 1)
    program = fuseir.compile(AXPY)
    monkeypatch.delattr("fuseir.pipeline.build")
    np.testing.assert_array_equal(program(np.float32(1), X.T, X.T), 2 * X.T)


@pytest.mark.parametrize("layout", ["fortran", "swapped"])
def test_a_write_before_a_failed_check_stays(layout, bump):
    x = LAYOUTS[layout](np.zeros(5))
    with pytest.raises(IndexError, match=r"<text>:4:3: error: 5 is too long"):
        bump(x, np.ones(5))
    assert x.tolist() == [1] * 5


def test_overlapping_arguments_mean_their_values_on_entry():
    text = "func @f(%x: f64[N], %y: f64[N]) { %a = neg %x %new = commit %x, %a %r = add %new, %y return %r }"
    for run in (fuseir.compile(text), lambda *arguments: fuseir.interpret(text, *arguments)):
        x = np.arange(4.0)
        assert run(x[1:], x[:-1]).tolist() == [-1, -1, -1]
        assert x.tolist() == [0, -1, -2, -3]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((1, X), TypeError, "1:6: error: @axpy takes 3 arguments, not 2"),
        ((1, X, X.astype(float)), TypeError, "1:38: error: argument %y of @axpy needs f32[N, M], not float64[6, 8]"),
        ((1, X, X[1:]), ValueError, "the arguments give M = 8, N = 6"),
        ((1, X[0], X), ValueError, "argument %x of @axpy needs f32[N, M], not float32[8]"),
        ((1j, X, X), TypeError, "argument %a"),
        ((10**400, X, X), OverflowError, "does not fit in f32"),
        ((1, None, X), TypeError, "not NoneType"),
        ((1, [[1], []], X), TypeError, "not list"),
        ((1, np.ma.masked_less(X, 3), X), TypeError, "masked"),
    ],
)
def test_bad_arguments(arguments, error, words, axpy):
    for run in (axpy, lambda *arguments: fuseir.interpret(AXPY, *arguments)):
        with pytest.raises(error) as caught:
            run(*arguments)
        assert isinstance(caught.value, fuseir.FuseIRError)
        assert words in str(caught.value)


def test_a_written_argument_must_be_writeable(bump):
    with pytest.raises(fuseir.ShapeError, match="writeable"):
        bump(np.broadcast_to(0.0, 3), np.ones(3))


def test_a_failed_assumption_names_its_line():
    program = fuseir.compile("func @f(%x: f32[N]) {\n assume {nonnegative = [N - 2]}\n return %x }")
    with pytest.raises(fuseir.ShapeError, match="2:2: error: the program assumes that N - 2 >= 0"):
        program(X[0, :1])


def test_results_come_bare_or_as_a_tuple():
    text = "func @f(%x: f32[N, M]) { %s = reduce_max %x return %s, %x }"
    for top, same in (fuseir.compile(text)(X), fuseir.interpret(text, X)):
        assert (type(top), top) == (np.float32, 47)
        assert (same == X).all()
        assert not np.shares_memory(same, X)


def test_a_pickled_program_keeps_its_source(axpy):
    copy = pickle.loads(pickle.dumps(axpy))
    np.testing.assert_array_equal(copy(1, X, X), 2 * X)
    with pytest.raises(fuseir.ShapeError, match="<text>:1:23"):
        copy(1, X[0], X)
    assert pickle.loads(pickle.dumps(fuseir.Module(axpy.module.function))) == axpy.module


def test_odd_names_stay_out_of_native_code():
    program = fuseir.compile("func @é.run(%θ.1: f32[größe], %run: f32[ret]) { %0 = neg %θ.1 return %0 }")
    assert program(X[0], X[1, :2]).tolist() == (-X[0]).tolist()
    (segment,) = fuseir.explain(program)._segments
    assert segment.compilation.llvm.isascii()


def test_the_environment_can_turn_native_code_off_or_check_it(monkeypatch):
    def wrong(function, convention, options):
        return Executable(lambda *arguments: (X,), True)

    monkeypatch.setattr("fuseir.pipeline.build", wrong)
    monkeypatch.setenv("FUSEIR_CHECK", "1")
    with pytest.raises(fuseir.MismatchError):
        fuseir.compile(AXPY)(np.float32(1), X, X)
    monkeypatch.setenv("FUSEIR_DISABLE", "1")
    np.testing.assert_array_equal(fuseir.compile(AXPY)(np.float32(1), X, X), 2 * X)


@pytest.mark.parametrize("rows", [0, 1, 32, 70_001])
def test_the_chain_gives_numpys_bits(rows):
    a, b, c, d = np.random.default_rng(0).random((4, rows, 128), np.float32)
    result = fuseir.compile(EXAMPLES / "chain.fuse")(a, b, c, d)
    assert np.array_equal(result, np.square(np.sqrt(a + b + c) * d))


def test_heavy_libraries_load_only_when_needed(tmp_path):
    script = tmp_path / "use.py"
    script.write_text(
        "import sys, numpy as np, fuseir\n"
        "def f(x): return x + 1\n"
        "assert fuseir.jit(f, strict=True)(np.ones(3))[0] == 2\n"
        "print(sorted({'lark', 'rich', 'dask', 'scipy'} & set(sys.modules)))\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_traced_module_returns_just_what_the_function_does():
    def views(x):
        y, total = x * 2, x[0]
        for row in x:
            total = total + row
        return x, x.T, y, y[::2], y, total, 1.5

    x = np.arange(60.0).reshape(30, 2)
    np.testing.assert_equal(fuseir.interpret(fuseir.trace(views, x), x), views(x))


def test_a_gradient_through_a_custom_rule_parses_back():
    double = fuseir.custom_vjp(lambda x: x * 2)
    double.defvjp(lambda x: (x * 2, None), lambda _, cotangent: (cotangent * 3,))
    x = np.arange(3.0)
    text = str(fuseir.trace(fuseir.grad(lambda x: (double(x) ** 2).sum()), x))
    np.testing.assert_array_equal(fuseir.interpret(text, x), 12 * x)


def test_a_number_that_the_program_assumes_is_checked():
    program = fuseir.compile(
        fuseir.parse("""
        func @tail(%x: f64[N], %n: i64[]) {
          bind %n {name = n_}
          assume {nonnegative = [n_ - 3]}
          return %x
        }""")
    )
    assert program(np.ones(2), 3).tolist() == [1, 1]
    with pytest.raises(fuseir.FuseIRError, match="assumes"):
        program(np.ones(2), 2)
