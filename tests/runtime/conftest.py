import pytest

from fuseir.runtime import threads


@pytest.fixture
def set_threads():
    before = threads.get_num_threads()
    yield threads.set_num_threads
    threads.set_num_threads(before)


@pytest.fixture(params=[False, True], ids=["native", "portable"])
def portable(request):
    return request.param
