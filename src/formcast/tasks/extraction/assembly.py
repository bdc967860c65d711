"""Puts an answer together from the candidates for each slot."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.answers.containers import label_list, record_of, within_bounds
from formcast.tasks.extraction.candidates import Candidate, Found
from formcast.tasks.extraction.profile import Survey
from formcast.tasks.extraction.rows import Linker, classes_of
from formcast.tasks.learning.arrays import sigmoid, softmax
from formcast.tasks.learning.linear import LinearModel
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.texts.spans import Span, overlap

_MIN_ITEM_PROBABILITY = 0.35
"""Below a half, since F1 loses as much by an item that is missed as by one that is wrong."""
_ABSENT_DISCOUNT = 0.3
"""The same for a field: it is left out only if that is well likelier than its best value."""
_MIN_ROW_PROBABILITY = 0.08
_MIN_ALTERNATIVE = 0.1


class Assembly:
    """For one text."""

    def __init__(
        self,
        survey: Survey,
        linkers: Mapping[str, Ranker],
        row_labels: Mapping[str, LinearModel],
        found: Found,
    ) -> None:
        self._survey, self._habits, self._found = survey, survey.habits, found
        self._linkers, self._row_labels = linkers, row_labels

    def answer(self, root: Slot) -> Answer:
        """The slots that are not read from the text are `UNKNOWN`."""
        self._chosen, self._completeness = self._choose_items(root)
        slots = [slot for slot in root.outer_slots() if slot.pointer in self._habits]
        values = self._single_values([slot for slot in slots if slot.kind is Kind.SPAN], root)
        for slot in (slot for slot in slots if slot.is_list):
            items = [item for _, item in self._items(slot)]
            values[slot.pointer] = self._list(slot, items, self._completeness[self._marker(slot)])
        return record_of(root, values)

    def _single_values(self, slots: Sequence[Slot], root: Slot) -> dict[str, Answer]:
        """The surest field chooses first. The others then keep off its words."""
        candidates, taken = self._found.candidates, dict[str, Span]()
        may_overlap = {frozenset(pair) for pair in self._survey.overlapping}
        records = [it for it in root.walk() if it.kind is Kind.RECORD and it.may_be_absent]
        in_optional_record = {field for record in records for field in record.own_fields()}

        def best_probability(slot: Slot) -> float:
            return max((it.probability for it in candidates[slot.pointer]), default=0)

        values = {}
        for slot in sorted(slots, key=best_probability, reverse=True):
            closed = [span for its, span in taken.items() if {its, slot.pointer} not in may_overlap]
            own = candidates[slot.pointer]
            free = [it for it in own if not any(overlap(it.span, span) for span in closed)]
            may_be_absent = slot.may_be_absent or slot in in_optional_record
            value = self._single_value(slot, free if may_be_absent else free or own, may_be_absent)
            values[slot.pointer] = value
            if value.span:
                taken[slot.pointer] = value.span
        return values

    def _single_value(
        self, slot: Slot, options: Sequence[Candidate], may_be_absent: bool
    ) -> Answer:
        """A value that stands in several places has the sum of their probabilities."""
        by_value = defaultdict(list)
        for option in options:
            by_value[option.value].append(option)
        totals = {value: sum(it.probability for it in its) for value, its in by_value.items()}
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        absent, default = self._found.absent[slot.pointer], self._habits[slot.pointer].default
        seems_absent = not ranked or totals[ranked[0]] < _ABSENT_DISCOUNT * absent
        if seems_absent and (may_be_absent or default is not None):
            return Answer(default, absent)
        if not ranked:
            return UNKNOWN
        best, *others = ranked
        alternatives = tuple(value for value in others if totals[value] >= _MIN_ALTERNATIVE)
        return replace(by_value[best][0].answer(totals[best]), alternatives=alternatives)

    def _choose_items(self, root: Slot) -> tuple[dict[str, list[Candidate]], dict[str, float]]:
        """For each list, the spans that mark its items, and the probability that none is missed."""
        lists = [it for it in root.walk() if it.kind in (Kind.SPANS, Kind.ROWS)]
        markers = {self._marker(slot) for slot in lists if slot.pointer in self._habits}
        chosen: dict[str, list[Candidate]] = {marker: [] for marker in markers}
        completeness = dict.fromkeys(markers, 1.0)
        for group in self._survey.tagged:
            options = [(p, it) for p in group if p in markers for it in self._found.candidates[p]]
            taken = bytearray(len(self._found.stated.text))
            for pointer, option in sorted(options, key=lambda it: -it[1].probability):
                start, end = option.span
                if any(taken[start:end]):
                    continue
                if option.probability >= _MIN_ITEM_PROBABILITY:
                    chosen[pointer].append(option)
                    taken[start:end] = b"\1" * (end - start)
                else:
                    completeness[pointer] *= 1 - option.probability
        return chosen, completeness

    def _marker(self, slot: Slot) -> str:
        """The slot that has a span for each item of a list."""
        return self._habits[slot.pointer].anchor or slot.pointer

    def _items(self, slot: Slot) -> list[tuple[Candidate, Answer]]:
        """Each item of a list in the whole text, in order, after the span that marks it."""
        markers = sorted(self._chosen[self._marker(slot)], key=lambda it: it.span)
        if slot.kind is Kind.SPANS:
            return [(it, it.answer(it.probability)) for it in markers]
        rows: list[dict[str, Answer]] = [{} for _ in markers]
        fields = [field for field in slot.own_fields() if field.pointer in self._habits]
        for field in fields if markers else ():
            for row, value in zip(rows, self._column(slot, field, markers), strict=True):
                row[field.pointer] = value
        needed = [it.pointer for it in slot.fields if it.kind is Kind.SPAN and not it.may_be_absent]
        whole = [
            (marker, record_of(slot, row))
            for marker, row in zip(markers, rows, strict=True)
            if all(row.get(pointer, UNKNOWN).content is not None for pointer in needed)
        ]
        return [it for it in whole if it[1].joint_confidence >= _MIN_ROW_PROBABILITY]

    def _column(self, rows: Slot, field: Slot, anchors: list[Candidate]) -> list[Answer]:
        """One field's value for each row."""
        if field.pointer == self._marker(rows):
            return [anchor.answer(anchor.probability) for anchor in anchors]
        if field.kind is Kind.SPAN:
            return self._linked(field, anchors)
        if field.kind in (Kind.LABEL, Kind.LABELS):
            return [self._label(field, anchor) for anchor in anchors]
        return self._nested(field, anchors)

    def _linked(self, field: Slot, anchors: list[Candidate]) -> list[Answer]:
        """The surest link is made first. Its span is then taken, unless rows share this field."""
        habits, spans = self._habits[field.pointer], [anchor.span for anchor in anchors]
        linker = Linker(self._found, spans, self._found.candidates[field.pointer])
        choices = [linker.choices(span) for span in spans]
        ranked = [self._linkers[field.pointer].choice_probabilities(it) for _, it in choices]
        may_be_absent = field.may_be_absent or habits.default is not None
        values, taken = {}, set[Span]()
        for row in sorted(range(len(anchors)), key=lambda row: -ranked[row].max()):
            options, (*shares, absent) = choices[row][0], ranked[row].tolist()
            free = [it for it in zip(options, shares, strict=True) if it[0].span not in taken]
            best = max(free, key=lambda it: it[1], default=(None, 0))[0]
            share = sum(p for option, p in free if best and option.value == best.value)
            if best is None or (may_be_absent and share < absent):
                values[row] = Answer(habits.default, absent)
            else:
                values[row] = best.answer(share)
                taken |= set() if habits.is_shared else {best.span}
        return [values[row] for row in range(len(anchors))]

    def _nested(self, field: Slot, anchors: list[Candidate]) -> list[Answer]:
        """Each item of a list within rows chooses its row."""
        items = self._items(field)
        parents = sorted(anchors, key=lambda it: -it.probability)
        linker = Linker(self._found, [marker.span for marker, _ in items], parents)
        lists: dict[Candidate, list[Answer]] = {anchor: [] for anchor in anchors}
        for marker, item in items:
            options, features = linker.choices(marker.span)
            shares = self._linkers[field.pointer].choice_probabilities(features)[:-1]
            linked = replace(item, confidence=item.confidence * float(shares.max()))
            lists[options[shares.argmax()]].append(linked)
        return [self._list(field, lists[anchor], 1.0) for anchor in anchors]

    def _label(self, field: Slot, anchor: Candidate) -> Answer:
        if field.pointer not in self._row_labels:
            return UNKNOWN
        scores = self._row_labels[field.pointer].scores(self._found.words.span_vector(anchor.span))
        if field.kind is Kind.LABELS:
            return label_list(field, classes_of(field), sigmoid(scores))
        shares = softmax(scores)
        return Answer(classes_of(field)[int(shares.argmax())], float(shares.max()))

    def _list(self, slot: Slot, items: list[Answer], completeness: float) -> Answer:
        habits = self._habits[slot.pointer]
        if habits.lists_once or slot.view.main.get("uniqueItems") is True:
            items = _each_once(items)
        if not items and habits.default is None:
            return Answer(None, completeness)
        return within_bounds(Answer(items, completeness), slot.view)


def _each_once(items: Sequence[Answer]) -> list[Answer]:
    """The first of equal items stands for all, and is surer for each that bears it out."""
    equal = defaultdict(list)
    for item in items:
        equal[json.dumps(item.value, default=str)].append(item)
    kept = []
    for first, *others in equal.values():
        if others and not first.members:
            doubts = [1 - it.confidence for it in (first, *others)]
            first = replace(first, confidence=1 - math.sqrt(min(doubts) * float(np.prod(doubts))))
        kept.append(first)
    return kept
