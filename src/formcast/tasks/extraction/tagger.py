"""`Tagger`: any number of spans for each field, by a linear-chain conditional random field.

Each word gets one tag: outside, or for some field the Beginning of a span, its Inside, its End,
or a Single word.

    Carey    sang   One     Sweet   Day
    S-who    O      B-song  I-song  E-song

A language model knows what kind of name it has read only at the name's end. Since the tags of a
span are scored together, that knowledge reaches back to its first word.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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

_B, _I, _E, _S = range(4)
"""Field `f` has the tags from `1 + 4 * f` on, and tag 0 is outside."""
_TAGS_OF_COLUMNS = np.array([[1, 0, 0, 1], [1, 1, 1, 1], [0, 0, 1, 1]], np.float32)
"""Which of those tags a word's scores as a start, an inside and an end count for."""

_TRANSITION_SCALE = 0.05
"""Keeps the transitions' weights small: a few examples do not show which fields can be adjacent."""
_MARGIN = 2.0  # In training, the right tag has to beat each other tag by this much.
_VARIANCE = 30.0  # The inverse strength of the L2 penalty.
MIN_PROBABILITY = 0.002  # A less likely span is no candidate.


class TaggedSpan(NamedTuple):
    field: int
    first: int
    last: int


@dataclass(frozen=True)
class Tagger:
    weights: WordWeights
    transitions: Array
    tag_prior: Array

    @classmethod
    def fit(
        cls, batches: Sequence[WordBatch], spans: Mapping[Words, Sequence[TaggedSpan]], fields: int
    ) -> Tagger:
        size = 1 + 4 * fields
        tags = [_tags(batch, spans) for batch in batches]
        counts = sum(np.bincount(rows.ravel(), minlength=size) for rows in tags) + np.ones(size)
        prior = (np.log(counts / counts.sum()) / 2).astype(np.float32)

        def tagger(weights: list[Array]) -> Tagger:
            return cls(WordWeights(*weights[:2]), _TRANSITION_SCALE * weights[2], prior)

        def loss(weights: list[Array]) -> tuple[float, list[Array]]:
            gradient, tried = [*map(np.zeros_like, weights)], tagger(weights)
            pairs = zip(batches, tags, strict=True)
            return sum(tried._loss(batch, right, gradient) for batch, right in pairs), gradient

        shapes = [*batches[0].weight_shapes(column_count(fields)), (size, size)]
        return tagger(minimize(loss, shapes, variance=_VARIANCE))

    def spans(self, batch: WordBatch) -> Iterator[tuple[TaggedSpan, float]]:
        """Each span of the batch's first text that is at all likely, and its probability."""
        factors = self._transition_factors()
        lattice = _Lattice(self._emissions(batch), batch.is_word, factors)
        forward, backward, emitted = lattice.forward[0], lattice.backward[0], lattice.emitted[0]
        marginals = forward * backward
        for first, tag in np.argwhere(marginals[:, 1:] > MIN_PROBABILITY).tolist():
            field, role = divmod(tag, 4)
            begin, inside, end = (1 + 4 * field + offset for offset in (_B, _I, _E))
            if role == _S:
                yield TaggedSpan(field, first - 1, first - 1), float(marginals[first, 1 + tag])
            elif role == _B:
                # Follows the paths that begin here, for as long as any likely one is still inside.
                reach, previous = forward[first, begin], begin
                for last in range(first + 1, len(forward)):
                    ending = reach * factors[previous, end] * emitted[last, end]
                    ending *= backward[last, end]
                    if ending > MIN_PROBABILITY:
                        yield TaggedSpan(field, first - 1, last - 1), float(ending)
                    reach = reach * factors[previous, inside] * emitted[last, inside]
                    previous = inside
                    if reach * backward[last, inside] < MIN_PROBABILITY:
                        break

    def _emissions(self, batch: WordBatch) -> Array:
        """The emission scores, of shape (text, word, tag)."""
        scores = by_field(batch.scores(self.weights)) @ _TAGS_OF_COLUMNS
        flat = scores.reshape(*batch.is_word.shape, -1)
        return np.asarray(np.pad(flat, ((0, 0), (0, 0), (1, 0))) + self.tag_prior)

    def _transition_factors(self) -> Array:
        """The exponentiated transition scores. A forbidden one, such as O to I, is 0."""
        tags = np.arange(len(self.transitions))
        fields, roles = np.divmod(tags - 1, 4)
        ends = (tags == 0) | (roles == _E) | (roles == _S)
        starts = (tags == 0) | (roles == _B) | (roles == _S)
        goes_on = np.outer(~ends, ~starts) & np.equal.outer(fields, fields)
        return np.asarray(np.exp(self.transitions) * (np.outer(ends, starts) | goes_on))

    def _loss(self, batch: WordBatch, tags: Array, gradient: list[Array]) -> float:
        """The negative log-likelihood of `tags`. Also adds to `gradient`."""
        right = (*np.indices(tags.shape), tags)
        emissions, factors = self._emissions(batch), self._transition_factors()
        emissions[right] -= _MARGIN
        lattice = _Lattice(emissions, batch.is_word, factors)

        errors = lattice.forward * lattice.backward
        errors[right] -= 1
        by_role = errors[..., 1:].reshape(*tags.shape, -1, 4) @ _TAGS_OF_COLUMNS.T
        batch.add_gradient(gradient, by_column(by_role))

        size, steps = len(factors), (tags[:, :-1], tags[:, 1:])
        after = (lattice.emitted * lattice.backward)[:, 1:].reshape(-1, size)
        transition_errors = (lattice.forward[:, :-1].reshape(-1, size).T @ after) * factors
        np.subtract.at(transition_errors, steps, 1)
        gradient[2] += _TRANSITION_SCALE * transition_errors

        score = emissions[right][batch.is_word].sum(dtype=float)
        return float(lattice.log_total - score - self.transitions[steps].sum(dtype=float))


class _Lattice:
    """The forward-backward algorithm, scaled at each word so that it needs no logarithms.

    `forward * backward` is the probability of each tag at each word. Padding is always outside.
    """

    def __init__(self, emissions: Array, is_word: Array, factors: Array) -> None:
        peaks = emissions.max(-1, keepdims=True)
        emitted = np.exp((emissions - peaks).clip(min=-30))
        emitted[~is_word] = np.arange(len(factors)) == 0
        forward, backward = emitted.copy(), np.ones_like(emitted)
        totals = np.ones_like(peaks)
        for at in range(1, emitted.shape[1]):
            reached = (forward[:, at - 1] @ factors) * emitted[:, at]
            totals[:, at] = total = reached.sum(-1, keepdims=True)
            forward[:, at] = reached / total
        emitted /= totals
        for at in range(emitted.shape[1] - 1, 0, -1):
            backward[:, at - 1] = (emitted[:, at] * backward[:, at]) @ factors.T
        self.forward, self.backward, self.emitted = forward, backward, emitted
        self.log_total = np.log(totals).sum(dtype=float) + peaks[is_word].sum(dtype=float)


def _tags(batch: WordBatch, spans: Mapping[Words, Sequence[TaggedSpan]]) -> Array:
    """Where two spans overlap, the one that is listed first gets the words."""
    tags = np.zeros(batch.is_word.shape, np.intp)
    for row, words in zip(tags[:, 1:], batch.texts, strict=True):
        for field, first, last in spans[words]:
            if not row[first : last + 1].any():
                roles = [_S] if first == last else [_B, *[_I] * (last - first - 1), _E]
                row[first : last + 1] = 1 + 4 * field + np.array(roles)
    return tags
