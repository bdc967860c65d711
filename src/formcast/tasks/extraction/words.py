"""Scores for each word of a text, as a linear function of hidden states and of spelling.

A language model reads from left to right, so a word's own state knows nothing of what follows it.
A word is therefore scored from four tokens: its first, its last, the one after it, and the end of
its line. These are its four *views*. Hashed *lexical features* add what is plain from the letters:
the word and its neighbours, their shapes, and where on the page it stands.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np

from formcast.syntax.words import word_spans
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.learning.arrays import Array, unit
from formcast.tasks.texts.spans import Span

VIEWS = 4
_LINE_END_WEIGHT = 0.6  # Of the view at the line's end. The other views have weight 1.
_LINE_END_REACH = 24  # In tokens. The end of a long paragraph says little about one of its words.
_LEXICAL_WEIGHT = 0.15  # Of each lexical feature, beside a view.
_MAX_LEXICAL_FEATURES = 8192  # Only the commonest get a weight.
_BATCH_WORDS = 16_384  # Bounds the memory of a training step.


class Words:
    """An encoded text as its words."""

    def __init__(self, encoding: Encoding) -> None:
        self.text, self.tokens = encoding.text, encoding.tokens
        self.starts, self.ends = np.array(word_spans(self.text), np.intp).reshape(-1, 2).T
        token_ends, final = encoding.token_ends, len(encoding.token_ends) - 1
        self.first_tokens = token_ends.searchsorted(self.starts, "right").clip(max=final)
        # Several tokens end at one place where a character takes several.
        reaching = token_ends.searchsorted(self.ends, "left")
        last_within = token_ends.searchsorted(self.ends, "right") - 1
        self.last_tokens = np.maximum(reaching, last_within).clip(max=final)
        # What parts each word from the next: nothing, a space, a column break or a line break.
        gaps = (self.text[a:b] for a, b in zip(self.ends, self.starts[1:], strict=False))
        kinds = ("\n" if "\n" in gap else "\t" if len(gap) > 1 else gap for gap in gaps)
        self._gaps = ["\n", *kinds, "\n"]
        self._lines = np.cumsum([gap == "\n" for gap in self._gaps[:-1]]) - 1
        self.lexical = np.array([*self._lexical_features()], np.uint32)
        """For each word, a hash of each of its lexical features."""

    def __len__(self) -> int:
        return len(self.starts)

    def span(self, first: int, last: int) -> Span:
        return int(self.starts[first]), int(self.ends[last])

    def covering(self, span: Span) -> tuple[int, int]:
        """The first and the last word that a span touches."""
        first = min(int(self.ends.searchsorted(span[0], "right")), len(self) - 1)
        return first, max(int(self.starts.searchsorted(span[1], "left")) - 1, first)

    def span_vector(self, span: Span) -> Array:
        """The hidden states of a whole span and of its surroundings, as one vector."""
        first_word, last_word = self.covering(span)
        start, end = self.first_tokens[first_word], self.last_tokens[last_word] + 1

        def mean(first: int, stop: int) -> Array:
            first = min(max(first, 0), len(self.tokens) - 1)
            return unit(self.tokens[first : max(stop, first + 1)].astype(np.float32).mean(0))

        weighted = [
            (1.0, mean(start, end)),
            (0.7, mean(end - 1, end)),
            (0.7, mean(end, end + 1)),
            (0.5, mean(start - 1, start)),
            (0.5, mean(start - 6, start)),
            (0.5, mean(end, end + 6)),
            (0.4, mean(end, end + 14)),
        ]
        return np.concatenate([np.float32(weight) * view for weight, view in weighted])

    def views(self) -> tuple[Array, Array]:
        """For each word and view, the token that is read, and its weight."""
        line_ends = self.last_tokens[self._lines.searchsorted(self._lines, "right") - 1]
        tokens = np.column_stack(
            [self.first_tokens, self.last_tokens, self.last_tokens + 1, line_ends + 1]
        )
        weights = np.ones(tokens.shape, np.float32)
        weights[:, -1] = _LINE_END_WEIGHT * (line_ends - self.last_tokens < _LINE_END_REACH)
        return tokens.clip(max=len(self.tokens) - 1), weights

    def _lexical_features(self) -> Iterator[list[int]]:
        words = [self.text[start:end] for start, end in zip(self.starts, self.ends, strict=True)]
        lower = ["", "", *(word.casefold() for word in words), "", ""]
        shapes = ["", *map(_shape, words), ""]
        line_starts = self._lines.searchsorted(self._lines)
        for at, (before, after) in enumerate(pairwise(self._gaps)):
            word, (left, own, right) = lower[at + 2], shapes[at : at + 3]
            features = (
                *lower[at : at + 5],
                *(word[:3], word[-3:], left, own, right, before, after),
                f"{left}{before}{own}{after}{right}",
                lower[line_starts[at] + 2],
                min(self._lines[at], 8),
                10 * at // len(words),
                "always",
            )
            yield [zlib.crc32(f"{kind} {value}".encode()) for kind, value in enumerate(features)]


@lru_cache(maxsize=1 << 14)
def _shape(word: str) -> str:
    """The word's kinds of character, in order: Aa for Okafor, and 0 for 52."""
    kinds = (
        "0" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word
    )
    return "".join(kind for kind, _ in groupby(kinds))


