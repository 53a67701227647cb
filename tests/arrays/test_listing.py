import builtins
import importlib
import re
import runpy
from collections import Counter
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special

from fuseir.frontend.library import tables

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "supported.md").read_text()
LISTED = re.findall(r"`([\w.]+)(?:\[\])?`", PAGE[PAGE.index("## Builtins") :])


def test_the_page_of_supported_functions_is_current():
    assert runpy.run_path(str(ROOT / "scripts" / "supported_functions.py"))["page"]() == PAGE, "run: make docs"


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the page lists functions of later versions too")
def test_all_that_the_page_lists_exists():
    known = {**vars(builtins), "np": np, "ndarray": np.ndarray, "ufunc": np.ufunc, "scipy": scipy}
    known["Generator"] = np.random.Generator
    for first, *rest in (name.split(".") for name in LISTED):
        assert reduce(getattr, rest, known.get(first) or importlib.import_module(first)) is not None


def test_the_page_lists_builtins():
    assert {"sum", "min", "zip", "isinstance", "functools.reduce", "list.append"} <= set(LISTED)


def test_no_function_is_in_two_families():
    counts = Counter(name for table in tables() for name in table.entries)
    assert [name for name, count in counts.items() if count > 1] == []
