"""Keeps the calls from residual Python that lead to compiled code, and closes the rest.

A *part* is a segment or a helper of a function with a break, and a *site* is where residual Python calls one. Each site
has a cell. While that holds None, the site is *closed*, and runs the original code in place of the call.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable
from types import CellType, FunctionType, MethodType
from typing import Any

from fuseir.frontend.breaks import frames
from fuseir.frontend.model.outside import hook_of, is_foreign

Function = Callable[..., Any]

_PATIENCE = 64  # the calls that a site may make without reaching compiled code
# Each trace of a part takes milliseconds, and code that validates its input has hundreds of parts.
_MOST_TRACES_IN_HELPERS, _MOST_TRACES = 48, 160


class Parts:
    """All those of one variant of a jitted function."""

    def __init__(self, compile_part: Callable[[FunctionType, Part], Function]) -> None:
        self.compile_part = compile_part
        self.root = Part(self, is_in_helper=False)
        self.sites: list[Site] = []
        self.fruitless_traces = 0  # since the last one that was compiled
        self._helpers: dict[Hashable, tuple[FunctionType, Part, Function] | None] = {}

    def helper(self, function: FunctionType) -> tuple[Part, Function] | None:
        """None if it is to be called as it is."""
        if (form := _form_of(function)) not in self._helpers:
            part = Part(self, is_in_helper=True)
            is_direct = frames.looks_at_its_caller(function)
            self._helpers[form] = None if is_direct else (function, part, self.compile_part(function, part))
        # A closure that is made anew for each call is not worth compiling each time.
        known = self._helpers[form]
        return known[1:] if known and known[0] is function else None

    def settle(self) -> bool:
        """After a first call, close the sites that led nowhere. Gives whether any is still worth a call."""
        untried = [site for site in self.sites if not (site.calls or site.owner.is_in_helper)]
        awaited = {each for site in untried if site.has_arithmetic for each in site.path()}
        for site in self.sites:
            if site.calls and site not in awaited:
                site.close()
        return self.root.gains or bool(awaited)


class Part:
    """Its methods `segment_site` and `helper_site` make the cells for its own residual function."""

    def __init__(self, parts: Parts, is_in_helper: bool) -> None:
        self.parts, self.is_in_helper = parts, is_in_helper
        self.entrances: list[Site] = []
        self.gains = False  # whether it is compiled, or leads to a part that is

    @property
    def is_over_budget(self) -> bool:
        return self.parts.fruitless_traces >= (_MOST_TRACES_IN_HELPERS if self.is_in_helper else _MOST_TRACES)

    def crossings(self) -> int:
        """How many calls are made only to get here. One that leads into a loop is spread over its trips."""
        count = 0
        for site in self.entrances[0].path():
            count += 1
            if site.is_in_loop or site.owner.gains:
                break
        return count

    def note_gain(self) -> None:
        if not self.gains:
            self.gains = True
            for site in self.entrances:
                site.keep()

    def segment_site(self, segment: FunctionType, is_in_loop: bool, has_arithmetic: bool) -> CellType:
        part = Part(self.parts, self.is_in_helper)
        site = Site(self, self.parts.compile_part(segment, part), is_in_loop, has_arithmetic)
        site.lead_to(part)
        return site.cell

    def helper_site(self, is_in_loop: bool) -> CellType:
        return _HelperSite(self, is_in_loop).cell


class Site:
    def __init__(self, owner: Part, target: Function, is_in_loop: bool, has_arithmetic: bool = False) -> None:
        self.owner, self.target, self.is_in_loop, self.has_arithmetic = owner, target, is_in_loop, has_arithmetic
        self.cell, self.calls, self._is_kept = CellType(self._on_trial), 0, False
        owner.parts.sites.append(self)

    def _on_trial(self, *args: Any) -> Any:
        self.calls += 1
        if self.calls >= _PATIENCE:
            self.close()
        return self.target(*args)

    def path(self) -> list[Site]:
        """Itself, and the sites through which a call first came to it."""
        found = [self]
        while entrances := found[-1].owner.entrances:
            found.append(entrances[0])
        return found

    def lead_to(self, part: Part) -> None:
        if self not in part.entrances:
            part.entrances.append(self)
            if part.gains:
                self.keep()

    def keep(self) -> None:
        self.cell.cell_contents, self._is_kept = self.target, True
        self.owner.note_gain()

    def close(self) -> None:
        if not self._is_kept:
            self.cell.cell_contents = None


class _HelperSite(Site):
    """Its target takes what the program calls there, and gives what to call in its place."""

    def __init__(self, owner: Part, is_in_loop: bool) -> None:
        super().__init__(owner, self._replacement, is_in_loop)
        self._known: dict[FunctionType, Function] = {}

    def _replacement(self, callee: Any) -> Any:
        cls = type(callee)
        if cls is FunctionType:
            return self._known.get(callee) or self._for_function(callee)
        if cls is MethodType:
            return MethodType(self._replacement(callee.__func__), callee.__self__)
        if cls is functools.partial:
            return functools.partial(self._replacement(callee.func), *callee.args, **callee.keywords)
        call = None if hook_of(callee) or issubclass(cls, type) else vars(cls).get("__call__")
        return MethodType(self._replacement(call), callee) if type(call) is FunctionType else callee

    def _for_function(self, function: FunctionType) -> Function:
        if hook_of(function) or is_foreign(function) or not (found := self.owner.parts.helper(function)):
            return function
        part, self._known[function] = found
        self.lead_to(part)
        return self._known[function]


def _form_of(callee: Any, depth: int = 4) -> Hashable:
    """Its code, and that of the callables in its closure. A decorator's wrappers differ only in those."""
    if type(callee) in (MethodType, functools.partial):
        return _form_of(callee.__func__ if type(callee) is MethodType else callee.func, depth)
    if type(callee) is not FunctionType:
        return id(type(callee))
    held = []
    for cell in (callee.__closure__ or ()) if depth else ():
        with contextlib.suppress(ValueError):  # not assigned yet
            held.append(cell.cell_contents)
    return callee.__code__, *(_form_of(each, depth - 1) for each in held if callable(each))
