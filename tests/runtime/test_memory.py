import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuseir.ir.convention import Passing
from fuseir.ir.types import DType
from fuseir.runtime import limits, memory
from fuseir.runtime.core import core
from tests.runtime.handwritten import allocating, new_bytes

MIB = 1 << 20


@pytest.fixture(autouse=True)
def empty_pool():
    memory.release()
    yield
    memory.release()


def test_blocks_of_every_size_are_aligned_and_apart():
    sizes = [0, *(2**bits + change for bits in range(23) for change in (-1, 0, 1))]
    for _ in range(2):  # fresh, then from the pool
        blocks = [new_bytes(size) for size in sizes]
        for mark, block in enumerate(blocks):
            assert block.ctypes.data % 64 == 0
            block[:] = mark
        assert all((block == mark).all() for mark, block in enumerate(blocks))
        del blocks, block


def test_a_large_block_returns_when_its_last_view_dies():
    block = new_bytes(3 * MIB)
    address, view = block.ctypes.data, block[5:]
    del block
    assert memory.pooled_bytes() == 0
    del view
    assert memory.pooled_bytes() == 3 * MIB
    again = new_bytes(3 * MIB - 100)
    assert (again.ctypes.data, memory.pooled_bytes()) == (address, 0)


def test_the_pool_is_bounded_and_gives_way_to_new_sizes(monkeypatch):
    monkeypatch.setattr(core().word("fuseir_pool_limit"), "value", 16 * MIB)
    blocks = [new_bytes(2 * MIB) for _ in range(20)]
    del blocks
    assert memory.pooled_bytes() == 16 * MIB
    new_bytes(15 * MIB)
    assert memory.pooled_bytes() == 15 * MIB
    new_bytes(32 * MIB)
    assert memory.pooled_bytes() == 15 * MIB
    memory.release()
    assert memory.pooled_bytes() == 0


def test_large_blocks_start_at_different_places_in_a_page():
    blocks = [new_bytes(4 * MIB) for _ in range(8)]
    assert len({block.ctypes.data % 4096 for block in blocks}) == 8


@pytest.mark.parametrize(("before", "after"), [(10, 100_000), (100_000, 10), (3 * MIB, 5 * MIB)])
def test_a_result_can_be_resized_and_pickled(before, after):
    block = new_bytes(before)
    block[:] = 7
    block.resize(after, refcheck=False)
    expected = np.where(np.arange(after) < before, 7, 0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(block)), expected)


def test_threads_never_get_the_same_block():
    call = allocating(Passing(DType.U8, (0,)))

    def churn(mark):
        for _ in range(200):
            (block,) = call(50_000, 50_000)
            block[:] = mark
            assert block.min() == block.max() == mark

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(churn, range(8)))


def test_the_pool_takes_only_a_part_of_a_limit_on_address_space(monkeypatch):
    resource = pytest.importorskip("resource")
    unlimited = (resource.RLIM_INFINITY,) * 2
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (80 * MIB, -1) if kind == resource.RLIMIT_AS else unlimited)
    assert limits.pooled_bytes() == 10 * MIB
