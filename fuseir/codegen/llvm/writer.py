"""Writes LLVM text. Every name is made here, so nothing that a user wrote reaches LLVM."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fuseir.target import Target

# Function attributes. Code that runs once in a call is not worth LLVM's time.
HOT, COLD = "noinline", "noinline optnone"
# LLVM selects, schedules and allocates a block at a time, in more than linear time.
_LONGEST_BLOCK = 600


class ModuleWriter:
    def __init__(self, target: Target, fast_math: bool = False) -> None:
        self.target, self.fast_math = target, fast_math
        self._declarations: dict[str, None] = {}
        self._numbers: dict[str, int] = {}
        self._definitions: dict[tuple[str, str], str] = {}

    def declare(self, line: str) -> None:
        """Add a top-level line, once."""
        self._declarations[line] = None

    def define(self, stem: str, before_name: str, after_name: str) -> str:
        """Add a function or global, and return its name. Equal definitions are compiled once."""
        return self._definitions.setdefault((before_name, after_name), f"@{stem}{len(self._definitions)}")

    def pooled(self, typed_number: str) -> str:
        """The address of a number in the module's own table."""
        position = self._numbers.setdefault(typed_number, len(self._numbers))
        return f"getelementptr (i64, ptr @numbers, i64 {position})"

    def text(self, root: str | None = None) -> str:
        """With a `root`, which is one more definition, it holds only those that the root uses."""
        if self._numbers:
            types = [f"{{{number.split()[0]}, [0 x i64]}}" for number in self._numbers]
            entries = (f"{type} {{{number}, [0 x i64] []}}" for type, number in zip(types, self._numbers, strict=True))
            self.declare(f"@numbers = internal global {{{', '.join(types)}}} {{{', '.join(entries)}}}")
        definitions = [f"{before}{name}{after}" for (before, after), name in self._definitions.items()]
        if root:
            named, used = dict(zip(self._definitions.values(), definitions, strict=True)), [root]
            for user in used:
                used += [named.pop(name) for name in dict.fromkeys(re.findall(r"@\w+", user)) if name in named]
            definitions = used
        return "\n".join([f'target triple = "{self.target.triple}"', *definitions, *self._declarations, ""])


class FunctionWriter:
    """Instructions in order. A pure instruction is reused while the block that holds it dominates."""

    def __init__(self, module: ModuleWriter) -> None:
        self.module = module
        self.block, self._block_start = "entry", 0
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._known: dict[str, str] = {}

    def fresh(self, stem: str = "v") -> str:
        """A new name, without its `%`."""
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        """Emit an instruction that has a result, and return its register."""
        name = f"%{self.fresh()}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        if instruction not in self._known:
            self._known[instruction] = self.value(instruction)
        return self._known[instruction]

    def copy_memory(self, target: str, source: str, size: str) -> None:
        self.module.declare("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 false)")

    def stack_slot(self, type: str, align: int = 8) -> str:
        name = f"%{self.fresh('s')}"
        self._stack_slots.append(f"  {name} = alloca {type}, align {align}")
        return name

    def on_entry(self, instruction: str) -> str:
        """As `value`, but before all other code of the function."""
        name = f"%{self.fresh()}"
        self._stack_slots.append(f"  {name} = {instruction}")
        return name

    def start_block(self, label: str) -> None:
        self.block, self._block_start = label, len(self._lines)
        self._lines.append(f"{label}:")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, on leaving, what was computed inside: those blocks do not dominate what follows."""
        mark = len(self._known)
        yield
        while len(self._known) > mark:
            self._known.popitem()

    @contextmanager
    def when(self, condition: str, likely: bool | None = None) -> Iterator[None]:
        if condition == "true":
            yield
            return
        inside, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, inside, after, likely)
        self.start_block(inside)
        with self.scope():
            yield
        self.do(f"br label %{after}")
        self.start_block(after)

    def branch(self, condition: str, yes: str, no: str, likely: bool | None = None) -> None:
        weights = (
            ""
            if likely is None
            else f', !prof !{{!"branch_weights", i32 {1 + 999 * likely}, i32 {1000 - 999 * likely}}}'
        )
        self.do(f"br i1 {condition}, label %{yes}, label %{no}{weights}")

    def jump_if(self, condition: str, label: str) -> None:
        """For a rare way out."""
        stay = self.fresh("stay")
        self.branch(condition, label, stay, likely=False)
        self.start_block(stay)

    def return_if(self, condition: str, typed_value: str) -> None:
        leave, stay = self.fresh("leave"), self.fresh("stay")
        self.branch(condition, leave, stay, likely=False)
        self.start_block(leave)
        self.do(f"ret {typed_value}")
        self.start_block(stay)

    def break_long_block(self) -> None:
        """Start a new block, in a way that LLVM does not merge back, if this one has grown long."""
        if len(self._lines) - self._block_start < _LONGEST_BLOCK:
            return
        label = self.fresh("more")
        self.do(f'callbr void asm "", ""() to label %{label} []')
        self.start_block(label)

    def body(self) -> str:
        # Tuning for Zen, LLVM schedules all code a second time, in quadratic time and to no gain.
        opening = '"tune-cpu"="generic" {' if self.module.target.cpu.startswith("znver") else "{"
        return "\n".join([opening, "entry:", *self._stack_slots, *self._lines, "}"])

    def finish(self, stem: str, returns: str, params: Sequence[str], attributes: str = "") -> str:
        """Add this as an internal function of the module, and return its name."""
        signature = f"({', '.join(params)}) nounwind {attributes} "
        return self.module.define(stem, f"define internal {returns} ", signature + self.body())
