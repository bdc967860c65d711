"""Mends the values of a generated answer that the text contradicts.

A small model misreads: it writes 725 for "7,25", 1 for "1 1/2", and 4999-01-10 for a date that
stands before it. In a table it takes a cell from the wrong line. Each such value is in *doubt*,
and gets options from the text. The model scores them in the value's place, and the value that it
wrote stays only if it is far likelier than all of them, as a sum that it worked out may be.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from formcast.api.prompts import Prompt
from formcast.syntax.words import word_spans
from formcast.tasks.alignment.stated_values import MENTIONED, StatedValues, as_number, is_endless
from formcast.tasks.answers.answer import Answer
from formcast.tasks.generation.token_confidence import value_spans
from formcast.tasks.language_model import Question, Scorer
from formcast.tasks.learning.arrays import softmax
from formcast.tasks.mentions import Mention
from formcast.tasks.schema.pointers import segment
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import Reading
from formcast.tasks.texts.spans import Span, overlap

UNSTATED_PENALTY = 8.0
"""In nats, for a value that the text does not state there. See `bench/ablations.py`."""

_TAKEN_PENALTY = 16.0
"""For an optional quote that has the words of another value."""
_RARER_READING_PENALTY = 4.0
"""A small model reads 04/06/2018 in the order that it is to write, whatever the text's country."""

_MAX_OPTIONS = 24
_MAX_QUOTE_WORDS = 3
_FRACTION_DECIMALS = 3
_PLAUSIBLE_DAYS = 400
"""A date that is worked out, such as when a bill is due, lies this near to one that is stated."""


class Option(NamedTuple):
    answer: Answer
    prior: float = 0.0


class Doubt(NamedTuple):
    pointer: str
    options: list[Option]


def doubts_in(answer: Answer, root: Slot, stated: StatedValues) -> list[Doubt]:
    """`answer` has its spans."""
    return [*_Doubts(answer, stated).within(answer, root, "", None)]


def question_for(
    doubt: Doubt, json_text: str, answer: Answer, prompt: Prompt, scorer: Scorer
) -> Question:
    """Asks for each option where the value stands in `json_text`, which the model wrote."""
    start, end = value_spans(json_text, answer)[doubt.pointer]
    lead = json_text[:start].rstrip(" ")
    before, after = json_text[len(lead) : start], json_text[end : end + 1]
    written = (json.dumps(option.answer.content, ensure_ascii=False) for option in doubt.options)
    return Question(
        prompt, [scorer.tokenize(before + it + after) for it in written], scorer.tokenize(lead)
    )


def resolved(doubt: Doubt, logprobs: Sequence[float] | None) -> Answer:
    """The best option. Without the model's scores, the value that it wrote stays if it may."""
    priors = np.array([option.prior for option in doubt.options])
    if logprobs is None:
        return doubt.options[int(priors.argmin())].answer
    shares = softmax(priors + logprobs)
    best = doubt.options[int(shares.argmax())].answer
    return replace(best, confidence=min(best.confidence, float(shares.max())))


