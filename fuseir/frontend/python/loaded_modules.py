"""`sys.modules`, as libraries use it to see what is loaded. As a plain dict, it would need a guard for every module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError
from fuseir.frontend.model.values import UNBOUND, Builtin, Opaque, Operations


class LoadedModules(Opaque):
    def describe(self) -> str:
        return "sys.modules"

    def attribute(self, ev: Operations, name: str) -> Any:
        return Builtin(self._get) if name == "get" else super().attribute(ev, name)

    def special(self, ev: Operations, name: str, operation: Callable[..., Any], *args: Any) -> Any:
        found = self._get(ev, args[0], UNBOUND) if name in ("__contains__", "__getitem__") else self._refuse()
        if name == "__contains__":
            return found is not UNBOUND
        if found is UNBOUND:
            raise ProgramError(KeyError(args[0]))
        return found

    def _get(self, ev: Operations, name: Any, default: Any = None) -> Any:
        assert isinstance(ev, Evaluation)
        found = ev.outside.module(name) if type(name) is str else self._refuse()
        return default if found is UNBOUND else found
