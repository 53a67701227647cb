"""Finds the ops that have no code for a GPU."""

from __future__ import annotations

from fuseir.errors import UnsupportedError
from fuseir.ir.core import Family, Function
from fuseir.ops import library


def require_device_code(function: Function) -> Function:
    for op in function.body.walk():
        if op.family is Family.LIBRARY and op.definition is not library.matmul:
            raise UnsupportedError(
                f"{op.attrs.get('name', op.name)} has no code for a GPU",
                op.location,
                help="call it outside the compiled function",
            )
    return function
