"""Text that the release `faa1457` printed (format 1) must keep opening. Never edit or regenerate those files.

Each program is there plain and fused. Its `.npz` has the release's results for `X` and `K`, then `X` after the call.
"""

from pathlib import Path

import numpy as np
import pytest

import fuseir
from fuseir.ir.core import Family

FILES = sorted((Path(__file__).parent / "released").glob("*.fuse"))
X = [[0.5, -1, 2, 0.25], [1.5, 0, -0.75, 1], [-2, 0.125, 1, -0.5], [1, 1.25, -1.5, 0.75], [0, -0.25, 0.5, -1]]
K = [3, 0, 3, 1, 2]
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def test_the_files_cover_every_family():
    assert {op.family for path in FILES for op in fuseir.parse(path).function.body.walk()} == set(Family)


@each_file
def test_it_prints_as_it_was_written(path):
    assert str(fuseir.parse(path)).rstrip() == path.read_text(encoding="utf-8").rstrip()


@each_file
@pytest.mark.parametrize("compiled", [False, True], ids=["interpreted", "compiled"])
def test_it_gives_the_same_results(path, compiled):
    x, k = np.array(X), np.array(K)
    results = fuseir.compile(path)(x, k) if compiled else fuseir.interpret(path, x, k)
    with np.load(path.with_name(f"{path.name.partition('.')[0]}.npz")) as expected:
        for found, wanted in zip([*results, x], expected.values(), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)
