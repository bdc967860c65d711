"""`StatedValues`: where a text states a value, and which value some of its words state."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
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
from formcast.tasks.schema.view import NUMBER_TYPES, PARSED_TYPES, SchemaView, ValueType, as_number
from formcast.tasks.texts.spans import Span

_ROUNDINGS = range(2, 7)
"""A third may stand in an answer as 0.33, 0.333 and so on."""
_SPACED_GROUP = re.compile(r"\d \d{3}(?!\d)")
"""In a table, "2 100.00" is more often a quantity and a price than one number."""


class StatedValues:
    def __init__(self, text: str, conventions: Conventions) -> None:
        self.text = text
        self._conventions = conventions

    def mentions(self, value_type: ValueType | None) -> list[Mention]:
        """The text's numbers, integers or dates, in order."""
        if value_type == "date":
            return self._dates
        return self._integers if value_type == "integer" else self._numbers

    def spans_of(self, value: Any, value_type: ValueType | None) -> list[Span]:
        """Where the text states `value`. A span that cuts a word or a number is a last resort."""
        if value_type is None or value is None or isinstance(value, bool):
            return []
        if value_type in PARSED_TYPES:
            key = value if value_type == "date" else as_number(value)
            spans = self._mention_spans.get(key, [])
        else:
            spans = self._string_spans(str(value), value_type)
        return [span for span in spans if not self.enclosing(span)] or spans

    def readings(self, span: Span, value_type: ValueType | None) -> list[Any]:
        """The numbers or dates that a span may mean, the commoner reading first."""
        mentions = self.mentions(value_type)
        first = bisect_left(mentions, span[0], key=lambda mention: mention.start)
        last = bisect_right(mentions, span[0], key=lambda mention: mention.start)
        return [mention.value for mention in mentions[first:last] if mention.end == span[1]]

    def enclosing(self, span: Span) -> Mention | None:
        """The longest number or date of which `span` is only a part, as 50 is of 12.50."""
        start, end = span
        at = bisect_right(self._outermost, start, key=lambda mention: mention.start) - 1
        outer = self._outermost[at] if at >= 0 else None
        is_part = outer and end <= outer.end and span != outer.span
        return outer if is_part else None

    def line_of(self, position: int) -> int:
        return bisect_right(self._line_starts, position) - 1

    def line_span(self, position: int) -> Span:
        line = self.line_of(position)
        return self._line_starts[line], self._line_starts[line + 1] - 1

    def _string_spans(self, string: str, value_type: ValueType) -> list[Span]:
        if spans := [*quote_spans(self.text, string)]:
            return [span for span in spans if self.text[slice(*span)] == string] or spans
        # Only a quote is known to be in the text, so only it may cut a word.
        loose = quote_spans(self.text, string, loose=True)
        return [span for span in loose if value_type == "quote" or not self._cuts_a_word(*span)]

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
            if is_repeating_decimal(mention.value):
                values |= {round(float(mention.value), digits) for digits in _ROUNDINGS}
            for value in values:
                spans[value].append(mention.span)
        return spans

    @cached_property
    def _outermost(self) -> list[Mention]:
        outermost: list[Mention] = []
        for mention in sorted((*self._numbers, *self._dates), key=lambda m: (m.start, -m.end)):
            may_be_two = _SPACED_GROUP.search(self.text, mention.start, mention.end)
            if not may_be_two and (not outermost or mention.end > outermost[-1].end):
                outermost.append(mention)
        return outermost

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text)), len(self.text) + 1]


def conventions_of(examples: Iterable[CheckedExample], view: SchemaView) -> Conventions:
    """How the examples read `1.234` and `04/06/2018`."""

    def parsed_values(answer: Any) -> Iterator[Any]:
        for _, leaf, leaf_view in view.leaves(answer):
            if leaf_view.value_type in NUMBER_TYPES and (number := as_number(leaf)) is not None:
                yield number
            elif leaf_view.value_type == "date" and leaf is not None:
                yield leaf

    return conventions_of_examples((e.document.text, parsed_values(e.value)) for e in examples)


def is_repeating_decimal(value: Any) -> bool:
    """Whether `value` is a fraction such as a third, whose decimals never end."""
    return isinstance(value, float) and round(value, 12) != value and abs(value) < 1000
