import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuseir
from fuseir.executable import Executable
from fuseir.pipeline import TENSOR_PASSES

EXAMPLES = Path(__file__).parents[2] / "examples"
LAYER = ["model.py:layer", "--arg", "f32[N, 128]", "--arg", "f32[128, 128]", "--arg", "f32[128]", "--dim", "N=40"]
REDUNDANT = "func @f(%x: f32[N]) { %a = neg %x %b = neg %x %dead = exp %x %y = add %a, %b return %y }"
SCRIPT = """\
import numpy as np
import fuseir
print("loading", __import__("argparse").ArgumentParser().parse_args())
def scale(x, by=2):
    x *= by
    return {"sum": x.sum(), "label": None}
@fuseir.jit
def chatty(x):
    y = x + 1
    print("halfway")
    return y * 2
def broken(x):
    return x.no_such_thing
"""


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.fuse")))
def test_every_example_runs_native_as_it_is_interpreted(name, cli):
    dims = [f"--dim={dim}=37" for dim in fuseir.parse(EXAMPLES / name).function.dims]
    assert "check: ok" in cli("run", name, "--check", *dims).out
    assert "check: ok" in cli("run", "-", "--check", *dims, stdin=cli("dump", name).out).out


def test_run_reads_and_writes_files(cli):
    x = np.arange(256, dtype=">f4").reshape(128, 2).T
    np.save("x.npy", x)
    assert cli("run", "chain.fuse", "x.npy", "x.npy", "-o", "out", "x.npy", "x.npy").out.startswith(
        "arr_0: f32[2, 128]"
    )
    np.testing.assert_array_equal(np.load("out")["arr_0"], np.square(np.sqrt(x + x + x) * x))
    cli("run", "chain.fuse", *["x.npy"] * 4, "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.load("out")["arr_0"])


def test_run_saves_what_was_written_in_place(cli):
    Path("script.py").write_text(SCRIPT)
    np.save("x.npy", np.arange(3.0))
    assert "check: ok" in cli("run", "script.py:scale", "--arg", "x.npy", "--arg", "1.5", "-o", "o.npz", "--check").out
    assert {name: value.tolist() for name, value in np.load("o.npz").items()} == {"arr_0": 4.5, "arg_0": [0, 1.5, 3]}


def test_check_passes_over_elements_that_were_never_written(cli, tmp_path):
    script = tmp_path / "shift.py"
    script.write_text("import numpy as np\ndef f(x):\n    y = np.empty_like(x)\n    y[99:] = x[:-99]\n    return y\n")
    assert "matches NumPy" in cli("run", f"{script}:f", "--arg", "f32[500]", "--check").out


def test_check_fails_on_a_wrong_result(cli, monkeypatch):
    monkeypatch.setattr("fuseir.pipeline.build", lambda *_: Executable(lambda x: (x,), True))
    assert "differs from the interpreter" in cli("run", "-", "--check", stdin=REDUNDANT, status=1).err


@pytest.mark.parametrize(
    ("stage", "words"),
    [("parsed", "sum %a, %b, %c"), ("fused", "kernel"), ("loops", "sqrt"), ("llvm", "define"), ("asm", "ret")],
)
def test_dump_stages(stage, words, cli):
    assert words in cli("dump", "chain.fuse", "--stage", stage).out


def test_dump_follows_the_passes(cli):
    names = re.findall(r"^(\S+) +[\d.]+ \w?s", cli("dump", "-", "--time-passes", stdin=REDUNDANT).out, re.MULTILINE)
    assert names[-1] == "total"
    assert cli("dump", "-", "--after", "decompose", stdin=REDUNDANT).out.count("neg") == 1
    assert "\n-  %dead = exp" in cli("dump", "-", "--diff", stdin=REDUNDANT).out
    assert names[0] in cli("dump", "chain.fuse", "--after", "nothing", status=1).err


def test_dump_shows_each_loop_pass(cli):
    def after(name):
        return cli("dump", "chain.fuse", "--after", name).out

    assert re.search(r"^vectorize +[\d.]+ \w?s", cli("dump", "chain.fuse", "--time-passes").out, re.MULTILINE)
    assert [after(name).count("for ") for name in ("nests", "collapse")] == [2, 1]
    assert ["lanes" in after(name) for name in ("carry", "vectorize")] == [False, True]
    assert after("lower") == after("allocate") == cli("dump", "chain.fuse", "--stage", "loops").out


def test_dump_takes_a_gradient(cli):
    gradient = cli("dump", "-", "--grad", "--stage", "parsed", stdin="func @f(%x: f64[]) { %y = square %x return %y }")
    assert fuseir.interpret(gradient.out, 3.0) == 6


def test_opt(cli):
    assert cli("opt", "-", "--passes", "dce", stdin=REDUNDANT).out.count("neg") == 2
    assert cli("opt", "-", "--passes", "dce,simplify", stdin=REDUNDANT).out.count("neg") == 1
    assert "=== dce changed nothing" in cli("opt", "-", "--passes", "simplify,dce", "--diff", stdin=REDUNDANT).out
    for name in TENSOR_PASSES:
        assert fuseir.interpret(cli("opt", "-", "--passes", name, stdin=REDUNDANT).out, np.ones(1, "f4")) == -2


def test_inspect_a_script(cli):
    out = cli("inspect", *LAYER, "--html", "page.html", "--dot", "graph.dot").out
    assert "1 kernel, 0 library calls" in out
    assert "model.py:17 matmul" in out
    assert "hidden = scaled @ w" in Path("page.html").read_text(encoding="utf-8")
    assert cli("inspect", *LAYER, "--dot", "-").out == Path("graph.dot").read_text()


def test_json_holds_nothing_else(cli):
    Path("script.py").write_text(SCRIPT)
    report = json.loads(cli("inspect", "script.py:chatty", "--arg", "f32[100000]", "--json").out)
    assert (report["kernels"], [each["line"] for each in report["breaks"]]) == (2, [10])


@pytest.mark.parametrize(
    "subject", [["chain_matmul.fuse", "--dim", "N=40"], ["heat.fuse"], LAYER], ids=lambda each: each[0]
)
def test_bench_times_the_whole_and_each_kernel(subject, cli):
    out = cli("bench", *subject).out
    assert re.search(r"compile .*\nNumPy .*\nfuseir .* speed-up", out)
    assert len(re.findall(r"^\d+ .*%$", out, re.MULTILINE)) == int(re.search(r"(\d+) kernel", out)[1]) > 0


@pytest.mark.parametrize(
    ("argv", "status", "words"),
    [
        ("", 2, "usage: fuseir"),
        ("run", 2, "FILE"),
        ("run chain.fuse --dim N", 2, "such as N=1024"),
        ("run chain.fuse --dim N=-1", 2, "such as N=1024"),
        ("opt chain.fuse --passes fsue", 2, "unknown pass 'fsue'"),
        ("run absent.fuse", 1, "cannot read absent.fuse"),
        ("run .", 1, "cannot read ."),
        ("run x.npy", 1, "x.npy:1:1: error"),
        ("run chain.fuse --dim M=3", 1, "dims are: N"),
        ("run chain.fuse --dim N=1000000000000000", 1, "cannot allocate"),
        ("run chain.fuse --arg 3", 1, "--arg is for script.py:function"),
        ("run chain.fuse x.npy", 1, "takes 4 arguments, not 1"),
        ("run softmax.fuse x.npy", 1, "needs f32[N, 512], not float64[3]"),
        ("run softmax.fuse absent.npy", 1, "absent.npy: No such file"),
        ("run softmax.fuse chain.fuse", 1, "as a .npy file"),
        ("run softmax.fuse objects.npy", 1, "allow_pickle"),
        ("run heat.fuse x.npy --dim N=4", 1, "x.npy gives 3"),
        ("run heat.fuse -o absent/out.npz", 1, "absent/out.npz: No such file"),
        ("run script.py", 1, "script.py:NAME"),
        ("run absent.py:f", 1, "absent.py: No such file"),
        ("run script.py:scael", 1, "did you mean 'scale'"),
        ("run script.py:scale", 1, "give one --arg for each"),
        ("run script.py:scale --arg float32[3]", 1, "write it as 'f32'"),
        ("run script.py:broken --arg f32[3]", 1, "script.py:13"),
        ("run bad.py:f", 1, "bad.py:1:"),
    ],
)
def test_bad_input_gets_a_message(argv, status, words, cli):
    Path("script.py").write_text(SCRIPT)
    Path("bad.py").write_text("def f(:\n")
    np.save("x.npy", np.zeros(3))
    np.save("objects.npy", np.array([{}]))
    assert words in cli(*argv.split(), status=status).err


def test_help_and_version(cli):
    assert cli("--version").out == f"fuseir {fuseir.__version__}\n"
    for command in ("run", "dump", "inspect", "opt", "bench"):
        assert command in cli("--help").out
        assert "--dim" in cli(command, "--help").out


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fuseir", "dump", EXAMPLES / "chain.fuse"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_gets_colour():
    screen, terminal = pytest.importorskip("pty").openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    command = [sys.executable, "-m", "fuseir", "dump", EXAMPLES / "chain.fuse"]
    subprocess.run(command, stdout=terminal, env=environment, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"\x1b[36m%a" in shown
