"""`Candidate`: a value that some words of a text state, and how likely it is to be a slot's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from formcast.tasks.alignment.stated_values import StatedValues, is_repeating_decimal
from formcast.tasks.answers.answer import Answer
from formcast.tasks.extraction.profile import SlotProfile
from formcast.tasks.extraction.span_selector import SpanScores
from formcast.tasks.extraction.words import Words
from formcast.tasks.schema.slots import Slot
from formcast.tasks.schema.view import PARSED_TYPES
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


class TextCandidates(NamedTuple):
    """What the span models find in one text."""

    words: Words
    stated: StatedValues
    by_slot: Mapping[str, Sequence[Candidate]]
    """The candidates by the slot's pointer, the likeliest first."""
    absent: Mapping[str, float]
    """For a slot with one span, the probability that the text has none."""


class CandidateReader:
    """Turns spans of words into the values of one slot."""

    def __init__(
        self, slot: Slot, profile: SlotProfile, words: Words, stated: StatedValues
    ) -> None:
        self._slot, self._profile, self._words, self._stated = slot, profile, words, stated
        self._is_parsed = slot.item.value_type in PARSED_TYPES
        self._readings: dict[Span, list[Any]] = {}
        """For a number or a date: each span that states one, with the values that it may mean."""
        for mention in stated.mentions(slot.item.value_type) if self._is_parsed else ():
            self._readings.setdefault(mention.span, []).append(mention.value)
        self._mention_spans = [*self._readings]
        self._longest_mention = max((end - start for start, end in self._readings), default=0)

    def from_selector(self, scores: SpanScores, field: int) -> list[Candidate]:
        words, spans = self._words, self._mention_spans
        if not self._is_parsed:
            spans = [words.span(first, last) for first, last in scores.likely_spans(field)]
        return self._candidates({s: scores.probability(field, *words.covering(s)) for s in spans})

    def from_finder(self, spans: Iterable[tuple[Span, float]]) -> list[Candidate]:
        probabilities: dict[Span, float] = defaultdict(float)
        for span, probability in spans:
            if meant := self._nearest_mention(span) if self._is_parsed else span:
                probabilities[meant] += probability
        return self._candidates(probabilities)

    def _nearest_mention(self, span: Span) -> Span | None:
        """A tagged span that is part of a number, or runs over its edge, counts for that number."""
        if (outer := self._stated.enclosing(span)) and outer.span in self._readings:
            return outer.span
        start, end = span
        first = bisect_left(self._mention_spans, (start - self._longest_mention, 0))
        nearby = self._mention_spans[first : bisect_left(self._mention_spans, (end, 0))]
        touching = (mention for mention in nearby if overlap(mention, span))
        return min(touching, key=lambda m: abs(m[0] - start) + abs(m[1] - end), default=None)

    def _candidates(self, probabilities: Mapping[Span, float]) -> list[Candidate]:
        candidates = [
            Candidate(value, span, min(probability * prior, 1.0))
            for span, probability in probabilities.items()
            for value, prior in self._values(span)
            if self._slot.accepts(value)
        ]
        return sorted(candidates, key=lambda candidate: (-candidate.probability, candidate.span))

    def _values(self, span: Span) -> Iterator[tuple[Any, float]]:
        """Each way to read a span, and how likely that way is."""
        if not self._is_parsed:
            string = self._stated.text[slice(*span)]
            yield " ".join(string.split()) if self._profile.joins_lines else string, 1.0
            return
        values = self._readings[span]
        for rank, value in enumerate(values):
            prior = (1 if rank else _COMMONER_READING) / (len(values) - 1 + _COMMONER_READING)
            is_rounded = is_repeating_decimal(value) and self._profile.decimals
            yield round(value, self._profile.decimals) if is_rounded else value, prior
