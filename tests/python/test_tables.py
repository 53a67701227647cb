"""pandas and xarray. A result is what the library gives, whether it is compiled or a break."""

import copy
import warnings

import numpy as np
import pytest

import fuseir
from tests.python.support import assert_same, noise, programs

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")


def assert_alike(got, want):
    assert type(got) is type(want)
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif isinstance(want, (pd.Series, pd.DataFrame)):
        (pd.testing.assert_series_equal if want.ndim == 1 else pd.testing.assert_frame_equal)(got, want, rtol=1e-6)
        assert got.attrs == want.attrs
    elif isinstance(want, xr.DataArray):
        assert_same(got.values, want.values)
        xr.testing.assert_identical(got.copy(data=want.values), want)
        assert (list(got.coords), got.encoding) == (list(want.coords), want.encoding)
    elif not isinstance(want, xr.Dataset):
        assert_same(got, want)


def agrees(function, *calls, strict=True):
    jitted = fuseir.jit(function, strict=strict)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with warnings.catch_warnings(action="ignore"):
            assert_alike((jitted(*ours), ours), (function(*theirs), theirs))
    return jitted


def by_name(*functions):
    return pytest.mark.parametrize("function", functions, ids=lambda f: f"line{f.__code__.co_firstlineno}")


def table(n=6):
    columns = {"a": noise(n), "b": noise(n, seed=1) - 1, "k": np.arange(n) - 2, "f": noise(n, dtype="f4"), "s": "text"}
    made = pd.DataFrame(columns, index=pd.Index(np.arange(n)[::-1], name="id"))
    made.loc[2, "b"], made.attrs = np.nan, {"source": ["a file"]}
    return made


def accumulate(t):
    total = t["a"] * 0
    same = total
    for i in range(len(t)):
        total += t["b"] * t["a"].iloc[i]
    return total, same is total, sum(each for each in t["k"])


def replace_a_column(t):
    before = t["a"]
    doubled = before * 2
    values = doubled.values
    doubled += 1
    t["a"] = doubled
    return before, values, t["a"], t.copy()


def add_columns(t):
    t["c"] = t["a"] * t.b
    t["a"] += 1
    t["one"] = 1
    return t["c"] + t["a"]


