"""A program with the layouts and sizes to try it on, and its form as a `.fuse` file."""

import json
from dataclasses import dataclass

import numpy as np

import fuseir
from fuseir.ir.convention import Convention, Holder, Packing, Passing, written_params
from fuseir.ir.core import Function
from fuseir.ir.printer import to_text
from tests.fuzz.draft import WHOLE_BOUND

_SMALL = [0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7]
_AROUND_VECTORS = [3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65, 100, 129, 257]
_LARGE = [300, 513, 1030, 4099, 20_011, 70_001, 140_003]
_MOST_ELEMENTS = 300_000
_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan, 1e-40, 1e-310, 1e30, -60000.0]
_HEADER = "// fuzz: "


@dataclass(frozen=True)
class Case:
    function: Function
    convention: Convention
    dims: list  # a dict of sizes for each run
    has_loose_zeros: bool = False  # whether -0.0 passes for 0.0
    approximate: int = 0  # how many of the last results are compared with a tolerance
    suffix, comment = ".fuse", "//"

    def text(self):
        settings = {
            "params": [_describe(each) for each in self.convention.params],
            "results": [_describe(each) for each in self.convention.results],
            "dims": self.dims,
            "has_loose_zeros": self.has_loose_zeros,
            "approximate": self.approximate,
        }
        return f"{_HEADER}{json.dumps(settings)}\n{to_text(self.function).rstrip()}\n"

    @staticmethod
    def read(text):
        function = fuseir.parse(text).function
        settings = json.loads(text.partition(_HEADER)[2].partition("\n")[0])
        written = written_params(function)
        params = zip(settings.pop("params"), function.params, strict=True)
        results = zip(settings.pop("results"), function.results, strict=True)
        convention = Convention(
            tuple(_passing(words, value, at in written) for at, (words, value) in enumerate(params)),
            tuple(_passing(words, value, False) for words, value in results),
        )
        return Case(function, convention, **settings)

    def arguments(self, dims):
        """The same for the same sizes, and for a parameter of the same name. None if a size is negative."""
        arrays = []
        for param in self.function.params:
            shape = [extent.evaluate(dims) for extent in param.shape]
            if min(shape, default=0) < 0:
                return None
            random = np.random.default_rng([*param.name.encode(), *dims.values()])
            arrays.append(random_array(random, param.name[0], param.type.dtype.numpy, shape))
        return arrays


def random_array(random, kind, dtype, shape):
    """Of kind "w", small whole numbers; of kind "p", those not negative; of any other, anything."""
    if dtype.kind == "c":
        result = np.empty(shape, dtype)
        result.real, result.imag = (random_array(random, kind, result.real.dtype, shape) for _ in range(2))
        return result
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if kind in "wp":
        low = 0 if kind == "p" or dtype.kind == "u" else -WHOLE_BOUND
        return random.integers(low, WHOLE_BOUND + 1, shape).astype(dtype)
    if dtype.kind == "f":
        usual, special = random.normal(0, 3, shape), random.choice(_SPECIAL, shape)
    else:
        limits = np.iinfo(dtype)
        usual = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        usual = usual if random.random() < 0.5 else usual % 100
        special = random.choice(np.array([limits.min, limits.max, 0, 1], dtype), shape)
    with np.errstate(over="ignore"):
        return np.where(random.random(shape) < random.choice([0, 0.02, 0.3]), special, usual).astype(dtype)


def choose_dims(random, function, least):
    """Small sizes, sizes around the widths of vectors, and now and then enough for threads."""
    names = list(function.dims)
    loops = [op for op in function.body.walk() if op.name == "for"]
    counting = {name for op in loops for key in ("start", "stop") for name in op.attrs[key].symbols}
    counts = {value.type.count for op in function.body.walk() for value in (*op.operands, *op.results)}
    counts.update(param.type.count for param in function.params)
    most = _MOST_ELEMENTS // 5 ** len(loops[:2])

    def fits(dims):
        inner = {name: max(dims.values()) for count in counts for name in count.symbols}
        return all(count.evaluate(inner | dims) <= most for count in counts)

    def draw(choices):
        dims = {name: max(least, random.choice(choices)) for name in names}
        return {name: min(value, random.choice([9, 19])) if name in counting else value for name, value in dims.items()}

    if not names:
        return [{}]
    chosen = [draw(_SMALL), draw(_SMALL + _AROUND_VECTORS), draw(_AROUND_VECTORS), draw(_AROUND_VECTORS)]
    chosen = [chosen[0], *filter(fits, chosen[1:])][:3]
    if random.random() < 0.35:
        larger = [draw(_SMALL + _AROUND_VECTORS + _LARGE * 3) for _ in range(8)]
        chosen += sorted(filter(fits, larger), key=lambda dims: np.prod([*dims.values()]))[-1:]
    return chosen


def _describe(passing):
    if passing.holder is not Holder.ARRAY:
        return passing.holder.value
    return " ".join([passing.packing.value, *map(str, passing.order)])


def _passing(words, value, written):
    first, *order = words.split()
    if first in ("scalar", "python"):
        return Passing(value.type.dtype, holder=Holder(first))
    return Passing(value.type.dtype, tuple(map(int, order)), Packing(first), written=written)
