"""What the logits processors share: a matcher that tracks the tokens another engine chooses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from formcast.arguments import whole
from formcast.chat.binding import Place, bind, needs_format
from formcast.chat.conversation import FormatCache
from formcast.errors import GrammarError, OptionError
from formcast.ir import Grammar
from formcast.masks import Matcher, Vocabulary
from formcast.masks.sequences import common_length
from formcast.outputs import grammar_for

INCOMPLETE = " [formcast: this output is incomplete]"


class Follower:
    """The grammar's state for one row of a batch.

    Engines keep running rows that have left the grammar: padding after the end, a beam of
    probability zero, or a draft that will be rejected. Such a row is allowed only an end token.
    """

    def __init__(self, matcher: Matcher, vocabulary: Vocabulary) -> None:
        self.tokens: list[int] = []
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._accepted = 0

    @classmethod
    def giving_up(cls, tokens: list[int], vocabulary: Vocabulary) -> Follower:
        """Forces `INCOMPLETE` and then the end, for engines in which a processor cannot raise."""
        try:
            follower = cls(Matcher(Grammar(INCOMPLETE.encode()), vocabulary), vocabulary)
        except GrammarError:  # The vocabulary cannot spell it.
            follower = cls(Matcher(Grammar(b""), vocabulary), vocabulary)
        follower.tokens, follower._accepted = tokens, len(tokens)
        return follower

    @property
    def running(self) -> bool:
        """Whether the output is within the grammar, and has not ended."""
        return self._accepted == len(self.tokens) and not self._matcher.finished

    def branch(self, tokens: Sequence[int]) -> Follower:
        """A new follower that has read `tokens`. The prefix that this one has read is reused."""
        twin = copy(self)
        shared = common_length(self.tokens, list(tokens))
        twin.tokens = self.tokens[:shared]
        twin._matcher = self._matcher.copy()
        if shared < self._accepted:
            twin._matcher.rollback(self._accepted - shared)
            twin._accepted = shared
        twin.advance(tokens[shared:])
        return twin

    def advance(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            if self.running and 0 <= token < len(self._vocabulary) and self._matcher.allows(token):
                self._matcher.accept(token)
                self._accepted += 1
            self.tokens.append(token)

    def fill_mask(self, words: NDArray[np.int32]) -> None:
        if self.running:
            self._matcher.fill_mask(words.data)
        else:
            _allow_only(words, self._vocabulary.eos_ids)

    def fill_draft_masks(self, drafts: Sequence[int], words: NDArray[np.int32]) -> None:
        """Fills row i with the mask after `drafts[:i]`, and stays where it is."""
        if not self.running:
            _allow_only(words, self._vocabulary.eos_ids)
            return
        # Engines pad drafts with invalid ids such as -1. The masks after one are never used.
        drafts = list(takewhile(range(len(self._vocabulary)).__contains__, drafts))
        self._matcher.fill_draft_masks(drafts, words[: len(drafts) + 1].data)
        words[len(drafts) + 1 :] = words[len(drafts)]


def _allow_only(words: NDArray[np.int32], tokens: Iterable[int]) -> None:
    words[...] = 0
    for token in tokens:
        words.view(np.uint32)[..., token // 32] |= np.uint32(1 << token % 32)


def in_format_of(tokenizer: Callable[[], Any], output_type: Any) -> Grammar | None:
    """The grammar, with tools and reasoning in the model's format. Only those call `tokenizer`."""
    grammar = grammar_for(output_type)
    if grammar is None or not needs_format(grammar.reader):
        return grammar
    return bind(grammar, FormatCache(tokenizer()).get(), Place.TEXT, "").grammar


def first_follower(
    output_type: Any, vocabulary: Vocabulary, max_tokens: int | None
) -> Follower | None:
    """A follower before any output, or `None` for free text."""
    whole(0).check(max_tokens=max_tokens)
    grammar = grammar_for(output_type)
    if grammar is None:
        return None
    if not vocabulary.eos_ids:
        raise OptionError(
            "the tokenizer has no end token, so the loop could never stop: give "
            "Vocabulary.from_tokenizer(tokenizer, eos_ids=[...]) in its place"
        )
    return Follower(Matcher(grammar, vocabulary, max_tokens), vocabulary)
