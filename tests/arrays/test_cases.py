"""Each line in `cases/` does to stand-ins what it does to arrays. `# exact` and `# close` say how values compare.

A line may end in the oldest NumPy that it suits, as in `# from 2.2`.
"""

from pathlib import Path

import numpy as np
import pytest

from tests.arrays.differential import check


def cases():
    for path in sorted((Path(__file__).parent / "cases").glob("*.txt")):
        exact = True
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if line.startswith("#"):
                exact = line == "# exact"
            elif line:
                yield pytest.param(line, exact, id=f"{path.stem}:{number}")


@pytest.mark.parametrize(("code", "exact"), list(cases()))
def test_matches_numpy(code, exact):
    oldest = code.partition("# from ")[2]
    if oldest and np.lib.NumpyVersion(np.__version__) < f"{oldest}.0":
        pytest.skip(f"needs NumPy {oldest}")
    check(code, exact)
