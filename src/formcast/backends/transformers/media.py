"""How the back ends take images: each goes through the model whole, in a pass of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from formcast.backends.protocol import Media


class Piece(NamedTuple):
    """`size` tokens of a pass, which follow `start` others in their slot: text, or one image."""

    start: int
    size: int
    media: Sequence[Media]
    """All of the slot's images up to the end of the piece."""

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def is_image(self) -> bool:
        return bool(self.media) and self.media[-1].start == self.start


def next_piece(start: int, end: int, media: Sequence[Media]) -> Piece:
    """The image at `start`, however long. Or else the text up to `end` or to the next image."""
    for count, image in enumerate(media):
        if image.start == start:
            return Piece(start, image.length, media[: count + 1])
        if image.start > start:
            return Piece(start, min(end, image.start) - start, media[:count])
    return Piece(start, end - start, media)


def before(length: int, media: Sequence[Media]) -> tuple[Media, ...]:
    """The images among a slot's first `length` tokens."""
    return tuple(image for image in media if image.start < length)
