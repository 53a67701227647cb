"""`%` on a string, with objects that have their own text."""

import enum

import pytest

from tests.python.support import agrees, noise


class Mode(enum.IntEnum):
    FAST = 1

    def __str__(self):
        return "fast"


class Level(enum.Enum):
    LOW = 1

    def __repr__(self):
        return "low"


@pytest.mark.parametrize("template", ["%s %s", "%r %d", "%a|%-8s", "%d%% %5.2f", "%10.3s %r"])
def test_each_conversion_asks_for_its_own_text(template):
    def labelled(x):
        return x * 2, template % (Mode.FAST, 3)

    agrees(labelled, (noise(4),))


@pytest.mark.parametrize("template", ["%r %s", "%s %r", "%*s"])
def test_an_object_with_its_own_repr(template):
    def labelled(x):
        return x * 2, template % (3, Level.LOW)

    agrees(labelled, (noise(4),), strict=False)
