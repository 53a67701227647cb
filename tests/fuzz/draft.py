"""A random program under construction: its values, and what must be known of them to compare bits.

Every program is made to have one right answer. Floats that are summed are small whole numbers, so the
order of a sum cannot matter. The sign of a NaN, and of a zero that a sum or a maximum made, is never
looked at.
"""

from contextlib import contextmanager

import numpy as np

from fuseir.errors import DTypeError, ShapeError
from fuseir.ir.core import Family
from fuseir.ir.sizes import ONE, product, size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS
from fuseir.ops.graph import Graph

LITERAL_EXTENTS = [1, 2, 2, 3, 3, 3, 4, 4, 5, 7, 8, 9, 10, 15, 16, 17, 31, 32, 33, 64, 65, 128, 130, 256, 1100]
DTYPES = [*[DType.F32] * 9, *[DType.F64] * 5, *[DType.I32, DType.I64, DType.U8] * 2, *DType]
SYMBOLS = "NMK"
WHOLE_BOUND = 4  # of the parameters named w0, w1, ...
_SUMMABLE_BOUND = 16
_MOST_ELEMENTS = 40_000  # where each symbol is 8

# NumPy does not say which zero these give.
_LOSE_ZEROS = {"maximum", "minimum", "fmax", "fmin", "cummax", "cummin", "scatter", "sort", "matmul", "routine"}


class AbandonedError(Exception):
    """The move does not fit the values at hand."""


