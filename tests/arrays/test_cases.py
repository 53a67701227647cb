"""Each line in `cases/` does to stand-ins what it does to arrays. `# exact` and `# close` say how values compare."""

from pathlib import Path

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
    check(code, exact)
