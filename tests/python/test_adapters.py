"""Mapped files, records and times. Each function has to compile whole, and to give just what NumPy does."""

import warnings

import numpy as np
import pytest

import fuseir
from tests.python.support import agrees, noise, programs

PARTICLE = np.dtype([("x", "f8"), ("v", "f8"), ("kind", "i4")])
BODY = np.dtype([("at", "f8", 3), ("name", "U4"), ("seen", "M8[s]"), ("inner", [("a", "i2"), ("b", "f4")])], align=True)
NAT = -(2**63)


def particles(n=7, kind="i4"):
    return np.array([(k, 2.0 * k - 3, k % 3) for k in range(n)], [*PARTICLE.descr[:2], ("kind", kind)])


def bodies():
    made = np.zeros(5, BODY)
    made["at"], made["seen"], made["inner"]["a"] = noise(5, 3), np.arange(5) * 7, np.arange(5)
    return made


def times(dtype, *ticks):
    return np.array(ticks or [0, 59, -61, NAT, 86_400 * 59, 7, -7, 10**9]).view(dtype)


def by_name(*functions):
    return pytest.mark.parametrize("function", functions, ids=lambda f: f"line{f.__code__.co_firstlineno}")


# Mapped files


@pytest.fixture
def mapped(tmp_path):
    array = np.memmap(tmp_path / "data", np.float64, "w+", shape=(6, 4))
    array[:] = noise(6, 4)
    return array


@by_name(
    lambda x: (x * 2 + 1, np.exp(x), x.sum(), x.mean(axis=0), x @ x.T, np.where(x > 1, x, 0), x[x > 1], x[2, 3]),
    lambda x: (x, x[1:], x[2], x.T, x[:0], x.reshape(4, 6), np.asarray(x), x[[0, 1]]),
    lambda x: (x.copy(), x.astype("f4"), np.zeros_like(x), x.copy()[1:], np.sort(x), np.concatenate([x, x])),
    lambda x: (sum(row.max() for row in x), len(x), x.shape, isinstance(x, np.ndarray), type(x) is np.memmap),
)
def test_a_mapped_array_gives_numpys_classes(function, mapped):
    for got, want in zip(fuseir.jit(function, strict=True)(mapped), function(mapped), strict=True):
        assert type(got) is type(want)
        np.testing.assert_allclose(got, want, rtol=1e-14)
        assert getattr(got, "filename", None) == getattr(want, "filename", None)
        assert np.shares_memory(got, mapped) == np.shares_memory(want, mapped)


def test_writes_reach_the_file(mapped):
    def scale(x):
        for i in range(len(x)):
            x[i] *= i
        x += 1
        return x

    want = np.array(mapped) * np.arange(6)[:, None] + 1
    assert fuseir.jit(scale, strict=True)(mapped) is mapped
    mapped.flush()
    np.testing.assert_array_equal(np.fromfile(mapped.filename).reshape(6, 4), want)
    with pytest.raises(ValueError, match="read-only"):
        fuseir.jit(scale)(np.memmap(mapped.filename, np.float64, "r"))


def test_a_mapped_file_of_records(tmp_path):
    particles().tofile(tmp_path / "data")
    records = np.memmap(tmp_path / "data", PARTICLE, "r")
    total = fuseir.jit(lambda p: (p["x"] * p["v"]).sum() + p[2]["kind"], strict=True)(records)
    assert total == (records["x"] * records["v"]).sum() + 2


# Records


def move(p):
    p["x"] += 0.5 * p["v"]
    for each in p:
        if each["kind"] == 1:
            each["v"] = -each["v"]
    p[0], p[1] = p[1], p[0]
    p[2] = (1.5, 2, 3)
    x, v, kind = p[3]
    return x + v + kind + p[4][0]


def overwrite(p):
    first = p[0]
    p["kind"] = -1  # as a float, its bits are a NaN
    p[p["x"] > 4] = p[1]
    p[0] = (1, 2, 3.7)
    return first["x"], first


def spawn(p):
    out = np.zeros(len(p), PARTICLE)
    for i in range(len(p)):
        out[i] = (p[i]["v"], p["x"][i], i)
    out["kind"][1:] += 1
    return out, out[1:], out[2]


@by_name(
    move,
    spawn,
    overwrite,
    lambda p: (p, p[1:], p[3], p["x"], p["v"][::2], p.shape, len(p), p.dtype.names),
    lambda p: (p[p["kind"] > 0], p[np.argsort(p["v"])]["x"].sum(), p.copy(), np.zeros_like(p)),
)
@pytest.mark.parametrize("kind", ["i4", "i8"])  # with one size for all fields, they are the columns of one argument
def test_records(function, kind):
    assert programs(agrees(function, (particles(7, kind),), (particles(12, kind),))) == 1


