import subprocess
import sys
from pathlib import Path

from tests.numpy_suite.__main__ import read

SUITE = """
import os
import sys
import numpy as np
import pytest

def test_same():
    assert np.add(np.ones(2), 1).sum() == 4

def test_fails_anyway():
    assert False

def test_warning():
    with pytest.warns(RuntimeWarning):
        np.log(np.zeros(2)).tobytes()

def test_other():
    assert sys._getframe(1).f_globals["__name__"] == "_pytest.python"

def test_dies():
    os._exit(3)

@pytest.mark.parametrize("n", [1, 2])
def test_cases(n):
    assert np.ones(n).sum() == n
"""


def test_differences_are_sorted_into_kinds(tmp_path):
    (tmp_path / "sample_suite.py").write_text(SUITE)
    log, root = tmp_path / "log.jsonl", Path(__file__).parents[2]
    start = f"import sys; sys.path.append({str(tmp_path)!r}); from tests.numpy_suite.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", start, "sample_suite", "--log", log], cwd=root, capture_output=True)
    kinds = {name.partition("::")[2]: outcome.kind for name, outcome in read(log).items()}
    assert kinds == {
        **{"test_same": "same", "test_fails_anyway": "plain", "test_warning": "warning", "test_other": "other"},
        **{"test_dies": "died", "test_cases[1]": "same", "test_cases[2]": "same"},
    }
    assert done.returncode == 1
