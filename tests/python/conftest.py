import pytest

from fuseir.dispatch.shared import SharedState


@pytest.fixture(autouse=True)
def weighs_gains(request, monkeypatch):
    """The arrays here are small, so most segments would be left in Python, untested. A mark asks for just that."""
    monkeypatch.setattr(SharedState, "weighs_gains", bool(request.node.get_closest_marker("weighs_gains")))