def test_fields_of_every_kind():
    agrees(lambda b: (b["at"].sum(axis=1), b[1]["at"], b[1:]["seen"] - b[0]["seen"], b["inner"]["a"] + 1), (bodies(),))
    agrees(lambda r: r.x * r.v + r[2].kind, (particles().view(np.recarray),))
    even = np.ones((4, 2), [("at", "f8", 3), ("name", "U2"), ("seen", "M8[s]"), ("id", "u8")])[::2]
    agrees(lambda b: (b["at"] * 2, b[1, 0]["at"], b["seen"] + 1, b["id"][0], b[0, 1]["id"]), (even,))
    agrees(lambda one: one["x"] + one["kind"], (particles(kind="i8")[4],))
    agrees(lambda one: one["x"] + one["kind"], (particles()[4],))


@pytest.mark.parametrize("kind", ["i4", "i8"])
def test_a_field_is_a_view(kind):
    p = particles(kind=kind)
    field, record = fuseir.jit(lambda p: (p["v"], p[2]), strict=True)(p)
    field[2], record["x"] = 10, 20
    assert p[2].tolist() == (20, 10, 2)


def test_a_new_array_shares_memory_with_its_fields():
    def both(n):
        made = np.zeros(n, PARTICLE)
        made["x"] = np.arange(n) * 2.0
        return made, made["x"]

    with warnings.catch_warnings(action="ignore"):
        assert np.shares_memory(*fuseir.jit(both)(4))


# Times


@by_name(
    lambda t, d: (t + d, t - d, t - t[::-1], d - d[::-1], -d, abs(d), t[1] + d[2], d + 3),
    lambda t, d: (
        t < t[1],
        t == t,
        t != t[::-1],
        d >= np.timedelta64(7, "s"),
        np.isnat(t),
        t > np.datetime64("1970-02"),
    ),
    lambda t, d: (d * 3, 2.5 * d, d / 2, d // -2, d / 0, d / 0.3, d / d[::-1], d // d[::-1], d % d[::-1], d * np.nan),
    lambda t, d: (np.maximum(d, d[::-1]), np.minimum(t, t[::-1]), np.fmax(d, d[::-1]), np.fmin(d, d[::-1])),
    lambda t, d: (t.max(), t[4:].max(), t.min(), t.argmax(), d.argmin(), d.sum(), d[4:].mean(), d.cumsum(), np.diff(t)),
    lambda t, d: (np.sort(t), np.searchsorted(np.sort(t), t), np.where(d > d[0], t, t[0]), np.concatenate([t, t[:2]])),
    lambda t, d: [t.astype(f"M8[{unit}]") for unit in ("Y", "M", "W", "D", "15m", "us")],
    lambda t, d: (t.astype("M8[M]").astype("M8[h]"), d.astype(np.int64), d.astype(float), d[1].astype("m8[ms]")),
    lambda t, d: (np.full(3, t[1], "M8[ms]"), np.zeros(2, d.dtype), np.arange(3).astype("m8[D]"), t[t > t[0]]),
)
def test_times(function):
    agrees(function, (times("M8[s]"), times("m8[ms]")))


def test_the_calendar():
    days = np.arange(-800_000, 200_000, 13).view("M8[D]")
    agrees(lambda t: (t.astype("M8[M]"), t.astype("M8[Y]").astype("M8[D]"), t - t.astype("M8[M]")), (days,))


def test_a_loop_carries_times():
    def sessions(t, gap, starts):
        last, longest, count = np.datetime64("NaT", "s"), np.timedelta64(0, "s"), 0
        for now in t:
            if np.isnat(last) or now - last > gap:
                starts[count] = now
                count += 1
            else:
                longest = max(longest, now - last)
            last = now
        return last, longest, count

    t = (np.arange(30) ** 2).view("M8[s]")
    calls = [(t, np.timedelta64(gap, "s"), np.zeros(30, "M8[ms]")) for gap in (10, 25, 40)]
    assert programs(agrees(sessions, *calls)) == 1


def test_a_write_to_times_is_seen_through_each_name():
    def delay(t):
        later = t[1:]
        later += np.timedelta64(1, "m")
        t[0] = "NaT"
        return t, later

    agrees(delay, (times("M8[s]"),))


def test_the_present_is_not_compiled_in():
    with pytest.raises(fuseir.UnsupportedError):
        fuseir.jit(lambda t: np.datetime64("now") - t, strict=True)(times("M8[s]"))


def test_a_time_can_still_be_a_key():
    agrees(lambda x, day: x * {day: 2}[day], (noise(3), np.datetime64("2020-01-01")))
