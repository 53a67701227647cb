"""The steps by which a random program grows. Each adds a value or two to the draft."""

from fuseir.ir.core import Family
from fuseir.ir.sizes import ONE, ZERO, maximum, minimum, product, size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS
from tests.fuzz.draft import AbandonedError

_ELEMENTWISE = [name for name, definition in OPS.items() if definition.family is Family.ELEMENTWISE]
_COMMON = ["add", "add", "sub", "mul", "mul", "maximum", "neg", "abs", "square", "where", "lt", "cast", "div", "sqrt"]
_REDUCTIONS = [name for name, definition in OPS.items() if definition.family is Family.REDUCE]
_SCANS = [name for name, definition in OPS.items() if definition.family is Family.SCAN]
_SEE_SIGNED_ZEROS = {"div", "floordiv", "rsqrt", "pow", "atan2", "copysign", "signbit", "bitcast"}
_SEE_SIGNED_NANS = {"copysign", "signbit", "bitcast"}


def _accepted(draft, name, x):
    """`x`, cast if need be to a dtype that the op takes."""
    definition = OPS[name]
    attrs = {key: spec.default for key, spec in definition.attributes.items()}
    for dtype in (x.type.dtype, draft.some_dtype(), DType.F32, DType.I32, DType.BOOL, DType.C64):
        try:
            definition.infer(*[TensorType(dtype, x.shape)] * (definition.arity or 1), **attrs)
        except TypeError:
            continue
        return draft.cast(x, dtype)
    raise AbandonedError


def compute(draft, x, name=None):
    """An elementwise op on `x`, with a result of its shape."""
    random = draft.random
    name = name or random.choice(_COMMON if draft.chance(0.7) else _ELEMENTWISE)
    if name == "cast":
        return draft.cast(x, draft.some_dtype())
    if name == "where":
        return draft.apply(name, draft.partner(DType.BOOL, x.shape), x, draft.partner(x.type.dtype, x.shape, x))
    if name == "bitcast":
        dtype = random.choice([each for each in DType if each.bytes == x.type.dtype.bytes])
        return draft.apply(name, draft.with_known_sign(x, of_nan=True), dtype=dtype)
    x = _accepted(draft, name, x)
    count = OPS[name].arity or random.randint(1, 4)
    operands = [x, *(draft.partner(x.type.dtype, x.shape, x) for _ in range(count - 1))]
    if name in _SEE_SIGNED_ZEROS or (x.type.dtype.kind == "c" and name in ("sqrt", "log")):
        operands = [draft.with_known_sign(each, name in _SEE_SIGNED_NANS) for each in operands]
    random.shuffle(operands)
    return draft.apply(name, *operands)


def elementwise(draft):
    draft.add(compute(draft, draft.pick()))


def outer(draft):
    """Two values that each stretch the other."""
    x = draft.tensor()
    stretched = draft.apply("reshape", x, shape=(*x.shape, 1))
    draft.add(draft.apply(draft.random.choice(["add", "mul"]), stretched, draft.shaped(x.type.dtype, [draft.extent()])))


def reduction(draft):
    x, random = draft.tensor(), draft.random
    name = random.choice(["reduce_sum", "reduce_max"] if draft.chance(0.6) else _REDUCTIONS)
    axes = random.sample(range(x.type.rank), 1 if draft.chance(0.7) else random.randint(0, x.type.rank))
    attrs = {"axes": None if draft.chance(0.12) else axes, "keepdims": draft.chance(0.5)}
    source = _accepted(draft, name, x)
    if name == "reduce_prod" and source.type.dtype.kind in "fc":
        dtype = source.type.dtype
        signs = draft.apply("sign", draft.cast(source, dtype.real))
        source = draft.cast(draft.clamp(signs, -1, 1), dtype) if dtype.kind == "c" else signs
    elif not OPS[name].exact:
        source = draft.summable(source)
    if name == "reduce_var":
        attrs["ddof"] = random.randint(0, 1)
    result = draft.apply(name, source, **attrs)
    if name in ("reduce_mean", "reduce_var"):
        if not draft.depth:
            draft.approximate.append(result)
        return
    draft.add(result)
    if attrs["keepdims"] and draft.chance(0.7):  # the shape of a softmax
        draft.add(draft.apply("add", x, draft.cast(result, x.type.dtype)))


def scan(draft):
    name = draft.random.choice(_SCANS)
    x = draft.tensor()
    x = draft.cast(x, x.type.dtype.real) if name != "cumsum" else x
    draft.add(draft.apply(name, x, axis=draft.axis(x)))


