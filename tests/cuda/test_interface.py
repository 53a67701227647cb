"""`device=`, its environment variable, its errors, and what a call asks of the driver."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuseir
from fuseir.cli.main import main
from tests.python.support import assert_same, normal

EXAMPLES = Path(__file__).parents[2] / "examples"


def scaled(x):
    return x * (2 / x.sum())


def with_svd(x):
    return np.linalg.svd(x * 2, compute_uv=False) + 1


def test_the_variable_sets_the_default(simulator, monkeypatch):
    monkeypatch.setenv("FUSEIR_DEVICE", "cuda")
    before = simulator.launches
    fuseir.jit(scaled, device="cpu")(normal(9))
    assert simulator.launches == before
    fuseir.jit(scaled)(normal(9))
    assert simulator.launches == before + 2


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "", 0])
def test_an_unknown_device(device):
    with pytest.raises(fuseir.DeviceError, match="device cannot be"):
        fuseir.jit(scaled, device=device)


def test_a_gpu_that_is_not_there():
    with pytest.raises(fuseir.DeviceError, match="no GPU number 99"):
        fuseir.jit(print, device="cuda:99")()


def test_a_missing_driver_is_an_error(monkeypatch):
    monkeypatch.setenv("FUSEIR_CUDA_SIMULATOR", "0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "fuseir", "run", str(EXAMPLES / "chain.fuse"), "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "CUDA" in done.stderr
    assert "NVIDIA GPU" in done.stderr


def test_ptx_and_reports_need_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr("fuseir.runtime.cuda.driver.current_driver", None)
    assert main(["dump", str(EXAMPLES / "chain.fuse"), "--device", "cuda", "--stage", "asm"]) == 0
    ptx = capsys.readouterr().out
    assert ptx.count(".entry") == 1
    assert "ld.global.nc.v4" in ptx or "ld.global.nc.v2.b64" in ptx
    assert fuseir.explain(fuseir.jit(scaled, device="cuda"), normal(9)).kernels == 2
    assert main(["inspect", str(EXAMPLES / "chain_matmul.fuse"), "--device", "cuda", "--grad", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["kernels"] <= 4


@pytest.mark.parametrize("command", ["run --check", "bench --dim N=64", "opt --passes fuse", "dump --stage loops"])
def test_commands(command):
    name, *options = command.split()
    assert main([name, str(EXAMPLES / "softmax.fuse"), "--device", "cuda", *options]) == 0


def test_a_routine_is_a_break_that_is_named():
    x = normal(5, 4)
    jitted = fuseir.jit(with_svd, device="cuda")
    assert_same(jitted(x), with_svd(x))
    (found,) = fuseir.explain(jitted, x).breaks
    assert "linalg.svd has no code for a GPU" in str(found)
    with pytest.raises(fuseir.UnsupportedError, match="svd"):
        fuseir.jit(with_svd, device="cuda", strict=True)(x)


def test_writes_before_a_failed_index_come_back():
    def function(x, at):
        x += 1
        return x[at]

    x = np.zeros(10)[::2]
    with pytest.raises(IndexError):
        fuseir.jit(function, device="cuda", strict=True)(x, np.array([1, 5]))
    assert x.base.tolist() == [1, 0] * 5


def test_results_are_as_numpy_lays_them_out():
    x = np.asfortranarray(normal(5, 70))
    doubled, total, row = fuseir.jit(lambda x: (x * 2, x.sum(), x[1]), device="cuda")(x)
    assert doubled.flags.f_contiguous
    assert doubled.flags.owndata
    assert type(total) is np.float64
    assert row.base is x


def test_memory_that_runs_out():
    jitted = fuseir.jit(lambda n: np.arange(n).cumsum()[::-1].cumsum()[-1], device="cuda", strict=True)
    with pytest.raises(MemoryError, match="GPU"):
        jitted(2**38)
    assert jitted(4) == 10


def test_nothing_is_left_on_the_device(simulator):
    jitted = fuseir.jit(lambda x, at: scaled(x)[at], device="cuda", strict=True)
    jitted(normal(9000), np.array([1]))
    fuseir.clear_caches()
    jitted(normal(9000), np.array([1]))
    simulator.cuCtxSynchronize()
    live = len(simulator.allocations)
    with pytest.raises(IndexError):
        jitted(normal(9000), np.array([9000]))
    simulator.cuCtxSynchronize()
    assert len(simulator.allocations) == live


def test_the_disk_cache_holds_the_kernels():
    def function(x):
        return np.cbrt(x) - 17

    first, second = (fuseir.jit(function, device="cuda") for _ in range(2))
    assert np.array_equal(first(normal(5)), second(normal(5)))
    assert second.cache_info().compiles == 0


def test_a_program_keeps_its_device_when_pickled(simulator):
    program = pickle.loads(pickle.dumps(fuseir.compile(EXAMPLES / "softmax.fuse", device="cuda:1")))
    x, before = normal(3, 512, dtype=np.float32), simulator.launches
    assert_same(program(x), fuseir.interpret(program.module, x))
    assert simulator.launches == before + 1
