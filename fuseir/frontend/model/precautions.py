"""What a trace can do differently, where the usual way fails or would not serve its caller."""

from __future__ import annotations

from dataclasses import dataclass

from fuseir.errors import Location


@dataclass(frozen=True)
class Precautions:
    """Ways of tracing that give worse code or more variants, for when the usual ones fail."""

    assumes_trips: bool = False  # a guard says whether a loop runs at all, so that fewer arrays may alias
    keeps_views: bool = False  # a region hands back a view of an input as a view, and not as a copy
    keeps_all_views: bool = False  # and so a view of any array from before it
    carries_bases: bool = False  # a region hands back any view with the array that it is a view of
    copies_views: bool = False  # regions and lists hold copies of the other views, even of one array
    itemises_lists: bool = False  # each number in a short or nested list from outside is an input of its own
    keeps_orders: bool = False  # arrays of two memory orders are not merged into one
    unrolls_lists: bool = False  # no list has a run-time length
    splits_empty_lists: bool = False  # `np.array` of a list that may be empty is a choice, and needs no replay
    fixes_capacities: bool = False  # a call starts again if one proves too small
    prefers_regions: bool = False  # a loop is unrolled only if it has to be
    is_exact: bool = False  # what compiles only with a known difference from NumPy is a break
    adapts: bool = True  # else times are constants, and the objects of pandas and xarray are traced as any others
    tracked_iterators: frozenset[Location | None] = frozenset()  # where those that are used again are made


NO_PRECAUTIONS = Precautions()
