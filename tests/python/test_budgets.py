"""What a first call may spend on compiling, and the inputs that need no further compilation."""

import gc
import itertools
import linecache
import math
import weakref

import numpy as np
import pytest

import fuseir
from fuseir.frontend.breaks import segments
from fuseir.frontend.model import budget
from fuseir.ir.convention import Convention
from fuseir.ir.printer import to_text
from fuseir.pipeline import Compilation, Options
from tests.python.support import agrees, captured, noise, programs


def written(body):
    source, namespace = f"def f(x):\n{body}    return x\n", {"np": np}
    name = f"<generated {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]


def reasons(function, *args):
    return " ".join(map(str, fuseir.explain(function, *args).breaks))


def area(a, b, depth):
    middle = (a + b) / 2
    if depth == 0 or abs(np.sin(a) + np.sin(b) - 2 * np.sin(middle)) < 1e-3:
        return (b - a) * np.sin(middle)
    return area(a, middle, depth - 1) + area(middle, b, depth - 1)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "_ALLOWANCE", 150_000)


def test_a_trace_that_would_not_end_runs_in_python(small_budget):
    def integral(ends):
        return area(ends[0], ends[1], 20)

    with pytest.warns(fuseir.FallbackWarning, match="would take too long"):
        assert not programs(agrees(integral, (np.array([0.5, 1.5]),), strict=False))
    assert "would take too long" in reasons(integral, np.array([0.5, 1.5]))


def test_a_program_that_is_costly_to_build_runs_in_python_unless_strict(small_budget):
    function = written("    x = np.cumsum(x) / x.sum()\n" * 15)
    assert "would take too long" in reasons(function, noise(9))
    assert programs(agrees(function, (noise(9),))) == 1


def test_a_derivative_has_no_budget(small_budget):
    function = written("    x = np.cumsum(x) / x.sum()\n" * 15)
    gradient = fuseir.grad(lambda x: function(x)[0])
    gradient(noise(9))
    assert programs(gradient) == 1


def test_segments_share_one_budget_and_each_call_has_its_own(small_budget):
    function = written(("    x = np.cumsum(x) / x.sum()\n" * 3 + "    print(end='')\n") * 8)
    jitted = agrees(function, (noise(9000),), strict=False)
    assert 0 < (first := programs(jitted)) < 8
    jitted(noise(9000, dtype=np.float32))
    assert programs(jitted) == 2 * first


def test_checks_in_sequence_take_linear_effort():
    check = "    if x[{0}] > 0:\n        x = x * 1.01\n    else:\n        raise ValueError('item {0}')\n"
    function = written("".join(map(check.format, range(150))))
    calls = [(noise(150),), (noise(150) * (np.arange(150) != 70),)]
    assert programs(agrees(function, *calls, strict=False, raises=True)) == 1


def test_nested_checks_take_no_exponential_effort():
    tests = "".join(f"{'    ' * (at + 1)}if x[{at}] > 0:\n" for at in range(18))
    raises = "".join(f"{'    ' * at}raise ValueError\n" for at in range(18, 0, -1))
    function = written(f"{tests}{'    ' * 19}return x * 2\n{raises}")
    assert programs(agrees(function, (noise(18),), (-noise(18),), strict=False, raises=True)) == 1


@pytest.mark.parametrize("start", ["", "    x = x[x > 0.6]\n"])
def test_the_sizes_of_strided_joins_stay_short(start):
    function = written(start + "    x = np.concatenate([x[::2], x[1::2]])\n" * 14)
    assert len(to_text(fuseir.trace(function, noise(50)).function)) < 30_000
    agrees(function, (noise(50),), (noise(37),))


def test_a_chain_of_reshapes_keeps_its_indices_short():
    function = written("    x = x.reshape(2, -1).T.ravel()\n" * 12)
    traced = fuseir.trace(function, noise(64)).function
    assert len(Compilation(traced, Convention.of(traced), Options()).trees) < 30_000
    agrees(function, (noise(64),))


def test_a_bound_past_64_bits_needs_one_variant():
    assert programs(agrees(lambda x: (x[: 2**70], x * 2**70), (noise(5),), (noise(6),))) == 1


def layer(x, w, b):
    centred = x - x.mean(axis=-1, keepdims=True)
    return x + np.tanh(centred / centred.std(axis=-1, keepdims=True) @ w + b)


def by_item(x, layers):
    for each in layers:
        x = layer(x, **each)
    return x


def by_index(x, layers):
    for i in range(len(layers)):
        x = layer(x, **layers[i])
    return x


def by_key(x, layers):
    named = {f"layer{at}": each for at, each in enumerate(layers)}
    for name in named:
        if name != "layer7" and isinstance(name, str) and name[0] in "klm" and len(name):
            x = layer(x, **named[name])
    return x


def by_name(x, layers):
    named = {f"layer{at}": each for at, each in enumerate(layers)}
    for i in range(len(named)):
        x = layer(x, **named[f"layer{i}"])
    return x


