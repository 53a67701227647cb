"""Threads, forks, signals and exits. What could take a process down runs in one of its own."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fuseir
from fuseir.ir.convention import Convention
from fuseir.runtime import entry, host, objects
from tests.systems import posix_only

PRELUDE = """
import os, pickle, signal, sys, threading, time
import numpy as np
import fuseir

def scaling(factor):
    return fuseir.compile(f"func @f(%x: f64[N]) {{ %y = mul %x, {factor}  %s = reduce_sum %y  return %y, %s }}")

def wait_for(child):
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

x = np.ones(1 << 19)
"""


def run_script(folder, body, **environment):
    """Gives what it printed. It must end by itself, with nothing to complain of."""
    path = folder / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(body))
    search = os.pathsep.join([str(Path(fuseir.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"FUSEIR_NUM_THREADS": "3", "PYTHONPATH": search} | environment
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=90, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def normalised(x, factor):
    y = x * factor
    return y - y.max(axis=-1, keepdims=True)


def test_eight_threads_start_the_runtime_compile_and_call_at_once(tmp_path):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    start = threading.Barrier(8)

    def work(number):
        start.wait()
        programs = [(factor, scaling(factor)) for factor in (number, 9)]
        return all(program(x)[1] == factor * x.size for _ in range(10) for factor, program in programs)

    with ThreadPoolExecutor(8) as pool:
        print(*pool.map(work, range(8)))
    """
    assert run_script(tmp_path, script, FUSEIR_CACHE_DIR=str(tmp_path / "cache")) == ["True"] * 8


