"""Every function of docs/supported.md under `jit`, alone, against the same code without it.

python benchmarks/sweep.py [NAME...] [--slice 2/8] [--save FILE]

Each figure is the plain function's time over the decorated one's, as the least of interleaved runs. One near or below
the bar is the median of five more pairs. The run fails if a listed function has no case in `sweep_cases.py`, gives a
wrong result, or loses at the medium or large size.
"""

import argparse
import ast
import copy
import fnmatch
import functools
import itertools
import json
import os
import random
import re
import runpy
import statistics
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sweep_cases import HELPERS, IN_A_LOOP, LOOP, ON_ARRAYS, UFUNCS, Data

import fuseir

SIZES = {"small": 1 << 12, "medium": 1 << 18, "large": 1 << 22}
BAR = 0.8
# Any wrapper costs something, which shows beside `x.T` or `len(x)`. A loss of no more than this is counted apart.
CALL_SECONDS = 0.5e-6
BATCH_SECONDS, ROUNDS, MORE_ROUNDS = 0.0005, 2, 5  # the last for what seems to lose
LONG_SECONDS = 0.003  # such a call is timed once, unless it seems to lose
# After a product, the threads of NumPy's BLAS spin on the other cores for a while.
SPIN_SECONDS, SHORTEST_THREADED = 0.15, 20e-6
MODULES = "cmath collections copy dataclasses functools itertools math operator random typing"
MODULES += " scipy.fft scipy.linalg scipy.special scipy.stats"


class Case(NamedTuple):
    name: str
    bodies: list[str]  # of a function; the first that NumPy takes is used
    label: str


def listed_functions() -> list[str]:
    page = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "supported_functions.py"))["page"]()
    return list(dict.fromkeys(re.findall(r"`([\w.]+(?:\[\])?)`", page[page.index("\n## ") :])))


def _prelude() -> str:
    return "".join(f"import {module}\n" for module in MODULES.split()) + "import numpy as np\n" + HELPERS


def _ufunc_template(name: str, namespace: dict[str, Any]) -> str | None:
    root, *path = name.split(".")
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), path, namespace.get(root))
    return UFUNCS.get(found.nin) if isinstance(found, np.ufunc) else None


def cases_of(names: list[str]) -> Iterator[Case]:
    def in_a_loop(code: str) -> str:
        *first, last = code.split("; ")
        return LOOP.format(body="\n    ".join([*first, f"total += {last}"]))

    namespace: dict[str, Any] = {}
    exec(_prelude(), namespace)
    for name in names:
        alone = [template for template, users in ON_ARRAYS if name in users.split()]
        looped = [template for template, users in IN_A_LOOP if name in users.split()]
        if not (alone or looped) and (template := _ufunc_template(name, namespace)):
            alone = [template]
        for templates, body_of in ((alone, "return {}".format), (looped, in_a_loop)):
            for template in templates:
                codes = template.format(f=name, m=name.rpartition(".")[2]).split(" | ")
                yield Case(name, [*map(body_of, codes)], codes[0])


def define(body: str, folder: Path) -> tuple[Callable[..., Any], list[str]]:
    """A function with this body, in a file of its own, and the names of its parameters."""
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    parameters = sorted(used & {name for name in vars(Data) if not name.startswith("_")})
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=folder, delete=False) as file:
        file.write(f"{_prelude()}\n\ndef case({', '.join(parameters)}):\n{lines}")
    namespace = {"__name__": "__main__", "__file__": file.name}
    exec(compile(Path(file.name).read_text(), file.name, "exec"), namespace)
    return namespace["case"], parameters


def arguments(data: Data, parameters: list[str]) -> list[Any]:
    return [copy.deepcopy(getattr(data, name)) if name in Data.WRITTEN else getattr(data, name) for name in parameters]


def in_domain(case: Case, data: Data, folder: Path) -> tuple[Callable[..., Any], list[str]] | None:
    for body in case.bodies:
        function, parameters = define(body, folder)
        try:
            with np.errstate(all="raise" if len(case.bodies) > 1 else "ignore"):
                result = function(*arguments(data, parameters))
        except (TypeError, ValueError, ArithmeticError):
            continue
        if len(case.bodies) == 1 or not np.isnan(result).any():
            return function, parameters
    return None


def agrees(found: Any, expected: Any) -> bool:
    """Roughly. The tests hold results to the last bits; this only keeps a wrong one from counting as fast."""
    if isinstance(expected, np.random.Generator):
        return found.random() == expected.random()
    if isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(agrees, found, expected))
    if (kind := np.asarray(expected).dtype.kind) not in "fc":
        return np.array_equal(found, expected) if kind in "biu" else found == expected
    finite = np.abs(np.asarray(expected)[np.isfinite(expected)])
    return np.allclose(found, expected, rtol=1e-3, atol=1e-4 * finite.max(initial=0), equal_nan=True)


def seeded(function: Callable[..., Any], args: list[Any]) -> Any:
    np.random.seed(0)
    random.seed(0)
    return function(*args)


def is_right(name: str, plain: Callable[..., Any], compiled: Callable[..., Any], data: Data, names: list[str]) -> bool:
    theirs, ours = arguments(data, names), arguments(data, names)
    expected, found = seeded(plain, theirs), seeded(compiled, ours)
    is_unset = name in ("np.empty", "np.empty_like", "np.ndarray")
    return (is_unset or agrees(found, expected)) and agrees(ours, theirs)


def loses(plain: float, compiled: float) -> bool:
    return plain < BAR * compiled and compiled - plain > CALL_SECONDS


