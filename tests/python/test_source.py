import ast
import linecache
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import fuseir
from fuseir.dispatch import FallbackWarning
from fuseir.frontend.syntax.source import definition_of
from tests.python.support import agrees, assert_same, noise

X = noise(12)

WITHOUT_SOURCE = [
    "f = lambda x: np.sqrt(x * x + 1) - x.max(axis=0, keepdims=True)",
    """
    def f(x, *, k=2.0):
        'A docstring.'
        y, z = x[::2] * k, -x[1::2]
        y[1:] += z[:-1]
        a = b = np.array([1, 2, 3])
        y, z = z, y
        return {'y': y, 'z': z[None, ..., 1]}, [a, b > 1]
    """,
    """
    def f(x):
        total = 0.0
        for i, v in enumerate(x):
            for j in range(i):
                total += v * x[j]
        return total
    """,
    """
    def f(x, y=None):
        if y is None:
            y = x * 2
        while x.sum() > 1:
            x = x / 2
        if x[0] > 0:
            return x + y
        return y
    """,
    """
    def f(x):
        y = np.zeros((3, 4), 'f8')
        for i in range(3):
            while y[i, 0] < 2:
                y[i, :] += +x[:4] * (True + -1 + 1)
            y[1:, ::2] *= 300
        return y[:, 1:], sum(x)
    """,
]


@pytest.mark.parametrize("text", WITHOUT_SOURCE)
def test_a_function_without_source_compiles(text):
    exec(textwrap.dedent(text), namespace := {"np": np})
    agrees(namespace["f"], (X,))


def test_bytecode_that_is_not_understood_falls_back():
    exec("def f(x):\n try:\n  return x * 2\n finally:\n  pass", namespace := {})
    with pytest.warns(FallbackWarning, match="source of f is missing"):
        assert_same(fuseir.jit(namespace["f"])(X), X * 2)


@pytest.mark.parametrize(
    "edit", [("* 2", "* 3"), ("* 2", "+ 2"), ("2", "2.0"), ("        x = x - 1", "    x = x - 1"), ("def", "\n\ndef")]
)
def test_an_edited_file_is_not_believed(tmp_path, edit):
    text = "def f(x):\n    if x[0] < 0:\n        x = -x\n        x = x - 1\n    return sum(v * 2 for v in [x])\n"
    (path := tmp_path / "edited.py").write_text(text)
    function = runpy.run_path(str(path))["f"]
    path.write_text(text.replace(*edit))
    linecache.checkcache()
    with pytest.warns(FallbackWarning, match="has changed"):
        assert_same(fuseir.jit(function)(np.arange(3)), np.arange(3) * 2)


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: x + 1, lambda x: x + 2, (lambda k: lambda x: [x + k for _ in "a"])(3)]
    assert [ast.unparse(definition_of(f.__code__, {}).node.body) for f in functions[:2]] == ["x + 1", "x + 2"]
    agrees(functions[2], (X,))


def test_asserts_that_pytest_has_rewritten():
    def f(x):
        assert x.ndim == 1, "one axis"
        total = sum(x * k for k in (1, 2))
        for _ in range(20):
            assert (
                total.min() > 0
            ), f"too low: {total}"  # fmt: skip
            total = total - 0.01
        return total

    agrees(f, (X,), (X - 1,), (X[None],), raises=True)


def test_a_notebook_cell(monkeypatch):
    cell = "import numpy as np\n\ndef f(x):\n    return [np.exp(x) * k for k in range(2)]\n\nf"
    monkeypatch.setitem(linecache.cache, "<cell 7>", (len(cell), None, cell.splitlines(True), "<cell 7>"))
    exec(compile(cell, "<cell 7>", "exec"), namespace := {})
    agrees(namespace["f"], (X,))


SESSION = """
import fuseir, numpy as np
{magic}
@fuseir.jit(strict=True)
def f(x):
    return {result}

print("result", f(np.arange(3.0)).sum())
"""


def test_the_prompt():
    """Before 3.13 it keeps no source, and a comprehension cannot be decompiled."""
    result = "np.stack([x * k for k in (2, 4)])" if sys.version_info >= (3, 13) else "x * 6"
    typed = SESSION.format(magic="", result=result)
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    assert "result 18.0" in done.stdout, done.stderr


def test_ipython_cells(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = SESSION.format(magic="%precision 3", result="np.stack([x * k for k in (2, 4)])")
    cells = [cell, f"%%time\n{cell}", "%time g = lambda x: [x * k for k in (2, 4)]"]
    cells.append("print('result', np.sum(fuseir.jit(g, strict=True)(np.arange(3.0))))")
    script = f"import IPython\nfor c in {cells!r}: IPython.InteractiveShell.instance().run_cell(c, store_history=True)"
    done = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)
    assert done.stdout.count("result 18.0") == 3, done.stdout + done.stderr


def from_file(folder, text):
    (path := folder / "newer.py").write_text(textwrap.dedent(text))
    return runpy.run_path(str(path), {"np": np})["f"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_type_parameters(tmp_path):
    text = """
    class Scale[K]:
        def of[T: np.ndarray](self, x: T, k: K = 2) -> T:
            return x * k

    def f[T](x: T) -> T:
        def halve[U](y: U) -> U:
            return y / 2

        return halve(Scale().of(x, 3))
    """
    agrees(from_file(tmp_path, text), (X,))


@pytest.mark.filterwarnings("ignore::fuseir.dispatch.FallbackWarning")
@pytest.mark.parametrize(
    ("version", "body"),
    [
        ((3, 12), "type T = int; return x * 2, T.__name__"),
        ((3, 12), "T = 5\n def g[T](): return T\n return x * 2, type(g()).__name__"),
        ((3, 14), "return x * 2, t'{x[0]} a'.strings"),
        ((3, 15), "return [*row for row in (x[:2], x[3:5] * 2)], {**d for d in ({1: x * 2}, {2: x * 3})}"),
        ((3, 15), "return np.array([*row for row in (x[:2], x[3:5] * 2)]), frozendict(a=1) == {'a': 1}"),
    ],
)
def test_newer_syntax_compiles_or_runs_in_python(tmp_path, version, body):
    if sys.version_info < version:
        pytest.skip("this Python cannot parse it")
    agrees(from_file(tmp_path, f"def f(x):\n {body}"), (X,), strict=False)
