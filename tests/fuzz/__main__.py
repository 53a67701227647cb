"""The long run of the fuzzer. Each seed is one program; a find is reduced and saved as a `.fuse` file.

python -m tests.fuzz --programs 50000
python -m tests.fuzz FILE.fuse        # try a find again
"""

import argparse
import functools
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

from llvmlite import binding as llvm

from fuseir.ir.convention import Convention
from fuseir.runtime import cache, entry, host, objects
from tests.fuzz import oracle
from tests.fuzz.cases import Case
from tests.fuzz.programs import random_case
from tests.fuzz.reduction import reduce_case

_NOTHING = "define i32 @run(ptr %frame) { ret i32 0 }"
_PATIENCE = 120  # seconds for one program


class Prober:
    """Checks cases in another process, which a crash or a hang may end."""

    def __init__(self, is_quick):
        self.is_quick, self.process = is_quick, None
        self.runs = 0

    def __call__(self, case):
        """The finding for a case's text or for a seed, or None."""
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(theirs, self.is_quick), daemon=True
            )
            self.process.start()
            theirs.close()
        self.pipe.send(case)
        try:
            answer = self.pipe.recv() if self.pipe.poll(_PATIENCE) else self._lost("hang")
        except EOFError:
            answer = self._lost("crash")
        if isinstance(answer, oracle.Finding):
            return answer
        self.runs += answer
        return None

    def _lost(self, kind):
        self.process.kill()
        self.process.join()
        finding, self.process = oracle.Finding(kind, f"exit code {self.process.exitcode}"), None
        return finding


def _unoptimising_machine(target):
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=0, reloc="pic", codemodel="small"
    )


def _serve(pipe, is_quick):
    entry.load(objects.compile_object(_NOTHING, host.host_target()), Convention((), ()), fail=None, library=None)
    cache.store = lambda *_: None  # the runtime is in place, and no program comes twice
    if is_quick:
        objects.target_machine = functools.cache(_unoptimising_machine)
    while True:
        case = pipe.recv()
        case = Case.read(case) if isinstance(case, str) else random_case(random.Random(case))
        try:
            pipe.send(oracle.check(case, each_pass=not is_quick))
        except oracle.Finding as finding:
            pipe.send(finding)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--reduce", type=int, default=3, help="how many finds of each kind to reduce and save")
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
        if finding := probe(seed):
            kinds[finding.kind] += 1
            print(f"seed {seed}: {finding}".splitlines()[0][:200], flush=True)
            if kinds[finding.kind] <= options.reduce:
                _save(seed, finding, options.out, Prober(options.quick))
    if not options.files:
        print(f"{done} programs from seed {options.first}, {probe.runs} runs compared, finds: {dict(kinds)}")
    return bool(kinds)


def _save(seed, finding, folder, probe):
    case = random_case(random.Random(seed))
    if finding.kind != "hang":
        case, finding = reduce_case(case, finding, lambda smaller: probe(smaller.text()))
    if probe.process:
        probe.process.kill()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{seed}.fuse").write_text(f"// {str(finding).splitlines()[0]}\n{case.text()}")


if __name__ == "__main__":
    sys.exit(main())
