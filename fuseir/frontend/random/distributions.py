"""NumPy's distributions of single numbers. Checks come before each draw, so the draw itself cannot fail."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Trace
from fuseir.frontend.random import arguments
from fuseir.frontend.random.streams import Stream
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape
from fuseir.ir.types import DType
from fuseir.ops.random.builds import Rounding, rounding
from fuseir.ops.term import Term

_LARGEST_RATE = float(2**63) - math.sqrt(2**63) * 10  # of a Poisson draw


@dataclass(frozen=True)
class Rule:
    """What must hold of some parameters. NumPy lets a NaN pass unless it says otherwise."""

    names: str
    holds: Callable[..., Term]
    message: str
    error: str = "ValueError"
    binds_legacy: bool = True


def _nonnegative(name: str) -> Rule:
    return Rule(name, lambda x: x.op("isnan") | ~x.op("signbit"), f"{name} < 0")


def _positive(name: str) -> Rule:
    return Rule(name, lambda x: ~(x <= 0), f"{name} <= 0")


_PROBABILITY = Rule("p", lambda p: (p >= 0) & (p <= 1), "p < 0, p > 1 or p is NaN")
_POSITIVE_PROBABILITY = Rule("p", lambda p: (p > 0) & (p <= 1), "p <= 0, p > 1 or p contains NaNs")


@dataclass(frozen=True)
class Distribution:
    parameters: Mapping[str, float | None]  # with their defaults
    rules: list[Rule] = field(default_factory=list)
    dtype: DType = DType.F64
    # (standard, *parameters), where `standard(method, *parameters)` draws. It has derivatives.
    formula: Callable[..., Term] | None = None
    prefers_formula: Callable[[], bool] = lambda: False  # without a derivative: it is quicker, and has the same bits
    counts: str = ""  # the parameters that are integers

    def __call__(self, method: str, stream: Stream, /, *args: Any, **kwargs: Any) -> Any:
        trace, given = stream.trace, self._bound(stream.trace, method, args, kwargs)
        size = given.pop("size")
        dtype = arguments.legacy_long(trace) if stream.is_legacy and self.dtype is DType.I64 else self.dtype
        types = {name: DType.I64 if name in self.counts.split() else DType.F64 for name in given}
        values = {name: arguments.parameter(trace, each, types[name]) for name, each in given.items()}
        dims = arguments.shape_of(trace, size, list(values.values()))
        check(stream, self.rules, values)
        parameters = arguments.spread(trace, list(values.values()), dims)
        if self.formula and (stream.ev.derivatives or self.prefers_formula()):
            drawn = self.formula(_standard(stream, dims), *map(trace.graph.term, parameters)).value
        else:
            drawn = stream.draw(method, dtype, dims, parameters)
        return arguments.delivered(trace, drawn, size)

    def _bound(self, trace: Trace, method: str, args: Any, kwargs: Any) -> dict[str, Any]:
        kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        named = [inspect.Parameter(k, kind, default=required if v is None else v) for k, v in self.parameters.items()]
        try:
            bound = inspect.Signature([*named, inspect.Parameter("size", kind, default=None)]).bind(*args, **kwargs)
        except TypeError as mismatch:
            trace.unsupported(f"this call to {method}: {mismatch}")
        bound.apply_defaults()
        return dict(bound.arguments)


def check(stream: Stream, rules: list[Rule], values: Mapping[str, Value]) -> None:
    """A rule sees its own parameters alone, so it fails even where no number is drawn."""
    trace = stream.trace
    for rule in rules:
        if rule.binds_legacy or not stream.is_legacy:
            own = [values[name] for name in rule.names.split()]
            own = arguments.spread(trace, own, arguments.shape_of(trace, None, own))
            trace.check(rule.holds(*map(trace.graph.term, own)).value, rule.error, rule.message)


def _standard(stream: Stream, dims: Shape) -> Callable[..., Term]:
    graph = stream.trace.graph

    def standard(method: str, *parameters: Term | float) -> Term:
        values = [x.value if isinstance(x, Term) else graph.constant(x, DType.F64) for x in parameters]
        return graph.term(stream.draw(method, DType.F64, dims, values))

    return standard


def _rounds_separately() -> bool:
    return rounding() is Rounding.SEPARATE


def _shifted_and_scaled(method: str, *standard_parameters: float) -> Distribution:
    def formula(standard: Callable[..., Term], loc: Term, scale: Term) -> Any:
        return loc + scale * standard(method, *standard_parameters)

    return Distribution({"loc": 0.0, "scale": 1.0}, [_nonnegative("scale")], formula=formula)


def _scaled(method: str, *standard_parameters: float) -> Distribution:
    def formula(standard: Callable[..., Term], scale: Term) -> Any:
        return scale * standard(method, *standard_parameters)

    return Distribution({"scale": 1.0}, [_nonnegative("scale")], formula=formula)


def _of_positive(*names: str) -> Distribution:
    return Distribution(dict.fromkeys(names), list(map(_positive, names)))


def _has_a_possible_rate(n: Term, p: Term) -> Term:
    return ~((1 - p) / p * (n + 10 * n.op("sqrt")) > _LARGEST_RATE)


DISTRIBUTIONS = {
    "normal": replace(_shifted_and_scaled("standard_normal"), prefers_formula=_rounds_separately),
    **{name: _shifted_and_scaled(name, 0.0, 1.0) for name in ("laplace", "gumbel", "logistic")},
    "uniform": Distribution(
        {"low": 0.0, "high": 1.0},
        [
            Rule("low high", lambda a, b: (b - a).op("isfinite"), "Range exceeds valid bounds", "OverflowError"),
            Rule("low high", lambda a, b: ~(b - a).op("signbit"), "high - low < 0", binds_legacy=False),
        ],
        formula=lambda standard, low, high: low + (high - low) * standard("random"),
        prefers_formula=_rounds_separately,
    ),
    "lognormal": Distribution(
        {"mean": 0.0, "sigma": 1.0},
        [_nonnegative("sigma")],
        formula=lambda standard, mean, sigma: (mean + sigma * standard("standard_normal")).op("exp"),
    ),
    "exponential": replace(_scaled("standard_exponential"), prefers_formula=lambda: True),
    "rayleigh": _scaled("rayleigh", 1.0),
    "gamma": Distribution(
        {"shape": None, "scale": 1.0},
        [_nonnegative("shape"), _nonnegative("scale")],
        formula=lambda standard, shape, scale: scale * standard("standard_gamma", shape),
        prefers_formula=lambda: True,
    ),
    "standard_cauchy": Distribution({}),
    "beta": _of_positive("a", "b"),
    "f": _of_positive("dfnum", "dfden"),
    "wald": _of_positive("mean", "scale"),
    **{name: _of_positive("df") for name in ("chisquare", "standard_t")},
    **{name: _of_positive("a") for name in ("pareto", "power")},
    "weibull": Distribution({"a": None}, [_nonnegative("a")]),
    "triangular": Distribution(
        dict.fromkeys(("left", "mode", "right")),
        [
            Rule("left mode", lambda left, mode: ~(left > mode), "left > mode"),
            Rule("mode right", lambda mode, right: ~(mode > right), "mode > right"),
            Rule("left right", Term.ne, "left == right"),
        ],
    ),
    "vonmises": Distribution(dict.fromkeys(("mu", "kappa")), [_nonnegative("kappa")]),
    "noncentral_chisquare": Distribution(dict.fromkeys(("df", "nonc")), [_positive("df"), _nonnegative("nonc")]),
    "poisson": Distribution(
        {"lam": 1.0},
        [
            Rule("lam", lambda lam: lam >= 0, "lam < 0 or lam is NaN"),
            Rule("lam", lambda lam: lam <= _LARGEST_RATE, "lam value too large"),
        ],
        DType.I64,
    ),
    "binomial": Distribution(
        dict.fromkeys(("n", "p")), [_PROBABILITY, Rule("n", lambda n: n >= 0, "n < 0")], DType.I64, counts="n"
    ),
    "geometric": Distribution({"p": None}, [_POSITIVE_PROBABILITY], DType.I64),
    "negative_binomial": Distribution(
        dict.fromkeys(("n", "p")),
        [
            _positive("n"),
            _PROBABILITY,
            Rule("n p", lambda n, p: ~n.op("isnan") & (p > 0), "n is NaN, or p <= 0", binds_legacy=False),
            Rule("n p", _has_a_possible_rate, "n too large or p too small", binds_legacy=False),
        ],
        DType.I64,
    ),
    "zipf": Distribution({"a": None}, [Rule("a", lambda a: a > 1, "a <= 1 or a is NaN")], DType.I64),
    "logseries": Distribution(
        {"p": None}, [Rule("p", lambda p: (p >= 0) & (p < 1), "p < 0, p >= 1 or p is NaN")], DType.I64
    ),
}


def standard_draw(
    stream: Stream, method: str, size: Any, dtype: Any = np.float64, out: Any = None, **given: Any
) -> Any:
    """For the methods that `Generator` also has in float32, and with `out`."""
    trace = stream.trace
    element = arguments.element_of(trace, dtype, "f")
    size = arguments.size_for(trace, size, out, element)
    values = {name: arguments.parameter(trace, each) for name, each in given.items()}
    if element is DType.F32 and any(each.shape for each in values.values()):
        trace.unsupported("a draw of float32 with an array of parameters")
    dims = arguments.shape_of(trace, size, list(values.values()))
    check(stream, list(map(_nonnegative, values)), values)
    parameters = [trace.graph.cast(each, element) for each in arguments.spread(trace, list(values.values()), dims)]
    options = {"dtype": "float32"} if element is DType.F32 else {}
    return arguments.delivered(trace, stream.draw(method, element, dims, parameters, options), size, out)
