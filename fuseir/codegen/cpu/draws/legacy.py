"""The samplers of `RandomState` and of Python's `random`, which neither exports. Both are frozen.

Each takes a `Source` and its parameters. They use the C library's functions, as the originals do, so the bits agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fuseir.codegen.cpu.draws.engines import U32, U64, Engine
from fuseir.codegen.cpu.draws.fragments import call_c, either, elements, leading_zeros, number, trying
from fuseir.codegen.cpu.routines.procedure import Array, Procedure
from fuseir.ir.types import DType
from fuseir.ops.random.builds import C_PREFIX, Rounding, exported, rounding, serves_legacy
from fuseir.ops.random.states import PYTHON
from fuseir.ops.term import Term

F64, I64 = DType.F64, DType.I64
Sampler = Callable[..., Term]
_PAIRS = 128  # in a block of Gaussians
_TRIALS, _CHANCE, _CHANCE_OF_NONE = range(32, 35)  # words of a `binomial_cache`


@dataclass(frozen=True)
class Source:
    engine: Engine
    spare: str  # a pointer to the spare Gaussian, or null

    @property
    def code(self) -> Procedure:
        return self.engine.code

    def apart(self, body: Callable[..., Term | None], *arguments: Term | str) -> Any:
        """`body(source, *arguments)`, in a function of its own."""
        return self.engine.apart(
            lambda engine, spare, *rest: body(Source(engine, spare), *rest), self.spare, *arguments
        )

    def uniform(self) -> Term:
        return self.engine.double()

    def c(self, name: str, *arguments: Term) -> Term:
        result: Term = call_c(self.code, C_PREFIX + name, F64, *arguments)
        return result

    def numpys(self, name: str, returns: DType, *arguments: Term | str) -> Term:
        result: Term = call_c(self.code, name, returns, self.engine.for_numpy(), *arguments)
        return result

    def has_spare(self) -> Term:
        return elements(self.code, self.spare, U32)[self.code.size(0)].ne(0)

    def keep(self, gaussian: Term | None) -> None:
        code = self.code
        elements(code, self.spare, U32)[code.size(0)] = number(code, gaussian is not None, U32)
        elements(code, self.spare, F64)[code.size(1)] = number(code, 0) if gaussian is None else gaussian

    def take_spare(self) -> Term:
        gaussian = elements(self.code, self.spare, F64)[self.code.size(1)]
        self.keep(None)
        return gaussian


def binomial_cache(code: Procedure) -> str:
    """An empty `binomial_t`, which keeps what follows from `n` and `p`. Our own such words come after it."""
    words = code.scratch(I64, _CHANCE_OF_NONE + 1)
    words[code.size(0)], words[code.size(_TRIALS)] = code.size(0), code.size(-1)
    return words.pointer


def _multiply_add(a: Term, b: Term, c: Term) -> Term:
    return a.op("fma", b, c) if rounding() is Rounding.FUSED else a * b + c


# Gaussians, by Marsaglia's polar method


def _point(u: Term, v: Term) -> tuple[Term, Term, Term, Term]:
    """Its coordinates, its squared distance from the origin, and whether it is rejected."""
    x, y = 2.0 * u - 1.0, 2.0 * v - 1.0
    square = _multiply_add(x, x, y * y)
    return x, y, square, (square >= 1.0) | square.eq(0.0)


def _stretch(square: Term, logarithm: Term) -> Term:
    return (-2.0 * logarithm / square).op("sqrt")


def _gaussian(source: Source) -> Term:
    def pair() -> Term:
        with trying(source.code) as reject_if:
            x, y, square, is_outside = _point(source.uniform(), source.uniform())
            reject_if(is_outside)
        factor = _stretch(square, source.c("log", square))
        source.keep(factor * x)
        return factor * y

    return either(source.code, source.has_spare(), source.take_spare, pair)


def gaussian(source: Source) -> Term:
    result: Term = source.apart(_gaussian)
    return result


def fill_with_gaussians(source: Source, target: Array, count: Term) -> None:
    """In blocks, with no branch on a draw. A block tries no more points than are still needed, so none is left over."""
    code = source.code
    uniform, xs, ys, squares, logarithms = (code.scratch(F64, each * _PAIRS) for each in (2, 1, 1, 1, 1))
    done = code.variable(code.size(0))
    with code.when(source.has_spare() & (count > 0)):
        target[done.get()] = source.take_spare()
        done.set(code.size(1))
    with code.repeating(lambda: done.get() < count - 1):
        tried, kept = ((count - done.get()) >> 1).op("minimum", _PAIRS), code.variable(code.size(0))
        source.engine.fill(uniform, 2 * tried)
        with code.counting(0, tried) as at:
            xs[kept.get()], ys[kept.get()], squares[kept.get()], is_outside = _point(
                uniform[2 * at], uniform[2 * at + 1]
            )
            kept.set(kept.get() + (~is_outside).cast(I64))
        with code.counting(0, kept.get()) as at:
            logarithms[at] = source.c("log", squares[at])
        firsts = replace(target.from_(done.get()), strides=(code.size(2),))
        seconds = replace(target.from_(done.get() + 1), strides=(code.size(2),))
        for at, lanes in code.in_vectors(code.size(0), kept.get(), code.out.module.target.vector_bytes // 8):
            factor = _stretch(squares.load_run(at, lanes), logarithms.load_run(at, lanes))
            firsts.store_run(at, factor * ys.load_run(at, lanes))
            seconds.store_run(at, factor * xs.load_run(at, lanes))
        done.set(done.get() + 2 * kept.get())
    with code.when(done.get() < count):
        target[done.get()] = gaussian(source)


def _normal(source: Source, mean: Term, deviation: Term) -> Term:
    return _multiply_add(deviation, gaussian(source), mean)


# The gamma family


def _exponential(source: Source) -> Term:
    return -source.c("log", 1.0 - source.uniform())


def _gamma_below_one(source: Source, shape: Term) -> Term:
    code = source.code
    with trying(code) as reject_if:
        u, limit = source.uniform(), _exponential(source)
        is_head = u <= 1.0 - shape
        tail = either(code, is_head, lambda: number(code, 0), lambda: -source.c("log", (1.0 - u) / shape))
        x = source.c("pow", is_head.where(u, 1.0 - shape + shape * tail), 1.0 / shape)
        reject_if(~(x <= limit + tail))
    return x


def _gamma_above_one(source: Source, shape: Term) -> Term:
    """Marsaglia and Tsang's method."""
    code, mode = source.code, shape - 1.0 / 3.0
    slope = 1.0 / (9.0 * mode).op("sqrt")
    with trying(code) as reject_if:
        x = gaussian(source)
        root = 1.0 + slope * x
        reject_if(root <= 0.0)
        cube, u = root * root * root, source.uniform()
        with code.when(~(u < 1.0 - 0.0331 * (x * x) * (x * x))):
            bound = 0.5 * x * x + mode * (1.0 - cube + source.c("log", cube))
            reject_if(~(source.c("log", u) < bound))
    return mode * cube


