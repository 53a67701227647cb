"""Loop IR for a GPU: a nest as the work of a grid of threads.

The nest's outer loops are `divided`, and each of their trips is a *row*. A *team* of threads takes one row at a
time: a single thread, part of a block, or several blocks. All its *members* run the statements of the row, and
only one of them stores. They share out the trips of its `subdivided` loops, and run any other loop whole.
Loops of either kind that stand directly inside each other are a *chain*, whose trips are counted as one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from fuseir.ir.core import OpDef
from fuseir.ir.sizes import ONE, Size, ceil_div, product
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Definition, Item, Loop, Nest, SizeMap, Statement, walk

TILE = 32  # elements along each side, in a transpose
JOIN_BYTES = 16  # for each value that a thread leaves for others
MOST_SPLIT_ROWS = 1024  # in blocks. With more, no team spans several

# The host binds this to a number of blocks that the GPU can hold at once.
RESIDENT = "grid.resident"
# What `Grid.given` has to bind.
BLOCKS = "grid.blocks"
TURNS = "grid.turns"  # the most rows that one team takes
SPAN = "grid.span"  # the blocks in a team
SHARED_BYTES = "grid.shared"  # of each block, for its teams' scratch. If none, that is in the workspace
PARTIAL_BYTES = "grid.partials"  # of the workspace, for results that blocks hand to each other
SCRATCH_BYTES = "grid.scratch"  # of the workspace, after those


@dataclass(eq=False)
class Fold(Definition):
    """Joins the operand's lanes into one value. A lane or thread that has no trip of its own gives the identity."""

    combiner: OpDef


@dataclass(eq=False)
class Join(Definition):
    """Joins the operand over the team, in a fixed order. In a nest's `finish`, the team is the whole grid."""

    combiner: OpDef


@dataclass(eq=False)
class Barrier(Statement):
    """The members wait for each other, and then see each other's stores."""


@dataclass(eq=False)
class Claim(Statement):
    """Only the warp that owns `key` runs the rest of this row. Every warp takes its rows in order."""

    key: Size

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.key,)

    def map_sizes(self, change: SizeMap) -> Self:
        return replace(self, key=change(self.key))


@dataclass(eq=False)
class Grid(Nest):
    """Its body is the chain of rows, after any statements that set up totals over all rows."""

    members: Size = ONE  # of a team, in each of its blocks; a power of two
    is_down_columns: bool = False  # adjacent threads take adjacent rows, and are not members of one team
    across: str | None = None  # a loop over rows that is tiled with the innermost, since an operand is transposed
    scratch: Sequence[Buffer] = ()  # that a team shares

    @property
    def rows(self) -> list[Loop]:
        last = self.body[-1]
        assert isinstance(last, Loop)
        return chain(last)

    @property
    def row(self) -> list[Item]:
        return self.rows[-1].body

    @property
    def has_teams(self) -> bool:
        return any(isinstance(item, Loop) and item.subdivided for item in self.row)

    @property
    def claim(self) -> Claim | None:
        return next((item for item in self.row if isinstance(item, Claim)), None)

    @property
    def waits(self) -> bool:
        """Whether a team's blocks wait for each other. If not, the last to reach a join finishes the row alone."""
        row = self.row
        joins = [at for at, item in enumerate(row) if isinstance(item, Join)]
        if any(isinstance(item, Barrier) for item in row):
            return True
        is_one_run = not joins or joins[-1] - joins[0] < len(joins)
        return bool(joins) and not (is_one_run and not self.finish and _is_straight(row[joins[0] :]))

    @property
    def may_cooperate(self) -> bool:
        return self.waits and self.given[SPAN] != 1

    @property
    def row_trips(self) -> Size:
        return trips_of(self.rows, self.across)

    @property
    def team_bytes(self) -> Size:
        return sum(map(padded_bytes, self.scratch), Size({}))


def chain(head: Loop) -> list[Loop]:
    loops = [head]
    while len(loops[-1].body) == 1 and isinstance(inner := loops[-1].body[0], Loop):
        if (inner.divided, inner.subdivided) != (head.divided, head.subdivided):
            break
        loops.append(inner)
    return loops


def steps_of(loops: Sequence[Loop], across: str | None = None) -> list[Size]:
    """How many steps each loop of a chain takes: over its vectors or its tiles, if it has any."""
    tiled = {across, loops[-1].var} if across else set()
    return [ceil_div(loop.stop, TILE if loop.var in tiled else loop.widths[0]) for loop in loops]


def trips_of(loops: Sequence[Loop], across: str | None = None) -> Size:
    """The pieces of a chain that threads take."""
    return product(steps_of(loops, across)) * (TILE * TILE // loops[-1].widths[0] if across else 1)


def padded_bytes(buffer: Buffer) -> Size:
    return ceil_div(buffer.type.bytes, 16) * 16


def joins_in(items: Iterable[Item]) -> int:
    return sum(isinstance(item, Join) for item in walk(items))


def _is_straight(items: Iterable[Item]) -> bool:
    return not any(isinstance(item, Loop) for item in items)
