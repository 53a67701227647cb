import numpy as np

from fuseir.runtime.host import can_run, current_target, named_target


def runnable_targets():
    """The CPU under test, and the one without FMA or f16 conversions, whose code differs most."""
    targets = {"current": current_target()}
    if can_run("x86-64-v2") and current_target().has_fma:
        targets["x86-64-v2"] = named_target("x86-64-v2")
    return targets


def assert_same_bits(got, expected, what, arrays):
    """Any NaN counts as any other."""
    assert got.dtype == expected.dtype, what
    wrong = np.zeros(len(got), bool)
    for a, b in ((got.real, expected.real), (got.imag, expected.imag)):
        wrong |= ((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b))
    shown = [([each[at] for each in arrays], got[at], expected[at]) for at in np.flatnonzero(wrong)[:5]]
    assert not shown, f"{what}: {wrong.sum()} wrong; (arguments, got, expected): {shown}"
