"""`LabelSimilarity`: how similar a text is to each label, for any number of labels at once.

A label's name and description are read as if they were texts with that label. So "I was charged
twice" is near "billing" with no example, since the model's states for the two are alike.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.learning.arrays import Array, unit
from formcast.tasks.learning.linear import LinearModel, RidgeFit, fit_ridge

SIMILARITIES = ("mean_similarity", "peak_similarity", "question_similarity")
"""Cosine similarities to a label's description: of the text's tokens on average, of its nearest
token, and of the state after the question. They help most for a label that has few examples."""

_VIEW_WEIGHTS = ((1.0, 1.0, 1.0), (0.7, 1.5, 0.5), (0.7, 0.7, 1.4))
"""The weightings of spelling, tokens' mean and question that are tried. A long text's topic shows
most in the mean, and a short text's intent after the question."""
_PENALTIES = (0.3, 0.1, 0.03, 1.0)  # The ridge penalties that are tried.
_MIN_EXAMPLES, _MIN_EXAMPLES_PER_LABEL = 24, 10
"""With fewer examples, a search would follow noise, so the first weighting and penalty are used."""


class Labelled(NamedTuple):
    encoding: Encoding
    labels: Collection[int]


@dataclass(frozen=True)
class LabelSimilarity:
    question: int
    """Which of the encoder's questions is this slot's."""
    ridge: LinearModel
    """From a text's vector to about 1 for each label that it has, and 0 for the others."""
    token_prototypes: Array
    question_prototypes: Array
    baseline_mean: Array
    baseline_deviation: Array

    @classmethod
    def fit(
        cls,
        vectorizer: TextVectorizer,
        question: int,
        count: int,
        examples: Sequence[Labelled],
        descriptions: Sequence[Labelled],
        unrelated: Sequence[Encoding],
    ) -> tuple[LabelSimilarity, list[dict[str, Array]]]:
        """Also returns each example's leave-one-out features. `count` is the number of labels."""
        known = [*examples, *descriptions, *(Labelled(text, ()) for text in unrelated)]
        targets = np.zeros((len(known), count), np.float32)
        for row, (_, labels) in zip(targets, known, strict=True):
            row[[*labels]] = 1
        vectors = np.array([vectorizer.vector(encoding, question) for encoding, _ in known])
        sizes = [*map(len, vectorizer.views(known[0].encoding, question))]
        shift = _domain_shift(vectors, targets, len(examples), len(descriptions))
        vectors[: len(examples)] -= shift
        ridge, left_out = _best_ridge(vectors, sizes, targets, len(examples))
        ridge = replace(ridge, bias=ridge.bias - shift @ ridge.weights)

        others, membership = known[len(examples) :], targets[len(examples) :].T

        def prototypes(views: list[Array]) -> Array:
            return unit(membership @ (np.array(views) - np.mean(views, 0)))

        tokens = prototypes([encoding.text_tokens.mean(0) for encoding, _ in others])
        asked = prototypes([vectorizer.question_view(encoding, question) for encoding, _ in others])
        plain = cls(question, ridge, tokens, asked, np.zeros(1), np.ones(1))
        # Some labels are a little like every text, and that must not count for them.
        usual = [e.encoding for e in examples] if len(examples) > len(unrelated) else unrelated
        similarities = np.array([plain._similarities(vectorizer, encoding) for encoding in usual])
        mean = similarities.mean(0)
        deviation = (similarities - mean).std((0, 2))[:, None] + 1e-4
        fitted = replace(plain, baseline_mean=mean, baseline_deviation=deviation)
        pairs = zip(examples, left_out, strict=False)
        return fitted, [fitted._features(vectorizer, e.encoding, row) for e, row in pairs]

    def features(self, vectorizer: TextVectorizer, encoding: Encoding) -> dict[str, Array]:
        scores = self.ridge.scores(vectorizer.vector(encoding, self.question))
        return self._features(vectorizer, encoding, scores)

    def _features(
        self, vectorizer: TextVectorizer, encoding: Encoding, scores: Array
    ) -> dict[str, Array]:
        similarities = self._similarities(vectorizer, encoding)
        named = dict(zip(SIMILARITIES, similarities, strict=True))
        return {"ridge": scores, "behind_best": scores - scores.max(), **named}

    def _similarities(self, vectorizer: TextVectorizer, encoding: Encoding) -> Array:
        by_token = encoding.text_tokens @ self.token_prototypes.T
        asked = self.question_prototypes @ vectorizer.question_view(encoding, self.question)
        similarities = np.array([by_token.mean(0), by_token.max(0), asked])
        return np.asarray((similarities - self.baseline_mean) / self.baseline_deviation)


def _domain_shift(vectors: Array, targets: Array, examples: int, descriptions: int) -> Array:
    """The mean offset of examples from descriptions, or zero once every label has an example.

    Suppose the only example is a paid invoice. Unless this offset is removed, every new invoice is
    nearest to "paid", just because both are invoices and the descriptions are not.
    """
    if not descriptions or examples >= _MIN_EXAMPLES or targets[:examples].any(0).all():
        return np.zeros(vectors.shape[1], np.float32)
    offsets = vectors[:examples] - vectors[examples : examples + descriptions].mean(0)
    return np.asarray(offsets.sum(0) / (examples + 1))


def _best_ridge(vectors: Array, view_sizes: list[int], targets: Array, examples: int) -> RidgeFit:
    """Chooses the views' weights and the penalty by leave-one-out on the examples' rows."""
    is_choice = (targets[:examples].sum(1) == 1).all()
    if examples < max(_MIN_EXAMPLES, is_choice * _MIN_EXAMPLES_PER_LABEL * targets.shape[1]):
        return next(fit_ridge(vectors, targets, _PENALTIES))

    def fits() -> Iterator[RidgeFit]:
        for weights in _VIEW_WEIGHTS:
            scale = np.repeat(weights, view_sizes).astype(np.float32)
            for model, left_out in fit_ridge(vectors * scale, targets, _PENALTIES):
                yield RidgeFit(replace(model, weights=model.weights * scale[:, None]), left_out)

    def agreement(fit: RidgeFit) -> float:
        """A correlation, since the ranker that follows sets the scale."""
        given, right = (a[:examples] - a[:examples].mean() for a in (fit.left_out, targets))
        return float(unit(given.ravel()) @ unit(right.ravel()))

    return max(fits(), key=agreement)
