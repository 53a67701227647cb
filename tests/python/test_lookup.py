"""Attributes, operators and breaks follow Python's rules, whatever changes between calls."""

from pathlib import Path

import pytest

import fuseir
from tests.python.changing import check, scripts
from tests.python.support import noise
from tests.python.test_shortcuts import warmed

FILES = sorted(Path(__file__).with_name("scripts").glob("*.txt"))
SCRIPTS = {f"{file.stem}: {name}": source for file in FILES for name, source in scripts(file.read_text()).items()}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name):
    check(name, SCRIPTS[name])


def test_a_jitted_function_keeps_its_attributes():
    def speed(x):
        return x * 2

    speed.unit, speed.function = "m/s", "not the compiler's"
    jitted = fuseir.jit(speed, strict=True)
    assert jitted.unit == "m/s" and jitted(noise(3)).tolist() == speed(noise(3)).tolist()


def test_a_class_used_inside_is_watched_natively(monkeypatch):
    class Base:
        def __init__(self, x):
            self.x = x

        def apply(self):
            return self.x * 2

    class Layer(Base):
        pass

    x = noise(3)
    jitted = warmed(lambda x: Layer(x).apply(), x)
    monkeypatch.setattr(Layer, "apply", lambda self: -self.x, raising=False)
    assert jitted(x).tolist() == (-x).tolist()
