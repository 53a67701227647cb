"""Calls with arrays that are on the GPU already."""

import numpy as np
import pytest

import fuseir
from tests.python.support import assert_same, normal

TABLE = np.arange(4.0)
UPDATE = "func @f(%x: f64[N], %y: f64[N], %k: f64[]) {\n %a = mul %y, %k\n %b = commit %x, %a\n return %a\n}"


def step(x, rate):
    x -= rate * np.tanh(x)
    return x * x, x.sum(), len(x)


def test_cupy_arrays_stay_where_they_are(cupy):
    jitted, host = fuseir.jit(step, strict=True), normal(70, 3)
    x = cupy.asarray(host)
    for _ in range(2):
        (squares, total, length), want = jitted(x, 0.5), step(host, 0.5)
        assert type(squares) is type(total) is cupy.ndarray
        assert_same((squares.get(), total.get()[()], length, x.get()), (*want, host))
    assert_same(jitted(host.copy(), 0.5), step(host, 0.5))


def test_a_call_neither_copies_nor_waits(cupy, simulator):
    jitted, x = fuseir.jit(lambda x: x / np.sqrt(1 + (x * x).sum()), strict=True), cupy.asarray(normal(5000))
    jitted(x)
    before = simulator.launches, simulator.waits
    jitted(x)
    assert (simulator.launches, simulator.waits) == (before[0] + 2, before[1])


def test_layouts_and_views(cupy):
    def function(x):
        y = x + 1
        return y, y[1:, ::-1], x.T[2], x, y[y > 1]

    host = normal(9, 70)
    x = cupy.asarray(host)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[1:, ::-3]):
        given = view(x)
        found = fuseir.jit(function, strict=True)(given)
        want = function(view(host))
        assert_same([each.get() for each in found], list(want))
        assert [each.strides for each in found] == [each.strides for each in want]
        assert found[3] is given
        found[1][...] = 0
        assert not found[0].get()[1:].any()


def test_arguments_that_overlap(cupy):
    def function(a, b):
        a += b
        a *= b

    host = normal(50)
    x = cupy.asarray(host)
    for first, second in [(slice(0, 20), slice(25, 45)), (slice(1, None), slice(-1)), (slice(9), slice(9))]:
        fuseir.jit(function, strict=True)(x[first], x[second])
        function(host[first], host[second])
        assert_same(x.get(), host)


def test_a_list_that_outgrows_its_capacity(cupy):
    def function(x):
        found = []
        while x[0] < 300:
            x[0] += 1
            found.append(x[0])
        return np.array(found)

    assert fuseir.jit(function, strict=True)(cupy.asarray(np.zeros(2))).get().tolist() == list(range(1, 301))


def test_a_replayed_call_writes_once(cupy):
    class Counter:
        calls = 0

    def function(x, counter, divisor):
        x[...] = np.add(x, 1)
        counter.calls += 1
        return 1 // divisor

    x, counter = cupy.asarray(np.zeros(3)), Counter()
    with pytest.raises(ZeroDivisionError):
        fuseir.jit(function)(x, counter, 0)
    assert (x.get().tolist(), counter.calls) == ([1, 1, 1], 1)


def test_a_pullback(cupy):
    host = normal(70)
    result, pullback = fuseir.vjp(lambda x: (np.sin(x), x * 2), cupy.asarray(host))
    (found,) = pullback((cupy.asarray(host), None))
    assert_same((result[0].get(), found.get()), (np.sin(host), np.cos(host) * host))


def test_work_goes_on_the_current_stream(cupy):
    jitted, stream = fuseir.jit(lambda x: x.sum() + x, strict=True), cupy.cuda.Stream(non_blocking=True)
    with stream:
        x = cupy.asarray(np.zeros(100_000))
        for _ in range(3):
            x[...] = 1
            x = jitted(x)
        assert (x.get() == 100_001).all()


