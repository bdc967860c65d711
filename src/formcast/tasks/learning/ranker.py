"""`Ranker`: from a few named features of each candidate to its probability.

A candidate is a label, a span or a link between two spans. Its score is a weighted sum of its
features. The weights start from defaults, which serve when there are no examples. Fitting them to
held-out examples also calibrates the probabilities.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formcast.tasks.learning.arrays import Array, sigmoid, softmax
from formcast.tasks.learning.optimizer import minimize

Features: TypeAlias = Mapping[str, Any]
"""For each name, a number for each candidate. A feature that is left out is 0."""


class Choice(NamedTuple):
    """A training case: some candidates' features, and the index of the right candidate."""

    features: Features
    right: int


@dataclass(frozen=True)
class Ranker:
    weights: dict[str, float]

    def scores(self, features: Features) -> Array:
        return np.asarray(self._matrix(features) @ np.array([*self.weights.values()]))

    def choice_probabilities(self, features: Features) -> Array:
        """Each candidate's probability, when exactly one of them is right."""
        return softmax(self.scores(features))

    def binary_probabilities(self, features: Features) -> Array:
        """Each candidate's probability, when each is right or wrong by itself."""
        return sigmoid(self.scores(features))

    def with_min_weight(self, name: str, minimum: float) -> Ranker:
        """A copy with one weight raised to `minimum`, if it is lower."""
        return Ranker(self.weights | {name: max(self.weights[name], minimum)})

    def fit_choices(self, choices: Iterable[Choice], std: Mapping[str, float] = {}) -> Ranker:
        """Conditional logistic regression, with these weights as the prior.

        `std` has the prior's standard deviation for some weights. By default it is half of the
        weight's size, so a few cases move it a little and some dozens decide it.
        """
        cases = [(self._matrix(features), right) for features, right in choices]
        if not cases:
            return self
        sizes = np.array([len(matrix) for matrix, _ in cases])
        starts = sizes.cumsum() - sizes
        rights = starts + [right for _, right in cases]
        return self._fitted(np.vstack([matrix for matrix, _ in cases]), sizes, rights, std)

    def fit_binary(self, features: Features, right: Any, std: Mapping[str, float] = {}) -> Ranker:
        """Logistic regression. Each candidate competes with a rival whose features are all 0."""
        if not len(right):
            return self
        matrix = self._matrix(features)
        paired = np.stack([np.zeros_like(matrix), matrix], axis=1).reshape(-1, matrix.shape[1])
        rights = 2 * np.arange(len(matrix)) + np.asarray(right, int)
        return self._fitted(paired, np.full(len(matrix), 2), rights, std)

    def _fitted(
        self, matrix: Array, sizes: Array, rights: Array, std: Mapping[str, float]
    ) -> Ranker:
        prior = np.array([*self.weights.values()])
        scale = np.array([std.get(k, max(abs(w) / 2, 0.5)) for k, w in self.weights.items()])
        starts = sizes.cumsum() - sizes

        def loss(moves: list[Array]) -> tuple[float, list[Array]]:
            scores = matrix @ (prior + scale * moves[0])
            totals = np.logaddexp.reduceat(scores, starts)
            errors = np.exp(scores - totals.repeat(sizes))
            errors[rights] -= 1
            return float(totals.sum() - scores[rights].sum()), [scale * (errors @ matrix)]

        [moves] = minimize(loss, [prior.shape], variance=1, iterations=200, tolerance=1e-7)
        return Ranker(dict(zip(self.weights, (prior + scale * moves).tolist(), strict=True)))

    def _matrix(self, features: Features) -> Array:
        count = max(np.size(column) for column in features.values())
        matrix = np.zeros((count, len(self.weights)))
        for column, name in zip(matrix.T, self.weights, strict=True):
            column[:] = features.get(name, 0)
        return matrix
