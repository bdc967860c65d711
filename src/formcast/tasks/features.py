"""Texts and words as vectors, so that similar ones lie close together.

There are two kinds. *Spelling* features hash the letters of a text, and cost no pass of the model.
*Meaning* features are the model's log-probabilities of some hundred probe tokens. Logits are a
linear image of the last hidden state, so these serve as an embedding on any back end.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from formcast.masks import Vocabulary

Matrix: TypeAlias = NDArray[np.floating]

_TEXT_BUCKETS = 4096
_WORD_BUCKETS = 2048
_PROBES = 512


class Spelling:
    """TF-IDF over runs of 3 to 5 bytes, so "refunds" is near "refunded", in any script."""

    def __init__(self, known: Sequence[str]) -> None:
        grams = _grams(known)
        self._rarity = 1 + np.log((1 + len(known)) / (1 + grams.sum(0)), dtype=np.float32)
        self.known = unit(grams * self._rarity)
        """The vectors of the texts that it was made from."""

    def __call__(self, texts: Sequence[str]) -> Matrix:
        return unit(_grams(texts) * self._rarity)


def word_features(words: Sequence[str]) -> Matrix:
    """For each word of a text: its letters and its shape, and those of its neighbours."""
    lower = ["", "", *(word.casefold() for word in words), "", ""]
    shapes = ["", "", *map(_shape, words), "", ""]
    vectors = np.zeros((len(words), _WORD_BUCKETS), np.float32)
    for at, vector in enumerate(vectors, 2):
        cues = [
            (1.5, lower[at]),
            *((1.0, cue) for cue in (lower[at - 1], lower[at + 1], shapes[at])),
            *((0.7, cue) for cue in (lower[at][:4], lower[at][-3:])),
            *((0.5, cue) for cue in (lower[at - 2], lower[at + 2], shapes[at - 1], shapes[at + 1])),
        ]
        for kind, (weight, cue) in enumerate(cues):
            code = zlib.crc32(f"{kind}:{cue}".encode(errors="replace"))
            # With a sign, the cues that share a bucket cancel on average.
            vector[code % _WORD_BUCKETS] += weight if code >> 31 else -weight
    return unit(vectors)


def probe_tokens(vocabulary: Vocabulary) -> list[int]:
    """Ordinary tokens from all over the vocabulary."""
    special = {*vocabulary.special_ids, *vocabulary.eos_ids}
    ordinary = [n for n, piece in enumerate(vocabulary.tokens) if piece and n not in special]
    return ordinary[:: max(len(ordinary) // _PROBES, 1)]


def levelled(logprobs: Matrix) -> Matrix:
    """Each row less its mean, which takes out what softmax added to the logits."""
    return np.asarray(logprobs - logprobs.mean(-1, keepdims=True))


def unit(vectors: Matrix) -> Matrix:
    """Each row at length 1. One of next to no length stays short, since it is only rounding."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=0.01))


def _grams(texts: Sequence[str]) -> Matrix:
    present = np.zeros((len(texts), _TEXT_BUCKETS), np.float32)
    for row, text in zip(present, texts, strict=True):
        for word in set(re.findall(r"\w+", text.casefold())):
            row[[zlib.crc32(run) % _TEXT_BUCKETS for run in _runs(f" {word} ".encode())]] = 1
    return present


def _runs(word: bytes) -> Iterable[bytes]:
    return (word[at : at + size] for size in (3, 4, 5) for at in range(len(word) - size + 1))


def _shape(word: str) -> str:
    """Its kinds of letter, in order: Aa for Okafor, and A0 for B52."""
    kinds = (
        "0" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word
    )
    return "".join(kind for kind, _ in groupby(kinds))
