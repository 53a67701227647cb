"""`Generator`'s ziggurats, with their usual case in place and no branch on a sign. NumPy's sampler has the rest."""

from __future__ import annotations

from fuseir.codegen.cpu.draws.engines import Engine, bitgen_record
from fuseir.codegen.cpu.draws.fragments import call_c, define, either, elements, number
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cpu.routines.procedure import Procedure
from fuseir.ir.types import DType
from fuseir.ops.random.ziggurats import LAYERS, Ziggurat
from fuseir.ops.term import Term

# The words of the state that NumPy's sampler gets.
_STATE, _IS_WAITING, _BITS = range(3)


def from_ziggurat(engine: Engine, tables: Ziggurat, sampler: str) -> Term:
    code, dtype, fields = engine.code, DType.of(tables.widths.dtype), tables.fields
    bits = engine.bits64() if dtype is DType.F64 else engine.bits32()
    layer, magnitude = bits >> fields.layer_shift, bits >> fields.magnitude_shift & 2**fields.magnitude_bits - 1

    def usual() -> Term:
        width = code.table(tables.widths)[(layer & len(tables.widths) - 1).cast(DType.I64)]
        return width.op("mul", magnitude.cast(DType.I64).cast(dtype))

    def rare(inner: Engine, bits: Term) -> Term:
        found: Term = call_c(inner.code, sampler, dtype, _starting_with(inner, bits))
        return found

    is_usual = magnitude < code.table(tables.limits)[(layer & LAYERS - 1).cast(DType.I64)]
    return either(code, is_usual, usual, lambda: engine.apart(rare, bits), likely=True)


def _starting_with(engine: Engine, bits: Term) -> str:
    """A `bitgen_t` whose first draw of that type gives these bits again."""
    code, cls = engine.code, type(engine)
    words = code.scratch(DType.U64, 3)
    code.out.do(f"store ptr {engine.state}, ptr {slot_address(code.out, words.pointer, _STATE)}")
    words[code.size(_IS_WAITING)], words[code.size(_BITS)] = number(code, 1, DType.U64), bits

    def function(method: str, dtype: DType) -> str:
        def body(inner: Procedure, pointer: str) -> Term:
            own = elements(inner, pointer, DType.U64)
            draw = getattr(cls(inner, engine.name, inner.out.value(f"load ptr, ptr {pointer}")), method)
            if dtype is not bits.dtype:
                return draw()  # type: ignore[no-any-return]
            is_waiting = own[inner.size(_IS_WAITING)].ne(0)
            own[inner.size(_IS_WAITING)] = number(inner, 0, DType.U64)
            return either(inner, is_waiting, lambda: own[inner.size(_BITS)].cast(dtype), draw)

        return define(code, body, [words.pointer])[0]

    methods = (("bits64", DType.U64), ("bits32", DType.U32), ("double", DType.F64))
    return bitgen_record(code, words.pointer, [function(*each) for each in methods])
