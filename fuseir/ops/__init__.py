"""The op table. Each op is one `OpDef`, in the file of its family."""

from fuseir.ir.core import OpDef
from fuseir.ops import (
    control,
    elementwise,
    library,
    marks,
    ordered,
    reductions,
    sources,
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
        views,
        reductions,
        ordered,
        viewed_writes,
        library,
        control,
        marks,
    )
    for definition in vars(module).values()
    if isinstance(definition, OpDef)
}
