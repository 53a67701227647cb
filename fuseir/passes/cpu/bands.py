"""Joins matrix products with the trees that feed them and that they feed, a block of rows at a time.

Such a group is a *band*. Its members share their outermost loops, and the last of those
in blocks. What passes between them then shrinks to one block, and stays in the cache.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product as pairs
from operator import methodcaller

from fuseir.ir.core import Op
from fuseir.ir.sizes import Size, ceil_div, maximum, minimum, product, symbol, total
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import symbols_named_in
from fuseir.loop_ir.products import is_left_to_blas
from fuseir.ops import library
from fuseir.passes.cpu.band_widths import widths_around_products
from fuseir.passes.cpu.contractions import ProductTree, as_tree
from fuseir.passes.cpu.reorder import Task, around, batched, tasks_of
from fuseir.passes.fusion.fuse import Launch, Plan, Unit
from fuseir.passes.fusion.tree import Branch, Contraction
from fuseir.target import Target

_FEWEST_ROWS = 32  # fewer stay in the cache anyway, and their neighbours would lose the threads
_FARTHEST = 32  # tasks between two that are joined
_MOST_PRODUCTS, _MOST_MEMBERS = 4, 16
_DEEP_NETWORK = 8  # products

# For each loop that is shared: the axes that follow it alone, and their indices.
_Steps = list[set[tuple[int, Size]]]


@dataclass(frozen=True)
class _Member:
    loops: Sequence[Branch]  # the outermost ones, as long as each holds only the next
    product: ProductTree | None = None

    def can_share(self, depth: int) -> bool:
        """A reduction may cross the blocks, but only if it reduces over all the shared loops."""
        shared = [loop.var for loop in self.loops[: depth + 1]]
        paths = self.loops[0].paths()
        for stage in paths:
            if len({var in stage.reduced for var in shared}) > 1 or not stage.ordered.isdisjoint(shared):
                return False
        is_square = all(loop.extent.symbols.isdisjoint(shared) for path in paths.values() for loop in path)
        return len(shared) > depth and is_square

    def accesses(self, depth: int) -> Iterator[tuple[Buffer, bool, _Steps]]:
        for stage, path in self.loops[0].paths().items():
            moving = {loop.var for loop in path} | symbols_named_in(stage.body)
            for buffer, index, writes in stage.accesses():
                steps = [
                    {
                        (axis, at.substitute({var: symbol("shared.")}))
                        for axis, at in enumerate(index)
                        if at.symbols & moving == {var} and at.coefficient(var) == 1
                    }
                    for var in (loop.var for loop in self.loops[: depth + 1])
                ]
                yield buffer, writes, steps


@dataclass(frozen=True)
class _Band:
    members: list[_Member]
    depth: int | None  # of the loop that is cut into blocks; a tree alone has none yet
    most_products: int = _MOST_PRODUCTS


def form_bands(plan: Plan, target: Target) -> Plan:
    ops = [op for op in plan.stages.sources if op.definition is library.matmul]
    products = {op: as_tree(op, plan.stages) for op in ops if not is_left_to_blas(op.result.type.dtype, target)}
    if products:
        for region, units in plan.units.items():
            if any(unit in products for unit in units):
                plan.units[region] = _with_bands(units, products, plan)
        _release_from_host(plan)
    return plan


def _with_bands(units: list[Unit], products: dict[Op, ProductTree], plan: Plan) -> list[Unit]:
    tasks: list[Task] = []
    bands: dict[Task, _Band] = {}
    for unit in units:
        found = products.get(unit) if isinstance(unit, Op) else None
        for task in [Task(unit, [found.stage])] if found else tasks_of(unit):
            tasks.append(task)
            if found and _is_worth_a_band(found):
                bands[task] = _Band(
                    [_Member(found.loops[:-2], found)], found.depth, _most_products(found, len(products))
                )
            elif isinstance(task.work, Branch) and task.batch:
                bands[task] = _Band([_Member(_outer_loops(task.work))], None)
            latest: Task | None = task
            while latest and latest in bands:
                latest = _join_a_producer(tasks, bands, latest, plan)
    formed = [task for task in tasks if task in bands and _is_needed(bands[task])]
    for task in formed:
        task.work = Launch([_build(bands[task], plan)])
    return batched(tasks) if formed else units


def _is_worth_a_band(found: ProductTree) -> bool:
    """Alone, a symmetric product costs half."""
    rows = product(loop.extent for loop in found.loops[:-2]).constant
    return (rows is None or rows >= _FEWEST_ROWS) and not found.is_symmetric


def _most_products(found: ProductTree, in_program: int) -> int:
    """Equal layers share their code only while they are in different nests. Attention's two stacks stay together."""
    return _MOST_PRODUCTS if in_program <= _DEEP_NETWORK else 1 if found.shares_right(0) else 2


def _is_needed(band: _Band) -> bool:
    """A stack of products is a band by itself, so that threads share it."""
    found = band.members[0].product
    return len(band.members) > 1 or bool(found and not found.is_one_matrix)


def _outer_loops(tree: Branch) -> list[Branch]:
    loops = [tree]
    while len(loops[-1].children) == 1 and isinstance(inner := loops[-1].children[0], Branch):
        loops.append(inner)
    return loops


