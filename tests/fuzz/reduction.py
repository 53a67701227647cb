"""Makes a failing case small, by changing the program itself for as long as it fails in the same way."""

import contextlib
from dataclasses import replace

from fuseir.errors import FuseIRError
from fuseir.ir.builder import Builder
from fuseir.ir.convention import Convention, Holder, Packing, Passing, written_params
from fuseir.ir.core import Function, Region
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.verifier import verify
from fuseir.passes.dead_code import remove_dead_code


def reduce_case(case, finding, find):
    """`find(case)` gives a `Finding` or None."""
    progress = True
    while progress:
        progress = False
        for variants in (_fewer_runs, _one_result, _fewer_ops, _plain_layouts):
            for smaller in variants(case):
                if smaller and (again := find(smaller)) and again.kind == finding.kind:
                    case, finding, progress = smaller, again, True
                    break
            if progress:
                break
    return case, finding


def _fewer_runs(case):
    return (replace(case, dims=[dims]) for dims in case.dims if len(case.dims) > 1)


def _one_result(case):
    body = case.function.body
    exact = body.results[: len(body.results) - case.approximate]
    earlier = [value for op in body.ops for value in op.results if op.name not in ("reduce_mean", "reduce_var")]
    for chosen in [[], *([value] for value in earlier)]:
        function = Function(case.function.name, Region(body.params, body.ops, tuple(chosen)))
        smaller = _tidied(replace(case, approximate=0), function, {})
        if smaller and _weight(smaller) < _weight(case):
            yield smaller
    if exact and case.approximate:
        function = Function(case.function.name, Region(body.params, body.ops, body.results[-1:]))
        yield _tidied(replace(case, approximate=1), function, {})


def _fewer_ops(case):
    """Each op in turn gives way to its own operands, or to new parameters."""
    for op in reversed(list(case.function.body.walk())):
        for by_operands in (True, False):
            with contextlib.suppress(LookupError, FuseIRError):
                copier = _Without(op, by_operands, set(case.function.dims))
                smaller = _tidied(case, copier.function(case.function), copier.values)
                if smaller and op.name != "assume" and _weight(smaller) < _weight(case):
                    yield smaller


def _plain_layouts(case):
    for side in ("params", "results"):
        passings = getattr(case.convention, side)
        for at, passing in enumerate(passings):
            plain = replace(passing, order=tuple(range(passing.rank)), packing=Packing.DENSE)
            if plain != passing:
                changed = (*passings[:at], plain, *passings[at + 1 :])
                yield replace(case, convention=replace(case.convention, **{side: changed}))


class _Without(Rewriter):
    def __init__(self, victim, by_operands, dims):
        super().__init__(Builder(simplify=False))
        self.victim, self.by_operands, self.dims = victim, by_operands, dims

    def rewrite(self, op, operands, attrs):
        if op is not self.victim:
            return super().rewrite(op, operands, attrs)
        if self.by_operands:
            return [[each for each in operands if each.type == result.type][0] for result in op.results]  # noqa: RUF015
        if not all(result.type.symbols <= self.dims for result in op.results):
            raise LookupError
        params = self.builder.scopes[0].params
        taken = {param.name for param in params}
        names = (f"p{number}" for number in range(1000) if f"p{number}" not in taken)
        return [self.builder.parameter(result.type, next(names)) for result in op.results]


def _tidied(case, function, renamed):
    """The case for a changed function, less what is dead. None if the change broke a rule of the IR."""
    function = remove_dead_code(function)
    used = {*function.results, *(value for op in function.body.ops for value in op.inputs)}
    binders = {position for position, _ in function.dims.values()}
    params = tuple(param for at, param in enumerate(function.params) if param in used or at in binders)
    function = Function(function.name, Region(params, function.body.ops, function.results))
    try:
        verify(function)
    except FuseIRError:
        return None
    if _reads_unspecified(function):
        return None
    old_params = zip(case.function.params, case.convention.params, strict=True)
    old_results = zip(case.function.results, case.convention.results, strict=True)
    for_params, for_results = ({renamed.get(v, v): each for v, each in old} for old in (old_params, old_results))
    written = written_params(function)
    convention = Convention(
        tuple(replace(for_params.get(x, _plain(x)), written=at in written) for at, x in enumerate(params)),
        tuple(for_results.get(x, _plain(x)) for x in function.results),
    )
    return replace(case, function=function, convention=convention)


def _reads_unspecified(function):
    """It takes two updates to fill an `empty`."""
    lacking = {}
    for op in function.body.walk():
        if op.name == "empty":
            lacking[op.result] = 2
        elif op.name == "update" and lacking.get(op.operands[0]) == 2:
            lacking[op.result] = 1
    read = [*function.results]
    for op in function.body.walk():
        read += [*op.operands[op.name == "update" :], *(value for region in op.regions for value in region.results)]
    return any(value in lacking for value in read)


def _plain(value):
    return Passing(value.type.dtype, tuple(range(value.type.rank)), holder=Holder.ARRAY)


def _weight(case):
    function = case.function
    return sum(1 for _ in function.body.walk()), len(function.results), len(function.params)
