"""Loop IR as text, for people. Nothing parses it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from fuseir.ir.printer import identifier
from fuseir.ir.sizes import Size
from fuseir.loop_ir import nodes as ir
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import Barrier, Claim, Fold, Join


def program_to_text(program: ir.Program) -> str:
    printer = Printer()
    lines = [
        f"program @{identifier(program.name)}({', '.join(map(printer.declared, program.arguments))}) {{",
        *indented(printer.steps(program.steps)),
        f"  return {', '.join(printer.name(output.buffer) for output in program.outputs)}".rstrip(),
        "}",
    ]
    return "\n".join(lines) + "\n"


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def braced(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *indented(lines), "}"]


def _conditions(nonnegative: Iterable[Size]) -> str:
    return " and ".join(f"{condition} >= 0" for condition in nonnegative)


class Printer:
    """Numbers registers and kernels, and names buffers, as it meets them."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, str] = {}
        self.registers: dict[ir.Register, str] = {}
        self.kernels = 0

    def name(self, buffer: Buffer) -> str:
        if buffer not in self.buffers:
            stem = identifier(buffer.name)
            self.buffers[buffer] = stem if stem not in self.buffers.values() else f"{stem}_{len(self.buffers)}"
        return self.buffers[buffer]

    def declared(self, buffer: Buffer) -> str:
        return f"{self.name(buffer)}: {buffer.type}"

    def register(self, register: ir.Register) -> str:
        return self.registers.setdefault(register, f"%{len(self.registers)}")

    def steps(self, steps: Iterable[ir.Step]) -> Iterator[str]:
        for step in steps:
            match step:
                case ir.Kernel():
                    yield from self.kernel([line for nest in step.nests for line in self.nest(nest)])
                case ir.Scalars():
                    yield from self.items(step.body)
                case ir.Allocate() if not step.buffer.is_scalar:
                    zeros = f", zeros unless {tidy(step.is_dirty)}" if step.is_dirty else ""
                    yield f"allocate {self.declared(step.buffer)}{zeros}"
                case ir.Release():
                    yield f"release {self.name(step.buffer)}"
                case ir.Swap():
                    yield f"swap {', '.join(map(self.name, step.buffers))}"
                case ir.Fetch():
                    yield f"{self.name(step.target)} = fetch {self.name(step.source)}"
                case ir.Call():
                    inputs, outputs = (
                        ", ".join(self.name(v.buffer) for v in side) for side in (step.inputs, step.outputs)
                    )
                    words = [f"{outputs} =" * bool(outputs), step.op.name, *step.op.bound_symbols, inputs]
                    yield " ".join(filter(None, [*words, _conditions(step.op.attrs.get("nonnegative", ()))]))
                case ir.Control():
                    yield from self.control(step)

    def kernel(self, lines: Iterable[str]) -> list[str]:
        self.kernels += 1
        return braced(f"kernel {self.kernels}", lines)

    def control(self, step: ir.Control) -> Iterator[str]:
        attrs, head = step.op.attrs, step.op.name
        if attrs:
            head += f" {attrs['index']} in range({attrs['start']}, {attrs['stop']}, {attrs['step']})"
        if step.condition:
            head += f" {'until ' * bool(attrs)}{self.name(step.condition)}"
        head += " parallel" * bool(step.spread)
        if interior := step.interior:
            lanes = f" lanes {list(interior.widths)}" * (interior.widths != (1,))
            guards = f" if {_conditions(interior.guards)}" * bool(interior.guards)
            yield from braced(f"{head} interior{lanes}{guards}", self.steps(interior.steps))
            head = ""
        for label, region in zip(step.op.definition.region_labels, step.regions, strict=True):
            yield from braced(f"{head} {label}".lstrip(), self.steps(region))
            head = ""

    def nest(self, nest: ir.Nest) -> Iterator[str]:
        yield from (tidy(f"{name} = {width}") for name, width in nest.given.items())
        yield from (tidy(f"scratch {self.declared(b)}") for b in ir.buffers_in(nest.items) if b.role is Role.SCRATCH)
        if nest.polls:
            yield "polls"
        yield from self.items(nest.body)
        if nest.finish:
            yield from braced("after all chunks", self.items(nest.finish))

    def items(self, items: Iterable[ir.Item]) -> Iterator[str]:
        for item in items:
            if isinstance(item, ir.Statement):
                yield tidy(self.statement(item))
                continue
            if isinstance(item, ir.Product):
                a, b, c = (f"{self.name(v.buffer)}[{v.offset} by {', '.join(map(str, v.shape))}]" for v in item.views)
                yield tidy(f"{c} = matmul {a}, {b}")
                continue
            notes = " parallel" * (item.divided or item.subdivided) + " ordered" * item.ordered
            notes += " until settled" * item.stops
            notes += f" lanes {list(item.widths)}" if item.widths != (1,) else ""
            notes += f" {item.tail.name.lower()}" * (item.tail is not ir.Tail.NONE)
            before, after = (
                braced(f"{when} each run", self.items(hook)) if hook else []
                for when, hook in (("before", item.before_run), ("after", item.after_run))
            )
            head = tidy(f"for {item.var} in range({item.start}, {item.stop}){notes}")
            yield from braced(head, [*before, *self.items(item.body), *after])

    def access(self, access: ir.OffsetAccess | ir.IndexedAccess) -> str:
        place = access.offset if isinstance(access, ir.OffsetAccess) else ", ".join(map(str, access.index))
        return f"{self.name(access.buffer)}[{place}]"

    def statement(self, statement: ir.Statement) -> str:
        operands = ", ".join(map(self.register, statement.operands))
        guard = f" if {_conditions(statement.when)}" if statement.when else ""
        match statement:
            case ir.First():
                return f"{self.access(statement)} minimum= {statement.position} where {operands}"
            case ir.Store(is_masked=True):
                return f"{self.access(statement)} = {' where '.join(map(self.register, statement.operands))}"
            case ir.Store() | ir.IndexedStore():
                streams, atomic = (statement.streams, statement.atomic) if isinstance(statement, ir.Store) else (0, 0)
                how = statement.combiner.name if statement.combiner else ""
                return f"{self.access(statement)} {how}= {operands}{' streamed' * streams}{' atomic' * atomic}{guard}"
            case Barrier():
                return "barrier"
            case Claim():
                return f"claim {statement.key}"
            case Fold() | Join():
                value = f"{type(statement).__name__.lower()} {statement.combiner.name} {operands}"
            case ir.Prefetch():
                return f"prefetch {self.access(statement)}"
            case ir.Name():
                return f"{statement.symbol} = clamp {operands} below {statement.extent}"
            case ir.Load() | ir.IndexedLoad():
                value = self.access(statement)
            case ir.Skippable():
                value = f"{statement.op.name} {' unless no lane has '.join(operands.rsplit(', ', 1))}"
            case ir.Compute():
                value = f"{statement.op.name} {operands}{' by a jump' * isinstance(statement, ir.Jump)}"
            case ir.Constant() | ir.Position():
                value = str(statement.value)
            case _:
                value = f"choose {operands}"
        assert isinstance(statement, ir.Definition)
        return f"{self.register(statement.result)} = {value}{guard} : {statement.result.dtype}"


def tidy(line: str) -> str:
    """The compiler's own symbols hold a dot, so that they never clash with a program's."""
    return re.sub(r"\b(i|at|given|chunks?|threads|grid)\.", r"\1", line)
