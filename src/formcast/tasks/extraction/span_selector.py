"""The span selector: finds the one span that holds a field's value, as in extractive QA.

A span's score is that of its first word as a start, its last as an end, and all its words as
insides. A softmax goes over every span of the text and "absent", so the spans of a page compete:
the model learns which amount is the total, and not only what a total looks like.

An example's value may stand in several places, and we cannot tell which was meant. Training
raises the sum of their probabilities, and so lets the model choose.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from formcast.tasks.extraction.words import (
    WordBatch,
    Words,
    WordWeights,
    by_column,
    by_field,
    column_count,
)
from formcast.tasks.learning.arrays import Array
from formcast.tasks.learning.optimizer import minimize

Targets = Sequence[Sequence[tuple[int, int]] | None]
"""For each field of one text, the first and last word of each right span. It is empty if the value
is absent, and `None` if the text does not show where it is."""

_INSIDE_WEIGHT = 0.4  # Of each word's score as an inside, beside the start's and the end's.
_SPAN_PRIOR = -3.0  # Before training, any one span is much less likely than "absent".
_MARGIN = 2.0  # In training, the right span has to beat the others by this much.
_VARIANCE = 100.0  # The inverse strength of the L2 penalty.
_BEST_EDGES = 10  # A string's candidates pair this many of the likeliest starts and ends.
_NEVER = -1e9


class SpanScores:
    """All spans of a batch. The score of one is `opens[first] + closes[last]`, so that a running
    sum covers all of them in linear time. The arrays are (text, word, field)."""

    def __init__(self, batch: WordBatch, weights: WordWeights) -> None:
        start, inside, end = np.moveaxis(by_field(batch.scores(weights)), -1, 0)
        inside = _INSIDE_WEIGHT * inside
        running = inside.cumsum(1, dtype=np.float64)
        is_word = batch.is_word[..., None]
        self.opens = np.where(is_word, start + _SPAN_PRIOR - running + inside, _NEVER)
        self.closes = np.where(is_word, end + running, _NEVER)
        ending = np.logaddexp.accumulate(self.opens, 1) + self.closes
        starting = np.logaddexp.accumulate(self.closes[:, ::-1], 1)[:, ::-1] + self.opens
        self.log_total = np.logaddexp(np.logaddexp.reduce(ending, 1), 0)
        self.start_probabilities = np.exp(starting - self.log_total[:, None])
        self.end_probabilities = np.exp(ending - self.log_total[:, None])

    def probability(self, field: int, first: int, last: int) -> float:
        """The probability of one span of the batch's first text."""
        score = self.opens[0, first + 1, field] + self.closes[0, last + 1, field]
        return float(np.exp(score - self.log_total[0, field]))

    def absent_probability(self, field: int) -> float:
        return float(np.exp(-self.log_total[0, field]))

    def likely_spans(self, field: int) -> Iterator[tuple[int, int]]:
        """The first and last word of each likely span of the batch's first text."""
        firsts, lasts = (
            np.argsort(-edges[0, 1:-1, field], kind="stable")[:_BEST_EDGES].tolist()
            for edges in (self.start_probabilities, self.end_probabilities)
        )
        return ((first, last) for first in firsts for last in lasts if first <= last)


def fit_selector(batches: Sequence[WordBatch], targets: Mapping[Words, Targets]) -> WordWeights:
    fields = len(next(iter(targets.values())))
    training = [_TrainingBatch(batch, [targets[text] for text in batch.texts]) for batch in batches]

    def loss(weights: list[Array]) -> tuple[float, list[Array]]:
        gradient = [*map(np.zeros_like, weights)]
        return sum(batch.loss(WordWeights(*weights), gradient) for batch in training), gradient

    shapes = batches[0].weight_shapes(column_count(fields))
    return WordWeights(*minimize(loss, shapes, variance=_VARIANCE))


class _TrainingBatch:
    """A batch, and its right spans."""

    def __init__(self, batch: WordBatch, targets: Sequence[Targets]) -> None:
        self._batch = batch
        self._is_known = np.array([[spans is not None for spans in fields] for fields in targets])
        self._is_absent = np.array([[not spans for spans in fields] for fields in targets])
        indices = [
            (text, field, first + 1, last + 1)  # Word 0 of a batch is padding.
            for text, fields in enumerate(targets)
            for field, spans in enumerate(fields)
            for first, last in set(spans or ())
        ]
        self._spans = np.array(indices, np.intp).reshape(-1, 4).T

    def loss(self, weights: WordWeights, gradient: list[Array]) -> float:
        """The negative log-likelihood of the right spans. Also adds to `gradient`."""
        scores = SpanScores(self._batch, weights)
        text, field, first, last = self._spans
        right = scores.opens[text, first, field] + scores.closes[text, last, field]
        log_right = np.where(self._is_absent, 0, _NEVER)
        np.logaddexp.at(log_right, (text, field), right)

        # The margin lowers the right spans' scores, and so the softmax's denominator too.
        log_probability = log_right - scores.log_total
        remaining = 1 - (1 - np.exp(-_MARGIN)) * np.exp(log_probability)
        losses = (np.log(remaining) - log_probability + _MARGIN) * self._is_known

        starts, ends = scores.start_probabilities, scores.end_probabilities
        among_right = np.exp(right - log_right[text, field])
        np.subtract.at(starts, (text, first, field), among_right)
        np.subtract.at(ends, (text, last, field), among_right)
        insides = _INSIDE_WEIGHT * (starts.cumsum(1) - ends.cumsum(1) + ends)
        scale = (self._is_known / remaining)[:, None, :, None]
        self._batch.add_gradient(gradient, by_column(np.stack([starts, insides, ends], -1) * scale))
        return float(losses.sum())