def _join_a_producer(tasks: list[Task], bands: dict[Task, _Band], task: Task, plan: Plan) -> Task | None:
    """Replaces both in `tasks` by what it returns."""
    end = tasks.index(task)
    for start in reversed(range(max(0, end - _FARTHEST), end)):
        other = tasks[start]
        if other not in bands or other.written.isdisjoint(task.touched):
            continue
        if bands[other].depth is None and bands[task].depth is None:
            continue
        band, others = _joined(bands[other], bands[task]), around(tasks[start : end + 1])
        if isinstance(band, _Band) and others:
            bands[both := Task(task.work, [*other.stages, *task.stages])] = band
            tasks[start : end + 1] = [*others[0], both, *others[1]]
            return both
        for pair in pairs(other.stages, task.stages):
            plan.refusals.setdefault(pair, band if isinstance(band, str) else "other work has to run between them")
    return None


def _joined(first: _Band, second: _Band) -> _Band | str:
    """Or the reason why they stay apart."""
    (depth, *other_depths), members = {first.depth, second.depth} - {None}, [*first.members, *second.members]
    assert depth is not None
    most_products = min(first.most_products, second.most_products)
    if len(members) > _MOST_MEMBERS or sum(bool(member.product) for member in members) > most_products:
        return "the kernel is already as large as can be compiled quickly"
    facts = second.members[0].loops[0].stages()[0].facts
    loops = zip(first.members[0].loops[: depth + 1], second.members[0].loops, strict=False)
    are_equal = all(facts.proves_equal(a.extent, b.extent) for a, b in loops)
    if other_depths or not are_equal or not all(member.can_share(depth) for member in members):
        return "they do not both work row by row, on the same rows"
    touches: dict[Buffer, tuple[list[tuple[bool, _Steps]], ...]] = defaultdict(lambda: ([], []))
    for side, band in enumerate((first, second)):
        for buffer, writes, steps in (access for member in band.members for access in member.accesses(depth)):
            touches[buffer][side].append((writes, steps))
    for (a_writes, a_steps), (b_writes, b_steps) in (pair for sides in touches.values() for pair in pairs(*sides)):
        if (a_writes or b_writes) and any(map(set.isdisjoint, a_steps, b_steps)):
            return "its reader needs more than the same rows"
    return _Band(members, depth, most_products)


def _build(band: _Band, plan: Plan) -> Branch:
    """Rewrites the stages in the variables of the loops that they now share."""
    depth, members = band.depth or 0, band.members
    products = [member.product for member in members if member.product]
    others = [(member, stage) for member in members if not member.product for stage in member.loops[0].stages()]
    is_summed = any(member.loops[depth].var in stage.reduced for member, stage in others)
    shared = products[0].loops[: depth + 1]
    block, given = f"{shared[0].var}.block", {k: v for member in members for k, v in member.loops[0].widths.items()}

    def named(value: Size) -> Size:
        given[name := f"{shared[0].var}.width{len(given)}"] = maximum(1, value)
        return symbol(name)

    widths = widths_around_products(products, depth, total(plan.work[stage] for _, stage in others), is_summed, named)
    # One loop runs over the blocks of all the shared ones, so that threads can share whichever is long.
    counts = [ceil_div(loop.extent, width) for loop, width in zip(shared, widths, strict=True)]
    firsts, rest = list[Size](), symbol(block)
    for count, width in zip(counts[:0:-1], widths[:0:-1], strict=True):
        step = count if count.constant is not None else named(count)
        firsts, rest = [rest % step * width, *firsts], rest // step
    firsts.insert(0, rest * widths[0])
    for each in products:
        stage = plan.stages.by_op[each.stage.op] = each.stage
        plan.work[stage] = product(stage.extents.values())
        plan.footprints[stage] = [(access, stage.span(access)) for access in stage.accesses()]
    children = [_in_block(member, block, firsts, widths) for member in members]
    return Branch(block, product(counts), product(counts), [*children], given)


def _in_block(member: _Member, block: str, firsts: Sequence[Size], widths: Sequence[Size]) -> Branch:
    """The member's loops over one block. Any but the last vanishes if it has one trip."""
    loops, moved = member.loops[: len(firsts)], dict[str, Size]()
    children = loops[-1].children
    for loop, first, width in reversed(list(zip(loops, firsts, widths, strict=True))):
        is_kept = width != 1 or loop is loops[-1]
        moved[loop.var] = first + symbol(loop.var) * is_kept
        if is_kept:
            children = [tree := Branch(loop.var, minimum(width, loop.extent - first), width, children)]
    for stage in tree.stages():
        stage.body = [statement.map_sizes(methodcaller("substitute", moved)) for statement in stage.body]
        if loops[0].var in stage.reduced:
            stage.reduced.add(block)
    return Contraction(tree.var, tree.extent, tree.capacity, tree.children) if member.product else tree


def _release_from_host(plan: Plan) -> None:
    """The operands and results of the products in bands need no whole array, unless something else wants one."""
    stages, homes = plan.stages, plan.stages.placement.homes
    fused = [op for op in stages.sources if op in stages.by_op]
    wanted = {source.stored for op, sources in stages.sources.items() if op not in stages.by_op for source in sources}
    wanted.update(value for op in stages.survey.position if op.regions or not op.results for value in op.operands)
    stages.needed_by_host -= {source.stored for op in fused for source in stages.sources[op]} - wanted
    tenants = Counter(homes.values())
    for op in fused:
        if homes[op.result].role is Role.TEMPORARY and tenants[homes[op.result]] == 1:
            del homes[op.result]