def test_eight_threads_share_one_function(set_threads):
    set_threads(3)
    compiled, start = fuseir.jit(normalised, strict=True), threading.Barrier(8)

    def work(number):
        x = np.random.default_rng(number).random((300, 200 + number), [np.float32, np.float64][number % 2])
        start.wait()
        return all(np.array_equal(compiled(x, step + 0.5), normalised(x, step + 0.5)) for step in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


@posix_only
def test_a_forked_child_calls_and_compiles(tmp_path):
    script = """
    import warnings
    twice, matrix = scaling(2), np.ones((200, 200))
    product = fuseir.compile("func @f(%a: f64[N, N]) { %c = matmul %a, %a  return %c }")

    def fork_and_work():
        if child := os.fork():
            return wait_for(child)
        signal.alarm(60)
        is_right = twice(x)[1] == 2 * x.size and scaling(3)(x)[1] == 3 * x.size and product(matrix).min() == 200
        os._exit(0 if is_right else 1)

    kept = twice(x)
    fork_and_work()  # idle workers, which Python must not warn of

    def keep_busy(work):
        while not is_over:
            work()

    warnings.simplefilter("ignore", DeprecationWarning)
    is_over, factors = False, iter(range(10, 10**6))
    works = [lambda: twice(x), lambda: scaling(next(factors))]
    others = [threading.Thread(target=keep_busy, args=[work]) for work in works]
    for thread in others:
        thread.start()
    for _ in range(5):
        fork_and_work()
    is_over = True
    print(twice(x)[1] == kept[1])
    """
    assert run_script(tmp_path, script) == ["True"]


def test_compiled_functions_pickle():
    x = np.arange(6.0).reshape(2, 3)
    program = fuseir.compile("func @f(%x: f64[N, M]) { %y = neg %x  return %y }")
    compiled = fuseir.jit(normalised)
    before = program(x), compiled(x, 2.0)
    program, compiled = pickle.loads(pickle.dumps((program, compiled)))
    np.testing.assert_array_equal((program(x), compiled(x, 2.0)), before)


ENDLESS = {
    "scalars": """
      %y = while 1 test (%k) { %go = ne %k, 0  yield %go } do (%k) { %next = mul %k, 3  yield %next }""",
    "kernels": """
      %y = for %x {index = i, stop = 1000000000000000} do (%c) { %d = sqrt %c  yield %d }""",
    "few_elements": """
      %few = slice %x {starts = [0], sizes = [8]}
      %y = for %few {index = i, stop = 1000000000000000} do (%c) { %d = sqrt %c  yield %d }""",
    "library": """
      %y = for %x {index = i, stop = 1000000000000000} do (%c) { %d = sort %c  yield %d }""",
    "many_rows": """
      %column = reshape %x {shape = [N, 1]}
      %gaps = pow %column, %x
      %y = reduce_max %gaps {axes = [1]}""",
    "one_sum": """
      %column = reshape %x {shape = [N, 1]}
      %gaps = pow %column, %x
      %y = reduce_sum %gaps""",
}


def test_ctrl_c_stops_endless_work(tmp_path):
    """The signal comes from another Python thread, which could not send it if the GIL were kept."""
    script = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, body in {ENDLESS!r}.items():
        program = fuseir.compile(f"func @f(%x: f64[N]) {{{{ {{body}}  return %y }}}}")
        try:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            program(x)
        except KeyboardInterrupt:
            print(name)
    print(scaling(2)(x)[1] == 2 * x.size)
    """
    assert run_script(tmp_path, script) == [*ENDLESS, "True"]


@posix_only
def test_a_signal_handler_may_call_compiled_code_and_return(tmp_path):
    script = """
    twice, sums = scaling(2), []
    looping = fuseir.compile('''func @f(%x: f64[N], %n: i64[]) {
      bind %n {name = n}
      %y = for %x {index = i, stop = n} do (%c) { %d = add %c, 1  yield %d }
      return %y }''')
    signal.signal(signal.SIGALRM, lambda *_: sums.append(twice(x)[1]))
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    y = looping(x, 1500)
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(y.min(), y.max(), set(sums) == {2 * x.size})
    """
    assert run_script(tmp_path, script) == ["1501.0", "1501.0", "True"]


def test_exit_is_clean_with_results_alive_and_daemons_running(tmp_path):
    script = f"""
    import atexit
    twice = scaling(2)
    endless = fuseir.compile("func @f(%x: f64[N]) {{ " + {ENDLESS["kernels"]!r} + " return %y }}")
    cycle = [twice, twice(x), twice(x[:3])]
    cycle.append(cycle)
    atexit.register(lambda: print(twice(x)[1] == 2 * x.size))

    def keep_calling():
        while True:
            twice(x)

    threading.Thread(target=keep_calling, daemon=True).start()
    threading.Thread(target=endless, args=[x], daemon=True).start()
    time.sleep(0.05)
    """
    assert run_script(tmp_path, script) == ["True"]


def test_a_second_process_compiles_nothing(tmp_path):
    script = """
    from llvmlite import binding
    emit, emitted = binding.TargetMachine.emit_object, []
    binding.TargetMachine.emit_object = lambda *arguments: emitted.append(1) or emit(*arguments)

    @fuseir.jit(strict=True)
    def layer(a):
        return np.maximum(a @ a, 0).sum()

    print(layer(np.ones((20, 20))), scaling(2)(x[:4])[1], layer.cache_info().compiles, bool(emitted))
    """
    runs = [run_script(tmp_path, script, FUSEIR_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2)]
    assert runs == [["8000.0", "8.0", "1", "True"], ["8000.0", "8.0", "0", "False"]]


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropped_programs_give_their_code_back():
    table = f'@table = constant [60000 x i8] c"{"x" * 60000}"'
    code = objects.compile_object(f"{table}\ndefine i32 @run(ptr %frame) {{ ret i32 0 }}", host.host_target())

    def load_and_drop(count):
        for _ in range(count):
            assert entry.load(code, Convention((), ()), fail=None, library=None)() == ()
        return resident_bytes()

    before = load_and_drop(100)
    assert load_and_drop(1000) - before < 1000 * 3000


def test_importing_loads_no_llvm(tmp_path):
    assert run_script(tmp_path, "print('llvmlite.binding' in sys.modules)") == ["False"]
