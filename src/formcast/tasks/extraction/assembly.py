"""`Assembly`: puts one text's answer together from the candidates for each slot."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.answers.containers import cut_to_max_items, label_list, record_of
from formcast.tasks.extraction.candidates import Candidate, TextCandidates
from formcast.tasks.extraction.profile import Profile
from formcast.tasks.extraction.rows import LinkFeatures, classes_of
from formcast.tasks.learning.arrays import sigmoid, softmax
from formcast.tasks.learning.linear import LinearModel
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.texts.spans import Span, overlaps_any

_MIN_ITEM_PROBABILITY = 0.35
"""A span this likely goes into its list. The best threshold for F1 is below a half."""
_ABSENT_DISCOUNT = 0.3
"""A field is left empty only if its best value is less than this times as likely as "absent"."""
_MIN_ROW_PROBABILITY = 0.08  # A row is dropped if it is less likely to be wholly right.
_MIN_ALTERNATIVE = 0.1  # A runner-up this likely is given among a field's `alternatives`.


class Assembly:
    def __init__(
        self,
        root: Slot,
        profile: Profile,
        linkers: Mapping[str, Ranker],
        row_classifiers: Mapping[str, LinearModel],
        found: TextCandidates,
    ) -> None:
        self._root, self._profile, self._found = root, profile, found
        self._linkers, self._row_classifiers = linkers, row_classifiers
        self._anchors, self._completeness = self._choose_anchors()

    def answer(self) -> Answer:
        """The slots that are not in the profile are `UNKNOWN`."""
        slots = [slot for slot in self._root.outer_slots() if slot.pointer in self._profile.slots]
        values = self._single_values([slot for slot in slots if slot.kind is Kind.SPAN])
        for slot in (slot for slot in slots if slot.is_list):
            items = [item for _, item in self._items(slot)]
            values[slot.pointer] = self._list(slot, items, self._completeness[self._anchor(slot)])
        return record_of(self._root, values)

    def _single_values(self, slots: Sequence[Slot]) -> dict[str, Answer]:
        """The most confident field chooses first. The others then avoid its words."""
        candidates, taken = self._found.by_slot, dict[str, Span]()
        may_overlap = {frozenset(pair) for pair in self._profile.overlapping}
        optional = [s for s in self._root.walk() if s.kind is Kind.RECORD and s.may_be_absent]
        in_optional_record = {field for record in optional for field in record.own_fields()}

        def best_probability(slot: Slot) -> float:
            return max((option.probability for option in candidates[slot.pointer]), default=0)

        values = {}
        for slot in sorted(slots, key=best_probability, reverse=True):
            barred = [taken[other] for other in taken if {other, slot.pointer} not in may_overlap]
            own = candidates[slot.pointer]
            free = [option for option in own if not overlaps_any(option.span, barred)]
            may_be_absent = slot.may_be_absent or slot in in_optional_record
            value = self._single_value(slot, free if may_be_absent else free or own, may_be_absent)
            values[slot.pointer] = value
            if value.span:
                taken[slot.pointer] = value.span
        return values

    def _single_value(
        self, slot: Slot, options: Sequence[Candidate], may_be_absent: bool
    ) -> Answer:
        """A value that the text states several times has the sum of its spans' probabilities."""
        totals: dict[object, float] = defaultdict(float)
        for option in options:
            totals[option.value] += option.probability
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        absent = self._found.absent[slot.pointer]
        default = self._profile.slots[slot.pointer].default
        seems_absent = not ranked or totals[ranked[0]] < _ABSENT_DISCOUNT * absent
        if seems_absent and (may_be_absent or default is not None):
            return Answer(default, absent)
        if not ranked:
            return UNKNOWN
        best = next(option for option in options if option.value == ranked[0])
        alternatives = tuple(value for value in ranked[1:] if totals[value] >= _MIN_ALTERNATIVE)
        return replace(best.answer(totals[best.value]), alternatives=alternatives)

    def _anchor(self, slot: Slot) -> str:
        """The slot that has a span for each item of a list. A list of spans is its own anchor."""
        return self._profile.slots[slot.pointer].anchor or slot.pointer

    def _choose_anchors(self) -> tuple[dict[str, list[Candidate]], dict[str, float]]:
        """For each anchor slot, its chosen spans, and the probability that none was missed."""
        lists = [slot for slot in self._root.walk() if slot.is_list and slot.has_spans]
        anchors = {self._anchor(slot) for slot in lists if slot.pointer in self._profile.slots}
        chosen: dict[str, list[Candidate]] = {anchor: [] for anchor in anchors}
        completeness = dict.fromkeys(anchors, 1.0)
        for group in self._profile.tagger_groups:
            options = [(p, c) for p in group if p in anchors for c in self._found.by_slot[p]]
            taken = bytearray(len(self._found.stated.text))
            for pointer, option in sorted(options, key=lambda pair: -pair[1].probability):
                start, end = option.span
                if any(taken[start:end]):
                    continue
                if option.probability >= _MIN_ITEM_PROBABILITY:
                    chosen[pointer].append(option)
                    taken[start:end] = b"\1" * (end - start)
                else:
                    completeness[pointer] *= 1 - option.probability
        return chosen, completeness

    def _items(self, slot: Slot) -> list[tuple[Candidate, Answer]]:
        """The anchor and the value of each item of a list, in the text's order."""
        anchors = sorted(self._anchors[self._anchor(slot)], key=lambda anchor: anchor.span)
        if slot.kind is Kind.SPANS or not anchors:
            return [(anchor, anchor.answer(anchor.probability)) for anchor in anchors]
        fields = [field for field in slot.own_fields() if field.pointer in self._profile.slots]
        columns = {field.pointer: self._column(slot, field, anchors) for field in fields}
        required = [f.pointer for f in slot.fields if f.kind is Kind.SPAN and not f.may_be_absent]
        items = []
        for index, anchor in enumerate(anchors):
            cells = {pointer: column[index] for pointer, column in columns.items()}
            is_whole = all(cells.get(pointer, UNKNOWN).content is not None for pointer in required)
            row = record_of(slot, cells)
            if is_whole and row.joint_confidence >= _MIN_ROW_PROBABILITY:
                items.append((anchor, row))
        return items

    def _column(self, rows: Slot, field: Slot, anchors: list[Candidate]) -> list[Answer]:
        """One field's value for each row."""
        if field.pointer == self._anchor(rows):
            return [anchor.answer(anchor.probability) for anchor in anchors]
        if field.kind is Kind.SPAN:
            return self._linked_spans(field, anchors)
        if field.kind in (Kind.LABEL, Kind.LABELS):
            return [self._label(field, anchor) for anchor in anchors]
        return self._nested_lists(field, anchors)

    def _linked_spans(self, field: Slot, anchors: list[Candidate]) -> list[Answer]:
        """The most confident row chooses first, and takes its span unless rows share this field."""
        profile, linker = self._profile.slots[field.pointer], self._linkers[field.pointer]
        spans = [anchor.span for anchor in anchors]
        links = LinkFeatures(self._found, spans, self._found.by_slot[field.pointer])
        options, features = zip(*map(links.options, spans), strict=True)
        ranked = [*map(linker.choice_probabilities, features)]
        may_be_absent = field.may_be_absent or profile.default is not None
        values, taken = {}, set[Span]()
        for row in sorted(range(len(anchors)), key=lambda row: -ranked[row].max()):
            *probabilities, absent = ranked[row].tolist()
            pairs = zip(options[row], probabilities, strict=True)
            free = {option: p for option, p in pairs if option.span not in taken}
            best = max(free, key=free.__getitem__, default=None)
            total = sum(p for option, p in free.items() if best and option.value == best.value)
            if best is None or (may_be_absent and total < absent):
                values[row] = Answer(profile.default, absent)
            else:
                values[row] = best.answer(total)
                if not profile.is_shared:
                    taken.add(best.span)
        return [values[row] for row in range(len(anchors))]

    def _nested_lists(self, field: Slot, anchors: list[Candidate]) -> list[Answer]:
        """Each item of a list within rows chooses its row."""
        items = self._items(field)
        parents = sorted(anchors, key=lambda anchor: -anchor.probability)
        links = LinkFeatures(self._found, [own_anchor.span for own_anchor, _ in items], parents)
        lists: dict[Candidate, list[Answer]] = {anchor: [] for anchor in anchors}
        for own_anchor, item in items:
            options, features = links.options(own_anchor.span)
            probabilities = self._linkers[field.pointer].choice_probabilities(features)[:-1]
            linked = replace(item, confidence=item.confidence * float(probabilities.max()))
            lists[options[probabilities.argmax()]].append(linked)
        return [self._list(field, lists[anchor], 1.0) for anchor in anchors]

    def _label(self, field: Slot, anchor: Candidate) -> Answer:
        if (classifier := self._row_classifiers.get(field.pointer)) is None:
            return UNKNOWN
        scores = classifier.scores(self._found.words.span_vector(anchor.span))
        if field.kind is Kind.LABELS:
            return label_list(field, classes_of(field), sigmoid(scores))
        probabilities = softmax(scores)
        return Answer(classes_of(field)[int(probabilities.argmax())], float(probabilities.max()))

    def _list(self, slot: Slot, items: list[Answer], completeness: float) -> Answer:
        profile = self._profile.slots[slot.pointer]
        if profile.deduplicates or slot.view.main.get("uniqueItems") is True:
            items = _deduplicated(items)
        if not items and profile.default is None:
            return Answer(None, completeness)
        return cut_to_max_items(Answer(items, completeness), slot.view)


def _deduplicated(items: Sequence[Answer]) -> list[Answer]:
    """Keeps the first of equal items. Each repeat raises its confidence."""
    equal = defaultdict(list)
    for item in items:
        equal[json.dumps(item.value, default=str)].append(item)
    kept = []
    for first, *others in equal.values():
        if others and not first.members:
            # Repeats are not independent evidence, so we go halfway from the best to the product.
            errors = [1 - item.confidence for item in (first, *others)]
            first = replace(first, confidence=1 - math.sqrt(min(errors) * math.prod(errors)))
        kept.append(first)
    return kept
