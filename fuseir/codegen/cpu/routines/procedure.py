"""Lets a routine be written as Python over terms, with variables, loops and arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.launches import run_function
from fuseir.codegen.cpu.memory import Memory
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.primitives import VectorEmitter
from fuseir.codegen.llvm.vectors import Vec
from fuseir.codegen.llvm.writer import HOT, FunctionWriter
from fuseir.ir.frame import ContextSlot, Status
from fuseir.ir.sizes import ONE, ZERO, Size, SizeLike, product, size, symbol
from fuseir.ir.types import DType, tensor
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.ops.term import Term


def merged(view: View, *groups: Sequence[int]) -> View | None:
    """One axis for each group of axes, if its elements are known to be evenly spaced in C order."""
    shape, strides = [], []
    for group in groups:
        axes = [axis for axis in group if view.shape[axis] != 1]
        if any(view.strides[a] != view.strides[b] * view.shape[b] for a, b in pairwise(axes)):
            return None
        shape.append(product(view.shape[axis] for axis in axes))
        strides.append(view.strides[axes[-1]] if axes else ONE)
    return View(view.buffer, view.offset, tuple(shape), tuple(strides))


def flattened(view: View) -> View | None:
    return merged(view, range(len(view.shape)))


def as_vector(scalar: View) -> View:
    return View(scalar.buffer, scalar.offset, (ONE,), (ONE,))


def as_rows(view: View, axes: Sequence[int]) -> View | None:
    return merged(view, [axis for axis in range(len(view.shape)) if axis not in axes], axes)


class Attempt:
    """The host's side: runs procedures in turn, until one declines."""

    def __init__(self, host: Host, is_needed: str = "true") -> None:
        self.host, self._is_needed = host, is_needed
        self._declined = host.out.stack_slot("i1")
        is_skipped = "false" if is_needed == "true" else host.out.value(f"xor i1 {is_needed}, true")
        host.out.do(f"store i1 {is_skipped}, ptr {self._declined}")

    def is_left(self) -> str:
        """Whether the work is still to be done."""
        return self.host.out.value(f"and i1 {self._is_needed}, {self.declined()}")

    def declined(self) -> str:
        return self.host.out.value(f"load i1, ptr {self._declined}")

    def success(self) -> Size:
        """1 if nothing has declined so far, else 0."""
        out, name = self.host.out, self.host.out.fresh("success.")
        self.host.integers.symbols[name] = out.value(f"select i1 {self.declined()}, i64 0, i64 1")
        return symbol(name)

    def require(self, *nonnegative: Size) -> bool:
        """Decline unless these hold. Returns false if they never can."""
        if any(each.constant is not None and each.constant < 0 for each in nonnegative):
            return False
        out, holds = self.host.out, self.host.integers.holds(nonnegative)
        declined = out.value(f"select i1 {holds}, i1 {self.declined()}, i1 true")
        out.do(f"store i1 {declined}, ptr {self._declined}")
        return True

    @contextmanager
    def procedure(self, extent: Size = ONE, work: Size = ZERO) -> Iterator[Procedure]:
        """Threads share `range(extent)`. The work is in additions."""
        host, out = self.host, self.host.out
        with out.when(out.value(f"xor i1 {self.declined()}, true")):
            yield (procedure := Procedure(host, extent))
            context = out.stack_slot(f"[{len(ContextSlot) + len(procedure.words)} x i64]")
            for slot, word in enumerate(procedure.words, len(ContextSlot)):
                host.write(context, slot, word)
            host.write(context, ContextSlot.STOPPED, "i64 -1")
            run_function(host, procedure.finish(), context, extent, work)
            stopped = out.value(f"icmp ne i64 {host.read(context, ContextSlot.STOPPED)}, -1")
            out.do(f"store i1 {stopped}, ptr {self._declined}")