def _any_gamma(source: Source, shape: Term) -> Term:
    code = source.code

    def up_to_one() -> Term:
        return either(code, shape.eq(1.0), lambda: _exponential(source), below_one)

    def below_one() -> Term:
        return either(code, shape.eq(0.0), lambda: number(code, 0), lambda: _gamma_below_one(source, shape))

    return either(code, shape <= 1.0, up_to_one, lambda: _gamma_above_one(source, shape))


def _gamma(source: Source, shape: Term) -> Term:
    result: Term = source.apart(_any_gamma, shape)
    return result


def _chisquare(source: Source, freedom: Term) -> Term:
    return 2.0 * _gamma(source, freedom / 2.0)


def _student(source: Source, freedom: Term) -> Term:
    return (freedom / 2.0).op("sqrt") * gaussian(source) / _gamma(source, freedom / 2.0).op("sqrt")


def _beta(source: Source, a: Term, b: Term) -> Term:
    code = source.code

    def by_powers() -> Term:
        """Jöhnk's method."""
        with trying(code) as reject_if:
            u, v = source.uniform(), source.uniform()
            x, y = source.c("pow", u, 1.0 / a), source.c("pow", v, 1.0 / b)
            reject_if(~(x + y <= 1.0))
        return either(code, x + y > 0.0, lambda: x / (x + y), lambda: by_logarithms(u, v), likely=True)

    def by_logarithms(u: Term, v: Term) -> Term:
        x, y = source.c("log", u) / a, source.c("log", v) / b
        larger = (x > y).where(x, y)
        total = source.c("exp", x - larger) + source.c("exp", y - larger)
        return source.c("exp", x - larger - source.c("log", total))

    def by_gammas() -> Term:
        x, y = _gamma(source, a), _gamma(source, b)
        return x / (x + y)

    return either(code, (a <= 1.0) & (b <= 1.0), by_powers, by_gammas)


