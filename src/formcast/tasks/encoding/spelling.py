"""Vectors from a text's letters alone, which cost no pass of the model."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from formcast.tasks.learning.arrays import Array, unit

_BUCKETS = 4096  # The n-grams are hashed into this many dimensions.


@dataclass(frozen=True)
class SpellingVectorizer:
    """TF-IDF over n-grams of 3 to 5 bytes, so "refunds" is near "refunded", in any script."""

    idf: Array

    @classmethod
    def fit(cls, texts: Sequence[str]) -> SpellingVectorizer:
        counts = np.zeros(_BUCKETS)
        for text in texts:
            counts[_buckets(text)] += 1
        return cls((1 + np.log((1 + len(texts)) / (1 + counts))).astype(np.float32))

    def vector(self, text: str) -> Array:
        vector, buckets = np.zeros(_BUCKETS, np.float32), _buckets(text)
        vector[buckets] = self.idf[buckets]
        return unit(vector)


def _buckets(text: str) -> list[int]:
    return [*set().union(*map(_word_buckets, re.findall(r"\w+", text.casefold())))]


@lru_cache(maxsize=1 << 14)
def _word_buckets(word: str) -> tuple[int, ...]:
    padded = f" {word} ".encode()
    runs = (padded[at : at + size] for size in (3, 4, 5) for at in range(len(padded) - size + 1))
    return tuple(zlib.crc32(run) % _BUCKETS for run in runs)
