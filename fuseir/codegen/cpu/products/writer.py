"""Lets the routines for products be written over sizes and matrices. Literal sizes fold away."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from fuseir.codegen.cpu.memory import Memory
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.primitives import VectorEmitter
from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.codegen.llvm.writer import HOT, FunctionWriter, ModuleWriter
from fuseir.ir.sizes import ONE, ZERO, Size, SizeLike, minimum, size, symbol
from fuseir.ir.types import DType


@dataclass(frozen=True)
class Matrix:
    pointer: str
    down: Size  # the strides, in elements
    across: Size
    offset: Size = ZERO

    def at(self, row: SizeLike, column: SizeLike) -> Matrix:
        return replace(self, offset=self.offset + self.down * row + self.across * column)

    @property
    def transposed(self) -> Matrix:
        return replace(self, down=self.across, across=self.down)


Argument = SizeLike | Matrix | str  # a string is a pointer


def equal(a: Size, b: SizeLike) -> tuple[Size, Size]:
    """Two sizes that are both nonnegative only if `a == b`."""
    return a - b, b - a


class MatrixWriter:
    def __init__(self, out: FunctionWriter, integers: Integers, dtype: DType) -> None:
        self.out, self.integers, self.memory, self.dtype = out, integers, Memory(out), dtype
        self.vectors = VectorEmitter(out)

    def named(self, operand: str) -> Size:
        self.integers.symbols[name := self.out.fresh("n.")] = operand
        return symbol(name)

    def let(self, value: Size) -> Size:
        """Compute it here, once."""
        return value if value.constant is not None or value.name else self.named(self.integers.value(value))

    def choose(self, nonnegative: Sequence[Size], chosen: SizeLike, otherwise: SizeLike) -> Size:
        first, second = (self.integers.value(size(each)) for each in (chosen, otherwise))
        return self.named(self.integers.select(self.integers.holds(nonnegative), first, second))

    def address(self, matrix: Matrix) -> str:
        return self.memory.advance(matrix.pointer, self.dtype, self.integers.value(matrix.offset))

    def rebased(self, matrix: Matrix) -> Matrix:
        """With the address of its first element computed here."""
        return Matrix(self.address(matrix), matrix.down, matrix.across)

    def choose_matrix(self, nonnegative: Sequence[Size], chosen: Matrix, otherwise: Matrix) -> Matrix:
        holds, first, second = self.integers.holds(nonnegative), self.address(chosen), self.address(otherwise)
        strides = ((chosen.down, otherwise.down), (chosen.across, otherwise.across))
        down, across = (a if a == b else self.choose(nonnegative, a, b) for a, b in strides)
        return Matrix(self.out.pure(f"select i1 {holds}, ptr {first}, ptr {second}"), down, across)

    def choose_function(self, nonnegative: Sequence[Size], chosen: str, otherwise: str) -> str:
        return self.out.pure(f"select i1 {self.integers.holds(nonnegative)}, ptr {chosen}, ptr {otherwise}")

    # Control flow

    def when(self, *nonnegative: Size) -> AbstractContextManager[None]:
        return self.out.when(self.integers.holds(nonnegative))

    def unless(self, *nonnegative: Size) -> AbstractContextManager[None]:
        return self.out.when(self.out.pure(f"xor i1 {self.integers.holds(nonnegative)}, true"))

    @contextmanager
    def counting(self, start: SizeLike, stop: Size, step: int = 1, may_be_empty: bool = True) -> Iterator[Size]:
        first, last = self.integers.value(size(start)), self.integers.value(stop)
        with (
            self.out.when(self.integers.op("icmp slt", first, last) if may_be_empty else "true"),
            self.integers.counting(first, last, step, exact=False) as counter,
        ):
            yield self.named(counter)

    @contextmanager
    def pieces(self, extent: Size, length: Size) -> Iterator[tuple[Size, Size]]:
        """The start and the length of each piece of a range that is not empty."""
        slot = self.out.stack_slot("i64")
        head, done = self.out.fresh("piece"), self.out.fresh("done")
        self.out.do(f"store i64 0, ptr {slot}")
        self.out.do(f"br label %{head}")
        self.out.start_block(head)
        with self.out.scope():
            start = self.named(self.out.value(f"load i64, ptr {slot}"))
            yield start, self.let(minimum(length, extent - start))
            self.out.do(f"store i64 {self.integers.value(start + length)}, ptr {slot}")
            self.out.branch(self.integers.holds([start + length - extent]), done, head)
        self.out.start_block(done)

    def typed(self, arguments: Iterable[Argument]) -> list[str]:
        words = []
        for each in arguments:
            if isinstance(each, Matrix):
                words += self.typed([self.address(each), each.down, each.across])
            else:
                words.append(f"ptr {each}" if isinstance(each, str) else f"i64 {self.integers.value(size(each))}")
        return words

    def call(self, function: str, *arguments: Argument) -> None:
        self.out.do(f"call void {function}({', '.join(self.typed(arguments))})")

    def status_of(self, function: str, *arguments: Argument) -> str:
        return self.out.value(f"call i32 {function}({', '.join(self.typed(arguments))})")

    # Elements

    def load(self, first: Matrix, lanes: int = 1) -> Vec:
        """Elements that are adjacent in memory."""
        type = register_type(self.dtype, lanes)
        loaded = self.out.value(f"load {type}, ptr {self.address(first)}, align {self.dtype.bytes}")
        return Vec(self.dtype, lanes, (loaded,))

    def store(self, first: Matrix, value: Vec) -> None:
        self.out.do(f"store {value.typed}, ptr {self.address(first)}, align {self.dtype.bytes}")

    def prefetch(self, element: Matrix) -> None:
        self.memory.prefetch(self.address(element), self.dtype.bytes)

    def add(self, x: Vec, y: Vec) -> Vec:
        return x._replace(parts=(self.out.value(f"fadd {x.typed}, {y.parts[0]}"),))

    def multiply_add(self, x: Vec, y: Vec, z: Vec) -> Vec:
        terms = [self.vectors.term(each) for each in (x, y, z)]
        fused = terms[0].machine.attempt("fma", terms)
        result: Vec = (terms[0] * terms[1] + terms[2] if fused is None else fused).value
        return result

    def sum_of_lanes(self, x: Vec) -> Vec:
        while x.lanes > 1:
            x = self.add(*self.memory.halves(x))
        return x

    def zeros(self, lanes: int) -> Vec:
        return self.vectors.constant(0, self.dtype, lanes)

    def splat(self, x: Vec, lanes: int) -> Vec:
        return self.vectors.splat(x, lanes)

    def variable(self, initial: Vec) -> Matrix:
        self.store(slot := Matrix(self.out.stack_slot(initial.type), ONE, ONE), initial)
        return slot

    def deliver(self, sums: Matrix, target: Matrix, lanes: int, adds: Size) -> None:
        """Add the sums to the target if `adds` is above 0, or else replace it."""
        slot = self.variable(self.load(sums, lanes))
        with self.when(adds - 1):
            self.store(slot, self.add(self.load(target, lanes), self.load(slot, lanes)))
        self.store(target, self.load(slot, lanes))

    def shuffle(self, x: Vec, y: Vec, positions: Sequence[int]) -> Vec:
        return Vec(self.dtype, len(positions), (self.memory.shuffle(x.type, x.parts[0], y.parts[0], positions),))


class Routine(MatrixWriter):
    """A function of its own. It takes its parameters in the order that they are asked for."""

    def __init__(self, module: ModuleWriter, dtype: DType) -> None:
        out = FunctionWriter(module)
        super().__init__(out, Integers(out), dtype)
        self.params: list[str] = []

    def take(self, type: str) -> str:
        self.params.append(f"{type} {(name := '%' + self.out.fresh('p'))}")
        return name

    def sizes(self, count: int) -> list[Size]:
        return [self.named(self.take("i64")) for _ in range(count)]

    def matrix(self, across: int | None = None) -> Matrix:
        """`across` is what every caller passes for that stride."""
        pointer, (down, given) = self.take("ptr"), self.sizes(2)
        return Matrix(pointer, down, given if across is None else size(across))

    def finish(self, stem: str, status: str | None = None) -> str:
        self.out.do(f"ret i32 {status}" if status else "ret void")
        return self.out.finish(stem, "i32" if status else "void", self.params, HOT)
