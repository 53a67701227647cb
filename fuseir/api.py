"""Parsing, interpreting and compiling programs in the text form."""

from __future__ import annotations

import copyreg
import os
import sys
from collections.abc import Callable
from typing import Any

from fuseir.dispatch import clear_variants
from fuseir.errors import DTypeError
from fuseir.ir.printer import Module
from fuseir.pipeline import Options
from fuseir.program import Program, interpreted_results
from fuseir.report.explain import explain_function, explain_module
from fuseir.report.report import Report
from fuseir.runtime import memory

ProgramSource = str | bytes | os.PathLike[str] | Module


def parse(source: ProgramSource) -> Module:
    """Read IR text, or the file at a `Path`. `str(module)` parses back to an equal module."""
    if isinstance(source, Module):
        return source
    # Loading lark takes longer than compiling a small function, and `jit` has no use for it.
    from fuseir.text import parser
    from fuseir.text.source import Source

    if isinstance(source, os.PathLike):
        return parser.parse(Source.open(source))
    if isinstance(source, str | bytes):
        return parser.parse(Source.of(source))
    help = "for a Python function, use fuseir.jit or fuseir.trace" if callable(source) else None
    raise DTypeError(f"a program is IR text, a Path or a Module, not {type(source).__name__}", help=help)


def compile(source: ProgramSource, *, fast_math: bool = False, device: str | None = None) -> Program:
    """Compile IR text, a `Path` or a `Module` to native code. Call the result with arrays.

    Arrays of CuPy or torch run on their GPU. With `device="cuda"`, NumPy arrays are copied to one and back.
    """
    return Program(parse(source), Options(fast_math, device))


def interpret(source: ProgramSource, /, *arguments: Any) -> Any:
    """Run a program with NumPy, one op at a time. This is the reference for compiled code."""
    results = interpreted_results(parse(source), arguments)
    return results[0] if len(results) == 1 else results


def explain(subject: Callable[..., Any] | ProgramSource, /, *args: Any, **kwargs: Any) -> Report:
    """What the compiler does with a function or a program, for such arguments. It changes no array."""
    if callable(subject) and not isinstance(subject, Program):
        return explain_function(subject, args, kwargs)
    if kwargs:
        raise DTypeError("a program takes its arguments by position")
    if isinstance(subject, Program):
        return explain_module(subject.module, subject._options, args)
    return explain_module(parse(subject), Options(), args)


def clear_caches() -> None:
    """Drop the code that `jit` functions hold, and give pooled memory back to the system. Code on disk stays."""
    clear_variants()
    memory.release()
    if devices := sys.modules.get("fuseir.runtime.cuda.devices"):  # it is loaded with the first program for a GPU
        devices.release_memory()


# Ops hold functions, which do not pickle; text does.
copyreg.pickle(Module, lambda module: (parse, (str(module),)))
