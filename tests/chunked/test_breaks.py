"""At a break, Python code gets NumPy's answers from Dask arrays: values, writes and views."""

import types
import warnings
from random import Random

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage

import fuseir
from fuseir.chunked import agreeing
from fuseir.chunked.tracked import Tracked, tracking

pytestmark = pytest.mark.filterwarnings(
    "ignore::dask.array.PerformanceWarning", "ignore::fuseir.FallbackWarning", "error:.*a fault in the compiler"
)
X = np.random.default_rng(0).normal(size=(12, 6)).round(1)


def chunked(array=X, chunks=(5, 4)):
    return da.from_array(array.copy(), chunks)


def assert_same(found, expected):
    for one, other in zip(agreeing.leaves(found), agreeing.leaves(expected), strict=True):
        one, other = np.asarray(one), np.asarray(other)
        tolerance = 1e-5 if other.dtype.itemsize < 8 else 1e-12
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance, strict=True)


def write_through_a_view(x):
    y = x * 2
    middle = y[2:8]
    running = np.cumsum(x, axis=0)
    middle += running[:6]
    return y


def write_under_a_view(x):
    y = x * 2
    column, flat = y.T[1, ::-2], y.reshape(-1)
    y += np.cumsum(x, axis=0)
    return column * 1, flat * 1


def write_through_a_view_of_the_argument(x):
    rows = x[1::3]
    rows -= np.cumsum(x, axis=0)[:4]


def write_through_a_view_of_run_time_step(x, step=3):
    y = x + 1
    rows = y[::step]
    rows[:] = np.cumsum(x, axis=0)[0]
    return y


def write_to_a_copy(x):
    y = x * 2
    flat = y[:, :3].reshape(-1)
    flat += np.cumsum(x, axis=0)[-1, 0]
    return y, flat


def write_under_rare_views(x):
    y = x * 2
    views = np.broadcast_to(y[0], (2, 6)), np.diagonal(y), np.lib.stride_tricks.sliding_window_view(y, 3, axis=0)
    y += np.cumsum(x, axis=0)
    return [view + 0 for view in views]


def fill_a_diagonal(x):
    y = x @ x.T
    np.fill_diagonal(y, 0)
    return y


def sort_in_place(x):
    y = x + 1
    y[:, 1:3].sort(axis=0)
    return y * 2


def write_in_python(x):
    try:
        x[2:4] += 1
    finally:
        print(end="")
    return x.sum()


def shuffle(x):
    y = x + 1
    with warnings.catch_warnings(action="ignore"):
        np.random.default_rng(0).shuffle(y)
    return y


def write_to_each_row(x):
    y = x * 2
    for row in y:
        print(end="")
        row -= row.mean()
    return y


def write_in_a_library(x):
    y = x * 0
    scipy.ndimage.uniform_filter(x, 3, output=y[::-1])
    y.flat[3] = 7
    return y + 1


def write_under_a_conversion(x):
    y = x * 2
    corner = np.lib.stride_tricks.as_strided(y, (3, 3), (48, 8))
    print(end="")
    y += 1
    return corner + 0


def reshape_in_another_order(x):
    y = x.T * 2
    print(end="")
    copy, view = y.reshape(-1), y.T.reshape(-1)
    copy[0], view[1] = 98, 99
    return y


def reshape_with_gaps(x):
    left = x[:, :3]
    print(end="")
    left.reshape(-1)[0] = 99
    left[1] = 98


