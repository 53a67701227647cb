"""The op table. Each op is one `OpDef`, in the file of its family."""

from fuseir.ir.core import OpDef
from fuseir.ops import (
    control,
    elementwise,
    foreign_ufuncs,
    library,
    marks,
    ordered,
    reductions,
    runs,
    sources,
    special,
    transcendental,
    viewed_writes,
    views,
)

OPS: dict[str, OpDef] = {
    definition.name: definition
    for module in (
        sources,
        elementwise,
        transcendental,
        special,
        views,
        reductions,
        ordered,
        viewed_writes,
        library,
        runs,
        foreign_ufuncs,
        control,
        marks,
    )
    for definition in vars(module).values()
    if isinstance(definition, OpDef)
}
