"""Random NumPy functions, for `jit`. A function grows by lines that NumPy is seen to accept."""

import re
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.fuzz.numpy_oracle import NumpyCase, run_plain


def _read_grammar(file):
    text = Path(__file__).with_name(file).read_text()
    return {
        name: [
            choice.replace("\n    ", "\n")
            for weight, choice in re.findall(r"\s*(?:\{(\d+)\} )?([^;]*);", choices)
            for _ in range(int(weight or 1))
        ]
        for name, choices in re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE)
    }


_ARRAYS = _read_grammar("numpy_grammar.txt")
_PYTHON = _ARRAYS | {name: _ARRAYS.get(name, []) + more for name, more in _read_grammar("python_grammar.txt").items()}
_GLOBALS = [name.removeprefix("def_") for name in _PYTHON if name.startswith("def_")]
_HOLE = re.compile(r"<([a-z_]+)>")
_DTYPES = ["f4"] * 5 + ["f8"] * 5 + ["i8", "i8", "i4", "i4", "i2", "u1", "i1", "?", "f2", "c16"]
_SHAPES = ["nm", "nm", "nm", "nm", "nn", "n", "m", "mn", "nm2", "n1", ""]


def random_case(random):
    """One in four has only arrays, numbers and plain control flow."""
    return _python_case(random) if random.random() < 0.75 else _array_case(random)


def random_chain(random):
    """Each step works on the result of the last, so all may fuse. Some axes are long enough to stay symbolic."""
    first = {"n": random.choice([66, 70, 130]), "m": random.choice([2, 3, 6, 66]), "k": 2, "t": 0.5}
    calls = [first, first | {"n": random.choice([0, 2, 67, 2100]), "k": -1}]
    writer = _Writer(random, _read_grammar("chain_grammar.txt"), NumpyCase([], _arrays(random, _SHAPES), calls))
    writer.lines = ["v0 = a"]
    for _ in range(random.randint(2, 5)):
        writer.attempt(["v0 = <step>"], [])
    return writer.case(["return v0,"])


def _arrays(random, shapes):
    dtype, shape = random.choice(_DTYPES), random.choice(shapes[:-1])
    return [
        {
            "dtype": dtype if random.random() < 0.75 else random.choice(_DTYPES),
            "shape": shape if at == 0 or random.random() < 0.6 else random.choice(shapes),
            "layout": random.choice(["C"] * 5 + ["F", "every other", "reversed"]),
        }
        for at in range(2)
    ]


def _array_case(random):
    first = {"n": random.choice([4, 5, 6]), "m": random.choice([3, 4, 8]), "k": 2, "t": 0.5}
    calls = [first, first | {"k": random.choice([0, 1, 3, -1, 7]), "t": -2.0}]
    calls += [
        first | {"n": random.choice(sizes), "m": random.choice(sizes)} for sizes in ([0, 1, 2, 3], [3, 7, 18, 33])
    ]
    if random.random() < 0.2:
        calls.append(first | {"alias": random.choice(["a", "a[::-1]", "a.T"])})
    writer = _Writer(random, _ARRAYS, NumpyCase([], _arrays(random, _SHAPES), calls))
    for _ in range(random.choice([1, 2, 2, 3, 3, 4, 6])):
        writer.statement("", [])
    return writer.finished()


def _python_case(random):
    first = {"n": 4, "m": random.choice([3, 4]), "k": 2, "t": 0.5}
    writer = _Writer(random, _PYTHON, NumpyCase([], _arrays(random, ["n", "n", "n", "nm", ""]), [first]))
    writer.definitions = {name: writer.expand(random.choice(_PYTHON[f"def_{name}"]), []) for name in _GLOBALS}
    for _ in range(random.choice([1, 2, 2, 3, 4])):
        template = random.choice(_PYTHON["statement"])
        writer.attempt([template], [], may_raise=random.random() < 0.15)
    case = writer.finished()
    used = _words(case.source())
    changes = [each for each in _PYTHON["change"] if re.search(r"(?:del |vars\()?(\w+)", each)[1] in used] or ["pass"]
    other = {"k": random.choice([0, 1, 3, -1, 7]), "t": -2.0, "n": random.choice([4, 4, 4, 0, 1, 7])}
    calls = [first, first | other, first | {"change": random.choice(changes)}]
    calls.append(random.choice([first, first | other]) | {"change": random.choice(changes)})
    return writer.with_globals(replace(case, calls=calls))


