"""The examples do what they say."""

import runpy
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import fuseir

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / name))


@pytest.mark.parametrize("step", ["adam_step", "lamb_step"])
def test_the_network_learns(step):
    names = example("train_network.py")
    losses = names["train"](names[step])
    assert losses[-1] < 0.1 * losses[0]


def test_the_lstm_learns():
    losses = example("lstm.py")["train"]()
    assert losses[-1] < 0.1 * losses[0]


def test_optical_flow_finds_the_motion_and_saves_a_picture(tmp_path):
    names = example("optical_flow.py")
    flow = names["optical_flow"](*names["frames"](), 200)
    np.testing.assert_allclose(flow[:, 40:56, 40:56].mean(axis=(1, 2)), names["MOTION"], atol=0.1)
    assert np.abs(flow[:, 4:12, 4:12]).max() < 0.05
    names["save_png"](tmp_path / "flow.png", names["colours"](flow))
    picture = (tmp_path / "flow.png").read_bytes()
    assert struct.unpack(">2I", picture[16:24]) == (96, 96)
    assert len(zlib.decompress(picture[41:-16])) == 96 * (1 + 96 * 3)


def test_scipy_finds_the_minimum():
    np.testing.assert_allclose(example("minimize.py")["minimize"](np.zeros(20)).x, 1, atol=1e-3)


def test_scipy_fits_the_curve():
    names = example("curve_fit.py")
    values, errors = names["fit"]()
    assert np.all(np.abs(values - names["TRUTH"]) < 4 * errors)
    assert errors.max() < 0.01


def test_scipy_integrates_the_stiff_system():
    found = example("stiff_ode.py")["integrate"]()
    np.testing.assert_allclose(found.y[:, -1], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-5)
    assert found.njev > 0
    assert len(found.t) < 500


def test_the_custom_gradient():
    names, x = example("custom_gradient.py"), np.array([1.0, 8.0, 27.0])
    np.testing.assert_allclose(names["first"](x), x ** (-2 / 3) / 3)
    np.testing.assert_allclose(names["second"](x), -2 / 9 * x ** (-5 / 3))


def test_the_gradient_in_text():
    a, b, c, w = np.random.default_rng(0).uniform(0.1, 1, (4, 128, 128)).astype(np.float32)
    found = fuseir.compile(fuseir.grad(fuseir.parse(EXAMPLES / "gradient.fuse")))(a, b, c, w)
    t = a + b + c
    by_y = 2 * (np.sqrt(t) + t @ w) / t.size
    np.testing.assert_allclose(found, by_y * 0.5 / np.sqrt(t) + by_y @ w.T, rtol=1e-4)


def test_the_loop_over_tensors():
    inputs = np.random.default_rng(0).standard_normal((4, 2, 3), np.float32)
    states = fuseir.compile(EXAMPLES / "tensor_loop.fuse")(inputs)
    assert not states[0].any()
    np.testing.assert_allclose(states[1:], np.tanh(states[:-1] + inputs), rtol=1e-5)
