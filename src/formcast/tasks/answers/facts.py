"""What counts as right. Evaluation, calibration and the choice of a method all go by this file.

A *fact* is the value of a field, or one item of a list. So a row is right only if all of it is.
Strings are equal whatever their case, their white space and the punctuation at their ends.
"""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from formcast.pointers import segment
from formcast.tasks.schema.view import NUMBER_TYPES, SchemaView, as_number


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    """The fact's JSON pointer, with `*` for an item's index."""
    normal_form: Hashable
    pointer: str = field(compare=False)
    value: Any = field(compare=False)


@dataclass(frozen=True, slots=True)
class Scores:
    """Counts of facts, and the figures that follow from them, from 0 to 1."""

    right: int = 0
    given: int = 0
    expected: int = 0

    @classmethod
    def of(cls, given: Iterable[Fact], expected: Iterable[Fact]) -> Scores:
        predicted, wanted = Counter(given), Counter(expected)
        return cls((predicted & wanted).total(), predicted.total(), wanted.total())

    def __add__(self, other: Scores) -> Scores:
        return Scores(
            self.right + other.right, self.given + other.given, self.expected + other.expected
        )

    @property
    def precision(self) -> float:
        return self.right / self.given if self.given else float(not self.expected)

    @property
    def recall(self) -> float:
        return self.right / self.expected if self.expected else float(not self.given)

    @property
    def f1(self) -> float:
        return 2 * self.right / total if (total := self.given + self.expected) else 1.0

    @property
    def is_perfect(self) -> bool:
        return self.right == self.given == self.expected


def facts_of(value: Any, view: SchemaView, pointer: str = "") -> Iterator[Fact]:
    """What a JSON value states. A null states nothing, as a key that is left out does."""
    if isinstance(value, dict):
        for key, member, member_view in view.members(value):
            yield from facts_of(member, member_view, pointer + segment(key))
    elif isinstance(value, list):
        for index, item, item_view in view.members(value):
            yield Fact(f"{pointer}/*", normal_form(item, item_view), pointer + segment(index), item)
    elif value is not None:
        yield Fact(pointer, normal_form(value, view), pointer, value)


def normal_form(value: Any, view: SchemaView) -> Hashable:
    """Two values count as equal if their normal forms are. A list's order is ignored."""
    if isinstance(value, dict):
        return frozenset(
            (key, normal_form(member, member_view))
            for key, member, member_view in view.members(value)
            if member not in (None, [])
        )
    if isinstance(value, list):
        items = Counter(normal_form(item, item_view) for _, item, item_view in view.members(value))
        return frozenset(items.items())
    if isinstance(value, bool):
        return "boolean", value
    if not isinstance(value, str) or view.labels:
        return value  # type: ignore[no-any-return]
    if view.value_type in NUMBER_TYPES and (number := as_number(value)) is not None:
        return number
    return " ".join(unicodedata.normalize("NFC", value).casefold().split()).strip(".,;: ")
