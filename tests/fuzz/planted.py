"""Shows that the fuzzer can fail: plants bugs in the compiler, one at a time, and fuzzes until each is caught.

python -m tests.fuzz.planted
"""

import random
import sys
from unittest import mock

from fuseir.codegen.cpu.loops import LoopWriter
from fuseir.ops.elementwise import add
from fuseir.passes.cpu import lanes
from fuseir.passes.fusion import inline
from fuseir.passes.fusion.share import Sharing
from fuseir.passes.liveness import Liveness
from fuseir.passes.loops import independence
from tests.fuzz import nests, programs
from tests.fuzz.prober import Prober
from tests.fuzz.variations import unoptimised

_MOST_PROGRAMS = 2000


def loops_are_shared_across_dependences():
    return mock.patch.object(Sharing, "_conflicts", lambda *_: iter(()))


def loops_are_shared_despite_an_offset():
    trip_axes = Sharing._trip_axes

    def without_offsets(*arguments):
        return {axis: at - at.terms.get((), 0) for axis, at in trip_axes(*arguments).items()}

    return mock.patch.object(Sharing, "_trip_axes", without_offsets)


def a_write_is_fused_with_reads_of_what_it_overwrites():
    return mock.patch.object(inline, "reads_ahead_safely", lambda *_: True)


def tails_are_skipped():
    trips = LoopWriter.trips

    def vectors_only(self, loop, body, start, stop):
        end = self.end_of_whole(start, stop, loop.widths[0])
        with self.unless_empty(start, end):
            trips(self, loop, body, start, end)

    return mock.patch.object(LoopWriter, "trips", vectors_only)


def tails_run_on_to_a_whole_vector():
    trips = LoopWriter.trips

    def rounded_up(self, loop, body, start, stop):
        if loop.is_innermost and loop.start == 0:
            width = loop.widths[0]
            stop = self.integers.op("and", self.integers.op("add", stop, str(width - 1)), str(-width))
        trips(self, loop, body, start, stop)

    return mock.patch.object(LoopWriter, "trips", rounded_up)


def a_buffer_is_reused_while_it_is_live():
    return mock.patch.object(Liveness, "is_read_after", lambda *_: False)


def trips_are_independent_despite_an_offset():
    are_apart = independence._Trips._are_apart

    def without_offsets(self, *touches):
        a, b = (each._replace(at=tuple(at - at.terms.get((), 0) for at in each.at)) for each in touches)
        return are_apart(self, a, b)

    return mock.patch.object(independence._Trips, "_are_apart", without_offsets)


def any_carried_integer_is_a_sum():
    return mock.patch.object(independence, "combiner_of", lambda loop, at: None if _is_float(loop, at) else add)


def _is_float(loop, at):
    return loop.results[at].type.dtype.kind == "f"


def lanes_give_up_after_they_have_written():
    return mock.patch.object(lanes, "_may_fail_after_a_store", lambda *_: False)


BUGS_IN_NESTS = [
    trips_are_independent_despite_an_offset,
    any_carried_integer_is_a_sum,
    lanes_give_up_after_they_have_written,
]
BUGS = [
    loops_are_shared_across_dependences,
    loops_are_shared_despite_an_offset,
    a_write_is_fused_with_reads_of_what_it_overwrites,
    tails_are_skipped,
    tails_run_on_to_a_whole_vector,
    a_buffer_is_reused_while_it_is_live,
    *BUGS_IN_NESTS,
]


def hunt(bug):
    """The first program that runs wrongly with the bug and rightly without. A compiler's own assertion is no catch."""
    planted, sound = Prober([unoptimised, bug]), Prober([unoptimised])
    try:
        for seed in range(_MOST_PROGRAMS):
            text = (nests if bug in BUGS_IN_NESTS else programs).random_case(random.Random(seed)).text()
            if (finding := planted(text)) and "raised" not in finding.kind and not sound(text):
                return f"caught by program {seed + 1}: {finding}"
    finally:
        planted.close()
        sound.close()
    return None


if __name__ == "__main__":
    verdicts = {}
    for bug in BUGS:
        verdicts[bug] = hunt(bug)
        print(f"{bug.__name__.replace('_', ' ')}: {verdicts[bug] or 'NOT CAUGHT'}", flush=True)
    sys.exit(not all(verdicts.values()))
