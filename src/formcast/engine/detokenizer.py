"""`Detokenizer`: an output's bytes as the text that the user gets."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(slots=True)
class Detokenizer:
    """Holds whole characters only, and ends before the first stop string."""

    stop_at: tuple[str, ...] = ()
    stop_when: Callable[[str], object] | None = None
    healed: int = 0
    """How many of the bytes to come repeat the end of the prompt."""
    may_lead: bool = False
    """Whether a space, if it comes next, belongs between the prompt and the text."""
    unfinished: bytes = b""
    """The bytes of a character that is not complete yet."""
    lead: str = ""
    text: str = ""
    stopped: bool = False
    cut: int = 0
    """How many characters were dropped from the end, from a stop string on."""

    def add(self, piece: bytes) -> None:
        piece, self.healed = piece[self.healed :], max(self.healed - len(piece), 0)
        if piece and self.may_lead:
            self.may_lead = False
            if piece.startswith(b" "):
                self.lead, piece = " ", piece[1:]
        data = self.unfinished + piece
        new, used = codecs.utf_8_decode(data, "replace", False)
        self.unfinished = data[used:]
        if new:
            self._extend(new)

    @property
    def settled(self) -> int:
        """How much of the text can no longer turn out to be the start of a stop string."""
        longest = max(map(len, self.stop_at), default=0)
        for start in range(max(len(self.text) - longest + 1, 0), len(self.text)):
            if any(stop.startswith(self.text[start:]) for stop in self.stop_at):
                return start
        return len(self.text)

    def _extend(self, new: str) -> None:
        old = len(self.text)
        self.text += new
        found = (self.text.find(stop, max(old - len(stop) + 1, 0)) for stop in self.stop_at)
        end = min((start for start in found if start >= 0), default=None)
        if end is not None:
            self.text, self.cut, self.stopped = self.text[:end], len(self.text) - end, True
        elif self.stop_when is not None:
            self.stopped = bool(self.stop_when(self.text))
