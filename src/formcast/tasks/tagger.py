"""`Tagger`: which field each word of a text belongs to, as learned from examples.

A word's vector has its spelling and its neighbours', and the model's state after it and after the
next word. A ridge regression maps that to a score for each field. From "a table for [Ana]" and "in
the name of [Bo Li]" it finds "Okafor", and it costs one pass over the text for all of the fields.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.api.scoring import read_logprobs
from formcast.syntax.words import word_spans
from formcast.tasks.documents import Text
from formcast.tasks.features import Matrix, levelled, probe_tokens, unit, word_features
from formcast.tasks.fitting import Ridge
from formcast.tasks.prompts import Prompter, encode, extended, floored

MOST_WORDS = 4000
"""The words that are learned from. The fit takes a time that grows with their cube."""

_NEXT_WEIGHT = 0.6
_EVEN = 0.4
"""The score from which a word is more likely in a field than not. Ridge regression shrinks."""


class Stretch(NamedTuple):
    """The words from `first` up to `end`, which is not among them."""

    first: int
    end: int

    def overlaps(self, other: Stretch) -> bool:
        return self.first < other.end and other.first < self.end


class Tagger:
    def __init__(
        self,
        prompter: Prompter,
        known: Sequence[tuple[Text, Sequence[Stretch | None]]],
        options: Options,
    ) -> None:
        """`known` has, for some texts, where each field is. Each of them is read once."""
        self._prompter = prompter
        self._probes = probe_tokens(prompter.model.vocabulary)
        texts = [text for text, _ in known]
        states = self._read(texts, options)
        self._centre = np.vstack(states).mean(0)
        self._states = dict(zip(texts, states, strict=True))
        targets = [_targets(len(rows) - 1, it) for rows, (_, it) in zip(states, known, strict=True)]
        kept = _worth_learning(targets)
        vectors = map(self._vectors, texts, states)
        self._ridge = Ridge(
            np.vstack([matrix[rows] for matrix, rows in zip(vectors, kept, strict=True)]),
            np.vstack([matrix[rows] for matrix, rows in zip(targets, kept, strict=True)]),
            [text for text, rows in zip(texts, kept, strict=True) for _ in rows],
        )

    def gains(self, texts: Sequence[Text], options: Options) -> list[Matrix]:
        """For each text, a row for each word: above 0 for a field that the word seems to be in."""
        new = [text for text in texts if text not in self._states]
        states = ChainMap(dict(zip(new, self._read(new, options), strict=True)), self._states)
        return [
            self._ridge.predict(self._vectors(it, states[it]), it if it.held_out else None) - _EVEN
            for it in texts
        ]

    def _read(self, texts: Sequence[Text], options: Options) -> list[Matrix]:
        """For each text, the model's state after each word, and at the text's end."""
        model, start = self._prompter.model, self._prompter.opening()
        spelled = [encode(model, f" {text.content}\n") for text in texts]
        asked = ((extended(start, tokens), len(tokens)) for tokens in spelled)
        states = []
        rows = read_logprobs(model, asked, self._probes, options)
        for text, tokens, logprobs in zip(texts, spelled, rows, strict=True):
            token_ends = list(accumulate(len(model.vocabulary.tokens[token]) for token in tokens))
            char_ends = list(
                accumulate(len(c.encode(errors="replace")) for c in f" {text.content}")
            )
            word_ends = [char_ends[end] for _, end in word_spans(text.content)]
            # A tokenizer that normalizes its text may come out a little short.
            last = np.minimum(np.searchsorted(token_ends, word_ends), len(tokens) - 1)
            states.append(levelled(floored(logprobs[[*last, -1]])))
        return states

    def _vectors(self, text: Text, states: Matrix) -> Matrix:
        words = [text.content[start:end] for start, end in word_spans(text.content)]
        meaning = unit(states - self._centre)
        views = [word_features(words), meaning[:-1], _NEXT_WEIGHT * meaning[1:]]
        return np.hstack(views) / np.float32(len(views) ** 0.5)


def likeliest_stretches(gains: Matrix, count: int, longest: int = 64) -> list[Stretch]:
    """The `count` stretches whose words gain most for one field."""
    sums = np.concatenate([[0], gains.cumsum()])
    firsts, lengths = np.divmod(np.arange(len(gains) * longest), longest)
    ends = firsts + lengths + 1
    firsts, ends = firsts[ends < len(sums)], ends[ends < len(sums)]
    best = np.argsort(sums[firsts] - sums[ends], kind="stable")[:count]
    return [Stretch(int(firsts[n]), int(ends[n])) for n in best]


def _targets(words: int, stretches: Sequence[Stretch | None]) -> Matrix:
    targets = np.zeros((words, len(stretches)))
    for field, stretch in enumerate(stretches):
        if stretch is not None:
            targets[stretch.first : stretch.end, field] = 1
    return targets


def _worth_learning(targets: Sequence[Matrix]) -> list[list[int]]:
    """The words of each text to learn from. Of too many, those in or by a field go first."""
    rng = np.random.default_rng(0)
    ranks = []
    for target in targets:
        inside = np.pad(target.any(1), 1)
        ranks.append(
            rng.random(len(target)) * np.where(inside[:-2] | inside[1:-1] | inside[2:], 0.1, 1)
        )
    bar = np.sort(np.concatenate(ranks))[:MOST_WORDS].max(initial=0)
    return [np.flatnonzero(rank <= bar).tolist() for rank in ranks]