def test_the_functions_own_arrays_are_copied_in(cupy):
    assert fuseir.jit(lambda x: x + TABLE, strict=True)(cupy.asarray(TABLE)).get().tolist() == [0, 2, 4, 6]


def test_mixed_devices(cupy):
    add, x = fuseir.jit(lambda a, b: a + b), cupy.asarray(TABLE)
    add(x, x)
    with pytest.raises(fuseir.DeviceError, match="CuPy on GPU 0 and NumPy on the CPU"):
        add(x, TABLE)
    with pytest.raises(fuseir.DeviceError, match="different devices"):
        fuseir.compile(UPDATE)(x, TABLE, 1.0)
    with pytest.raises(fuseir.DeviceError, match="for the CPU"):
        fuseir.jit(step, device="cpu")(x, 1.0)


def test_a_second_gpu(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("it needs two GPUs")
    add, x = fuseir.jit(lambda a, b: a + b), cupy.asarray(TABLE)
    with cupy.cuda.Device(1):
        y = cupy.asarray(TABLE)
    assert (add(x, x).data.device_id, add(y, y).data.device_id) == (0, 1)
    with pytest.raises(fuseir.DeviceError, match="GPU 0 and CuPy on GPU 1"):
        add(x, y)


def test_a_program(cupy):
    program, x = fuseir.compile(UPDATE), cupy.asarray(TABLE)
    assert program(x, cupy.asarray(TABLE), 2.0).get().tolist() == x.get().tolist() == [0, 2, 4, 6]
    program(x[1:], x[:-1], 3.0)
    assert x.get().tolist() == [0, 0, 6, 12]
    with pytest.raises(fuseir.ShapeError, match="argument %y"):
        program(x, x[1:], 1.0)
    assert fuseir.explain(program, x, x, 1.0).kernels == 1
    assert program(TABLE.copy(), TABLE, 1.0).tolist() == TABLE.tolist()


def test_a_break_runs_in_cupy(cupy):
    def function(x):
        return np.linalg.inv(x + 3) * 2

    host = normal(70, 70)
    jitted = fuseir.jit(function)
    assert_same(jitted(cupy.asarray(host)).get(), function(host), tolerance=1e-8)
    assert "GPU" in str(fuseir.explain(lambda x: np.linalg.inv(x), cupy.asarray(host)).breaks[0])


def test_a_gradient(cupy):
    host = normal(70)
    assert_same(fuseir.grad(lambda x: np.sin(x).sum())(cupy.asarray(host)).get(), np.cos(host))


def test_tensors(torch):
    jitted, host = fuseir.jit(step, strict=True), normal(70, 3, dtype=np.float32)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.from_numpy(host).cuda()
        (squares, total, length), want = jitted(x.T, 0.5), step(host.T, 0.5)
        assert squares.is_cuda
        assert squares.stride() == (1, 3)
        assert_same((squares.cpu().numpy(), total.cpu().numpy()[()], length, x.cpu().numpy()), (*want, host))
        row, backwards, variance = fuseir.jit(lambda x: (x[1], x[::-1], x.var()))(x)
        assert row.data_ptr() == x[1].data_ptr()
        assert_same((backwards.cpu().numpy(), variance.item()), (host[::-1], host.var().item()), tolerance=1e-5)


def test_tensors_that_cannot_be_used(torch, cupy):
    x, add = torch.ones(3, 3, device="cuda"), fuseir.jit(lambda a, b: a + b)
    with pytest.raises(fuseir.DeviceError, match="detach"):
        add(x, x.clone().requires_grad_())
    with pytest.raises(fuseir.DeviceError, match="bfloat16"):
        add(x, x.bfloat16())
    with pytest.raises(fuseir.DeviceError, match="different devices"):
        add(x, cupy.ones(3))
    add(x, x)
    with pytest.raises(fuseir.FuseIRError):
        add(x, x.cpu())
    with pytest.raises(fuseir.UnsupportedError, match="compile whole"):
        fuseir.jit(lambda x: np.linalg.inv(x))(x)
