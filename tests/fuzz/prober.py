"""Checks cases out of harm's way."""

import gc
import multiprocessing
from contextlib import ExitStack
from unittest import mock

from fuseir import linking
from fuseir.errors import VerifyError
from fuseir.ir.convention import Convention
from fuseir.loop_ir.verifier import verify
from fuseir.pipeline import Compilation
from fuseir.runtime import blas, cache, entry, host, objects
from tests.fuzz import numpy_oracle, oracle
from tests.fuzz.cases import Case
from tests.fuzz.numpy_oracle import NumpyCase

_NOTHING = "define i32 @run(ptr %frame) { ret i32 0 }"
_PATIENCE = 120  # seconds for one program
_MOST_CACHED = 5000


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


def _cache_in_memory():
    """Variants and segments often share code. The key knows nothing of the patches, so none may go to disk."""
    payloads = {}

    def store(key, payload):
        if len(payloads) == _MOST_CACHED:
            payloads.clear()
        payloads[tuple(key)] = payload

    return mock.patch.multiple(cache, load=lambda key: payloads.get(tuple(key)), store=store)


def _verifying_once():
    image = Compilation.image

    def verified_image(compilation):
        try:
            verify(compilation.program)
        except VerifyError as error:
            raise AssertionError(f"after the last pass: {error}") from error
        return image(compilation)

    return mock.patch.object(Compilation, "image", verified_image)


def _serve(pipe, parents_end, patches, each_pass):
    parents_end.close()  # or this process would outlive a parent that is killed
    Compilation.verifies = each_pass
    blas.products()
    linking.routines_for(" ".join(linking.ROUTINE_NAMES.values()).encode())
    entry.load(objects.compile_object(_NOTHING, host.host_target()), Convention((), ()), fail=None, library=None)
    gc.freeze()
    with ExitStack() as stack:
        for patch in (_cache_in_memory, *patches, *[_verifying_once] * (not each_pass)):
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
