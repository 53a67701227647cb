"""The pytest plugin: runs each test compiled in a child process, and plain only if that fails."""

import gc
import multiprocessing
import random
import resource
import signal
import sys
import warnings
from collections import defaultdict

import numpy as np
import pytest

import fuseir

from .kinds import DIED, SAME, SLOW, Outcome, classify

MEMORY_BYTES = 4 << 30
FAULT = ".*a fault in the compiler"


def warm_up():
    """Loads the compiler once, so that no child has to."""

    def with_a_break(x):
        y = np.exp(x @ x).sum(axis=0)
        str(y)
        return np.sort(y)

    fuseir.jit(with_a_break)(np.ones((3, 3)))
    gc.collect()
    gc.freeze()


def leave_numpy(module):
    """Renames a test module. The compiler does not look into code that it takes for NumPy's own."""
    old, new = module.__name__, module.__name__.rpartition(".")[2]
    for member in vars(module).values():
        if isinstance(member, type) and member.__module__ == old:
            member.__module__ = new
    module.__name__, sys.modules[new] = new, module


def run_compiled(name, item, pipe, cpu_seconds):
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore", fuseir.FallbackWarning)
    warnings.filterwarnings("error", FAULT, fuseir.FallbackWarning)
    leave_numpy(item.module)
    try:
        item.obj = fuseir.jit(item.obj)
        item.obj.shared.weighs_gains = False  # the tests' arrays are small
        item.runtest()
        for failure in getattr(item, "_excinfo", None) or ():  # where pytest keeps a unittest's failures
            raise failure.value
        pipe.send(Outcome(SAME))
    except (pytest.skip.Exception, pytest.xfail.Exception):
        pipe.send(None)
    except BaseException as error:
        pipe.send(classify(name, error, str(item.path)))


def compiled_outcome(name, item, cpu_seconds):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=run_compiled, args=(name, item, theirs, cpu_seconds))
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(60 * cpu_seconds) else Outcome(DIED, "no answer")
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGXCPU:
            return Outcome(SLOW, f"over {cpu_seconds} s of CPU")
        return Outcome(DIED, f"exit code {child.exitcode}")
    finally:
        child.kill()
        child.join()


def spread(cases, most):
    """At most `most` of the cases, always the same ones. An even stride could fall in step with one parameter."""
    return cases if len(cases) <= most else random.Random(0).sample(cases, most)


class UnderJit:
    """Passes the name and outcome of each test to `record`. A test that fails or skips without `jit` has none."""

    def __init__(self, module, record, is_wanted, most_cases, cpu_seconds):
        self.module, self.record, self.is_wanted = module, record, is_wanted
        self.most_cases, self.cpu_seconds = most_cases, cpu_seconds

    def name(self, item):
        return f"{self.module}::{item.nodeid.partition('::')[2]}"

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        functions = defaultdict(list)
        for item in items:
            functions[self.name(item).partition("[")[0]].append(item)
        chosen = {item for cases in functions.values() for item in spread(cases, self.most_cases or len(cases))}
        items[:] = [item for item in items if item in chosen and self.is_wanted(self.name(item))]
        gc.freeze()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        outcome = compiled_outcome(self.name(item), item, self.cpu_seconds)
        if outcome is None:
            pytest.skip("it skips itself")
        if outcome.kind == SAME:
            item.runtest = lambda: None
        result = yield  # raises if the plain test fails or skips
        if not getattr(item, "_excinfo", None):
            self.record(self.name(item), outcome)
        return result
