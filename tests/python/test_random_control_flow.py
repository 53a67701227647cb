"""Random nests of loops, branches, renamings, writes and breaks have to do what Python does."""

import copy
import linecache
import random
import warnings

import numpy as np
import pytest

import fuseir
from tests.python.support import assert_same

ARRAYS, NUMBERS = "abcd", "st"
STATEMENTS = [
    "{x} = {y}",
    "{x} = {y}.copy()",
    "{x} = {y} * 0.5 + {z}",
    "{x} = {y}[::-1]",
    "{x} = m[{index}]",
    "{x}, {y} = {y}, {x}",
    "{x} += {n}",
    "{x} *= 0.5",
    "{x}[{index}] = {n}",
    "{x}[1:] = {y}[:-1] - 1",
    "m[{index}] = {y} * 0.25",
    "{n} = {number}",
    "{n} += {number}",
    "{n} = max({n}, {number})",
    "{n} = {number} if {test} else {number} * 0.5",
    "k += 1",
    "{x} = [{y}, {z}][({index}) % 2]",
    "{n} = items.pop() if items else 2",
    "items.append({number})",
    "box['v'] = {y} + {n}",
    "{x} = box['v'] - 1",
    "{n} = clipped({x}, {n})",
    "log.append({n})",
]
HELPER = """
def clipped(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            x[i] = limit
            return i
    return limit
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.statements = self.random.sample(STATEMENTS, 9)
        self.loops = 0

    def fill(self, template, indices):
        choose = self.random.choice
        x, y, z = self.random.sample(ARRAYS, 3)
        index = choose(["0", "k % 4", *(f"{each} % 4" for each in indices)])
        number = choose(["0", "1.5", f"{z}[{index}]", f"{y}.max()", choose(NUMBERS), "k", f"half[{index}]"])
        test = choose([f"{y}[{index}] > {z}[1]", f"s < {z}[2]", f"({index}) % 2", f"{z}[0] > t and k < 3"])
        return template.format(x=x, y=y, z=z, n=choose(NUMBERS), index=index, number=number, test=test)

    def result(self):
        return "return " + ", ".join(self.random.sample([*ARRAYS, *NUMBERS, "k", "items", "box['v']"], 3))

    def block(self, depth, indices, may_leave=False):
        lines = []
        for _ in range(self.random.randint(1, 3 if depth else 5)):
            kind = self.random.random() if depth < 3 else 1
            if kind < 0.2:
                lines += [self.fill("if {test}:", indices), *self.block(depth + 1, indices, True)]
                lines += ["else:", *self.block(depth + 1, indices, True)] if kind < 0.08 else []
            elif kind < 0.4:
                self.loops += 1
                name = f"i{self.loops}"
                bound = self.random.choice(["n", "n", "2", "9", *(f"{each} % 3" for each in indices)])
                head = [f"{name} = 0", f"while {name} < {bound}:", f"    {name} += 1"]
                lines += head if kind < 0.25 else [f"for {name} in range({bound}):"]
                lines += self.block(depth + 1, [*indices, name])
                lines += ["else:", *self.block(depth + 1, indices)] if kind > 0.38 else []
            else:
                lines.append(self.fill(self.random.choice(self.statements), indices))
        if may_leave and self.random.random() < 0.4:
            lines.append(self.random.choice([self.result(), *["break", "continue"] * 2 * bool(indices)]))
        return [f"    {line}" for line in lines]

    def source(self):
        start = "    c, d, s, t, k, items, box = a * 2, b.copy(), 0.0, 1, 0, [], {'v': a + 1}"
        return "\n".join(["def f(a, b, m, half, n, log):", start, *self.block(0, []), f"    {self.result()}", HELPER])


def observe(function, arguments):
    arguments = copy.deepcopy(arguments)
    results = function(*arguments)
    shared = [np.shares_memory(x, y) for x in results if type(x) is np.ndarray for y in arguments[:3]]
    return results, shared, arguments


def check(seed):
    source, file, rng = Writer(seed).source(), f"<random program {seed}>", np.random.default_rng(seed)
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), namespace := {})
    jitted = fuseir.jit(namespace["f"])
    for n in (3, 4, 0):
        arguments = [*rng.normal(size=(2, 4)).copy(), rng.normal(size=(4, 4)), rng.normal(size=4).astype("f4"), n, []]
        with warnings.catch_warnings(action="ignore"):
            try:
                assert_same(observe(jitted, arguments), observe(namespace["f"], arguments), tolerance=1e-15)
            except Exception as error:
                raise AssertionError(f"with n = {n}:\n{source}") from error
    return jitted


@pytest.mark.parametrize("seed", range(8))
def test_matches_python(seed):
    check(seed)
