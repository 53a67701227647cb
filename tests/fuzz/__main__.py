"""The long run of the fuzzer. Each seed is one program; a find is reduced and saved.

python -m tests.fuzz --programs 50000
python -m tests.fuzz --programs 5000 --numpy
python -m tests.fuzz FILE # try a find again
"""

import argparse
import functools
import multiprocessing
import os
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

from llvmlite import binding as llvm

from fuseir.ir.convention import Convention
from fuseir.runtime import cache, entry, host, objects
from tests.fuzz import numpy_oracle, numpy_programs, oracle, programs, reduction
from tests.fuzz.cases import Case
from tests.fuzz.numpy_oracle import NumpyCase

_NOTHING = "define i32 @run(ptr %frame) { ret i32 0 }"
_FLOAT_LOAD = re.compile(r"load (float|double),")
_PATIENCE = 120  # seconds for one program


class Prober:
    """Checks cases in another process, which a crash or a hang may end."""

    def __init__(self, is_quick):
        self.is_quick, self.process = is_quick, None
        self.runs = self.compared = 0

    def __call__(self, text):
        """The finding for the text of a case, or None."""
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(theirs, self.is_quick), daemon=True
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

    def _lost(self, kind):
        self.process.kill()
        self.process.join()
        finding, self.process = oracle.Finding(kind, f"exit code {self.process.exitcode}"), None
        return finding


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


def _serve(pipe, is_quick):
    entry.load(objects.compile_object(_NOTHING, host.host_target()), Convention((), ()), fail=None, library=None)
    cache.store = lambda *_: None  # the runtime is in place, and no program comes twice
    if is_quick:
        _stop_optimising()
    while True:
        text = pipe.recv()
        case = NumpyCase.read(text) if text.startswith("#") else Case.read(text)
        try:
            pipe.send(numpy_oracle.check(case) if isinstance(case, NumpyCase) else oracle.check(case, not is_quick))
        except oracle.Finding as finding:
            pipe.send(finding)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--reduce", type=int, default=3, help="how many finds of each kind to reduce and save")
    parser.add_argument("--numpy", action="store_true", help="NumPy functions under jit, in place of IR")
    parser.add_argument("--quick", action="store_true", help="skip LLVM's optimisations and the check of each pass")
    parser.add_argument("--out", type=Path, default=Path("build/finds"))
    options = parser.parse_args()
    os.environ.setdefault("FUSEIR_NUM_THREADS", "3")
    probe, kinds, done = Prober(options.quick), Counter(), 0
    for path in options.files:
        finding = probe(path.read_text())
        print(f"{path}: {finding or 'passes'}")
        kinds.update([finding.kind] if finding else [])
    deadline = time.monotonic() + options.seconds
    while not options.files and done < options.programs and time.monotonic() < deadline:
        seed, done = options.first + done, done + 1
        case = (numpy_programs if options.numpy else programs).random_case(random.Random(seed))
        if finding := probe(case.text()):
            kinds[finding.kind] += 1
            print(f"seed {seed}: {finding}".splitlines()[0][:200], flush=True)
            if kinds[finding.kind] <= options.reduce:
                _save(case, finding, options.out / f"{seed}{case.suffix}", Prober(options.quick))
    if not options.files:
        print(f"{done} programs from seed {options.first}: {probe.compared} agreed, in {probe.runs} runs", dict(kinds))
    return bool(kinds)


def _save(case, finding, path, probe):
    reducer = numpy_oracle if isinstance(case, NumpyCase) else reduction
    if finding.kind != "hang":
        case, finding = reducer.reduce_case(case, finding, lambda smaller: probe(smaller.text()))
    if probe.process:
        probe.process.kill()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{case.comment} {str(finding).splitlines()[0]}\n{case.text()}")


if __name__ == "__main__":
    sys.exit(main())
