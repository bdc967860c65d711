"""What the examples show about each slot, before anything is fitted.

The type says that `total` is a number. Only the examples say whether the text states it or it has
to be worked out, and whether a name that occurs three times is listed once or three times.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

from formcast.tasks.alignment.stated_values import MENTIONED, StatedValues, as_number, is_endless
from formcast.tasks.answers.answer import Answer
from formcast.tasks.mentions import Conventions
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.texts.spans import Span, overlap

_MIN_EXPLAINED = 0.8
"""A slot is read from the text if this share of its values is stated there, or is its default."""
_MIN_STATED = 0.2
_MIN_DEFAULTS = 3
_MIN_ANCHORED = 0.5
_OFTEN = 0.1
"""From this share of the cases on, something is a habit and no accident."""


class AlignedExample(NamedTuple):
    stated: StatedValues
    answer: Answer
    """With a span for each value that the text states."""
    given_spans: Mapping[str, Span]


@dataclass(frozen=True)
class Habits:
    """Of one slot that is read from the text."""

    default: Any = None
    """Its value where the text states none, such as a quantity of 1, or an empty list."""
    lists_once: bool = False
    """Whether an item that the text has several times is listed once."""
    is_shared: bool = False
    """Whether several rows take this field from the same span, as facts about one person do."""
    joins_lines: bool = False
    """Whether a string has a space where the text breaks its line."""
    decimals: int | None = None
    """How far a fraction such as a third is rounded."""
    anchor: str | None = None
    """For rows, the field that each row has a span of its own for."""


@dataclass(frozen=True)
class Survey:
    conventions: Conventions
    habits: dict[str, Habits]
    """By the slot's pointer. A slot that is not here is generated."""
    pointed: list[str]
    """The slots that have one span in a text."""
    overlapping: list[tuple[str, str]]
    """The pairs of those that may have the same words, as a name and a surname do."""
    tagged: list[list[str]]
    """The slots that have any number of spans, in groups whose spans do not overlap."""

    @classmethod
    def of(cls, root: Slot, examples: Sequence[AlignedExample], conventions: Conventions) -> Survey:
        outer = [it for it in root.outer_slots() if it.kind in (Kind.SPAN, Kind.SPANS, Kind.ROWS)]
        habits = {pointer: it for slot in outer for pointer, it in _habits_within(slot, examples)}
        read = [slot for slot in root.walk() if slot.pointer in habits]
        lists = [it for it in read if it.kind is Kind.SPANS and it.item.reading not in MENTIONED]
        # Whoever wrote the examples kept to one rule, so all lists of strings count together.
        if _lists_once([(it, it.fact_pointer) for it in lists], examples):
            habits |= {it.pointer: replace(habits[it.pointer], lists_once=True) for it in lists}

        pointed = [slot for slot in read if slot.kind is Kind.SPAN and slot in outer]
        tagged = [it for it in read if it.kind in (Kind.SPAN, Kind.SPANS) and it not in pointed]
        spans = {slot: [_spans(it.answer, slot) for it in examples] for slot in pointed + tagged}
        groups: list[list[Slot]] = []
        for slot in tagged:
            apart = (
                g for g in groups if all(_overlap(spans[slot], spans[it]) < _OFTEN for it in g)
            )
            if (group := next(apart, None)) is None:
                groups.append(group := [])
            group.append(slot)
        pairs = (it for it in combinations(pointed, 2) if _overlap(spans[it[0]], spans[it[1]]))
        return cls(
            conventions,
            habits,
            [slot.pointer for slot in pointed],
            [(one.pointer, other.pointer) for one, other in pairs],
            [[slot.pointer for slot in group] for group in groups],
        )


def within(rows: Slot, pointer: str) -> str:
    """A field's pointer, counted from its row."""
    return pointer.removeprefix(f"{rows.pointer}/*")


def _habits_within(slot: Slot, examples: Sequence[AlignedExample]) -> Iterator[tuple[str, Habits]]:
    """Those of a slot and of all within it, if it is read from the text."""
    if slot.kind in (Kind.LABEL, Kind.LABELS):
        yield slot.pointer, Habits(_default(slot, examples) if slot.is_list else None)
    elif slot.kind in (Kind.SPAN, Kind.SPANS):
        if habits := _span_habits(slot, examples):
            yield slot.pointer, habits
    elif slot.kind is Kind.ROWS:
        fields = dict(it for field in slot.own_fields() for it in _habits_within(field, examples))
        if anchor := _anchor(slot, fields, examples):
            once = anchor.view.reading not in MENTIONED and _lists_once(
                [(anchor, slot.fact_pointer)], examples, at_least=len(examples) // 4
            )
            yield slot.pointer, Habits(_default(slot, examples), once, anchor=anchor.pointer)
            yield from fields.items()


