"""`Detokenizer`: an output's bytes as the text that the user gets, and where that text stops."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import NamedTuple


class StopConditions(NamedTuple):
    strings: tuple[str, ...] = ()
    when: Callable[[str], object] | None = None
    reasoning: tuple[str, str] | None = None
    """The markers around reasoning. Where the text opens with it, `strings` count only after it."""
    hidden: frozenset[int] = frozenset()
    """The special tokens that are left out of the text, since no stop string spells them."""


class Detokenizer(NamedTuple):
    """Holds whole characters only, and ends before the first stop string. Immutable."""

    healed: int = 0
    """How many of the bytes to come repeat the end of the prompt."""
    optional_space: bool = False
    """Whether a space, if it comes next, belongs between the prompt and the text."""
    unfinished: bytes = b""
    """The bytes of a character that is not complete yet."""
    lead: str = ""
    text: str = ""
    stopped: bool = False
    cut: int = 0
    """How many characters were dropped from the end, from a stop string on."""
    searched: int = 0
    """In reasoning: its closing marker does not start before this place."""
    answer: int | None = None
    """Where the answer starts, once that is known: after any reasoning and its white space."""

    def after(self, piece: bytes, stops: StopConditions) -> Detokenizer:
        piece, healed = piece[self.healed :], max(self.healed - len(piece), 0)
        lead, optional_space = self.lead, self.optional_space and not piece
        if self.optional_space and piece.startswith(b" "):
            lead, piece = " ", piece[1:]
        data = self.unfinished + piece
        new, used = codecs.utf_8_decode(data, "replace", False)
        grown = self._replace(
            healed=healed,
            optional_space=optional_space,
            unfinished=data[used:],
            lead=lead,
            text=self.text + new,
        )
        if not new:
            return grown
        if self.answer is None:
            return grown._with_answer(stops.reasoning)._checked(0, stops)
        return grown._checked(len(self.text), stops)

    def settled(self, stops: StopConditions) -> int:
        """How much of the text cannot turn out to be the start of a stop string."""
        if not stops.strings or (self.answer is None and self.searched):
            return len(self.text)
        if self.answer is None:
            return 0
        first = max(len(self.text) - max(map(len, stops.strings)) + 1, self.answer)
        for start in range(first, len(self.text)):
            if any(stop.startswith(self.text[start:]) for stop in stops.strings):
                return start
        return len(self.text)

    def _with_answer(self, markers: tuple[str, str] | None) -> Detokenizer:
        if markers is None:
            return self._replace(answer=0)
        (opening, closing), text = markers, self.text
        if not self.searched and not text.lstrip().startswith(opening):
            return self if opening.startswith(text.lstrip()) else self._replace(answer=0)
        place = text.find(closing, self.searched)
        if place < 0:
            return self._replace(searched=max(len(text) - len(closing), 0))
        answer = text[place + len(closing) :].lstrip()
        return self._replace(searched=place, answer=len(text) - len(answer) if answer else None)

    def _checked(self, old_length: int, stops: StopConditions) -> Detokenizer:
        text = self.text
        if (first := self.answer) is not None:
            found = (text.find(s, max(old_length - len(s) + 1, first)) for s in stops.strings)
            end = min((start for start in found if start >= 0), default=None)
            if end is not None:
                return self._replace(text=text[:end], cut=len(text) - end, stopped=True)
        if stops.when is not None and stops.when(text):
            return self._replace(stopped=True)
        return self
