"""Where a reshape merges axes that memory keeps apart, its index divides. No innermost loop should."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import Compound, Size, product
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.estimates import TYPICAL_SIZE, estimate
from fuseir.loop_ir.nodes import IndexedAccess, Statement
from fuseir.ops import views
from fuseir.passes.fusion.stage import Stage


def split_merged_axes(stage: Stage) -> None:
    """Loop over them apart, where the stage covers them whole."""
    while found := next(_exact_divisions(stage), None):
        var, quotient, divisor = found
        stage.split(var, f"{var}.0", quotient, f"{var}.1", divisor)


def better_stored(stage: Stage, order: Sequence[str], buffers: Mapping[Value, Buffer], run: int) -> Iterator[Value]:
    """What to copy into C order first, as NumPy would, since the stage divides more than once in `run` trips."""
    inner: set[str] = set()
    for var in reversed(order):
        if estimate(product(stage.extents[each] for each in inner)) < run:
            inner.add(var)
    atoms = (atom for statement in stage.body[:-1] for atom in _divisions(statement))
    divisors = {atom.right for atom in atoms if not inner.isdisjoint(atom.left.symbols)}
    if not divisors or estimate(product(stage.extents.values())) < TYPICAL_SIZE // 2:
        return
    for op in (*stage.inlined, stage.op):
        if op.definition is views.reshape and not divisors.isdisjoint(_divisors(op)):
            if not (stored := buffers.get(op.operands[0])):
                yield op.operands[0]
            elif op is not stage.op and not stored.is_in_c_order:
                yield op.result


def _divisors(reshape: Op) -> Iterator[Size]:
    source = reshape.operands[0].shape
    for axes, _ in views.reshape_groups(source, reshape.result.shape):
        yield from (product(source[axis : axes.stop]) for axis in axes[1:])


def _divisions(statement: Statement) -> list[Compound]:
    """Those that do not cancel in an address."""
    sizes = statement.sizes
    if any(size.weight for size in sizes) and isinstance(statement, IndexedAccess):
        sizes = (statement.buffer.offset(statement.index), *statement.when)
    atoms = (atom for size in sizes for monomial in size.terms for atom in monomial)
    return [atom for atom in atoms if isinstance(atom, Compound) and atom.kind == "div"]


def _exact_divisions(stage: Stage) -> Iterator[tuple[str, Size, Size]]:
    for atom in (atom for statement in stage.body[:-1] for atom in _divisions(statement)):
        var, divisor = atom.left.name, atom.right
        if var and var in stage.extents.keys() - stage.ordered and divisor.symbols.isdisjoint(stage.extents):
            # The extent may be known to be a product, though it is not written as one.
            for extent in dict.fromkeys([stage.extents[var], *(n for op in stage.inlined for n in op.result.shape)]):
                is_exact = (extent // divisor) * divisor == extent and stage.facts.proves(divisor)
                if is_exact and stage.facts.proves_equal(extent, stage.extents[var]):
                    yield var, extent // divisor, divisor
