"""`SpanFinder`: the spans of several fields, by a tagger and a second opinion.

The tagger is best at where a span starts and ends. On which field it belongs to, a classifier of
the whole span often knows better, and where the two disagree the span is rightly less sure.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from formcast.tasks.extraction.tagger import MIN_PROBABILITY, TaggedSpan, Tagger
from formcast.tasks.extraction.words import WordBatch, Words
from formcast.tasks.learning.arrays import Array, softmax
from formcast.tasks.learning.linear import LinearModel, fit_logistic
from formcast.tasks.texts.spans import Span

CLASSIFIER_WEIGHT = 0.5
"""The classifier's weight in a span's probability for each field. The tagger has the rest."""
_MAX_CLASSIFIED = 3000
"""The classifier is trained on a sample of at most this many spans."""


@dataclass(frozen=True)
class SpanFinder:
    tagger: Tagger
    classifier: LinearModel | None
    """`None` if there is only one field."""

    @classmethod
    def fit(
        cls, batches: Sequence[WordBatch], spans: Mapping[Words, Sequence[TaggedSpan]], fields: int
    ) -> SpanFinder:
        texts = (words for batch in batches for words in batch.texts)
        known = [(words, span) for words in texts for span in dict.fromkeys(spans[words])]
        known, classifier = known[:: len(known) // _MAX_CLASSIFIED + 1], None
        if known and fields > 1:
            vectors = [words.span_vector(words.span(s.first, s.last)) for words, s in known]
            targets = np.eye(fields, dtype=np.float32)[[span.field for _, span in known]]
            classifier = fit_logistic(np.array(vectors), targets, exclusive=True)
        return cls(Tagger.fit(batches, spans, fields), classifier)

    def spans(self, batch: WordBatch, fields: int) -> Iterator[list[tuple[Span, float]]]:
        """For each field, the likely spans of the batch's one text, and their probabilities."""
        [words] = batch.texts
        found: dict[Span, Array] = defaultdict(lambda: np.zeros(fields))
        for (field, first, last), probability in self.tagger.spans(batch):
            found[words.span(first, last)][field] = probability
        if self.classifier is not None:
            for span, row in found.items():
                opinion = softmax(self.classifier.scores(words.span_vector(span)))
                row += CLASSIFIER_WEIGHT * (row.sum() * opinion - row)
        for field in range(fields):
            likely = (span for span, row in found.items() if row[field] > MIN_PROBABILITY)
            yield [(span, float(found[span][field])) for span in likely]
