"""Random chains of views, then a write through one: values, aliasing and memory order are NumPy's at every size."""

import random

import pytest

from tests.arrays.differential import check

BASES = ["a", "f", "t", "turned", "gaps", "v", "odd", "(f * 2)", "(turned + 1)", "t.copy()"]
BOUNDS = ["", "", "", "0", "1", "2", "-1", "-2", "9", "k", "-k", "len(v)", "len(v) // 2", "j.sum() % 4 - 1"]
METHODS = [
    ".T", ".T", ".reshape(-1)", ".ravel()", ".ravel('K')", ".reshape(-1, 1)", ".reshape(2, -1)", ".reshape(-1, 3)",
    ".swapaxes(0, -1)", ".squeeze()", ".copy('K')", ".reshape(-1, order='F')", ".real",
]  # fmt: skip
ARRAYS = ["[0]", "[-1, 0]", "j % 2", "[[0], [1]]"]
WRITES = ["{} = 7", "{} += 1", "{0} = {0}[::-1]", "{0} = {0} * 2", "np.add.at(y, {1}, 3)", "y[y > 0] *= 2"]


def key(rng, arrays):
    def item():
        span = f"{rng.choice(BOUNDS)}:{rng.choice(BOUNDS)}:{rng.choice(['', '', '2', '-1', '-2'])}"
        return rng.choice([span, span, ":", "None", rng.choice(["0", "-1", "1", "..."]), *rng.sample(ARRAYS, arrays)])

    return "[" + ", ".join(item() for _ in range(rng.choice([1, 1, 2, 2, 3]))) + "]"


def program(seed):
    rng = random.Random(seed)
    chain = "".join(rng.choice([key(rng, 0), rng.choice(METHODS)]) for _ in range(rng.randint(1, 3)))
    last = key(rng, 2)
    write = rng.choice(WRITES).format(f"y{last}", f"np.s_{last}")
    return f"base = {rng.choice(BASES)}; y = np.asarray(base{chain}); {write}; base, y, y{last}"


@pytest.mark.parametrize("seed", range(40))
def test_matches_numpy(seed):
    check(program(seed), exact=True)
