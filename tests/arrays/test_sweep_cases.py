"""The sweep of `make sweep` must keep up with the list of supported functions."""

import importlib
from pathlib import Path


def test_each_supported_function_has_a_case(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    sweep = importlib.import_module("sweep")
    listed = sweep.listed_functions()
    assert "np.argmax" in listed
    assert set(listed) == {case.name for case in sweep.cases_of(listed)}, "add one to benchmarks/sweep_cases.py"
