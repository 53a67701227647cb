"""Writes docs/supported.md from the front end's tables. `make docs` runs it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from fuseir.frontend.library import tables
from fuseir.frontend.library.distributions import FAMILIES
from fuseir.frontend.python import builtin, containers
from fuseir.frontend.random import calls
from fuseir.ops.random import states

_INTRODUCTION = """\
# Supported functions

`jit` compiles calls to the functions below, under any of their aliases (`np.abs`, `np.concat`).
Any other call, or an argument that a function does not support, is a break: it runs in Python, and
`explain` names it. No argument is ever ignored. [jit](jit.md#differences-from-numpy) lists where
compiled code differs from NumPy.

[jit](jit.md#other-kinds-of-array) lists what compiles for records, times, mapped files, pandas and xarray.

Indexing takes slices, integers, `None`, `...`, integer arrays and boolean masks, for reading and
for assignment. Arithmetic, reductions and assignment on `x[mask]` fuse with the work around them.
Any other use of it, like `nonzero`, `unique` and `bincount`, gives an array whose length depends on
the data. That compiles too, but it ends a kernel.

Only library calls, SciPy's linear algebra and transforms, large matrix products and the rarest of
Python's `math` (`gamma`, `fsum`, `comb`) leave the compiled loops. So does a compiled ufunc that is
not listed, which is no break either. [jit](jit.md#scipy) says what else of SciPy compiles.

`make docs` writes this page.
"""
# The types that have an attribute in a table. The first that really has it is shown.
_OWNERS = {"number": {"float": float, "int": int}, "ndarray": {"ndarray": np.ndarray, "np.float64": np.float64}}
_PUBLIC_MODULES = {"_functools": "functools", "_operator": "operator"}


def _shown(name: str) -> str:
    owner, _, attribute = name.partition(".")
    if owner in _OWNERS:
        return next(f"{shown}.{attribute}" for shown, cls in _OWNERS[owner].items() if hasattr(cls, attribute))
    return {"numpy": f"np.{attribute}", "builtins": attribute}.get(owner, name)


def _name_of(function: Any) -> str:
    module = (getattr(function, "__module__", None) or "builtins").partition(".")[0]
    return _shown(f"{_PUBLIC_MODULES.get(module, module)}.{function.__qualname__}")


def _section(title: str, names: Iterable[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names))
    return f"## {title}\n\n{textwrap.fill(listed, 100)}\n"


def _random_names() -> list[str]:
    """The methods of `RandomState` and `random.Random` are also the functions of `np.random` and `random`."""
    makers = [f"np.random.{name}" for name in ("default_rng", states.MODERN, states.LEGACY, *states.BIT_GENERATORS)]
    owners = {states.MODERN: "Generator", states.LEGACY: "np.random", states.PYTHON: "random"}
    methods = [f"{owners[owner]}.{name}" for owner, names in calls.METHODS.items() for name in names]
    return list({*makers, "random.Random", *methods, *(f"np.random.{name}" for name in calls.FUNCTIONS)})


def page() -> str:
    methods = [
        f"{cls.__name__}.{name}"
        for cls in (list, tuple, dict, set)
        for name in containers.READERS | containers.WRITERS
        if hasattr(cls, name)
    ]
    sections = [
        _INTRODUCTION,
        _section("Builtins and iteration", map(_name_of, builtin.FUNCTIONS)),
        _section("Methods of containers", methods),
        _section("Random numbers", _random_names()),
        *(_section(table.title, map(_shown, table.entries)) for table in tables()),
        _section("SciPy's distributions", (f"scipy.stats.{name}" for name in FAMILIES)),
    ]
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