PROGRAMS = [
    shuffle,
    write_to_each_row,
    write_in_a_library,
    write_under_a_conversion,
    reshape_in_another_order,
    reshape_with_gaps,
    lambda x: np.searchsorted(np.sort(x[:, 0]), x[0]),
    write_through_a_view,
    write_under_a_view,
    write_through_a_view_of_the_argument,
    write_through_a_view_of_run_time_step,
    write_to_a_copy,
    write_under_rare_views,
    fill_a_diagonal,
    sort_in_place,
    write_in_python,
    lambda x: np.percentile(x[:, 0] * 2, 30),
    lambda x: np.percentile(x, [10, 75]),
    lambda x: np.pad(x, 7, "reflect"),
    lambda x: np.linalg.svd(x * 2, full_matrices=False),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_with_a_break(program):
    compiled = fuseir.jit(program)
    for _ in range(2):
        x, real = chunked(), X.copy()
        found, expected = compiled(x), program(real)
        assert Tracked not in map(type, agreeing.leaves((found, x)))
        assert_same(x if found is None else (found, x), real if found is None else (expected, real))


def test_a_write_through_a_slice_stays_lazy():
    def fail(block):
        raise AssertionError("a chunk was computed")

    x = chunked()
    assert type(fuseir.jit(write_through_a_view)(x.map_blocks(fail, meta=x._meta))) is da.Array


def test_gathering_warns():
    with pytest.warns(da.PerformanceWarning, match="percentile gathers") as caught:
        fuseir.jit(lambda x: np.percentile(x * 2, 30))(chunked())
    assert {each.filename for each in caught} == {__file__}


def test_arrays_are_found_in_containers_objects_and_closures():
    outer = chunked()[:, 2]

    def percentiles(table, model):
        print(end="")
        return np.percentile(table["x"][0], 30), np.percentile(model.x, 30), np.percentile(outer, 30)

    found = fuseir.jit(percentiles)({"x": [chunked()[:, 0]]}, types.SimpleNamespace(x=chunked()[:, 1]))
    assert_same(found, list(np.percentile(X[:, :3], 30, axis=0)))
    assert type(outer) is da.Array


def test_dasks_own_methods_and_functions_still_work():
    def tall(x):
        y = (x * 2).rechunk((3, 6)).persist()
        return da.linalg.svd(y)[1], y.map_blocks(np.negative), np.percentile(y.rechunk(2).ravel(), 30)

    assert_same(fuseir.jit(tall)(chunked()), (np.linalg.svdvals(2 * X), -2 * X, np.percentile(2 * X, 30)))


def test_an_exception_leaves_plain_arrays():
    x = chunked()
    with pytest.raises(np.linalg.LinAlgError):
        fuseir.jit(lambda x: np.linalg.cholesky(x[:6] * 0))(x)
    assert type(x) is da.Array


LAZY = """
x[::-1, 5:-99:-2]; x[3, None, ..., 1]; x[-99::-1]; x[4, 2]; x[x > 0]; x[x[:, 0] > 0]; x[:, np.array([5, 0, -1])]
x.T[1:]; np.moveaxis(x[None], 0, 2); x.reshape(4, 18); x.T.ravel(); np.squeeze(x[:1]); np.expand_dims(x, (0, 3))
2 ** x; x // 0.3; divmod(x, 0.5); -x < X; np.hypot(x, X[0]); x @ x.T; X.T @ x; x[x > 0].mean(); np.shape(x)
x[1:5, ::-2] = X[:4, :3]; x[::-1] = x; x[0] = 1; x[2, 3] = x[0, 0]; x[x > 0] = 0; x.T[2] += x[:, 0]; x[3:3] += 1
y = x.reshape(8, 9); y[1] *= 2 => y; y = x[::2].ravel(); y += 1 => y; y = x[0]; x -= 1 => y; y = x[0, 0]; y += 1 => y
y = (x.T + 1).ravel(); y += 1 => y
np.clip(x, -0.5, 0.5); x.clip(0); np.clip(x, None, X[0]); np.take(x, [5, 0, -1], axis=1); x[0].take(np.array([2, 2]))
np.round(x * 0.37, 2); np.diff(x); np.roll(x, 2, 0); np.vstack([x, X]); np.nan_to_num(x); np.triu(x); np.nanmean(x, 0)
w = X.copy(); y = x.clip(min=w); w[:] = 9 => y
y = np.clip(x.T, 0, 1); y.ravel()[0] = 9 => y; y = np.roll(x, 0, 0); y += 1 => y; y = x.repeat(1, 0); y += 1 => y
np.add(x, 1, out=x); y = x.astype(np.float32); y += x => y; w = X.copy(); y = x + w; w[:] = 0 => y
"""
GATHERED = """
np.argmax(x > 0); np.quantile(x, 0.3); np.histogram(x[0], 3); np.unique(x * np.nan); x[0, None, [1, 2]]; np.sort(x)
x[(x[:, 0] > 0).astype(int)]; np.add.reduce(x); np.add.at(x, [0, 0], 1); np.copyto(x[1:], x[:-1]); x.fill(2)
np.take(x, [7, 70]); np.take(x, [9], 1, mode="wrap"); np.clip(x, 0, 1, out=x)
np.put(x.T, [1, 20], 5); x[[1, 1], [2, 2]] = [3, 4]; x.ravel("F"); x.tolist(); np.cumsum(x, 0, out=x)
y = np.split(x, 2)[1]; y += 1 => y; y = x.diagonal(); x += 1 => y; y = x.real; y *= 2 => y; w = X.copy(); w -= x => w
y = x.view(np.int64); y[0] = 0 => y; y = np.flip(x); y[0] = 0 => y; np.add(x, 1, out=x, where=X > 0); x[x > 0].var()
"""


def snippets(text):
    """A statement or an expression. One that starts by assigning to `y` or `w` runs on to `=> result`."""
    for line in text.strip().splitlines():
        parts = iter(line.split("; "))
        for part in parts:
            while part.startswith(("y =", "w =")) and "=>" not in part:
                part += f"; {next(parts)}"
            yield part


def run(snippet, x):
    names = {"np": np, "x": x, "X": X.copy()}
    statements, _, result = snippet.partition(" => ")
    if not result and not any(sign in snippet for sign in (" = ", " += ")):
        statements, result = "", snippet
    exec(statements, names)
    found = eval(result or "None", names)
    return x if found is None else (found, x)


@pytest.mark.parametrize("snippet", list(snippets(LAZY)))
def test_what_stays_lazy(snippet):
    x = chunked()
    with tracking([x]), warnings.catch_warnings(action="error", category=da.PerformanceWarning):
        found = run(snippet, x)
    assert_same(found, run(snippet, X.copy()))


@pytest.mark.parametrize("snippet", list(snippets(GATHERED)))
def test_what_runs_in_numpy(snippet):
    x = chunked()
    with tracking([x]):
        found = run(snippet, x)
    assert_same(found, run(snippet, X.copy()))


@pytest.mark.parametrize(
    "snippet",
    [
        "x[12]",
        "x[x.astype(int)[:, 0] + 20]",
        "x[:, np.array([6])]",
        "np.take(x, [6], axis=1)",
        "np.clip(x, X[:2], 1)",
        "x.reshape(5, -1)",
        "x[0] = X[:2]",
        "x[0] = X[0, :2]",
        "x += x[..., None]",
        "y = x.astype(int); y += x => y",
        "y = x.astype(np.int8); y[0] = 300 => y",
        "y = np.broadcast_to(x, (2, 12, 6)); y[0] = 1 => y",
    ],
)
def test_errors_are_numpys(snippet):
    with pytest.raises(Exception) as expected:
        run(snippet, X.copy())
    x = chunked()
    with tracking([x]), pytest.raises(expected.type):
        run(snippet, x)


WITH_ARGUMENTS = {
    "clip": [(0, 1), (None, 0.5), (1, None), (1, -1), (X[0], 300), (np.nan, 1), (np.float32(0), np.int64(1))],
    "round": [(), (1,), (-1,)],
    "around": [(), (2,)],
    "tril": [(), (2,), (-20,)],
    "triu": [(), (-3,), (20,)],
    "ptp": [(), (0,), ((0, 1),)],
    "outer": [(X[0],), (np.arange(4).reshape(2, 2),), (2,)],
    "append": [(1,), (X, 0), (X[:, :1], -1), ([1, 2],)],
    "repeat": [(2,), (3, 0), (0, 1), (1, -1), ([1, 2, 0, 1, 1, 1], 1)],
    "roll": [(5,), (-80,), (14, 0), ((1, -2), (0, 1)), (1, (0, 1)), ((1, 2), 0), ((1, 2), (0, 0)), (0, -1)],
    "isin": [([5, -10, 1],), (np.arange(40).reshape(4, 10),), (5,), ([],), ([0.5, np.nan],)],
    "union1d": [(np.arange(3),)],
    "digitize": [(np.array([-1, 0.5, 3]),), ([3, 1, 0],)],
}


def calls_of(name):
    if name in ("concatenate", "stack"):
        return [lambda x: getattr(np, name)([x, x[::-1]], axis=-1), lambda x: getattr(np, name)((x, np.ones(x.shape)))]
    if name in ("hstack", "vstack", "dstack"):
        return [lambda x: getattr(np, name)([x, x[::-1]]), lambda x: getattr(np, name)((x[0], np.ones(6, np.int16)))]
    if name in WITH_ARGUMENTS:
        function, arguments = getattr(np, name), WITH_ARGUMENTS[name]
        return [lambda x, each=each: function(x, *each) for each in arguments] + [
            lambda x, each=each: function(x[:, 0], *each) for each in arguments[:1]
        ]
    special = {
        "isclose": [lambda x: np.isclose(x, x[::-1], atol=0.3), lambda x: np.isclose(X, x, equal_nan=True)],
        "unique": [np.unique, lambda x: np.unique(x, return_counts=True)],
        "histogram": [lambda x: np.histogram(x, [-1, 0, 2]), lambda x: np.histogram(x, 5, (-1, 1), weights=x * 0.5)],
        "bincount": [lambda x: np.bincount(np.ravel(x != 0) * 3), lambda x: np.bincount((x[0] != 0) * 2, x[1] != 0)],
        "extract": [lambda x: np.extract(x != 0, x), lambda x: np.extract(X > 0, x)],
        "quantile": [lambda x: np.quantile(x, 0.3, 0), lambda x: np.quantile(x[0], 0.3, 0)],
        "percentile": [lambda x: np.percentile(x, 30, axis=-1), lambda x: np.percentile(x[0], 30, axis=0)],
        "argmin": [np.argmin, lambda x: np.argmin(x, 0), lambda x: x[:, 1].argmin()],
        "argmax": [np.argmax, lambda x: np.argmax(x, -1), lambda x: x[:, 1].argmax()],
        "angle": [np.angle, lambda x: np.angle(x, deg=True)],
        "diff": [np.diff, lambda x: np.diff(x, axis=0), lambda x: np.diff(x[:1], axis=0)],
        "astype": [lambda x: x.astype(np.complex64)],
        "copy": [lambda x: x.copy(), np.copy],
        "flatten": [lambda x: x.T.flatten()],
        "where": [lambda x: np.where(x != 0, x, 1), np.where],
        "dot": [lambda x: np.dot(x, x.T), lambda x: x.dot(x[0]), lambda x: np.dot(x[None], x.T[None])],
        "matmul": [lambda x: x.T @ x, lambda x: x[:, 0] @ x, lambda x: x[None] @ x[0]],
        "empty_like": [lambda x: np.shape(np.empty_like(x))],
    }
    if name.startswith("fft."):
        function = getattr(np.fft, name[4:])
        options = {"axes": (1, 2)} if name[-1] in "2n" else {"n": 5}
        return [function, lambda x: function(x[:, :4].reshape(12, 2, 2), **options)]
    if name in special:
        return special[name]
    choices = {
        "axis": [0, -1, (0, 1)][: 2 if "cum" in name else 3],
        "keepdims": [True],
        "dtype": [np.int16],
        "ddof": [1],
    }
    options = [{}, *({key: value} for key in agreeing.RULES[name].keywords for value in choices[key])]
    return [lambda x, each=each: getattr(np, name)(x, **each) for each in options]


def is_defined(name, real):
    if real.dtype == complex:
        return name not in ("digitize", "histogram", "quantile", "percentile", "fft.rfft", "fft.rfft2", "fft.rfftn")
    return not (real.dtype == bool and name in ("ptp", "round", "around", "quantile", "percentile"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", agreeing.RULES)
def test_each_listed_call_agrees(name):
    special = np.where(X > 1.2, np.nan, np.where(X < -1.5, -np.inf, X))
    for real in (X > 0, (X * 50).astype(np.int8), X.astype(np.float32), special, X + 1j * X[::-1]):
        for chunks in ((5, 4), ((5, 0, 7), 6)) if is_defined(name, real) else ():
            for call in calls_of(name):
                x = chunked(real, chunks)
                with tracking([x]):
                    found = call(x)
                assert_same(found, call(real))


@pytest.mark.filterwarnings("error::dask.array.PerformanceWarning")
def test_what_dask_gets_right_is_not_gathered():
    def summary(x):
        counts, _ = np.histogram(x[x < 1], 4, (-2, 2))
        by_rows = np.fft.irfft(np.fft.rfft(x)), np.quantile(x, 0.3, axis=0), np.digitize(x, [0, 1])
        return counts, x[x > 1.4].max(), np.bincount((x[:, 0] > 0) * 1), np.unique(x), by_rows

    assert_same(fuseir.jit(summary)(chunked(chunks=(2, 6))), summary(X))


def random_view(random, array):
    def bound():
        return random.choice([None, None, random.randint(-8, 8)])

    key = tuple(slice(bound(), bound(), random.choice([None, 2, -1, -3])) for _ in array.shape[: random.randint(0, 2)])
    views = [lambda x: x[key], lambda x: x[key], lambda x: x.T, lambda x: x.reshape(-1), np.ravel, np.flip]
    views += [lambda x: x[None], lambda x: x[..., ::2]]
    return random.choice([*views, lambda x: x[-1]] if array.size and array.ndim > 1 else views)


@pytest.mark.parametrize("seed", range(20))
def test_random_writes_through_random_views(seed):
    random, x = Random(seed), chunked()
    pairs = [(x, X.copy())]
    with tracking([x]):
        for step in range(10):
            lazy, real = random.choice(pairs)
            view = random_view(random, real)
            if step % 3 < 2:
                pairs.append((view(lazy), view(real)))
            for array in (lazy, real) if step % 3 == 2 else ():
                view(array)[...] += step
    assert_same(*zip(*pairs, strict=True))
