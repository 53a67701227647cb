"""How `sweep.py` calls each supported function.

A template's names are the attributes of `Data`. In it, `{f}` stands for a function's name and `{m}` for its last
part. A function may have several templates. `a | b` tries `b` if NumPy refuses `a`, or finds it out of its domain.
"""

import math
from functools import cached_property

import numpy as np


class Data:
    """Arguments of one type, most of them with `n` elements. Those in `WRITTEN` are copied for each case."""

    WRITTEN = ("w", "wm", "rng")

    def __init__(self, dtype: np.dtype, n: int) -> None:
        self.dtype, self.n, self.side, self._random = dtype, n, math.isqrt(n), np.random.default_rng(0)
        self.few = max(n // 256, 4)  # trips of a loop in Python

    def _any(self, *shape: int) -> np.ndarray:
        if self.dtype.kind == "f":
            return self._random.standard_normal(shape, np.float32).astype(self.dtype)
        return self._random.integers(0, 100_000, shape).astype(self.dtype)

    def _between(self, low: float, high: float) -> np.ndarray:
        return self._random.uniform(low, high, self.n).astype(self.dtype)

    def _rows(self, x: np.ndarray, width: int) -> np.ndarray:
        return x[: self.n // width * width].reshape(-1, width)

    def _definite(self, *shape: int) -> np.ndarray:
        noise = self._random.integers(0, 3, (*shape, shape[-1]))
        return (noise + noise.mT + min(4 * shape[-1], 120) * np.eye(shape[-1])).astype(self.dtype)

    rng = cached_property(lambda self: np.random.default_rng(1))

    # Vectors
    x = cached_property(lambda self: self._any(self.n))
    y = cached_property(lambda self: self._any(self.n))
    p = cached_property(lambda self: self._between(0.05, 0.95 if self.dtype.kind == "f" else 2))
    q = cached_property(lambda self: self._between(0.05, 0.95 if self.dtype.kind == "f" else 2))
    big = cached_property(lambda self: self._between(2, 20))
    big2 = cached_property(lambda self: self._between(2, 20))
    ones = cached_property(lambda self: np.ones(self.n, self.dtype))
    holes = cached_property(lambda self: np.where(self.rare, np.nan, self.x) if self.dtype.kind == "f" else self.x)
    zeros = cached_property(lambda self: np.full(self.n, 0, self.dtype))
    z = cached_property(lambda self: self.x + 1j * self.y)
    w = cached_property(lambda self: self.big)
    mask = cached_property(lambda self: self._random.random(self.n) < 0.5)
    rare = cached_property(lambda self: self._random.random(self.n) < 0.01)
    at = cached_property(lambda self: self._random.integers(0, self.n, self.n))
    labels = cached_property(lambda self: self._random.integers(0, 3, self.n))
    part = cached_property(lambda self: self.x[: self.n // 8])  # for what takes long
    part2 = cached_property(lambda self: self.y[: self.n // 8])
    line = cached_property(lambda self: self.x[: self.side])
    short = cached_property(lambda self: self.y[:5])
    knots = cached_property(lambda self: np.unique(self.y[:100]))
    s = cached_property(lambda self: (self.p if self.dtype.kind == "f" else self.big)[: self.few])

    # Matrices
    m = cached_property(lambda self: self._rows(self.x, self.side)[: self.side])
    m2 = cached_property(lambda self: self._rows(self.y, self.side)[: self.side])
    wm = cached_property(lambda self: self.m)
    mh = cached_property(lambda self: self._rows(self.holes, self.side))
    mones = cached_property(lambda self: self._rows(self.ones, self.side))
    mat = cached_property(lambda self: self._rows(self.at % self.side, self.side)[: self.side])
    tall = cached_property(lambda self: self._rows(self.x, 3))
    tall2 = cached_property(lambda self: self._rows(self.y, 3))
    wide = cached_property(lambda self: self.x[: self.n // 16 * 16].reshape(16, -1))
    cube = cached_property(lambda self: self._rows(self.x, 64).reshape(-1, 8, 8))
    a = cached_property(lambda self: self._definite(round(self.n ** (1 / 3)) * 2))  # for cubic work
    stack = cached_property(lambda self: self._definite(self.few, 4))


# A ufunc that has no template takes the first of these that is in its domain.
UFUNCS = {
    1: "{f}(x) | {f}(p) | {f}(big)",
    2: "{f}(x, y) | {f}(p, q) | {f}(big, big2)",
    3: "{f}(big, big2, p) | {f}(p, q, big) | {f}(big, big2, big)",
    4: "{f}(big, big2, big, p)",
}

_REDUCTIONS = "argmax argmin cumsum max mean min std sum var"
_NAN_REDUCTIONS = " ".join(f"np.nan{name}" for name in _REDUCTIONS.split())
_ON_TWO_SETS = (
    "difference difference_update intersection intersection_update isdisjoint issubset issuperset union "
    "symmetric_difference symmetric_difference_update"
)
_DISTRIBUTIONS = {
    "": "exponential gumbel laplace logistic lognormal normal poisson random random_sample ranf rayleigh sample "
    "uniform standard_cauchy standard_exponential standard_normal",
    "3, ": "chisquare gamma integers pareto power randint standard_gamma standard_t weibull zipf",
    "0.3, ": "geometric logseries",
    "2, 3, ": "beta f noncentral_chisquare vonmises wald",
    "9, 0.3, ": "binomial negative_binomial",
    "0, 1, 3, ": "triangular",
    "line, ": "choice",
    "[1, 2, 3], ": "dirichlet",
    "9, [0.2, 0.3, 0.5], ": "multinomial",
    "[0, 1], [[2, 1], [1, 2]], ": "multivariate_normal",
}


def _of(owner: str, names: str) -> str:
    return " ".join(f"{owner}.{name}" for name in names.split())


ON_ARRAYS = [
    # Operators and ufuncs
    ("{f}(x)", "abs operator.abs operator.invert operator.neg operator.pos"),
    ("{f}(x, y)", _of("operator", "add and_ eq ge gt le lt mul ne or_ sub xor")),
    ("{f}(x, big)", "divmod np.divmod np.fmod np.remainder " + _of("operator", "floordiv lshift mod rshift truediv")),
    ("{f}(x, big)", "np.left_shift np.right_shift np.floor_divide np.divide"),
    ("{f}(x, 7)", "operator.floordiv operator.mod np.fmod"),
    ("{f}(big, big2)", "pow operator.pow np.power np.float_power"),
    ("{f}(big, 3)", "operator.pow"),
    ("{f}(big, np.floor(big2))", "operator.pow"),
    ("{f}(big, 1.5)", "operator.pow"),
    ("{f}(w, ones)", _of("operator", "iadd iand ifloordiv ilshift imul ior ipow irshift isub itruediv ixor")),
    ("{f}(w, big2)", "operator.imod"),
    ("{f}(wm[:64, :64], mones[:64, :64] * 0)", "operator.imatmul"),
    ("{f}(x, labels)", "np.ldexp"),
    # Reductions and scans
    ("{f}(x)", _of("np", f"{_REDUCTIONS} count_nonzero ptp cumulative_sum")),
    ("{f}(cube)", "np.argmax"),
    ("{f}(m, axis=1)", _of("np", f"{_REDUCTIONS} count_nonzero")),
    ("m.{m}(0)", _of("ndarray", _REDUCTIONS)),
    ("tall.{m}(1)", _of("ndarray", "argmax max sum cumsum")),
    ("{f}(tall, axis=0)", "np.amax np.amin np.argmax np.cumsum np.sum"),
    ("{f}(ones)", "np.all np.prod np.cumprod np.cumulative_prod np.nanprod np.nancumprod"),
    ("mones.{m}(0)", "ndarray.all ndarray.prod ndarray.cumprod"),
    ("{f}(zeros)", "np.any"),
    ("m.{m}(1)", "ndarray.any"),
    ("{f}(holes)", _NAN_REDUCTIONS),
    # Making arrays
    ("{f}(x)", "copy.copy copy.deepcopy " + _of("np", "array asanyarray asarray copy empty_like ones_like zeros_like")),
    ("x.{m}()", "ndarray.copy ndarray.conj ndarray.conjugate"),
    ("x.astype(np.float32)", "ndarray.astype"),
    ("{f}(big, np.int32)", "np.astype"),
    ("{f}(big)", _of("np", "bool complex128 complex64 float16 float32 float64 int16 int32 int64 int8")),
    ("{f}(big)", _of("np", "uint16 uint32 uint64 uint8")),
    ("{f}(m.T)", "np.ascontiguousarray np.ravel"),
    ("{f}(m)", "np.asfortranarray np.tril np.triu"),
    ("{f}(len(x), dtype=x.dtype)", "np.arange np.empty np.ndarray np.ones np.zeros"),
    ("{f}(len(x), 3, x.dtype)", "np.full"),
    ("{f}(x, 3)", "np.full_like"),
    ("{f}(len(m), dtype=m.dtype)", "np.eye np.identity np.tri"),
    ("{f}(1, 2, len(x), dtype=x.dtype)", "np.geomspace np.linspace np.logspace"),
    # Shapes and views
    ("m.{m}", _of("ndarray", "T mT strides real imag itemsize nbytes")),
    ("m.{m}()", _of("ndarray", "diagonal flatten ravel squeeze transpose trace")),
    ("m.reshape(-1, 1)", "ndarray.reshape"),
    ("m.swapaxes(0, 1)", "ndarray.swapaxes"),
    ("{f}(m)", _of("np", "atleast_1d atleast_2d atleast_3d diag diagonal flip fliplr flipud matrix_transpose rot90")),
    ("{f}(m)", _of("np", "linalg.matrix_transpose squeeze transpose real imag trace linalg.trace")),
    ("{f}(m, line)", "np.broadcast_arrays"),
    ("{f}(m.shape, line.shape)", "np.broadcast_shapes"),
    ("{f}(line, m.shape)", "np.broadcast_to"),
    ("{f}(line)", "np.diag np.diagflat"),
    ("{f}(m, 1)", "np.expand_dims np.rollaxis"),
    ("{f}(wm, 1)", "np.fill_diagonal"),
    ("{f}(x, (len(x) - 2, 3), x.strides * 2)", "np.lib.stride_tricks.as_strided"),
    ("{f}(x, 3)", "np.lib.stride_tricks.sliding_window_view"),
    ("{f}(m, 0, 1)", "np.moveaxis np.swapaxes"),
    ("{f}(m, -1)", "np.reshape"),
    # Other elementwise functions
    ("x.clip(0, 1)", "ndarray.clip"),
    ("{f}(x, 0, 1)", "np.clip"),
    ("w.fill(3)", "ndarray.fill"),
    ("x.round(2)", "ndarray.round"),
    ("{f}(x)", _of("np", "around fix iscomplex isneginf isposinf isreal sinc")),
    ("{f}(x, 1)", "np.round"),
    ("{f}(x, x)", "np.allclose np.array_equal"),
    ("{f}(x, y)", "np.isclose"),
    ("{f}(z)", "np.angle np.absolute np.conjugate"),
    ("{f}(w, x)", "np.copyto"),
    ("{f}(w, x, where=mask)", "np.copyto"),
    ("{f}(holes)", "np.nan_to_num"),
    ("{f}(x, [mask], [lambda v: v * 2, 1])", "np.piecewise"),
    ("{f}(w, mask, x)", "np.putmask np.place"),
    ("{f}([rare, mask], [x, y])", "np.select"),
    ("{f}(mask, x, y)", "np.where"),
    # Joining, splitting, repeating and padding
    ("x.repeat(2)", "ndarray.repeat"),
    ("{f}(x, labels)", "np.repeat"),
    ("{f}(line, mat[0])", "np.repeat"),
    ("{f}(x, y)", "np.append"),
    ("{f}(m, m2)", "np.append"),
    ("{f}(m, 3)", "np.roll"),
    ("{f}(cube, 2)", _of("np", "array_split dsplit hsplit split vsplit")),
    ("{f}([[m, m2]])", "np.block"),
    ("{f}([x, y])", _of("np", "column_stack concatenate dstack hstack stack vstack")),
    ("{f}(x, 5)", "np.delete np.roll np.pad"),
    ("{f}(m, 2, 'reflect')", "np.pad"),
    ("{f}(x, 5, 1)", "np.insert"),
    ("{f}(line, len(x) + 1)", "np.resize"),
    ("{f}(line, len(line))", "np.tile"),
    ("{f}(tall, axis=1)", "np.unstack"),
    # Products and norms
    ("m.dot(line)", "ndarray.dot"),
    ("{f}(tall, tall2)", "np.cross np.linalg.cross np.vecdot"),
    ("{f}(x, y)", "np.dot np.inner np.vdot np.linalg.vecdot"),
    ("{f}(a, a)", "np.dot np.matmul operator.matmul"),
    ("{f}(cube, cube)", "np.linalg.matmul"),
    ("{f}('ij,ij->i', m, m2)", "np.einsum"),
    ("{f}('ij,jk', a, a)", "np.einsum"),
    ("{f}(line, line)", "np.kron np.outer np.linalg.outer"),
    ("{f}(m)", "np.linalg.matrix_norm"),
    ("{f}([a, a, a])", "np.linalg.multi_dot"),
    ("{f}(x)", "np.linalg.norm np.linalg.vector_norm"),
    ("{f}(m, m2)", "np.tensordot np.linalg.tensordot"),
    ("{f}(m, line)", "np.matvec"),
    ("{f}(line, m)", "np.vecmat"),
    # Indexing
    ("labels.choose([x, y, big])", "ndarray.choose"),
    ("{f}(labels, [x, y, big])", "np.choose"),
    ("x.compress(mask)", "ndarray.compress"),
    ("{f}(mask, x)", "np.compress np.extract"),
    ("p.nonzero()", "ndarray.nonzero"),
    ("{f}(p)", "np.flatnonzero"),
    ("{f}(m)", "np.argwhere np.nonzero np.diag_indices_from np.tril_indices_from np.triu_indices_from"),
    ("w.put(at, x)", "ndarray.put"),
    ("{f}(w, at, x)", "np.put"),
    ("x.take(at)", "ndarray.take"),
    ("{f}(m, at[: len(m)] % len(m), 0)", "np.take"),
    ("{f}(x, mask)", "operator.getitem"),
    ("{f}(x, at)", "operator.getitem"),
    ("{f}(w, mask, 1)", "operator.setitem"),
    ("{f}(w, rare, 1)", "operator.setitem"),
    ("{f}(wm, mat[0], m2)", "operator.setitem"),
    ("{f}(wm, rare[: len(wm)], 1)", "operator.setitem"),
    ("{f}(x, at, mode='wrap')", "np.take"),
    ("{f}(x, 100_001)", "operator.contains"),
    ("{f}(at)", "np.bincount"),
    ("{f}(labels, x)", "np.bincount"),
    ("{f}(len(m))", "np.diag_indices np.tril_indices np.triu_indices"),
    ("{f}(part, knots)", "np.isin"),
    ("{f}(x, short)", "np.isin"),
    ("{f}(wm, mat, m2, 1)", "np.put_along_axis"),
    ("{f}(m, mat, 1)", "np.take_along_axis"),
    ("{f}((labels, at), (3, len(at)))", "np.ravel_multi_index"),
    ("{f}(at, (len(at) // 8 + 1, 8))", "np.unravel_index"),
    # Attributes and types
    ("x.flags.c_contiguous", "ndarray.flags"),
    ("m.flat[::2]", "ndarray.flat"),
    ("x.item(3)", "ndarray.item"),
    ("s.tolist()", "ndarray.tolist"),
    ("x.view(np.uint8)", "ndarray.view"),
    ("{f}(x.dtype, np.float64)", "np.can_cast np.issubdtype np.promote_types np.result_type"),
    ("{f}(x.dtype)", "np.dtype"),
    ("{f}(x.dtype).max", "np.finfo np.iinfo"),
    ("{f}(x.dtype, 'integral')", "np.isdtype"),
    ("{f}(x)", "len " + _of("np", "iscomplexobj isrealobj isscalar ndim shape size")),
    # Ufunc methods
    ("scipy.special.i0e(x)", "ufunc.__call__"),
    ("np.maximum.{m}(x)", "ufunc.accumulate ufunc.reduce"),
    ("np.add.at(w, at, ones)", "ufunc.at"),
    ("np.subtract.outer(line, line)", "ufunc.outer"),
    ("np.add.reduceat(x, np.arange(0, len(x), 16))", "ufunc.reduceat"),
    # Grids
    ("{f}(len(x))", "np.blackman np.hamming np.hanning np.fft.fftfreq np.fft.rfftfreq"),
    ("np.c_[x, y]", "np.c_[]"),
    ("np.r_[x, y]", "np.r_[]"),
    ("x[np.s_[1:]]", "np.s_[]"),
    ("np.mgrid[: len(m), : len(m)]", "np.mgrid[]"),
    ("np.ogrid[: len(x), : len(x)]", "np.ogrid[]"),
    ("{f}(lambda i, j: i + j, m.shape, dtype=m.dtype)", "np.fromfunction"),
    ("{f}(m.shape, m.dtype)", "np.indices"),
    ("{f}(at, at)", "np.ix_"),
    ("{f}(line, line)", "np.meshgrid"),
    # Differences, convolutions, polynomials and statistics
    ("{f}(x, short)", "np.convolve np.correlate"),
    ("{f}(part, knots)", "np.convolve"),
    ("{f}(x)", _of("np", "diff ediff1d fft.fftshift fft.ifftshift gradient trapezoid unwrap histogram")),
    ("{f}(short, big)", "np.polyval"),
    ("{f}(big[: len(big) // 4], 4)", "np.vander"),
    ("{f}(x, weights=big)", "np.average"),
    ("{f}(wide)", "np.corrcoef np.cov"),
    ("{f}(part, knots)", "np.digitize np.histogram"),
    ("{f}(part, part2)", "np.histogram2d"),
    ("{f}(m, axis=1)", _of("scipy.special", "log_softmax logsumexp softmax")),
    ("{f}(x)", "scipy.special.softplus"),
    # Library calls
    ("part.{m}(5)", "ndarray.argpartition"),
    ("cube[: len(cube) // 8].{m}()", "ndarray.argsort"),
    ("part.copy().{m}(5)", "ndarray.partition"),
    ("wm.sort()", "ndarray.sort"),
    ("knots.searchsorted(part)", "ndarray.searchsorted"),
    ("{f}(knots, part)", "np.searchsorted"),
    ("{f}(part, 5)", "np.argpartition np.partition np.percentile np.nanpercentile"),
    ("{f}(part, 0.3)", "np.quantile np.nanquantile"),
    ("{f}(part)", _of("np", "argsort sort median nanmedian unique fft.fft fft.ifft fft.irfft fft.rfft")),
    ("{f}(cube[: len(cube) // 8], axis=-1)", "np.sort np.median"),
    ("{f}(big)", "np.unique"),
    ("{f}(part, return_inverse=True)", "np.unique"),
    ("{f}(a)", _of("np.fft", "fft2 fftn ifft2 ifftn irfft2 irfftn rfft2 rfftn")),
    ("{f}(part, knots, knots)", "np.interp"),
    ("{f}(part, part2)", "np.intersect1d np.setdiff1d np.union1d"),
    ("{f}((part, part2))", "np.lexsort"),
    ("{f}(a)", _of("np.linalg", "cholesky cond det eigh eigvalsh inv matrix_rank pinv qr slogdet svd svdvals")),
    ("{f}(stack)", "np.linalg.det np.linalg.inv"),
    ("{f}(a, a[0])", "np.linalg.lstsq np.linalg.solve"),
    ("{f}(a, 3)", "np.linalg.matrix_power"),
    ("{f}(part)", _of("scipy.fft", "fft ifft rfft irfft hfft ihfft dct idct dst idst") + " scipy.linalg.norm"),
    ("{f}(a)", _of("scipy.fft", "fft2 fftn ifft2 ifftn irfft2 irfftn rfft2 rfftn dctn idctn dstn idstn")),
    ("{f}(a)", _of("scipy.linalg", "cho_factor cholesky det eigh eigvalsh inv lu lu_factor pinv qr svd svdvals")),
    ("{f}(a / a.max())", "scipy.linalg.expm"),
    ("{f}(a, a[0])", "scipy.linalg.solve scipy.linalg.solve_triangular"),
    ("{f}((a, True), a[0])", "scipy.linalg.cho_solve"),
    ("{f}((a, np.arange(len(a))), a[0])", "scipy.linalg.lu_solve"),
    ("{f}((1, 1), np.stack([part * 0 + 1, part * 0 + 4, part * 0 + 1]), part)", "scipy.linalg.solve_banded"),
    ("{f}(np.stack([part * 0 + 1, part * 0 + 4]), part)", "scipy.linalg.solveh_banded"),
    ("{f}.logpdf(x)", _of("scipy.stats", "norm cauchy logistic laplace uniform expon")),
    ("{f}.logpdf(x, 2.5)", _of("scipy.stats", "t lognorm gamma chi2 weibull_min")),
    ("{f}.logpdf(x, 2.5, 1.5)", "scipy.stats.beta"),
    ("{f}.logpmf(np.floor(x), 0.4)", "scipy.stats.poisson scipy.stats.bernoulli"),
    ("{f}.logpmf(np.floor(x), 9, 0.4)", "scipy.stats.binom scipy.stats.nbinom"),
    ("{f}(x)", "np.asarray_chkfinite np.iterable"),
    ("{f}(np.ndarray, x)", "typing.cast"),
    ("{f}(part, part2, 2)", "np.polyfit"),
    # Random numbers
    *(
        (f"{call}({arguments}size=len(part))", " ".join(f"{owner}.{name}" for name in names.split()))
        for arguments, names in _DISTRIBUTIONS.items()
        for owner, call in (("Generator", "rng.{m}"), ("np.random", "{f}"))
    ),
    ("{f}(len(part))", "np.random.rand np.random.randn"),
    ("rng.{m}(part)", "Generator.permutation"),
    ("{f}(part)", "np.random.permutation"),
    ("rng.{m}(w[: len(w) // 8])", "Generator.shuffle"),
    ("{f}(w[: len(w) // 8])", "np.random.shuffle"),
    ("{f}(1).random(len(part))", "np.random.default_rng np.random.RandomState"),
    ("np.random.Generator({f}(1)).random(len(part))", _of("np.random", "MT19937 PCG64 PCG64DXSM Philox SFC64")),
    ("{f}(np.random.PCG64(2)).random(len(part))", "np.random.Generator"),
    ("({f}(1), np.random.random(len(part)))", "np.random.seed"),
]

# What takes single numbers or Python's containers is called once in each trip of `LOOP`.
LOOP = """\
total = 0.0
for k in range(len(s)):
    v = s[k].item()
    {body}
return total"""

IN_A_LOOP = [
    ("{f}(v)", "bool float int round operator.not_ operator.truth"),
    ("{f}(k)", "operator.index math.isqrt"),
    ("{f}(v, 1).real", "complex"),
    ("float(v).{m}()", "float.conjugate float.is_integer"),
    ("float(v).{m}", "float.imag float.real"),
    ("k.bit_length()", "int.bit_length"),
    ("np.float64(v).is_integer()", "np.float64.is_integer"),
    ("{f}(v + 1j).real", _of("cmath", "cos cosh exp isfinite isinf isnan log phase sin sinh sqrt tanh")),
    ("{f}(v / 32)", _of("math", "acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs")),
    ("{f}(v)", _of("math", "ceil floor gamma isfinite isinf isnan lgamma log log10 log1p log2 radians")),
    ("{f}(v)", _of("math", "sin sinh sqrt tan tanh trunc")),
    ("{f}(v + 1)", "math.acosh"),
    ("{f}(v, 1.5)", "max min " + _of("math", "atan2 copysign fmod hypot isclose nextafter pow remainder")),
    ("{f}(k % 20, 3)", _of("math", "comb gcd lcm perm")),
    ("{f}(k % 10)", "math.factorial"),
    ("{f}((v, 1), (2, v))", "math.dist"),
    ("{f}(v)[0]", "math.frexp math.modf"),
    ("{f}(v, 3)", "math.ldexp"),
    ("{f}([v, 2 * v, 1])", "all any sum math.prod math.fsum"),
    ("{f}([v, 2 * v])[0]", "list sorted tuple"),
    ("len({f}((1, 2)))", "set"),
    ("{f}(a=v)['a']", "dict"),
    ("{f}(v)", "callable"),
    ("{f}(Point(v), x=1).x", "dataclasses.replace"),
    ("{f}(max, v)(1)", "functools.partial"),
    ("{f}(operator.add, [v, v, 1])", "functools.reduce"),
    ("{f}(twice)(lambda u: twice(u))(v)", "functools.wraps"),
    ("{f}(Point(v), 'x')", "getattr hasattr object.__getattribute__"),
    ("{f}(v, float)", "isinstance"),
    ("issubclass(type(v), float)", "issubclass type"),
    ("next(iter([v, 1]))", "iter next"),
    ("sum(at * u for at, u in {f}([v, 1]))", "enumerate"),
    ("sum({f}(lambda u: u > 0.5, [v, 1]))", "filter map " + _of("itertools", "dropwhile filterfalse takewhile")),
    ("sum({f}([v, 1, 2]))", "reversed itertools.accumulate"),
    ("sum({f}([v, 1], [1, 0]))", "itertools.chain itertools.compress"),
    ("sum(t * u for t, u in {f}([v, 1, 2], 2))", "itertools.combinations itertools.combinations_with_replacement"),
    ("sum(t * u for t, u in {f}([v, 1]))", "itertools.pairwise itertools.permutations"),
    ("sum(t * u for t, u in {f}([v, 1], [2, v]))", "zip itertools.product itertools.zip_longest"),
    ("sum(itertools.islice(itertools.count(k), 3))", "itertools.count itertools.islice"),
    ("sum({f}(v, 3))", "itertools.repeat"),
    ("sum({f}(max, [(v, 1), (2, v)]))", "itertools.starmap"),
    ("sum({f}(k % 4))", "range"),
    ("s[{f}(k, k + 1)][0]", "slice"),
    ("point = Point(v); {f}(point, 'x', 2 * v); point.x", "setattr object.__setattr__"),
    ("point = {f}(Point); point.x = v; point.x", "object.__new__"),
    ("point = Point(v); {f}(point); point.x", "object.__init__"),
    ("{f}(Shifted, Shifted(v)).moved()", "super"),
    ("{f}(Pair, (v, 1))[0]", "tuple.__new__"),
    ("{f}(Point, v).x", "type.__call__"),
    ("{f}(Point, 'unit')", "type.__getattribute__"),
    ("d = {{'a': v}}; d.{m}(); len(d)", "dict.clear dict.copy dict.items dict.keys dict.values"),
    ("{{'a': v}}.{m}('a', 0)", "dict.get dict.pop dict.setdefault"),
    ("d = {{'a': v}}; d.update(b=1); d['a']", "dict.update"),
    ("items = [v, 1]; items.{m}(); len(items)", "list.clear list.copy list.pop list.reverse list.sort"),
    ("items = [1, v]; items.{m}(1); items[-1]", "list.append list.count list.index"),
    ("items = [v]; items.extend([1, v]); items[-1]", "list.extend"),
    ("items = [v]; items.insert(0, 1); items[-1]", "list.insert"),
    ("keys = {{1}}; keys.{m}(); v * len(keys)", "set.clear set.copy set.pop"),
    ("keys = {{1}}; keys.{m}(2); v * len(keys)", "set.add set.discard"),
    ("keys = {{1}}; keys.update((2, 3)); v * len(keys)", "set.update"),
    ("keys = {{1, 2}}; keys.{m}({{2, 3}}); v * len(keys)", _of("set", _ON_TWO_SETS)),
    ("keys = {{1, 2}}; keys.remove(2); v * len(keys)", "set.remove"),
    ("{{'a': v}}.popitem()[1]", "dict.popitem"),
    ("items = [1, v]; items.remove(1); items[-1]", "list.remove"),
    ("(1, v).{m}(1)", "tuple.count tuple.index"),
    ("{f}()", "random.random"),
    ("{f}(k + 1)", "random.expovariate"),
    ("{f}(1, k + 2)", _of("random", "gauss normalvariate randint randrange uniform")),
    ("{f}([v, 1.0])", "random.choice"),
    ("{f}(k).random()", "random.Random"),
    ("{f}(k); random.random()", "random.seed"),
]
ON_ARRAYS += [
    ("sum(at[0] * float(u) for at, u in {f}(s))", "np.ndenumerate"),
    ("sum(s[at] for at in {f}(s.shape))", "np.ndindex"),
    ("{f}(lambda row: row.max() - row[0], 1, m)", "np.apply_along_axis"),
]

# What the templates use besides modules and `Data`.
HELPERS = """
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Point:
    x: float
    unit = 1.0

    def moved(self):
        return self.x + 1


class Shifted(Point):
    def moved(self):
        return self.x + 2


def twice(u):
    return 2 * u
"""