def _weibull(source: Source, a: Term) -> Term:
    return either(source.code, a.eq(0.0), lambda: a.like(0), lambda: source.c("pow", _exponential(source), 1.0 / a))


def _wald(source: Source, mean: Term, scale: Term) -> Term:
    z = gaussian(source)
    y = mean * z * z
    x = mean + mean / (2.0 * scale) * (y - (4.0 * scale * y + y * y).op("sqrt"))
    return (source.uniform() <= mean / (mean + x)).where(x, mean * mean / x)


# Counts


def _geometric(source: Source, p: Term) -> Term:
    def by_inversion() -> Term:
        return (source.c("log1p", -source.uniform()) / source.c("log", 1.0 - p)).op("ceil").cast(I64)

    return either(source.code, p >= 1 / 3, lambda: source.numpys("random_geometric_search", I64, p), by_inversion)


def _binomial(source: Source, n: Term, p: Term, cache: str) -> Term:
    code, trials, chance = source.code, n.cast(F64), (p <= 0.5).where(p, 1.0 - p)

    def by_inversion() -> Term:
        other, mean = 1.0 - chance, trials * chance
        words, reals = (elements(code, cache, dtype) for dtype in (I64, F64))
        with code.when(words[code.size(_TRIALS)].ne(n) | reals[code.size(_CHANCE)].ne(chance)):
            words[code.size(_TRIALS)], reals[code.size(_CHANCE)] = n, chance
            reals[code.size(_CHANCE_OF_NONE)] = source.c("exp", trials * source.c("log", other))
        of_none = reals[code.size(_CHANCE_OF_NONE)]
        bound = trials.op("minimum", mean + 10.0 * (mean * other + 1.0).op("sqrt")).cast(I64)
        with trying(code) as reject_if:
            count, mass, left = code.variable(code.size(0)), code.variable(of_none), code.variable(source.uniform())
            with code.repeating(lambda: left.get() > mass.get()):
                count.set(k := count.get() + 1)
                reject_if(k > bound)
                left.set(left.get() - mass.get())
                mass.set((n - k + 1).cast(F64) * chance * mass.get() / (k.cast(F64) * other))
        return count.get()

    def by_rejection() -> Term:
        return source.numpys("random_binomial_btpe", I64, n, chance, cache)

    found = either(code, chance * trials <= 30.0, by_inversion, by_rejection)
    return (p <= 0.5).where(found, n - found)


def _poisson(source: Source, rate: Term) -> Term:
    code = source.code

    def by_products() -> Term:
        count, product, least = code.variable(code.size(0)), code.variable(source.uniform()), source.c("exp", -rate)
        with code.repeating(lambda: product.get() > least):
            count.set(count.get() + 1)
            product.set(product.get() * source.uniform())
        return count.get()

    def by_rejection() -> Term:
        """Hörmann's transformed rejection, with a squeeze."""
        width = 0.931 + 2.53 * rate.op("sqrt")
        tail, squeeze = -0.059 + 0.02483 * width, 0.9277 - 3.6224 / (width - 2.0)

        def is_under_the_mass() -> Term:
            log = partial(source.c, "log")
            height = log(v) + log(1.1239 + 1.1328 / (width - 3.4)) - log(tail / (margin * margin) + width)
            k = count.cast(F64)
            log_factorial: Term = call_c(code, "random_loggam", F64, k + 1.0)
            return height <= -rate + k * log(rate) - log_factorial

        with trying(code) as reject_if:
            u, v = source.uniform() - 0.5, source.uniform()
            margin = 0.5 - abs(u)
            count = ((2.0 * tail / margin + width) * u + rate + 0.43).op("floor").cast(I64)
            is_squeezed = (margin >= 0.07) & (v <= squeeze)
            reject_if(~is_squeezed & ((count < 0) | ((margin < 0.013) & (v > margin))))
            reject_if(~either(code, is_squeezed, lambda: is_squeezed, is_under_the_mass))
        return count

    return either(
        code, rate >= 10.0, by_rejection, lambda: either(code, rate.eq(0.0), lambda: code.size(0), by_products)
    )


