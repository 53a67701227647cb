"""Finds the numbers that a loop only joins its trips' terms to, so that no term depends on another trip.

For integers, any order of the trips gives the same total. A float sum has to keep its order.
"""

from __future__ import annotations

from collections import Counter

from fuseir.ir.core import Op, OpDef, Region, Trait, Value
from fuseir.ops import elementwise as ops
from fuseir.ops import sources
from fuseir.ops.reductions import identity_of

_JOINS = {op: op for op in (ops.add, ops.minimum, ops.maximum, ops.or_, ops.xor)} | {ops.sub: ops.add}
_IS_LARGER = {ops.gt: True, ops.ge: True, ops.lt: False, ops.le: False}


def combiner_of(loop: Op, slot: int) -> OpDef | None:
    """The op that joins the totals of two runs of trips, if the carried value is such a total."""
    body = loop.regions[-1]
    total, chain = body.params[slot], _Chain(body.params[slot])
    if total.shape or not chain.follow(body) or chain.slots(body.results) != [slot]:
        return None
    if len(chain.combiners) != 1 or not chain.tests.isdisjoint(body.results):
        return None
    (combiner,) = chain.combiners
    is_ordered_sum = total.type.dtype.kind == "f" and combiner is ops.add and chain.has_one_term
    return combiner if total.type.dtype.kind in "biu" or is_ordered_sum else None


def latch_of(loop: Op, slot: int) -> OpDef | None:
    """For a value that trips never read, and only ever set to one constant: the op that prefers that to its identity.

    Such is `found = True`, and the tag of a total that starts as a Python number.
    """
    body, dtype = loop.regions[-1], loop.results[slot].type.dtype
    inner, constants = set(body.walk()), set[int]()
    links, chain = Counter([body.results[slot]]), [body.params[slot], body.results[slot]]
    seen = {body.params[slot]}
    for value in chain:
        op = value.op
        if value in seen or not op:
            continue
        seen.add(value)
        if op.definition is sources.constant and not value.shape and dtype.kind in "biu":
            constants.add(int(op.attrs["value"]))
            continue
        at = op.results.index(value)
        if op not in inner or not (op.regions or op.definition in (ops.copy, ops.where)) or op.attrs.get("until") == at:
            return None
        if op.has(Trait.LOOP):
            seen.update(region.params[at] for region in op.regions)
            before = [op.operands[at], op.regions[-1].results[at]]
        else:
            before = [region.results[at] for region in op.regions] or list(op.operands[op.definition is ops.where :])
        links.update(before)
        chain += before
    uses = Counter([*body.results, *(x for op in inner for x in (*op.operands, *_yielded(op)))])
    varying = (value for value in seen if not (value.op and value.op.definition is sources.constant))
    if len(constants) != 1 or not seen.issuperset(chain) or any(uses[value] != links[value] for value in varying):
        return None
    return ops.minimum if constants == {identity_of(ops.maximum.name, dtype)} else ops.maximum


def _yielded(op: Op) -> list[Value]:
    return [value for region in op.regions for value in region.results]


class _Chain:
    """The values that are the total so far. Nothing but the next of them may depend on one."""

    def __init__(self, first: Value) -> None:
        self.members = {first}
        self.tests: set[Value] = set()  # comparisons of a member with a term
        self.combiners: set[OpDef] = set()
        self.joins, self.is_in_loop = 0, False

    @property
    def has_one_term(self) -> bool:
        """At most, on each trip."""
        return self.joins == 1 and not self.is_in_loop

    def slots(self, values: tuple[Value, ...]) -> list[int]:
        return [at for at, value in enumerate(values) if value in self.members]

    def follow(self, region: Region) -> bool:
        return all(map(self._passes_on, region.ops))

    def _passes_on(self, op: Op) -> bool:
        if self.members.isdisjoint(op.inputs) and self.tests.isdisjoint(op.inputs):
            return True
        if op.regions:
            return self.tests.isdisjoint(op.inputs) and self._through_regions(op)
        definition, slots = op.definition, self.slots(op.operands)
        if definition in _IS_LARGER and len(slots) == 1:
            self.tests.add(op.result)
            return True
        if not self.tests.isdisjoint(op.operands):
            return self._chooses_extreme(op)
        if definition in _JOINS and (slots == [0] or (slots == [1] and definition is not ops.sub)):
            self.combiners.add(_JOINS[definition])
            self.joins += 1
        elif not (definition is ops.copy or (definition is ops.where and slots == [1, 2])):
            return False
        self.members.add(op.result)
        return True

    def _chooses_extreme(self, op: Op) -> bool:
        test, *arms = op.operands
        if op.definition is not ops.where or test not in self.tests or not test.op:
            return False
        if tuple(arms) not in (test.op.operands, test.op.operands[::-1]):
            return False
        takes_larger = _IS_LARGER[test.op.definition] == (arms[0] is test.op.operands[0])
        self.combiners.add(ops.maximum if takes_larger else ops.minimum)
        self.members.add(op.result)
        return True

    def _through_regions(self, op: Op) -> bool:
        carried = self.slots(op.operands)
        if (carried and not op.has(Trait.LOOP)) or op.attrs.get("until") in carried:
            return False
        if op.has(Trait.LOOP) and any(not self.members.isdisjoint(region.captures) for region in op.regions):
            return False
        self.is_in_loop |= op.has(Trait.LOOP)
        self.members.update(region.params[at] for region in op.regions for at in carried)
        if not all(self.follow(region) and self.tests.isdisjoint(region.results) for region in op.regions):
            return False
        *others, last = (self.slots(region.results) for region in op.regions)
        self.members.update(op.results[at] for at in last)
        return (last == carried and not any(others)) if op.has(Trait.LOOP) else others == [last]
