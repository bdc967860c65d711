"""`Extractor`: all that is learned about where a type's values stand in a text.

The pointer and the taggers fit their own examples perfectly, so their probabilities there say
nothing. The links and the confidence are therefore fitted by cross-validation: to what the
models find in examples that they were trained without.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from formcast import limits
from formcast.api.options import Options
from formcast.errors import LimitError
from formcast.tasks.alignment.aligner import align
from formcast.tasks.alignment.stated_values import StatedValues, conventions_of
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.examples import CheckedExample, fold_numbers
from formcast.tasks.extraction.assembly import Assembly
from formcast.tasks.extraction.candidates import Candidate, CandidateReader, Found
from formcast.tasks.extraction.profile import AlignedExample, Survey, within
from formcast.tasks.extraction.rows import (
    DEFAULT_LINKER,
    LINKER_SPREAD,
    Linker,
    classes_of,
)
from formcast.tasks.extraction.span_finder import SpanFinder
from formcast.tasks.extraction.span_selector import SpanScores, Targets, fit_pointer
from formcast.tasks.extraction.tagger import TaggedSpan
from formcast.tasks.extraction.words import WordBatch, Words, WordWeights, batches_of, common_cues
from formcast.tasks.learning.arrays import Array
from formcast.tasks.learning.linear import LinearModel, fit_logistic
from formcast.tasks.learning.progress import tracked
from formcast.tasks.learning.ranker import Choice, Ranker
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.texts.spans import Span

FOLDS = 4
_ENOUGH_HELD_OUT = 150
"""With this many examples held out, the remaining folds are skipped."""


@dataclass(frozen=True)
class SpanModels:
    """The models that are trained on the hidden states themselves."""

    cues: Array
    pointer: WordWeights | None
    finders: list[SpanFinder]
    row_labels: dict[str, LinearModel]

    def find(self, root: Slot, survey: Survey, words: Words, stated: StatedValues) -> Found:
        batch, slots = WordBatch([words], self.cues), {it.pointer: it for it in root.walk()}

        def reader(pointer: str) -> CandidateReader:
            return CandidateReader(slots[pointer], survey.habits[pointer], words, stated)

        candidates, absent = {}, {}
        if self.pointer is not None:
            scores = SpanScores(batch, self.pointer)
            for field, pointer in enumerate(survey.pointed):
                candidates[pointer] = reader(pointer).pointed(scores, field)
                absent[pointer] = scores.absent_probability(field)
        for finder, group in zip(self.finders, survey.tagged, strict=True):
            by_field = finder.spans(batch, len(group))
            candidates |= {
                it: reader(it).tagged(spans) for it, spans in zip(group, by_field, strict=True)
            }
        return Found(words, stated, candidates, absent)


@dataclass(frozen=True)
class Extractor:
    survey: Survey
    models: SpanModels
    linkers: dict[str, Ranker]
    calibration: Calibration | None

    def extract(self, root: Slot, encoding: Encoding) -> Answer:
        """The slots that are not read from the text are `UNKNOWN`."""
        stated = StatedValues(encoding.text, self.survey.conventions)
        found = self.models.find(root, self.survey, Words(encoding), stated)
        answer = Assembly(self.survey, self.linkers, self.models.row_labels, found).answer(root)
        return self.calibration.apply(answer) if self.calibration else answer


def survey_of(
    root: Slot, examples: Sequence[CheckedExample]
) -> tuple[Survey, list[AlignedExample]]:
    """Finds each example's values in its text. This needs no model."""
    conventions = conventions_of(examples, root.view)
    aligned = []
    for example in examples:
        stated = StatedValues(example.document.text, conventions)
        answer = align(Answer.of(example.value), root.view, stated, example.spans)
        aligned.append(AlignedExample(stated, answer, example.spans))
    survey = Survey.of(root, aligned, conventions)
    if len(survey.habits) > limits.MAX_LEARNED_FIELDS:
        raise LimitError(
            f"a task learns at most {limits.MAX_LEARNED_FIELDS} fields from examples "
            f"(MAX_LEARNED_FIELDS), not {len(survey.habits):,}: split the type into several tasks"
        )
    return survey, aligned