def _negative_binomial(source: Source, n: Term, p: Term) -> Term:
    return _poisson(source, (1.0 - p) / p * _gamma(source, n))


# Python's


def _box_muller(source: Source) -> Term:
    def pair() -> Term:
        angle = source.uniform() * math.tau
        radius = (-2.0 * source.c("log", 1.0 - source.uniform())).op("sqrt")
        source.keep(source.c("sin", angle) * radius)
        return source.c("cos", angle) * radius

    return either(source.code, source.has_spare(), source.take_spare, pair)


def _by_rejecting_bits(source: Source, low: Term, high: Term) -> Term:
    """Python draws as many bits as the number of choices has."""
    code, engine, count = source.code, source.engine, (high - low + 1).cast(U64)
    unused = leading_zeros(code, count)
    with trying(code) as reject_if:
        first = engine.bits32().cast(U64)
        drawn = either(
            code, unused >= 32, lambda: first >> unused - 32, lambda: first | engine.bits32().cast(U64) >> unused << 32
        )
        reject_if(drawn >= count)
    return low + drawn.cast(I64)


def _ratio_of_uniforms(source: Source) -> Term:
    """Kinderman and Monahan's method for a Gaussian."""
    with trying(source.code) as reject_if:
        u, v = source.uniform(), 1.0 - source.uniform()
        z = 4 * math.exp(-0.5) / math.sqrt(2.0) * (u - 0.5) / v
        reject_if(~(z * z / 4.0 <= -source.c("log", v)))
    return z


_PYTHONS: dict[str, Sampler] = {
    "standard_normal": _box_muller,
    "normalvariate": _ratio_of_uniforms,
    "standard_exponential": _exponential,
    "bounded": _by_rejecting_bits,
}

# The products and sums of these are spelled out as either rounding has them.
_WITH_EITHER_ROUNDING: dict[str, Sampler] = {
    "standard_normal": gaussian,
    "normal": _normal,
    "lognormal": lambda source, mean, sigma: source.c("exp", _normal(source, mean, sigma)),
    "standard_cauchy": lambda source: gaussian(source) / gaussian(source),
    "standard_exponential": _exponential,
    "pareto": lambda source, a: source.c("exp", _exponential(source) / a) - 1.0,
    "power": lambda source, a: source.c("pow", 1.0 - source.c("exp", -_exponential(source)), 1.0 / a),
    "rayleigh": lambda source, mode: mode * (-2.0 * source.c("log1p", -source.uniform())).op("sqrt"),
    "weibull": _weibull,
    "geometric": _geometric,
}
_WITH_SEPARATE_ROUNDING: dict[str, Sampler] = {
    "standard_gamma": _gamma,
    "chisquare": _chisquare,
    "f": lambda source, above, below: _chisquare(source, above) * below / (_chisquare(source, below) * above),
    "standard_t": _student,
    "beta": _beta,
    "wald": _wald,
    "binomial": _binomial,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
}
_CALLS = {
    "geometric": "geometric_search",
    "binomial": "binomial_btpe",
    "poisson": "loggam",
    "negative_binomial": "loggam",
}


def sampler(owner: str, method: str) -> Sampler | None:
    """Only if it gives the bits of this build of NumPy."""
    if not exported(f"{C_PREFIX}log"):
        return None
    if owner == PYTHON:
        return _PYTHONS.get(method)
    if rounding() is Rounding.UNKNOWN or (method in _CALLS and not serves_legacy(f"random_{_CALLS[method]}")):
        return None
    others = _WITH_SEPARATE_ROUNDING if rounding() is Rounding.SEPARATE else {}
    return _WITH_EITHER_ROUNDING.get(method) or others.get(method)
