"""Drafts: guesses at the next tokens, from what followed the same bytes earlier in the text.

That covers spans copied from the prompt, the indentation used so far and the punctuation between
members. A draft is checked in the pass that would have run anyway, and never changes the result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from formcast.engine.grammar_state import GrammarState
from formcast.engine.token_index import TokenIndex

USUAL_TOKEN_COST = 0.1
"""For a back end that states no `token_cost` of its own."""

_MATCH_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_PRIOR_WEIGHT = 4


class Evidence(NamedTuple):
    length: int
    """How many bytes before the guess are the same as before its source."""
    begun: bool
    """Whether the grammar forces the guess's first bytes."""


class DraftToken(NamedTuple):
    token: int
    evidence: Evidence


class AcceptanceStats:
    """How often guesses come true in this call. One that was not worth drafting counts too."""

    def __init__(self) -> None:
        self._tried: Counter[Evidence] = Counter()
        self._right: Counter[Evidence] = Counter()

    def chance(self, guess: DraftToken) -> float:
        evidence = guess.evidence
        prior = 0.8 if evidence.begun else evidence.length / (evidence.length + 4)
        right = self._right[evidence] + prior * _PRIOR_WEIGHT
        return right / (self._tried[evidence] + _PRIOR_WEIGHT)

    def record(self, guess: DraftToken, token: int) -> None:
        self._tried[guess.evidence] += 1
        self._right[guess.evidence] += token == guess.token


def least_chance(rows: int, token_cost: float) -> float:
    """The chance below which a draft costs more than it saves.

    Each further token in a pass costs `token_cost` of a one-token pass. A right draft saves its
    row's share of the rest, so the larger the batch, the surer a draft must be.
    """
    return token_cost * rows / (token_cost * rows + 1 - token_cost)


class Drafter:
    """Guesses for one row, whose tokens only grow."""

    def __init__(self, lexicon: TokenIndex) -> None:
        self._lexicon = lexicon
        self._tokens_read = 0
        self._text = bytearray()
        self._ends = bytearray()
        """1 at the last byte of each token."""

    def read(self, tokens: Sequence[int]) -> None:
        for token in tokens[self._tokens_read :]:
            if piece := self._lexicon.pieces[token]:
                self._text += piece
                self._ends += bytes(len(piece) - 1) + b"\1"
        self._tokens_read = len(tokens)

    def guess(self, drafts: Sequence[int], cursor: GrammarState) -> DraftToken | None:
        """The likeliest legal token at `cursor`, which is `drafts` past what has been read."""
        begun = b"" if cursor.matcher is None else cursor.matcher.forced_bytes()
        recent = self._text[-_MATCH_LENGTHS[-1] :] + self._lexicon.spell(drafts) + begun
        for length, end in reversed(list(self._matches(recent))):
            if length < len(begun):
                break
            start = end - len(begun)
            token = self._lexicon.find(bytes(self._text[start : self._ends.index(1, start) + 1]))
            if token is not None and cursor.allows(token):
                return DraftToken(token, Evidence(length, bool(begun)))
        return None

    def _matches(self, recent: bytearray) -> Iterator[tuple[int, int]]:
        """For longer and longer ends of `recent`, where each last ended with more to follow."""
        end = len(self._text) - 1
        for length in _MATCH_LENGTHS:
            start = self._text.rfind(recent[-length:], 0, end)
            if start < 0 or length > len(recent):
                return
            end = start + length
            yield length, end
