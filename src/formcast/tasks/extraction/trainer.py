"""`ExtractorTrainer`: fits an `Extractor` to examples whose values have been found in their texts.

The span models fit their training examples perfectly, so their probabilities there say nothing.
The linkers and the calibration are therefore fitted to out-of-fold predictions, as in stacking.
"""

import json
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from formcast.api.options import Options
from formcast.api.progress import tracked
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.examples import fold_numbers
from formcast.tasks.extraction.assembly import Assembly
from formcast.tasks.extraction.candidates import Candidate, TextCandidates
from formcast.tasks.extraction.extractor import Extractor, SpanModels
from formcast.tasks.extraction.profile import AlignedExample, Profile
from formcast.tasks.extraction.rows import DEFAULT_LINKER, LINKER_STD, LinkFeatures, classes_of
from formcast.tasks.extraction.span_finder import SpanFinder
from formcast.tasks.extraction.span_selector import Targets, fit_selector
from formcast.tasks.extraction.tagger import TaggedSpan
from formcast.tasks.extraction.words import WordBatch, Words, batches_of, lexical_vocabulary
from formcast.tasks.learning.linear import LinearModel, fit_logistic
from formcast.tasks.learning.ranker import Choice, Ranker
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.texts.spans import Span

FOLDS = 4
_ENOUGH_HELD_OUT = 150
"""With this many examples held out, the remaining folds are skipped."""


