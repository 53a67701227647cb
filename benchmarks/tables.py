"""Formulas on pandas, xarray, records, times and mapped files, beside the undecorated function.

python benchmarks/tables.py [ROWS]
"""

import sys
import tempfile
import timeit

import numpy as np
import pandas as pd
from scipy.stats import norm

import fuseir


def option_price(spot, strike, years, rate=0.02, volatility=0.3):
    spread = volatility * np.sqrt(years)
    d = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return spot * norm.cdf(d) - strike * np.exp(-rate * years) * norm.cdf(d - spread)


def option_price_of_columns(table):
    return option_price(table["spot"], table["strike"], table["years"])


def kinetic_energy(particles):
    return np.where(particles["kind"] > 0, 0.5 * particles["mass"] * particles["speed"] ** 2, 0.0)


def push(particles):
    particles["speed"] += 0.01 / particles["mass"]


def long_pauses(stamps):
    return np.sum(np.diff(stamps) > np.timedelta64(30, "s"))


def root_mean_square(x):
    return np.sqrt(np.mean(x * x))


def cases(rows, file):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((rows, 3)) + 0.5, columns=["spot", "strike", "years"])
    series = [table[name].copy() for name in table]
    yield "option price, Series", option_price, series
    yield "option price, DataFrame", option_price_of_columns, [table]
    yield "option price, DataArray", option_price, [each.to_xarray() for each in series]
    particles = np.ones(rows, [("mass", "f8"), ("speed", "f8"), ("kind", "i8")])
    yield "fields, read", kinetic_energy, [particles]
    yield "fields, written", push, [particles]
    yield "times", long_pauses, [rng.integers(60, size=rows).cumsum().astype("datetime64[s]")]
    mapped = np.memmap(file, np.float64, "w+", shape=(rows,))
    mapped[:] = series[0]
    yield "mapped file", root_mean_square, [mapped]


def main(rows: int) -> None:
    calls = max(1, 100_000 // (rows + 2000))
    with tempfile.TemporaryFile() as file:
        for name, plain, args in cases(rows, file):
            best = {plain: 1e9, fuseir.jit(plain): 1e9}
            for _ in range(8):
                for fn in best:
                    seconds = timeit.timeit("fn(*args)", globals={"fn": fn, "args": args}, number=calls)
                    best[fn] = min(best[fn], seconds / calls)
            before, after = best.values()
            print(f"{name:25} {before * 1e6:9.1f} us, fuseir {after * 1e6:9.1f} us, {before / after:5.1f}x")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
