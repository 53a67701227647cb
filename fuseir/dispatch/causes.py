"""Says why a call needs a new variant."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.chunked import is_dask_array
from fuseir.frontend import entry
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import Guards, Source
from fuseir.ir.convention import Passing


@dataclass(frozen=True)
class Conditions:
    """What a variant was compiled for. It holds no array."""

    guards: Guards
    inputs: list[tuple[Source, dict[str, object]]]

    @staticmethod
    def of(capture: Capture) -> Conditions:
        return Conditions(capture.guards, list(zip(capture.origins, map(_aspects, capture.inputs), strict=True)))


def _aspects(value: Any) -> dict[str, object]:
    """In the order in which a difference is likely to be the cause."""
    found: dict[str, object] = {"type": type(value).__name__}
    if is_dask_array(value):
        return {"type": "dask.Array", "dtype": value.dtype, "rank": value.ndim, "shape": value.shape}
    if type(value) is not np.ndarray:
        return found | {"value": repr(value)} if np.isscalar(value) else found
    found |= {"dtype": value.dtype, "rank": value.ndim}
    if value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        passing = Passing.of(value)
        found["layout"] = f"{passing.packing.value} with axes in the order {passing.order}"
    return found | {"shape": value.shape}


def why_not(conditions: Conditions, arguments: dict[str, Any]) -> str:
    values = entry.try_guards(conditions.guards, arguments, [origin for origin, _ in conditions.inputs])
    if isinstance(values, str):
        return f"{values} changed"
    pairs = [(origin.label, old, _aspects(new)) for (origin, old), new in zip(conditions.inputs, values, strict=True)]
    for aspects in (["type"], ["dtype"], ["rank"], ["layout"], ["shape", "value"]):
        changes = [
            f"the {aspect} of {label} changed from {old[aspect]} to {new[aspect]}"
            for aspect in aspects
            for label, old, new in pairs
            if aspect in old and aspect in new and old[aspect] != new[aspect]
        ]
        if changes:
            return ", and ".join(changes[:3])
    return "the arguments overlap in another way, or one is read-only or misaligned"
