"""Lowers object shapes to nodes, each to one `Members` node or a few."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from formcast.ir.builders import either
from formcast.ir.nodes import Choice, Concat, Difference, Members, Node, Repeat, Terminal
from formcast.schema import strings
from formcast.schema.containers import intersect_objects, value_of
from formcast.schema.shapes import KeyRule, Object, String
from formcast.schema.spelling import CHARACTER, counts, quoted
from formcast.schema.terms import ANYTHING, NO_VALUE, AllOf, Term, all_of, both, negate

if TYPE_CHECKING:
    from formcast.schema.lower import Lowering

_MAX_REGIONS = 128
_MAX_VARIANTS = 64

ANY_KEY = Terminal(Concat((Repeat(CHARACTER), b'"')))


class _Region(NamedTuple):
    """A set of unlisted keys that share one schema for their values."""

    keys: Term
    value: Term
    invited: bool = False


class _MembersPlan(NamedTuple):
    """The parts of one `Members` node."""

    listed: list[Node]
    required: list[int]
    keys: list[Node]
    """The keys that no unlisted member may have."""
    regions: list[_Region]
    min: int
    max: int | None


_ALL_KEYS = _Region(ANYTHING, ANYTHING)


def lower(shapes: list[Object], lowering: Lowering) -> list[Node]:
    """Nodes whose union is the objects of `shapes`."""
    if not lowering.options.extra_keys:
        # Extra keys are left out only where the object can do without them.
        nodes = [node for s in shapes for node in _Builder(s, lowering, s.lists_properties).nodes()]
        if nodes:
            return nodes
    return [node for shape in shapes for node in _Builder(shape, lowering, False).nodes()]


class _Builder:
    def __init__(self, shape: Object, lowering: Lowering, closed: bool) -> None:
        self._shape, self._lowering, self._algebra = shape, lowering, lowering.algebra
        self._closed = closed
        self._names = {**shape.properties, **shape.required}
        self._special = shape.incidental
        """The names that a `KeyRule` or a negation also constrains, beyond `properties`."""
        for entry in shape.every + shape.some:
            if unknown := entry.exempt.difference(self._names):
                self._names.update(dict.fromkeys(sorted(unknown)))
                self._special |= unknown
        for entry in shape.every:
            if len(entry.exempt) < len(self._names):
                self._algebra.spend(len(self._names) // 8)
                self._special |= self._names.keys() - entry.exempt
        self._regions = self._partition() if shape.every else [] if closed else [_ALL_KEYS]

    def nodes(self) -> list[Node]:
        if not self._shape.some:
            return self._nodes(self._shape, ())
        return [node for variant in self._variants() for node in self._nodes(*variant)]

    def _partition(self) -> list[_Region]:
        regions = [_ALL_KEYS]
        for keys, _, value, invites in self._shape.every:
            if value is ANYTHING and not self._closed:
                continue
            if keys is ANYTHING and value is NO_VALUE:
                return []
            split = []
            for old in regions:
                self._algebra.spend(4)
                inside = _Region(
                    both(old.keys, keys), both(old.value, value), old.invited or invites
                )
                if keys is ANYTHING:
                    split.append(inside)
                    continue
                sides = (_Region(both(old.keys, negate(keys)), old.value, old.invited), inside)
                split += (s for s in sides if s.value is not NO_VALUE and self._has_keys(s.keys))
            if len(split) > _MAX_REGIONS:
                self._lowering.note("keys that match several of these patterns may be left out")
                split.sort(key=lambda region: isinstance(region.value, AllOf))
            regions = split[:_MAX_REGIONS]
        return [region for region in regions if region.invited] if self._closed else regions

    def _has_keys(self, keys: Term) -> bool:
        shapes = self._key_shapes(keys)
        # The kernel drops empty regions anyway, so test for them only where they would multiply.
        if len(self._shape.every) <= 3 or all(len(shape.within) < 2 for shape in shapes):
            return bool(shapes)
        self._algebra.spend(sum(50 + 10 * (len(s.within) + len(s.outside)) for s in shapes))
        return not self._algebra.is_empty(either([strings.content(shape) for shape in shapes]))

    def _key_shapes(self, keys: Term) -> list[String]:
        return [shape for shape in self._algebra.form(keys) if isinstance(shape, String)]

    def _value(self, shape: Object, name: str) -> Term:
        if self._closed and self._is_extra(name):
            return NO_VALUE
        return value_of(shape, name, self._algebra)

    def _is_extra(self, name: str) -> bool:
        shape = self._shape
        if name not in shape.incidental and (name in shape.properties or name in shape.required):
            return False
        return not any(e.invites and self._covers(e, name) for e in shape.every)

    def _covers(self, entry: KeyRule, name: str) -> bool:
        return name not in entry.exempt and self._algebra.admits(entry.keys, name)

    def _variants(self) -> list[tuple[Object, tuple[_Region, ...]]]:
        """The ways to meet the rules in `shape.some`: by listed keys, or unlisted *slots*."""
        variants: list[tuple[Object, tuple[_Region, ...]]] = [(replace(self._shape, some=()), ())]
        for need in self._shape.some:
            variants = [new for old in variants for new in self._provide(need, *old)]
            if len(variants) > _MAX_VARIANTS:
                self._lowering.note("a negation can hold in too many ways; only some are generated")
                del variants[_MAX_VARIANTS:]
        return variants

    def _provide(
        self, need: KeyRule, shape: Object, slots: tuple[_Region, ...]
    ) -> Iterator[tuple[Object, tuple[_Region, ...]]]:
        algebra = self._algebra
        algebra.spend(len(self._names))
        names = [name for name in self._names if self._covers(need, name)]
        if need.value is ANYTHING and any(name in shape.required for name in names):
            yield shape, slots
            return
        absent: dict[str, Term] = {}
        for name in names:
            if self._value(shape, name) is not NO_VALUE:
                witness = Object({**absent, name: need.value}, {name: None})
                if (variant := intersect_objects(shape, witness, algebra)) is not None:
                    yield variant, slots
                if need.value is ANYTHING:
                    absent[name] = NO_VALUE
        fresh = _Region(all_of(negate(slot.keys) for slot in slots), ANYTHING)
        for index, old in enumerate((*slots, fresh)):
            slot = _Region(both(old.keys, need.keys), both(old.value, need.value))
            if self._pieces(slot):
                yield shape, (*slots[:index], slot, *slots[index + 1 :])

    def _pieces(self, slot: _Region) -> list[_Region]:
        pieces = (
            _Region(both(r.keys, slot.keys), both(r.value, slot.value)) for r in self._regions
        )
        return [
            p
            for p in pieces
            if self._key_shapes(p.keys) and not self._algebra.has_no_value(p.value)
        ]

    def _nodes(self, shape: Object, slots: tuple[_Region, ...]) -> list[Node]:
        lowering, colon = self._lowering, self._lowering.punctuation.colon
        self._algebra.spend(len(self._names) + sum(map(len, self._names)) // 64)
        properties, special = shape.properties, self._special
        listed: list[Node] = []
        required: list[int] = []
        keys: list[Node] = []
        for name in self._names:
            key = quoted(name)[1:]
            keys.append(key)
            value = self._value(shape, name) if name in special else properties.get(name, ANYTHING)
            if name in shape.required:
                if value is NO_VALUE:
                    return []
                required.append(len(listed))
            if value is not NO_VALUE:
                listed.append(Concat((key, colon, lowering.node(value))))
        plan = _MembersPlan(listed, required, keys, self._regions, shape.min, shape.max)
        return self._with_slots(plan, slots) if slots else self._members(plan)

    def _with_slots(self, plan: _MembersPlan, slots: tuple[_Region, ...]) -> list[Node]:
        """Objects that have an unlisted member for each slot."""
        nodes = []
        if len(slots) == 1 and len(plan.required) == len(plan.listed):
            # If every unlisted member fits the slot, a higher minimum count is enough to force one.
            fewest = max(plan.min, len(plan.listed) + 1)
            nodes = self._members(plan._replace(regions=self._pieces(slots[0]), min=fewest))
            if all(self._lies_within(region, slots[0]) for region in plan.regions):
                return nodes
        self._lowering.note("of the unlisted keys that a negation asks for, only one may appear")
        listed, required, regions = [*plan.listed], [*plan.required], plan.regions
        for slot in slots:
            required.append(len(listed))
            listed.append(either([Concat(self._free(p, plan.keys)) for p in self._pieces(slot)]))
            regions = [r._replace(keys=both(r.keys, negate(slot.keys))) for r in regions]
        regions = [region for region in regions if self._key_shapes(region.keys)]
        plan = plan._replace(listed=listed, required=required, regions=regions)
        return nodes + self._members(plan)

    def _lies_within(self, region: _Region, slot: _Region) -> bool:
        other_values = both(region.value, negate(slot.value))
        other_keys = both(region.keys, negate(slot.keys))
        return self._algebra.has_no_value(other_values) and not self._key_shapes(other_keys)

    def _members(self, plan: _MembersPlan) -> list[Node]:
        listed, required, keys, regions, fewest, most = plan
        if most is not None and max(fewest, len(required)) > most:
            return []
        if most == len(required):
            regions = []
        if fewest > len(listed) and not regions:
            return []
        marks = self._lowering.punctuation
        members = Members(
            tuple(listed),
            tuple(required),
            tuple([self._free(region, keys) for region in regions]),
            marks.first_key,
            marks.next_key,
            *counts(fewest, most),
            ordered=self._lowering.options.ordered,
            open_ended=len(regions) == 1 and regions[0].keys is ANYTHING,
        )
        return [Concat((b"{", members, marks.close_object))]

    def _free(self, region: _Region, taken: list[Node]) -> tuple[Node, Node]:
        """An unlisted member's nodes: its key after the opening quote, and the rest."""
        key: Node = ANY_KEY
        if region.keys is not ANYTHING:
            shapes = self._key_shapes(region.keys)
            for caveat in chain.from_iterable(strings.caveats(s, self._algebra) for s in shapes):
                self._lowering.note(caveat)
            if region.keys in self._algebra.truncated:
                self._lowering.note("its key names overlap in too many ways; some are left out")
            key = Terminal(Concat((either([strings.content(shape) for shape in shapes]), b'"')))
        if taken:
            key = Difference(key, Choice(tuple(taken)))
        return key, Concat((self._lowering.punctuation.colon, self._lowering.node(region.value)))
