"""Turns a tree of stages into loops over memory: shrinks storage, spells out reductions, and divides the work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from fuseir.ir.sizes import product, size, symbol, total
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import (
    CHUNK,
    CHUNKS,
    IndexedLoad,
    IndexedStore,
    Item,
    Load,
    Loop,
    Nest,
    Statement,
    Store,
)
from fuseir.ops import elementwise
from fuseir.passes.fusion.fuse import Plan
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch, Contraction
from fuseir.passes.loops.products import product_of
from fuseir.passes.loops.reductions import SHORT_SUM, Accumulator, Code
from fuseir.passes.loops.storage import shrink_storage

_MOST_CHUNKS, _MOST_PARTIAL_SCALARS, _MOST_PARTIAL_ROWS = 256, 64, 8


def build_nest(root: Branch, plan: Plan) -> Nest:
    stages = root.stages()
    facts = stages[0].facts.child()
    for name, width in root.widths.items():
        facts.declare(name, 1, width)
    work = total(plan.work[stage] for stage in stages)
    nest = Nest([], root.extent, work, _MOST_CHUNKS, facts, root.widths, plan.written(root))
    return _NestBuilder(root, nest, plan.internal_buffers(root)).build()


def flatten(statement: Statement) -> Statement:
    """Turn an access's index into an offset."""
    match statement:
        case IndexedLoad(result, buffer, index):
            return Load(result, buffer, buffer.offset(index), when=statement.when)
        case IndexedStore(buffer, index, combiner):
            return Store(buffer, buffer.offset(index), combiner, operands=statement.operands)
    return statement


class _NestBuilder:
    def __init__(self, root: Branch, nest: Nest, internal: Collection[Buffer]) -> None:
        self.root, self.nest = root, nest
        self.paths = root.paths()
        self.bodies, private = shrink_storage(self.paths, internal)
        branches = (branch for path in self.paths.values() for branch in path)
        self.loops = {b: Loop(b.var, b.extent, [], ordered=b.ordered, private=private[b]) for b in branches}
        self.before: dict[Branch, list[Item]] = defaultdict(list)
        self.after: dict[Branch, list[Item]] = defaultdict(list)

    def build(self) -> Nest:
        nest, outermost = self.nest, self.loops[self.root]
        nest.body = self.items(self.root)
        outermost.divided = not outermost.ordered
        if outermost.ordered:
            nest.most_chunks = 1
        return nest

    def items(self, branch: Branch) -> list[Item]:
        if isinstance(branch, Contraction):
            ((stage, path),) = branch.paths().items()
            return [product_of(stage, path, self.bodies[stage])]
        loop = self.loops[branch]
        for child in branch.children:
            loop.body += self.items(child) if isinstance(child, Branch) else self.statements(child)
        return [*self.before[branch], loop, *self.after[branch]]

    def statements(self, stage: Stage) -> list[Item]:
        for branch in self.paths[stage]:
            self.loops[branch].ordered |= branch.var in stage.ordered
        *body, store = self.bodies[stage]
        assert isinstance(store, IndexedStore)
        if not stage.reduced:
            return list(map(flatten, [*body, store]))
        code = Code()
        self.accumulator(stage, store).add(code, store.operands[0])
        return [*map(flatten, body), *code.items]

    def accumulator(self, stage: Stage, store: IndexedStore) -> Accumulator:
        """Set up and finish a reduction around its loops, and return what its terms are added to."""
        path = self.paths[stage]
        combiner, dtype = store.combiner, store.buffer.dtype
        assert combiner
        depths = [depth for depth, branch in enumerate(path) if branch.var in stage.reduced]
        precise = combiner is elementwise.add and dtype.kind in "fc"
        counts = {d: product(path[e].extent for e in depths if e >= d) for d in depths if precise}
        long = [depth for depth, count in counts.items() if not stage.facts.proves(SHORT_SUM - count)]

        def make(depth: int, precise: bool) -> Accumulator:
            made = Accumulator(combiner, dtype, [b for b in path[depth:] if b.var not in stage.reduced], precise)
            if depth:
                self.loops[path[depth - 1]].private += made.buffers
            return made

        first = depths[0]
        total = make(first, precise and bool(long))
        self.before[path[first]] += total.reset()
        if first == 0:
            self.combine_chunks(total, store, precise)
        else:
            self.after[path[first]] += total.for_each(
                lambda code: code.store(store.buffer, store.index, total.read(code))
            )
        if not (precise and long):
            return total
        run, loop = make(long[-1], False), self.loops[path[long[-1]]]
        loop.before_run += run.reset()
        loop.after_run += run.for_each(lambda code: total.add(code, run.read(code)))
        return run

    def combine_chunks(self, total: Accumulator, store: IndexedStore, precise: bool) -> None:
        """Each chunk leaves its own total, and one thread joins them in order."""
        nest, kept = self.nest, total.value.type.substitute(self.root.widths)
        most = _MOST_PARTIAL_SCALARS if (kept.count.constant or 1 << 30) <= SHORT_SUM else _MOST_PARTIAL_ROWS
        nest.most_chunks = min(nest.most_chunks, most)
        partial = Buffer(TensorType(kept.dtype, (size(most), *kept.shape)), Role.TEMPORARY, "partial")
        nest.partials.append(partial)
        index = (symbol(CHUNK), *total.index)
        self.after[self.root] += total.for_each(lambda code: code.store(partial, index, total.read(code)))
        joined = Accumulator(total.combiner, store.buffer.dtype, total.loops, precise)

        def adder(code: Code) -> None:
            joined.add(code, code.load(partial, index))

        nest.finish += [
            *joined.reset(),
            Loop(CHUNK, symbol(CHUNKS), joined.for_each(adder), ordered=True),
            *joined.for_each(lambda code: code.store(store.buffer, store.index, joined.read(code))),
        ]