def _words(text):
    return set(re.findall(r"\w+", text))


class _Writer:
    def __init__(self, random, grammar, start):
        self.random, self.grammar, self.start, self.lines = random, grammar, start, []
        self.names, self.arrays, self.objects, self.iterators = ["a", "b"], ["a", "b"], [], []
        self.definitions = {}
        self.same = "a"  # one variable for a whole statement

    def finished(self):
        returned = dict.fromkeys([*self.names[2:][-2:], self.random.choice(self.names), *self.objects[-1:]])
        return self.case([f"return {', '.join(returned)},"])

    def case(self, more):
        return self.with_globals(replace(self.start, lines=[*self.lines, *more]))

    def with_globals(self, case):
        """With the definitions that it needs, and a declaration of those that it assigns."""
        lines = [line for line in case.lines if not line.startswith("global ")]
        used, known = _words(" ".join([*lines, *(call.get("change", "") for call in case.calls)])), set()
        while new := (used & self.definitions.keys()) - known:
            known |= new
            used |= _words(" ".join(self.definitions[name] for name in new))
        if assigned := sorted(known & set(re.findall(r"^ *(\w+) \S?= ", "\n".join(lines), re.MULTILINE))):
            lines.insert(0, f"global {', '.join(assigned)}")
        prelude = [line for name, text in self.definitions.items() if name in known for line in text.splitlines()]
        return replace(case, lines=lines, prelude=prelude)

    def expand(self, text, indices):
        at = len(self.lines)
        variables = {
            "a": self.arrays + self.arrays[-1:],
            "v": self.names,
            "i": indices * 3 or ["1"],
            "p": self.objects or ["o"],
            "it": self.iterators or ["iter(<a>)"],
            "v_same": [self.same],
            "new": [f"v{at}"],
            "p_new": [f"p{at}"],
            "it_new": [f"it{at}"],
        }

        def fill(hole):
            chosen = self.expand(self.random.choice(variables.get(hole[1]) or self.grammar[hole[1]]), indices)
            line = text[: hole.start()].rpartition("\n")[2]
            return chosen.replace("\n", "\n" + " " * (len(line) - len(line.lstrip())))

        return _HOLE.sub(fill, text)

    def attempt(self, templates, indices, may_raise=False):
        """Adds the lines, filled in, if NumPy can run them."""
        for _ in range(12):
            self.same = self.random.choice(self.names)
            lines = [line for template in templates for line in self.expand(template, indices).splitlines()]
            case = self.case([*lines, "return dict(locals()),"])
            outcome = run_plain(case, case.calls[0])
            if outcome.is_bounded and may_raise and isinstance(outcome.error, Exception):
                # Only the calls with another `k` get this far.
                self.lines += ["if k != 2:", *textwrap.indent("\n".join(lines), "    ").splitlines()]
                return True
            if outcome.error is None and outcome.is_bounded and isinstance(outcome.results[0], dict):
                self.lines += lines
                (variables,) = outcome.results
                self.names = [name for name in variables if re.fullmatch(r"a|b|v\d+", name)]
                self.arrays = [name for name in self.names if isinstance(variables[name], np.ndarray)] or ["a"]
                self.objects = [name for name in variables if re.fullmatch(r"p\d+", name)]
                self.iterators = [name for name in variables if re.fullmatch(r"it\d+", name)]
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
