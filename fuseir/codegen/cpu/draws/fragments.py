"""A procedure's terms and control flow, for code that stands in the host's function or in a small one of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.memory import Memory
from fuseir.codegen.cpu.routines.procedure import Array, Procedure
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.primitives import VectorEmitter
from fuseir.codegen.llvm.vectors import Vec, register_type
from fuseir.codegen.llvm.writer import HOT, FunctionWriter
from fuseir.ir.types import DType
from fuseir.ops.term import Term

Argument = Term | str  # a string is a pointer


class Fragment(Procedure):
    """It has no context and no chunks. Only in the host's own function may it take values from the host."""

    def __init__(self, host: Host, out: FunctionWriter) -> None:
        self.host, self.out = host, out
        self.integers, self.memory, self.vectors = Integers(out), Memory(out), VectorEmitter(out)

    def take(self, type: str, value: str) -> str:
        assert self.out is self.host.out
        return value


def term(code: Procedure, dtype: DType, operand: str) -> Term:
    return code.vectors.term(Vec(dtype, 1, (operand,)))


def number(code: Procedure, value: float, dtype: DType = DType.F64) -> Term:
    return code.vectors.term(code.vectors.constant(value, dtype, 1))


def elements(code: Procedure, pointer: str, dtype: DType, offset: int = 0) -> Array:
    """The memory from `offset` bytes past the pointer."""
    start = code.out.pure(f"getelementptr i8, ptr {pointer}, i64 {offset}")
    return Array(code, dtype, start, (code.size(0),), (code.size(1),))


def leading_zeros(code: Procedure, x: Term) -> Term:
    """Of a u64."""
    code.out.module.declare("declare i64 @llvm.ctlz.i64(i64, i1)")
    return term(code, DType.U64, code.out.pure(f"call i64 @llvm.ctlz.i64({x.value.typed}, i1 false)"))


def call(code: Procedure, name: str, returns: DType | None, *arguments: Argument) -> Any:
    typed = (f"ptr {each}" if isinstance(each, str) else _typed(each.dtype, each.value.parts[0]) for each in arguments)
    if returns is None:
        return code.out.do(f"call void {name}({', '.join(typed)})")
    return term(code, returns, code.out.value(f"call {register_type(returns, 1)} {name}({', '.join(typed)})"))


def call_c(code: Procedure, name: str, returns: DType | None, *arguments: Argument) -> Any:
    """A function of the C library's or of NumPy's. LLVM may not put its own in its place."""
    types = ", ".join("ptr" if isinstance(each, str) else _typed(each.dtype) for each in arguments)
    result = register_type(returns, 1) if returns else "void"
    code.out.module.declare(f"declare {result} @{name}({types}) nounwind nobuiltin")
    return call(code, f"@{name}", returns, *arguments)


def _typed(dtype: DType, operand: str = "") -> str:
    return f"{register_type(dtype, 1)}{' zeroext' * (dtype.bytes < 4)} {operand}".rstrip()


def define(code: Procedure, body: Callable[..., Term | None], like: Sequence[Argument]) -> tuple[str, DType | None]:
    """A function that does `body(fragment, *arguments)`, and its result's type. Equal ones are compiled once."""
    inner = Fragment(code.host, FunctionWriter(code.out.module))
    names = [f"%argument{at}" for at in range(len(like))]
    pairs = list(zip(like, names, strict=True))
    result = body(inner, *(name if isinstance(each, str) else term(inner, each.dtype, name) for each, name in pairs))
    inner.out.do("ret void" if result is None else f"ret {result.value.typed}")
    params = [f"ptr {name}" if isinstance(each, str) else _typed(each.dtype, name) for each, name in pairs]
    returns = "void" if result is None else result.value.type
    return inner.out.finish("sampler", returns, params, HOT), None if result is None else result.dtype


def outlined(code: Procedure, body: Callable[..., Term | None], *arguments: Argument) -> Any:
    return call(code, *define(code, body, arguments), *arguments)


def either(
    code: Procedure, condition: Term, yes: Callable[[], Term], no: Callable[[], Term], likely: bool | None = None
) -> Term:
    """Only the chosen one is computed."""
    out = code.out
    labels, after, sources = (out.fresh("yes"), out.fresh("no")), out.fresh("after"), []
    out.branch(condition.value.parts[0], *labels, likely)
    for label, arm in zip(labels, (yes, no), strict=True):
        out.start_block(label)
        with out.scope():
            result = arm()
        sources.append(f"[{result.value.parts[0]}, %{out.block}]")
        out.do(f"br label %{after}")
    out.start_block(after)
    return term(code, result.dtype, out.value(f"phi {result.value.type} {', '.join(sources)}"))


@contextmanager
def trying(code: Procedure) -> Iterator[Callable[[Term], None]]:
    """Yields a function that goes back to the start if its condition is true. The values of the last try stay."""
    out, head = code.out, code.out.fresh("try")
    out.do(f"br label %{head}")
    out.start_block(head)
    yield lambda rejected: out.jump_if(rejected.value.parts[0], head)
