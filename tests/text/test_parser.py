import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fuseir
from fuseir.ir.sizes import maximum, minimum, size, symbol
from fuseir.ir.types import DType, tensor
from fuseir.ops import OPS
from fuseir.ops.graph import Graph

EVERY_CONSTRUCT = """
func @all(%x: f32[N, 4], %half: i64[(N // 2) + 1], %n: i64[], %m: f64[3, 3]) {
  assume {nonnegative = [N - 1]}
  bind %n {name = n}
  check {nonnegative = [n, N - n], error = "IndexError", message = "\\"{}\\" // \\u00e9\\n", shown = [-n]}
  %head = slice %x {starts = [0, 3], sizes = [n, 4], steps = [1, -1]}
  %stop = constant {value = false}
  %y, %done = for %x, %stop {index = i, start = N - 1, stop = -1, step = -2, until = 1} do (%a, %b) {
    %big = reduce_max %a
    %c = gt %big, 9
    %next = if %c then { yield %a } else { %twice = add %a, %a yield %twice }
    yield %next, %c
  }
  %k = while 0 test (%j) { %more = lt %j, %n yield %more } do (%j) { %up = add %j, 1 yield %up }
  %z = kernel do { %wide = cast %y {dtype = f64} yield %wide }
  %w, %v = routine %m {name = "linalg.eigh", results = [f64[3], f64[3, 3]]}
  %stored = commit %x, %y
  check
  return %head, %z, %k, %w
}
"""


def program(body, params="%x: f32[N, 4]"):
    return f"func @f({params}) {{\n  {body}\n  return %y\n}}"


def test_every_construct_survives_printing():
    module = fuseir.parse(EVERY_CONSTRUCT)
    assert fuseir.parse(str(module)) == module
    assert module.function.body.ops[2].attrs["message"] == '"{}" // \xe9\n'
    x = np.ones((5, 4), np.float32)
    head, z, k, w = fuseir.interpret(str(module), x, np.zeros(3, np.int64), 2, np.eye(3))
    assert (head.shape, z.dtype, k, w.tolist()) == ((2, 4), np.float64, 2, [1, 1, 1])
    assert (x == 8).all()


def test_the_grammar_knows_every_region_label():
    for label in {label for op in OPS.values() for label in op.region_labels}:
        with pytest.raises(fuseir.ParseError, match="neg takes no region"):
            fuseir.parse(program(f"%y = neg %x {label} {{ yield }}"))


@pytest.mark.fuzz
@given(st.sampled_from(DType), arrays.array_shapes(min_dims=0, min_side=0, max_side=3), st.data())
def test_constants_keep_their_bits(dtype, shape, data):
    length = int(np.prod(shape)) * dtype.bytes
    chunks = st.sampled_from([0, 1, 0x7C, 0x7F, 0x80, 0xF0, 0xFF]) | st.integers(0, 255)
    raw = bytes(
        data.draw(st.lists(st.integers(0, 1) if dtype is DType.BOOL else chunks, min_size=length, max_size=length))
    )
    graph = Graph()
    table = graph.apply("constant", value=np.frombuffer(raw, dtype.numpy).reshape(shape))
    parsed = fuseir.parse(str(fuseir.Module(graph.finish("f", [table])))).function.body.ops[0].attrs["value"]
    assert (parsed.dtype, parsed.shape, parsed.tobytes()) == (dtype.numpy, shape, raw)


def _combine(parts):
    operations = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a // b, minimum, maximum]
    return st.builds(lambda operation, a, b: operation(a, b), st.sampled_from(operations), parts, parts)


@pytest.mark.fuzz
@given(
    st.recursive(
        st.sampled_from([symbol("N"), symbol("nan"), symbol("do")]) | st.integers(-9, 9).map(size),
        _combine,
        max_leaves=8,
    )
)
def test_sizes_keep_their_form(expression):
    graph = Graph(simplify=False)
    graph.parameter(tensor(DType.F32, map(symbol, ["N", "nan", "do"])))
    text = str(fuseir.Module(graph.finish("f", [graph.size(expression)])))
    assert fuseir.parse(text).function.body.ops[0].attrs["value"] == expression


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%y = mul %x, -0.5 // a comment", lambda x: x * np.float32(-0.5)),
        ("%y = sub 1, %x", lambda x: 1 - x),
        ("%y = maximum %x, -inf : f32[N, 4] // a comment", lambda x: x),
        ("%y = reduce_max %x {axes = -1, keepdims = true,}", lambda x: x.max(-1, keepdims=True)),
        ("%y = transpose %x {axes = [-1, 0]}", lambda x: x.T),
        ("%y = slice %x {starts = [0, 0], // a comment\n sizes = [N // 2, 4]}", lambda x: x[:1]),
        ("%c = constant {value = [1, 2, 3, .5]} : f32[4] %y = add %x, %c", lambda x: x + np.float32([1, 2, 3, 0.5])),
        ("%c = gt %x, 3 %y = where %c, 1e3, %x", lambda x: np.where(x > 3, 1e3, x)),
    ],
)
def test_hand_written_forms(body, expected):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(fuseir.interpret(program(body), x), expected(x), strict=True)


