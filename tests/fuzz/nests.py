"""Random nests of loops over single elements and rows, with and without dependences between their trips."""

from fuseir.ir.convention import Convention, written_params
from fuseir.ir.sizes import maximum, minimum, size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import control
from fuseir.ops.graph import Graph
from tests.fuzz.cases import Case
from tests.fuzz.programs import argument_passing, result_passing

N, M = symbol("N"), symbol("M")
_SHAPES = [(N,), (N,), (M,), (N, M), (N, M), (N, N), (M, N)]
_DTYPES = [*[DType.F64] * 4, DType.F32, DType.F32, DType.I64, DType.I32, DType.U8, DType.F16]
_LONGEST = {1: [9, 33, 70], 2: [5, 9, 18], 3: [4, 6, 9]}  # by depth: the interpreter is slow


def random_case(random):
    nest = _Nest(random)
    random.choice([nest.loop] * 8 + [nest.sweep, nest.product, nest.stencil])()
    function = nest.graph.finish("fuzzed", [value for name, value in nest.state.items() if name not in nest.arguments])
    written, is_plain = written_params(function), random.random() < 0.7
    convention = Convention(
        tuple(argument_passing(random, x.type, at in written, is_plain) for at, x in enumerate(function.params)),
        tuple(result_passing(random, value.type, is_plain) for value in function.results),
    )
    longest = _LONGEST[min(3, nest.deepest)]
    draws = [[0, 1, 2, 3, 5], longest, [*longest, longest[-1] - 1]]
    return Case(function, convention, [{name: random.choice(each) for name in function.dims} for each in draws])


