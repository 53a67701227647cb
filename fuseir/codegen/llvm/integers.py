"""Sizes, indices and counted loops, as i64 instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager

from fuseir.codegen.llvm.writer import FunctionWriter
from fuseir.ir.sizes import Compound, Size

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "min": min,
    "max": max,
    "icmp slt": operator.lt,
}


def _type(lanes: int, element: str = "i64") -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _literal(value: int, lanes: int) -> str:
    value = (value + 2**63) % 2**64 - 2**63
    return str(value) if lanes == 1 else f"splat (i64 {value})"


def known(operand: str) -> int | None:
    return int(operand) if operand[0] in "-0123456789" else None


def _fold(name: str, a: str, b: str) -> str | None:
    """LLVM's middle end does not run, so a test of constants would stay a branch."""
    x, y = known(a), known(b)
    if x is not None and y is not None and name in _FOLDS:
        result = _FOLDS[name](x, y)
        return str(result).lower() if isinstance(result, bool) else _literal(result, 1)
    if y == 0 and name in ("add", "sub", "or"):
        return a
    return b if x == 0 and name in ("add", "or") else None


class Integers:
    """Evaluates sizes. With more than one lane, it uses `varying` for the symbols that differ between lanes."""

    def __init__(self, out: FunctionWriter) -> None:
        self.out = out
        self.symbols: dict[str, str] = {}
        self.varying: dict[str, str | None] = {}  # None for one that counts up from its value in `symbols`

    def varies(self, size: Size) -> bool:
        return not size.symbols.isdisjoint(self.varying)

    def value(self, size: Size, lanes: int = 1) -> str:
        if size.constant is not None:
            return _literal(size.constant, lanes)
        if lanes > 1 and not self.varies(size):
            return self.splat(self.value(size), lanes)
        total = None
        for monomial, coefficient in size.sorted_terms():
            term = None
            for atom in monomial:
                factor = self._atom(atom, lanes)
                term = self.op("mul", term, factor, lanes) if term else factor
            if term and total and coefficient == -1:
                total = self.op("sub", total, term, lanes)
                continue
            if not term or coefficient != 1:
                scale = _literal(coefficient, lanes)
                term = self.op("mul", term, scale, lanes) if term else scale
            total = self.op("add", total, term, lanes) if total else term
        assert total
        return total

    def compute_early(self, size: Size, moving: Set[str]) -> None:
        """Compute here the parts that no `moving` symbol changes. Later uses find them; LLVM hoists no division."""
        for atom in (atom for monomial in size.terms for atom in monomial if isinstance(atom, Compound)):
            if atom.symbols.isdisjoint(moving):
                self._atom(atom, 1)
            else:
                self.compute_early(atom.left, moving)
                self.compute_early(atom.right, moving)

    def holds(self, nonnegative: Iterable[Size], lanes: int = 1) -> str:
        verdict = None
        for size in nonnegative:
            this = self.op("icmp sge", self.value(size, lanes), _literal(0, lanes), lanes)
            verdict = self.out.pure(f"and {_type(lanes, 'i1')} {verdict}, {this}") if verdict else this
        return verdict or "true"

    def op(self, name: str, a: str, b: str, lanes: int = 1) -> str:
        if lanes == 1 and (folded := _fold(name, a, b)):
            return folded
        if name not in ("min", "max"):
            return self.out.pure(f"{name} {_type(lanes)} {a}, {b}")
        return self.select(self.op("icmp slt" if name == "min" else "icmp sgt", a, b, lanes), a, b, lanes)

    def select(self, condition: str, a: str, b: str, lanes: int = 1) -> str:
        if condition in ("true", "false"):
            return a if condition == "true" else b
        return self.out.pure(f"select {_type(lanes, 'i1')} {condition}, {_type(lanes)} {a}, {_type(lanes)} {b}")

    def splat(self, scalar: str, lanes: int) -> str:
        first = self.out.pure(f"insertelement {_type(lanes)} poison, i64 {scalar}, i64 0")
        return self.out.pure(
            f"shufflevector {_type(lanes)} {first}, {_type(lanes)} poison, <{lanes} x i32> zeroinitializer"
        )

    def bits(self, mask: str, lanes: int) -> str:
        """A bit for each of at most 64 lanes, the first lowest."""
        packed = self.out.pure(f"bitcast {_type(lanes, 'i1')} {mask} to i{lanes}")
        return packed if lanes == 64 else self.out.pure(f"zext i{lanes} {packed} to i64")

    def count_bits(self, intrinsic: str, bits: str) -> str:
        """`ctpop` counts the ones, and `cttz` the zeros below the lowest one, which has to exist."""
        flags = ["i1"] * (intrinsic == "cttz")
        self.out.module.declare(f"declare i64 @llvm.{intrinsic}.i64({', '.join(['i64', *flags])})")
        return self.out.pure(f"call i64 @llvm.{intrinsic}.i64(i64 {bits}{', i1 true' * len(flags)})")

    def ramp(self, first: str, lanes: int) -> str:
        return self.op("add", self.splat(first, lanes), f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>", lanes)

    def _atom(self, atom: str, lanes: int) -> str:
        if not isinstance(atom, Compound):
            if lanes == 1:
                return self.symbols[atom]
            if atom not in self.varying:
                return self.splat(self.symbols[atom], lanes)
            return self.varying[atom] or self.ramp(self.symbols[atom], lanes)
        left, right = self.value(atom.left, lanes), self.value(atom.right, lanes)
        if atom.kind != "div":
            return self.op(atom.kind, left, right, lanes)
        divisor, zero, one = atom.right.constant, _literal(0, lanes), _literal(1, lanes)
        if divisor and divisor > 0 and not divisor & (divisor - 1):
            return self.op("ashr", left, _literal(divisor.bit_length() - 1, lanes), lanes)
        if not divisor or divisor < 0:
            # Dividing by zero traps, and so can dividing by -1: make the divisor positive.
            negative = self.op("icmp slt", right, zero, lanes)
            left = self.select(negative, self.op("sub", zero, left, lanes), left, lanes)
            right = self.op("max", self.select(negative, self.op("sub", zero, right, lanes), right, lanes), one, lanes)
        # For a negative `left`, the floor is ~(~left / right).
        sign = self.op("ashr", left, _literal(63, lanes), lanes)
        return self.op("xor", self.op("udiv", self.op("xor", left, sign, lanes), right, lanes), sign, lanes)

    @contextmanager
    def counting(self, start: str, stop: str, step: int, exact: bool = True) -> Iterator[str]:
        """A loop that runs at least once. Yields its counter. `exact` says that the steps land on `stop`."""
        out = self.out
        head, latch, done, following = out.fresh("loop"), out.fresh("latch"), out.fresh("done"), out.fresh()
        entry = out.block
        out.do(f"br label %{head}")
        out.start_block(head)
        counter = out.value(f"phi i64 [{start}, %{entry}], [%{following}, %{latch}]")
        with out.scope():
            yield counter
        out.do(f"br label %{latch}")
        out.start_block(latch)
        if step > 1 and exact and not out.module.target.is_x86:
            out.do(f"%{following} = add nsw i64 {counter}, {step}")
        else:
            # Hiding the counter keeps LLVM from strength-reducing the loop, which is a third of its
            # compile time. Addresses are already a hoisted base plus the counter, which x86 takes as it is.
            stepped = out.value(f"add i64 {counter}, {step}")
            out.do(f"%{following} = freeze i64 {stepped}")
        out.branch(out.value(f"icmp {'ne' if exact else 'slt'} i64 %{following}, {stop}"), head, done)
        out.start_block(done)
