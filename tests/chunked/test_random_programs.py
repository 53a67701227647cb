"""Random tensor IR, on random chunks, against the interpreter on whole arrays.

The stages are interpreted too, so this tests the partitioning alone, and quickly.
For a long run: python -m tests.chunked.test_random_programs FIRST LAST
"""

import random
import sys
from collections import Counter
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest

from fuseir import interpreter
from fuseir.chunked import ChunkedCall
from fuseir.chunked.tasks import Kernel
from fuseir.errors import BoundsError, FuseIRError, UnsupportedError
from fuseir.ir.convention import Convention
from fuseir.ir.verifier import verify
from fuseir.pipeline import Options
from tests.fuzz.programs import random_case


def interpreted(kernel, *arguments):
    function, _ = kernel._local
    verify(function)
    return tuple(each[()] for each in interpreter.evaluate(function, arguments))


def chunked(draw, array):
    def along(extent):
        cuts = sorted(draw.randint(0, extent) for _ in range(draw.choice([0, 1, 2, 3])))
        return tuple(np.diff([0, *cuts, extent]).tolist())

    return da.from_array(array.copy(), tuple(map(along, array.shape))) if draw.random() < 0.75 else array.copy()


def outcome_of(seed):
    draw = random.Random(seed)
    case = random_case(draw)
    arrays = case.arguments({name: draw.randint(1, 9) for name in case.function.dims})
    if not arrays or max(array.size for array in arrays) > 5000:
        return "skipped"
    function, arguments, expected = case.function, [chunked(draw, array) for array in arrays], None
    try:
        expected = interpreter.evaluate(function, arrays)
    except BoundsError:
        pass
    except FuseIRError:
        return "skipped"
    remote = [at for at, each in enumerate(arguments) if isinstance(each, da.Array)]
    try:
        call = ChunkedCall(function, Convention.of(function, arrays), remote, Options())
        call.partition(arguments)
        with mock.patch.object(Kernel, "__call__", interpreted), dask.config.set(scheduler="sync"):
            found = dask.compute(*call(*arguments), *arguments)
    except UnsupportedError as error:
        return error.message
    except BoundsError:
        assert expected is None
        return "agrees"
    assert expected is not None
    for got, wanted in zip(found, [*expected, *arrays], strict=True):
        tolerance = 200 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    return "agrees"


@pytest.mark.fuzz
def test_random_programs():
    assert Counter(map(outcome_of, range(120)))["agrees"] > 60


if __name__ == "__main__":
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            counts[outcome_of(seed)] += 1
        except Exception as error:
            print(seed, repr(error)[:200])
    print(*(f"{count:6} {what}" for what, count in counts.most_common()), sep="\n")
