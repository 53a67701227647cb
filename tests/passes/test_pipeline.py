"""Passes leave their inputs alone, so each step of a compilation can be shown after it has ended."""

from dataclasses import replace
from pathlib import Path

import pytest

import fuseir
from fuseir import pipeline
from fuseir.ir.convention import Convention
from fuseir.loop_ir.printer import program_to_text
from fuseir.passes.fusion.printer import trees_to_text
from fuseir.passes.loops.lower import lower

TESTS = Path(__file__).parent
FILES = sorted([*TESTS.glob("text/loops_*.fuse"), *TESTS.parents[1].glob("examples/*.fuse")])


def compilation(text, backend=pipeline.CPU):
    function = fuseir.parse(text).function
    return pipeline.Compilation(function, Convention.of(function), pipeline.Options(), backend=backend)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_no_step_changes_what_the_one_before_made(path):
    whole = compilation(path.read_text())
    trees = trees_to_text(whole.plan)
    shown = {step.name: step.text for step in whole.history}
    assert trees_to_text(whole.plan) == trees
    program = lower(whole.plan, pipeline.CPU.lower_launch)
    assert program_to_text(program) == shown["nests"]
    for name, step_pass in pipeline.CPU.step_passes.items():
        program = step_pass(program, whole.target)
        assert program_to_text(program) == shown.get(name, shown["nests"]), name
    for name, loop_pass in pipeline.CPU.loop_passes.items():
        program = program.map_kernels(lambda kernel, run=loop_pass: run(kernel, whole.target))
        assert program_to_text(program) == shown[name], name


def test_fusion_follows_the_tuning():
    text = "func @f(%x: f32[N]) { %e = exp %x %a = neg %e %b = abs %e return %a, %b }"
    eager = replace(pipeline.CPU, tuning=replace(pipeline.CPU.tuning, recompute_for_reads=1000))
    assert compilation(text).trees.count("= exp") == 1
    assert compilation(text, eager).trees.count("= exp") == 2
