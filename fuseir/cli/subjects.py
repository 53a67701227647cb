"""What a command works on: a program in IR text, or a function in a script."""

from __future__ import annotations

import argparse
import ast
import contextlib
import importlib.util
import inspect
import io
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

import fuseir
from fuseir import testing
from fuseir.cli import timing
from fuseir.cli.inputs import copies, load_array, random_array, resolve_dims
from fuseir.dispatch.jitted import unwrapped
from fuseir.errors import FuseIRError
from fuseir.ir.types import TensorType
from fuseir.pipeline import Options
from fuseir.program import checked_arguments
from fuseir.report.explain import explain_at_sizes
from fuseir.report.report import Report
from fuseir.text.parser import parse, parse_type
from fuseir.text.source import Source, quote, suggestion
from fuseir.tolerance import check_against_interpreter


class Subject(ABC):
    def __init__(self, options: argparse.Namespace) -> None:
        self.inputs: list[str] = getattr(options, "inputs", [])
        self.options, self.random = options, np.random.default_rng(0)
        self.compiler_options = Options(options.fast_math, options.device)

    @property
    @abstractmethod
    def arguments(self) -> list[Any]:
        """Shared by all who ask, so a call that may write takes copies."""

    @abstractmethod
    def module(self) -> fuseir.Module: ...

    @abstractmethod
    def report(self) -> Report: ...

    @abstractmethod
    def compile(self) -> Callable[..., Any]: ...

    @abstractmethod
    def check(self, results: Sequence[Any], arguments_after: Sequence[Any]) -> str:
        """What was seen to hold. Raises if it does not."""

    @abstractmethod
    def numpy_seconds(self) -> float: ...


def open_subject(options: argparse.Namespace) -> Subject:
    script, colon, _ = options.file.rpartition(":")
    if colon and script.endswith(".py"):
        return ScriptSubject(options)
    if options.file.endswith(".py"):
        raise FuseIRError("a script needs the name of a function", help=f"write {options.file}:NAME")
    return TextSubject(options)


class TextSubject(Subject):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        if options.arg:
            raise FuseIRError(
                "--arg is for script.py:function", help="IR text has its own types; --dim gives the sizes"
            )
        source = Source.read(sys.stdin.buffer, "<stdin>") if options.file == "-" else Source.open(options.file)
        self._module = parse(source)
        self.function = self._module.function
        self.dims = resolve_dims([param.type for param in self.function.params], dict(options.dim))

    @cached_property
    def arguments(self) -> list[Any]:
        if not self.inputs:
            return [random_array(param.type, self.dims, self.random) for param in self.function.params]
        arrays = checked_arguments(self._module, [load_array(path) for path in self.inputs])
        for name, size in self.options.dim:
            position, axis = self.function.dims[name]
            if (found := arrays[position].shape[axis]) != size:
                raise FuseIRError(f"--dim gives {name} = {size}, but {self.inputs[position]} gives {found}")
        return arrays

    def module(self) -> fuseir.Module:
        return self._module

    def report(self) -> Report:
        return explain_at_sizes(self.function, self.compiler_options, self.dims)

    def compile(self) -> Callable[..., Any]:
        return fuseir.Program(self._module, self.compiler_options)

    def check(self, results: Sequence[Any], arguments_after: Sequence[Any]) -> str:
        exact = check_against_interpreter(
            self.function, self.arguments, results, arguments_after, self.options.fast_math
        )
        return f"matches the interpreter {'exactly' if exact else 'within rounding'}"

    def numpy_seconds(self) -> float:
        return timing.op_by_op_seconds(self.function, self.arguments)


class ScriptSubject(Subject):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        if options.arg and self.inputs:
            raise FuseIRError(
                "arguments come from INPUT.npy or from --arg, not both", help="--arg takes a .npy file too"
            )
        path, _, name = options.file.rpartition(":")
        # What the script prints must not get into JSON or IR that is piped on.
        with contextlib.redirect_stdout(sys.stderr):
            self.function = _load_function(path, name)
        self._plain, own = unwrapped(self.function)
        self.compiler_options = Options(options.fast_math or own.fast_math, options.device or own.device)

    @cached_property
    def arguments(self) -> list[Any]:
        specs = [*map(load_array, self.inputs), *map(_read_argument, self.options.arg)]
        try:
            inspect.signature(self.function).bind(*specs)
        except TypeError as error:
            help = "give one --arg for each argument, such as --arg 'f32[N, 128]' or --arg 0.5"
            raise FuseIRError(f"cannot call {self.options.file}: {error}", help=help) from None
        dims = resolve_dims([each for each in specs if isinstance(each, TensorType)], dict(self.options.dim))
        return [random_array(each, dims, self.random) if isinstance(each, TensorType) else each for each in specs]

    def module(self) -> fuseir.Module:
        return fuseir.trace(self.function, *copies(self.arguments))

    def report(self) -> Report:
        with contextlib.redirect_stdout(io.StringIO()):
            return fuseir.explain(self.compile(), *self.arguments)

    def compile(self) -> Callable[..., Any]:
        return fuseir.jit(self._plain, fast_math=self.compiler_options.fast_math, device=self.compiler_options.device)

    def check(self, results: Sequence[Any], arguments_after: Sequence[Any]) -> str:
        testing.assert_matches_numpy(self.compile(), *self.arguments)
        return "matches NumPy"

    def numpy_seconds(self) -> float:
        return timing.seconds_per_call(self._plain, self.arguments)


def _read_argument(text: str) -> Any:
    if text.endswith(".npy"):
        return load_array(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text.strip())
    return parse_type(Source.of(text, "--arg"))


def _load_function(path: str, name: str) -> Any:
    """Import the script as Python would run it, beside its neighbours, but not as `__main__`."""
    stem = os.path.basename(path).removesuffix(".py")
    stem = f"{stem}_script" if stem in sys.modules or stem in sys.stdlib_module_names else stem
    spec = importlib.util.spec_from_file_location(stem, path)
    assert spec
    assert spec.loader
    found: Any = importlib.util.module_from_spec(spec)
    sys.modules[stem] = found
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    ours, sys.argv = sys.argv, [path]
    try:
        spec.loader.exec_module(found)
    finally:
        sys.argv = ours
    for part in name.split("."):
        if not hasattr(found, part):
            raise FuseIRError(f"{path} has no {quote(name)}", help=suggestion(part, dir(found)))
        found = getattr(found, part)
    if not callable(found):
        raise FuseIRError(f"{name} in {path} is not a function")
    return found
