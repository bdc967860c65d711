"""Prompt-lookup speculation: guess the next tokens from what followed the same bytes earlier.

After a prompt with "Acme Tools Ltd" and an output that ends in `"Acme`, the draft is ` Tools`
and then ` Ltd`. That covers spans copied from the prompt, the indentation used so far and the
punctuation between members. A draft is checked in the pass that would have run anyway, and never
changes the result.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from formcast.engine.grammar_state import GrammarState
from formcast.engine.token_index import TokenIndex

_MATCH_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_PRIOR_WEIGHT = 4
_MEMORY = 256
"""About how many guesses of one kind count towards its chance."""

# A search takes time in step with its text, so only the ends of the prompt and output are kept.
_PROMPT_TOKENS = 8192
_OUTPUT_BYTES = 2048


class Evidence(NamedTuple):
    length: int
    """How many bytes before the guess are the same as before its source."""
    begun: bool
    """Whether the grammar forces the guess's first bytes."""


class DraftToken(NamedTuple):
    token: int
    evidence: Evidence


class AcceptanceStats:
    """How often guesses have come true of late. One that was not worth drafting counts too."""

    def __init__(self) -> None:
        self._counts: dict[Evidence, tuple[float, float]] = {}

    def chance(self, draft: DraftToken) -> float:
        evidence = draft.evidence
        prior = 0.8 if evidence.begun else evidence.length / (evidence.length + 4)
        right, tried = self._counts.get(evidence, (0, 0))
        return (right + prior * _PRIOR_WEIGHT) / (tried + _PRIOR_WEIGHT)

    def record(self, draft: DraftToken, token: int) -> None:
        right, tried = self._counts.get(draft.evidence, (0, 0))
        kept = 1 - 1 / _MEMORY
        self._counts[draft.evidence] = right * kept + (token == draft.token), tried * kept + 1


def least_chance(rows: int, token_cost: float) -> float:
    """The chance below which a draft costs more than it saves.

    Each further token in a pass costs `token_cost` of a one-token pass. A right draft saves its
    row's share of the rest, so the larger the batch, the surer a draft must be.
    """
    return token_cost * rows / (token_cost * rows + 1 - token_cost)


class Drafter:
    """Guesses for one sequence."""

    def __init__(self, index: TokenIndex, prompt: Sequence[int]) -> None:
        self._index = index
        pieces = [index.pieces[token] for token in prompt[-_PROMPT_TOKENS:]]
        self._text = bytearray().join(pieces)
        self._ends = bytearray().join(map(_end_mark, map(len, pieces)))
        """1 at the last byte of each token."""
        self._prompt_bytes = len(self._text)

    def add(self, token: int) -> None:
        piece = self._index.pieces[token]
        self._text += piece
        self._ends += _end_mark(len(piece))
        if len(self._text) > self._prompt_bytes + 2 * _OUTPUT_BYTES:
            # The cut falls after a token, and the prompt's last one ends where it did.
            end = self._ends.index(1, len(self._text) - _OUTPUT_BYTES) + 1
            del self._text[self._prompt_bytes : end], self._ends[self._prompt_bytes : end]

    def guess(self, drafts: Sequence[int], state: GrammarState) -> DraftToken | None:
        """The likeliest legal token at `state`, which is `drafts` past what has been added."""
        begun = b"" if state.matcher is None else state.matcher.forced_bytes()
        recent = self._text[-_MATCH_LENGTHS[-1] :] + self._index.spell(drafts) + begun
        for length, end in reversed(list(self._matches(recent))):
            if length < len(begun):
                break
            start = end - len(begun)
            token = self._index.find(bytes(self._text[start : self._ends.index(1, start) + 1]))
            if token is not None and state.allows(token):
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


@cache
def _end_mark(size: int) -> bytes:
    return bytes(size - 1) + b"\1" if size else b""
