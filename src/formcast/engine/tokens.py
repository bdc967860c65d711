"""`TokenPrompt`: what a model has read, and how much of that two texts have in common."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from itertools import zip_longest

from formcast.backends.protocol import Media
from formcast.masks.sequences import common_length


@dataclass(frozen=True, slots=True, eq=False)
class TokenPrompt:
    tokens: list[int]
    source: tuple[int, ...] | None = None
    """The prompt of an encoder-decoder model; `tokens` are then the decoder's."""
    media: tuple[Media, ...] = ()
    shareable: int = sys.maxsize
    """How many leading tokens others may fork. For hidden states, the rest skip the top layers."""

    def __len__(self) -> int:
        """How many tokens it takes in the cache."""
        return len(self.tokens) + len(self.source or ())

    def shared_with(self, other: TokenPrompt, most: int) -> int:
        """How many first tokens, up to `most`, have the same keys and values in both."""
        if self.source != other.source:
            return 0
        length = min(
            common_length(self.tokens, other.tokens), most, self.shareable, other.shareable
        )
        # All images have the same placeholder tokens, so those prove nothing.
        for mine, theirs in zip_longest(self.media, other.media):
            if not (mine and theirs and (mine.start, mine.digest) == (theirs.start, theirs.digest)):
                length = min([length, *(image.start for image in (mine, theirs) if image)])
                break
        return self.outside_media(length)

    def outside_media(self, length: int, *, forward: bool = False) -> int:
        """`length`, moved to the edge of an image that it falls in: a model reads one whole."""
        for image in self.media:
            if image.start < length < image.start + image.length:
                return image.start + image.length if forward else image.start
        return length
