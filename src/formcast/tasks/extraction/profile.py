"""`Profile`: what the examples show about each slot, before anything is fitted.

The type says that `total` is a number. Only the examples say whether the text states it or it has
to be worked out, and whether a name that occurs three times is listed once or three times.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

from formcast import limits
from formcast.errors import LimitError
from formcast.tasks.alignment.aligner import align
from formcast.tasks.alignment.stated_values import (
    StatedValues,
    conventions_of,
    is_repeating_decimal,
)
from formcast.tasks.answers.answer import Answer
from formcast.tasks.examples import CheckedExample
from formcast.tasks.mentions import Conventions
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import PARSED_TYPES, as_number
from formcast.tasks.texts.spans import Span, overlaps_any

_MIN_STATED, _MIN_COVERED = 0.2, 0.8
"""A slot is extracted if a fifth of its values are stated, and four fifths stated or default."""
_MIN_DEFAULTS = 3
"""How often a value must occur with no span to become the slot's default."""
_MIN_ANCHORED = 0.5
"""The share of rows in which a field must have a span of its own, to be their anchor."""
_OFTEN = 0.1
"""What happens in this share of the cases is taken for a rule, and not for a labelling error."""


class AlignedExample(NamedTuple):
    stated: StatedValues
    answer: Answer
    """The right answer, with a span for each value that the text states."""
    given_spans: Mapping[str, Span]


@dataclass(frozen=True)
class SlotProfile:
    default: Any = None
    """The slot's value where the text states none, such as a quantity of 1, or an empty list."""
    deduplicates: bool = False
    """Whether an item that the text has several times is listed once."""
    is_shared: bool = False
    """Whether several rows take this field from the same span, as facts about one person do."""
    joins_lines: bool = False
    """Whether a string has a space where the text breaks its line."""
    decimals: int | None = None
    """How far a fraction such as a third is rounded."""
    anchor: str | None = None
    """For a list of rows, the pointer of the field that marks each row, such as its name."""


@dataclass(frozen=True)
class Profile:
    conventions: Conventions
    slots: dict[str, SlotProfile]
    """The slots that are extracted, by pointer. Any other is classified or generated."""
    single_span_slots: list[str]
    """The slots that have one span in a text."""
    overlapping: list[tuple[str, str]]
    """The pairs of single-span slots that may share words, as a name and a surname do."""
    tagger_groups: list[list[str]]
    """The slots that have any number of spans, in groups whose spans do not overlap."""


def profile_examples(
    root: Slot, examples: Sequence[CheckedExample]
) -> tuple[Profile, list[AlignedExample]]:
    """Finds each example's values in its text, and profiles the slots. This needs no model."""
    conventions, aligned = conventions_of(examples, root.view), []
    for example in examples:
        stated = StatedValues(example.document.text, conventions)
        answer = align(Answer.of(example.value), root.view, stated, example.spans)
        aligned.append(AlignedExample(stated, answer, example.spans))

    outer = [slot for slot in root.outer_slots() if slot.has_spans]
    profiles: dict[str, SlotProfile] = {}
    for slot in outer:
        profiles |= _slot_profiles(slot, aligned)
    if len(profiles) > limits.MAX_LEARNED_FIELDS:
        raise LimitError(
            f"a task learns at most {limits.MAX_LEARNED_FIELDS} fields from examples "
            f"(MAX_LEARNED_FIELDS), not {len(profiles):,}: split the type into several tasks"
        )
    leaves = [s for s in root.walk() if s.pointer in profiles and s.kind in (Kind.SPAN, Kind.SPANS)]
    # Whoever wrote the examples kept to one rule, so all lists of strings count together.
    lists = [slot for slot in leaves if slot.is_list and slot.item.value_type not in PARSED_TYPES]
    if _deduplicates([(slot, slot.fact_pointer) for slot in lists], aligned):
        for slot in lists:
            profiles[slot.pointer] = replace(profiles[slot.pointer], deduplicates=True)

    spans = {s.pointer: [e.answer.spans_at(s.fact_pointer) for e in aligned] for s in leaves}
    single = [slot.pointer for slot in leaves if not slot.is_list and slot in outer]
    overlapping = [(a, b) for a, b in combinations(single, 2) if _overlap_rate(spans[a], spans[b])]
    groups = _tagger_groups({p: found for p, found in spans.items() if p not in single})
    return Profile(conventions, profiles, single, overlapping, groups), aligned


def _tagger_groups(spans: Mapping[str, list[list[Span]]]) -> list[list[str]]:
    """A tagger gives a word one tag, so slots whose spans often overlap need separate taggers."""
    groups: list[list[str]] = []
    for pointer in spans:
        for group in groups:
            if all(_overlap_rate(spans[pointer], spans[other]) < _OFTEN for other in group):
                group.append(pointer)
                break
        else:
            groups.append([pointer])
    return groups