class Procedure:
    """A function that the runtime calls once for each chunk, as it does a nest's."""

    def __init__(self, host: Host, extent: Size) -> None:
        self.host, self.out = host, FunctionWriter(host.module)
        self.integers, self.memory, self.vectors = Integers(self.out), Memory(self.out), VectorEmitter(self.out)
        self.words: list[str] = []  # what it takes from the host
        trips = self.integer(self._read(ContextSlot.TRIPS, "i64"))
        self.start = self.integer("%chunk") * trips
        self.stop = (self.start + trips).op("minimum", self.size(extent))

    def finish(self) -> str:
        self.out.do(f"ret i32 {Status.OK}")
        self.out.start_block("decline")
        place = slot_address(self.out, "%context", ContextSlot.STOPPED)
        self.out.do(f"store atomic i64 0, ptr {place} monotonic, align 8")
        self.out.do(f"ret i32 {Status.OK}")
        return self.out.finish("routine", "i32", ["ptr %context", "i64 %chunk"], HOT)

    # What comes from the host

    def _read(self, slot: int, type: str) -> str:
        return self.out.value(f"load {type}, ptr {self.out.value(f'getelementptr i64, ptr %context, i64 {slot}')}")

    def take(self, type: str, value: str) -> str:
        self.words.append(f"{type} {value}")
        return self._read(len(ContextSlot) + len(self.words) - 1, type)

    def size(self, value: SizeLike) -> Term:
        known = size(value).constant
        return self.integer(self.take("i64", self.host.value(size(value))) if known is None else str(known))

    def array(self, view: View) -> Array:
        pointer = self.take("ptr", self.host.start_of(view))
        shape, strides = (tuple(map(self.size, sizes)) for sizes in (view.shape, view.strides))
        return Array(self, view.buffer.dtype, pointer, shape, strides)

    # Terms

    def integer(self, operand: str) -> Term:
        return self.vectors.term(Vec(DType.I64, 1, (operand,)))

    def splat(self, scalar: Term, lanes: int) -> Term:
        return self.vectors.term(self.vectors.splat(scalar.value, lanes))

    def ramp(self, first: Term, lanes: int) -> Term:
        """`first`, `first + 1` and so on."""
        if lanes == 1:
            return first
        return self.vectors.term(Vec(DType.I64, lanes, (self.integers.ramp(first.value.parts[0], lanes),)))

    def lane(self, vector: Term, lane: int) -> Term:
        return self.vectors.term(self.memory.lane(vector.value, lane))

    def bits(self, mask: Term) -> Term:
        """An i64 with a bit for each lane."""
        return self.integer(self.integers.bits(mask.value.parts[0], mask.value.lanes))

    def count_bits(self, intrinsic: str, bits: Term) -> Term:
        return self.integer(self.integers.count_bits(intrinsic, bits.value.parts[0]))

    def fold(self, combiner: str, vector: Term) -> Term:
        """Joins the lanes."""
        while vector.value.lanes > 1:
            low, high = map(self.vectors.term, self.memory.halves(vector.value))
            vector = low.op(combiner, high)
        return vector

    def any(self, mask: Term) -> Term:
        return self.bits(mask).ne(0)

    def scratch(self, dtype: DType, count: int) -> Array:
        pointer = storage.on_stack(self.out, Buffer(tensor(dtype, [count])))
        return Array(self, dtype, pointer, (self.size(count),), (self.size(1),))

    def table(self, vector: Any) -> Array:
        buffer = Buffer.holding(vector)
        return Array(
            self, buffer.dtype, storage.table(self.out.module, buffer), (self.size(len(vector)),), (self.size(1),)
        )

    def variable(self, initial: Term) -> Variable:
        variable = Variable(self, self.out.stack_slot(initial.value.type), initial.value)
        variable.set(initial)
        return variable

    # Control flow

    def when(self, condition: Term) -> AbstractContextManager[None]:
        return self.out.when(condition.value.parts[0])

    def decline_if(self, condition: Term) -> None:
        self.out.jump_if(self.any(condition).value.parts[0], "decline")

    @contextmanager
    def counting(self, start: Term | int, stop: Term, step: int = 1) -> Iterator[Term]:
        first = self.size(start) if isinstance(start, int) else start
        ends = first.value.parts[0], stop.value.parts[0]
        with self.when(first < stop), self.integers.counting(*ends, step, exact=False) as counter:
            yield self.integer(counter)

    @contextmanager
    def repeating(self, condition: Callable[[], Term]) -> Iterator[None]:
        out = self.out
        head, body, done = out.fresh("head"), out.fresh("body"), out.fresh("done")
        out.do(f"br label %{head}")
        out.start_block(head)
        out.branch(condition().value.parts[0], body, done)
        out.start_block(body)
        with out.scope():
            yield
        out.do(f"br label %{head}")
        out.start_block(done)

    def blocks(self, array: Array, width: Size) -> Iterator[tuple[Term, Term, Term]]:
        """The number, start and stop of each block that this chunk has of the array."""
        step = self.size(width)
        with self.counting(self.start, self.stop) as block:
            yield block, block * step, ((block + 1) * step).op("minimum", array.shape[0])

    def in_vectors(self, start: Term, stop: Term, lanes: int) -> Iterator[tuple[Term, int]]:
        """The position and the lanes of each trip: whole vectors, then the rest one by one."""
        end = start + ((stop - start).op("maximum", 0) & -lanes)
        if lanes > 1:
            with self.counting(start, end, lanes) as at:
                yield at, lanes
        with self.counting(end if lanes > 1 else start, stop) as at:
            yield at, 1


