"""Checks cases out of harm's way."""

import functools
import multiprocessing
import re

from llvmlite import binding as llvm

from fuseir.ir.convention import Convention
from fuseir.runtime import cache, entry, host, objects
from tests.fuzz import numpy_oracle, oracle
from tests.fuzz.cases import Case
from tests.fuzz.numpy_oracle import NumpyCase

_NOTHING = "define i32 @run(ptr %frame) { ret i32 0 }"
_FLOAT_LOAD = re.compile(r"load (float|double),")
_PATIENCE = 120  # seconds for one program


class Prober:
    """Checks cases in another process, which a crash or a hang may end."""

    def __init__(self, is_quick, plant=None):
        self.is_quick, self.plant, self.process = is_quick, plant, None
        self.runs = self.compared = 0

    def __call__(self, text):
        """The finding for the text of a case, or None."""
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(theirs, self.is_quick, self.plant), daemon=True
            )
            self.process.start()
            theirs.close()
        self.pipe.send(text)
        try:
            answer = self.pipe.recv() if self.pipe.poll(_PATIENCE) else self._lost("hang")
        except EOFError:
            answer = self._lost("crash")
        if isinstance(answer, oracle.Finding):
            return answer
        self.runs += answer
        self.compared += answer > 0
        return None

    def close(self):
        """Gives the process's exit code."""
        process, self.process = self.process, None
        if process:
            process.kill()
            process.join()
        return process and process.exitcode

    def _lost(self, kind):
        return oracle.Finding(kind, f"exit code {self.close()}")


def _stop_optimising():
    """LLVM then takes a fifth of the time."""
    compile_object = objects.compile_object

    @functools.cache
    def target_machine(target):
        return llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=0, reloc="pic", codemodel="small"
        )

    # Its quick instruction selector folds the load of one float into a blend, which reads four.
    objects.compile_object = lambda text, target: compile_object(_FLOAT_LOAD.sub(r"load volatile \1,", text), target)
    objects.target_machine = target_machine


def _serve(pipe, is_quick, plant):
    entry.load(objects.compile_object(_NOTHING, host.host_target()), Convention((), ()), fail=None, library=None)
    cache.store = lambda *_: None  # the runtime is in place, and no program comes twice
    if is_quick:
        _stop_optimising()
    if plant:
        cache.load = lambda _: None
        plant().start()
    while True:
        text = pipe.recv()
        case = NumpyCase.read(text) if text.startswith("#") else Case.read(text)
        try:
            pipe.send(numpy_oracle.check(case) if isinstance(case, NumpyCase) else oracle.check(case, not is_quick))
        except oracle.Finding as finding:
            pipe.send(finding)
