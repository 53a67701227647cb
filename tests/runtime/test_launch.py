import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuseir.errors import FuseIRError
from fuseir.runtime import limits, threads
from fuseir.runtime.core import core
from fuseir.runtime.system import system
from tests.runtime.handwritten import CheckFailedError, counting
from tests.systems import posix_only


def launch(call, chunks, sleep=0):
    """Checks that each chunk ran once, and gives the threads that ran them."""
    visits = np.zeros((len(chunks), max(chunks) + 1, 2), np.int64)
    assert call(np.array([[count, sleep, -1] for count in chunks]), visits) == ()
    expected = np.arange(max(chunks) + 1) < np.array(chunks)[:, None]
    assert (visits[..., 0] == expected).all()
    return set(visits[..., 1][expected])


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_each_chunk_of_each_task_runs_once(count, set_threads):
    set_threads(count)
    call, rng = counting(), np.random.default_rng(count)
    for _ in range(300):
        assert len(launch(call, rng.choice([0, 1, 2, 5, 40], rng.integers(1, 6)).tolist())) <= count


def test_sleeping_workers_wake_and_stopped_ones_are_replaced(set_threads):
    set_threads(4)
    call = counting()
    for pause in (lambda: time.sleep(0.02), core().function("fuseir_stop_workers")) * 2:
        pause()
        assert any(len(launch(call, [16], sleep=2000)) == 4 for _ in range(200))


def test_a_thread_can_keep_its_calls_to_itself(set_threads):
    set_threads(4)
    with threads.single_threaded(), ThreadPoolExecutor(1) as other:
        assert launch(counting(), [16], sleep=500) == {threading.get_ident()}
        assert other.submit(threads.get_num_threads).result() == 4
    assert threads.get_num_threads() == 4


@pytest.mark.parametrize("count", [1, 3])
def test_a_failing_chunk_ends_the_launch(count, set_threads):
    set_threads(count)
    call, visits = counting(), np.zeros((1, 3000, 2), np.int64)
    with pytest.raises(CheckFailedError) as raised:
        call(np.array([[3000, 1000, 2]]), visits)
    assert raised.value.args[0] == 7
    assert visits[..., 0].sum() < 3000
    launch(call, [10])


def test_eight_threads_launch_at_once(set_threads):
    set_threads(3)
    call = counting()
    with ThreadPoolExecutor(8) as pool:
        used = list(pool.map(lambda at: launch(call, [at % 7 + 1, 30], sleep=at % 50 == 0), range(1000)))
    assert len(set().union(*used)) > 3


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (-2, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_a_bad_thread_count_is_an_error(count, error):
    with pytest.raises(error, match="number of threads"):
        threads.set_num_threads(count)


def test_the_environment_sets_the_thread_count(monkeypatch):
    monkeypatch.setenv("FUSEIR_NUM_THREADS", " 5 ")
    assert limits.default_threads() == 5
    for text in ("0", "two", "-1"):
        monkeypatch.setenv("FUSEIR_NUM_THREADS", text)
        with pytest.raises(FuseIRError, match="FUSEIR_NUM_THREADS"):
            limits.default_threads()


@posix_only
@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("2:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "500", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 1),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 16),
        ("", {}, 16),
    ],
)
def test_cgroup_quotas_limit_the_threads(membership, files, cpus, tmp_path, monkeypatch):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(system, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    assert limits.usable_cpus() == cpus
