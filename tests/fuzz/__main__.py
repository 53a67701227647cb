"""The long run of the fuzzer. Each seed is one program; a find is reduced and saved.

python -m tests.fuzz --programs 50000
python -m tests.fuzz --programs 5000 --numpy
python -m tests.fuzz FILE # try a find again
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

from tests.fuzz import nests, numpy_oracle, numpy_programs, programs, reduction, variations
from tests.fuzz.numpy_oracle import NumpyCase
from tests.fuzz.prober import Prober


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--reduce", type=int, default=3, help="how many finds of each kind to reduce and save")
    for flag, make, help in (
        ("--numpy", numpy_programs.random_case, "NumPy functions under jit, in place of IR"),
        ("--chains", numpy_programs.random_chain, "chains of views, joins, scans and masks, under jit"),
        ("--nests", nests.random_case, "nests of loops over single elements, in IR"),
    ):
        parser.add_argument(
            flag, dest="make", action="store_const", const=make, default=programs.random_case, help=help
        )
    parser.add_argument("--quick", action="store_true", help="skip LLVM's optimisations and the check of each pass")
    parser.add_argument("--large", action="store_true", help=variations.as_if_large.__doc__)
    parser.add_argument("--wide", action="store_true", help=variations.widest_vectors.__doc__)
    parser.add_argument("--device", help="cuda for a GPU, or for the simulator if FUSEIR_CUDA_SIMULATOR is set")
    parser.add_argument("--out", type=Path, default=Path("build/finds"))
    options = parser.parse_args()
    os.environ.setdefault("FUSEIR_NUM_THREADS", "3")
    os.environ.update({"FUSEIR_DEVICE": options.device} if options.device else {})
    patches = [variations.unoptimised] * options.quick + [variations.as_if_large] * options.large
    patches += [variations.widest_vectors] * options.wide
    probe, kinds, done = Prober(patches, not options.quick), Counter(), 0
    for path in options.files:
        finding = probe(path.read_text())
        print(f"{path}: {finding or 'passes'}")
        kinds.update([finding.kind] if finding else [])
    deadline = time.monotonic() + options.seconds
    while not options.files and done < options.programs and time.monotonic() < deadline:
        seed, done = options.first + done, done + 1
        case = options.make(random.Random(seed))
        if finding := probe(case.text()):
            kinds[finding.kind] += 1
            print(f"seed {seed}: {finding}".splitlines()[0][:200], flush=True)
            if kinds[finding.kind] <= options.reduce:
                _save(case, finding, options.out / f"{seed}{case.suffix}", Prober(patches, not options.quick))
    if not options.files:
        print(f"{done} programs from seed {options.first}: {probe.compared} agreed, in {probe.runs} runs", dict(kinds))
    return bool(kinds)


def _save(case, finding, path, probe):
    reducer = numpy_oracle if isinstance(case, NumpyCase) else reduction
    if finding.kind != "hang":
        case, finding = reducer.reduce_case(case, finding, lambda smaller: probe(smaller.text()))
    probe.close()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{case.comment} {str(finding).splitlines()[0]}\n{case.text()}")


if __name__ == "__main__":
    sys.exit(main())
