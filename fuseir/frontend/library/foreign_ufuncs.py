"""Any compiled ufunc that has no formula is called through its own inner loop."""

from __future__ import annotations

import sys
from typing import Any, cast

import numpy as np

from fuseir.errors import DTypeError
from fuseir.ops import foreign_ufuncs
from fuseir.ops.graph import Graph
from fuseir.ops.term import Term

_USUAL_MODULES = ("scipy.special", "scipy.special._ufuncs", "numpy")


def name_of(ufunc: np.ufunc) -> str | None:
    """A name by which the op can find it. A ufunc does not know its module."""
    if ufunc.signature or not ufunc.nout or not foreign_ufuncs.loops_of(ufunc):
        return None
    for module in (*_USUAL_MODULES, *sorted(sys.modules, reverse=True)):
        if type(held := sys.modules.get(module)) is type(sys) and vars(held).get(ufunc.__name__) is ufunc:
            return f"{module}.{ufunc.__name__}"
    return None


def by_inner_loop(ufunc: np.ufunc, *terms: Term) -> Any:
    """A formula, for terms that have the types of one of its loops."""
    graph, types = cast(Graph, terms[0].emitter), [term.dtype for term in terms]
    fitting = {loop: outputs for loop, (inputs, outputs) in foreign_ufuncs.loops_of(ufunc).items() if inputs == types}
    if len(set(map(tuple, fitting.values()))) != 1 or not (name := name_of(ufunc)):
        raise DTypeError("no single loop fits")
    attrs = {"name": name, "loop": next(iter(fitting))}
    results = tuple(map(graph.term, graph.emit(foreign_ufuncs.ufunc, [term.value for term in terms], attrs)))
    return results if ufunc.nout > 1 else results[0]