def lexical_vocabulary(texts: Sequence[Words]) -> Array:
    """The sorted hashes of the lexical features that get a weight."""
    seen = np.concatenate([words.lexical.ravel() for words in texts])
    hashes, counts = np.unique(seen, return_counts=True)
    return np.sort(hashes[np.argsort(-counts, kind="stable")[:_MAX_LEXICAL_FEATURES]])


@dataclass(frozen=True)
class WordWeights:
    """Gives each word a score in each of some columns."""

    states: Array
    """Of shape (width, views * columns)."""
    lexical: Array
    """Of shape (lexical vocabulary, columns)."""


class WordBatch:
    """Several texts, padded to one length. Each has at least one padding word at either end."""

    def __init__(self, texts: Sequence[Words], vocabulary: Array) -> None:
        from scipy.sparse import csr_array

        self.texts = texts
        lengths = np.array([*map(len, texts)])
        places = np.arange(lengths.max() + 2)
        self.is_word = (places > 0) & (places <= lengths[:, None])
        rows, count = np.flatnonzero(self.is_word).astype(np.int32), self.is_word.size
        self._states = np.concatenate([words.tokens for words in texts], dtype=np.float32)

        # Each token is multiplied once for all views, and a sparse matrix then picks each word's.
        offsets = np.cumsum([0, *(len(words.tokens) for words in texts)])
        tokens, weights = zip(*(words.views() for words in texts), strict=True)
        picked = np.vstack([own + offset for own, offset in zip(tokens, offsets, strict=False)])
        entries = rows.repeat(VIEWS), (picked * VIEWS + np.arange(VIEWS)).ravel()
        self._views = csr_array((np.vstack(weights).ravel(), entries), (count, offsets[-1] * VIEWS))

        hashes = np.vstack([words.lexical for words in texts])
        columns = vocabulary.searchsorted(hashes).clip(max=len(vocabulary) - 1).astype(np.int32)
        is_known = vocabulary[columns] == hashes
        entries = rows.repeat(is_known.sum(1)), columns[is_known]
        values = np.full(is_known.sum(), _LEXICAL_WEIGHT, np.float32)
        self._lexical = csr_array((values, entries), (count, len(vocabulary)))

    def weight_shapes(self, columns: int) -> list[tuple[int, ...]]:
        return [(self._states.shape[1], VIEWS * columns), (self._lexical.shape[1], columns)]

    def scores(self, weights: WordWeights) -> Array:
        """The scores, of shape (text, word, column)."""
        columns = weights.lexical.shape[1]
        by_token = (self._states @ weights.states).reshape(-1, columns)
        by_word = self._views @ by_token + self._lexical @ weights.lexical
        return np.asarray(by_word.reshape(*self.is_word.shape, columns))

    def add_gradient(self, total: Sequence[Array], by_score: Array) -> None:
        """Adds the gradient of the two arrays of weights, given that of the scores."""
        by_word = by_score.reshape(self.is_word.size, -1).astype(np.float32)
        states, lexical = total[:2]
        states += self._states.T @ (self._views.T @ by_word).reshape(len(self._states), -1)
        lexical += self._lexical.T @ by_word


def batches_of(texts: Sequence[Words], vocabulary: Array) -> Iterator[WordBatch]:
    """Texts of similar length go together, so that a batch has little padding."""
    batch: list[Words] = []
    for words in sorted(texts, key=len):
        if batch and (len(batch) + 1) * len(words) > _BATCH_WORDS:
            yield WordBatch(batch, vocabulary)
            batch = []
        batch.append(words)
    if batch:
        yield WordBatch(batch, vocabulary)


def column_count(fields: int) -> int:
    """A field has three columns: for a word that starts a span, is inside one, and ends one.

    Three more are shared by all fields, so that a rare field learns from the others where names
    and numbers tend to start and end.
    """
    return 3 * (fields + 1)


def by_field(scores: Array) -> Array:
    """From (..., column) to (..., field, 3), with the shared columns added in."""
    grouped = scores.reshape(*scores.shape[:-1], -1, 3)
    return np.asarray(grouped[..., :-1, :] + grouped[..., -1:, :])


def by_column(gradient: Array) -> Array:
    """Takes a gradient back through `by_field`."""
    return np.concatenate([gradient, gradient.sum(-2, keepdims=True)], axis=-2)