def _span_habits(slot: Slot, examples: Sequence[AlignedExample]) -> Habits | None:
    default = _default(slot, examples)
    values = [
        (it.stated, leaf)
        for it in examples
        for leaf in it.answer.select(slot.fact_pointer)
        if leaf.content is not None
    ]
    stated = [(text, leaf, leaf.span) for text, leaf in values if leaf.span]
    explained = sum(bool(leaf.span) or leaf.content == default for _, leaf in values)
    is_read = explained >= _MIN_EXPLAINED * len(values) and len(stated) >= _MIN_STATED * len(values)
    if not is_read and slot.item.reading != "quote":
        return None
    wrapped = [leaf for text, leaf, span in stated if "\n" in text.text[slice(*span)]]
    repeats = len(stated) - len({(text, span) for text, _, span in stated})
    return Habits(
        default,
        is_shared=repeats > _OFTEN * len(stated),
        joins_lines=slot.item.reading == "string"
        and not any("\n" in str(leaf.content) for leaf in wrapped),
        decimals=max((_decimals(*it) for it in stated), default=0) or None,
    )


def _default(slot: Slot, examples: Sequence[AlignedExample]) -> Any:
    """The commonest of the values that have no span: for a list, null or the empty list."""
    found = [member for it in examples for member in it.answer.select(slot.pointer)]
    if slot.is_list:
        nulls, empties = (
            sum(it.content is None for it in found),
            sum(it.content == [] for it in found),
        )
        return None if slot.may_be_absent and nulls > empties else []
    unstated = Counter(json.dumps(it.value) for it in found if not it.span)
    value, count = max(unstated.items(), key=lambda it: it[1], default=("null", 0))
    return json.loads(value) if count >= max(_MIN_DEFAULTS, unstated.total() / 2) else None


def _decimals(text: StatedValues, leaf: Answer, span: Span) -> int:
    """How many decimals a rounded fraction has in an example; 0 for any other value."""
    number = as_number(leaf.content)
    if not isinstance(number, float) or is_endless(number):
        return 0
    spelled = (it for it in text.mentions("number") if (it.start, it.end) == span)
    return len(str(number).partition(".")[2]) if any(is_endless(it.value) for it in spelled) else 0


def _anchor(
    rows: Slot, fields: Mapping[str, Habits], examples: Sequence[AlignedExample]
) -> Slot | None:
    """Of the fields that have the most spans, the one whose values vary most: a name, no price."""
    total = sum(len(it.answer.select(rows.fact_pointer)) for it in examples)
    counts = {
        field: sum(len(set(_spans(it.answer, field))) for it in examples)
        for field in rows.own_fields()
        if field.kind is Kind.SPAN and field.pointer in fields
    }
    enough = max(0.97 * max(counts.values(), default=0), _MIN_ANCHORED * total)

    def variety(field: Slot) -> tuple[bool, int]:
        values = {leaf.content for it in examples for leaf in it.answer.select(field.pointer)}
        return field.view.reading not in MENTIONED, len(values)

    return max((it for it, count in counts.items() if count >= enough), key=variety, default=None)


def _lists_once(
    lists: Sequence[tuple[Slot, str]], examples: Sequence[AlignedExample], at_least: int = 0
) -> bool:
    """`lists` has a slot of strings, and the pointer of the items that hold them."""
    once = again = 0
    for example in examples:
        for slot, items in lists:
            listed = Counter(json.dumps(item.value) for item in example.answer.select(items))
            again += sum(count > 1 for count in listed.values())
            strings = Counter(leaf.content for leaf in example.answer.select(slot.fact_pointer))
            once += sum(
                len(example.stated.spans_of(string, slot.item.reading)) > count
                for string, count in strings.items()
            )
    return once >= max(at_least, 2) and again <= _OFTEN * once


def _spans(answer: Answer, slot: Slot) -> list[Span]:
    return [leaf.span for leaf in answer.select(slot.fact_pointer) if leaf.span]


def _overlap(ones: Sequence[list[Span]], others: Sequence[list[Span]]) -> float:
    """From two slots' spans in each example: the share of the rarer one's that overlap."""
    pairs = zip(ones, others, strict=True)
    count = sum(any(overlap(span, it) for it in other) for one, other in pairs for span in one)
    return count / max(min(sum(map(len, ones)), sum(map(len, others))), 1)