class Training:
    def __init__(
        self,
        root: Slot,
        survey: Survey,
        examples: Sequence[AlignedExample],
        encodings: Sequence[Encoding],
    ) -> None:
        self._root, self._survey = root, survey
        self._slots = {slot.pointer: slot for slot in root.walk()}
        self._examples = dict(zip(map(Words, encodings), examples, strict=True))
        self._cues = common_cues([*self._examples])
        self._targets = {words: self._pointer_targets(words) for words in self._examples}
        self._tagged = [
            {words: self._tagged_spans(words, group) for words in self._examples}
            for group in survey.tagged
        ]

    def fit(self) -> Extractor:
        """With default links and no calibration."""
        models = self._span_models([*batches_of([*self._examples], self._cues)])
        linkers = dict.fromkeys(self._survey.habits, DEFAULT_LINKER)
        return Extractor(self._survey, models, linkers, None)

    def fit_cross_validated(self, options: Options) -> tuple[Extractor, dict[str, Answer]]:
        """Also gives, by their texts, the answers for the examples that were held out."""
        numbers = fold_numbers([words.text for words in self._examples], FOLDS)
        folds = [
            [
                *batches_of(
                    [w for w, n in zip(self._examples, numbers, strict=True) if n == fold],
                    self._cues,
                )
            ]
            for fold in range(FOLDS)
        ]
        tried = folds[: 1 + _ENOUGH_HELD_OUT * FOLDS // len(numbers)]
        held_out: list[tuple[Found, SpanModels]] = []
        for fold in tracked([*tried, []], len(tried) + 1, "Learning where values stand", options):
            models = self._span_models([it for other in folds if other is not fold for it in other])
            for words in (words for batch in fold for words in batch.texts):
                stated = self._examples[words].stated
                held_out.append((models.find(self._root, self._survey, words, stated), models))

        linkers = self._linkers([found for found, _ in held_out])
        with warnings.catch_warnings(action="ignore"):
            answers = {
                found.words: Assembly(self._survey, linkers, its.row_labels, found).answer(
                    self._root
                )
                for found, its in held_out
            }
        cases = [(answer, self._examples[words].answer.value) for words, answer in answers.items()]
        calibration = Calibration.fit(cases, self._root.view)
        by_text = {words.text: calibration.apply(answer) for words, answer in answers.items()}
        return Extractor(self._survey, models, linkers, calibration), by_text

    def _span_models(self, batches: Sequence[WordBatch]) -> SpanModels:
        survey, texts = self._survey, [words for batch in batches for words in batch.texts]
        return SpanModels(
            self._cues,
            fit_pointer(batches, self._targets) if survey.pointed else None,
            [
                SpanFinder.fit(batches, spans, len(group))
                for group, spans in zip(survey.tagged, self._tagged, strict=True)
            ],
            dict(self._row_labels(texts)),
        )

    def _pointer_targets(self, words: Words) -> Targets:
        stated, answer, given_spans = self._examples[words]
        targets: list[list[tuple[int, int]] | None] = []
        for pointer in self._survey.pointed:
            [leaf], reading = answer.select(pointer), self._slots[pointer].view.reading
            given = given_spans.get(pointer)
            spans = [given] if given else stated.spans_of(leaf.content, reading)
            is_known = spans or leaf.content in (None, self._survey.habits[pointer].default)
            targets.append([*map(words.covering, spans)] if is_known else None)
        return targets

    def _tagged_spans(self, words: Words, group: Sequence[str]) -> list[TaggedSpan]:
        """In a list that has each name once, the name's other occurrences are right as well."""
        stated, answer, _ = self._examples[words]
        listed, others = [], []
        for field, slot in enumerate(self._slots[pointer] for pointer in group):
            for leaf in answer.select(slot.fact_pointer):
                listed += [(field, leaf.span)] if leaf.span else []
                if self._survey.habits[slot.pointer].lists_once:
                    others += [
                        (field, it) for it in stated.spans_of(leaf.content, slot.item.reading)
                    ]
        others.sort(key=lambda it: it[1][0] - it[1][1])
        return [TaggedSpan(field, *words.covering(span)) for field, span in listed + others]

    def _row_labels(self, texts: Sequence[Words]) -> Iterator[tuple[str, LinearModel]]:
        for rows, field in self._row_fields(Kind.LABEL, Kind.LABELS):
            classes, vectors, targets = [*map(json.dumps, classes_of(field))], [], []
            for words in texts:
                for anchor, row in self._anchored_rows(rows, words):
                    labels = row.select(within(rows, field.fact_pointer))
                    vectors.append(words.span_vector(anchor))
                    targets.append(np.isin(classes, [json.dumps(it.content) for it in labels]))
            if vectors:
                known = np.array(vectors), np.array(targets, np.float32)
                yield field.pointer, fit_logistic(*known, exclusive=not field.is_list)

    def _linkers(self, held_out: Sequence[Found]) -> dict[str, Ranker]:
        linkers = {}
        for rows, field in self._row_fields(Kind.SPAN, Kind.SPANS, Kind.ROWS):
            if field.pointer != self._survey.habits[rows.pointer].anchor:
                links = self._item_links if field.is_list else self._field_links
                choices = (it for found in held_out for it in links(rows, field, found))
                linkers[field.pointer] = DEFAULT_LINKER.fit_choices(choices, LINKER_SPREAD)
        return linkers

    def _field_links(self, rows: Slot, field: Slot, found: Found) -> Iterator[Choice]:
        """Each row chooses among the candidates for one field."""
        anchored = self._anchored_rows(rows, found.words)
        linker = Linker(found, [anchor for anchor, _ in anchored], found.candidates[field.pointer])
        for anchor, row in anchored:
            [leaf] = row.select(within(rows, field.pointer))
            options, features = linker.choices(anchor)
            spans = [option.span for option in options]
            if leaf.span in spans or leaf.span is None:
                yield Choice(features, spans.index(leaf.span) if leaf.span else len(spans))

    def _item_links(self, rows: Slot, field: Slot, found: Found) -> Iterator[Choice]:
        """Each item of a list within rows chooses among those rows."""
        marker = within(rows, self._survey.habits[field.pointer].anchor or field.fact_pointer)
        anchored = self._anchored_rows(rows, found.words)
        items = [(it.span, span) for span, row in anchored for it in row.select(marker) if it.span]
        parents = [Candidate(None, anchor, 1.0) for anchor, _ in anchored]
        linker = Linker(found, [span for span, _ in items], parents)
        for span, parent in items:
            options, features = linker.choices(span)
            if parent in (spans := [option.span for option in options]):
                yield Choice(features, spans.index(parent))

    def _row_fields(self, *kinds: Kind) -> Iterator[tuple[Slot, Slot]]:
        """Each list of rows that is read from the text, with each of its fields of these kinds."""
        read = self._survey.habits
        for rows in (slot for slot in self._root.walk() if slot.kind is Kind.ROWS):
            yield from (
                (rows, it) for it in rows.own_fields() if it.kind in kinds and it.pointer in read
            )

    def _anchored_rows(self, rows: Slot, words: Words) -> list[tuple[Span, Answer]]:
        anchor = within(rows, self._survey.habits[rows.pointer].anchor or "")
        every = self._examples[words].answer.select(rows.fact_pointer)
        return [(span, row) for row in every if (span := row.select(anchor)[0].span)]
