"""`Novelty`: makes a task unsure of a text that is like none of its examples.

A text is *explained* as far as its vector is a mix of the examples' vectors, from 0 to 1. Each
example is measured so against the others. A text that is less explained than nearly all of them
loses confidence: a bank's task has a label for "will it rain", but no reason to be sure of it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from formcast.tasks.learning.arrays import Array

_MAX_EXAMPLES = 512
_PENALTY = 0.1
_USUAL_QUANTILE = 0.1
_STEEPNESS = 2.0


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
        # Near copies of an example explain each other wholly, which no new text can be held to.
        usual = min(float(np.quantile(left_out, _USUAL_QUANTILE)), 0.5)
        # By its spelling alone, one new name makes a short text look strange.
        usual *= 0.5 if by_spelling else 1
        return cls((whitening @ vectors).astype(np.float16), usual)

    def factors(self, vectors: Array) -> Array:
        """For each vector, what its answer's confidence is multiplied by: 1 for a usual text."""
        explained = ((vectors @ self.axes.T.astype(np.float32)) ** 2).sum(1)
        return np.asarray(np.minimum(explained / max(self.usual, 1e-6), 1) ** _STEEPNESS)
