"""Finds the span of each value of an answer, where the text may state a value several times.

    Order of 2 May
    bolts 7             [{"name": "bolts", "count": 7},
    washers 2            {"name": "washers", "count": 2}]

The 2 of the second row is the one beside "washers". For each record we try the places of its
rarest value, put each other value as near to that as it can be, and take the cheapest whole.
Besides distance, it costs to take words that another value has, and to go back in the text.

Examples are aligned so that a tagger can learn from them, and generated answers to give spans.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from formcast.tasks.alignment.stated_values import StatedValues
from formcast.tasks.answers.answer import Answer
from formcast.tasks.schema.description import in_words
from formcast.tasks.schema.pointers import segment
from formcast.tasks.schema.view import Reading, SchemaView
from formcast.tasks.texts.spans import Span, overlap

_TRIED = 16
"""How many places are tried on each side of a position."""
_LINE_BREAK = 80
"""How many characters of distance a line break counts as."""
# The costs are in the units of the logarithm of a distance.
_TAKEN, _INSIDE_ANOTHER, _BACKWARDS, _AFTER_ITS_NAME = 4.0, 2.0, 2.0, -2.0
_SKIPPING = 0.1


class _Value(NamedTuple):
    pointer: str
    name: str
    spans: list[Span]


def align(
    answer: Answer, view: SchemaView, stated: StatedValues, known: Mapping[str, Span] = {}
) -> Answer:
    """`answer` with a span for each value that the text states. Those in `known` are kept."""
    value = answer.value
    spans = _Aligner(value, view, stated, known).spans
    changes = {
        pointer: replace(leaf, span=spans[pointer])
        for pointer, leaf in answer.leaves()
        if pointer in spans
    }
    return answer.updated(changes)


class _Aligner:
    def __init__(
        self, value: Any, view: SchemaView, stated: StatedValues, known: Mapping[str, Span]
    ) -> None:
        self._stated = stated
        self._places: dict[str, list[Span]] = {}
        found: dict[Any, list[Span]] = {}
        for pointer, leaf, its_view in view.leaves(value):
            reading = its_view.reading or _reading_of(leaf, its_view)
            if (key := (leaf, reading)) not in found:
                found[key] = stated.spans_of(leaf, reading)
            self._places[pointer] = [known[pointer]] if pointer in known else found[key]
        # For each character, the length of the longest value that could stand there.
        self._longest = [0] * len(stated.text)
        for start, end in sorted({it for spans in found.values() for it in spans}, key=_length):
            self._longest[start:end] = [end - start] * (end - start)
        self._taken = bytearray(len(stated.text))
        self.spans: dict[str, Span] = {}
        self._place(value, view, "", 0)

    def _place(self, value: Any, view: SchemaView, pointer: str, position: int) -> int:
        """Places a record or a single value at or after `position`, and returns where it is."""
        values, lists = [], []
        for its_pointer, name, member, its_view in _own_members(value, view, pointer, ""):
            spans = self._places.get(its_pointer, [])
            if isinstance(member, list):
                lists.append((its_pointer, member, its_view))
            elif pointer and not isinstance(member, str):
                # Rows may share a name or a date, but each has numbers of its own.
                spans = [span for span in spans if not self._taken[span[0]]]
            if spans:
                values.append(_Value(its_pointer, name, spans))
        # A row's lists stand by that row. Those of the whole answer may stand anywhere, and choose
        # first, so that a total does not take the place of an equal price.
        if pointer and values:
            position = self._place_together(values, position)
        for its_pointer, items, its_view in lists:
            reached = position
            for index, item, item_view in its_view.members(items):
                reached = self._place(item, item_view, its_pointer + segment(index), reached)
        if values and not pointer:
            self._place_together(values, position)
        return position

    def _place_together(self, values: list[_Value], position: int) -> int:
        rarest = min(values, key=lambda it: (len(it.spans), -_length(it.spans[0])))
        others = [value for value in values if value is not rarest]
        options = []
        for pivot in _around(rarest.spans, position):
            skipped = pivot[0] - position
            cost = self._own_cost(rarest, pivot, []) + _SKIPPING * math.log1p(abs(skipped))
            cost += _BACKWARDS * (skipped < 0)
            chosen = {rarest.pointer: pivot}
            for value in others:
                costs = {
                    span: self._own_cost(value, span, [*chosen.values()])
                    + self._distance(span, pivot)
                    for span in _around(value.spans, pivot[0])
                }
                chosen[value.pointer] = best = min(costs, key=costs.__getitem__)
                cost += costs[best]
            options.append((cost, pivot, chosen))
        _, pivot, chosen = min(options, key=lambda option: option[:2])
        self.spans |= chosen
        for start, end in chosen.values():
            self._taken[start:end] = b"\1" * (end - start)
        return pivot[0]

    def _own_cost(self, value: _Value, span: Span, beside: list[Span]) -> float:
        start, end = span
        is_taken = any(self._taken[start:end]) or any(overlap(span, other) for other in beside)
        before = self._stated.text[max(self._stated.line_span(start)[0], start - 40) : start]
        return (
            _TAKEN * is_taken
            + _INSIDE_ANOTHER * (self._longest[start] > end - start)
            + _AFTER_ITS_NAME * (len(value.name) > 2 and value.name in before.lower())
        )

    def _distance(self, one: Span, other: Span) -> float:
        first, second = sorted([one, other])
        lines = self._stated.line_of(second[0]) - self._stated.line_of(first[1] - 1)
        return math.log1p(max(second[0] - first[1], 0) + _LINE_BREAK * max(lines, 0))


def _own_members(
    value: Any, view: SchemaView, pointer: str, name: str
) -> Iterator[tuple[str, str, Any, SchemaView]]:
    """The scalars and lists of a record. Those of a nested record count as its own."""
    if not isinstance(value, dict):
        yield pointer, name, value, view
        return
    for key, member, its_view in view.members(value):
        yield from _own_members(member, its_view, pointer + segment(key), in_words(str(key)))


def _reading_of(leaf: Any, view: SchemaView) -> Reading | None:
    """Where the schema allows several types, the value shows which it is. A label has none."""
    if view.labels:
        return None
    return "number" if not isinstance(leaf, str) else "quote" if view.is_quote else "string"


def _around(spans: list[Span], position: int) -> list[Span]:
    at = bisect_left(spans, (position, 0))
    return spans[max(at - _TRIED, 0) : at + _TRIED]


def _length(span: Span) -> int:
    return span[1] - span[0]
