import json
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fuseir
from fuseir import pipeline
from fuseir.report.dataflow import dataflow
from fuseir.report.layout import Layout
from fuseir.testing import assert_kernels, assert_matches_numpy

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.ones((100, 128), np.float32)
W = np.ones((128, 128), np.complex64)  # a complex product is a library call


def around_a_product(x, w):
    t = x + 1
    return np.tanh(t @ w)


def test_the_chain_moves_each_array_once():
    report = fuseir.explain(fuseir.compile(EXAMPLES / "chain.fuse"), X, X, X, X)
    assert (report.kernels, report.library_calls, report.temporary_bytes) == (1, 0, 0)
    assert (report.refusals, report.breaks) == ((), ())
    (kernel,) = report.kernel_details
    assert (kernel.bytes_read, kernel.bytes_written) == (4 * X.nbytes, X.nbytes)
    assert report.unfused_bytes == (3 + 3 + 2 + 3 + 2) * X.nbytes
    assert [op.line for op in kernel.ops] == [4, 4, 5, 6, 7]
    assert kernel.vector_width >= 4
    assert "1 kernel, 0 library calls, no temporaries" in str(report)


def test_a_refusal_names_both_lines():
    report, first = fuseir.explain(around_a_product, X, w=W), around_a_product.__code__.co_firstlineno
    assert (report.kernels, report.library_calls) == (2, 1)
    assert report.temporary_bytes >= X.nbytes
    pairs = {(each.producer.op, each.producer.line - first, each.consumer.op) for each in report.refusals}
    assert pairs == {("cast", 2, "matmul"), ("matmul", 2, "tanh")}
    assert f"matmul at test_report.py:{first + 2}" in str(report)
    as_json = json.loads(json.dumps(report.to_dict()))
    assert as_json["refusals"][0]["reason"] == report.refusals[0].reason
    assert all(hasattr(report, key) for key in as_json)


def test_a_gradient_is_explained_in_the_lines_of_its_function():
    def loss(x):
        return np.tanh(x).sum()

    report = fuseir.explain(fuseir.grad(loss), X)
    assert (report.name, report.kernels, report.breaks) == ("loss_grad", 1, ())
    assert {op.line for op in report.kernel_details[0].ops} == {loss.__code__.co_firstlineno + 1}


def test_explain_leaves_the_arguments_alone():
    def bump(state):
        state["x"] += 1

    state = {"x": np.zeros(50)}
    assert fuseir.explain(bump, state).kernels == 1
    assert not state["x"].any()


def test_breaks_and_recompilations_are_listed(capsys):
    @fuseir.jit
    def chatty(x):
        print("[bold]hello")
        return (x + 1) * (x - 1) / (x * x + 2)  # one operation alone would be left to NumPy

    chatty(X)
    chatty(X.astype(np.float64))
    report = fuseir.explain(chatty, X)
    assert [(Path(each.file).name, "print" in each.reason) for each in report.breaks] == [("test_report.py", True)]
    assert len(report.recompilations) == 1
    assert "Runs in Python" in str(report)


def test_assert_kernels_shows_the_fused_ir():
    assert_kernels(around_a_product, X, W, at_most=2)
    with pytest.raises(AssertionError, match=r"(?s)2 kernels, more than 1.*Not fused.*kernel do"):
        assert_kernels(around_a_product, X, W, at_most=1)


def test_a_function_that_does_not_compile_does_not_pass_as_zero_kernels():
    with pytest.raises(AssertionError, match="in Python"):
        assert_kernels(lambda x: pickle.loads(pickle.dumps(x)), X, at_most=1)


def test_assert_matches_numpy_can_fail(monkeypatch):
    assert_matches_numpy(around_a_product, X, W)
    assert_matches_numpy(fuseir.compile(EXAMPLES / "chain.fuse"), X, X, X, X)
    wrong = fuseir.parse("func @f(%x: f32[N, 128]) { %y = neg %x return %y }").function
    compilation = pipeline.Compilation
    monkeypatch.setattr(pipeline, "Compilation", lambda function, *rest: compilation(wrong, *rest))
    monkeypatch.setattr("fuseir.runtime.cache.store", lambda *_: None)
    for subject in (lambda x: x * x * x, fuseir.compile("func @f(%x: f32[N, 128]) { %y = abs %x return %y }")):
        with pytest.raises(fuseir.MismatchError):
            assert_matches_numpy(subject, X)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.fuse")), ids=lambda path: path.name)
def test_the_graph_runs_downward_without_overlaps(path):
    graph = dataflow(fuseir.explain(path)._segments)
    layout, nodes = Layout(graph), graph.nodes()
    for at, node in enumerate(nodes):
        a = layout.rects[node]
        for b in map(layout.rects.get, nodes[:at]):
            assert abs(a.x - b.x) >= (a.width + b.width) / 2 or abs(a.y - b.y) >= a.height
        for source in node.inputs:
            heights = [y for run in layout.route(source, node) for _, y in run]
            assert heights == sorted(heights)


def test_dot_has_a_cluster_for_each_kernel():
    dot = fuseir.explain(around_a_product, X, W).to_dot()
    assert dot.count("subgraph cluster") == 2
    if shutil.which("dot"):
        assert (
            "matmul" in subprocess.run(["dot", "-Tplain"], input=dot, capture_output=True, text=True, check=True).stdout
        )
