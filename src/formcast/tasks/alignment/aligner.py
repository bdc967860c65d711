"""Finds the span of each value of an answer, where the text may state a value several times.

    Order of 2 May
    bolts 7             [{"name": "bolts", "count": 7},
    washers 2            {"name": "washers", "count": 2}]

The 2 of the second row is the one beside "washers". For each record we try the occurrences of its
rarest value, put each other value as near to that as we can, and take the choice of least cost.
Distance costs, and so does taking another value's words or going back in the text.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from formcast.pointers import segment
from formcast.tasks.alignment.stated_values import StatedValues
from formcast.tasks.answers.answer import Answer
from formcast.tasks.schema.description import in_words
from formcast.tasks.schema.view import SchemaView, ValueType
from formcast.tasks.texts.spans import Span, overlaps_any

_OCCURRENCES_TRIED = 16
"""How many occurrences of a value are tried on each side of a position."""
_LINE_BREAK = 80
"""How many characters of distance a line break counts as."""
# These costs are added to the logarithm of a distance in characters.
_TAKEN = 4.0  # Another value has these words already.
_INSIDE_ANOTHER = 2.0  # "Bend" within "North Bend".
_BACKWARDS = 2.0  # A row that stands before the previous row.
_AFTER_FIELD_NAME = -2.0  # The 4.00 of "Total 4.00", for the field `total`.
_SKIPPING = 0.1  # The weight of the distance from the previous row.


class _Value(NamedTuple):
    pointer: str
    name: str
    spans: list[Span]


def align(
    answer: Answer, view: SchemaView, stated: StatedValues, known: Mapping[str, Span] = {}
) -> Answer:
    """`answer` with a span for each value that the text states. `known` spans are kept."""
    spans = _Aligner(answer.value, view, stated, known).spans
    return answer.map_leaves(lambda p, leaf: replace(leaf, span=spans[p]) if p in spans else leaf)


class _Aligner:
    def __init__(
        self, value: Any, view: SchemaView, stated: StatedValues, known: Mapping[str, Span]
    ) -> None:
        self._stated = stated
        self._occurrences: dict[str, list[Span]] = {}
        found: dict[Any, list[Span]] = {}
        for pointer, leaf, leaf_view in view.leaves(value):
            key = leaf, leaf_view.value_type or _value_type_of(leaf, leaf_view)
            if key not in found:
                found[key] = stated.spans_of(*key)
            self._occurrences[pointer] = [known[pointer]] if pointer in known else found[key]
        # For each character, the length of the longest value that could stand there.
        self._longest = [0] * len(stated.text)
        for start, end in sorted(set().union(*found.values()), key=_length):
            self._longest[start:end] = [end - start] * (end - start)
        self._taken = bytearray(len(stated.text))
        self.spans: dict[str, Span] = {}
        self._place(value, view, "", 0)

    def _place(self, value: Any, view: SchemaView, pointer: str, position: int) -> int:
        """Places a record or a single value at or after `position`, and returns where it is."""
        values, lists = [], []
        for member_pointer, name, member, member_view in _own_members(value, view, pointer, ""):
            spans = self._occurrences.get(member_pointer, [])
            if isinstance(member, list):
                lists.append((member_pointer, member, member_view))
            elif pointer and not isinstance(member, str):
                # Rows may share a name or a date, but each has numbers of its own.
                spans = [span for span in spans if not self._taken[span[0]]]
            if spans:
                values.append(_Value(member_pointer, name, spans))
        # A row is placed before its lists, which stand near it. The whole answer is placed after
        # its lists, so that a total does not take the span of an equal price.
        if pointer and values:
            position = self._place_together(values, position)
        for member_pointer, items, member_view in lists:
            reached = position
            for index, item, item_view in member_view.members(items):
                reached = self._place(item, item_view, member_pointer + segment(index), reached)
        if values and not pointer:
            self._place_together(values, position)
        return position

    def _place_together(self, values: list[_Value], position: int) -> int:
        rarest = min(values, key=lambda value: (len(value.spans), -_length(value.spans[0])))
        others = [value for value in values if value is not rarest]
        options = []
        for pivot in _around(rarest.spans, position):
            skipped = pivot[0] - position
            cost = self._cost(rarest, pivot, []) + _SKIPPING * math.log1p(abs(skipped))
            cost += _BACKWARDS * (skipped < 0)
            chosen = {rarest.pointer: pivot}
            for value in others:
                costs = {
                    span: self._cost(value, span, [*chosen.values()]) + self._distance(span, pivot)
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

    def _cost(self, value: _Value, span: Span, beside: list[Span]) -> float:
        start, end = span
        is_taken = any(self._taken[start:end]) or overlaps_any(span, beside)
        before = self._stated.text[max(self._stated.line_span(start)[0], start - 40) : start]
        return (
            _TAKEN * is_taken
            + _INSIDE_ANOTHER * (self._longest[start] > end - start)
            + _AFTER_FIELD_NAME * (len(value.name) > 2 and value.name in before.lower())
        )

    def _distance(self, span: Span, other: Span) -> float:
        first, second = sorted([span, other])
        lines = self._stated.line_of(second[0]) - self._stated.line_of(first[1] - 1)
        return math.log1p(max(second[0] - first[1], 0) + _LINE_BREAK * max(lines, 0))


def _own_members(
    value: Any, view: SchemaView, pointer: str, name: str
) -> Iterator[tuple[str, str, Any, SchemaView]]:
    """The scalars and lists of a record, with nested records flattened."""
    if not isinstance(value, dict):
        yield pointer, name, value, view
        return
    for key, member, member_view in view.members(value):
        yield from _own_members(member, member_view, pointer + segment(key), in_words(str(key)))


def _value_type_of(leaf: Any, view: SchemaView) -> ValueType | None:
    """Where the schema allows several types, the value shows which it is. A label has none."""
    if view.labels:
        return None
    return "number" if not isinstance(leaf, str) else "quote" if view.is_quote else "string"


def _around(spans: list[Span], position: int) -> list[Span]:
    at = bisect_left(spans, (position, 0))
    return spans[max(at - _OCCURRENCES_TRIED, 0) : at + _OCCURRENCES_TRIED]


def _length(span: Span) -> int:
    return span[1] - span[0]
