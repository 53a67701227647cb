"""`scipy.fft`. The program calls SciPy for each transform, so its back end and its workers are the ones in force."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from typing import Any

from fuseir.frontend.arrays import Trace, layout
from fuseir.frontend.library.scipy_calls import scipy_routine
from fuseir.frontend.library.table import Table, axes_of, items_of
from fuseir.ir.sizes import ONE
from fuseir.ops.scipy_routines import TRANSFORMS

table = Table("SciPy's Fourier transforms")

_OPTIONS = {"n", "s", "axis", "axes", "type", "norm", "overwrite_x", "workers", "orthogonalize"}


def _transform(name: str, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(getattr(sys.modules["scipy.fft"], name)).bind(*args, **kwargs).arguments
    x, is_single = trace.array(options.pop("x")), name[-1] == "t"
    is_converted = x.element.kind not in "fc" or x.element.bytes == 2 or not x.dtype.isnative
    # SciPy transforms a converted copy in place, and so may keep its order.
    if not _OPTIONS.issuperset(options) or not x.rank or (is_converted and x.order != layout.c_order(x.rank)):
        trace.unsupported(f"scipy.fft.{name} with these arguments")
    lengths_key, axes_key = ("n", "axis") if is_single else ("s", "axes")
    given = options.pop(lengths_key, None)
    lengths = None if given is None else [trace.size(each) for each in items_of(given)]
    count = {"t": 1, "2": 2}.get(name[-1]) or (x.rank if lengths is None else len(lengths))
    named = options.get(axes_key, tuple(range(-count, 0)))
    if named is None and name[-1] != "n":
        trace.unsupported(f"scipy.fft.{name} with {axes_key}=None")
    axes = axes_of(trace, range(-count, 0) if named is None else named, x.rank)
    dims, usual = list(x.dims), [x.dims[axis] for axis in axes]
    if name.startswith(("irfft", "hfft")) and axes:
        usual[-1] = 2 * (usual[-1] - 1)
    lengths = usual if lengths is None else lengths
    if (
        not axes
        or len(lengths) != len(axes)
        or (is_single and len(axes) > 1)
        or not all(map(trace.decide, [n - 1 for n in lengths]))
    ):
        trace.unsupported(f"scipy.fft.{name} with these lengths")
    if not all(map(trace.equal, lengths, usual)):  # lengths that are left out stay symbolic
        options[lengths_key] = trace.fix(lengths[0]) if is_single else list(map(trace.fix, lengths))
    for axis, length in zip(axes, lengths, strict=True):
        dims[axis] = length
    if name.startswith(("rfft", "ihfft")):
        dims[axes[-1]] = lengths[-1] // 2 + ONE
    options[axes_key] = axes[0] if is_single else axes
    return scipy_routine(trace, f"scipy.fft.{name}", [x], [tuple(dims)], options, sample_options={lengths_key: None})


for _name in TRANSFORMS:
    table(f"scipy.fft.{_name}")(partial(_transform, _name))
