"""Files as people save them, and text that no one should have written."""

import cProfile
import pstats
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuseir
from fuseir.ops import OPS
from fuseir.text.source import MAX_BYTES, MAX_NESTING, MAX_RANK

EXAMPLES = [path.read_text() for path in sorted((Path(__file__).parents[2] / "examples").glob("*.fuse"))]
CLEAN = "// Größe … café\nfunc @f(%x: f32[N]) {\n  %y = neg %x // négatif\n  return %y\n}\n"
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace(" ", "\t").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "end mark": CLEAN.encode() + b"\x1a",
    "shift-jis": CLEAN.replace("Größe … café", "表示").replace("é", "e").encode("shift_jis"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "mac-roman": CLEAN.encode("mac_roman"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_like_a_clean_one(form, tmp_path):
    (tmp_path / "f.fuse").write_bytes(SAVED[form])
    module = fuseir.parse(tmp_path / "f.fuse")
    assert module == fuseir.parse(CLEAN)
    assert str(module.function.body.ops[0].location) == f"{tmp_path / 'f.fuse'}:3:8"


def test_what_is_not_a_program(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*absent\.fuse"):
        fuseir.parse(tmp_path / "absent.fuse")
    with pytest.raises(fuseir.ParseError, match="cannot read"):
        fuseir.parse(tmp_path)
    with pytest.raises(fuseir.ParseError, match=r"pathlib\.Path"):
        fuseir.parse("examples/chain.fuse")
    with pytest.raises(TypeError, match=r"fuseir\.jit"):
        fuseir.parse(len)


def nested(depth):
    return "func @f() {" + "kernel do {" * depth + "yield }" * depth + "return }"


def with_size(expression):
    return f"func @f(%x: f32[A, B, C, D, E, F]) {{ %y = size {{value = {expression}}} return %y }}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" " * (MAX_BYTES + 1), "longer than the limit"),
        (nested(5000), "nest deeper"),
        (with_size("(" * 5000), "nest deeper"),
        (with_size("A" + " // B" * 5000), "too complex"),
        (with_size("A" + " * A" * 5000), "too complex"),
        (with_size(" * ".join(["(A + B + C + D + E + F)"] * 60)), "too complex"),
        (with_size("A" + " * (B + C) // (D + 1)" * 60), "too complex"),
        (with_size("9" * 5000), "digits"),
        (with_size("9" * 30), "64 bits"),
        (f"func @f(%x: f32[{'1, ' * (MAX_RANK + 1)}]) {{ return }}", "axes"),
        (f"func @f(%x: f32[{'A + B + 1, ' * 20}A, B]) {{ return }}", "too complex"),
    ],
    ids=lambda value: value[-20:],
)
def test_past_a_limit_comes_a_short_refusal(text, words):
    with pytest.raises(fuseir.ParseError, match=words) as caught:
        fuseir.parse(text)
    assert len(str(caught.value)) < 600


def test_the_deepest_nesting_prints_and_runs():
    module = fuseir.parse(nested(MAX_NESTING - 1))
    assert fuseir.parse(str(module)) == module
    assert fuseir.interpret(module) == fuseir.compile(module)() == ()


def long_chain(count):
    ops = "".join(f"%v{k + 1} = add %v{k}, {k}\n" for k in range(count))
    return f"func @f(%v0: f32[N]) {{\n{ops} return %v{count} }}"


def many_arguments(count):
    params, names = (", ".join(f"%a{k}{type}" for k in range(count)) for type in (": f32[N]", ""))
    return f"func @f({params}) {{ %y = concatenate {names} return %y, {names} }}"


@pytest.mark.parametrize("make", [long_chain, many_arguments])
def test_work_grows_linearly(make):
    def calls(count):
        with cProfile.Profile() as profile:
            str(fuseir.parse(make(count)))
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(400) < 4.5 * calls(100)


def parses_or_explains(text):
    try:
        module = fuseir.parse(text)
    except fuseir.FuseIRError as error:
        assert re.match(r"<text>:\d+:\d+: error: ", str(error))
        assert len(str(error)) < 1200
        assert not re.search(r"[\x00-\x09\x0b-\x1f]", str(error))
    else:
        assert fuseir.parse(str(module)) == module


@pytest.mark.fuzz
@given(st.text(st.sampled_from('func@%(){}[]:=,/"\\ \t\r\n\x00\x1b\ud800é𘳖f32N')) | st.binary())
def test_any_text(text):
    parses_or_explains(text)


TOKEN = re.compile(r"//.*|[%@]?[\w.]+|\S")
WORDS = sorted({token for text in EXAMPLES for token in TOKEN.findall(text)} | {*OPS, "//", "-", "*", '"', "1e999"})


@pytest.mark.fuzz
@given(st.sampled_from(EXAMPLES), st.data())
def test_damaged_programs(text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        token = data.draw(st.sampled_from(list(TOKEN.finditer(text))))
        text = text[: token.start()] + data.draw(st.sampled_from(["", token[0] * 2, *WORDS])) + text[token.end() :]
    parses_or_explains(text)


OPERANDS = st.sampled_from(["%x", "%x", "%i", "%b", "%s", "%z", "0", "-1.5", "true", "nan", "9" * 400])
ATOMS = st.sampled_from(
    ["0", "1", "-1", "4", "N", "k", "N // 2", "true", "f32", "u8", "i64[N]", '"add"', "(1, 2)", "nan"]
)
ITEMS = st.recursive(
    ATOMS, lambda items: st.lists(items, max_size=3).map(lambda each: f"[{', '.join(each)}]"), max_leaves=4
)


@pytest.mark.fuzz
@given(st.sampled_from(sorted(OPS)), st.data())
def test_any_op_with_any_operands(name, data):
    op = OPS[name]
    count = data.draw(st.integers(0, 3)) if op.arity is None else op.arity
    operands = ", ".join(data.draw(OPERANDS) for _ in range(count))
    attrs = ", ".join(f"{key} = {data.draw(ITEMS)}" for key in op.attributes if data.draw(st.integers(0, 4)))
    regions = " ".join(f"{label} {{ yield %x }}" for label in op.region_labels)
    written = data.draw(st.sampled_from(["", "", ": f16[]", ": c64[1]", ": bool[0, N]"]))
    params = "%x: f32[N, 4], %i: i64[N], %b: bool[], %s: i64[], %z: c64[0]"
    parses_or_explains(f"func @f({params}) {{ %y = {name} {operands} {{{attrs}}} {regions} {written} return %y }}")
