"""The first move of fusion: decides which values are stored, and inlines all others at their reads.

One backward walk does it. By the time it reaches an op, it knows every stage and index at which
the op's result is used. Views vanish here, as changes of index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import count

from fuseir.ir.core import Family, Op, Piece, Trait, Value
from fuseir.ir.sizes import ZERO, Shape, symbol
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import IndexedLoad
from fuseir.ops import control, views
from fuseir.ops.reductions import axes_of
from fuseir.passes.bufferize import Placement
from fuseir.passes.fusion.body import Element, build_body
from fuseir.passes.fusion.stage import Stage, reads_ahead_safely
from fuseir.passes.fusion.survey import Survey, is_table
from fuseir.passes.fusion.tuning import Tuning

# A reshape repeats its index in a quotient and a remainder, so a chain of them makes it grow exponentially.
_HEAVIEST_INDEX = 24


@dataclass(frozen=True)
class Source:
    """A library's operand: the stored value that it is a view of, and the index map between them."""

    stored: Value
    variables: Shape
    index: Shape


@dataclass
class Stages:
    placement: Placement
    survey: Survey
    buffers: dict[Value, Buffer]
    by_op: dict[Op, Stage] = field(default_factory=dict)
    sources: dict[Op, list[Source]] = field(default_factory=dict)
    needed_by_host: set[Value] = field(default_factory=set)
    why_stored: dict[Value, str] = field(default_factory=dict)


def split_into_stages(placement: Placement, tuning: Tuning, in_c_order: Set[Value]) -> Stages:
    """The values `in_c_order` are stored so, whatever they cost."""
    survey = Survey(placement, tuning)
    forced = dict.fromkeys(in_c_order, "a reshape merges its axes, so inlining it would divide for each element")
    while True:
        inliner = _Inliner(placement, survey, forced)
        if not (overlapping := inliner.run()):
            break
        assert not overlapping <= forced.keys()
        forced |= dict.fromkeys(overlapping, "it reads elements that the write overwrites")
    for value in in_c_order:
        inliner.stages.buffers[value].settle()
    return inliner.stages


@dataclass(slots=True)
class _Use:
    guarded: bool  # the index may lie outside the value, where a pad or a concatenation takes another
    cut: Value  # what to store if this read turns out to overlap the stage's own write
    stretched: bool = False  # it is read through a broadcast, which several iterations of the stage pass along