class _Nest:
    def __init__(self, random):
        self.random, self.graph = random, Graph(simplify=False)
        self.dtype = random.choice(_DTYPES)
        self.inputs = [self.parameter("x", self.dtype, shape) for shape in [(N, M), *random.sample(_SHAPES, 2)]]
        self.keys = {n: self.parameter(random.choice("pw"), DType.I64, (n,)) for n in (N, M)}
        self.oddness = random.choice([0, 0, 0.1, 0.3])  # how often an index is not a loop's own
        self.raises = self.chance(0.4)
        self.state, self.arguments = {}, {}  # the latest value of each variable, and the parameter that it is
        self.loops, self.deepest = [], 1
        for name in ["a", "b"][: random.choice([1, 1, 2])]:
            self.state[name] = self.parameter("x", self.dtype, random.choice(_SHAPES))
            self.arguments.update({name: self.state[name]} if self.chance(0.5) else {})
        if self.chance(0.35):
            self.state["total"] = self.graph.constant(
                3, random.choice([DType.I64, DType.I32, DType.BOOL, *[self.dtype] * 2])
            )
        self.join = random.choice(["add", "add", "maximum", "minimum", "gt", "le", "set"])

    def chance(self, probability):
        return self.random.random() < probability

    def parameter(self, kind, dtype, shape):
        return self.graph.parameter(TensorType(dtype, shape), f"{kind}{len(self.graph.scopes[0].params)}")

    def apply(self, name, *operands, **attrs):
        return self.graph.apply(name, *operands, **attrs)

    def bind(self, value):
        self.graph.emit(control.bind, [value], {"name": (name := self.graph.fresh_symbol("k"))})
        return symbol(name)

    # Expressions

    def key(self):
        """A small integer from the data."""
        return self.read(self.keys[self.loops[-1][1]], [self.loops[-1][0]])

    def index(self, extent, taken=()):
        own = [at for at, stop in self.loops if stop == extent and at not in taken]
        at = self.random.choice(own) if own else self.random.choice([size(0), self.loops[-1][0] % extent])
        if not self.chance(self.oddness):
            return at
        if self.chance(0.2):
            return self.bind(self.key())
        others = [at - 1, at - 1, at - 2, (at + 1) % extent, maximum(at - 1, 0), minimum(at + 1, extent - 1), at // 2]
        return self.random.choice([*others, at + 1, extent - 1 - at, size(0), self.random.choice(self.loops)[0]])

    def indices(self, shape):
        found = []
        for extent in shape:
            found.append(self.index(extent, found))
        return found

    def checked(self, at, extent):
        """As the front end does it."""
        graph, shown = self.graph, [at, extent]
        if not graph.facts.proves(at):
            index = graph.size(at)
            at = self.bind(self.apply("where", self.apply("lt", index, 0), graph.size(at + extent), index))
        graph.require([at, extent - 1 - at], "IndexError", f"{graph.fresh_symbol('c')}: {{}} of {{}}", shown)
        return at

    def read(self, array, index):
        starts = list(map(self.checked, index, array.shape))
        return self.graph.reshape(self.apply("slice", array, starts=starts, sizes=[1] * len(starts)), ())

    def arrays(self):
        return [name for name, value in self.state.items() if value.shape]

    def value(self, depth=2):
        random, graph = self.random, self.graph
        kind = random.choice(["input"] * 3 + ["local", "local", "own", "index"] + ["compute"] * 4 * bool(depth))
        locals_ = [value for name, value in self.state.items() if name.startswith("local")]
        if kind == "local" and locals_:
            return random.choice(locals_)
        if kind == "index":
            return graph.cast(graph.size(random.choice(self.loops)[0]), self.dtype)
        if kind != "compute":
            array = self.state[random.choice(self.arrays())] if kind == "own" else random.choice(self.inputs)
            return self.read(array, self.indices(array.shape))
        if self.dtype in (DType.F32, DType.F64) and self.chance(0.1):
            return self.apply(random.choice(["sqrt", "exp"]), self.value(depth - 1))
        if self.chance(0.15):
            return self.apply("where", self.condition(), self.value(depth - 1), self.value(depth - 1))
        return self.apply(random.choice(["add", "sub", "mul"]), self.value(depth - 1), self.value(depth - 1))

    def condition(self):
        if self.chance(0.3):
            a, b = self.random.choice(self.loops)[0], self.random.choice([self.loops[0][0], size(2)])
            return self.apply(self.random.choice(["ne", "gt"]), self.graph.size(a), self.graph.size(b))
        return self.apply("lt", self.value(0), self.value(0) if self.chance(0.5) else 1)

    # Statements

    def block(self):
        moves = [self.write] * 4 + [self.assign] * 3 + [self.row] + [self.add_to_total] * 4 * ("total" in self.state)
        moves += [self.check] * 3 * self.raises
        if len(self.graph.scopes) < 5:
            moves += [self.branch] * 2 + [*[self.loop] * 4, self.repeat] * (len(self.loops) < 3)
        for _ in range(self.random.choice([1, 1, 2, 3])):
            self.random.choice(moves)()

    def store(self, name, part, starts):
        self.state[name] = self.apply("update", self.state[name], part, starts=starts)
        if name in self.arguments:
            self.state[name] = self.apply("commit", self.arguments[name], self.state[name])

    def write(self):
        name = self.random.choice(self.arrays())
        shape, value = self.state[name].shape, self.value()
        index = self.indices(shape)
        if self.chance(0.5):
            near = [*index[:-1], index[-1] - 1] if self.chance(0.25) else index
            value = self.apply("add", self.read(self.state[name], near), value)
        self.store(name, self.graph.reshape(value, [1] * len(shape)), list(map(self.checked, index, shape)))

    def row(self):
        """Work on whole rows, which makes kernels inside the loop."""
        name = self.random.choice(self.arrays())
        if self.state[name].type.rank < 2 or self.chance(0.5):
            return self.write()
        rows, length = self.state[name].shape
        source, target = ([self.checked(self.index(rows), rows), 0] for _ in range(2))
        part = self.apply("slice", self.state[name], starts=source, sizes=[1, length])
        part = self.apply("cumsum", part, axis=1) if self.chance(0.5) else part
        return self.store(name, self.apply("add", part, self.value(0)), target)

    def assign(self):
        name = f"local{self.random.randrange(2)}"
        value = self.value()
        self.state[name] = self.apply("add", self.state[name], value) if name in self.state else value

    def add_to_total(self):
        total = self.state["total"]
        term, join = self.graph.cast(self.key(), total.type.dtype), "add" if self.chance(0.05) else self.join
        term = self.apply("div", self.value(), 3) if total.type.dtype.kind == "f" and join == "add" else term
        if join == "set":
            constant = self.graph.constant(self.random.choice([0] * 9 + [1]), total.type.dtype)
            chosen = self.apply("where", self.condition(), constant, total)
            self.state["total"] = chosen if self.chance(0.7) else constant
        elif join in ("gt", "le"):
            self.state["total"] = self.apply("where", self.apply(join, term, total), term, total)
        else:
            self.state["total"] = self.apply(join, total, term)
        if self.chance(0.05):
            self.state["local0"] = self.graph.cast(total, self.dtype)

    def check(self):
        is_rare = self.apply("and", self.apply("eq", self.key(), 4), self.condition())
        attrs = {"message": f"{self.graph.fresh_symbol('c')} at {{}}", "shown": [self.loops[-1][0]]}
        self.graph.emit(control.check, [self.apply("not", is_rare)], attrs)

    # Regions

    def region(self, fill, definition=None, carries=True, **attrs):
        before = self.state
        with self.graph.inside(self.graph.new_scope(definition, **attrs)) as scope:
            self.state = {name: scope.add_param(value.type) if carries else value for name, value in before.items()}
            results = fill() or [self.state[name] for name in before]
        self.state = before
        return scope.close(results)

    def finish(self, definition, operands, attrs, regions):
        self.state = dict(zip(self.state, self.graph.emit(definition, operands, attrs, regions), strict=True))

    def branch(self):
        condition, otherwise = self.condition(), self.block if self.chance(0.5) else list
        self.finish(
            control.if_, [condition], {}, [self.region(each, carries=False) for each in (self.block, otherwise)]
        )

    def counted(self, extent, fill, start=0, stop=None, step=1, until=None):
        start, stop = size(start), extent if stop is None else stop
        attrs = {"index": self.graph.fresh_symbol("i"), "start": start, "stop": stop, "step": step, "until": until}
        attrs |= {"start": stop - 1, "stop": start - 1} if step < 0 else {}
        self.loops.append((symbol(attrs["index"]), extent))
        self.deepest = max(self.deepest, len(self.loops))
        body = self.region(fill, control.for_, **attrs)
        self.loops.pop()
        self.finish(control.for_, list(self.state.values()), attrs, [body])

    def loop(self):
        random, is_outermost = self.random, not self.loops
        extent = self.state["a"].shape[0] if is_outermost else random.choice([N, M, self.state["a"].shape[-1]])
        ranges = [(0, extent)] * 3 + [(1, extent), (1, extent - 1)]
        if not is_outermost:
            self.assign()
            outer = minimum(self.loops[-1][0], extent)
            data = minimum(self.bind(self.key()), extent)
            ranges += [(0, outer), (maximum(outer + 1, 0), extent), (0, data), (data, extent)]
        breaks = not is_outermost and "stop" not in self.state and self.chance(0.15)
        self.state |= {"stop": self.graph.constant(False)} if breaks else {}

        def fill():
            self.block()
            for move, probability in [(self.write, 0.7), (self.check, 0.3 * self.raises)] * is_outermost:
                move() if self.chance(probability) else None
            self.state |= {"stop": self.condition()} if breaks else {}

        until = len(self.state) - 1 if breaks else None
        self.counted(extent, fill, *random.choice(ranges), random.choice([1, 1, 1, 1, -1, 2]), until)
        self.state.pop("stop") if breaks else None

    def repeat(self):
        """A `while` whose trips the data counts."""
        self.assign()
        self.state[name := self.graph.fresh_symbol("left")] = self.key()

        def fill():
            self.block()
            self.state[name] = self.apply("sub", self.state[name], 1)

        regions = [self.region(lambda: [self.apply("gt", self.state[name], 0)]), self.region(fill)]
        self.finish(control.while_, list(self.state.values()), {}, regions)
        del self.state[name]

    # Nests that the compiler may reorder

    def product(self):
        """`for i: for k: for j:` around one write."""
        rows, columns = self.state["a"].shape[0], self.state["a"].shape[-1]

        def accumulate():
            index = self.indices(self.state["a"].shape)
            factor = self.read(self.inputs[0], [self.loops[1][0], self.index(M)])
            value = self.apply("add", self.read(self.state["a"], index), self.apply("mul", factor, self.value(0)))
            starts = list(map(self.checked, index, self.state["a"].shape))
            self.store("a", self.graph.reshape(value, [1] * len(index)), starts)

        self.counted(rows, lambda: self.counted(N, lambda: self.counted(columns, accumulate)))

    def sweep(self):
        """A loop over columns, whose body works on all rows at once."""
        graph, random = self.graph, self.random
        graph.emit(control.assume, (), {"nonnegative": [N - 1]})
        self.state["c"] = self.parameter("x", self.dtype, (N, M))
        self.arguments.update({"c": self.state["c"]} if self.chance(0.5) else {})
        self.state["line"], first = graph.full([N - 1], 1, self.dtype), random.randrange(2)

        def column(array, shift):
            top = random.randrange(2) if self.chance(self.oddness) else first
            part = self.apply("slice", array, starts=[top, self.loops[0][0] - shift], sizes=[N - 1, 1])
            return graph.reshape(part, [N - 1])

        def fill():
            terms = [column(self.state["c"], 1), column(self.state["c"], 0), column(self.inputs[0], 0)]
            terms += [self.state["line"], self.value(0)] * self.chance(0.5)
            value = self.apply("add", self.apply("mul", *random.sample(terms, 2)), terms[0])
            self.state["line"] = value if self.chance(0.5) else self.state["line"]
            self.store("c", graph.reshape(value, [N - 1, 1]), [first, self.loops[0][0]])

        self.counted(M, fill, 1, step=random.choice([1, 1, -1]))
        self.deepest = 2

    def stencil(self):
        """Time steps, in each of which a few arrays are written from each other's shifted rows."""
        graph, random = self.graph, self.random
        shape = random.choice([(N,), (N, M)])
        graph.emit(control.assume, (), {"nonnegative": [N - 3]})
        for name in "cd":
            self.state[name] = self.parameter("x", self.dtype, shape)
            self.arguments.update({name: self.state[name]} if self.chance(0.5) else {})

        def fill():
            for _ in range(random.randint(1, 3)):
                cut = random.randint(0, 3)
                places = [[random.randint(0, cut), 0][: len(shape)] for _ in range(3)]
                window = {"sizes": [N - cut, *shape[1:]]}
                a, b = (self.apply("slice", self.state[random.choice("cd")], starts=at, **window) for at in places[1:])
                time = graph.cast(graph.size(self.loops[0][0]), self.dtype)
                self.store(random.choice("cd"), self.apply("sub", a, self.apply("add", b, time)), places[0])

        self.counted(size(random.randint(2, 12)), fill, random.randrange(2))
