"""`Projection`: from a token's hidden states in several layers to one short vector.

A few dimensions of a hidden state are a hundred times larger than the rest, so each layer is
normalized and each dimension standardized. PCA then keeps 512 of the thousands of dimensions.
That costs no accuracy, and makes the memory for a token the same for any model.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from formcast.tasks.learning.arrays import Array, principal_axes, unit

_WIDTH = 512


@dataclass(frozen=True)
class Projection:
    mean: Array
    matrix: Array

    @classmethod
    def fit(cls, states: Array) -> Projection:
        """`states` are those of some tokens, as (token, layer, width)."""
        rows = normalized(states)
        mean, deviation = rows.mean(0), rows.std(0) + np.float32(1e-4)
        return cls(mean, principal_axes((rows - mean) / deviation, _WIDTH) / deviation[:, None])

    def apply(self, states: Array) -> Array:
        """A vector of length 1 for each token."""
        return unit((normalized(states) - self.mean) @ self.matrix)


def normalized(states: Array) -> Array:
    """From (token, layer, width) to a row for each token, in which each layer has length 1."""
    return np.asarray(unit(states).reshape(len(states), states.shape[1] * states.shape[2]))