@by_name(
    lambda t: (
        t["a"] * 2,
        t.a + t.a,
        t.a / t.b,
        np.hypot(t.a, t.b),
        np.exp(-t.b),
        1 - t.k,
        t.f * np.float64(2),
        t["a"],
    ),
    lambda t: (
        t.a > t.b,
        (t.a > 1) & ~(t.k == 0),
        -(t.k > 0),
        t.k // 2,
        t.k % 3,
        t.a // (t.k * 1.0),
        t.k / t.k,
        abs(t.k),
    ),
    lambda t: (t.b.sum(), t.b.mean(), t.b.min(), t.b.max(), t.b.std(), np.std(t.b), t.k.mean(), (t.k > 0).sum()),
    lambda t: ((t.b - t.b.mean()) / t.b.std(), (t.b * np.nan).mean(), (t.b * np.nan).max(), (t.b * np.nan).var()),
    lambda t: (
        t.b.fillna(0),
        t.b.where(t.k > 0, t.a),
        t.b.mask(t.k > 0),
        t.b.clip(0.2, -0.1),
        t.b.isna(),
        t.a.round(1),
    ),
    lambda t: (t.b.shift(), t.b.shift(-2), t.b.diff(), t.b.cumsum(), t.k.astype(float), t.b.clip(lower=0)),
    lambda t: (np.where(t.k > 0, t.a, 0), t.a.to_numpy() * t.b, pd.Series(t.a.values * 2, index=t.index, name="z")),
    lambda t: (t.assign(c=t.a * 2, d=lambda u: u.c + 1), pd.DataFrame({"x": t.a + 1, "y": t.k}), "a" in t, "z" in t),
    lambda t: (t.b.between(0, 1), (t.b * np.nan).any(), t.b.all(), t.k.all(), t.k.to_numpy(float), np.dot(t.a, t.k)),
    accumulate,
    add_columns,
    replace_a_column,
    lambda t: (t.a // 0, t.a % 0, t.k / 0, t.a // -0.0, t.f > np.float64(0.7), (t.k > 0) + (t.k > 1), t.k + True),
)
def test_columns_compile(function):
    assert programs(agrees(function, (table(),), (table(9),))) == 1


@by_name(
    lambda t: t.k // t.k,
    lambda t: t.k % 0,
    lambda t: t.f // (t.f * 0),
    lambda t: t.k.where(t.k > 0),
    lambda t: t.a[t.k > 0] + t.b,
    lambda t: t.s + "!",
    lambda t: t.k.astype("category"),
    lambda t: (t.b * 1j).sum(),
    lambda t: t.a.rolling(2).mean() * 2,
)
def test_what_depends_on_the_values_is_left_to_pandas(function):
    with pytest.raises(fuseir.UnsupportedError):
        fuseir.jit(function, strict=True)(table())
    agrees(function, (table(),), strict=False)


def test_scipy_takes_columns():
    special, stats = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.stats")
    agrees(lambda t: (t.a * stats.norm.cdf(t.b, scale=t.a), special.gammaln(t.a), special.jv(t.k, t.a)), (table(),))


def test_labels_are_compared_on_each_call():
    a = pd.Series(noise(4), [0, 1, 2, 3], name="a")
    others = [a * 2, a.rename("b"), a.set_axis([3, 2, 1, 7]), a.rename_axis("id"), a[:3], a.astype("Float64")]
    agrees(lambda a, b: a * b + 1, *((a, b) for b in others), strict=False)


def test_names_need_no_variants():
    assert programs(agrees(lambda s: s * s + 1, *((pd.Series(noise(3), name=name),) for name in ("a", "b", None)))) == 1


def test_results_are_copied_on_write():
    t = table()
    column, kept, values = fuseir.jit(lambda t: (t["a"], +t["a"], t["a"].values), strict=True)(t)
    column.iloc[0] = kept.iloc[1] = 100
    pd.testing.assert_frame_equal(t, table())
    assert not values.flags.writeable


def test_a_checked_call_assigns_each_column_once(monkeypatch):
    monkeypatch.setenv("FUSEIR_CHECK", "1")
    agrees(add_columns, (table(),))


def fields():
    coordinates = {"lat": ("lat", np.arange(4.0), {"units": "deg"}), "level": 850}
    u = xr.DataArray(noise(4, 3), coordinates, ("lat", "lon"), "u", {"units": "m/s", "of": "u"})
    v = xr.DataArray(noise(3, 4, seed=1), {"lon": [5, 6, 7], **coordinates}, ("lon", "lat"), "v", {"units": "m/s"})
    u[1, 1], u.encoding = np.nan, {"source": "a file"}
    return u, v, xr.DataArray(noise(2), dims="time")


def nudge(u, v, w):
    v += u
    return v


@by_name(
    lambda u, v, w: (u + v, v * u, u * w, np.hypot(v, u), -u, 2 / u, u > 1, np.exp(w) * u.values[0, 0], u + v.values.T),
    lambda u, v, w: (u.where(v > 1), u.fillna(0), u.clip(0.8, 1.2), u.isnull(), u.astype("f4"), u.round(1)),
    lambda u, v, w: (u - u.mean("lat"), u.sum(), v.max(("lat", "lon")), u.std("lon"), float(u.min())),
    lambda u, v, w: (u * np.cos(np.deg2rad(u.lat)), v["lon"] + v, xr.where(u > 1, v, 0), np.mean(u)),
    nudge,
)
def test_data_arrays_compile(function):
    agrees(function, fields())


def test_variables_of_a_dataset():
    u, v, _ = fields()
    agrees(lambda ds: ds["u"] * ds.v, (xr.Dataset({"u": u, "v": v}),))


def test_coordinates_and_attrs_are_compared_on_each_call():
    u = fields()[0]
    others = [u * 2, u.assign_attrs(units="kt"), u.assign_coords(lat=u.lat + 1), u.assign_coords(level=500), u[:1]]
    jitted = agrees(lambda a, b: a * b + 1, *((u, b) for b in others), strict=False)
    with xr.set_options(keep_attrs=False):
        assert jitted(u, u).attrs == {}
