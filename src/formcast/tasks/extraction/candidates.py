"""`Candidate`: a value that some words of a text state, and how likely it is to be a slot's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from formcast.tasks.alignment.stated_values import MENTIONED, StatedValues, is_endless
from formcast.tasks.answers.answer import Answer
from formcast.tasks.extraction.profile import Habits
from formcast.tasks.extraction.span_selector import SpanScores
from formcast.tasks.extraction.words import Words
from formcast.tasks.mentions import Mention
from formcast.tasks.schema.slots import Slot
from formcast.tasks.texts.spans import Span, overlap

_COMMONER_READING = 2.0
"""Where nothing decides how 04/06/2018 is read, the commoner way is this many times as likely."""


@dataclass(frozen=True, slots=True)
class Candidate:
    value: Any
    span: Span
    probability: float

    def answer(self, confidence: float) -> Answer:
        return Answer(self.value, min(confidence, 1.0), self.span)


class Found(NamedTuple):
    """All that the pointer and the taggers make of one text."""

    words: Words
    stated: StatedValues
    candidates: Mapping[str, Sequence[Candidate]]
    """By the slot's pointer, the likeliest first."""
    absent: Mapping[str, float]
    """For a slot with one span, the probability that the text has none."""


class CandidateReader:
    """Turns spans of words into the values of one slot."""

    def __init__(self, slot: Slot, habits: Habits, words: Words, stated: StatedValues) -> None:
        self._slot, self._habits, self._words, self._stated = slot, habits, words, stated
        reading = slot.item.reading
        mentions = stated.mentions(reading) if reading and reading in MENTIONED else None
        self._readings = None if mentions is None else _readings_by_span(mentions)
        """For numbers and dates, the only spans that can be meant."""

    def pointed(self, scores: SpanScores, field: int) -> list[Candidate]:
        words = self._words
        if self._readings is None:
            spans = [words.span(*it) for it in scores.likely_spans(field)]
        else:
            spans = [*self._readings]
        return self._candidates(
            {it: scores.probability(field, *words.covering(it)) for it in spans}
        )

    def tagged(self, spans: Iterable[tuple[Span, float]]) -> list[Candidate]:
        """A span that is only part of a number, or more than one, counts for that number."""
        probabilities: dict[Span, float] = defaultdict(float)
        for span, probability in spans:
            if meant := span if self._readings is None else self._nearest_mention(span):
                probabilities[meant] += probability
        return self._candidates(probabilities)

    def _nearest_mention(self, span: Span) -> Span | None:
        assert self._readings is not None
        if outer := self._stated.enclosing(span):
            is_of_this_kind = (outer.start, outer.end) in self._readings
            span = (outer.start, outer.end) if is_of_this_kind else span
        if span in self._readings:
            return span
        touching = (it for it in self._readings if overlap(it, span))
        return min(
            touching, key=lambda it: abs(it[0] - span[0]) + abs(it[1] - span[1]), default=None
        )

    def _candidates(self, probabilities: Mapping[Span, float]) -> list[Candidate]:
        candidates = [
            Candidate(value, span, min(probability * share, 1.0))
            for span, probability in probabilities.items()
            for value, share in self._values(span)
            if self._slot.accepts(value)
        ]
        return sorted(candidates, key=lambda it: (-it.probability, it.span))

    def _values(self, span: Span) -> Iterator[tuple[Any, float]]:
        """Each way to read a span, and how likely that way is."""
        if self._readings is None:
            string = self._stated.text[slice(*span)]
            yield " ".join(string.split()) if self._habits.joins_lines else string, 1.0
            return
        values = self._readings[span]
        for rank, value in enumerate(values):
            share = (1 if rank else _COMMONER_READING) / (len(values) - 1 + _COMMONER_READING)
            is_rounded = is_endless(value) and self._habits.decimals
            yield round(value, self._habits.decimals) if is_rounded else value, share


def _readings_by_span(mentions: Sequence[Mention]) -> dict[Span, list[Any]]:
    grouped = groupby(mentions, lambda mention: (mention.start, mention.end))
    return {span: [mention.value for mention in its_mentions] for span, its_mentions in grouped}
