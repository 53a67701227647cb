"""The pytest plugin: runs each test compiled, and plain only if that fails, in a worker that a test may kill."""

import gc
import math
import multiprocessing
import random
import resource
import signal
import sys
import time
import warnings
from collections import defaultdict, deque
from itertools import islice
from types import MethodType

import pytest
from _pytest.runner import runtestprotocol

import fuseir
from fuseir.dispatch.variants import MOST_VARIANTS

from .kinds import DIED, PLAIN, SAME, SLOW, Outcome, classify

MEMORY_BYTES = 4 << 30
TESTS_PER_WORKER = 1000
FAULT = ".*a fault in the compiler"


def leave_numpy(module):
    """Renames a test module. The compiler does not look into code that it takes for NumPy's own."""
    old, new = module.__name__, module.__name__.rpartition(".")[2]
    for member in vars(module).values():
        if isinstance(member, type) and member.__module__ == old:
            member.__module__ = new
    module.__name__, sys.modules[new] = new, module


def spread(cases, most):
    """At most `most` of the cases, always the same ones. An even stride could fall in step with one parameter."""
    return cases if len(cases) <= most else random.Random(0).sample(cases, most)


class UnderJit:
    """Passes the name, outcome and CPU time of each test to `record`."""

    def __init__(self, module, record, is_wanted, most_cases, cpu_seconds):
        self.module, self.record, self.is_wanted = module, record, is_wanted
        self.most_cases, self.cpu_seconds = most_cases, cpu_seconds
        self.jitted, self.uses = None, 0
        self.is_compiled = False  # the run under way
        self.error = None  # of that run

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

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("the module could not be collected")
        pending = deque(session.items)
        while pending:
            for outcome, seconds in self.outcomes(list(islice(pending, TESTS_PER_WORKER))):
                self.record(self.name(pending.popleft()), outcome, seconds)
        return True

    def outcomes(self, items):
        """Those of the first items, up to one that ends the worker."""
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        worker = context.Process(target=self.work, args=(items, theirs))
        worker.start()
        theirs.close()
        try:
            for _ in items:
                if not ours.poll(60 * self.cpu_seconds):
                    yield Outcome(DIED, "no answer"), 0
                    return
                yield ours.recv()
        except EOFError:
            worker.join()
            if worker.exitcode == -signal.SIGXCPU:
                yield Outcome(SLOW, f"over {self.cpu_seconds} s of CPU"), self.cpu_seconds
            else:
                yield Outcome(DIED, f"exit code {worker.exitcode}"), 0
        finally:
            worker.kill()
            worker.join()

    def work(self, items, pipe):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        leave_numpy(items[0].module)
        for item in items:
            start = time.process_time()
            resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(start) + self.cpu_seconds, resource.RLIM_INFINITY))
            pipe.send((self.outcome(item), time.process_time() - start))

    def outcome(self, item):
        if (error := self.run(item, is_compiled=True)) is None:
            return Outcome(SAME)
        outcome = classify(self.name(item), error, str(item.path))
        return outcome if self.run(item, is_compiled=False) is None else Outcome(PLAIN)

    def run(self, item, is_compiled):
        """What the test raises, with fixtures of its own. A skip is raised too."""
        self.is_compiled, self.error = is_compiled, None
        runtestprotocol(item, log=False)
        return self.error

    def jit(self, test):
        """The cases of a test share its compiled code, until a further one might be refused a variant."""
        if isinstance(test, MethodType):
            return MethodType(self.jit(test.__func__), test.__self__)
        if not self.jitted or self.jitted.__wrapped__ is not test or self.uses == MOST_VARIANTS:
            self.jitted, self.uses = fuseir.jit(test), 0
            self.jitted.shared.weighs_gains = False  # the tests' arrays are small
        self.uses += 1
        return self.jitted

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item):
        plain = item.obj
        if self.is_compiled:
            warnings.simplefilter("ignore", fuseir.FallbackWarning)
            warnings.filterwarnings("error", FAULT, fuseir.FallbackWarning)
            item.obj = self.jit(plain)
        try:
            return (yield)
        finally:
            item.obj = plain

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        report = yield  # which also puts a unittest's failure in `call`
        if call.excinfo and self.error is None:
            self.error = call.excinfo.value
        return report
