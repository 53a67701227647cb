"""Finds the encoding that takes all the values that a variable has on different paths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fuseir.frontend.arrays import Array
from fuseir.frontend.arrays.views import Reshape
from fuseir.frontend.model.budget import MERGE
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError
from fuseir.frontend.model.state import Snapshot
from fuseir.frontend.model.values import DEAD, UNBOUND, Choice, Missing, Mixed, kind_of
from fuseir.frontend.regions import packing
from fuseir.frontend.regions.packing import Encoding, Same, SameView, is_same, structure_of
from fuseir.ir.builder import Scope
from fuseir.ir.sizes import Size, product
from fuseir.ir.types import TensorType


class Merger:
    """A variable may have `variety` kinds of value besides UNBOUND. If `elastic`, shapes make no difference of kind."""

    def __init__(self, ev: Evaluation, snapshot: Snapshot, variety: int, elastic: bool = False) -> None:
        self.snapshot, self.ev, self.trace = snapshot, ev, ev.trace
        self.variety, self.elastic = variety, elastic
        self._hidden: set[str] = set()
        self._scanned: dict[Scope, int] = {}
        self.location, self._outside = ev.graph.location, ev.graph.scopes[-1]
        self._contested: set[int] = set()  # the ids of the arrays that several variables hold

    def hide(self, scope: Scope, *symbols: str) -> None:
        self._scanned[scope] = 0
        self._hidden.update(symbols)

    def note_holders(self, variables: Sequence[Sequence[Any]]) -> None:
        """A variable that kept its array on a path where it is dead would seem to alias another that holds it."""
        holders = Counter(key for values in variables for key in {id(x) for x in values if isinstance(x, Array)})
        self._contested = {key for key, count in holders.items() if count > 1}

    @property
    def hidden(self) -> set[str]:
        """The symbols bound inside the region. Asking a masked selection for its shape may add one."""
        for scope, count in self._scanned.items():
            self._hidden.update(name for op in scope.ops[count:] for name in op.bound_symbols)
            self._scanned[scope] = len(scope.ops)
        return self._hidden

    def encoding_of(self, values: Sequence[Any]) -> Encoding:
        self.ev.meter.spend(MERGE * len(values))
        is_sometimes_dead = any(value is DEAD for value in values)
        values = [value for value in values if value is not DEAD]
        if not values:
            return Same(DEAD)
        if lost := [value for value in values if isinstance(value, Missing) and value is not UNBOUND]:
            return Same(lost[0])
        first = values[0]
        may_stay = self.outlasts(first) and not (is_sometimes_dead and id(first) in self._contested)
        if may_stay and all(is_same(first, other) for other in values):
            is_one_object = self.snapshot.is_old(first) and all(first is other for other in values)
            return SameView(first) if isinstance(first, Array) and not is_one_object else Same(first)
        classes: list[list[Any]] = []
        for value in (x for each in values for x in (each.options.values() if type(each) is Choice else [each])):
            members = next((members for members in classes if self._alike(members[0], value)), None)
            classes.append([value]) if members is None else members.append(value)
        if len(classes) == 1 and not any(type(each) is Choice for each in values):
            return self._join(classes[0])
        if sum(members[0] is not UNBOUND for members in classes) > self.variety:
            raise IrregularError(f"it is {' or '.join(self._describe(members[0]) for members in classes[:3])}")

        def select(value: Any) -> int:
            return next(at for at, members in enumerate(classes) if self._alike(members[0], value))

        return packing.Union([self.encoding_of(members) for members in classes], select)

    def outlasts(self, value: Any) -> bool:
        """Whether it still means the same outside the region."""
        if value is UNBOUND or is_constant(value) or self.snapshot.is_old(value):
            return True
        is_view = type(value) is Array and self.snapshot.is_old_buffer(value.buffer)
        is_nameable = is_view and all(self.hidden.isdisjoint(step.symbols) for step in value.steps)
        return is_nameable and self.fits_outside(value)

    def fits_outside(self, view: Array) -> bool:
        """A reshape to sizes that only the run finds may fit on the path that made it, and on no other."""
        parents = [view.buffer.value.shape, *(getattr(step, "dims", None) for step in view.steps)]
        pairs = [(step.dims, dims) for step, dims in zip(view.steps, parents, strict=False) if type(step) is Reshape]
        gaps = [self.trace.graph.normal(product(new) - product(old)) for new, old in pairs if old is not None]
        return all(self.trace.hint(gap) is not None or self._outside.facts.proves_equal(gap, 0) for gap in gaps)

    def _describe(self, value: Any) -> str:
        if isinstance(value, Array):
            return f"an array of {value.dtype} and shape {self.trace.describe_dims(value.dims)}"
        return "a number" if kind_of(value) or isinstance(value, Mixed) else f"a {type(value).__name__}"

    def _is_hidden(self, extent: Size) -> bool:
        return not self.hidden.isdisjoint(extent.symbols)

    def _has_to_stay_a_view(self, array: Array) -> bool:
        if self.ev.precautions.keeps_all_views and self.snapshot.is_old_buffer(array.buffer):
            return True
        return self.ev.precautions.keeps_views and (array.buffer.param is not None or not array.writeable)

    def _may_stay_views(self, arrays: Sequence[Array]) -> bool:
        """Their bounds cost less to carry than their contents, as in `x = x[1:]`. Dask could not partition by them."""
        if self.ev.precautions.copies_views or all(array.is_whole for array in arrays):
            return False
        return self._are_one_family(arrays) and not self.trace.parameters.are_lazy

    def _need_their_bases(self, arrays: Sequence[Array]) -> bool:
        if not self.ev.precautions.carries_bases or all(array.is_whole for array in arrays):
            return False
        return all(array.input is array.whole.input for array in arrays)  # not so for inputs that overlap

    def _are_one_family(self, arrays: Sequence[Array]) -> bool:
        family = arrays[0].family
        is_nameable = all(self.hidden.isdisjoint(step.symbols) for step in family.prefix)
        is_nameable = is_nameable and all(map(self.fits_outside, arrays))
        return self.snapshot.is_old_buffer(family.buffer) and is_nameable and all(x.family == family for x in arrays)

    def _alike(self, a: Any, b: Any) -> bool:
        if all(isinstance(x, Mixed) or kind_of(x) for x in (a, b)):
            return True
        if not (isinstance(a, Array) and isinstance(b, Array)):
            return is_same(a, b) or (structure_of(a) is not None and structure_of(a) == structure_of(b))
        if self._need_their_bases([a, b]):
            return packing.form_of(a) == packing.form_of(b) and self._alike(a.whole, b.whole)
        if self._has_to_stay_a_view(a) or self._has_to_stay_a_view(b):
            return a.family == b.family
        if self._may_stay_views([a, b]):
            self.ev.state.has_carried_views = True
            return True
        if (a.dtype, a.rank) != (b.dtype, b.rank) or (self.ev.precautions.keeps_orders and a.order != b.order):
            return False
        known = [pair for pair in zip(a.dims, b.dims, strict=True) if not any(map(self._is_hidden, pair))]
        return self.elastic or self.trace.same_dims([x for x, _ in known], [y for _, y in known])

    def _join(self, values: Sequence[Any]) -> Encoding:
        first = values[0]
        if isinstance(first, Mixed) or kind_of(first):
            return packing.join_numbers(values)
        if isinstance(first, Array):
            if self._need_their_bases(values):
                return self._with_base(values)
            if not self._has_to_stay_a_view(first):
                if not self._may_stay_views(values):
                    return self._arrays(values)
                self.ev.state.has_carried_views = True
            return self._views(values)
        if (structure := structure_of(first)) is None:
            raise IrregularError("it is an object made inside a loop or branch")
        columns = zip(*map(packing.members_of, values), strict=True)
        return packing.Container(structure, [self.encoding_of(column) for column in columns], first)

    def _fixed(self, extents: Sequence[Size]) -> Size | None:
        """The size that they all are, if it can be named outside the region."""
        if any(map(self._is_hidden, extents)) or not all(self.trace.same_dims(extents[:1], [x]) for x in extents):
            return None
        # An arm may know that `n - 2` is no less than 0. A path where the array is dead needs one of that size too.
        with self.ev.graph.inside(self._outside):
            return None if self.trace.decide(extents[0]) is False else self.ev.graph.normal(extents[0])

    def _arrays(self, arrays: Sequence[Array]) -> Encoding:
        first, order = arrays[0], arrays[-1].order
        if not first.dtype.isnative:
            raise IrregularError("it is a byte-swapped array")
        dims = tuple(map(self._fixed, zip(*(array.dims for array in arrays), strict=True)))
        self.trace.has_merged_orders |= any(array.order != order for array in arrays)
        has_one_layout = all(map(_lies_densely, arrays))
        if all(extent is not None for extent in dims):
            return packing.Arrays(TensorType(first.element, first.dims), order, has_one_layout)
        return packing.Padded(first.element, dims, order, has_one_layout, self.location, self.ev.capacities)

    def _views(self, arrays: Sequence[Array]) -> Encoding:
        if not self._are_one_family(arrays):
            raise IrregularError("it is a view of a kind that depends on the path taken")
        columns = zip(*(array.bounds for array in arrays), strict=True)
        numbers = [None if len(set(column)) > 1 or self._is_hidden(column[0]) else column[0] for column in columns]
        return packing.Views(arrays[0].family, numbers, arrays[0])

    def _with_base(self, views: Sequence[Array]) -> Encoding:
        base = self.encoding_of([view.whole for view in views])
        if len(set(map(packing.form_of, views))) > 1 or isinstance(base, packing.Union):
            raise IrregularError("it is a view of a kind that depends on the path taken")
        columns = list(zip(*map(packing.sizes_of, views), strict=True))
        sizes = [columns.index(x) if len(set(x)) > 1 or self._is_hidden(x[0]) else x[0] for x in columns]
        return packing.WithBase(packing.form_of(views[0]), base, sizes, views[0])


def _lies_densely(array: Array) -> bool:
    has_gaps = array.input is not None and array.input.has_gaps
    return array.buffer.has_one_layout and not has_gaps and array.is_plainly_dense
