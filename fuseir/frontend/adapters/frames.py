"""pandas' `DataFrame`, as a holder of columns. Those that the trace assigns are stored after the call."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fuseir.frontend.adapters.series import Index, Series, attrs_of, labels_for
from fuseir.frontend.arrays import Array, Number
from fuseir.frontend.model.adapted import Adapted, Rebuilding
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import Builtin, Closure, Operations, Partial, Span


def _kind(real: Any) -> Hashable:
    """None unless each label picks one column."""
    return attrs_of(real) if type(real.columns) in (pd.Index, pd.RangeIndex) and real.columns.is_unique else None


def load(ev: Evaluation, real: Any, origin: Source) -> Frame | None:
    if not (kind := _kind(real)):
        return None
    ev.outside.guard(Computed(_kind, (origin,)), Test.EQUALS, kind, f"the columns or attrs of {origin.label}")
    return Frame(ev, origin, {})


def construct(ev: Evaluation, data: Any = None, *rest: Any, **more: Any) -> Frame:
    """A call of `pd.DataFrame`."""
    first = next(iter(data.values()), None) if type(data) is dict else None
    made = Frame(ev, first.owner if isinstance(first, Series) else Source(), {}, is_new=True, is_whole=True)
    if rest or more or not isinstance(first, Series):
        raise made.refusal("making this kind of")
    for key, value in data.items():
        made.set_item(key, value)
    return made


def _with_columns(frame: Any, is_deep: bool, columns: dict[Hashable, Any]) -> Any:
    made = frame.copy(deep=is_deep)
    for key, column in columns.items():
        made[key] = column
    return made


@dataclass(eq=False)
class Frame(Adapted):
    owner: Source  # the object from outside whose index it has and, unless it `is_whole`, its other columns
    assigned: dict[Hashable, Series]
    is_new: bool = False
    is_whole: bool = False
    is_deep: bool = False

    def describe(self) -> str:
        return "a DataFrame"

    def python_type(self, ev: Operations) -> Any:
        return pd.DataFrame

    @property
    def _real(self) -> Any:
        return self.ev.outside.real_at(self.owner)

    def length(self) -> Any:
        return self.ev.outside.load(len(self._real), Computed(len, (self.owner,), label=f"len({self.owner.label})"))

    def items(self) -> Span | tuple[Any, ...]:
        raise self.refusal("a loop over")

    def _has(self, key: Any) -> bool:
        if type(key) not in (str, int):
            raise self.refusal("this subscript of")
        if key in self.assigned or self.is_whole:
            return key in self.assigned
        test = Computed(operator.contains, (self.owner, self.ev.outside.known(key)))
        self.ev.outside.guard(test, Test.IS, found := key in self._real, f"the columns of {self.owner.label}")
        return found

    def special(self, ev: Operations, name: str, operation: Any, *args: Any) -> Any:
        return self._has(*args) if name == "__contains__" else super().special(ev, name, operation, *args)

    def _column(self, key: Hashable, values: Any) -> Series:
        labels = labels_for(self.owner, self.ev.outside.known(key), {} if self.is_whole else self._real.attrs)
        return Series(self.ev, labels, {"values": values})

    def get_item(self, key: Any) -> Series:
        if type(key) in (str, int) and key in self.assigned:
            return self._column(key, self.assigned[key].values.copied())
        # The read fails for a frame that lacks the column, so that needs no guard.
        if type(key) not in (str, int) or self.is_whole or key not in self._real:
            raise self.refusal("this subscript of")
        if not isinstance(found := self.ev.outside.load(self._real[key], source := self.owner.item(key)), Series):
            raise self.refusal(f"the column {key!r}, which holds no numbers, of")
        return replace(self._column(key, found.values), column=(source, found.values))

    def set_item(self, key: Any, value: Any) -> None:
        ev, trace = self.ev, self.ev.trace
        if type(key) not in (str, int) or (ev.state.open and not self.is_new):
            return super().set_item(key, value)
        if isinstance(value, Series) and isinstance(value.values, Array):
            value.agreed([*labels_for(self.owner, None, {}).coordinates, *value.labels.coordinates])
            values = value.values
        elif isinstance(value, Array) and value.rank == 1 and Series.holds(value.dtype):
            values = value
            if not trace.same_dims(value.dims, [trace.size(self.length())]):
                raise self.refusal("a column of another length than")
        elif isinstance(value, Number) or type(value) in (bool, int, float):
            values = ev.call(np.full, self.length(), value)
        else:
            return super().set_item(key, value)
        ev.state.before_change(self)
        self.assigned[key] = self._column(key, values.copied())
        return None

    def attribute(self, ev: Operations, name: str) -> Any:
        if name == "index":
            return Index(self.ev, self.owner, self)
        if name == "shape" and not (self.assigned or self.is_whole):
            return self.ev.outside.load(self._real.shape, self.owner.attribute("shape"))
        if name in ("copy", "assign"):
            return Partial(Builtin(_copy if name == "copy" else _assign), (self,))
        if hasattr(pd.DataFrame, name) or name.startswith("_"):
            return super().attribute(ev, name)
        if not self.is_new:
            if name in vars(self._real):
                return super().attribute(ev, name)
            self.ev.outside.guard(self.owner.attribute("__dict__"), Test.LACKS_KEY, name, f"{self.owner.label}.{name}")
        return self.get_item(name)

    def references(self) -> Iterable[Any]:
        return (self.assigned,)

    def stores(self) -> dict[Any, Any]:
        return self.assigned

    def rebuilding(self) -> Rebuilding:
        columns = {key: self._column(key, each.values.copied()) for key, each in self.assigned.items()}
        return (pd.DataFrame, [columns]) if self.is_whole else (_with_columns, [self.owner, self.is_deep, columns])


def _copy(ev: Operations, frame: Frame, deep: Any = True) -> Frame:
    return replace(frame, assigned=dict(frame.assigned), is_new=True, is_deep=frame.is_deep or deep is not False)


def _assign(ev: Operations, frame: Frame, /, **columns: Any) -> Frame:
    made = _copy(ev, frame, deep=False)
    for key, value in columns.items():
        made.set_item(key, ev.call(value, made) if isinstance(value, Closure) else value)
    return made
