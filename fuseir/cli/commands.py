"""`run`, `dump`, `inspect` and `opt`. Each docstring is the command's help."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseir.autodiff import backward_program
from fuseir.cli import output
from fuseir.cli.inputs import copies
from fuseir.cli.subjects import Subject, TextSubject, open_subject
from fuseir.errors import FuseIRError, UnsupportedError
from fuseir.ir.printer import to_text
from fuseir.ir.verifier import verify
from fuseir.pipeline import tensor_passes
from fuseir.report import terminal
from fuseir.report.explain import describe_value, explain_at_sizes
from fuseir.report.listing import listing
from fuseir.report.report import Report
from fuseir.report.segments import Segment


def run(options: argparse.Namespace) -> None:
    """Compile a program and run it once."""
    subject = open_subject(options)
    arguments = copies(subject.arguments)
    results = list(_leaves(subject.compile()(*arguments)))
    written = {
        f"arg_{at}": after
        for at, (before, after) in enumerate(zip(subject.arguments, arguments, strict=True))
        if isinstance(after, np.ndarray) and before.tobytes() != after.tobytes()
    }
    outputs = {f"arr_{at}": result for at, result in enumerate(results)} | written
    if options.output:
        _save(options.output, outputs)
    for name, value in outputs.items():
        print(f"{name}: {_preview(value)}")
    if options.check:
        print(f"check: ok, {subject.check(results, arguments)}")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield value


def _save(path: str, outputs: dict[str, Any]) -> None:
    for name, value in outputs.items():
        if np.asarray(value).dtype.hasobject:
            raise FuseIRError(f"cannot save {name}, a {type(value).__name__}, as an array")
    if path.endswith(".npy") and len(outputs) != 1:
        raise FuseIRError(f"a .npy file holds one array, and there are {len(outputs)}", help="name a .npz file")
    # Given a name, NumPy would add its own suffix.
    with open(path, "wb") as stream:
        if path.endswith(".npy"):
            np.save(stream, *outputs.values())
        else:
            np.savez(stream, **outputs)


def _preview(value: Any) -> str:
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    elements = np.array2string(np.ravel(value) if value.ndim else np.array(value), 999, threshold=8, edgeitems=3)
    return f"{describe_value(value)} = {elements}"


def _report(subject: Subject, grad: bool) -> Report:
    report = subject.report()
    if not grad:
        return report
    if report.breaks or len(report._segments) != 1:
        raise UnsupportedError("--grad needs a function that compiles whole", help="`fuseir inspect` shows its breaks")
    (segment,) = report._segments
    return explain_at_sizes(backward_program(segment.function), segment.options, segment.dims)


def inspect(options: argparse.Namespace) -> None:
    """Show the kernels, what did not fuse and why, and what runs in Python."""
    report = _report(open_subject(options), options.grad)
    if options.html:
        output.write_file(options.html, report.to_html())
    if options.dot:
        output.write_file(options.dot, report.to_dot())
    if options.json:
        print(json.dumps(report.to_dict(), indent=2))
    elif "-" not in (options.html, options.dot):
        output.print_table(terminal.renderable(report))


def dump(options: argparse.Namespace) -> None:
    """Print the program at one stage of the compiler."""
    subject = open_subject(options)
    if options.stage == "parsed" and isinstance(subject, TextSubject) and not options.grad:
        # It needs no pass, so it works on a program that a pass fails on.
        output.print_code(str(subject.module()))
        return
    report = _report(subject, options.grad)
    if not report._segments:
        raise UnsupportedError(f"nothing in {report.name} compiles", help="\n".join(map(str, report.breaks)) or None)
    for segment in report._segments:
        if options.after:
            output.print_code(_text_after(segment, options.after))
        elif options.diff:
            steps = [(step.name, step.text) for step in segment.compilation.history]
            output.print_diffs(to_text(segment.function), steps)
        elif options.time_passes:
            _print_times(segment)
        else:
            output.print_code("\n".join(line.text for line in listing(segment, options.stage)))


def _text_after(segment: Segment, name: str) -> str:
    steps = {step.name: step for step in segment.compilation.history}
    if name == "lower":  # all the passes that make loop IR
        return segment.compilation.loops
    if name not in steps:
        raise FuseIRError(f"there is no pass {name!r}", help=f"the passes are: {', '.join(steps)}")
    return steps[name].text


def _print_times(segment: Segment) -> None:
    steps, table = segment.compilation.history, terminal.table("pass", "time", "share")
    total = sum(step.seconds for step in steps)
    for name, seconds in [*((step.name, step.seconds) for step in steps), ("total", total)]:
        table.add_row(name, output.in_seconds(seconds), f"{seconds / total:.0%}")
    output.print_table(table)


def opt(options: argparse.Namespace) -> None:
    """Run the named passes on the tensor IR, and print the result."""
    subject = open_subject(options)
    stages, passes = [subject.module().function], tensor_passes(subject.compiler_options)
    for name in options.passes:
        stages.append(passes[name](stages[-1]))
        verify(stages[-1])
    if options.diff:
        output.print_diffs(to_text(stages[0]), zip(options.passes, map(to_text, stages[1:]), strict=True))
    else:
        output.print_code(to_text(stages[-1]))