def _span(draft, extent):
    """A start, a length and a step that fit the extent."""
    random = draft.random
    own = [index for index, start, stop in draft.loops if stop == extent]
    if own and draft.chance(0.75):
        at = random.choice(own)
        before = at - 1 if draft.graph.facts.proves(at - 1) else maximum(at - 1, 0)
        spans = [(at, 1, 1)] * 4 + [(before, 1, 1)] * 2 + [(extent - 1 - at, 1, 1), (at, at + 1, -1)]
        return random.choice([*spans, (0, at, 1), (0, at + 1, 1), (at, extent - at, 1), (at + 1, extent - at - 1, 1)])
    if draft.chance(0.35):
        return 0, extent, 1
    cut = random.choice([1, 1, 2, 3])
    rest = extent - cut if draft.graph.facts.proves(extent - cut) else maximum(extent - cut, 0)
    spans = [(0, rest, 1), (cut, rest, 1), (cut // 2, rest, 1), (extent - 1, extent, -1), (extent - 1, rest, -1)]
    spans += [(0, (extent + 1) // 2, 2), (1, extent // 2, 2), (0, extent // 3, 3), (extent - 1, extent // 2, -2)]
    spans += [(0, extent // 2, 1), (extent - extent // 2, extent // 2, 1), (0, minimum(extent, cut), 1)]
    if draft.graph.facts.proves(extent - 1):
        spans += [(0, 1, 1), (extent - 1, 1, 1), (extent // 2, 1, 1)]
    return random.choice(spans)


def _window(draft, x):
    spans = [_span(draft, extent) for extent in x.shape]
    return {key: [span[at] for span in spans] for at, key in enumerate(["starts", "sizes", "steps"])}


def _elsewhere(draft, x, window):
    """A window of the same sizes, which may overlap this one in any way."""
    starts, steps = [], []
    for extent, start, length, step in zip(x.shape, *window.values(), strict=True):
        options = [(start, step), (start, step), (0, 1), (extent - length, 1), (extent - 1, -1)]
        if step == 1 and draft.graph.facts.proves(size(start) - 1):
            options += [(start - 1, 1)] * 3
        start, step = draft.random.choice(options)
        starts, steps = [*starts, start], [*steps, step]
    return window | {"starts": starts, "steps": steps}


def slicing(draft):
    x = draft.tensor()
    part = draft.apply("slice", x, **_window(draft, x))
    if 1 in part.shape and draft.chance(0.5):
        part = draft.apply("reshape", part, shape=[extent for extent in part.shape if extent != 1])
    draft.add(part)


def stencil(draft):
    x = draft.tensor()
    window = _window(draft, x)
    parts = [draft.apply("slice", x, **_elsewhere(draft, x, window)) for _ in range(draft.random.randint(2, 3))]
    draft.add(draft.apply("sum", *parts))


def stencil_of_rows(draft):
    """What it reads is too costly to compute again, so it has to be kept, and may be kept in a rolling buffer."""
    x, reach = compute(draft, draft.tensor(2), "sqrt"), draft.random.randint(1, 3)
    rest = x.shape[0] - reach
    sizes = [rest if draft.graph.facts.proves(rest) else maximum(rest, 0), *x.shape[1:]]
    shifts = draft.random.sample(range(reach + 1), 2)
    parts = [draft.apply("slice", x, starts=[shift, *[0] * (x.type.rank - 1)], sizes=sizes) for shift in shifts]
    draft.add(draft.apply("sub", *parts))


def transposition(draft):
    x = draft.tensor(2)
    draft.add(draft.apply("transpose", x, axes=draft.random.sample(range(x.type.rank), x.type.rank)))


def reshaping(draft):
    x, random = draft.tensor(), draft.random
    shape, at = list(x.shape), draft.axis(x)
    factor = random.choice([2, 3, 4, *draft.extents])
    options = [[product(shape)], random.sample(shape, len(shape)), [*shape[:at], ONE, *shape[at:]]]
    options.append([*shape[:at], product(shape[at : at + 2]), *shape[at + 2 :]])
    if (shape[at] % factor).constant == 0 and factor != 0:
        options += [[*shape[:at], *random.sample([size(factor), shape[at] // factor], 2), *shape[at + 1 :]]] * 3
    draft.add(draft.apply("reshape", x, shape=random.choice(options)))


def broadcasting(draft):
    x = draft.pick()
    shape = [draft.extent() if extent == 1 else extent for extent in (*[ONE] * draft.chance(0.7), *x.shape)]
    draft.add(draft.apply("broadcast", x, shape=shape))


def padding(draft):
    x = draft.tensor()
    widths = [0, 0, 1, 1, 2, draft.extent()]
    low, high = ([draft.random.choice(widths) for _ in x.shape] for _ in range(2))
    padded = draft.apply("pad", x, draft.shaped(x.type.dtype, ()), low=low, high=high)
    if draft.chance(0.5):  # a shift
        padded = draft.apply(
            "slice",
            padded,
            starts=[draft.random.choice([0, a + b]) for a, b in zip(low, high, strict=True)],
            sizes=x.shape,
        )
    draft.add(padded)


def concatenation(draft):
    x = draft.tensor()
    axis = draft.axis(x)
    parts = [x]
    for _ in range(draft.random.choice([1, 1, 2, 4])):
        length = x.shape[axis] if draft.chance(0.5) else draft.extent()
        parts.append(draft.shaped(x.type.dtype, (*x.shape[:axis], length, *x.shape[axis + 1 :])))
    draft.random.shuffle(parts)
    draft.add(draft.apply("concatenate", *parts, axis=axis))


def sliding(draft):
    x = draft.tensor()
    axis = draft.axis(x)
    length = size(draft.random.randint(1, 3))
    length = length if draft.graph.facts.proves(x.shape[axis] - length) else minimum(length, x.shape[axis])
    draft.add(draft.apply("windows", x, axis=axis, length=length))


def _indices(draft, x):
    shape = draft.pick().shape[:2] if draft.chance(0.6) else [draft.extent()]
    return [draft.shaped(DType.I64, shape) for _ in range(draft.random.randint(1, min(2, x.type.rank)))]


def gathering(draft):
    x = draft.tensor()
    draft.add(draft.apply("gather", x, *_indices(draft, x)))


def overwrite(draft, x):
    """A value of x's type that may be made in its place."""
    dtype = x.type.dtype
    if not x.shape or draft.chance(0.2):
        return draft.cast(compute(draft, x), dtype)
    if draft.chance(0.2):
        indices = _indices(draft, x)
        values = draft.shaped(dtype, indices[0].shape + x.shape[len(indices) :])
        combiners = ["", "", "add", "sub"] + ["mul", "maximum", "minimum"] * (dtype.kind != "c")
        return draft.apply("scatter", x, values, *indices, combiner=draft.random.choice(combiners))
    window = _window(draft, x)
    if draft.chance(0.65):
        source = draft.pick(lambda value: value.type == x.type) if x in draft.pool and draft.chance(0.3) else x
        part = draft.apply("slice", source, **_elsewhere(draft, x, window))
        if part.type.rank > 1 and part.shape[-1] == part.shape[-2] and draft.chance(0.3):
            part = draft.apply(
                "transpose", part, axes=[*range(part.type.rank - 2), part.type.rank - 1, part.type.rank - 2]
            )
        part = draft.cast(compute(draft, part), dtype) if draft.chance(0.7) else part
    else:
        part = draft.shaped(dtype, window["sizes"], x)
    return draft.apply("update", x, part, starts=window["starts"], steps=window["steps"])


def writing(draft):
    draft.add(overwrite(draft, draft.tensor()))


def committing(draft):
    params = draft.graph.scopes[0].params
    known = list(draft.written) if draft.depth else [each for each in params if each in draft.pool or draft.chance(0.3)]
    if not known:
        raise AbandonedError
    param = draft.random.choice(known)
    latest = draft.written.get(param, param)
    new = overwrite(draft, latest) if draft.chance(0.8) else draft.shaped(param.type.dtype, param.shape, latest)
    draft.written[param] = draft.add(draft.apply("commit", param, new))
    if draft.chance(0.7):  # as in Python, where the old contents are gone
        draft.pool = [value for value in draft.pool if value is not latest]


def filling(draft):
    """An `empty` that two updates fill."""
    x = draft.tensor()
    axis = draft.axis(x)
    shape = [2 * extent if at == axis else extent for at, extent in enumerate(x.shape)]
    result = draft.apply("empty", shape=shape, dtype=x.type.dtype)
    step = draft.random.choice([1, 2])
    for start, part in [(ZERO, x), (x.shape[axis] if step == 1 else ONE, draft.shaped(x.type.dtype, x.shape, x))]:
        starts, steps = ([a if at == axis else b for at in range(len(shape))] for a, b in [(start, 0), (step, 1)])
        result = draft.apply("update", result, part, starts=starts, steps=steps)
    draft.add(result)


def multiplication(draft):
    a = draft.summable(draft.tensor(), keep_nan=False)
    batch = a.shape[: -2 if draft.chance(0.5) else 0]
    shape = a.shape[-1:] if draft.chance(0.25) else (*batch, a.shape[-1], draft.extent())
    if len(shape) == 2 and draft.chance(0.4):
        b = draft.apply("transpose", draft.shaped(a.type.dtype, shape[::-1]), axes=[1, 0])
    else:
        b = draft.shaped(a.type.dtype, shape)
    draft.add(draft.apply("matmul", a, draft.summable(b, keep_nan=False)))


def library_call(draft):
    x = draft.tensor()
    axis, name = draft.axis(x), draft.random.choice(["sort", "argsort", "routine"])
    x = draft.cast(x, x.type.dtype.real)
    if name != "routine":
        draft.add(draft.apply(name, x, axis=axis, **({"stable": True} if name == "argsort" else {})))
        return
    table = draft.apply("sort", draft.shaped(x.type.dtype, [draft.extent()]))
    draft.add(draft.apply(name, table, x, name="searchsorted", results=[TensorType(DType.I64, x.shape)]))


def short_routine(draft):
    """Those with native code, which has to decline a table that is out of order."""
    x = draft.tensor()
    x = draft.cast(x, x.type.dtype.real)
    table = draft.shaped(x.type.dtype, [draft.extent()])
    if draft.chance(0.2):
        draft.add(draft.apply("ufunc", draft.cast(x, DType.F64), name="scipy.special.dawsn", loop="d->d"))
    elif draft.chance(0.2):
        counts = draft.apply("mod", draft.shaped(DType.I64, table.shape), 5)
        draft.add(draft.apply("repeat", table, draft.apply("sub", counts, 1), length=draft.extent()))
    elif draft.chance(0.5):
        options = repr({"side": draft.random.choice(["left", "right"])})
        attrs = {"name": "searchsorted", "results": [TensorType(DType.I64, x.shape)], "options": options}
        draft.add(draft.apply("routine", table, x, **attrs))
    else:
        dtype = x.type.dtype if x.type.dtype.kind in "iu" else DType.I16
        draft.add(draft.apply("isin", draft.cast(x, dtype), draft.cast(table, dtype)))


def masking(draft):
    """The positions of a mask, or a reduction over the rows that it chooses."""
    x = draft.tensor()
    mask = draft.shaped(DType.BOOL, x.shape[:1])
    if draft.chance(0.5):
        draft.add(draft.apply("positions", mask, length=draft.extent()))
        return
    x = draft.cast(x, DType.I32)
    column = draft.apply("reshape", mask, shape=(x.shape[0], *[1] * (x.type.rank - 1)))
    name, identity = draft.random.choice([("reduce_sum", 0), ("reduce_max", -(2**31)), ("reduce_sum", 1)])
    draft.add(draft.apply(name, draft.apply("where", column, x, identity), axes=[0]))


def source(draft):
    random, x = draft.random, draft.tensor()
    kind = random.randrange(4)
    if kind == 0:
        draft.add(draft.graph.iota(x.shape, draft.axis(x)))
    elif kind == 1:
        draft.add(draft.graph.size(random.choice([*x.shape, *(index for index, _, _ in draft.loops)])))
    elif kind == 2:
        draft.add(draft.constant(draft.some_dtype(), [n.constant for n in x.shape[-2:] if (n.constant or 99) < 10]))
    else:
        draft.add(draft.parameter(draft.some_dtype(), [draft.extent() for _ in range(random.randint(0, 3))]))


def binding(draft):
    """A slice at a place that only the data tells."""
    x, name = draft.tensor(), draft.graph.fresh_symbol("b")
    axis = draft.axis(x)
    place = draft.apply("mod", draft.shaped(DType.I64, ()), draft.graph.size(x.shape[axis] + 1))
    draft.graph.emit(OPS["bind"], [place], {"name": name})
    start, length = draft.random.choice([(0, symbol(name)), (symbol(name), x.shape[axis] - symbol(name))])
    starts = [start if at == axis else 0 for at in range(x.type.rank)]
    draft.add(draft.apply("slice", x, starts=starts, sizes=(*x.shape[:axis], length, *x.shape[axis + 1 :])))


def checking(draft):
    shown = draft.random.choice([*draft.extents, *(index for index, _, _ in draft.loops)])
    conditions = [draft.shaped(DType.BOOL, ())] if draft.chance(0.5) else []
    attrs = {"nonnegative": [8 - shown] * (not conditions), "error": "IndexError", "shown": [shown]}
    draft.graph.emit(OPS["check"], conditions, attrs | {"message": f"{draft.graph.fresh_symbol('c')} at {{}}"})


STRAIGHT_MOVES = {
    elementwise: 30,
    outer: 2,
    reduction: 16,
    scan: 3,
    slicing: 6,
    stencil: 4,
    stencil_of_rows: 2,
    transposition: 6,
    reshaping: 5,
    broadcasting: 2,
    padding: 3,
    concatenation: 3,
    sliding: 2,
    gathering: 3,
    writing: 8,
    committing: 6,
    filling: 1,
    multiplication: 3,
    library_call: 1,
    short_routine: 1,
    masking: 2,
    source: 3,
    binding: 1,
    checking: 1,
}
