"""Clean-ups on a list of statements: settled conditions, loads of what was just stored, and dead code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Size, size, symbol
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import (
    Choose,
    Compute,
    Constant,
    Definition,
    Item,
    Load,
    Loop,
    Name,
    Position,
    Register,
    Statement,
    Store,
)
from fuseir.ops import elementwise

S = TypeVar("S", bound=Statement)
Makers = dict[Register, Definition]

_ON_SIZES = {elementwise.add: Size.__add__, elementwise.sub: Size.__sub__, elementwise.mul: Size.__mul__}


def _renamed(statement: S, aliases: dict[Register, Register]) -> S:
    if aliases.keys().isdisjoint(statement.operands):
        return statement
    return replace(statement, operands=tuple(aliases.get(operand, operand) for operand in statement.operands))


def resolve(items: Iterable[Item], facts: Facts) -> list[Item]:
    """Drop the conditions that the facts settle, and whatever only a piece not chosen needed."""
    aliases: dict[Register, Register] = {}
    result: list[Item] = []
    for item in items:
        if isinstance(item, Statement):
            item = _renamed(item, aliases)
        if isinstance(item, Choose | Load) and item.when:
            verdicts = [facts.decide(condition) for condition in item.when]
            item = replace(item, when=tuple(c for c, v in zip(item.when, verdicts, strict=True) if v is None))
            if isinstance(item, Choose) and (False in verdicts or not item.when):
                aliases[item.result] = item.operands[False in verdicts]
                continue
            if False in verdicts:
                item = Constant(item.result, 0)
        result.append(item)
    return without_dead_code(result)


def with_fresh_names(statements: Iterable[Statement]) -> list[Statement]:
    """Splitting and unrolling repeat statements, so the copies need registers and symbols of their own."""
    aliases: dict[Register, Register] = {}
    symbols: dict[str, Size] = {}
    seen: set[Register] = set()
    result: list[Statement] = []
    for statement in statements:
        statement = _renamed(statement, aliases)
        if symbols:
            statement = statement.map_sizes(lambda size: size.substitute(symbols))
        if isinstance(statement, Name):
            name = f"{statement.symbol}.{len(result)}"
            symbols[statement.symbol], statement = symbol(name), replace(statement, symbol=name)
        elif isinstance(statement, Definition) and statement.result not in seen:
            seen.add(statement.result)
        elif isinstance(statement, Definition):
            aliases[statement.result] = Register(statement.result.dtype)
            statement = replace(statement, result=aliases[statement.result])
        result.append(statement)
    return result


def forward_stores(statements: Iterable[Statement], private: Collection[Buffer]) -> list[Item]:
    """Keep loaded and stored values in registers. A store to a `private` buffer that nothing then loads is dropped.

    So is one that a later store replaces.
    """
    aliases: dict[Register, Register] = {}
    held: dict[Buffer, dict[Size, Register]] = {}
    loaded: dict[Buffer, dict[tuple[Size, ...], Register]] = defaultdict(dict)
    result: list[Item] = []
    for statement in statements:
        statement = _renamed(statement, aliases)
        if isinstance(statement, Load):
            stored = held.get(statement.buffer, {}).get(statement.offset)
            known = stored or loaded[statement.buffer].setdefault(statement.sizes, statement.result)
            if known is not statement.result:
                aliases[statement.result] = known
                continue
        elif isinstance(statement, Store):
            loaded.pop(statement.buffer, None)
            at, elements = statement.offset, held.get(statement.buffer, {})
            if statement.combiner and at in elements:
                joined = Register(statement.buffer.dtype)
                result.append(Compute(joined, statement.combiner, operands=(elements[at], *statement.operands)))
                statement = replace(statement, combiner=None, operands=(joined,))
            elements = held[statement.buffer] = {other: r for other, r in elements.items() if (other - at).constant}
            if not statement.combiner:
                elements[at] = statement.operands[0]
        result.append(statement)
    read = {item.buffer for item in result if isinstance(item, Load) or (isinstance(item, Store) and item.combiner)}
    last = {(s.buffer, s.offset): s for s in result if isinstance(s, Store)}
    return without_dead_code(
        [
            s
            for s in result
            if not (isinstance(s, Store) and s.buffer not in read and (s.buffer in private or _is_replaced(s, last)))
        ]
    )


def _is_replaced(store: Store, last: dict[tuple[Buffer, Size], Store]) -> bool:
    latest = last[store.buffer, store.offset]
    return latest is not store and not (latest.is_masked or latest.when)


def as_size(register: Register, makers: Makers, depth: int = 8) -> Size | None:
    match makers.get(register) if register.dtype is DType.I64 and depth else None:
        case Position(value=value):
            return value
        case Constant(value=value):
            return size(int(value))
        case Compute(op=op, operands=operands) if op in _ON_SIZES:
            x, y = (as_size(each, makers, depth - 1) for each in operands)
            return None if x is None or y is None else _ON_SIZES[op](x, y)
    return None


def invariants_of(loop: Loop) -> set[Register]:
    """The registers of an innermost loop that no trip changes."""
    stored = {item.buffer for item in loop.body if isinstance(item, Store)}
    moving = {loop.var, *(item.symbol for item in loop.body if isinstance(item, Name))}
    found: set[Register] = set()
    for item in loop.body:
        assert isinstance(item, Statement)
        is_fixed = found.issuperset(item.operands) and all(size.symbols.isdisjoint(moving) for size in item.sizes)
        if is_fixed and isinstance(item, Definition) and not (isinstance(item, Load) and item.buffer in stored):
            found.add(item.result)
    return found


def without_dead_code(items: list[Item]) -> list[Item]:
    live: set[Register] = set()
    kept: list[Item] = []
    for item in reversed(items):
        if isinstance(item, Loop):
            kept.append(item)
        elif not isinstance(item, Definition) or item.result in live:
            live.update(item.operands)
            kept.append(item)
    return kept[::-1]