@pytest.mark.parametrize(
    ("body", "error", "column", "words"),
    [
        ("%y = sqr %x", fuseir.ParseError, 8, "did you mean 'sqrt'"),
        ("%y = multiply %x, %x", fuseir.ParseError, 8, "did you mean 'mul'"),
        ("%y = mean %x", fuseir.ParseError, 8, "did you mean 'reduce_mean'"),
        ("%y = neg %xx", fuseir.ParseError, 12, "did you mean '%x'"),
        ("%y = reduce_sum %x {axis = 0}", fuseir.ParseError, 23, "did you mean 'axes'"),
        ("%y = reduce_sum %x {axes = [0.5]}", fuseir.ParseError, 23, "a list of integers"),
        ("%y = cumsum %x {axis = 0, axis = 1}", fuseir.ParseError, 29, "given twice"),
        ("%y = reshape %x", fuseir.ParseError, 8, "needs 'shape'"),
        ("%y = reshape %x {shape = [M]}", fuseir.ParseError, 8, "symbol M"),
        ("%y = cast %x {dtype = float64}", fuseir.ParseError, 25, "write it as 'f64'"),
        ("%y = add %x %x", fuseir.ParseError, 15, "','"),
        ("%y = add %x", fuseir.ParseError, 8, "takes 2 operands, not 1"),
        ("%y, %z = neg %x", fuseir.ParseError, 12, "has 1 result, not 2"),
        ("%x = neg %x", fuseir.ParseError, 3, "defined twice"),
        ("%y = neg %x # why", fuseir.ParseError, 15, "a comment starts with //"),
        ("%y = kernel do { %a = neg %x }", fuseir.ParseError, 32, "`yield`"),
        ("kernel do { %a = neg %x yield } %y = neg %a", fuseir.ParseError, 44, "outside its region"),
        ("%y = constant {value = [[1], [2, 3]]}", fuseir.ParseError, 18, "differ in length"),
        ("%y = constant {value = nan(0x1)} : f32[]", fuseir.ParseError, 30, "not the bits of a NaN"),
        ("%y = iota {length = N // 0}", fuseir.ParseError, 25, "divided by zero"),
        ("%y = constant {value = 300} : u8[]", TypeError, 26, "cannot hold"),
        ("%y = constant {value = 1.5} : i32[]", TypeError, 26, "cannot hold"),
        ("%y = neg %x : f64[N, 4]", TypeError, 8, "neg gives f32[N, 4], not f64[N, 4]"),
        ("%y = neg %x : f32[N]", ValueError, 8, "neg gives f32[N, 4], not f32[N]"),
        ("%y = matmul %x, %x", ValueError, 8, "matmul cannot multiply"),
        ("%y = reduce_sum %x {axes = [-3]}", ValueError, 8, "axes [-3]"),
        ("%b = gt %x, 0 %y = sqrt %b", TypeError, 22, "sqrt cannot take bool"),
    ],
)
def test_errors_show_the_place_and_the_cause(body, error, column, words):
    with pytest.raises(error) as caught:
        fuseir.parse(program(body))
    assert isinstance(caught.value, fuseir.FuseIRError)
    assert str(caught.value).startswith(f"<text>:2:{column}: error: ")
    assert words in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("params", "words"), [("%y", "needs a type"), ("%y: f32[-1]", "negative"), ("%y: f32[N + 1]", "value of 'N'")]
)
def test_bad_parameters(params, words):
    with pytest.raises(fuseir.ParseError, match=f"<text>:1:9: .*{words}"):
        fuseir.parse(program("", params))


def test_an_error_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = type(tmp_path)("model.fuse")
    path.write_text(program("%y = mul %r, %w", "%r: f32[N, 128], %w: f32[64]"))
    with pytest.raises(fuseir.ShapeError) as caught:
        fuseir.parse(path)
    assert str(caught.value).splitlines() == [
        "model.fuse:2:8: error: mul cannot broadcast f32[N, 128] with f32[64]",
        "  %y = mul %r, %w",
        "       ^^^^^^^^^^",
        "help: the last axes must be equal, or one of them must be 1",
    ]