class _Doubts:
    def __init__(self, answer: Answer, stated: StatedValues) -> None:
        self._stated = stated
        self._spans = {pointer: leaf.span for pointer, leaf in answer.leaves() if leaf.span}

    def within(
        self, answer: Answer, slot: Slot, pointer: str, line: Span | None
    ) -> Iterator[Doubt]:
        """`line` is where the enclosing row stands, if the text has a line for each row."""
        if slot.kind is Kind.SPAN and answer.content is not None:
            yield from self._doubt(answer, slot, pointer, line)
        elif slot.kind is Kind.RECORD:
            yield from self._fields(answer, slot, pointer, line)
        elif slot.kind is Kind.SPANS:
            for index, item in answer.members:
                yield from self._doubt(item, slot, pointer + segment(index), None)
        elif slot.kind is Kind.ROWS:
            lines = [self._line_of(row, pointer + segment(index)) for index, row in answer.members]
            is_table = len(set(lines) - {None}) > len(lines) / 2 and "\n" in self._stated.text
            for (index, row), own in zip(answer.members, lines, strict=True):
                yield from self._fields(
                    row, slot, pointer + segment(index), own if is_table else None
                )

    def _fields(
        self, record: Answer, slot: Slot, pointer: str, line: Span | None
    ) -> Iterator[Doubt]:
        members = dict(record.members)
        for field in (field for field in slot.fields if field.key in members):
            yield from self.within(members[field.key], field, pointer + segment(field.key), line)

    def _line_of(self, row: Answer, pointer: str) -> Span | None:
        """That of the row's longest string that no other row has."""
        others = [it for place, it in self._spans.items() if not place.startswith(f"{pointer}/")]
        strings = [it.span for _, it in row.leaves() if it.span and isinstance(it.content, str)]
        own = [span for span in strings if span not in others]
        return self._stated.line_span(max(own, key=lambda it: it[1] - it[0])[0]) if own else None

    def _doubt(self, leaf: Answer, slot: Slot, pointer: str, line: Span | None) -> Iterator[Doubt]:
        reading = slot.item.reading
        others = [span for place, span in self._spans.items() if place != pointer]
        if reading in MENTIONED:
            options = self._mention_options(leaf, reading, others, line)
        elif reading == "quote" and line and slot.may_be_absent:
            options = self._quote_options(leaf, others, line)
        else:
            return
        options = [it for it in options if it.answer is leaf or slot.accepts(it.answer.content)]
        if options and slot.item.nullable and any(option.answer is leaf for option in options):
            options.append(Option(Answer(None), -UNSTATED_PENALTY / 2))
        if any(option.answer is not leaf for option in options):
            yield Doubt(pointer, options)

    def _mention_options(
        self, leaf: Answer, reading: Reading, others: list[Span], line: Span | None
    ) -> list[Option]:
        stated, span = self._stated, leaf.span
        mentions = [
            it for it in stated.mentions(reading) if not stated.enclosing((it.start, it.end))
        ]
        kept = Option(leaf, -UNSTATED_PENALTY)
        outer = span and stated.enclosing(span)
        if outer in mentions and not any(overlap((outer.start, outer.end), it) for it in others):
            return [_option(outer)]
        if line and not (span and overlap(span, line)):
            free = [it for it in mentions if line[0] <= it.start < line[1]]
            free = [it for it in free if not any(overlap((it.start, it.end), o) for o in others)]
            if free or not span:
                return [kept, *map(_option, free[:_MAX_OPTIONS])]
        if span:
            return self._other_readings(leaf, span, reading)
        if misread := [it for it in mentions if self._is_misreading(leaf.content, it)]:
            return [*map(_option, misread[:_MAX_OPTIONS])]
        distinct = {it.value: it for it in reversed(mentions)}
        options = [_option(it) for it in reversed(distinct.values())][:_MAX_OPTIONS]
        is_wild = reading == "date" and not any(_is_near(leaf.content, it) for it in mentions)
        return options if is_wild else [kept, *options]

    def _other_readings(self, leaf: Answer, span: Span, reading: Reading) -> list[Option]:
        commoner, *rarer = self._stated.readings(span, reading) or [None]
        if leaf.content not in rarer:
            return []
        return [Option(leaf, -_RARER_READING_PENALTY), Option(replace(leaf, content=commoner))]

    def _quote_options(self, leaf: Answer, others: list[Span], line: Span) -> list[Option]:
        """An optional quote is in doubt if it has another value's words, or is on another line."""
        is_taken = leaf.span and any(overlap(leaf.span, other) for other in others)
        if not leaf.span or (overlap(leaf.span, line) and not is_taken):
            return []
        text, (offset, _) = self._stated.text, line
        words = [(start + offset, end + offset) for start, end in word_spans(text[slice(*line)])]
        spans = [
            (start, end)
            for at, (start, _) in enumerate(words)
            for _, end in words[at : at + _MAX_QUOTE_WORDS]
            if not any(overlap((start, end), other) for other in others)
        ]
        options = [Option(Answer(text[slice(*it)], span=it)) for it in spans[:_MAX_OPTIONS]]
        is_in_own_row = overlap(leaf.span, line)
        return [Option(leaf, -_TAKEN_PENALTY if is_in_own_row else -UNSTATED_PENALTY), *options]

    def _is_misreading(self, value: Any, mention: Mention) -> bool:
        """Whether `value` has the digits of a mention, but reads them another way."""
        if isinstance(mention.value, str):
            return sorted(str(value).split("-")) == sorted(mention.value.split("-"))
        spelling, number = self._stated.text[mention.start : mention.end], as_number(value)
        if number is None or not math.isfinite(number) or not re.search(r"\d[.,]\d", spelling):
            return False
        written = f"{abs(number):f}".rstrip("0").rstrip(".")
        is_cut = "." in written and re.match(rf"{re.escape(written)}0*[.,]", spelling)
        return bool(is_cut) or _digits(written) == _digits(spelling)


def _option(mention: Mention) -> Option:
    value = mention.value
    value = round(float(value), _FRACTION_DECIMALS) if is_endless(value) else value
    return Option(Answer(value, span=(mention.start, mention.end)))


def _digits(number: str) -> str:
    return re.sub(r"\D", "", number).strip("0")


def _is_near(value: Any, mention: Mention) -> bool:
    try:
        days = date.fromisoformat(value) - date.fromisoformat(str(mention.value))
    except (TypeError, ValueError):
        return False
    return abs(days.days) <= _PLAUSIBLE_DAYS
