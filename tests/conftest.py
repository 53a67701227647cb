import os
import tempfile

from hypothesis import HealthCheck, settings

from fuseir.pipeline import Compilation

Compilation.verifies = True

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=20_000)
settings.load_profile("quick")


def pytest_configure(config):
    """Tests neither read nor fill the user's disk cache."""
    cache = tempfile.TemporaryDirectory(prefix="fuseir-tests-", ignore_cleanup_errors=True)
    os.environ["FUSEIR_CACHE_DIR"] = cache.name
    config.add_cleanup(cache.cleanup)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/cuda on a real GPU, in place of the simulator")
