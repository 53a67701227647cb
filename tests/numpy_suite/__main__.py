"""Runs NumPy's own tests under `jit`, and counts the differences by module and kind."""

import argparse
import json
import multiprocessing
import pkgutil
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy.lib.tests
import pytest

from .kinds import ALLOWED, KINDS, Outcome
from .plugin import UnderJit

CORE = ("indexing", "numeric", "shape_base", "ufunc", "umath", "einsum", "multiarray")
MODULES = [f"numpy._core.tests.test_{name}" for name in CORE] + [
    module.name for module in pkgutil.iter_modules(numpy.lib.tests.__path__, "numpy.lib.tests.")
]


def read(log):
    """The latest outcome of each test."""
    rows = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    return {name: Outcome(kind, detail) for name, kind, detail, _ in rows}


def run_module(module, options, is_wanted):
    with options.log.open("a", encoding="utf-8") as log, tempfile.TemporaryDirectory() as root:

        def record(name, outcome, seconds):
            print(json.dumps([name, *outcome, round(seconds, 3)]), file=log, flush=True)

        plugin = UnderJit(module, record, is_wanted, options.cases, options.cpu_seconds)
        # An empty configuration, so that this project's markers and warning filters do not apply.
        settings = Path(root, "pytest.ini")
        settings.touch()
        flags = ["-c", str(settings), "--assert=plain", "-m", "not slow", "-p", "no:cacheprovider", "-p", "no:xdist"]
        status = pytest.main([*flags, "-qq", "--tb=no", "--disable-warnings", "--pyargs", module], plugins=[plugin])
    sys.exit(status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED))


def report(outcomes):
    counts = defaultdict(Counter)
    for name, outcome in outcomes.items():
        counts[name.partition("::")[0]][outcome.kind] += 1
        if outcome.kind not in ALLOWED:
            print(f"{name}: {outcome.kind}: {outcome.detail}")
    counts["total"] = sum(counts.values(), Counter())
    print(" " * 42, *(f"{kind:>10}" for kind in KINDS))
    for module, count in counts.items():
        print(f"{module:42}", *(f"{count[kind]:10}" for kind in KINDS))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.numpy_suite", description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="test modules, by their import names")
    parser.add_argument("--log", type=Path, default=Path("build/numpy_suite.jsonl"), help="gets a line for each test")
    parser.add_argument("--cases", type=int, help="run at most this many cases of each parametrized test")
    parser.add_argument("--cpu-seconds", type=int, default=60, help="the limit for one test")
    subset = parser.add_mutually_exclusive_group()
    subset.add_argument("--resume", action="store_true", help="run only the tests that the log lacks")
    subset.add_argument(
        "--again", nargs="+", choices=KINDS, metavar="KIND", help="run only the log's tests of these kinds"
    )
    options = parser.parse_args()

    options.log.parent.mkdir(parents=True, exist_ok=True)
    if not options.resume and not options.again:
        options.log.write_bytes(b"")
    before = read(options.log)
    again = {name for name, outcome in before.items() if outcome.kind in (options.again or ())}
    is_wanted = again.__contains__ if options.again else lambda name: name not in before

    for module in options.modules:
        if options.again and not any(name.startswith(f"{module}::") for name in again):
            continue
        # pytest can run only once in a process.
        child = multiprocessing.get_context("fork").Process(target=run_module, args=(module, options, is_wanted))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"pytest could not run {module}")
    outcomes = read(options.log)
    report(outcomes)
    sys.exit(not outcomes or any(outcome.kind not in ALLOWED for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