def race(functions: list[Callable[..., Any]], args: list[Any], clock: Callable[[], float]) -> list[float]:
    """The least seconds of a call of each. What seems to lose is timed afresh in pairs, since machines drift."""
    call = f"f({', '.join(f'a{at}' for at in range(len(args)))})"
    given = {f"a{at}": value for at, value in enumerate(args)}
    timers = [timeit.Timer(call, timer=clock, globals={**given, "f": function}) for function in functions]
    best = [timer.timeit(1) for timer in timers]

    def batch(side: int, repeats: int) -> float:
        number = 1 + int(BATCH_SECONDS / max(best[side], 1e-7))
        return min(timers[side].repeat(repeats, number)) / number

    for _, side in itertools.product(range(ROUNDS), range(2)):
        if best[side] <= LONG_SECONDS:
            best[side] = min(best[side], batch(side, 1))
    if best[0] >= 1.1 * BAR * best[1]:
        return best
    pairs: list[list[float]] = []
    for _ in range(MORE_ROUNDS):
        pairs.append([])
        for side in range(2):
            time.sleep(SPIN_SECONDS * (best[0] > SHORTEST_THREADED))
            pairs[-1].append(batch(side, 4))
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[MORE_ROUNDS // 2]


def measure(case: Case, sets: dict[str, Data], folder: Path, clock: Callable[[], float]) -> dict[str, Any] | None:
    """None if NumPy has no such function for this type."""
    sample = Data(next(iter(sets.values())).dtype, SIZES["small"])
    if not (defined := in_domain(case, sample, folder)):
        return None
    plain, parameters = defined
    compiled = fuseir.jit(plain)
    row: dict[str, Any] = {"is_right": is_right(case.name, plain, compiled, sample, parameters), "seconds": {}}
    for size, data in sets.items():
        compiled.forget()  # or each call would first be refused by the variants for the other sizes
        compiled(*arguments(data, parameters))
        row["seconds"][size] = race([plain, compiled], arguments(data, parameters), clock)
    findings = {"break": compiled.shared.breaks, "left alone": compiled.shared.left_alone}
    return row | {"note": ", ".join(note for note, found in findings.items() if found)}


def line_of(row: dict[str, Any]) -> str:
    cells = "".join(f"{plain / ours:8.2f}x{plain * 1e6:10.1f}" for plain, ours in row["seconds"].values())
    return f"{row['label'][:56]:57}{row['type']:8}{cells}  {row['note'] if row['is_right'] else 'WRONG RESULT'}"


def summarise(rows: list[dict[str, Any]]) -> bool:
    """Whether all is well."""
    failed = [row for row in rows if not row["is_right"]]
    print(f"\n{len({row['name'] for row in rows})} functions, {len(rows)} cases")
    for size in dict.fromkeys(size for row in rows for size in row["seconds"]):
        timed = [(row, *row["seconds"][size]) for row in rows if size in row["seconds"]]
        losers = [row for row, plain, ours in timed if loses(plain, ours)]
        tiny = sum(plain < BAR * ours for _, plain, ours in timed) - len(losers)
        mean = statistics.geometric_mean(plain / ours for _, plain, ours in timed)
        print(f"{size}: geometric mean {mean:.2f}x; {len(losers)} below {BAR}x, and {tiny} more by under", end=" ")
        print(f"{CALL_SECONDS * 1e6:.2f} us")
        failed += [row for row in losers if size != "small" and row not in failed]
    print(*map(line_of, failed), sep="\n")
    return not failed


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"], help="functions as the page names them; * is a wildcard")
    parser.add_argument("--types", default="float32,float64,int64")
    parser.add_argument("--sizes", default=",".join(SIZES), help="their names, or numbers of elements")
    parser.add_argument("--slice", default="1/1", help="K/N takes every Nth case, from the Kth")
    parser.add_argument("--save", type=Path, help="adds each row to this file, and skips those that it has")
    parser.add_argument("--busy", action="store_true", help="for a shared machine: one thread, and its CPU time")
    return parser.parse_args()


def main(options: argparse.Namespace, folder: Path) -> int:
    listed = listed_functions()
    if missing := set(listed) - {case.name for case in cases_of(listed)}:
        print(f"no case for {', '.join(sorted(missing))}")
    chosen = [name for name in listed if any(name == it or fnmatch.fnmatchcase(name, it) for it in options.names)]
    start, step = map(int, options.slice.split("/"))
    cases = list({case.label: case for case in cases_of(chosen)}.values())[start - 1 :: step]
    saved = options.save.read_text().splitlines() if options.save and options.save.exists() else []
    rows, sizes = [*map(json.loads, saved)], options.sizes.split(",")
    done = {(row["label"], row["type"]) for row in rows}
    print(" " * 65, *(f"{size:>8}  plain us" for size in sizes), sep=" ")
    for dtype in options.types.split(","):
        sets = {size: Data(np.dtype(dtype), SIZES.get(size) or int(size)) for size in sizes}
        for case in (case for case in cases if (case.label, dtype) not in done):
            if row := measure(case, sets, folder, time.thread_time if options.busy else time.perf_counter):
                rows.append({"name": case.name, "label": case.label, "type": dtype, **row})
                print(line_of(rows[-1]), flush=True)
                if options.save:
                    with options.save.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    if never_ran := {case.label for case in cases} - {row["label"] for row in rows}:
        print(f"NumPy takes none of these types in {', '.join(sorted(never_ran))}")
    has_gaps = missing or (never_ran and options.types.count(",") > 1)
    return int(not summarise(rows) or bool(has_gaps))


if __name__ == "__main__":
    given = parse_options()
    warnings.simplefilter("ignore")
    if given.busy:
        fuseir.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("FUSEIR_CACHE_DIR", scratch)
        sys.exit(main(given, Path(scratch)))
