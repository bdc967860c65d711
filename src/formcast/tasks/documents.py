"""What a task works on, and how a text that is too long is cut into overlapping parts."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import pairwise

from formcast.api.model import Model
from formcast.chat.images import Image, is_image, read_image
from formcast.errors import ContextLengthError, OptionError
from formcast.syntax.words import word_spans

LONGEST_PART = 2048
"""In tokens. A small model finds less in a longer text, and attention costs more."""

_LEAST_ROOM = 16
_OVERLAP = 5
"""A part repeats up to one fifth of the part before it."""

_BREAKS = (re.compile(r"\n"), re.compile(r"[.!?]\s|[\u3002\uff01\uff1f]"), re.compile(r"\s"))


@dataclass(frozen=True, slots=True)
class Text:
    content: str
    images: tuple[Image, ...] = ()
    start: int = 0
    """Where it starts in the whole text, if it is a part."""
    overlap: int = 0
    """How many of its first characters the part before it has too."""
    seed: int = 0
    held_out: bool = False
    """Whether it is an example's, which is to be answered as if that example were not known."""


def read_texts(given: object) -> tuple[list[Text], bool]:
    """The texts in `given`, and whether they came as a batch."""
    one = isinstance(given, str | Mapping | Set) or is_image(given) or _is_mixed(given)
    if one or not isinstance(given, Iterable):
        return [read_text(given, "the text")], False
    return [read_text(item, f"text {place}") for place, item in enumerate(given)], True


def read_text(given: object, name: str) -> Text:
    """A string, an image, or a tuple of images and strings. Errors call it `name`."""
    pieces = given if isinstance(given, tuple) and _is_mixed(given) else (given,)
    if not all(isinstance(piece, str) or is_image(piece) for piece in pieces):
        raise OptionError(
            f"{name} is of type {type(given).__name__}: give a str or an image. A task writes its "
            "own prompt; for chat messages use a Generator"
        )
    content = "\n".join(piece for piece in pieces if isinstance(piece, str))
    return Text(content, tuple(read_image(it, name) for it in pieces if is_image(it)))


def parts_of(text: Text, room: int, model: Model) -> list[Text]:
    """`text` if it has at most `room` tokens; else parts that cover it.

    A part takes half of the room at most, which leaves the other half to examples.
    """

    def count(content: str) -> int:
        return len(model.backend.tokenizer.encode_text(content))

    if count(text.content) <= room:
        return [text]
    if room < _LEAST_ROOM:
        raise ContextLengthError(
            f"the task's own prompt leaves no room for a text in {model.context_length:,} tokens\n"
            "Shorten the instructions and the descriptions, or use a model with a longer context"
        )
    spans = [(0, 0), *_spans(text.content, min(room // 2, LONGEST_PART), count)]
    return [
        replace(text, content=text.content[start:end], start=start, overlap=before - start)
        for (_, before), (start, end) in pairwise(spans)
    ]


def _spans(text: str, most: int, count: Callable[[str], int]) -> Iterator[tuple[int, int]]:
    words = [start for start, _ in word_spans(text)]
    start = end = 0
    while end < len(text):
        reach = min(len(text) - start, 8 * most)
        while reach > 1 and (tokens := count(text[start : start + reach])) > most:
            reach = max(min(reach * most // tokens, reach * 15 // 16), 1)
        end = start + reach
        if end < len(text):
            end = max(_cuts(text, words, end - reach // 4, end), default=end)
        yield start, end
        start = min(_cuts(text, words, end - (end - start) // _OVERLAP, end - 1), default=end)


def _cuts(text: str, words: list[int], low: int, high: int) -> list[int]:
    """The best places to cut from `low` to `high`: after lines, else sentences, else words."""
    for pattern in _BREAKS:
        if found := [match.end() for match in pattern.finditer(text, low, high)]:
            return found
    return words[bisect_left(words, low) : bisect_right(words, high)]


def _is_mixed(given: object) -> bool:
    """Whether it is a tuple of images and strings, with some of each. Any other is a batch."""
    if not isinstance(given, tuple):
        return False
    return any(map(is_image, given)) and any(isinstance(piece, str) for piece in given)
