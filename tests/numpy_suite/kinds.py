"""Sorts the failures of tests under `jit` into kinds. Only a test's first failure is seen."""

import re
import tomllib
import traceback
from pathlib import Path
from typing import NamedTuple

SAME = "same"
REFERENCES = "references"
WARNING = "warning"
WORDING = "wording"
ROUNDING = "rounding"
PLAIN = "plain"  # it is skipped, or fails without `jit` too
SLOW = "slow"
DIED = "died"
OTHER = "other"
ALLOWED = (SAME, REFERENCES, WARNING, WORDING, ROUNDING, PLAIN)
KINDS = (*ALLOWED, SLOW, DIED, OTHER)

# Searched for in the message, and in the test's lines on the way to the failure.
SIGNS = {
    WORDING: r"Regex pattern did not match|AssertionError: \".*\" does not match \"",
    WARNING: r"DID NOT WARN.*RuntimeWarning|category(,| is) RuntimeWarning",
    REFERENCES: r"refcount|references or is referenced",
}
REVIEWED = tomllib.loads(Path(__file__).with_name("reviewed.toml").read_text(encoding="utf-8"))


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


def classify(name, error, file):
    message = " ".join(f"{type(error).__name__}: {error}".split())
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f"line {frames[-1].lineno}: " if frames else ""
    return Outcome(kind_of(name, " ".join([message, *(frame.line for frame in frames)])), place + message[:300])


def kind_of(name, evidence):
    function = name.partition("[")[0].rpartition(".tests.test_")[2]
    signs = {kind: tests[function] for kind, tests in REVIEWED.items() if function in tests}
    return next((kind for kind, sign in (*signs.items(), *SIGNS.items()) if re.search(sign, evidence)), OTHER)
