"""`jit` on functions of scientific packages, which were not written for it. It should cost them nothing.

python benchmarks/packages.py [WORD...]

Packages that are not installed are skipped. Each figure is the plain function's CPU time over the decorated one's,
as the least of interleaved runs, so 1.0 is no change. Both sides use one thread, since idle threads spin.
"""

import importlib
import os
import statistics
import sys
import tempfile
import time
import timeit
import warnings
from types import SimpleNamespace

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import fuseir

SIZES = {"small": 100, "large": 40_000}

# Each function, with its arguments in terms of `data`.
CALLS = {
    "scipy.special": {"logsumexp": "x", "softmax": "x", "log_softmax": "table, axis=1", "comb": "counts, 2"},
    "scipy.stats": {
        "zscore": "x",
        "skew": "x",
        "gmean": "p",
        "entropy": "p",
        "rankdata": "x",
        "trim_mean": "x, 0.1",
    },
    "scipy.integrate": {"trapezoid": "x", "cumulative_trapezoid": "x", "simpson": "x"},
    "scipy.signal": {"detrend": "x", "savgol_filter": "x, 7, 2"},
    "scipy.spatial.distance": {"cosine": "x, y", "euclidean": "x, y", "cityblock": "x, y"},
    "scipy.linalg": {"norm": "x"},
    "scipy.optimize": {"rosen": "x"},
    "sklearn.metrics": {
        "mean_squared_error": "x, y",
        "mean_absolute_error": "x, y",
        "r2_score": "x, y",
        "explained_variance_score": "x, y",
        "max_error": "x, y",
        "accuracy_score": "labels, labels[::-1]",
        "log_loss": "labels, p",
        "confusion_matrix": "labels, labels[::-1]",
    },
    "sklearn.metrics.pairwise": {"cosine_similarity": "table, table[:8]", "rbf_kernel": "table, table[:8]"},
    "sklearn.preprocessing": {"normalize": "table", "scale": "table"},
    "sklearn.utils.extmath": {"softmax": "table", "row_norms": "table", "squared_norm": "x"},
    "statsmodels.tools.eval_measures": {"rmse": "x, y", "meanabs": "x, y", "bias": "x, y", "aic": "-9.0, 100, 3"},
    "statsmodels.stats.stattools": {"durbin_watson": "x", "jarque_bera": "x", "robust_skewness": "x"},
    "statsmodels.robust.scale": {"mad": "x", "iqr": "x"},
    "statsmodels.tsa.stattools": {"acovf": "x, nlag=10, fft=False"},
    "statsmodels.tsa.tsatools": {"detrend": "x", "lagmat": "x, 3"},
    "statsmodels.tools.tools": {"add_constant": "table"},
    "astropy.stats": {
        "biweight_location": "x",
        "biweight_midvariance": "x",
        "median_absolute_deviation": "x",
        "mad_std": "x",
        "circmean": "x",
        "circvar": "x",
        "binom_conf_interval": "counts, 50",
        "signal_to_noise_oir_ccd": "p, 9.0, 2.0, 0.1, 3.0, 25",
    },
    "skimage.color": {"rgb2gray": "image", "rgb2hsv": "image", "rgb2lab": "image", "rgb2xyz": "image"},
    "skimage.exposure": {"adjust_gamma": "image, 0.8", "rescale_intensity": "image", "adjust_sigmoid": "image"},
    "skimage.metrics": {"mean_squared_error": "image, image[::-1]", "normalized_root_mse": "image, image[::-1]"},
    "skimage.filters": {"threshold_otsu": "image[..., 0]", "sobel": "image[..., 0]"},
    "skimage.util": {"invert": "image"},
}


def data(size: int) -> SimpleNamespace:
    rng, side = np.random.default_rng(0), int(size**0.5)
    x, y = rng.standard_normal((2, size))
    return SimpleNamespace(
        x=x,
        y=y,
        p=rng.uniform(0.05, 0.95, size),
        labels=rng.integers(0, 2, size),
        counts=rng.integers(2, 40, size),
        table=rng.standard_normal((size // 10, 10)),
        image=rng.random((side, side, 3)),
    )


def compare(function, arguments: str, size: int) -> tuple[float, float, float, int]:
    """The speed-up, the plain call's microseconds, the seconds of the first call, and how many programs it compiled."""
    args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({arguments})", vars(data(size)))
    compiled = fuseir.jit(function)
    expected, start = function(*args, **kwargs), time.process_time()
    found = compiled(*args, **kwargs)
    first_call = time.process_time() - start
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)

    timers = [
        timeit.Timer("f(*args, **kwargs)", timer=time.process_time, globals={"f": f, "args": args, "kwargs": kwargs})
        for f in (function, compiled)
    ]
    number = max(1, int(0.002 / timers[0].timeit(1)))
    plain, decorated = map(min, zip(*([timer.timeit(number) for timer in timers] for _ in range(15)), strict=True))
    return plain / decorated, plain / number * 1e6, first_call, compiled.shared.programs


def main(words: list[str]) -> None:
    ratios = {size: [] for size in SIZES}
    print(f"{'':56}", *(f"{size:>7}    plain us first call programs" for size in SIZES))
    for module_name, calls in CALLS.items():
        try:
            module = importlib.import_module(module_name)
        except ImportError:
            print(f"{module_name} is not installed")
            continue
        for name, arguments in calls.items():
            if all(word in f"{module_name}.{name}" for word in words):
                rows = [compare(getattr(module, name), arguments, size) for size in SIZES.values()]
                print(
                    f"{module_name}.{name}".ljust(56),
                    *("{:6.2f}x {:11.1f} {:8.2f} s {:8}".format(*row) for row in rows),
                )
                for size, row in zip(SIZES, rows, strict=True):
                    ratios[size].append(row[0])
    for size, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{size}: {len(found)} functions, least {min(found):.2f}x, geometric mean {mean:.2f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fuseir.FallbackWarning)
    fuseir.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEIR_CACHE_DIR"] = cache
        main(sys.argv[1:])