@pytest.mark.parametrize(("network", "most"), [(by_item, 1), (by_index, 1), (by_key, 1), (by_name, 2)])
def test_the_body_of_a_long_loop_over_layers_is_compiled_once(network, most):
    layers = [{"w": noise(64, 64, seed=k) / 640, "b": noise(64, seed=k) / 100} for k in range(120)]
    assert 1 <= programs(agrees(network, (noise(64, 64), layers), strict=False)) <= most
    assert "120 trips" in reasons(network, noise(64, 64), layers)
    assert not reasons(network, noise(64, 64), layers[:6])


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_a_table_over_two_strings_is_not_unrolled():
    def common_length(a, b):
        best = np.zeros((len(a) + 1, len(b) + 1), np.int64)
        for i in range(len(a)):
            for j in range(len(b)):
                best[i + 1, j + 1] = max(best[i, j + 1], best[i + 1, j], best[i, j] + (a[i] == b[j]))
        return best[-1, -1]

    jitted = agrees(common_length, ("acgt" * 6, "gatc" * 6), strict=False)
    assert jitted.shared.budget.spent < budget._ALLOWANCE / 2


# Lists of numbers


def test_a_traced_module_takes_each_number_of_a_nested_list():
    rows = noise(12, 10).tolist()
    assert len(fuseir.trace(lambda rows: np.asarray(rows).sum(), rows).function.params) == 120


def test_nested_lists_are_one_input():
    def means(rows):
        return np.asarray(rows).mean(axis=0)

    rows = noise(500, 60).tolist()
    assert len(captured(means, rows).params) == 1
    assert programs(agrees(means, (rows,), (rows[:300],))) == 1


@pytest.mark.parametrize("holder", [list, tuple])
def test_a_loop_over_nested_lists_is_compiled_once(holder):
    def length(points):
        return sum(np.hypot(x, y) for x, y in points) + points[-1][0] * len(points[0]), type(points[0])

    assert programs(agrees(length, *(([*map(holder, noise(n, 2).tolist())],) for n in (3000, 70)))) == 1


def test_rows_keep_their_identity():
    def changed(rows, i):
        rows[i][0] = 7.0
        return np.array(rows)

    rows = noise(12, 9).tolist()
    assert fuseir.jit(lambda rows, i: rows[i], strict=True)(rows, 3) is rows[3]
    assert fuseir.jit(lambda rows: [row for row in rows if len(row)], strict=True)(rows)[3] is rows[3]
    agrees(lambda rows: rows[2] is rows[2], (rows,))
    agrees(changed, (rows, 2))


def test_nested_lists_that_are_no_array():
    rows = noise(12, 9).tolist()
    ragged, mixed = [*rows, [1.0]], [*rows[1:], [1] * 9]
    agrees(lambda rows: np.array(rows) * 2, (rows,), (ragged,), (mixed,), strict=False, raises=True)
    agrees(lambda rows: (rows[3][2] + len(rows[-1]), rows[0][0] in rows), (rows,), (ragged,))


def test_a_store_to_a_row_shows_in_the_nested_list():
    def nudged(rows, row):
        old, row[0] = row[0], 5.0
        total = np.array(rows).sum()
        row[0] = old
        return total

    rows = noise(12, 9).tolist()
    agrees(nudged, (rows, rows[3]))


def test_a_list_of_another_length_needs_one_more_variant():
    def embed(tokens, table):
        return np.tanh(table[tokens] + table[range(len(tokens))]).sum(axis=0)

    table = noise(50, 8)
    assert programs(agrees(embed, *((list(range(length)), table) for length in range(2, 30)))) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.zeros(n) + x[0],
        lambda x, n: np.ones([2] * len(n)).transpose([at - 2 for at in n]),
        lambda x, n: (n, n[-1], n[1:], n + n, n * 2, sum(n), max(n), sorted(n), tuple(n), 3 in n, n == [2, 3]),
        lambda x, n: math.prod(n),
        lambda x, n: [x * each for each in n],
        lambda x, n: np.split(x, sorted(n)),
        lambda x, n: np.select([x > 1] * len(n), n, np.float32(1)),
        lambda x, n: np.array([100 * each for each in n], np.uint8),
    ],
)
def test_a_list_of_varying_length_is_still_a_list(function):
    agrees(function, (noise(6), [2]), (noise(6), [3, 2]), (noise(6), [2, 4, 3]), strict=False, raises=True)


def test_a_number_that_does_not_fit_raises():
    agrees(lambda n: np.array(n, np.uint8), ([1],), ([1, 2],), ([1, 300],), raises=True)


@pytest.mark.parametrize("bound", [False, True])
def test_grad_lets_go_of_data(bound):
    class Model:
        def loss(self, w):
            return np.sum(w * self.data)

    def gradient(data):
        model = Model()
        model.data = data
        return fuseir.grad(model.loss if bound else lambda w: np.sum(w * data))(noise(5))

    data = noise(5)
    alive = weakref.ref(data)
    np.testing.assert_array_equal(gradient(data), data)
    del data
    gc.collect()
    assert alive() is None


@pytest.mark.filterwarnings("ignore::fuseir.FallbackWarning")
def test_splitting_a_long_function_is_charged(small_budget, monkeypatch):
    splits, split = [], segments.split
    monkeypatch.setattr(segments, "split", lambda *args: splits.append(args) or split(*args))
    agrees(written("    id(x)\n    x = x * 0.5 + x * x - 1\n" * 80), (np.ones(2),), strict=False)
    assert len(splits) <= 3


def test_taking_the_items_of_a_long_sequence_is_charged(small_budget):
    def pairs(x):
        return x * len(list(itertools.product([1.0] * 100, [2.0] * 100)))

    assert "would take too long" in reasons(pairs, np.ones(2))