class _Inliner:
    def __init__(self, placement: Placement, survey: Survey, forced: Mapping[Value, str]) -> None:
        self.survey, self.forced = survey, forced
        self.stages = Stages(placement, survey, dict(placement.homes))
        self.uses: dict[Value, dict[tuple[Stage, Shape], _Use]] = defaultdict(dict)
        self.elements: dict[Stage, list[Element]] = defaultdict(list)
        self.tables: set[Value] = set()
        self.needed = self.stages.needed_by_host = {
            op.regions[0].results[0] for op in survey.position if op.definition is control.while_
        }
        self.names = count()

    def run(self) -> set[Value]:
        """Returns the values that must be stored too, for writes in place to be safe."""
        for op in reversed(self.survey.position):
            self.visit(op)
        overlapping = set()
        for stage, elements in self.elements.items():
            for load, value, index in build_body(stage, elements[::-1], self.stages.buffers, self.is_guarded):
                if self.overlaps(stage, load):
                    overlapping.add(self.uses[value][stage, index].cut)
        return overlapping

    def is_guarded(self, stage: Stage, value: Value, index: Shape) -> bool:
        return self.uses[value][stage, index].guarded

    @staticmethod
    def overlaps(stage: Stage, load: IndexedLoad) -> bool:
        return load.buffer is stage.store.buffer and not reads_ahead_safely(stage, load.index)

    def visit(self, op: Op) -> None:
        if op.family is Family.LIBRARY:
            self.stages.sources[op] = [self.source(op, operand) for operand in op.operands]
        elif op.regions or not op.results:
            self.needed.update(op.operands)
        elif is_table(op) and op.result not in self.survey.homes:
            self.stages.buffers[op.result] = Buffer.holding(op.attrs["value"])
        elif self.survey.is_no_op(op):
            pass
        elif self.is_stored(op):
            self.start_stage(op)
        else:
            for (stage, index), use in self.uses[op.result].items():
                self.compute(stage, op, index, use)

    # Deciding

    def is_stored(self, op: Op) -> bool:
        value, survey = op.result, self.survey
        if value not in survey.cost or value in self.needed or value in self.tables:
            return True
        reason = self.reason_to_store(op)
        if reason:
            self.stages.why_stored[value] = reason
        return bool(reason)

    def reason_to_store(self, op: Op) -> str | None:
        value, survey = op.result, self.survey
        uses, cost = self.uses[value], survey.cost[value]
        if value in self.forced:
            return self.forced[value]
        if op.definition is views.broadcast and op.operands[0] in survey.cost:
            return None  # its operand is smaller, and faces the same questions
        if any(survey.position[stage.op] > survey.deadline[value] for stage, _ in uses):
            return "what it reads is overwritten before it is used"
        if op.definition is views.reshape and any(at.weight > _HEAVIEST_INDEX for _, index in uses for at in index):
            return "the index at which it is read is too intricate to reshape again"
        if cost == 0 or (op.family is Family.VIEW and len(op.operands) == 1):
            return None
        if any(survey.region[stage.op] is not survey.region[op] for stage, _ in uses):
            return "it is computed outside the loop or branch that uses it"
        if len(uses) > 1 and cost > survey.tuning.recompute_for_reads:
            return "it is read in several places, and is too costly to compute for each"
        repeats = (use.stretched or _repeats(*place) for place, use in uses.items())
        if (cost > survey.tuning.recompute_for_broadcast or not value.shape) and any(repeats):
            return "it is broadcast, and is too costly to compute for each element"
        return None

    # Recording the uses of operands

    def variables(self, stage: Stage | None, shape: Shape) -> Shape:
        index = []
        for extent in shape:
            name = f"i.{next(self.names)}"
            index.append(ZERO if extent == 1 else symbol(name))
            if stage and extent != 1:
                stage.extents[name] = extent
        return tuple(index)

    def add_use(self, stage: Stage, value: Value, index: Shape, guarded: bool, cut: Value) -> _Use:
        known = self.uses[value].setdefault((stage, index), _Use(guarded, cut))
        known.guarded &= guarded
        return known

    def start_stage(self, op: Op) -> None:
        value = op.result
        stage = self.stages.by_op[op] = Stage(op, self.survey.facts[op])
        self.stages.buffers.setdefault(value, Buffer(value.type, name=value.name or "t"))
        if op.family in (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW, Family.GATHER):
            index = self.variables(stage, value.shape)
            self.compute(stage, op, index, None)
            return
        source = op.operands[op.family is Family.WRITE or op.definition is control.commit]
        index = self.variables(stage, source.shape)
        reads = [(source, index), *((operand, index[: operand.type.rank]) for operand in op.operands[2:])]
        if op.family is Family.REDUCE:
            stage.reduced = {name for axis in axes_of(op.attrs["axes"], len(index)) for name in index[axis].symbols}
        elif op.family is Family.SCAN:
            stage.ordered = set(index[op.attrs["axis"]].symbols)
        elif len(reads) > 1:
            stage.ordered = {name for at in reads[1][1] for name in at.symbols}
        self.elements[stage].append(Element(op, index, reads, names=self.index_names(len(reads) - 1)))
        for operand, at in reads:
            self.add_use(stage, operand, at, False, operand)

    def index_names(self, how_many: int) -> list[str]:
        return [f"at.{next(self.names)}" for _ in range(how_many)]

    def compute(self, stage: Stage, op: Op, index: Shape, use: _Use | None) -> None:
        element, guarded = Element(op, index, []), bool(use and use.guarded)
        if op.family is Family.VIEW:
            assert op.definition.pieces
            pieces = _possible(stage, op.definition.pieces(op, index))
            element.reads = [(op.operands[piece.operand], piece.index_) for piece in pieces]
            element.conditions = [piece.when for piece in pieces]
            guarded |= len(pieces) > 1
        elif op.family is Family.GATHER:
            table, *indices = op.operands
            rank, element.names = indices[0].type.rank, self.index_names(len(indices))
            at = (*map(symbol, element.names), *index[rank:])
            element.reads = [*((each, index[:rank]) for each in indices), self.through_views(table, at, stage.op)]
            self.tables.add(element.reads[-1][0])
        else:
            element.reads = [(operand, index) for operand in op.operands]
        self.elements[stage].append(element)
        for operand, at in element.reads:
            smaller = op.definition is views.broadcast and operand in self.survey.cost
            added = self.add_use(stage, operand, at, guarded, use.cut if use and not smaller else operand)
            added.stretched |= bool(use and use.stretched) or _stretches(stage, op, index, at)

    def through_views(self, value: Value, index: Shape, reader: Op) -> tuple[Value, Shape]:
        """The stored value that `value` is a plain view of, and the index into that."""
        survey = self.survey
        while (op := value.op) and op.definition.pieces and len(op.operands) == 1 and value in survey.cost:
            if survey.deadline[value] < survey.position[reader] or value in self.forced:
                break
            value, index = op.operands[0], op.definition.pieces(op, index)[0].index_
        return value, index

    def source(self, op: Op, operand: Value) -> Source:
        variables = self.variables(None, operand.shape)
        stored, index = self.through_views(operand, variables, op)
        names = [name for variable in variables for name in variable.symbols]
        if any(at.coefficient(name) is None for at in index for name in names):
            # Axes were merged, which leaves them evenly spaced only in some layouts.
            buffer = self.stages.buffers.setdefault(stored, Buffer(stored.type, name=stored.name or "t"))
            if any(buffer.offset(index).coefficient(name) is None for name in names):
                if stored in self.survey.cost:
                    del self.stages.buffers[stored]
                stored, index = operand, variables
        self.needed.add(stored)
        return Source(stored, variables, index)


def _repeats(stage: Stage, index: Shape) -> bool:
    """Whether several iterations of the stage read one element."""
    used = {name for at in index for name in at.symbols if name in stage.extents}
    return len(used) < len(stage.extents)


def _stretches(stage: Stage, op: Op, index: Shape, read: Shape) -> bool:
    """Whether the op drops an axis that the stage moves along. Under a reshape, the others still name its variable."""
    dropped = set(index).difference(read) if op.has(Trait.STRETCHES) else ()
    return any(not at.symbols.isdisjoint(stage.extents) for at in dropped)


def _possible(stage: Stage, pieces: Sequence[Piece]) -> list[Piece]:
    """Drop the pieces that the stage never reaches, and the conditions that always hold."""
    if len(pieces) == 1:
        return list(pieces)
    facts, kept = stage.domain_facts(), []
    for piece in pieces:
        verdicts = [facts.decide(condition) for condition in piece.when]
        if False not in verdicts:
            kept.append(piece._replace(when=tuple(c for c, v in zip(piece.when, verdicts, strict=True) if v is None)))
            if not kept[-1].when:
                break
    return kept