class Draft:
    def __init__(self, random):
        self.random, self.graph = random, Graph(simplify=False)
        self.pool = []  # the values in scope, oldest first
        self.loops = []  # (index, start, stop) of each enclosing `for`
        self.depth = 0
        self.bounds = {}  # of the values that hold only whole numbers
        self.used = set()
        self.written = {}  # each written parameter's latest value
        self.approximate = []  # results that are compared with a tolerance
        self.has_loose_zeros = False
        self.dtype = random.choice(DTYPES)
        self.least = random.choice([0, 0, 1, 1, 3])  # what every symbol is assumed to reach
        literal_share = random.choice([0, 0.4, 0.4, 1])
        self.extents = [
            size(random.choice(LITERAL_EXTENTS)) if self.chance(literal_share) else symbol(name) for name in SYMBOLS
        ]
        if self.chance(0.25):
            self.extents[1] = self.extents[0]
        elif self.chance(0.02):
            self.extents[random.randrange(3)] = size(0)
        self.extents = self.extents[: random.choice([1, 2, 2, 2, 3, 3])]
        while _is_too_large(product(self.extents)):
            self.extents.pop()
        self.add(self.parameter(self.dtype, self.extents))
        if conditions := [extent - self.least for extent in self.extents if extent.name and self.least]:
            self.graph.emit(OPS["assume"], (), {"nonnegative": list(dict.fromkeys(conditions))})

    def chance(self, probability):
        return self.random.random() < probability

    def add(self, value):
        self.pool.append(value)
        return value

    def pick(self, wanted=lambda value: True):
        """Most often a recent value, so that chains grow."""
        candidates = [value for value in self.pool if wanted(value)]
        if not candidates:
            raise AbandonedError
        return candidates[-1] if self.chance(0.5) else self.random.choice(candidates)

    def tensor(self, least_rank=1):
        return self.pick(lambda value: value.type.rank >= least_rank)

    def axis(self, x):
        return self.random.randrange(x.type.rank)

    def extent(self):
        return self.random.choice(self.extents) if self.chance(0.7) else size(self.random.choice([1, 2, 3, 5]))

    def some_dtype(self):
        return self.dtype if self.chance(0.5) else self.random.choice(DTYPES)

    def parameter(self, dtype, shape):
        if _is_too_large(product(shape)):
            raise AbandonedError
        params = self.graph.scopes[0].params
        is_whole = self.chance(0.6)
        value = self.graph.parameter(TensorType(dtype, tuple(shape)), f"{'w' if is_whole else 'x'}{len(params)}")
        if is_whole:
            self.bounds[value] = WHOLE_BOUND
        return value

    def constant(self, dtype, shape=()):
        numbers = [0, 1, 2, 3] + [-1, -3] * (dtype.kind != "u") + [0.5, -0.0, 0.1] * (dtype.kind in "fc")
        table = np.array([self.random.choice(numbers) for _ in range(np.prod(shape, dtype=int))])
        return self.graph.constant(table.reshape(shape), dtype)

    def shaped(self, dtype, shape, besides=None):
        """A value of just this type."""
        shape = tuple(map(size, shape))
        return self.graph.broadcast(self.partner(dtype, shape, besides), shape)

    def partner(self, dtype, shape, besides=None):
        """A value that broadcasts to this shape."""
        fitting = [value for value in self.pool if value is not besides and _stretches(value.shape, shape)]
        if fitting and self.chance(0.6):
            return self.cast(self.pick(fitting.__contains__), dtype)
        if self.chance(0.2):
            return self.constant(dtype)
        if self.chance(0.35):
            shape = [ONE if self.chance(0.3) else extent for extent in shape[self.random.randint(0, len(shape)) :]]
        outer = [extent if extent.symbols <= set(SYMBOLS) else ONE for extent in shape]
        return self.parameter(dtype, outer)

    def apply(self, name, /, *operands, **attrs):
        result = self.graph.apply(name, *operands, **attrs)
        if result.type.rank > 4 or _is_too_large(result.type.count):
            self.graph.scopes[-1].ops.pop()
            raise AbandonedError
        self.used.update(operands)
        family = OPS[name].family
        self.has_loose_zeros |= result.type.dtype.kind in "fc" and (name in _LOSE_ZEROS or family is Family.REDUCE)
        bounds = [self.bounds.get(operand) for operand in operands[name == "where" :]]
        if bounds and None not in bounds:
            if family is Family.VIEW or name in ("where", "maximum", "minimum", "neg", "update", "copy"):
                self.bounds[result] = max(bounds)
            elif name in ("add", "sub") or (name == "mul" and result.type.dtype.kind != "c"):
                self.bounds[result] = bounds[0] * bounds[1] if name == "mul" else sum(bounds)
        return result

    def cast(self, x, dtype):
        if x.type.dtype is dtype:
            return x
        if x.type.dtype.kind in "fc" and dtype.kind in "iu":
            limits = np.iinfo(dtype.numpy)  # NumPy leaves casts beyond them to the CPU
            x = self.clamp(self.cast(x, x.type.dtype.real), max(limits.min, -2000), min(limits.max, 2000))
        return self.apply("cast", x, dtype=dtype)

    def clamp(self, x, low, high):
        """A NaN becomes `low`."""
        x = self.apply("where", self.apply("ge", x, low), x, low)
        return self.apply("where", self.apply("le", x, high), x, high)

    def summable(self, x, keep_nan=True):
        dtype = x.type.dtype
        if dtype.kind not in "fc" or self.bounds.get(x, np.inf) <= _SUMMABLE_BOUND:
            return x
        if dtype.kind == "c":
            return self.apply("complex", *(self.summable(self.apply(part, x), False) for part in ("real", "imag")))
        low, high = ("maximum", "minimum") if keep_nan and self.chance(0.5) else ("fmax", "fmin")
        return self.apply("rint", self.apply(high, self.apply(low, x, -9), 9))

    def with_known_sign(self, x, of_nan=False):
        if x.type.dtype.kind not in "fc":
            return x
        if self.has_loose_zeros or self.depth:
            x = self.apply("add", x, 0)
        return self.apply("where", self.apply("isnan", x), 1, x) if of_nan else x

    def attempt(self, move):
        try:
            move(self)
        except (AbandonedError, ShapeError, DTypeError):
            return False
        return True

    @contextmanager
    def region(self, definition=None, **attrs):
        pool, written = list(self.pool), dict(self.written)
        self.depth += 1
        try:
            with self.graph.inside(self.graph.new_scope(definition, **attrs)) as scope:
                yield scope
        finally:
            self.depth -= 1
            self.pool, self.written = pool, written

    def results(self):
        """The values that nothing else uses, and now and then one that something does."""
        leaves = [value for value in self.pool if value not in self.used and value.op][-4:]
        return [*leaves, *([self.random.choice(self.pool)] if self.chance(0.3) or not leaves else [])]


def _stretches(source, shape):
    return len(source) <= len(shape) and all(a in (b, 1) for a, b in zip(source[::-1], shape[::-1], strict=False))


def _is_too_large(count):
    return count.evaluate(dict.fromkeys(count.symbols, 8)) > _MOST_ELEMENTS
