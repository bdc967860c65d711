"""Random draws as a pure function of a row's seed, its sample's number and the position.

A token is drawn by an exponential race, the Gumbel-max trick without the logarithm: the largest
weight over its noise wins. It is run among blocks of tokens and then within the winning block,
so 50,000 tokens take 448 random numbers. Logits move in their last digits with the shape of a
batch. That changes a race only in a near tie, where it would shift every boundary of a cumulative
sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class RngKey(NamedTuple):
    seed: int = 0
    sample: int = 0
    attempt: int = 0
    position: int = 0
    """The place of the token in the output. A session counts on from call to call."""

    def ahead(self, tokens: int) -> RngKey:
        return RngKey(self.seed, self.sample, self.attempt, self.position + tokens)

    def noise(self, block: int) -> NDArray[np.float32]:
        """Positive, exponentially distributed numbers: a row for the blocks, and one within."""
        counter = [0, self.position, self.sample, self.attempt]
        bits = np.random.Philox(key=self.seed % 2**64, counter=counter).random_raw(2 * block)
        uniform = ((bits >> np.uint64(12)) + 0.5) / 2.0**52
        return (-np.log(uniform)).astype(np.float32).reshape(2, block)


def block_size(tokens: int) -> int:
    """The side of the smallest square that holds a vocabulary."""
    return math.isqrt(tokens - 1) + 1
