"""What a task learns from its examples. Each fit takes milliseconds, and is deterministic.

A decision is between *candidates*: labels, or spans of the text. Each has some *evidence*, such as
its log-probability, and its score is their weighted sum. The weights start from defaults. Examples
move them, each one answered without itself (leave-one-out), which also puts the softmax of the
scores on a true scale.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from formcast.tasks.features import Matrix

_T = TypeVar("_T")

_SHRINKAGE = 0.1
"""Ridge regression's penalty, for vectors of about length 1."""


class Ridge:
    """Ridge regression in its dual form, which can leave rows out with no second fit."""

    def __init__(self, vectors: Matrix, targets: Matrix, groups: Sequence[Hashable]) -> None:
        """`groups` names the example that each row comes from."""
        self._vectors = vectors
        self._mean = targets.mean(0)
        self._inverse = np.linalg.inv(vectors @ vectors.T + _SHRINKAGE * np.eye(len(vectors)))
        self._dual = self._inverse @ (targets - self._mean)
        self._weights = vectors.T @ self._dual.astype(vectors.dtype)
        self._rows: dict[Hashable, list[int]] = {}
        for row, group in enumerate(groups):
            self._rows.setdefault(group, []).append(row)

    def predict(self, vectors: Matrix, without: Hashable | None = None) -> Matrix:
        predicted: Matrix = vectors @ self._weights + self._mean
        if without is None or not (rows := self._rows.get(without)):
            return predicted
        # Taking rows out of the Gram matrix changes its inverse by a Schur complement.
        change = np.linalg.solve(self._inverse[np.ix_(rows, rows)], self._dual[rows])
        return np.asarray(predicted - vectors @ self._vectors.T @ self._inverse[:, rows] @ change)


class Case(NamedTuple):
    """A decision whose answer is known."""

    evidence: Matrix
    """A row for each candidate."""
    right: int


def fit_weights(cases: Iterable[Case], defaults: Sequence[float] | Matrix) -> Matrix:
    """Conditional logistic regression, with a normal prior around `defaults`.

    A weight's prior is about as wide as the weight is large, so a few cases move it a little and
    some dozens decide it.
    """
    cases = list(cases)
    weights = prior = np.array(defaults, float)
    precision = 1 / np.maximum(np.abs(prior) / 2, 0.5) ** 2

    def loss(tried: Matrix) -> float:
        surprise = sum(np.logaddexp.reduce(it @ tried) - it[right] @ tried for it, right in cases)
        return float(surprise + precision @ (tried - prior) ** 2 / 2)

    for _ in range(20 if cases else 0):
        gradient, hessian = precision * (weights - prior), np.diag(precision)
        for evidence, right in cases:
            shares = softmax(evidence @ weights)
            spread = evidence - shares @ evidence
            gradient -= spread[right]
            hessian += (spread.T * shares) @ spread
        step = np.linalg.solve(hessian, gradient)
        if np.abs(step).max() < 1e-3:
            break
        # Newton's whole step can overshoot where the softmax is saturated.
        weights = min((weights - step / 4**halved for halved in range(4)), key=loss)
    return weights


def fit_power(confidences: Sequence[float], right: Sequence[bool]) -> float:
    """The power that brings the mean of `confidences` to the share that was right.

    The confidences count as two more cases themselves, so that one example moves them little.
    """
    if not confidences:
        return 1.0
    wanted = (sum(right) + 2 * np.mean(confidences)) / (len(right) + 2)
    powers = np.geomspace(1 / 256, 256, 321)
    means = (np.array(confidences) ** powers[:, None]).mean(1)
    return float(powers[np.abs(means - wanted).argmin()])


def softmax(scores: Matrix) -> Matrix:
    shares: Matrix = np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True))
    return shares


class Once(Generic[_T]):
    """A value that the first thread to ask for it makes. If it is cancelled, the next does."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._made: list[_T] = []
        self._lock = threading.Lock()

    def __call__(self) -> _T:
        with self._lock:
            if not self._made:
                self._made.append(self._make())
            return self._made[0]
