"""`fuseir bench`: the whole program against NumPy, then each kernel against the speed of a copy."""

from __future__ import annotations

import argparse
import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from fuseir import pipeline
from fuseir.cli import timing
from fuseir.cli.inputs import copies, random_array
from fuseir.cli.output import in_seconds, print_table
from fuseir.cli.subjects import open_subject
from fuseir.ir.convention import Convention
from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import size, symbol
from fuseir.ir.types import DType, tensor
from fuseir.ops import control
from fuseir.ops.graph import Graph
from fuseir.report.records import Kernel, counted, headline, in_bytes, passages
from fuseir.report.segments import Segment, is_free
from fuseir.report.terminal import table
from fuseir.runtime.threads import get_num_threads


def bench(options: argparse.Namespace) -> None:
    """Time a program against NumPy, and each kernel against a memory copy."""
    subject = open_subject(options)
    arguments = copies(subject.arguments)
    with _progress() as begin:
        begin("compiling", 4)
        threads = get_num_threads()  # this also loads the runtime, which is no part of any one compilation
        with _empty_disk_cache():
            start = time.perf_counter()
            compiled = subject.compile()
            compiled(*arguments)
            first_call = time.perf_counter() - start
        report = subject.report()
        steps = 4 + report.kernels
        begin("timing fuseir", steps)
        native = timing.seconds_per_call(compiled, subject.arguments)
        begin("timing NumPy", steps)
        numpy = subject.numpy_seconds()
        begin("timing a copy", steps)
        copy_speed = timing.copy_bandwidth(threads)
        kernels = table("kernel", "source", "time", "moves", "GB/s", "of a copy", left=2)
        launches = [(segment, op) for segment in report._segments for op in segment.kernels]
        on_gpu = subject.compiler_options.gpu is not None
        launches = [] if on_gpu else launches  # the copies would hide each kernel's own time
        for at, (kernel, (segment, op)) in enumerate(zip(report.kernel_details, launches, strict=False), 1):
            begin(f"timing kernel {at}", steps)
            kernels.add_row(*_row(at, kernel, _kernel_seconds(segment, op), copy_speed))
    lines: list[RenderableType] = [
        Text(f"{report.name}({', '.join(report.arguments)})", "bold"),
        Text(headline(report)),
        Text(),
        Text(f"compile  {in_seconds(max(first_call - native, 0)):>8}  once; later runs load the code from disk"),
        Text(f"NumPy    {in_seconds(numpy):>8}"),
        Text.assemble(f"fuseir   {in_seconds(native):>8}  ", (f"speed-up {numpy / native:.1f}x", "bold")),
    ]
    copy = f"A copy of main memory moves {copy_speed / 1e9:.1f} GB/s on {counted(threads, 'thread')}."
    if on_gpu:
        lines += ["", "The time includes copying the arrays to the GPU and back."]
    if launches:
        lines += ["", kernels, "", f"{copy} Data in a cache can go faster."]
    print_table(Group(*lines))


@contextlib.contextmanager
def _empty_disk_cache() -> Iterator[None]:
    before = os.environ.get("FUSEIR_CACHE_DIR", "")
    with tempfile.TemporaryDirectory(prefix="fuseir-") as os.environ["FUSEIR_CACHE_DIR"]:
        try:
            yield
        finally:
            os.environ["FUSEIR_CACHE_DIR"] = before


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int], None]]:
    """Gives a function that announces the next step. Nothing is drawn while a step is being timed."""
    columns = (TextColumn("{task.description:20}"), BarColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
    # A function that prints would do so thousands of times.
    with bar, open(os.devnull, "w", encoding="utf-8") as nowhere, contextlib.redirect_stdout(nowhere):
        task = bar.add_task("", completed=-1)
        yield lambda step, steps: bar.update(task, description=step, total=steps, advance=1, refresh=True)


def _row(number: int, kernel: Kernel, seconds: float, copy_speed: float) -> Sequence[str | Text]:
    source = " ".join(each.place for each in passages(kernel.ops, most_lines=0))
    moved = kernel.bytes_read + kernel.bytes_written
    figures = (
        in_seconds(seconds),
        in_bytes(moved),
        f"{moved / seconds / 1e9:.1f}",
        f"{moved / seconds / copy_speed:.0%}",
    )
    return (f"{number} (loop)" if kernel.in_loop else str(number), Text(source), *figures)


def _kernel_seconds(segment: Segment, kernel: Op) -> float:
    function, random = _on_its_own(segment, kernel), np.random.default_rng(0)
    arguments = [np.asarray(random_array(param.type, segment.sizes, random)) for param in function.params]
    return timing.seconds_per_call(pipeline.build(function, Convention.of(function), segment.options).call, arguments)


def _on_its_own(segment: Segment, kernel: Op) -> Function:
    """The kernel as a function. Dims stay symbolic, so that it gets the code that it has in the program."""
    graph, (region,) = Graph(), kernel.regions
    known = {name: size(segment.sizes[name]) for name in kernel.symbols if name not in segment.dims}
    rewriter = Rewriter(graph, known)

    def supply(value: Value) -> None:
        """Views and constants are made again; any other value from outside is an argument."""
        if value in rewriter.values:
            return
        if value.op and is_free(value.op) and value.op.symbols <= segment.sizes.keys():
            rewriter.sizes.update({name: size(segment.sizes[name]) for name in value.op.symbols - segment.dims.keys()})
            for operand in value.op.operands:
                supply(operand)
            rewriter.visit(value.op)
        else:
            rewriter.values[value] = graph.parameter(value.type.substitute(rewriter.sizes))

    for name in segment.dims:
        graph.parameter(tensor(DType.BOOL, [symbol(name)]))
    for value in region.captures:
        supply(value)
    results, params = [], set(graph.scopes[0].params)
    for old, new in zip(region.results, rewriter.inline(region, ()), strict=True):
        # In the program, a write happens in place. Returning it would copy the whole array.
        target = old
        while target.op and target.op.family is Family.WRITE and target not in region.captures:
            target = target.op.operands[0]
        if target is not old and rewriter[target] in params:
            graph.emit(control.commit, [rewriter[target], new])
        else:
            results.append(new)
    return graph.finish("kernel", results)
