"""The command line: its options, and how it ends."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fuseir.cli import bench, commands
from fuseir.errors import FuseIRError, Location
from fuseir.pipeline import TENSOR_PASSES
from fuseir.report.listing import STAGES
from fuseir.version import VERSION

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if options.traceback:
            raise
        print(_describe(error, options.file), file=sys.stderr)
        return _FAILED
    return 0


def _describe(error: Exception, file: str) -> str:
    if isinstance(error, FuseIRError):
        return str(error) if error.location else f"fuseir: error: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"fuseir: error: {error.filename}: {error.strerror}"
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return str(FuseIRError(error.msg, Location(error.filename, error.lineno, error.offset or 0, 1)))
    message, script = f"{type(error).__name__}: {error}", os.path.abspath(file.rpartition(":")[0])
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if os.path.abspath(frame.filename) == script and frame.lineno:
            return str(FuseIRError(message, Location(frame.filename, frame.lineno)))
    return f"fuseir: error: {message}\nhelp: --traceback shows where it came from"


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fuseir",
        description="Run, inspect and time programs in IR text or NumPy.",
        epilog="example: fuseir inspect model.py:loss --arg 'f32[N, 128]' --dim N=4096",
    )
    parser.add_argument("--version", action="version", version=f"fuseir {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_add_run, _add_dump, _add_inspect, _add_opt, _add_bench):
        add(subparsers)
    # Input files may come after options, which argparse allows only to a parser without commands.
    if argv and argv[0] in subparsers.choices:
        return subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _command(subparsers: Subparsers, command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        command.__name__, help=command.__doc__, description=command.__doc__, allow_abbrev=False
    )
    parser.set_defaults(command=command)
    parser.add_argument("file", metavar="FILE", help="IR text, - for standard input, or script.py:function")
    group = parser.add_argument_group("options of every command")
    group.add_argument(
        "--arg",
        action="append",
        default=[],
        help="the next argument of script.py:function: a type such as 'f32[N, 128]', a Python literal or a .npy file",
    )
    group.add_argument(
        "--dim", action="append", default=[], type=_dim, metavar="NAME=SIZE", help="a dim's size (default: up to 1024)"
    )
    group.add_argument("--fast-math", action="store_true", help="allow fused multiply-adds and reciprocals")
    group.add_argument("--device", help="cpu, cuda, or cuda:1 for another GPU (default: FUSEIR_DEVICE, or cpu)")
    group.add_argument("--traceback", action="store_true", help="show Python's traceback for an error")
    return parser


def _dim(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        if name.strip() and 0 <= int(value) < 2**63:
            return name.strip(), int(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"needs a name and a whole number, such as N=1024, not {text!r}")


def _passes(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in TENSOR_PASSES:
            raise argparse.ArgumentTypeError(f"unknown pass {name!r} (choose from {', '.join(TENSOR_PASSES)})")
    return names


def _add_run(subparsers: Subparsers) -> None:
    parser = _command(subparsers, commands.run)
    parser.add_argument("inputs", nargs="*", metavar="INPUT.npy", help="one for each argument (default: random values)")
    parser.add_argument("--check", action="store_true", help="compare with the reference; exit with 1 if they differ")
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="save the results, as arr_0, arr_1, ...")


def _add_dump(subparsers: Subparsers) -> None:
    parser = _command(subparsers, commands.dump)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--stage", choices=STAGES, default="fused", help="default: fused")
    what.add_argument("--after", metavar="PASS", help="the program after this pass; --time-passes lists them")
    what.add_argument("--diff", action="store_true", help="what each pass changed")
    what.add_argument("--time-passes", action="store_true", help="the time that each pass took")
    parser.add_argument("--grad", action="store_true", help="take the program's gradient first")


def _add_inspect(subparsers: Subparsers) -> None:
    parser = _command(subparsers, commands.inspect)
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--html", metavar="OUT", help="write a page with the graph, source, IR and assembly")
    parser.add_argument("--dot", metavar="OUT", help="write the graph for Graphviz; - is standard output")
    parser.add_argument("--grad", action="store_true", help="take the program's gradient first")


def _add_opt(subparsers: Subparsers) -> None:
    parser = _command(subparsers, commands.opt)
    help = f"from: {', '.join(TENSOR_PASSES)}"
    parser.add_argument("--passes", type=_passes, required=True, metavar="NAME,...", help=help)
    parser.add_argument("--diff", action="store_true", help="print what each pass changed")


def _add_bench(subparsers: Subparsers) -> None:
    _command(subparsers, bench.bench)
