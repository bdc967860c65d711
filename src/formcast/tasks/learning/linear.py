"""Linear models on long vectors: ridge regression and logistic regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formcast.tasks.learning.arrays import Array, principal_axes, sigmoid, softmax
from formcast.tasks.learning.optimizer import minimize

_RIDGE_PENALTY = 0.3
"""For vectors of about length 1."""
_MAX_AXES = 1024
_LOGISTIC_VARIANCE = 50.0


@dataclass(frozen=True)
class LinearModel:
    weights: Array
    bias: Array

    def scores(self, vectors: Array) -> Array:
        return np.asarray(vectors @ self.weights + self.bias)


def fit_ridge(vectors: Array, targets: Array) -> tuple[LinearModel, Array]:
    """The model, and what it would give for each row had it been fitted without that row."""
    axes = principal_axes(vectors, _MAX_AXES)
    rows, mean = vectors @ axes, targets.mean(0)
    solved = np.linalg.solve(rows.T @ rows + _RIDGE_PENALTY * np.eye(rows.shape[1]), rows.T)
    weights = solved @ (targets - mean)
    # A row's leverage is its share in its own prediction, which this takes out again.
    leverage = np.einsum("ij,ji->i", rows, solved)[:, None]
    left_out = targets - (targets - mean - rows @ weights) / (1 - leverage)
    return LinearModel(axes @ weights.astype(np.float32), mean), left_out


def fit_logistic(vectors: Array, targets: Array, *, exclusive: bool) -> LinearModel:
    """`targets` has a column of 0 or 1 for each class. With `exclusive`, a row has just one 1."""

    def loss(weights: list[Array]) -> tuple[float, list[Array]]:
        scores = LinearModel(*weights).scores(vectors)
        totals = np.logaddexp.reduce(scores, axis=1) if exclusive else np.logaddexp(0, scores)
        errors = (softmax(scores) if exclusive else sigmoid(scores)) - targets
        return float(totals.sum() - (scores * targets).sum()), [vectors.T @ errors, errors.sum(0)]

    shapes = [(vectors.shape[1], targets.shape[1]), (targets.shape[1],)]
    return LinearModel(*minimize(loss, shapes, variance=_LOGISTIC_VARIANCE))
