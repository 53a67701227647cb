"""Keeps `threadpoolctl` from seeing the thread count that a product holds OpenBLAS to.

It would take that for the user's, and put it back for good at the end of its block. OpenBLAS has no count for a single
thread, and `threadpoolctl` no way to replace a controller, so this wraps the method by which it finds C functions.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_NAME = "threadpoolctl"

Replacements = Mapping[int, Callable[..., Any]]  # by the address of a C function


def redirect(replacements: Replacements) -> None:
    """It imports nothing, and takes effect whenever the program does."""
    if module := sys.modules.get(_NAME):
        _wrap(module, replacements)
    else:
        sys.meta_path.insert(0, _Finder(replacements))


def _wrap(module: ModuleType, replacements: Replacements) -> None:
    controller: Any = getattr(module, "OpenBLASController", None)
    if find := getattr(controller, "_get_symbol", None):

        def get_symbol(self: Any, name: str) -> Any:
            function = find(self, name)
            return replacements.get(ctypes.cast(function, ctypes.c_void_p).value or 0, function)

        controller._get_symbol = get_symbol


class _Finder:
    def __init__(self, replacements: Replacements) -> None:
        self._replacements = replacements

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == _NAME else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _wrap(module, self._replacements)

            vars(spec.loader)["exec_module"] = exec_module
        return spec
