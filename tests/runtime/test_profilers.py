import cProfile
import itertools
import pstats
import sys
from pathlib import Path

import numpy as np
import pytest

import fuseir
from tests.runtime.test_processes import run_script


def halved(x):
    return x / 2


def first_halved(*arrays):
    return arrays[0] / 2


@pytest.mark.parametrize("function", [halved, first_halved])
def test_cprofile_lists_each_variant_under_the_functions_name(function):
    jitted, arrays = fuseir.jit(function, strict=True), [np.ones(3, dtype) for dtype in "ffddd"]
    expected = [jitted(x) for x in arrays]
    with cProfile.Profile() as profile:
        found = [jitted(x) for x in arrays]
    np.testing.assert_array_equal(found, expected)
    rows = {file: row[0] for (file, _, name), row in pstats.Stats(profile).stats.items() if name == function.__name__}
    place = f"<jit of test_profilers.py:{function.__code__.co_firstlineno}"
    assert rows == {f"{place}, variant 1>": 5, f"{place}, variant 2>": 3}


@pytest.mark.skipif(sys.platform != "linux", reason="perf is Linux's")
def test_the_perf_map_names_each_kernel_even_if_the_cache_has_it(tmp_path):
    script = """
    @fuseir.jit(strict=True)
    def centred(x):
        mean = x.mean()
        gaps = x - mean
        return np.exp(gaps)

    centred(x)
    print(os.getpid())
    """
    for setting in "01":
        (process,) = run_script(tmp_path, script, FUSEIR_PERF_MAP=setting)
        path = Path(f"/tmp/perf-{process}.map")
        assert path.exists() == (setting == "1")
    rows = [line.split(" ", 2) for line in path.read_text().splitlines()]
    path.unlink()
    line = (tmp_path / "script.py").read_text().splitlines().index("    mean = x.mean()") + 1
    names = {name for _, _, name in rows}
    assert {"centred", f"centred: kernel 1 script.py:{line}", "fuseir: fuseir_launch"} <= names
    assert any(name.startswith("centred: kernel 2 script.py:") and name.endswith(f"-{line + 2}") for name in names)
    spans = sorted((int(start, 16), int(start, 16) + int(size, 16)) for start, size, _ in rows)
    assert all(end <= later for (_, end), (later, _) in itertools.pairwise(spans))
