"""The machine primitives: ops that are one LLVM instruction, or very few. Every other op expands into these."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fuseir.codegen.llvm.vectors import Vec, constant, constant_value, register_type
from fuseir.codegen.llvm.writer import FunctionWriter
from fuseir.ir.types import DType

# (out, *operands, **attrs) -> the result, or None where the target needs the op's expansion.
Primitive = Callable[..., Vec | None]


def _emit(out: FunctionWriter, dtype: DType, lanes: int, instruction: str) -> Vec:
    return Vec(dtype, lanes, (out.pure(instruction),))


def _binary(opcode: str) -> Callable[[FunctionWriter, Vec, Vec], Vec]:
    return lambda out, x, y: _emit(out, x.dtype, x.lanes, f"{opcode} {x.typed}, {y.parts[0]}")


def _compare(out: FunctionWriter, test: str, x: Vec, y: Vec) -> Vec:
    return _emit(out, DType.BOOL, x.lanes, f"{test} {x.typed}, {y.parts[0]}")


def _comparison(test: str) -> Primitive:
    return lambda out, x, y: _compare(out, test, x, y)


def _intrinsic(name: str, *flags: str) -> Callable[..., Vec]:
    def call(out: FunctionWriter, *operands: Vec) -> Vec:
        x = operands[0]
        element = f"{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.dtype.bytes}"
        callee = f"{x.type} @llvm.{name}.{f'v{x.lanes}' if x.lanes > 1 else ''}{element}"
        arguments = [*(operand.typed for operand in operands), *(f"i1 {flag}" for flag in flags)]
        out.module.declare(f"declare {callee}({', '.join([x.type] * len(operands) + ['i1'] * len(flags))})")
        return _emit(out, x.dtype, x.lanes, f"call {callee}({', '.join(arguments)})")

    return call


def _same(out: FunctionWriter, x: Vec) -> Vec:
    return x


def select(out: FunctionWriter, condition: Vec, x: Vec, y: Vec) -> Vec:
    pairs = zip(x.parts, y.parts, strict=True)
    return Vec(
        x.dtype, x.lanes, tuple(out.pure(f"select {condition.typed}, {x.type} {a}, {x.type} {b}") for a, b in pairs)
    )


# Floats

_fused = _intrinsic("fma")


def _fma(out: FunctionWriter, x: Vec, y: Vec, z: Vec) -> Vec | None:
    return _fused(out, x, y, z) if out.module.target.has_fma else None


def _extreme(test: str, intrinsic: str) -> Primitive:
    """`maximum` or `minimum`. Between zeros of both signs it picks what NumPy picks on the same CPU."""

    def emit(out: FunctionWriter, x: Vec, y: Vec) -> Vec:
        if not (out.module.target.host or out.module.target).is_x86:
            return _intrinsic(intrinsic)(out, x, y)
        # A comparison and a select of the same operands are one instruction, which gives the second for a NaN.
        bound = constant_value(y)
        if bound is not None and not math.isnan(bound):
            if bound == 0:
                return select(out, _compare(out, f"fcmp u{test}", x, y), x, y)
            x, y = y, x
        picked = select(out, _compare(out, f"fcmp o{test}", x, y), x, y)
        first = constant_value(x)
        if first is not None and not math.isnan(first):
            return picked
        return select(out, _compare(out, "fcmp uno", x, x), x, picked)

    return emit


def _scale_by_power_of_two(out: FunctionWriter, x: Vec, power: Vec) -> Vec | None:
    width = 64 // x.dtype.bytes
    registers = x.lanes // width
    if not out.module.target.has("avx512f") or x.lanes % width or registers & (registers - 1):
        return None
    register = register_type(x.dtype, width)
    callee = f"{register} @llvm.x86.avx512.mask.scalef.{'ps' if x.dtype is DType.F32 else 'pd'}.512"
    out.module.declare(f"declare {callee}({register}, {register}, {register}, i{width}, i32)")
    pieces = []
    for start in range(0, x.lanes, width):
        a, b = (_shuffle(out, each, each, range(start, start + width)).typed for each in (x, power))
        pieces.append(_emit(out, x.dtype, width, f"call {callee}({a}, {b}, {a}, i{width} -1, i32 4)"))
    while len(pieces) > 1:
        pieces = [_shuffle(out, a, b, range(2 * a.lanes)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _shuffle(out: FunctionWriter, x: Vec, y: Vec, lanes: range) -> Vec:
    mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    return _emit(out, x.dtype, len(lanes), f"shufflevector {x.typed}, {y.typed}, {mask}")


# Integers


def _shift(opcode: str) -> Primitive:
    def emit(out: FunctionWriter, x: Vec, count: Vec) -> Vec:
        known, last = constant_value(count), constant(8 * x.dtype.bytes - 1, x.dtype, x.lanes)
        if known is not None and 0 <= known < 8 * x.dtype.bytes:
            return _binary(opcode)(out, x, count)
        # A count past the width is poison to LLVM.
        if opcode == "ashr":
            return _binary(opcode)(out, x, _intrinsic("umin")(out, count, last))
        fits = _compare(out, "icmp ule", count, last)
        return select(out, fits, _binary(opcode)(out, x, count), constant(0, x.dtype, x.lanes))

    return emit


def _invert(out: FunctionWriter, x: Vec) -> Vec:
    return _binary("xor")(out, x, constant(-1, x.dtype, x.lanes))


def _mul_high(out: FunctionWriter, x: Vec, y: Vec) -> Vec:
    bits = 8 * x.dtype.bytes
    wide = x.type.replace(f"i{bits}", f"i{2 * bits}")
    a, b = (out.pure(f"zext {each.typed} to {wide}") for each in (x, y))
    product = out.pure(f"mul {wide} {a}, {b}")
    high = out.pure(f"lshr {wide} {product}, {bits if x.lanes == 1 else f'splat (i{2 * bits} {bits})'}")
    return _emit(out, x.dtype, x.lanes, f"trunc {wide} {high} to {x.type}")


def _lookup(out: FunctionWriter, index: Vec, table: Sequence[int]) -> Vec:
    assert index.lanes == 1 and index.dtype is DType.U64
    words = ", ".join(constant(word, index.dtype, 1).typed for word in table)
    name = out.module.define("table", "", f" = private unnamed_addr constant [{len(table)} x i64] [{words}]")
    address = out.pure(f"getelementptr i64, ptr {name}, {index.typed}")
    return _emit(out, index.dtype, 1, f"load i64, ptr {address}")


# Conversions


def _convert(out: FunctionWriter, opcode: str, x: Vec, dtype: DType) -> Vec:
    if x.type == (result := register_type(dtype, x.lanes)):
        return Vec(dtype, x.lanes, x.parts)
    return _emit(out, dtype, x.lanes, f"{opcode} {x.typed} to {result}")


def _convert_half(out: FunctionWriter, x: Vec, dtype: DType) -> Vec | None:
    if not out.module.target.converts_half or DType.F32 not in (x.dtype, dtype):
        return None
    half = register_type(DType.F16, x.lanes).replace("i16", "half")
    if dtype is DType.F16:
        narrow = out.pure(f"fptrunc {x.typed} to {half}")
        return _emit(out, dtype, x.lanes, f"bitcast {half} {narrow} to {register_type(dtype, x.lanes)}")
    narrow = out.pure(f"bitcast {x.typed} to {half}")
    return _emit(out, dtype, x.lanes, f"fpext {half} {narrow} to {register_type(dtype, x.lanes)}")


def _cast(out: FunctionWriter, x: Vec, dtype: DType) -> Vec | None:
    source, widens = x.dtype, dtype.bytes > x.dtype.bytes or x.dtype is DType.BOOL
    if source is dtype:
        return x
    if DType.F16 in (source, dtype):
        return _convert_half(out, x, dtype)
    if dtype.kind in "bc":
        return None
    if source.kind == "f":
        return _convert(out, "fpext" if widens else "fptrunc", x, dtype) if dtype.kind == "f" else None
    if dtype.kind != "f":
        return _convert(out, "trunc" if not widens else "sext" if source.kind == "i" else "zext", x, dtype)
    if source is DType.BOOL:
        return select(out, x, constant(1, dtype, x.lanes), constant(0, dtype, x.lanes))
    return _convert(out, "sitofp" if source.kind == "i" else "uitofp", x, dtype)


def _table(*rows: tuple[str, dict[str, Primitive]]) -> dict[tuple[str, str], Primitive]:
    return {(name, kind): primitive for kinds, row in rows for name, primitive in row.items() for kind in kinds}


def _float_arithmetic(flags: str) -> dict[str, Primitive]:
    row: dict[str, Primitive] = {name: _binary(f"f{name}{flags}") for name in ("add", "sub", "mul", "div")}
    return row | {"square": lambda out, x: row["mul"](out, x, x)}


def _ordering(prefix: str) -> dict[str, Primitive]:
    return {name: _comparison(prefix + name) for name in ("lt", "le", "gt", "ge")}


def _integer_extremes(prefix: str) -> dict[str, Primitive]:
    larger, smaller = _intrinsic(f"{prefix}max"), _intrinsic(f"{prefix}min")
    return {"maximum": larger, "fmax": larger, "minimum": smaller, "fmin": smaller}


def _part(index: int) -> Primitive:
    return lambda out, z: Vec(z.dtype.real, z.lanes, (z.parts[index],))


def _join(out: FunctionWriter, real: Vec, imag: Vec) -> Vec:
    return Vec(DType.C64 if real.dtype is DType.F32 else DType.C128, real.lanes, real.parts + imag.parts)


def _bitcast(out: FunctionWriter, x: Vec, dtype: DType) -> Vec:
    return _convert(out, "bitcast", x, dtype)


# By name and by the kind of the last operand. `Machine` describes the names that are not in the op table.
PRIMITIVES = _table(
    ("biufc", {"where": select}),
    ("biuf", {"cast": _cast}),
    ("iuf", {"bitcast": _bitcast}),
    ("biu", {"and": _binary("and"), "or": _binary("or"), "xor": _binary("xor"), "not": _invert}),
    ("biu", {"eq": _comparison("icmp eq"), "ne": _comparison("icmp ne")}),
    ("bu", {"abs": _same, **_ordering("icmp u")}),
    ("b", dict.fromkeys(("add", "maximum", "fmax"), _binary("or"))),
    ("b", dict.fromkeys(("mul", "minimum", "fmin"), _binary("and"))),
    ("iu", {"add": _binary("add"), "sub": _binary("sub"), "mul": _binary("mul"), "shl": _shift("shl")}),
    ("iu", {"neg": lambda out, x: _binary("sub")(out, constant(0, x.dtype, x.lanes), x)}),
    ("i", {"abs": _intrinsic("abs", "false"), "shr": _shift("ashr"), "quotient": _binary("sdiv")}),
    ("i", _ordering("icmp s") | _integer_extremes("s")),
    ("u", {"shr": _shift("lshr"), "quotient": _binary("udiv"), "mul_high": _mul_high, "lookup": _lookup}),
    ("u", {"shr_within": _binary("lshr"), **_integer_extremes("u")}),
    ("f", _float_arithmetic("") | _ordering("fcmp o")),
    ("f", {"eq": _comparison("fcmp oeq"), "ne": _comparison("fcmp une")}),
    ("f", {name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}),
    ("f", {"abs": _intrinsic("fabs"), "neg": lambda out, x: _emit(out, x.dtype, x.lanes, f"fneg {x.typed}")}),
    ("f", {"maximum": _extreme("gt", "maximum"), "minimum": _extreme("lt", "minimum")}),
    ("f", {"fma": _fma, "scale_by_power_of_two": _scale_by_power_of_two, "complex": _join}),
    ("f", {"to_integer": lambda out, x, dtype: _convert(out, "fptosi", x, dtype)}),
    ("c", {"real": _part(0), "imag": _part(1)}),
)
FAST_MATH_PRIMITIVES = PRIMITIVES | _table(("f", _float_arithmetic(" contract arcp")))