class ExtractorTrainer:
    def __init__(
        self,
        root: Slot,
        profile: Profile,
        examples: Sequence[AlignedExample],
        encodings: Sequence[Encoding],
    ) -> None:
        self._root, self._profile = root, profile
        self._slots = {slot.pointer: slot for slot in root.walk()}
        self._examples = dict(zip(map(Words, encodings), examples, strict=True))
        self._vocabulary = lexical_vocabulary([*self._examples])
        self._selector_targets = {words: self._right_spans(words) for words in self._examples}
        self._finder_targets = [
            {words: self._tagged_spans(words, group) for words in self._examples}
            for group in profile.tagger_groups
        ]

    def fit(self) -> Extractor:
        """Fits only the span models. The linkers keep their defaults, and nothing is calibrated."""
        models = self._span_models([*batches_of([*self._examples], self._vocabulary)])
        linkers = dict.fromkeys(self._profile.slots, DEFAULT_LINKER)
        return Extractor(self._profile, models, linkers, None)

    def fit_cross_validated(self, options: Options) -> tuple[Extractor, dict[str, Answer]]:
        """Fits every model. Also returns the out-of-fold answers, by the example's text."""
        root, profile, folds = self._root, self._profile, self._folds()
        tried = folds[: 1 + _ENOUGH_HELD_OUT * FOLDS // len(self._examples)]
        held_out: list[tuple[TextCandidates, SpanModels]] = []
        # The last round holds nothing out, and so leaves the final `models`.
        for fold in tracked([*tried, []], len(tried) + 1, "Learning where values stand", options):
            models = self._span_models([b for other in folds if other is not fold for b in other])
            for words in (words for batch in fold for words in batch.texts):
                found = models.find(root, profile, words, self._examples[words].stated)
                held_out.append((found, models))

        linkers, answers = self._linkers([found for found, _ in held_out]), {}
        with warnings.catch_warnings(action="ignore"):
            for found, fold_models in held_out:
                assembly = Assembly(root, profile, linkers, fold_models.row_classifiers, found)
                answers[found.words] = assembly.answer()
        cases = [(answer, self._examples[words].answer.value) for words, answer in answers.items()]
        calibration = Calibration.fit(cases, root.view)
        by_text = {words.text: calibration.apply(answer) for words, answer in answers.items()}
        return Extractor(profile, models, linkers, calibration), by_text

    def _folds(self) -> list[list[WordBatch]]:
        folds: list[list[Words]] = [[] for _ in range(FOLDS)]
        numbers = fold_numbers([words.text for words in self._examples], FOLDS)
        for words, number in zip(self._examples, numbers, strict=True):
            folds[number].append(words)
        return [[*batches_of(texts, self._vocabulary)] for texts in folds]

    def _span_models(self, batches: Sequence[WordBatch]) -> SpanModels:
        profile, selector = self._profile, None
        if profile.single_span_slots:
            selector = fit_selector(batches, self._selector_targets)
        groups = zip(profile.tagger_groups, self._finder_targets, strict=True)
        finders = [SpanFinder.fit(batches, spans, len(group)) for group, spans in groups]
        texts = [words for batch in batches for words in batch.texts]
        return SpanModels(self._vocabulary, selector, finders, dict(self._row_classifiers(texts)))

    def _right_spans(self, words: Words) -> Targets:
        stated, answer, given_spans = self._examples[words]
        targets: list[list[tuple[int, int]] | None] = []
        for pointer in self._profile.single_span_slots:
            [leaf], value_type = answer.select(pointer), self._slots[pointer].view.value_type
            given = given_spans.get(pointer)
            spans = [given] if given else stated.spans_of(leaf.content, value_type)
            is_known = spans or leaf.content in (None, self._profile.slots[pointer].default)
            targets.append([*map(words.covering, spans)] if is_known else None)
        return targets

    def _tagged_spans(self, words: Words, group: Sequence[str]) -> list[TaggedSpan]:
        """In a list that has each name once, the name's other occurrences are right as well."""
        stated, answer, _ = self._examples[words]
        listed, others = [], []
        for field, slot in enumerate(self._slots[pointer] for pointer in group):
            for leaf in answer.select(slot.fact_pointer):
                listed += [(field, leaf.span)] if leaf.span else []
                if self._profile.slots[slot.pointer].deduplicates:
                    occurrences = stated.spans_of(leaf.content, slot.item.value_type)
                    others += [(field, span) for span in occurrences]
        others.sort(key=lambda other: other[1][0] - other[1][1])  # The longest span first.
        return [TaggedSpan(field, *words.covering(span)) for field, span in listed + others]

    def _row_classifiers(self, texts: Sequence[Words]) -> Iterator[tuple[str, LinearModel]]:
        for rows, field in self._row_fields(Kind.LABEL, Kind.LABELS):
            classes, vectors, targets = [*map(json.dumps, classes_of(field))], [], []
            for words in texts:
                for anchor, row in self._anchored_rows(rows, words):
                    labels = row.select(rows.pointer_in_row(field.fact_pointer))
                    vectors.append(words.span_vector(anchor))
                    targets.append(np.isin(classes, [json.dumps(leaf.content) for leaf in labels]))
            if vectors:
                inputs, outputs = np.array(vectors), np.array(targets, np.float32)
                yield field.pointer, fit_logistic(inputs, outputs, exclusive=not field.is_list)

    def _linkers(self, held_out: Sequence[TextCandidates]) -> dict[str, Ranker]:
        linkers = {}
        for rows, field in self._row_fields(Kind.SPAN, Kind.SPANS, Kind.ROWS):
            if field.pointer != self._profile.slots[rows.pointer].anchor:
                links = self._item_links if field.is_list else self._field_links
                choices = (choice for found in held_out for choice in links(rows, field, found))
                linkers[field.pointer] = DEFAULT_LINKER.fit_choices(choices, LINKER_STD)
        return linkers

    def _field_links(self, rows: Slot, field: Slot, found: TextCandidates) -> Iterator[Choice]:
        """Training cases in which a row chooses among the candidates for one field."""
        anchored = self._anchored_rows(rows, found.words)
        links = LinkFeatures(found, [span for span, _ in anchored], found.by_slot[field.pointer])
        for anchor, row in anchored:
            [leaf] = row.select(rows.pointer_in_row(field.pointer))
            options, features = links.options(anchor)
            spans = [option.span for option in options]
            if leaf.span in spans or leaf.span is None:
                yield Choice(features, spans.index(leaf.span) if leaf.span else len(spans))

    def _item_links(self, rows: Slot, field: Slot, found: TextCandidates) -> Iterator[Choice]:
        """Training cases in which an item of a list within rows chooses its row."""
        item = rows.pointer_in_row(self._profile.slots[field.pointer].anchor or field.fact_pointer)
        anchored = self._anchored_rows(rows, found.words)
        items = [(span, anchor) for anchor, row in anchored for span in row.spans_at(item)]
        parents = [Candidate(None, anchor, 1.0) for anchor, _ in anchored]
        links = LinkFeatures(found, [span for span, _ in items], parents)
        for span, parent in items:
            options, features = links.options(span)
            if parent in (spans := [option.span for option in options]):
                yield Choice(features, spans.index(parent))

    def _row_fields(self, *kinds: Kind) -> Iterator[tuple[Slot, Slot]]:
        """Each extracted field of these kinds within a list of rows, after that list."""
        for rows in self._root.walk():
            for field in rows.own_fields() if rows.kind is Kind.ROWS else ():
                if field.kind in kinds and field.pointer in self._profile.slots:
                    yield rows, field

    def _anchored_rows(self, rows: Slot, words: Words) -> list[tuple[Span, Answer]]:
        """An example's rows, each after the span of its anchor."""
        anchor = rows.pointer_in_row(self._profile.slots[rows.pointer].anchor or "")
        items = self._examples[words].answer.select(rows.fact_pointer)
        return [(span, row) for row in items for span in row.spans_at(anchor)]
