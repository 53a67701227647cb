"""A plan's loop trees as text: which loops each stage shares, before storage shrinks."""

from __future__ import annotations

from collections.abc import Iterator

from fuseir.ir.core import Op, Region
from fuseir.ir.printer import identifier
from fuseir.loop_ir.nodes import Swap
from fuseir.loop_ir.printer import Printer, braced, tidy
from fuseir.passes.fusion.fuse import Launch, Plan, Unit
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch


def trees_to_text(plan: Plan) -> str:
    function, printer = plan.stages.placement.function, _TreePrinter(plan)
    arguments = ", ".join(printer.declared(plan.stages.buffers[param]) for param in function.params)
    return "\n".join(braced(f"plan @{identifier(function.name)}({arguments})", printer.region(function.body))) + "\n"


class _TreePrinter(Printer):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan

    def region(self, region: Region) -> list[str]:
        return [line for unit in self.plan.units[region] for line in self.unit(unit)]

    def unit(self, unit: Unit | Branch) -> Iterator[str]:
        match unit:
            case Launch():
                lines = [line for tree in unit.trees for line in self.unit(tree)]
                lines += [line for tree in unit.epilogues for line in braced("epilogue", self.unit(tree))]
                yield from self.kernel(lines)
            case Branch():
                yield from (tidy(f"{name} = {width}") for name, width in unit.widths.items())
                lines = [line for child in unit.children for line in self.unit(child)]
                yield from braced(tidy(f"for {unit.var} in range({unit.extent})"), lines)
            case Stage():
                yield from braced(f"stage {self.declared(unit.store.buffer)}", self.items(unit.body))
            case Swap():
                yield from self.steps([unit])
            case Op() if unit.regions:
                head = [unit.name, *unit.bound_symbols]
                for label, region in zip(unit.definition.region_labels, unit.regions, strict=True):
                    yield from braced(" ".join([*head, label]), self.region(region))
                    head = []
            case Op():
                results = ", ".join(self.name(self.plan.stages.buffers[result]) for result in unit.results)
                yield f"{results} = " * bool(results) + " ".join([unit.name, *unit.bound_symbols])
