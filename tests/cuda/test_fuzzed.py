"""A few of the fuzzer's programs, and its past finds. `python -m tests.fuzz --device cuda` runs more."""

import random
from contextlib import nullcontext
from pathlib import Path

import pytest

from fuseir.runtime import cache
from tests.fuzz import oracle, programs, variations
from tests.fuzz.cases import Case

FINDS = sorted((Path(__file__).parents[1] / "fuzz" / "finds").glob("*.fuse"))


@pytest.fixture(autouse=True)
def on_the_gpu(is_real, monkeypatch):
    monkeypatch.setenv("FUSEIR_DEVICE", "cuda")
    # The cache's key knows nothing of the patches.
    monkeypatch.setattr(cache, "load", lambda _: None)
    monkeypatch.setattr(cache, "store", lambda *_: None)


@pytest.mark.parametrize("first", range(0, 40, 5))
def test_random_programs(first):
    with variations.as_if_large() if first % 2 else nullcontext():
        assert sum(oracle.check(programs.random_case(random.Random(seed))) for seed in range(first, first + 5))


@pytest.mark.parametrize("path", FINDS, ids=lambda path: path.stem)
def test_past_finds(path):
    assert oracle.check(Case.read(path.read_text()))
