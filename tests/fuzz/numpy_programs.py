"""Random NumPy functions, for `jit`. A function grows by lines that NumPy is seen to accept."""

import re
from pathlib import Path

import numpy as np

from tests.fuzz.numpy_oracle import NumpyCase, run_plain


def _read_grammar():
    text = Path(__file__).with_name("numpy_grammar.txt").read_text()
    return {
        name: [
            choice
            for weight, choice in re.findall(r"\s*(?:\{(\d+)\} )?([^;]+);", choices)
            for _ in range(int(weight or 1))
        ]
        for name, choices in re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE)
    }


_GRAMMAR = _read_grammar()
_HOLE = re.compile(r"<([a-z]+)>")
_DTYPES = ["f4"] * 5 + ["f8"] * 5 + ["i8", "i8", "i4", "i4", "i2", "u1", "i1", "?", "f2", "c16"]
_SHAPES = ["nm", "nm", "nm", "nm", "nn", "n", "m", "mn", "nm2", "n1", ""]


def random_case(random):
    dtype, shape = random.choice(_DTYPES), random.choice(_SHAPES[:-1])
    arrays = [
        {
            "dtype": dtype if random.random() < 0.75 else random.choice(_DTYPES),
            "shape": shape if at == 0 or random.random() < 0.6 else random.choice(_SHAPES),
            "layout": random.choice(["C"] * 5 + ["F", "every other", "reversed"]),
        }
        for at in range(2)
    ]
    first = {"n": random.choice([4, 5, 6]), "m": random.choice([3, 4, 8]), "k": 2, "t": 0.5}
    calls = [first, first | {"k": random.choice([0, 1, 3, -1, 7]), "t": -2.0}]
    calls += [
        first | {"n": random.choice(sizes), "m": random.choice(sizes)} for sizes in ([0, 1, 2, 3], [3, 7, 18, 33])
    ]
    if random.random() < 0.2:
        calls.append(first | {"alias": random.choice(["a", "a[::-1]", "a.T"])})
    writer = _Writer(random, NumpyCase([], arrays, calls))
    for _ in range(random.choice([1, 2, 2, 3, 3, 4, 6])):
        writer.statement("", [])
    returned = list(dict.fromkeys([*writer.names[2:][-2:], random.choice(writer.names)]))
    return writer.case([f"return {', '.join(returned)},"])


class _Writer:
    def __init__(self, random, start):
        self.random, self.start, self.lines = random, start, []
        self.names, self.arrays = ["a", "b"], ["a", "b"]

    def case(self, more):
        return NumpyCase([*self.lines, *more], self.start.arrays, self.start.calls)

    def expand(self, text, indices):
        choices = _GRAMMAR | {"a": self.arrays + self.arrays[-1:], "v": self.names, "i": indices * 3 or ["1"]}
        return _HOLE.sub(lambda hole: self.expand(self.random.choice(choices[hole[1]]), indices), text)

    def attempt(self, templates, indices):
        """Adds the lines, filled in, if NumPy can run them."""
        for _ in range(12):
            lines = [self.expand(template, indices) for template in templates]
            case = self.case([*lines, "return dict(locals()),"])
            outcome = run_plain(case, case.calls[0])
            if outcome.error is None and outcome.is_bounded and isinstance(outcome.results[0], dict):
                self.lines += lines
                (variables,) = outcome.results
                self.names = [name for name in variables if name in ("a", "b") or name[0] == "v"]
                self.arrays = [name for name in self.names if isinstance(variables[name], np.ndarray)] or ["a"]
                return True
        return False

    def statement(self, indent, indices):
        roll, inner = self.random.random(), indent + "    "
        if roll < 0.2 and len(indent) < 8:
            index = f"i{len(self.lines)}"
            opening, inside = self.random.choice(
                [([f"for {index} in range(<range>):"], [*indices, index])] * 5
                + [(["if <condition>:"], indices)] * 2
                + [([f"{index} = 0", f"while {index} < <n> and {index} < 5:", f"    {index} += 1"], [*indices, index])]
            )
            if not self.attempt([*(indent + line for line in opening), f"{inner}<write>"], inside):
                return
            if self.random.random() < 0.4:
                self.statement(inner, inside)
            if inside != indices and self.random.random() < 0.2:
                leaving = self.random.choice(["break", "continue", "return <v>,"])
                self.attempt([f"{inner}if <condition>:", f"{inner}    {leaving}", f"{inner}<write>"], inside)
            elif inside == indices and self.random.random() < 0.5:
                self.attempt([f"{indent}else:", f"{inner}<write>"], inside)
        elif roll < 0.45 or (indent and roll < 0.8):
            self.attempt([f"{indent}<write>"], indices)
        else:
            self.attempt([f"{indent}v{len(self.lines)} = <value>"], indices)
