"""Checks cases out of harm's way."""

import multiprocessing
from contextlib import ExitStack
from unittest import mock

from fuseir.ir.convention import Convention
from fuseir.pipeline import Compilation
from fuseir.runtime import blas, cache, entry, host, objects
from tests.fuzz import numpy_oracle, oracle
from tests.fuzz.cases import Case
from tests.fuzz.numpy_oracle import NumpyCase

_NOTHING = "define i32 @run(ptr %frame) { ret i32 0 }"
_PATIENCE = 120  # seconds for one program


class Prober:
    """Checks cases in another process, which a crash or a hang may end."""

    def __init__(self, patches, each_pass=False):
        self.patches, self.each_pass, self.process = patches, each_pass, None
        self.runs = self.compared = 0

    def __call__(self, text):
        """The finding for the text of a case, or None."""
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(theirs, self.pipe, self.patches, self.each_pass), daemon=True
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


def _serve(pipe, parents_end, patches, each_pass):
    parents_end.close()  # or this process would outlive a parent that is killed
    Compilation.verifies = True
    blas.products()
    entry.load(objects.compile_object(_NOTHING, host.host_target()), Convention((), ()), fail=None, library=None)
    # The runtime is in place. No program comes twice, and the cache's key knows nothing of the patches.
    with mock.patch.multiple(cache, load=lambda _: None, store=lambda *_: None), ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch())
        while True:
            try:
                text = pipe.recv()
            except EOFError:
                return
            try:
                if text.startswith(NumpyCase.comment):
                    pipe.send(numpy_oracle.check(NumpyCase.read(text)))
                else:
                    pipe.send(oracle.check(Case.read(text), each_pass))
            except oracle.Finding as finding:
                pipe.send(finding)
