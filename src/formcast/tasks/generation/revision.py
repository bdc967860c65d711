"""Corrects the values of a generated answer that the text contradicts.

A small model misreads: it writes 725 for "7,25", 1 for "1 1/2", and 4999-01-10 for a date that the
text gives. In a table it takes a cell from the wrong line. Each such *suspect* value gets options
from the text, and the model scores them in the value's place. The value that it wrote stays only
if it is far likelier than all of them, as a sum that it worked out may be.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.pointers import is_within, segment
from formcast.syntax.words import word_spans
from formcast.tasks.alignment.stated_values import is_repeating_decimal
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.generation.draft import Draft
from formcast.tasks.generation.token_confidence import value_spans
from formcast.tasks.language_model import LanguageModel, Question, Scorer
from formcast.tasks.learning.arrays import softmax
from formcast.tasks.mentions import Mention
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import PARSED_TYPES, ValueType, as_number
from formcast.tasks.texts.spans import Span, overlap, overlaps_any

# These penalties, in nats, are taken off the log-probability of the value that the model wrote.
UNSTATED_PENALTY = 8.0  # The text does not state the value, or not on the row's line.
_TAKEN_PENALTY = 16.0  # An optional quote has the words of another value.
_RARER_READING_PENALTY = 4.0  # The model read 04/06/2018 in the less usual order.

_MAX_OPTIONS = 24  # For one suspect value.
_MAX_QUOTE_WORDS = 3  # In an option for a quote.
_FRACTION_DECIMALS = 3  # A third is offered as 0.333.
_PLAUSIBLE_DAYS = 400  # A date that is worked out, such as a due date, is this near a stated one.


class _Option(NamedTuple):
    answer: Answer
    log_prior: float = 0.0


class _Suspect(NamedTuple):
    draft: Draft
    pointer: str
    options: list[_Option]
    """The written value comes first, if it may stay."""


def revise(
    drafts: Sequence[Draft], root: Slot, model: LanguageModel, options: Options, *, rescore: bool
) -> None:
    """Without `rescore`, or without a scorer, each suspect takes its first option."""
    suspects = [suspect for draft in drafts for suspect in suspects_in(draft, root)]
    scorer, scores = model.scorer if rescore else None, {}
    if scorer and (asked := [n for n, s in enumerate(suspects) if len(s.options) > 1]):
        questions = (_question(suspects[n], scorer) for n in asked)
        scores = dict(zip(asked, scorer.score(questions, options), strict=True))
    for n, (draft, pointer, choices) in enumerate(suspects):
        chosen = choices[0].answer
        if n in scores:
            log_priors = np.array([choice.log_prior for choice in choices])
            probabilities = softmax(log_priors + np.array([*map(sum, scores[n])]))
            chosen = choices[int(probabilities.argmax())].answer
            chosen = replace(chosen, confidence=min(chosen.confidence, float(probabilities.max())))
        else:
            # Nothing has scored the new value, so it keeps the confidence of the written one.
            chosen = replace(chosen, confidence=draft.answer.select(pointer)[0].confidence)
        draft.answer = draft.answer.updated({pointer: chosen})


def suspects_in(draft: Draft, root: Slot) -> list[_Suspect]:
    if draft.part.document.images:  # An image may state what the text beside it does not.
        return []
    known = {pointer for pointer, leaf in draft.known.leaves() if leaf is not UNKNOWN}
    suspects = _SuspectFinder(draft).within(draft.answer, root, "", None)
    return [suspect for suspect in suspects if suspect.pointer not in known]


def _question(suspect: _Suspect, scorer: Scorer) -> Question:
    """Asks for each option in the place of the suspect, after the JSON that the model wrote."""
    draft, text = suspect.draft, suspect.draft.written_text
    start, end = value_spans(text, draft.written or UNKNOWN)[suspect.pointer]
    lead = text[:start].rstrip(" ")
    before, after = text[len(lead) : start], text[end : end + 1]
    values = (json.dumps(option.answer.content, ensure_ascii=False) for option in suspect.options)
    continuations = [scorer.tokenize(before + value + after) for value in values]
    return Question(draft.prompt, continuations, scorer.tokenize(lead))


class _SuspectFinder:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._stated = draft, draft.stated
        self._spans = {pointer: leaf.span for pointer, leaf in draft.answer.leaves() if leaf.span}

    def within(
        self, answer: Answer, slot: Slot, pointer: str, line: Span | None
    ) -> Iterator[_Suspect]:
        """`line` is where the enclosing row stands, if the text has a line for each row."""
        if slot.kind is Kind.SPAN and answer.content is not None:
            yield from self._check(answer, slot, pointer, line)
        elif slot.kind is Kind.RECORD:
            yield from self._fields(answer, slot, pointer, line)
        elif slot.kind is Kind.SPANS:
            for index, item in answer.members:
                yield from self._check(item, slot, pointer + segment(index), None)
        elif slot.kind is Kind.ROWS:
            rows = {pointer + segment(index): row for index, row in answer.members}
            lines = {place: self._line_of(row, place) for place, row in rows.items()}
            is_table = len({*lines.values()} - {None}) > len(rows) / 2 and "\n" in self._stated.text
            for place, row in rows.items():
                yield from self._fields(row, slot, place, lines[place] if is_table else None)

    def _fields(
        self, record: Answer, slot: Slot, pointer: str, line: Span | None
    ) -> Iterator[_Suspect]:
        members = dict(record.members)
        for field in (field for field in slot.fields if field.key in members):
            yield from self.within(members[field.key], field, pointer + segment(field.key), line)

    def _line_of(self, row: Answer, pointer: str) -> Span | None:
        """The line of the row's longest string that no other row has."""
        others = {span for place, span in self._spans.items() if not is_within(place, pointer)}
        strings = [leaf.span for _, leaf in row.leaves() if isinstance(leaf.content, str)]
        own = [span for span in strings if span and span not in others]
        return self._stated.line_span(max(own, key=lambda s: s[1] - s[0])[0]) if own else None

    def _check(
        self, leaf: Answer, slot: Slot, pointer: str, line: Span | None
    ) -> Iterator[_Suspect]:
        value_type = slot.item.value_type
        taken = [span for place, span in self._spans.items() if place != pointer]
        if value_type in PARSED_TYPES:
            options = self._mention_options(leaf, value_type, taken, line)
        elif value_type == "quote" and line and slot.may_be_absent:
            options = self._quote_options(leaf, taken, line)
        else:
            return
        options = [o for o in options if o.answer is leaf or slot.accepts(o.answer.content)]
        if slot.item.nullable and any(option.answer is leaf for option in options):
            options.append(_Option(Answer(None), -UNSTATED_PENALTY / 2))
        if any(option.answer is not leaf for option in options):
            yield _Suspect(self._draft, pointer, options)

    def _mention_options(
        self, leaf: Answer, value_type: ValueType | None, taken: list[Span], line: Span | None
    ) -> list[_Option]:
        stated, span, kept = self._stated, leaf.span, _Option(leaf, -UNSTATED_PENALTY)
        mentions = [m for m in stated.mentions(value_type) if not stated.enclosing(m.span)]
        # The model copied a piece of a number: the 1 of "1 1/2".
        outer = stated.enclosing(span) if span else None
        if outer in mentions and not overlaps_any(outer.span, taken):
            return [_option(outer)]
        # The model read the right digits in the wrong way: 725 for "7,25".
        nearby = [m for m in mentions if line[0] <= m.start < line[1]] if line else mentions
        if not span and (misread := [m for m in nearby if self._is_misreading(leaf.content, m)]):
            return [*map(_option, misread[:_MAX_OPTIONS])]
        # A row's value is not on that row's line.
        if line and not (span and overlap(span, line)):
            free = [mention for mention in nearby if not overlaps_any(mention.span, taken)]
            if free or not span:
                return [kept, *map(_option, free[:_MAX_OPTIONS])]
        if span:
            commoner, *rarer = stated.readings(span, value_type) or [None]
            if leaf.content not in rarer:
                return []
            usual = _Option(replace(leaf, content=commoner))
            return [_Option(leaf, -_RARER_READING_PENALTY), usual]
        # The text does not state the value, so the model worked it out or invented it.
        distinct = {mention.value: mention for mention in reversed(mentions)}
        options = [*map(_option, reversed(distinct.values()))][:_MAX_OPTIONS]
        is_invented = value_type == "date" and not any(_is_near(leaf.content, m) for m in mentions)
        return options if is_invented else [kept, *options]

    def _quote_options(self, leaf: Answer, taken: list[Span], line: Span) -> list[_Option]:
        """An optional quote is suspect if it has another value's words, or is on another line."""
        is_on_line = leaf.span and overlap(leaf.span, line)
        if not leaf.span or (is_on_line and not overlaps_any(leaf.span, taken)):
            return []
        text, (offset, _) = self._stated.text, line
        words = [(start + offset, end + offset) for start, end in word_spans(text[slice(*line)])]
        spans = [
            (start, end)
            for at, (start, _) in enumerate(words)
            for _, end in words[at : at + _MAX_QUOTE_WORDS]
            if not overlaps_any((start, end), taken)
        ]
        options = [_Option(Answer(text[slice(*span)], span=span)) for span in spans[:_MAX_OPTIONS]]
        return [_Option(leaf, -_TAKEN_PENALTY if is_on_line else -UNSTATED_PENALTY), *options]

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


def _option(mention: Mention) -> _Option:
    value = mention.value
    value = round(float(value), _FRACTION_DECIMALS) if is_repeating_decimal(value) else value
    return _Option(Answer(value, span=mention.span))


def _digits(number: str) -> str:
    return re.sub(r"\D", "", number).strip("0")


def _is_near(value: Any, mention: Mention) -> bool:
    try:
        days = date.fromisoformat(value) - date.fromisoformat(str(mention.value))
    except (TypeError, ValueError):
        return False
    return abs(days.days) <= _PLAUSIBLE_DAYS
