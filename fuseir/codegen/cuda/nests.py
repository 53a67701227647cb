"""Emits a nest as a function that each thread of its grid runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from itertools import groupby, takewhile

from fuseir.codegen.cpu import storage
from fuseir.codegen.cuda.chains import on_trip
from fuseir.codegen.cuda.context import Context, GridSlot, uses_workspace
from fuseir.codegen.cuda.function import INLINED, DeviceFunction, Variable
from fuseir.codegen.cuda.statements import ThreadWriter
from fuseir.codegen.cuda.teams import Team
from fuseir.codegen.cuda.variants import alignments
from fuseir.codegen.llvm.vectors import Vec
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.cuda_frame import BLOCK, EXCHANGE_BYTES, WARP, Need, ParameterSlot
from fuseir.ir.sizes import ceil_div, symbol
from fuseir.ir.types import DType
from fuseir.loop_ir import grids
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import JOIN_BYTES, MOST_SPLIT_ROWS, Barrier, Claim, Grid, Join, chain, padded_bytes, trips_of
from fuseir.loop_ir.nodes import (
    Compute,
    Constant,
    Definition,
    Item,
    Load,
    Loop,
    Nest,
    Register,
    Store,
    buffers_in,
    sizes_in,
    walk,
)

# One for each team that spans blocks, and one for the whole grid.
COUNTERS_PER_GRID = MOST_SPLIT_ROWS + 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # its multiples spread any evenly spaced keys


def emit_grid(module: ModuleWriter, grid: Grid, context: Context, on_device: Set[Buffer], written: Set[Buffer]) -> str:
    """`i1 (ptr parameter, ptr context, ptr counters)`, which tells the block that finishes the grid's totals."""
    emitter = _GridEmitter(module, grid, context, on_device, written)
    emitter.out.do(f"ret i1 {emitter.run()}")
    return emitter.out.finish("grid", "i1", ["ptr %parameter", "ptr %context", "ptr %counters"], INLINED)


def emit_serial(
    module: ModuleWriter, nest: Nest, context: Context, on_device: Set[Buffer], written: Set[Buffer]
) -> str:
    """`void (ptr context)`, for one thread."""
    emitter = _NestEmitter(module, nest, context, on_device, written)
    emitter.items(nest.body)
    emitter.out.do("ret void")
    return emitter.out.finish("serial", "void", ["ptr %context"], INLINED)


class _NestEmitter:
    def __init__(
        self, module: ModuleWriter, nest: Nest, context: Context, on_device: Set[Buffer], written: Set[Buffer]
    ) -> None:
        out = self.out = DeviceFunction(module)
        shared = nest.scratch if isinstance(nest, Grid) else ()
        private = [each for each in buffers_in(nest.items) if each.role is Role.SCRATCH and each not in shared]
        self.addresses = {buffer: storage.on_stack(out, buffer) for buffer in private}
        for buffer, slot in context.buffers.items():
            place = out.byte("%context", str(8 * slot))
            self.addresses[buffer] = out.in_global_memory(out.word(place, 0)) if buffer in on_device else place
        unchanging = context.buffers.keys() - written
        self.writer = ThreadWriter(out, self.addresses.__getitem__, unchanging, set(private), alignments(nest))
        self.op, self.value = out.op, self.writer.integers.value
        symbols = self.writer.integers.symbols
        symbols |= {name: str(size.constant) for name, size in nest.given.items() if size.constant is not None}
        symbols |= {name: out.word("%context", slot) for name, slot in context.symbols.items()}

    def items(self, items: Sequence[Item]) -> None:
        writer = self.writer
        leading = [item for item in takewhile(lambda item: isinstance(item, Load), items) if isinstance(item, Load)]
        if together := list(filter(writer.is_plain_and_wide, leading)):
            writer.values |= {
                load.result: vec for load, vec in zip(together, writer.load_together(together), strict=True)
            }
        for item in items:
            if isinstance(item, Loop):
                with self.out.loop(self.value(item.start), self.value(item.stop)) as counter:
                    self.writer.integers.symbols[item.var] = counter
                    self.items(item.body)
            elif item not in together:
                writer.statement(item)


