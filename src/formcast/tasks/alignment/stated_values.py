"""`StatedValues`: where a text states a value, and which value some of its words state."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from formcast.outputs.quotes import quote_spans
from formcast.tasks.examples import CheckedExample
from formcast.tasks.mentions import (
    Conventions,
    Mention,
    conventions_of_examples,
    find_dates,
    find_numbers,
)
from formcast.tasks.schema.view import Reading, SchemaView
from formcast.tasks.texts.spans import Span

NUMBERS = ("number", "integer")
MENTIONED = (*NUMBERS, "date")
"""The readings whose values are parsed from the text, and not copied."""

_ROUNDINGS = range(2, 7)
"""A third may stand in an answer as 0.33, 0.333 and so on."""
_SPACED_GROUP = re.compile(r"\d \d{3}(?!\d)")
"""In a table, "2 100.00" is more often a quantity and a price than one number."""


class StatedValues:
    def __init__(self, text: str, conventions: Conventions) -> None:
        self.text = text
        self._conventions = conventions

    def mentions(self, reading: Reading) -> list[Mention]:
        """All that the text states of one kind of number, or of dates, in order."""
        if reading == "date":
            return self._dates
        return self._integers if reading == "integer" else self._numbers

    def spans_of(self, value: Any, reading: Reading | None) -> list[Span]:
        """Where the text states `value`. A span that cuts a word or a number is a last resort."""
        if reading is None or value is None or isinstance(value, bool):
            return []
        if reading in MENTIONED:
            key = value if reading == "date" else as_number(value)
            spans = self._mention_spans.get(key, [])
        else:
            spans = self._string_spans(str(value), reading)
        return [span for span in spans if not self.enclosing(span)] or spans

    def readings(self, span: Span, reading: Reading) -> list[Any]:
        """The numbers or dates that a span may mean, the commoner reading first."""
        mentions = self.mentions(reading)
        first = bisect_left(mentions, span[0], key=lambda mention: mention.start)
        last = bisect_right(mentions, span[0], key=lambda mention: mention.start)
        return [mention.value for mention in mentions[first:last] if mention.end == span[1]]

    def enclosing(self, span: Span) -> Mention | None:
        """The longest number or date of which `span` is only a part, as 50 is of 12.50."""
        start, end = span
        at = bisect_right(self._outermost, start, key=lambda mention: mention.start) - 1
        outer = self._outermost[at] if at >= 0 else None
        is_part = outer and end <= outer.end and span != (outer.start, outer.end)
        return outer if is_part else None

    def line_of(self, position: int) -> int:
        return bisect_right(self._line_starts, position) - 1

    def line_span(self, position: int) -> Span:
        line = self.line_of(position)
        return self._line_starts[line], self._line_starts[line + 1] - 1

    def _string_spans(self, string: str, reading: Reading) -> list[Span]:
        if spans := [*quote_spans(self.text, string)]:
            return [span for span in spans if self.text[slice(*span)] == string] or spans
        # Only a quote is known to be in the text, so only it may cut a word.
        loose = quote_spans(self.text, string, loose=True)
        return [span for span in loose if reading == "quote" or not self._cuts_a_word(*span)]

    def _cuts_a_word(self, start: int, end: int) -> bool:
        return self.text[start - 1 : start].isalnum() or self.text[end : end + 1].isalnum()

    @cached_property
    def _numbers(self) -> list[Mention]:
        return find_numbers(self.text, self._conventions)

    @cached_property
    def _integers(self) -> list[Mention]:
        return [mention for mention in self._numbers if isinstance(mention.value, int)]

    @cached_property
    def _dates(self) -> list[Mention]:
        return find_dates(self.text, self._conventions)

    @cached_property
    def _mention_spans(self) -> dict[Any, list[Span]]:
        spans = defaultdict(list)
        for mention in (*self._numbers, *self._dates):
            values = {mention.value}
            if is_endless(mention.value):
                values |= {round(float(mention.value), digits) for digits in _ROUNDINGS}
            for value in values:
                spans[value].append((mention.start, mention.end))
        return spans

    @cached_property
    def _outermost(self) -> list[Mention]:
        outermost: list[Mention] = []
        for mention in sorted((*self._numbers, *self._dates), key=lambda it: (it.start, -it.end)):
            may_be_two = _SPACED_GROUP.search(self.text, mention.start, mention.end)
            if not may_be_two and (not outermost or mention.end > outermost[-1].end):
                outermost.append(mention)
        return outermost

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text)), len(self.text) + 1]


def conventions_of(examples: Iterable[CheckedExample], view: SchemaView) -> Conventions:
    """How the examples read `1.234` and `04/06/2018`."""

    def mentioned(value: Any) -> Sequence[Any]:
        leaves = [(leaf, its.reading) for _, leaf, its in view.leaves(value) if leaf is not None]
        numbers = (as_number(leaf) for leaf, reading in leaves if reading in NUMBERS)
        dates = (leaf for leaf, reading in leaves if reading == "date")
        return [*(number for number in numbers if number is not None), *dates]

    stated = ((it.document.text, mentioned(it.value)) for it in examples)
    return conventions_of_examples((text, values) for text, values in stated if values)


def as_number(value: Any) -> int | float | None:
    """A `Decimal` is a string in JSON."""
    try:
        return value if isinstance(value, int | float) else float(value)
    except (TypeError, ValueError):
        return None


def is_endless(value: Any) -> bool:
    """Whether it is a fraction such as a third, whose decimals never end."""
    return isinstance(value, float) and round(value, 12) != value and abs(value) < 1000
