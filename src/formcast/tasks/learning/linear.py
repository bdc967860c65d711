"""Linear models on long vectors: ridge regression and logistic regression."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formcast.tasks.learning.arrays import Array, principal_axes, sigmoid, softmax
from formcast.tasks.learning.optimizer import minimize

_MAX_AXES = 1024
"""Ridge regression works in at most this many principal components, which bounds its cost."""
_LOGISTIC_VARIANCE = 50.0
"""The inverse strength of the L2 penalty, as scikit-learn's `C` is."""


@dataclass(frozen=True)
class LinearModel:
    weights: Array
    bias: Array

    def scores(self, vectors: Array) -> Array:
        return np.asarray(vectors @ self.weights + self.bias)


class RidgeFit(NamedTuple):
    model: LinearModel
    left_out: Array
    """The leave-one-out prediction for each row."""


def fit_ridge(vectors: Array, targets: Array, penalties: Iterable[float]) -> Iterator[RidgeFit]:
    """A fit for each penalty. They share one eigendecomposition."""
    axes = principal_axes(vectors, _MAX_AXES)
    rows, mean = vectors @ axes, targets.mean(0)
    variances, rotation = np.linalg.eigh(rows.T @ rows)
    rows = rows @ rotation
    for penalty in penalties:
        solved = rows.T / (variances + penalty)[:, None]
        weights = solved @ (targets - mean)
        # A row's leverage is its share in its own prediction, which this takes out again.
        leverage = np.einsum("ij,ji->i", rows, solved)[:, None]
        left_out = targets - (targets - mean - rows @ weights) / (1 - leverage)
        yield RidgeFit(LinearModel(axes @ (rotation @ weights), mean), left_out)


def fit_logistic(vectors: Array, targets: Array, *, exclusive: bool) -> LinearModel:
    """`targets` has a column of 0 or 1 for each class. With `exclusive`, a row has just one 1."""

    def loss(weights: list[Array]) -> tuple[float, list[Array]]:
        scores = LinearModel(*weights).scores(vectors)
        totals = np.logaddexp.reduce(scores, axis=1) if exclusive else np.logaddexp(0, scores)
        errors = (softmax(scores) if exclusive else sigmoid(scores)) - targets
        return float(totals.sum() - (scores * targets).sum()), [vectors.T @ errors, errors.sum(0)]

    shapes = [(vectors.shape[1], targets.shape[1]), (targets.shape[1],)]
    return LinearModel(*minimize(loss, shapes, variance=_LOGISTIC_VARIANCE))
