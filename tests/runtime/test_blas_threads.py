"""Products obey the thread limit with any BLAS that can be held, and leave its own setting as the user made it."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest

from fuseir.ir.types import DType
from fuseir.runtime import blas
from tests.runtime.handwritten import multiplying
from tests.runtime.test_processes import run_script

threadpoolctl = pytest.importorskip("threadpoolctl")


def blas_counts():
    return [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]


pytestmark = pytest.mark.skipif(not blas_counts(), reason="this BLAS has no thread count")


@contextmanager
def products_in_another_thread():
    call, (a, c), is_over = multiplying(DType.F64), np.ones((2, 300, 300)), threading.Event()

    def keep_multiplying():
        while not is_over.is_set():
            call(a, a, c)

    (thread := threading.Thread(target=keep_multiplying)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def test_threadpoolctl_never_sees_a_hold_or_loses_its_limit():
    blas.products()
    controller = threadpoolctl.ThreadpoolController().select(user_api="blas")
    with controller.limit(limits=2):
        expected = blas_counts()
        with products_in_another_thread():
            for _ in range(30):
                with controller.limit(limits=1):
                    assert set(blas_counts()) == {1}
                assert blas_counts() == expected
        assert blas_counts() == expected


def test_one_thread_does_a_whole_product(tmp_path):
    """`threadpoolctl` is imported last here, and the process's time shows any other thread that works."""
    script = """
    product = fuseir.compile("func @f(%a: c128[N, N]) { %c = matmul %a, %a  return %c }")
    a = np.ones((450, 450), complex)
    product(a)
    import threadpoolctl
    before = threadpoolctl.threadpool_info()
    time.sleep(0.3)  # the threads of a new OpenBLAS spin for a while
    start = time.process_time(), time.thread_time()
    for _ in range(10):
        product(a)
    everyone, own = time.process_time() - start[0], time.thread_time() - start[1]
    print(everyone < 1.5 * own, threadpoolctl.threadpool_info() == before)
    """
    assert run_script(tmp_path, script, FUSEIR_NUM_THREADS="1") == ["True", "True"]
