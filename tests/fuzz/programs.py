"""Random programs in tensor IR, with loops and branches."""

from fuseir.ir.convention import Convention, Holder, Packing, Passing, written_params
from fuseir.ir.sizes import size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS, control
from tests.fuzz import moves
from tests.fuzz.cases import Case, choose_dims
from tests.fuzz.draft import AbandonedError, Draft

_MOST_TRIPS = 17


def random_case(random):
    draft = Draft(random)
    grow(draft, random.choice([2, 3, 3, 4, 4, 5, 6, 8, 12]))
    results = draft.results()
    function = draft.graph.finish("fuzzed", [*results, *draft.approximate])
    written = written_params(function)
    is_plain = random.random() < 0.5
    convention = Convention(
        tuple(
            argument_passing(random, param.type, at in written, is_plain) for at, param in enumerate(function.params)
        ),
        tuple(result_passing(random, value.type, is_plain) for value in function.results),
    )
    dims = choose_dims(random, function, draft.least)
    return Case(function, convention, dims, draft.has_loose_zeros, len(draft.approximate))


def grow(draft, count):
    weights = moves.STRAIGHT_MOVES | ({for_loop: 5, while_loop: 1, branch: 2} if draft.depth < 2 else {})
    for _ in range(5 * count):
        count -= draft.attempt(draft.random.choices(list(weights), list(weights.values()))[0])
        if not count:
            return


def _carried(draft):
    """Each written parameter's latest value, and some others."""
    others = [draft.pick() for _ in range(draft.random.choice([1, 1, 2, 3]) - bool(draft.written))]
    if others and draft.chance(0.25):
        others.append(draft.shaped(others[0].type.dtype, others[0].shape))  # so that two can swap
    draft.used.update(others)
    return [*draft.written.values(), *others]


def _body(draft, current):
    """Grows a region in which `current` are the carried values, and gives what it yields for them."""
    params = list(draft.written)
    draft.written = dict(zip(params, current, strict=False))
    draft.pool += current
    grow(draft, draft.random.choice([0, 1, 1, 2, 3]))
    yielded = []
    for param in params:
        if draft.chance(0.6):
            draft.written[param] = draft.apply("commit", param, moves.overwrite(draft, draft.written[param]))
        yielded.append(draft.written[param])
    for value in current[len(params) :]:
        if draft.chance(0.3):
            yielded.append(draft.pick(lambda other, value=value: other.type == value.type))
        else:
            yielded.append(draft.add(moves.overwrite(draft, value)))
    return yielded


def _finish(draft, results):
    draft.written = dict(zip(draft.written, results, strict=False))
    draft.pool += results


def for_loop(draft):
    random, initial = draft.random, _carried(draft)
    extents = [extent for value in initial for extent in value.shape if (extent.constant or 0) <= _MOST_TRIPS]
    extents = [extent for extent in extents if extent.name or not extent.symbols]
    stop = random.choice(extents) if extents and draft.chance(0.8) else size(random.randint(0, 4))
    start, step = random.choice([0, 0, 1]), random.choice([1, 1, 1, 1, -1, 2])
    attrs = {"index": draft.graph.fresh_symbol("i"), "start": start, "stop": stop, "step": step}
    if step < 0:
        attrs |= {"start": stop - 1, "stop": start - 1}
    breaks = draft.chance(0.15)
    draft.loops.append((symbol(attrs["index"]), start, stop))
    try:
        with draft.region(control.for_, **attrs) as scope:
            yielded = _body(draft, [scope.add_param(value.type) for value in initial])
            if breaks:
                scope.add_param(TensorType(DType.BOOL))
                yielded.append(_condition(draft))
            body = scope.close(yielded)
    finally:
        draft.loops.pop()
    if breaks:
        attrs["until"] = len(initial)
        initial.append(draft.graph.constant(False))
    _finish(draft, draft.graph.emit(control.for_, initial, attrs, [body]))


def while_loop(draft):
    initial = [*_carried(draft), draft.graph.constant(0, DType.I64)]
    with draft.region() as scope:
        *current, trips = (scope.add_param(value.type) for value in initial)
        draft.pool += current
        going = draft.apply("lt", trips, draft.random.randint(0, 4))
        test = scope.close([draft.apply("and", going, _condition(draft)) if draft.chance(0.4) else going])
    with draft.region() as scope:
        *current, trips = (scope.add_param(value.type) for value in initial)
        body = scope.close([*_body(draft, current), draft.apply("add", trips, 1)])
    _finish(draft, draft.graph.emit(control.while_, initial, {}, [test, body]))


def branch(draft):
    condition, current, regions = _condition(draft), _carried(draft), []
    for _ in range(2):
        with draft.region() as scope:
            regions.append(scope.close(current if draft.chance(0.25) else _body(draft, current)))
    _finish(draft, draft.graph.emit(OPS["if"], [condition], {}, regions))


def _condition(draft):
    if draft.chance(0.4):
        return draft.shaped(DType.BOOL, ())
    x = draft.pick()
    if x.type.dtype.kind == "c":
        raise AbandonedError
    count = draft.apply("reduce_sum", draft.cast(draft.apply("gt", x, 0), DType.I32))
    return draft.apply("eq", draft.apply("and", count, 1), 0)


def _order(random, rank, is_plain):
    return tuple(range(rank) if is_plain or random.random() < 0.5 else random.sample(range(rank), rank))


def _scalar_holders(dtype):
    return [Holder.SCALAR, *[Holder.PYTHON] * (dtype in (DType.BOOL, DType.I64, DType.F64, DType.C128))]


def argument_passing(random, type, written, is_plain):
    if not type.rank:
        holder = Holder.ARRAY if written else random.choice([Holder.ARRAY, *_scalar_holders(type.dtype)])
        return Passing(type.dtype, holder=holder, written=written)
    packing = Packing.DENSE if is_plain else random.choice([Packing.DENSE, *Packing])
    return Passing(type.dtype, _order(random, type.rank, is_plain), packing, written=written)


def result_passing(random, type, is_plain):
    if not type.rank:
        return Passing(type.dtype, holder=random.choice([Holder.ARRAY, *_scalar_holders(type.dtype)]))
    return Passing(type.dtype, _order(random, type.rank, is_plain))
