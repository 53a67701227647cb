"""Gathers a report from the passes' summaries, at one call's sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fuseir.ir.core import Family, Op, Trait
from fuseir.passes.summary import KernelSummary, LoopSummary
from fuseir.report.records import Break, Kernel, Loop, Refusal, SourceOp, Temporary
from fuseir.report.report import Report
from fuseir.report.segments import Segment
from fuseir.runtime.threads import get_num_threads


def survey(
    name: str,
    arguments: Iterable[str],
    segments: Sequence[Segment],
    breaks: Iterable[Break] = (),
    recompilations: Iterable[str] = (),
    left_alone: Iterable[Break] = (),
) -> Report:
    kernels, calls, temporaries, refusals = list[Kernel](), list[SourceOp](), list[Temporary](), list[Refusal]()
    moved = unfused = 0
    for segment in segments:
        summary = segment.compilation.summary
        kernels += [_kernel(kernel, segment) for kernel in summary.kernels]
        calls += map(_source_op, summary.library_calls)
        temporaries += [Temporary(segment.describe(type), segment.bytes(type)) for type in summary.temporaries]
        refusals += [
            Refusal(_source_op(each.producer), _source_op(each.consumer), each.reason) for each in summary.refusals
        ]
        in_libraries = sum(map(segment.unfused_bytes, summary.library_calls))
        moved += in_libraries
        # NumPy computes once what several kernels compute again.
        unfused += in_libraries + sum(
            map(segment.unfused_bytes, {op for kernel in summary.kernels for op in kernel.ops})
        )
    return Report(
        name=name,
        arguments=tuple(arguments),
        kernels=len(kernels),
        library_calls=len(calls),
        temporary_bytes=sum(each.bytes for each in temporaries),
        bytes_moved=moved + sum(kernel.bytes_read + kernel.bytes_written for kernel in kernels),
        unfused_bytes=unfused,
        kernel_details=tuple(kernels),
        library_details=tuple(calls),
        temporaries=tuple(temporaries),
        refusals=tuple(dict.fromkeys(refusals)),
        breaks=tuple(dict.fromkeys(breaks)),
        recompilations=tuple(recompilations),
        left_alone=tuple(dict.fromkeys(left_alone)),
        loops=tuple(_loop(loop, segment) for segment in segments for loop in segment.compilation.summary.loops),
        _segments=tuple(segments),
    )


def _kernel(kernel: KernelSummary, segment: Segment) -> Kernel:
    # Users write no constants or broadcasts as steps of their own.
    written = [op for op in kernel.ops if op.family is not Family.SOURCE and not op.has(Trait.STRETCHES)]
    return Kernel(
        ops=tuple(map(_source_op, written or kernel.ops)),
        bytes_read=segment.bytes(*kernel.reads),
        bytes_written=segment.bytes(*kernel.writes),
        unfused_bytes=sum(map(segment.unfused_bytes, kernel.ops)),
        vector_width=kernel.lanes,
        threads=0 if segment.options.gpu is not None else get_num_threads() if kernel.threaded else 1,
        in_loop=kernel.in_loop,
    )


def _loop(loop: LoopSummary, segment: Segment) -> Loop:
    threads = 1 if not loop.threaded else get_num_threads() if segment.options.gpu is None else 0
    source = _source_op(loop.op)
    return Loop(source.file, source.line, loop.lanes, threads, loop.reasons)


def _source_op(op: Op) -> SourceOp:
    return SourceOp(op.name, op.location.file, op.location.line) if op.location else SourceOp(op.name, None, None)
