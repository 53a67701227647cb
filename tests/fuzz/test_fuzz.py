"""The quick run of the fuzzers, and their past finds. `python -m tests.fuzz` is the long run."""

from pathlib import Path
from random import Random

import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from fuseir import pipeline
from fuseir.ops import OPS
from fuseir.runtime import host, objects
from tests.fuzz import nests, numpy_oracle, numpy_programs, oracle, programs, variations
from tests.fuzz.cases import Case

FINDS = sorted(Path(__file__).with_name("finds").iterdir())

# Seeds give more varied programs than drawing each choice does, and the long run has reducers of its own.
randoms = st.randoms(use_true_random=True)


def examples(count):
    return settings(max_examples=count, phases=[Phase.generate])


@pytest.mark.fuzz
@examples(40)
@given(randoms)
def test_native_code_and_each_pass_agree_with_the_interpreter(random):
    case = programs.random_case(random)
    note(case.text())
    oracle.check(Case.read(case.text()))


@pytest.mark.fuzz
@examples(20)
@given(randoms)
def test_loop_nests_agree_with_the_interpreter(random):
    case = nests.random_case(random)
    note(case.text())
    with variations.as_if_large():
        oracle.check(Case.read(case.text()), each_pass=False)


@pytest.mark.fuzz
@pytest.mark.parametrize("make", [numpy_programs.random_case, numpy_programs.random_chain])
@examples(25)
@given(randoms)
def test_jit_agrees_with_numpy(make, random):
    case = make(random)
    note(case.text())
    numpy_oracle.check(case)


@pytest.mark.fuzz
@examples(4)
@given(randoms)
def test_programs_compile_for_every_target(random):
    case = programs.random_case(random)
    note(case.text())
    for target in map(host.named_target, host.TARGET_NAMES):
        text = pipeline.Compilation(case.function, case.convention, pipeline.Options(), target).llvm
        assert b"run" in objects.compile_object(text, target)


def test_programs_cover_the_op_table():
    unseen = set(OPS) - {"kernel", "update_view", "scatter_view"}  # which only passes make
    for seed in range(5000):
        unseen -= {op.name for op in programs.random_case(Random(seed)).function.body.walk()}
        if not unseen:
            break
    assert not unseen


@pytest.mark.parametrize("path", FINDS, ids=lambda path: path.stem)
def test_a_past_find_stays_fixed(path):
    if path.suffix == Case.suffix:
        assert oracle.check(Case.read(path.read_text()))
    else:
        numpy_oracle.check(numpy_oracle.NumpyCase.read(path.read_text()))