def _slot_profiles(slot: Slot, examples: Sequence[AlignedExample]) -> dict[str, SlotProfile]:
    """The profiles of `slot` and the slots within it. Empty if it cannot be extracted."""
    if slot.kind in (Kind.LABEL, Kind.LABELS):
        return {slot.pointer: SlotProfile(_default(slot, examples) if slot.is_list else None)}
    if slot.kind in (Kind.SPAN, Kind.SPANS):
        return {slot.pointer: profile} if (profile := _span_profile(slot, examples)) else {}
    fields: dict[str, SlotProfile] = {}
    for field in slot.own_fields():
        fields |= _slot_profiles(field, examples)
    if (anchor := _anchor(slot, fields, examples)) is None:
        return {}
    deduplicates = anchor.view.value_type not in PARSED_TYPES and _deduplicates(
        [(anchor, slot.fact_pointer)], examples, min_cases=len(examples) // 4
    )
    own = SlotProfile(_default(slot, examples), deduplicates, anchor=anchor.pointer)
    return {slot.pointer: own, **fields}


def _span_profile(slot: Slot, examples: Sequence[AlignedExample]) -> SlotProfile | None:
    default = _default(slot, examples)
    values = [
        (example.stated, leaf)
        for example in examples
        for leaf in example.answer.select(slot.fact_pointer)
        if leaf.content is not None
    ]
    found = [(stated, leaf, leaf.span) for stated, leaf in values if leaf.span]
    covered = sum(bool(leaf.span) or leaf.content == default for _, leaf in values)
    is_rare = len(found) < _MIN_STATED * len(values) or covered < _MIN_COVERED * len(values)
    if is_rare and slot.item.value_type != "quote":
        return None
    wrapped = [leaf for stated, leaf, span in found if "\n" in stated.text[slice(*span)]]
    keeps_breaks = any("\n" in str(leaf.content) for leaf in wrapped)
    repeats = len(found) - len({(stated, span) for stated, _, span in found})
    return SlotProfile(
        default,
        is_shared=repeats > _OFTEN * len(found),
        joins_lines=slot.item.value_type == "string" and not keeps_breaks,
        decimals=max((_decimals(stated, leaf) for stated, leaf, _ in found), default=0) or None,
    )


def _default(slot: Slot, examples: Sequence[AlignedExample]) -> Any:
    """The commonest of the values that have no span. For a list, it is null or the empty list."""
    members = [member for example in examples for member in example.answer.select(slot.pointer)]
    if slot.is_list:
        contents = [member.content for member in members]
        return None if slot.may_be_absent and contents.count(None) > contents.count([]) else []
    unstated = Counter(json.dumps(member.value) for member in members if not member.span)
    [(value, count)] = unstated.most_common(1) or [("null", 0)]
    return json.loads(value) if count >= max(_MIN_DEFAULTS, unstated.total() / 2) else None


def _decimals(stated: StatedValues, leaf: Answer) -> int:
    """2 if an example has 0.33 where its text has 1/3. It is 0 for a value that is not rounded."""
    number = as_number(leaf.content)
    if not isinstance(number, float) or is_repeating_decimal(number) or leaf.span is None:
        return 0
    is_rounded = any(map(is_repeating_decimal, stated.readings(leaf.span, "number")))
    return len(str(number).partition(".")[2]) if is_rounded else 0


def _anchor(
    rows: Slot, fields: Mapping[str, SlotProfile], examples: Sequence[AlignedExample]
) -> Slot | None:
    """Of the fields with about the most spans, the one that varies most: a name before a price."""
    answers = [example.answer for example in examples]
    total = sum(len(answer.select(rows.fact_pointer)) for answer in answers)
    counts = {
        field: sum(len(set(answer.spans_at(field.pointer))) for answer in answers)
        for field in rows.own_fields()
        if field.kind is Kind.SPAN and field.pointer in fields
    }
    enough = max(0.97 * max(counts.values(), default=0), _MIN_ANCHORED * total)

    def variety(field: Slot) -> tuple[bool, int]:
        values = {leaf.content for answer in answers for leaf in answer.select(field.pointer)}
        return field.view.value_type not in PARSED_TYPES, len(values)

    return max((field for field in counts if counts[field] >= enough), key=variety, default=None)


def _deduplicates(
    lists: Sequence[tuple[Slot, str]], examples: Sequence[AlignedExample], min_cases: int = 0
) -> bool:
    """Whether the examples list a string once where their text repeats it.

    Each of `lists` is a slot of strings, and the pointer of the list items that hold them.
    """
    listed_once = listed_again = 0
    for stated, answer, _ in examples:
        for slot, items in lists:
            counts = Counter(json.dumps(item.value) for item in answer.select(items))
            listed_again += sum(count > 1 for count in counts.values())
            strings = Counter(leaf.content for leaf in answer.select(slot.fact_pointer))
            for string, count in strings.items():
                listed_once += len(stated.spans_of(string, slot.item.value_type)) > count
    return listed_once >= max(min_cases, 2) and listed_again <= _OFTEN * listed_once


def _overlap_rate(first: Sequence[list[Span]], second: Sequence[list[Span]]) -> float:
    """From two slots' spans in each example: the share of the rarer slot's spans that overlap."""
    count = 0
    for spans, others in zip(first, second, strict=True):
        count += sum(overlaps_any(span, others) for span in spans)
    return count / max(min(sum(map(len, first)), sum(map(len, second))), 1)
