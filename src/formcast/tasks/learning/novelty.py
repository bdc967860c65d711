"""`Novelty`: out-of-distribution detection. A text that is like no example loses confidence.

A bank's task must give "will it rain" some label, but should not be sure of it. We measure how much
of a text's vector a ridge regression on the examples' vectors *explains*, from 0 to 1, and compare
that with how much of each example the other examples explain.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from formcast.tasks.learning.arrays import Array

_MAX_EXAMPLES = 512  # Fitting is cubic in the examples, so a sample of them is used.
_PENALTY = 0.1  # Of the ridge regression.
_USUAL_QUANTILE = 0.1  # This share of ordinary texts loses a little confidence.
_STEEPNESS = 2.0  # A text that is explained half as well as usual keeps a quarter.


@dataclass(frozen=True)
class Novelty:
    axes: Array
    """A vector's squared length along these is the share of it that is explained."""
    usual: float
    """Nine examples in ten are explained at least this well."""

    @classmethod
    def fit(cls, examples: Iterable[Array], *, by_spelling: bool) -> Novelty:
        """The examples' vectors have length 1, and come in a random order."""
        vectors = np.array([*islice(examples, _MAX_EXAMPLES)])
        gram = vectors @ vectors.T + _PENALTY * np.eye(len(vectors))
        whitening = np.linalg.inv(np.linalg.cholesky(gram))
        left_out = gram.diagonal() - 1 / (whitening**2).sum(0)
        # Near copies explain each other almost wholly, which would set the bar too high.
        usual = min(float(np.quantile(left_out, _USUAL_QUANTILE)), 0.5)
        # By its spelling alone, one new name makes a short text look strange.
        usual *= 0.5 if by_spelling else 1
        return cls((whitening @ vectors).astype(np.float16), usual)

    def familiarity(self, vector: Array) -> float:
        """What the confidence of a text's answer is multiplied by: 1 for a usual text."""
        explained = ((vector[None] @ self.axes.T.astype(np.float32)) ** 2).sum(1)
        return float((np.minimum(explained / max(self.usual, 1e-6), 1) ** _STEEPNESS)[0])
