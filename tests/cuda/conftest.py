"""These tests run in the simulator, or with `--gpu` on a real GPU."""

import sys

import pytest

from fuseir.runtime.cuda.driver import current_driver
from tests.cuda import simulated_cupy


@pytest.fixture(autouse=True)
def is_real(request, monkeypatch):
    monkeypatch.delenv("FUSEIR_DEVICE", raising=False)
    monkeypatch.setenv("FUSEIR_CUDA_SIMULATOR", "0" if request.config.getoption("gpu") else "1")
    return request.config.getoption("gpu")


@pytest.fixture
def simulator(is_real):
    return pytest.skip("it looks inside the simulator") if is_real else current_driver().simulator


@pytest.fixture
def cupy(is_real, monkeypatch):
    if is_real:
        return pytest.importorskip("cupy")
    monkeypatch.setitem(sys.modules, "cupy", simulated_cupy)
    return simulated_cupy


@pytest.fixture
def torch(is_real):
    return pytest.importorskip("torch") if is_real else pytest.skip("it needs a GPU")
