"""Emits any elementwise op at any lane count, with the same bits in every lane at every count."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuseir.codegen.llvm import vectors
from fuseir.codegen.llvm.primitives_table import FAST_MATH_PRIMITIVES, PRIMITIVES, select
from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.codegen.llvm.writer import FunctionWriter, ModuleWriter
from fuseir.ir.core import OpDef
from fuseir.ir.types import DType
from fuseir.ops import OPS, elementwise
from fuseir.ops.math.conversions import HALF_EXPANSIONS
from fuseir.ops.term import Operand, Term, Terms

_TAKE_HALVES = (elementwise.where, elementwise.cast, elementwise.bitcast, elementwise.copy)


class VectorEmitter:
    """Lanes may hold anything: no op traps or gives poison. `apply` may leave `out` in a new basic block."""

    def __init__(self, out: FunctionWriter) -> None:
        self.out = out

    def constant(self, value: Any, dtype: DType, lanes: int) -> Vec:
        return vectors.constant(value, dtype, lanes)

    def splat(self, vec: Vec, lanes: int) -> Vec:
        """A scalar in every lane. A value that has `lanes` already is returned as it is."""
        if vec.lanes == lanes:
            return vec
        assert vec.lanes == 1
        wide = register_type(vec.dtype, lanes)

        def spread(part: str) -> str:
            if not part.startswith("%"):
                return f"splat ({vec.type} {part})"
            first = self.out.pure(f"insertelement {wide} poison, {vec.type} {part}, i32 0")
            return self.out.pure(f"shufflevector {wide} {first}, {wide} poison, <{lanes} x i32> zeroinitializer")

        return Vec(vec.dtype, lanes, tuple(map(spread, vec.parts)))

    def term(self, vec: Vec) -> Term:
        """For writing a formula with Python's operators."""
        return Term(_VectorMachine(self.out, vec.lanes), vec, vec.dtype)

    def apply(self, definition: OpDef, operands: Sequence[Vec], attrs: Mapping[str, Any]) -> Vec:
        return _VectorMachine(self.out, operands[0].lanes).lower(
            definition.name, operands, attrs, self.out.module.fast_math
        )