@dataclass(frozen=True)
class Variable:
    procedure: Procedure
    slot: str
    like: Vec

    def get(self) -> Term:
        loaded = self.procedure.out.value(f"load {self.like.type}, ptr {self.slot}, align 8")
        return self.procedure.vectors.term(self.like._replace(parts=(loaded,)))

    def set(self, value: Term) -> None:
        self.procedure.out.do(f"store {value.value.typed}, ptr {self.slot}, align 8")


@dataclass(frozen=True)
class Array:
    """An index with several lanes gathers or scatters."""

    procedure: Procedure
    dtype: DType
    pointer: str
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]  # in elements

    def row(self, index: Term) -> Array:
        return replace(self, pointer=self._pointers(index)[0], shape=self.shape[1:], strides=self.strides[1:])

    def from_(self, start: Term) -> Array:
        """The same elements, counted from `start`."""
        return replace(self, pointer=self._pointers(start)[0], shape=(self.shape[0] - start, *self.shape[1:]))

    def __getitem__(self, index: Term) -> Term:
        return self.procedure.vectors.term(self.procedure.memory.load_each(self.dtype, self._pointers(index)))

    def __setitem__(self, index: Term, value: Term) -> None:
        self.procedure.memory.store_each(value.cast(self.dtype).value, self._pointers(index))

    def load_run(self, first: Term, lanes: int) -> Term:
        procedure = self.procedure
        if lanes == 1 or not self.is_dense:
            return self[procedure.ramp(first, lanes)]
        loaded = procedure.memory.load_span(self.dtype, self._pointers(first)[0], lanes, range(lanes), constant=False)
        return procedure.vectors.term(loaded)

    def store_run(self, first: Term, value: Term) -> None:
        if value.value.lanes > 1 and self.is_dense:
            self.procedure.memory.store_span([value.cast(self.dtype).value], self._pointers(first)[0])
        else:
            self[self.procedure.ramp(first, value.value.lanes)] = value

    @property
    def is_dense(self) -> bool:
        return self.strides[0].machine.known(self.strides[0]) == 1

    def _pointers(self, index: Term) -> list[str]:
        procedure = self.procedure
        offsets = (procedure.lane(index, lane) * self.strides[0] for lane in range(index.value.lanes))
        return [procedure.memory.advance(self.pointer, self.dtype, offset.value.parts[0]) for offset in offsets]