class _GridEmitter(_NestEmitter):
    def __init__(
        self, module: ModuleWriter, grid: Grid, context: Context, on_device: Set[Buffer], written: Set[Buffer]
    ) -> None:
        super().__init__(module, grid, context, on_device, written)
        out, self.grid = self.out, grid
        self.block = self.op("sub", out.value("call i64 @gpu.block()"), out.word("%context", GridSlot.FIRST_BLOCK))
        self.rows = self.value(grid.row_trips)
        self.workspace = "null"
        if uses_workspace(grid):
            start = out.in_global_memory(out.word("%parameter", ParameterSlot.WORKSPACE))
            self.workspace = out.byte(start, out.word("%context", GridSlot.WORKSPACE))

    @property
    def blocks(self) -> str:
        return self.value(symbol(grids.BLOCKS))

    def run(self) -> str:
        grid = self.grid
        self.items(grid.body[:-1])
        if grid.claim:
            self.claimed_rows(grid.claim)
        elif grid.has_teams:
            self.rows_by_teams()
        else:
            self.rows_by_threads()
        return self.finish() if grid.finish else "false"

    def rows_by_threads(self) -> None:
        """A block's rows are adjacent. The step is then a literal, and the assembler overlaps a thread's trips."""
        grid, out, op = self.grid, self.out, self.op
        each = op("mul", out.if_needed(Need.TURNS, self.value(symbol(grids.TURNS)), "1"), str(BLOCK))
        start = op("mul", self.block, each)
        stop = out.if_needed(Need.TURNS, op("min", op("add", start, each), self.rows), self.rows)
        with (
            out.loop(op("add", start, out.thread), stop, str(BLOCK), repeats="$TURNS") as trip,
            on_trip(self.writer, grid.rows, trip, grid.across, is_alone=True),
        ):
            self.items(grid.row)

    def finish(self) -> str:
        """The whole grid is one team."""
        out, size = self.out, self.op("mul", self.blocks, str(JOIN_BYTES))
        everyone = Team(
            self.writer,
            waits=False,
            low="1",
            high=str(BLOCK),
            members=str(BLOCK),
            member=out.thread,
            span=self.blocks,
            part=self.block,
            counter=out.byte("%counters", str(4 * MOST_SPLIT_ROWS)),
            partials=self.workspace,
            block_bytes=str(JOIN_BYTES),
            join_bytes=size,
        )
        return self.as_a_team(everyone, self.grid.finish, "true")

    def rows_by_teams(self) -> None:
        """All threads of a block take the same turns, to meet at barriers. A team with no row only watches."""
        grid, out, op = self.grid, self.out, self.op
        members, span = self.value(grid.members), out.if_needed(Need.SPANNING, self.value(symbol(grids.SPAN)), "1")
        if grid.members.constant is None:
            members = self.writer.integers.select(op("icmp eq", "$MEMBERS", "0"), members, "$MEMBERS")
        bits = out.pure(f"call i64 @llvm.cttz.i64(i64 {members}, i1 true)")
        teams = str(BLOCK // grid.members.constant) if grid.members.constant else op("lshr", str(BLOCK), bits)
        if grid.is_down_columns:
            low, high = teams, str(BLOCK)
            slot, member = (
                op("and", out.thread, op("sub", teams, "1")),
                op("udiv", op("shl", out.thread, bits), str(BLOCK)),
            )
        else:
            low, high = "1", members
            slot, member = op("lshr", out.thread, bits), op("and", out.thread, op("sub", members, "1"))
        group = op("udiv", self.block, span)
        part = op("sub", self.block, op("mul", group, span))
        block_bytes = op("mul", teams, str(JOIN_BYTES))
        before = op("mul", self.blocks, str(JOIN_BYTES * grids.joins_in(grid.finish)))
        own = op("add", op("mul", op("sub", self.block, part), block_bytes), op("mul", slot, str(JOIN_BYTES)))
        team = Team(
            self.writer,
            grid.waits,
            low,
            high,
            members,
            member,
            span,
            part,
            counter=out.byte("%counters", op("mul", group, "4")),
            partials=out.byte(self.workspace, op("add", before, own)),
            block_bytes=block_bytes,
            join_bytes=op("mul", self.blocks, block_bytes),
        )
        self.place_scratch(slot, op("add", op("mul", group, teams), slot))
        step = op("mul", op("udiv", self.blocks, span), teams)
        with out.loop(op("mul", group, teams), self.rows, step, repeats="$TURNS") as first:
            row = op("add", first, slot)
            with on_trip(self.writer, grid.rows, op("min", row, op("sub", self.rows, "1"))):
                self.as_a_team(team, grid.row, op("icmp slt", row, self.rows))

    def place_scratch(self, in_block: str, in_grid: str) -> None:
        if not self.grid.scratch:
            return
        out, op, size = self.out, self.op, self.value(self.grid.team_bytes)
        near = out.byte(out.shared, op("add", op("mul", in_block, size), str(EXCHANGE_BYTES)))
        far = out.byte(self.workspace, op("add", op("mul", in_grid, size), self.value(symbol(grids.PARTIAL_BYTES))))
        is_shared = op("icmp sgt", self.value(symbol(grids.SHARED_BYTES)), "0")
        fits = out.if_needed(Need.FAR_SCRATCH, is_shared, "true", "i1")
        place = out.value(f"select i1 {fits}, ptr {near}, ptr {far}")
        for buffer in self.grid.scratch:
            self.addresses[buffer], place = place, out.byte(place, self.value(padded_bytes(buffer)))

    def as_a_team(self, team: Team, items: Sequence[Item], has_row: str) -> str:
        """Gives whether this block was the last to reach the last join."""
        out, writer, is_last = self.out, self.writer, "true"
        acting = out.both(has_row, self.op("icmp eq", self.op("or", team.part, team.member), "0"))
        for are_joins, run in groupby(items, key=lambda item: isinstance(item, Join)):
            if are_joins:
                is_last = team.join([each for each in run if isinstance(each, Join)])
                if not team.waits:
                    acting = out.both(out.both(has_row, is_last), self.op("icmp eq", team.member, "0"))
                continue
            for item in run:
                if isinstance(item, Barrier):
                    team.barrier()
                else:
                    self.as_a_member(item, team.share_of, team.members, acting, has_row)
        writer.is_acting = "true"
        return is_last

    def as_a_member(
        self, item: Item, share_of: Callable[[str], tuple[str, str]], members: str, acting: str, has_row: str = "true"
    ) -> None:
        writer = self.writer
        if not isinstance(item, Loop):
            writer.is_acting = acting
            writer.statement(item)
            return
        loops, writer.is_acting = chain(item), "true"
        start, stop = share_of(self.value(trips_of(loops)))
        body = self.hoist_invariants(loops[-1])
        with (
            self.out.loop(start, writer.integers.select(has_row, stop, "0"), members) as trip,
            on_trip(writer, loops, trip),
        ):
            self.items(body)

    def hoist_invariants(self, loop: Loop) -> list[Item]:
        """Emit what follows from scalars that the loop leaves alone, and return the rest."""
        stored = {item.buffer for item in walk(loop.body) if isinstance(item, Store)}
        hoisted: set[Register] = set()
        rest: list[Item] = []
        for item in loop.body:
            is_scalar = isinstance(item, Load) and item.buffer.is_scalar and item.buffer not in stored
            is_fixed = isinstance(item, Compute | Constant) or (is_scalar and list(sizes_in([item])) == [0])
            if is_fixed and isinstance(item, Definition) and hoisted.issuperset(item.operands):
                self.writer.statement(item)
                hoisted.add(item.result)
            else:
                rest.append(item)
        return rest

    def claimed_rows(self, claim: Claim) -> None:
        """Each warp looks at all the rows, 32 at a time, and then runs those that it owns."""
        grid, out, op = self.grid, self.out, self.op
        lane = op("and", out.thread, str(WARP - 1))
        warp = op("udiv", op("add", op("mul", self.block, str(BLOCK)), out.thread), str(WARP))
        warps, at = op("mul", self.blocks, str(BLOCK // WARP)), grid.row.index(claim)
        with out.loop("0", self.value(ceil_div(grid.row_trips, WARP))) as turn:
            first = op("mul", turn, str(WARP))
            row = op("add", first, lane)
            with on_trip(self.writer, grid.rows, op("min", row, op("sub", self.rows, "1"))):
                self.items(grid.row[:at])
                mixed = op("lshr", op("mul", self.value(claim.key), str(_GOLDEN_RATIO)), "32")
            is_own = op("icmp eq", op("lshr", op("mul", mixed, warps), "32"), warp)
            votes = out.value(f"call i32 @gpu.ballot(i1 {out.both(is_own, op('icmp slt', row, self.rows))})")
            left = Variable(out, Vec(DType.I64, 1, (out.value(f"zext i32 {votes} to i64"),)))
            with out.loop("0", out.value(f"call i64 @llvm.ctpop.i64({left.get().typed})")):
                (bits,) = left.get().parts
                left.set(Vec(DType.I64, 1, (op("and", bits, op("sub", bits, "1")),)))
                lowest = out.value(f"call i64 @llvm.cttz.i64(i64 {bits}, i1 true)")
                with on_trip(self.writer, grid.rows, op("add", first, lowest)):
                    for item in grid.row[at + 1 :]:
                        self.as_a_member(item, lambda trips: (lane, trips), str(WARP), op("icmp eq", lane, "0"))
                    self.writer.is_acting = "true"
