"""Cuts a long text into overlapping parts. A part that starts inside a table repeats its header."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from formcast.errors import ContextLengthError
from formcast.syntax.words import word_spans
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.spans import Span

_MIN_PART_TOKENS = 16
"""If fewer tokens of a text fit beside the prompt, the task is refused."""
_OVERLAP = 5
"""A part repeats up to one fifth of the part before it."""

_BREAKS = (re.compile(r"\n"), re.compile(r"[.!?]\s|[\u3002\uff01\uff1f]"), re.compile(r"\s"))
_LINE = re.compile(r".*\n?")
_RULE = re.compile(r"[\s|:+=_-]*[=_-]{3}[\s|:+=_-]*")
_COLUMN_BREAKS = [*map(re.compile, (r"\|", r"\t", r";", r",(?! )", r"(?<=\S)  +(?=\S)"))]
_MIN_TABLE_LINES = 3


@dataclass(frozen=True, slots=True)
class Part:
    document: Document
    """What the model reads: the table's header, if there is one, and then the part itself."""
    span: Span
    """Where the part itself is in the whole text."""
    header: Span = (0, 0)

    @property
    def header_length(self) -> int:
        return self.header[1] - self.header[0]

    def in_whole(self, span: Span) -> Span:
        """Converts a span of this part's document to a span of the whole text."""
        start, end = span
        if start < self.header_length:
            return self.header[0] + start, min(self.header[0] + end, self.header[1])
        shift = self.span[0] - self.header_length
        return start + shift, end + shift

    def in_part(self, span: Span) -> Span:
        """The reverse of `in_whole`."""
        shift = -self.header[0] if span[0] < self.span[0] else self.header_length - self.span[0]
        return span[0] + shift, span[1] + shift


def split(
    document: Document, count_tokens: Callable[[str], int], *, whole: int, size: int
) -> list[Part]:
    """One part if the text has at most `whole` tokens; else parts of at most `size`."""
    text = document.text
    if count_tokens(text) <= whole:
        return [Part(document, (0, len(text)))]
    if whole < _MIN_PART_TOKENS:
        raise ContextLengthError(
            "the task's own prompt leaves no room for a text in the model's context\n"
            "Shorten the instructions and the descriptions, or use a model with a longer context"
        )
    # A header is repeated only if it takes at most a third of a part.
    tables = [table for table in _tables(text) if count_tokens(text[slice(*table[0])]) <= size // 3]
    word_starts = [start for start, _ in word_spans(text)]
    parts: list[Part] = []
    start = end = 0
    while end < len(text):
        header = next((header for header, stop in tables if header[1] <= start < stop), (0, 0))
        heading = text[slice(*header)]
        max_tokens = size - (count_tokens(heading) if heading else 0)
        # Start from a generous guess of the characters that fit, and shrink it until they do.
        length = min(len(text) - start, 8 * max_tokens)
        while length > 1 and (tokens := count_tokens(text[start : start + length])) > max_tokens:
            length = max(min(length * max_tokens // tokens, length * 15 // 16), 1)
        end = start + length
        if end < len(text):
            end = max(_cuts(text, word_starts, end - length // 4, end), default=end)
        parts.append(Part(replace(document, text=heading + text[start:end]), (start, end), header))
        start = min(_cuts(text, word_starts, end - (end - start) // _OVERLAP, end - 1), default=end)
    return parts


def _cuts(text: str, word_starts: list[int], low: int, high: int) -> list[int]:
    """The best places to cut from `low` to `high`: after lines, else sentences, else words."""
    for pattern in _BREAKS:
        if found := [match.end() for match in pattern.finditer(text, low, high)]:
            return found
    return word_starts[bisect_left(word_starts, low) : bisect_right(word_starts, high)]


def _tables(text: str) -> Iterator[tuple[Span, int]]:
    """The span of each table's header, and where the table ends.

    A table is a run of lines with the same kind of break between their columns. Its first line is
    a header if a rule follows it, or if it has fewer digits than the line below.
    """
    lines = [found for found in _LINE.finditer(text) if found[0]]
    first = 0
    while first < len(lines):
        end = max(_table_end(lines, first, breaks) for breaks in _COLUMN_BREAKS)
        if end - first < _MIN_TABLE_LINES:
            first += 1
            continue
        top, below = lines[first], lines[first + 1]
        if _RULE.fullmatch(below[0]):
            yield (top.start(), below.end()), lines[end - 1].end()
        elif 2 * _digits(top[0]) <= _digits(below[0]):
            yield top.span(), lines[end - 1].end()
        first = end


def _table_end(lines: list[re.Match[str]], first: int, breaks: re.Pattern[str]) -> int:
    """The number of the line after the table. A single line with no columns is a wrapped cell."""
    if not breaks.search(lines[first][0]):
        return first
    end = first + 1
    for number in range(end, len(lines)):
        line = lines[number][0]
        if breaks.search(line) or _RULE.fullmatch(line):
            end = number + 1
        elif number > end or not line.strip():
            break
    return end


def _digits(line: str) -> int:
    return sum(map(str.isdigit, line))
