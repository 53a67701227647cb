"""However the work is cut into chunks, every element is computed once and no bit depends on the thread count."""

import numpy as np
import pytest

import fuseir
from fuseir.runtime import threads


@pytest.fixture
def thread_counts():
    before = threads.get_num_threads()
    yield (1, 2, 5)
    fuseir.set_num_threads(before)


@pytest.mark.parametrize("shape", [(1, 300_007), (3, 100_003), (17, 20_011), (20_011, 17)])
def test_few_long_rows_are_updated_once(shape, thread_counts):
    program = fuseir.compile("""
    func @f(%x: f64[N, M], %step: f64[N, 1]) {
      %root = sqrt %step
      %y = add %x, %root
      %new = commit %x, %y
      return
    }""")
    step = np.arange(1.0, shape[0] + 1)[:, None]
    for count in thread_counts:
        fuseir.set_num_threads(count)
        program(x := np.zeros(shape), step)
        np.testing.assert_array_equal(x, np.broadcast_to(np.sqrt(step), shape))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_sums_are_accurate_and_do_not_depend_on_threads(dtype, axes, thread_counts):
    program = fuseir.compile(f"func @f(%x: {dtype}[N, M]) {{\n %s = reduce_sum %x {{axes = {axes}}}\n return %s\n}}")
    x = (0.1 + np.random.default_rng(0).random((3001, 1003)) * 1e-3).astype(f"float{dtype[1:]}")
    results = []
    for count in thread_counts:
        fuseir.set_num_threads(count)
        results.append(program(x))
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], x.astype(np.longdouble).sum(tuple(axes)), rtol=2 * np.finfo(x.dtype).eps)


def test_a_row_divided_by_its_own_first_element(thread_counts):
    def normalise(x):
        x /= x[:, :1]

    x = np.random.default_rng(0).random((2, 400_000)) + 1
    expected = x / x[:, :1]
    fuseir.jit(normalise, strict=True)(x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("count", [0, 1, 17, 256, 257, 1000])
def test_roots_put_off_for_a_batch_land_in_their_places(count, thread_counts):
    program = fuseir.compile("""
    func @f(%x: f64[N, 1, 32], %y: f64[M, 32]) {
      %gaps = sub %x, %y
      %squares = square %gaps
      %sums = reduce_sum %squares {axes = [2]}
      %largest = reduce_max %gaps {axes = [2]}
      %roots = sqrt %sums
      %distances = add %roots, %largest
      return %distances
    }""")
    x, y = (np.random.default_rng(0).integers(-9, 9, shape).astype(float) for shape in ((3, 1, 32), (count, 32)))
    for each in thread_counts:
        fuseir.set_num_threads(each)
        np.testing.assert_array_equal(program(x, y), np.sqrt(np.square(x - y).sum(2)) + (x - y).max(2))