class _VectorMachine:
    """The `Machine` that expansions run on. Their terms hold `Vec`s of one lane count."""

    def __init__(self, out: FunctionWriter, lanes: int) -> None:
        self.out, self.lanes = out, lanes
        self.has_fma = out.module.target.has_fma

    def lower(self, name: str, operands: Sequence[Vec], attrs: Mapping[str, Any], fast_math: bool = False) -> Vec:
        """`fast_math` does not reach into expansions, which count on each rounding."""
        dtype = operands[-1].dtype
        if dtype is DType.F16 and OPS.get(name) not in _TAKE_HALVES:
            return self._lower_half(name, operands)
        primitive = (FAST_MATH_PRIMITIVES if fast_math else PRIMITIVES).get((name, dtype.kind))
        if primitive and (result := primitive(self.out, *operands, **attrs)):
            return result
        expansion = OPS[name].expansion
        assert expansion, f"{name} of {dtype} is no primitive and has no expansion"
        expanded: Vec = expansion(*map(self._term, operands), **attrs).value
        return expanded

    def _lower_half(self, name: str, operands: Sequence[Vec]) -> Vec:
        """Compute in f32 and round, as NumPy does."""
        terms = [self._term(operand) for operand in operands]
        if name in HALF_EXPANSIONS:
            result = HALF_EXPANSIONS[name](*terms)
        else:
            result = self.call(name, [self._widened(term) for term in terms])
        rounded: Vec = (result.cast(DType.F16) if result.dtype is DType.F32 else result).value
        return rounded

    def _widened(self, half: Term) -> Term:
        known = self.known(half)
        return half.cast(DType.F32) if known is None else self.number(known, DType.F32)

    def _term(self, vec: Vec) -> Term:
        return Term(self, vec, vec.dtype)

    def _vecs(self, operands: Sequence[Operand], first: int = 0) -> list[Vec]:
        dtype = next(x.dtype for x in operands[first:] if isinstance(x, Term))
        return [x.value if isinstance(x, Term) else vectors.constant(x, dtype, self.lanes) for x in operands]

    def call(self, name: str, operands: Sequence[Operand], **attrs: Any) -> Term:
        conditions = int(OPS.get(name) is elementwise.where)
        return self._term(self.lower(name, self._vecs(operands, conditions), attrs))

    def number(self, value: complex, dtype: DType) -> Term:
        return self._term(vectors.constant(value, dtype, self.lanes))

    def attempt(self, name: str, operands: Sequence[Operand]) -> Term | None:
        vecs = self._vecs(operands)
        result = PRIMITIVES[name, vecs[-1].dtype.kind](self.out, *vecs)
        return self._term(result) if result else None

    def known(self, term: Term) -> int | float | None:
        return vectors.constant_value(term.value)

    # Control flow

    def rarely(self, condition: Term, usual: Terms, formula: Callable[[], Terms]) -> Terms:
        return self._if_any(condition, usual, formula, likely=False)

    def usually(self, condition: Term, otherwise: Terms, formula: Callable[[], Terms]) -> Terms:
        return self._if_any(condition, otherwise, formula, likely=True)

    def _if_any(self, condition: Term, otherwise: Terms, formula: Callable[[], Terms], likely: bool) -> Terms:
        out = self.out
        needed, after = out.fresh("needed"), out.fresh("after")
        out.branch(self._any(condition), needed, after, likely=likely)
        skipped_from = out.block
        out.start_block(needed)
        with out.scope():
            both = zip(formula(), otherwise, strict=True)
            mixed = [select(out, condition.value, x.value, y.value) for x, y in both]
        out.do(f"br label %{after}")
        came_from = out.block
        out.start_block(after)

        def merge(x: Vec, y: Vec) -> Term:
            pairs = zip(x.parts, y.parts, strict=True)
            parts = tuple(out.value(f"phi {x.type} [{a}, %{came_from}], [{b}, %{skipped_from}]") for a, b in pairs)
            return self._term(Vec(x.dtype, x.lanes, parts))

        return tuple(merge(x, y.value) for x, y in zip(mixed, otherwise, strict=True))

    def repeat(self, state: Terms, unfinished: Callable[..., Term], step: Callable[..., Terms]) -> Terms:
        out = self.out
        slots = [[out.stack_slot(term.value.type) for _ in term.value.parts] for term in state]

        def store(vecs: Sequence[Vec]) -> None:
            for vec, places in zip(vecs, slots, strict=True):
                for part, place in zip(vec.parts, places, strict=True):
                    out.do(f"store {vec.type} {part}, ptr {place}, align 8")

        def load(like: Vec, places: Sequence[str]) -> Term:
            parts = tuple(out.value(f"load {like.type}, ptr {place}, align 8") for place in places)
            return self._term(Vec(like.dtype, like.lanes, parts))

        head, body, after = out.fresh("test"), out.fresh("step"), out.fresh("after")
        store([term.value for term in state])
        out.do(f"br label %{head}")
        out.start_block(head)
        current = tuple(load(term.value, places) for term, places in zip(state, slots, strict=True))
        active = unfinished(*current)
        out.branch(self._any(active), body, after)
        out.start_block(body)
        with out.scope():
            store([select(out, active.value, x.value, y.value) for x, y in zip(step(*current), current, strict=True)])
        out.do(f"br label %{head}")
        out.start_block(after)
        return current

    def lane_by_lane(self, formula: Callable[[Term], Terms], x: Term) -> Terms:
        out = self.out
        name, results = _define_loop(out.module, formula, x.dtype)
        slots = [out.stack_slot(f"[{self.lanes} x {register_type(each, 1)}]") for each in (x.dtype, *results)]
        out.do(f"store {x.value.typed}, ptr {slots[0]}, align 8")
        out.do(f"call void {name}(i64 {self.lanes}, {', '.join(f'ptr {slot}' for slot in slots)})")
        return tuple(
            self._term(
                Vec(dtype, self.lanes, (out.value(f"load {register_type(dtype, self.lanes)}, ptr {slot}, align 8"),))
            )
            for dtype, slot in zip(results, slots[1:], strict=True)
        )

    def _any(self, condition: Term) -> str:
        mask: Vec = condition.value
        if self.lanes == 1:
            return mask.parts[0]
        bits = self.out.pure(f"bitcast {mask.typed} to i{self.lanes}")
        return self.out.pure(f"icmp ne i{self.lanes} {bits}, 0")


def _define_loop(module: ModuleWriter, formula: Callable[[Term], Terms], dtype: DType) -> tuple[str, list[DType]]:
    """A function of a count, an array of operands and an array for each result. One serves every lane count."""
    out = FunctionWriter(module)
    machine = _VectorMachine(out, 1)
    results: list[DType] = []

    def visit(left: Term) -> Terms:
        lane = left - 1

        def place(array: int, element: DType) -> str:
            return out.pure(f"getelementptr {register_type(element, 1)}, ptr %array{array}, {lane.value.typed}")

        loaded = out.value(f"load {register_type(dtype, 1)}, ptr {place(0, dtype)}")
        for result in formula(Term(machine, Vec(dtype, 1, (loaded,)), dtype)):
            results.append(result.dtype)
            out.do(f"store {result.value.typed}, ptr {place(len(results), result.dtype)}")
        return (lane,)

    machine.repeat((Term(machine, Vec(DType.I64, 1, ("%count",)), DType.I64),), lambda left: left > 0, visit)
    out.do("ret void")
    params = ["i64 %count", *(f"ptr %array{at}" for at in range(1 + len(results)))]
    # Unoptimised, it compiles sooner and runs hardly slower.
    return out.finish("rare", "void", params, "cold noinline optnone"), results
